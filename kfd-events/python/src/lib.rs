//! The native part of the Python module `kfd_events`. Comments on classes and functions become
//! their docstrings, and `kfd_events/_native.pyi` has their types.

mod collector;
mod errors;
mod files;
mod objects;
mod profiler;
mod source;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::collector::Collector;
    #[pymodule_export]
    use super::files::{Replay, diff, replay, report, report_html, spans};
    #[pymodule_export]
    use super::profiler::{Profiler, Region};

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
