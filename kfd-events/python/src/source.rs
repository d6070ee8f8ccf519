//! The arguments that say what to collect and from where, and what keeps a source alive.

use std::sync::{Mutex, MutexGuard, PoisonError};

use kfd_events::sim::{Playback, Scenario, Simulator};
use kfd_events::{Builder, Collector, Coverage, GpuSelector, Pid};
use pyo3::prelude::*;

use crate::errors;

pub(crate) struct Choices<'a> {
    pub(crate) events: &'a str,
    pub(crate) gpus: Option<&'a str>,
    pub(crate) simulate: Option<&'a str>,
    pub(crate) real_time: bool,
}

impl Choices<'_> {
    /// Has `start` subscribe as chosen, and then plays the scenario, as `pid`'s, if there is one.
    pub(crate) fn start<T>(
        &self,
        pid: Option<Pid>,
        start: impl FnOnce(Builder) -> PyResult<T>,
    ) -> PyResult<(T, Option<Playback>)> {
        let gpus = self.gpus.iter().flat_map(|list| list.split(',')).map(str::parse);
        let gpus: Vec<GpuSelector> = gpus.collect::<Result<_, _>>().map_err(errors::of_argument)?;
        let events = self.events.parse().map_err(errors::of_argument)?;
        let builder = Collector::builder().events(events).gpus(gpus).real_time(self.real_time);
        let Some(name) = self.simulate else { return Ok((start(builder)?, None)) };
        let (scenario, simulator): (Scenario, _) =
            (name.parse().map_err(errors::of_argument)?, Simulator::new());
        let started = start(builder.simulator(&simulator))?;
        Ok((started, Some(simulator.play(scenario, pid).map_err(errors::of_library)?)))
    }
}

pub(crate) fn gaps(coverage: &Coverage) -> Vec<String> {
    coverage.gaps.iter().map(ToString::to_string).collect()
}

/// A value that has threads. A forked child has neither those nor the lock's holder, so there the
/// value can be neither used nor dropped.
#[derive(Debug)]
pub(crate) struct Unshared<T> {
    value: Option<Mutex<T>>,
    creator: Pid,
}

impl<T> Unshared<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Some(Mutex::new(value)), creator: Pid::this() }
    }

    pub(crate) fn is_forked(&self) -> bool {
        self.creator != Pid::this()
    }

    pub(crate) fn check(&self) -> PyResult<&Mutex<T>> {
        let value = self.value.as_ref().filter(|_| !self.is_forked());
        value.ok_or_else(|| errors::of_library(kfd_events::Error::Forked))
    }

    /// Call it without the GIL, because the holder may be waiting.
    pub(crate) fn lock(&self) -> PyResult<MutexGuard<'_, T>> {
        Ok(self.check()?.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<T> Drop for Unshared<T> {
    fn drop(&mut self) {
        if self.is_forked() {
            std::mem::forget(self.value.take());
        }
    }
}
