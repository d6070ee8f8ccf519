//! Recordings, bare kernel lines and runtime logs, plain or gzipped, and folders of recordings.

use std::collections::VecDeque;
use std::ffi::CString;
use std::io::Read;
use std::path::PathBuf;

use kfd_events::Item;
use kfd_events::analysis::{Comparison, Report, Summary};
use kfd_events::recording::{Reader, Stream};
use kfd_events::render::{ReportPage, SpanTable, TimeZone};
use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::errors;
use crate::objects::{self, Lines};
use crate::source::Unshared;

struct Input {
    path: PathBuf,
    reader: Reader<Box<dyn Read + Send>>,
}

impl Input {
    fn open(stream: &Stream) -> PyResult<Self> {
        let path = stream.name().to_owned();
        let reader = stream.open(|_| {}).map_err(|error| errors::of_reading(&path, error))?;
        Ok(Self { path, reader })
    }

    /// Hands `sink` the items of one read, and returns whether there may be more.
    fn read(&mut self, sink: impl FnMut(Item)) -> PyResult<bool> {
        self.reader.read(sink).map_err(|error| errors::of_reading(&self.path, error))
    }

    /// The reader's remarks and then `more`, each with the input's name.
    fn warnings(&self, more: Vec<String>) -> Vec<String> {
        let remarks = self.reader.remarks().into_iter().chain(more);
        remarks.map(|remark| format!("{:?}: {remark}", self.path)).collect()
    }
}

fn warn(py: Python<'_>, warnings: Vec<String>) -> PyResult<()> {
    let category = py.get_type::<PyUserWarning>();
    warnings.into_iter().try_for_each(|text| PyErr::warn(py, &category, &CString::new(text)?, 1))
}

/// The report on one or more files or folders, as the dicts and lists of `kfd-watch report --format json`.
#[pyfunction]
#[pyo3(signature = (path, /, *more))]
pub(crate) fn report(
    py: Python<'_>,
    path: PathBuf,
    more: Vec<PathBuf>,
) -> PyResult<Bound<'_, PyAny>> {
    objects::parse(py, &objects::json(&report_on(py, &[vec![path], more].concat(), false)?)?)
}

/// The same report as one HTML page with charts. Write it to a file as UTF-8.
#[pyfunction]
#[pyo3(signature = (path, /, *more))]
pub(crate) fn report_html(py: Python<'_>, path: PathBuf, more: Vec<PathBuf>) -> PyResult<String> {
    let report = report_on(py, &[vec![path], more].concat(), true)?;
    Ok(py.detach(|| ReportPage::new(&report, TimeZone::UTC).to_string()))
}

/// Whether a remedy helped, as the dicts and lists of `kfd-watch diff --format json`. Each run is a file or a folder.
#[pyfunction]
#[pyo3(signature = (before, after, /))]
pub(crate) fn diff(py: Python<'_>, before: PathBuf, after: PathBuf) -> PyResult<Bound<'_, PyAny>> {
    let comparison =
        Comparison::new(&report_on(py, &[before], false)?, &report_on(py, &[after], false)?);
    objects::parse(py, &objects::json(&comparison)?)
}

fn report_on(py: Python<'_>, paths: &[PathBuf], keeps_charts: bool) -> PyResult<Report> {
    let summarise = |stream: &Stream| {
        let mut input = py.detach(|| Input::open(stream))?;
        let mut summary = Summary::new(input.reader.header());
        if keeps_charts {
            summary.keep_charts();
        }
        summary.set_file(input.path.to_string_lossy());
        while py.detach(|| input.read(|item| summary.push(&item)))? {
            py.check_signals()?;
        }
        input.reader.remarks().into_iter().for_each(|remark| summary.remark(remark));
        Ok(summary)
    };
    Report::try_new(py.detach(|| Stream::find(paths)).iter().map(summarise))
}

/// A list with one dict for each stall, page fault and migration in a file or folder, ready for pandas.
///
/// If rows may be missing, such as when events were lost, a UserWarning says why.
#[pyfunction]
#[pyo3(signature = (path, /))]
pub(crate) fn spans(py: Python<'_>, path: PathBuf) -> PyResult<Bound<'_, PyList>> {
    let (list, names_files) = (PyList::empty(py), path.is_dir());
    for stream in py.detach(|| Stream::find(&[path])) {
        append_spans(&list, py.detach(|| Input::open(&stream))?, names_files)?;
    }
    Ok(list)
}

fn append_spans(list: &Bound<'_, PyList>, mut input: Input, names_file: bool) -> PyResult<()> {
    let py = list.py();
    let file = names_file.then(|| input.path.to_string_lossy().into_owned());
    let (mut table, mut rows) = (SpanTable::new(input.reader.header()), Vec::new());
    let append = |rows: &mut Vec<_>| {
        let parsed = objects::parse(py, &objects::json(&std::mem::take(rows))?)?;
        if let Some(file) = &file {
            parsed.try_iter()?.try_for_each(|row| row?.set_item("file", file))?;
        }
        list.call_method1("extend", (parsed,)).and_then(|_| py.check_signals())
    };
    while py.detach(|| input.read(|item| table.push(&item, |row| rows.push(row))))? {
        append(&mut rows)?;
    }
    let omissions = table.finish(|row| rows.push(row));
    append(&mut rows)?;
    warn(py, input.warnings(omissions))
}

/// Iterates over the items of a file or folder, each as the dict of its line in `kfd-watch replay --format json`.
#[pyfunction]
#[pyo3(signature = (path, /))]
pub(crate) fn replay(py: Python<'_>, path: PathBuf) -> PyResult<Replay> {
    let later = py.detach(|| Stream::find(&[path])).into_iter();
    let names_files = later.len() > 1;
    let mut replaying = Replaying {
        current: None,
        later,
        names_files,
        ready: VecDeque::new(),
        warnings: Vec::new(),
    };
    py.detach(|| replaying.open_next())?;
    Ok(Replay(Unshared::new(replaying)))
}

/// The iterator that `replay` returns.
#[pyclass(frozen, module = "kfd_events._native")]
pub(crate) struct Replay(Unshared<Replaying>);

struct Replaying {
    current: Option<(Input, Lines)>,
    later: std::vec::IntoIter<Stream>,
    names_files: bool,
    ready: VecDeque<PyResult<String>>,
    warnings: Vec<String>,
}

impl Replaying {
    fn open_next(&mut self) -> PyResult<()> {
        self.current = None;
        if let Some(stream) = self.later.next() {
            let input = Input::open(&stream)?;
            let name = input.path.to_string_lossy();
            let lines = Lines::new(input.reader.header(), self.names_files.then_some(&name));
            self.current = Some((input, lines));
        }
        Ok(())
    }

    fn next(&mut self) -> Option<PyResult<String>> {
        while let (true, Some((input, lines))) = (self.ready.is_empty(), &mut self.current) {
            match input.read(|item| lines.push(&item, &mut self.ready)) {
                Ok(true) => continue,
                Ok(false) => self.warnings.extend(input.warnings(Vec::new())),
                // The items before the fault come first.
                Err(error) => self.ready.push_back(Err(error)),
            }
            if let Err(error) = self.open_next() {
                self.ready.push_back(Err(error));
            }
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
