//! The library's errors as Python's exceptions.

use std::io;
use std::path::Path;

use kfd_events::recording::ReadError;
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;

pyo3::import_exception!(kfd_events._errors, Error);

pub(crate) fn failure(problem: impl Into<String>, remedy: impl Into<String>) -> PyErr {
    Error::new_err((problem.into(), remedy.into()))
}

pub(crate) fn of_library(error: kfd_events::Error) -> PyErr {
    use kfd_events::Error::{NoDriver, Topology};
    let has_no_driver = matches!(error, NoDriver { .. } | Topology { .. });
    let hint = if has_no_driver { "; to try it without a GPU, pass simulate=\"tour\"" } else { "" };
    failure(error.problem(), error.remedy() + hint)
}

pub(crate) fn of_argument(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// An `OSError` of the usual subclass, with the file's name.
pub(crate) fn of_file(path: &Path, error: io::Error) -> PyErr {
    let Some(number) = error.raw_os_error() else {
        return failure(format!("cannot read {path:?}: {error}"), "copy the file again");
    };
    let text = error.to_string();
    let reason = text.split(" (os error").next().unwrap_or_default().to_owned();
    PyOSError::new_err((number, reason, path.as_os_str().to_owned()))
}

pub(crate) fn of_reading(path: &Path, error: ReadError) -> PyErr {
    match error {
        ReadError::Io(error) => of_file(path, error),
        // Each of the others ends with what to do.
        _ => failure(format!("cannot read {path:?}"), error.to_string()),
    }
}
