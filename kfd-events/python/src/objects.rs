//! Values become dicts and lists by way of their JSON, so that they are the same as the tool's.

use kfd_events::analysis::{BufferNames, ProcessTable};
use kfd_events::{Fact, Item, Text};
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

/// Adds the names that earlier notes have given to an item's process and buffer.
#[derive(Debug, Default)]
pub(crate) struct Describer {
    processes: ProcessTable,
    buffers: BufferNames,
}

#[derive(Serialize)]
struct Described<'a> {
    #[serde(flatten)]
    item: &'a Item,
    #[serde(skip_serializing_if = "Option::is_none")]
    process: Option<&'a Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    buffer: Option<String>,
}

impl Describer {
    /// The item's JSON, unless it is only background.
    pub(crate) fn describe(&mut self, item: &Item) -> Option<PyResult<String>> {
        let (mut process, mut buffer) = (None, None);
        let is_shown = match item {
            Item::Event(event) => {
                process = event
                    .pid
                    .zip(event.time)
                    .and_then(|(pid, time)| self.processes.name(pid, time));
                buffer = self.buffers.of(event);
                true
            }
            Item::Note(note) => matches!(
                note.fact,
                Fact::GpuAdded(_)
                    | Fact::GpuRemoved(_)
                    | Fact::RegionStart(_)
                    | Fact::RegionEnd(_)
                    | Fact::Counters(_)
            ),
            Item::Flushed(_) => false,
            _ => true,
        };
        let described = is_shown.then(|| json(&Described { item, process, buffer }));
        self.processes.push(item);
        self.buffers.push(item);
        described
    }
}
