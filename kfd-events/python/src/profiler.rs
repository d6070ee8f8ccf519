//! Regions and named buffers.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kfd_events::analysis::{RegionReport, Report};
use kfd_events::render::{ReportPage, TimeZone};
use kfd_events::sim::Playback;
use kfd_events::{AddressRange, Pid, RegionId};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyTuple;
use pyo3::{PyTraverseError, PyVisit};

use crate::source::{self, Choices, Unshared};
use crate::{errors, objects};

/// The module with the parts that are written in Python.
const HELPERS: &str = "kfd_events._helpers";
/// A region's id before it is entered.
const NOT_ENTERED: u64 = u64::MAX;

/// Attributes this process's GPU events to regions of its work, and to named buffers.
///
/// `synchronize` is called at both edges of every region. Without something like
/// `torch.cuda.synchronize` there, a region covers the time in which work was submitted, not the
/// time in which it ran. `record` names a file for `kfd-watch`, and `simulate` a scenario to play.
///
/// Once it is closed, and in a forked child, regions and names do nothing.
#[pyclass(frozen, weakref, module = "kfd_events")]
pub(crate) struct Profiler {
    playback: Unshared<Option<Playback>>,
    profiler: kfd_events::Profiler,
    /// It is called from here, and not by the library, so that its exceptions reach the caller.
    synchronize: Option<Py<PyAny>>,
}

impl Profiler {
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        match &self.synchronize {
            Some(synchronize) if self.profiler.is_running() => synchronize.call0(py).map(drop),
            _ => Ok(()),
        }
    }

    fn current_report(&self, py: Python<'_>) -> PyResult<Report> {
        self.playback.check()?;
        let report = py.detach(|| self.profiler.report());
        report.ok_or_else(|| errors::of_library(kfd_events::Error::ReaderStopped))
    }
}

fn range_of(buffer: &Bound<'_, PyAny>) -> PyResult<AddressRange> {
    let extent = buffer.py().import(HELPERS)?.call_method1("extent", (buffer,))?;
    extent.extract().map(|(start, size)| AddressRange { start, size })
}

#[pymethods]
impl Profiler {
    #[new]
    #[pyo3(signature = (*, synchronize=None, record=None, events="all", gpus=None, simulate=None, real_time=false))]
    fn new(
        py: Python<'_>,
        synchronize: Option<Py<PyAny>>,
        record: Option<PathBuf>,
        events: &str,
        gpus: Option<&str>,
        simulate: Option<&str>,
        real_time: bool,
    ) -> PyResult<Py<Self>> {
        if synchronize.as_ref().is_some_and(|function| !function.bind(py).is_callable()) {
            let message = "`synchronize` must be a function, such as torch.cuda.synchronize";
            return Err(PyTypeError::new_err(message));
        }
        let (profiler, playback) = py.detach(|| {
            Choices { events, gpus, simulate, real_time }.start(Some(Pid::this()), |collector| {
                let mut builder = kfd_events::Profiler::builder().collector(collector);
                if let Some(path) = record {
                    builder = builder.record_to_file(path)?;
                }
                builder.start().map_err(errors::of_library)
            })
        })?;
        let this = Py::new(py, Self { playback: Unshared::new(playback), profiler, synchronize })?;
        py.import(HELPERS)?.call_method1("close_at_exit", (&this,))?;
        Ok(this)
    }

    /// A stretch of work, for a `with` statement or as a decorator.
    fn region(this: Py<Self>, name: PyBackedStr) -> Region {
        Region { profiler: this, name, id: NOT_ENTERED.into(), result: OnceLock::new() }
    }

    /// Names a tensor, an array or an `(address, size_bytes)` pair, so that the report can say how
    /// much of it moved in which region. It replaces any name that overlaps it.
    fn name_buffer(&self, buffer: &Bound<'_, PyAny>, name: &str) -> PyResult<()> {
        range_of(buffer).map(|range| self.profiler.name_range(range, name))
    }

    /// Ends a buffer's name. Call it before the buffer is freed.
    fn forget_buffer(&self, buffer: &Bound<'_, PyAny>) -> PyResult<()> {
        range_of(buffer).map(|range| self.profiler.forget_range(range))
    }

    /// The report so far, as the dicts and lists of its JSON.
    fn report<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        objects::parse(py, &objects::json(&self.current_report(py)?)?)
    }

    /// The report so far, for people.
    fn report_text(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("{:#}", self.current_report(py)?))
    }

    /// The report so far, as one HTML page with charts. Write it to a file as UTF-8.
    fn report_html(&self, py: Python<'_>) -> PyResult<String> {
        let report = self.current_report(py)?;
        Ok(py.detach(|| ReportPage::new(&report, TimeZone::UTC).to_string()))
    }

    /// What was asked for and cannot be seen, each with its remedy.
    #[getter]
    fn gaps(&self) -> PyResult<Vec<String>> {
        self.playback.check().map(|_| source::gaps(&self.profiler.coverage()))
    }

    /// Stops collecting and ends the recording. Reports and results can still be asked for.
    fn close(this: &Bound<'_, Self>) -> PyResult<()> {
        let Self { playback, profiler, .. } = this.get();
        if playback.is_forked() {
            return Ok(());
        }
        this.py().import(HELPERS)?.call_method1("forget_at_exit", (this,))?;
        this.py().detach(|| {
            *playback.lock()? = None;
            profiler.stop().map_err(|error| {
                errors::failure(format!("the recording is incomplete: {error}"), "check the disk")
            })
        })
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(this: &Bound<'_, Self>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        Self::close(this)
    }

    /// `synchronize` may be a method of the object that holds this profiler.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.synchronize)
    }
}

