//! Recordings, bare kernel lines and runtime logs, plain or gzipped.

use std::collections::VecDeque;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use flate2::read::MultiGzDecoder;
use kfd_events::Item;
use kfd_events::analysis::{Report, Summary};
use kfd_events::recording::{ReadError, Reader};
use kfd_events::render::SpanTable;
use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::errors;
use crate::objects::{self, Describer};
use crate::source::Unshared;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

struct Input {
    path: PathBuf,
    reader: Reader<Box<dyn Read + Send>>,
    is_cut_short: bool,
}

impl Input {
    fn open(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        let reader = py.detach(|| {
            let (mut file, mut start) = (File::open(&path)?, Vec::new());
            file.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
            let is_gzip = start == GZIP_MAGIC;
            let whole = io::Cursor::new(start).chain(file);
            Reader::<Box<dyn Read + Send>>::new(match is_gzip {
                true => Box::new(MultiGzDecoder::new(whole)),
                false => Box::new(whole),
            })
        });
        let reader = reader.map_err(|error| errors::of_reading(&path, error))?;
        Ok(Self { path, reader, is_cut_short: false })
    }

    /// Hands `sink` the items of one read, and returns whether there may be more.
    fn read(&mut self, sink: impl FnMut(Item)) -> PyResult<bool> {
        match self.reader.read(sink) {
            Err(ReadError::Io(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                self.is_cut_short = true;
                Ok(false)
            }
            result => result.map_err(|error| errors::of_reading(&self.path, error)),
        }
    }

    fn remarks(&self) -> Vec<String> {
        let cut =
            self.is_cut_short.then(|| "the gzip stream ends early, so the rest is missing".into());
        self.reader.remarks().into_iter().chain(cut).collect()
    }

    fn warnings(&self) -> Vec<String> {
        self.remarks().iter().map(|remark| format!("{:?}: {remark}", self.path)).collect()
    }
}

fn warn(py: Python<'_>, warnings: Vec<String>) -> PyResult<()> {
    let category = py.get_type::<PyUserWarning>();
    warnings.into_iter().try_for_each(|text| PyErr::warn(py, &category, &CString::new(text)?, 1))
}

/// The report on one or more files, as the dicts and lists of `kfd-watch report --format json`.
#[pyfunction]
#[pyo3(signature = (path, /, *more))]
pub(crate) fn report(
    py: Python<'_>,
    path: PathBuf,
    more: Vec<PathBuf>,
) -> PyResult<Bound<'_, PyAny>> {
    let summarise = |path: PathBuf| {
        let mut input = Input::open(py, path)?;
        let mut summary = Summary::new(input.reader.header());
        summary.set_file(input.path.to_string_lossy());
        while py.detach(|| input.read(|item| summary.push(&item)))? {
            py.check_signals()?;
        }
        input.remarks().into_iter().for_each(|remark| summary.remark(remark));
        Ok(summary)
    };
    // Lazily, so that only one file's working memory is held at a time.
    let (summaries, mut failure) = ([path].into_iter().chain(more).map(summarise), None::<PyErr>);
    let report = Report::new(
        summaries.map_while(|summary| summary.map_err(|error| failure = Some(error)).ok()),
    );
    failure.map_or_else(|| objects::parse(py, &objects::json(&report)?), Err)
}

/// A list with one dict for each stall, page fault and migration in a file, ready for pandas.
#[pyfunction]
#[pyo3(signature = (path, /))]
pub(crate) fn spans(py: Python<'_>, path: PathBuf) -> PyResult<Bound<'_, PyList>> {
    let (mut input, list) = (Input::open(py, path)?, PyList::empty(py));
    let (mut table, mut rows) = (SpanTable::new(input.reader.header()), Vec::new());
    let append = |rows: &mut Vec<_>| {
        let parsed = objects::parse(py, &objects::json(&std::mem::take(rows))?)?;
        list.call_method1("extend", (parsed,)).and_then(|_| py.check_signals())
    };
    while py.detach(|| input.read(|item| table.push(&item, |row| rows.push(row))))? {
        append(&mut rows)?;
    }
    table.finish(|row| rows.push(row));
    append(&mut rows)?;
    warn(py, input.warnings())?;
    Ok(list)
}

/// Iterates over the items of a file, each as the dict that a Collector would give.
#[pyfunction]
#[pyo3(signature = (path, /))]
pub(crate) fn replay(py: Python<'_>, path: PathBuf) -> PyResult<Replay> {
    let (input, (describer, ready, warnings)) = (Some(Input::open(py, path)?), Default::default());
    Ok(Replay(Unshared::new(Replaying { input, describer, ready, warnings })))
}

/// The iterator that `replay` returns.
#[pyclass(frozen, module = "kfd_events._native")]
pub(crate) struct Replay(Unshared<Replaying>);

struct Replaying {
    input: Option<Input>,
    describer: Describer,
    ready: VecDeque<PyResult<String>>,
    warnings: Vec<String>,
}

impl Replaying {
    fn next(&mut self) -> Option<PyResult<String>> {
        while let (true, Some(input)) = (self.ready.is_empty(), &mut self.input) {
            match input.read(|item| self.ready.extend(self.describer.describe(&item))) {
                Ok(true) => continue,
                Ok(false) => self.warnings = input.warnings(),
                // The items before the fault come first.
                Err(error) => self.ready.push_back(Err(error)),
            }
            self.input = None;
        }
        self.ready.pop_front()
    }
}

#[pymethods]
impl Replay {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        py.check_signals()?;
        let next =
            || self.0.lock().map(|mut state| (state.next(), std::mem::take(&mut state.warnings)));
        let (item, warnings) = py.detach(next)?;
        warn(py, warnings)?;
        item.map(|json| objects::parse(py, &json?)).transpose()
    }
}
