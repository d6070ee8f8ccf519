//! Values become dicts and lists by way of their JSON, so that they are the same as the tool's.

use std::collections::VecDeque;

use kfd_events::Item;
use kfd_events::internal::{JsonLines, Listing};
use kfd_events::recording::Header;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use serde::Serialize;

use crate::errors;

pub(crate) fn json(value: &impl Serialize) -> PyResult<String> {
    serde_json::to_string(value)
        .map_err(|error| errors::failure(error.to_string(), "please report this bug"))
}

pub(crate) fn parse<'py>(py: Python<'py>, json: &str) -> PyResult<Bound<'py, PyAny>> {
    static LOADS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    LOADS.import(py, "json", "loads")?.call1((json,))
}

/// Turns a stream's items into the lines that `kfd-watch --format json` prints for them.
#[derive(Debug)]
pub(crate) struct Lines {
    listing: Listing,
    json: JsonLines,
}

impl Lines {
    /// `file` is added to each line, to tell several inputs apart.
    pub(crate) fn new(header: &Header, file: Option<&str>) -> Self {
        Self {
            listing: Listing::new(header, Listing::STALL_THRESHOLD),
            json: JsonLines::new(header, file),
        }
    }

    pub(crate) fn push(&mut self, item: &Item, ready: &mut VecDeque<PyResult<String>>) {
        self.listing.push(item, |entry, _| {
            let mut line = Vec::new();
            self.json.write(entry, &mut line);
            ready.push_back(Ok(String::from_utf8_lossy(&line).into_owned()));
        });
    }
}