/// One stretch of work. Regions may nest and overlap, and each covers the whole process for its time.
///
/// Its figures can be read once it has ended. The first reading waits for all that the kernel has
/// queued, and fixes them.
#[pyclass(frozen, module = "kfd_events")]
pub(crate) struct Region {
    profiler: Py<Profiler>,
    name: PyBackedStr,
    id: AtomicU64,
    result: OnceLock<Box<RegionReport>>,
}

impl Region {
    fn result(&self, py: Python<'_>) -> PyResult<&RegionReport> {
        if let Some(result) = self.result.get() {
            return Ok(result);
        }
        let (owner, id) = (self.profiler.get(), RegionId::new(self.id.load(Relaxed)));
        owner.playback.check()?;
        let result = py.detach(|| owner.profiler.result(id)).ok_or_else(|| {
            let remedy = "read it after its `with` block has ended inside the profiler's, and before \
                          32,768 more regions have";
            errors::failure(format!("the region {:?} has no result", &*self.name), remedy)
        })?;
        Ok(self.result.get_or_init(|| Box::new(result)))
    }
}

#[pymethods]
impl Region {
    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let (region, owner) = (this.get(), this.get().profiler.get());
        if region.id.load(Relaxed) != NOT_ENTERED {
            return Err(errors::failure("a region is used only once", "call `region` again"));
        }
        owner.synchronize(this.py())?;
        region.id.store(owner.profiler.begin(&*region.name).get(), Relaxed);
        Ok(this)
    }

    #[pyo3(signature = (kind, _value, _traceback, /))]
    fn __exit__(
        &self,
        kind: &Bound<'_, PyAny>,
        _value: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let owner = self.profiler.get();
        // After an exception such as Ctrl-C, waiting for a GPU that hangs would hide it.
        let synchronized = if kind.is_none() { owner.synchronize(kind.py()) } else { Ok(()) };
        owner.profiler.end(RegionId::new(self.id.load(Relaxed)));
        synchronized
    }

    /// Makes each call of a function a region of this name.
    #[pyo3(signature = (function, /))]
    fn __call__<'py>(&self, function: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let arguments = (&self.profiler, &*self.name, function);
        function.py().import(HELPERS)?.call_method1("decorate", arguments)
    }

    fn __repr__(&self) -> String {
        format!("<kfd_events.Region {:?}>", &*self.name)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.profiler)
    }

    /// The name that it was given.
    #[getter]
    fn name(&self) -> &str {
        &self.name
    }

    /// How long it lasted.
    #[getter]
    fn total_ns(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.result(py)?.total_ns)
    }

    /// For how much of that the process's queues were provably stopped.
    #[getter]
    fn stall_ns(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.result(py)?.stall_ns)
    }

    /// For how much that cannot be ruled out, or None if nothing bounds it.
    #[getter]
    fn possible_stall_ns(&self, py: Python<'_>) -> PyResult<Option<u64>> {
        Ok(self.result(py)?.possible_stall_ns)
    }

    /// Events of any kind.
    #[getter]
    fn events(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.result(py)?.events)
    }

    /// Page faults that began inside.
    #[getter]
    fn page_faults(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.result(py)?.page_faults)
    }

    /// Migrations that ended inside.
    #[getter]
    fn migrations(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.result(py)?.migrations)
    }

    /// The most that can have moved to a GPU.
    #[getter]
    fn bytes_to_gpu(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.result(py)?.bytes_to_gpu)
    }

    /// The same, to the host.
    #[getter]
    fn bytes_to_system(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.result(py)?.bytes_to_system)
    }

    /// The part of `bytes_to_gpu` that the driver's counters prove.
    #[getter]
    fn certain_bytes_to_gpu(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.result(py)?.certain_bytes_to_gpu)
    }

    /// The same, to the host.
    #[getter]
    fn certain_bytes_to_system(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.result(py)?.certain_bytes_to_system)
    }

    /// Whether no event or stall is in doubt. If one is, the figures may be too low.
    #[getter]
    fn complete(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.result(py)?.complete)
    }

    /// Why it is not complete, or None if it is.
    #[getter]
    fn why_incomplete(&self, py: Python<'_>) -> PyResult<Option<String>> {
        Ok(self.result(py)?.why_incomplete.clone())
    }
}
