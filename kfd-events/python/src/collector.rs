//! A live stream of events, as an iterator.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use kfd_events::sim::Playback;
use kfd_events::{Pid, Scope, Session};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::errors;
use crate::objects::{self, Lines};
use crate::source::{self, Choices, Unshared};

/// Python runs signal handlers only when asked to, so a wait ends this often.
const SIGNAL_CHECK: Duration = Duration::from_millis(100);

/// Iterates over the driver's events as they come, each as the dict of its JSON.
///
/// It sees every process that it is allowed to, or with `own_process` only this one. What it had no
/// room for comes as an item whose "event" is "loss". Iteration ends after `close`.
///
/// A program that does no GPU work and has no privilege should pass `only_watching`, which keeps the
/// driver of Linux 6.1 from crashing when the host resumes.
#[pyclass(frozen, module = "kfd_events")]
pub(crate) struct Collector {
    state: Unshared<State>,
    /// It ends another thread's wait, which would hold the lock.
    wake: Sender<()>,
    /// What was asked for and cannot be seen, each with its remedy.
    #[pyo3(get)]
    gaps: Vec<String>,
}

struct State {
    playback: Option<Playback>,
    session: Option<Session>,
    woken: Receiver<()>,
    lines: Lines,
    ready: VecDeque<PyResult<String>>,
}

enum Next {
    Item(String),
    NotYet,
    End,
}

impl State {
    fn next(&mut self, deadline: Instant) -> PyResult<Next> {
        if self.woken.try_recv().is_ok() {
            self.close();
        }
        if let (true, Some(session)) = (self.ready.is_empty(), &mut self.session) {
            session.wait(&self.woken, Some(deadline));
            let advanced = session.advance(|item| self.lines.push(item, &mut self.ready));
            advanced.map_err(errors::of_library)?;
        }
        Ok(match self.ready.pop_front() {
            Some(item) => Next::Item(item?),
            None if self.session.is_some() => Next::NotYet,
            None => Next::End,
        })
    }

    fn close(&mut self) {
        self.playback = None;
        if let Some(session) = self.session.take() {
            // It has neither a report nor a recording to give.
            let _ = session.finish(|item| self.lines.push(item, &mut self.ready));
        }
    }
}

#[pymethods]
impl Collector {
    #[new]
    #[pyo3(signature = (*, events="all", gpus=None, own_process=false, simulate=None, real_time=false, only_watching=false))]
    fn new(
        py: Python<'_>,
        events: &str,
        gpus: Option<&str>,
        own_process: bool,
        simulate: Option<&str>,
        real_time: bool,
        only_watching: bool,
    ) -> PyResult<Self> {
        let scope = if own_process { Scope::ThisProcess } else { Scope::AllProcesses };
        let (session, playback) = py.detach(|| {
            Choices { events, gpus, simulate, real_time }.start(
                own_process.then(Pid::this),
                |builder| {
                    let builder = if only_watching { builder.only_watching() } else { builder };
                    let collector = builder.scope(scope).start().map_err(errors::of_library)?;
                    Ok(Session::builder(collector).skip_report().start())
                },
            )
        })?;
        let (gaps, (wake, woken)) =
            (source::gaps(&session.header().coverage), crossbeam_channel::bounded(1));
        let (lines, ready) = (Lines::new(session.header(), None), VecDeque::new());
        let state = State { playback, session: Some(session), woken, lines, ready };
        Ok(Self { state: Unshared::new(state), wake, gaps })
    }

    /// The next item, or None if `timeout` seconds pass first or the stream has ended.
    #[pyo3(signature = (timeout=None))]
    fn get<'py>(
        &self,
        py: Python<'py>,
        timeout: Option<f64>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        if timeout.is_some_and(|seconds| seconds.is_nan() || seconds < 0.0) {
            return Err(errors::of_argument("`timeout` must be None, or 0 or more seconds"));
        }
        // A time that is too far off to hold never comes.
        let timeout = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            let check = Instant::now() + SIGNAL_CHECK;
            let until = deadline.map_or(check, |deadline| deadline.min(check));
            py.check_signals()?;
            match py.detach(|| self.state.lock()?.next(until))? {
                Next::Item(json) => return objects::parse(py, &json).map(Some),
                Next::NotYet if deadline.is_none_or(|deadline| Instant::now() < deadline) => {}
                Next::NotYet | Next::End => return Ok(None),
            }
        }
    }

    /// Stops collecting. Iteration then gives the items that are left, and ends.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if self.state.is_forked() {
            return Ok(());
        }
        let _ = self.wake.try_send(());
        py.detach(|| self.state.lock().map(|mut state| state.close()))
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.get(py, None)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(py)
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        // Disconnecting the channel takes a lock, which a thread may have held at the fork.
        if self.state.is_forked() {
            std::mem::forget(self.wake.clone());
        }
    }
}
