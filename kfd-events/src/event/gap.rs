//! What was asked for and cannot be served, with the reason and the remedy.

use std::fmt;

use super::error::Error;
use super::gap_cause::GapCause;
use super::kind::EventMask;
use super::text::Printable;
use super::units::GpuId;

/// Something that was asked for and will not, or may not, be served.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// What is missing.
    pub subject: GapSubject,
    /// The GPUs concerned; empty if the gap is not about particular GPUs.
    pub gpus: Vec<GpuId>,
    /// `false` if the host gives no way to be sure.
    pub certain: bool,
    /// Why, for code to match on.
    pub cause: GapCause,

    pub(crate) problem: String,
    pub(crate) remedy: Option<String>,
}

/// What a [`Gap`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum GapSubject {
    /// These kinds of event.
    Events(EventMask),
    /// A GPU that could not be found, read or subscribed to.
    Gpu,
    /// A GPU that the device cgroup hides from this process, and so from its children.
    ForbiddenGpu,
    /// The events of other processes.
    OtherProcesses,
    /// Real-time priority for the reading thread.
    RealTime,
}

impl Gap {
    /// Why there is a gap, in words. In an old recording this includes the remedy.
    pub fn problem(&self) -> &str {
        &self.problem
    }

    /// What to do about it, in words, if anything can be done.
    pub fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref()
    }

    /// A gap that is certain, concerns no particular GPU, and has no remedy yet.
    pub(crate) fn new(subject: GapSubject, cause: GapCause, problem: impl Into<String>) -> Self {
        Self {
            subject,
            gpus: Vec::new(),
            certain: true,
            cause,
            problem: problem.into(),
            remedy: None,
        }
    }

    /// The gap that is left when `error` keeps one GPU from being watched.
    pub(crate) fn unwatched_gpu(error: &Error) -> Self {
        let cause = match error {
            Error::UnknownGpu { .. } => GapCause::NoSuchGpu,
            Error::OutOfDescriptors { .. } => GapCause::OutOfDescriptors,
            _ => GapCause::SubscriptionFailed,
        };
        Self::new(GapSubject::Gpu, cause, error.problem()).with_remedy(error.remedy())
    }

    pub(crate) fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub(crate) fn certain_if(self, certain: bool) -> Self {
        Self { certain, ..self }
    }

    pub(crate) fn on(mut self, gpu: GpuId) -> Self {
        self.gpus.push(gpu);
        self
    }

    /// The same for some kinds of event.
    pub(super) fn for_events(
        events: EventMask,
        cause: GapCause,
        problem: impl Into<String>,
    ) -> Self {
        Self::new(GapSubject::Events(events), cause, problem)
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.subject {
            GapSubject::Events(events) => {
                let names = events.names().collect::<Vec<_>>().join(", ");
                write!(f, "{names} {} not arrive", if self.certain { "will" } else { "may" })
            }
            GapSubject::Gpu | GapSubject::ForbiddenGpu => f.write_str("a GPU is not watched"),
            GapSubject::OtherProcesses => f.write_str(
                "other processes' evictions, migrations and page faults will not arrive",
            ),
            GapSubject::RealTime => f.write_str("bursts are more likely to overflow"),
        }?;
        match self.gpus[..] {
            [] => {}
            [gpu] => write!(f, " (GPU id {gpu})")?,
            ref gpus => write!(f, " ({} GPUs)", gpus.len())?,
        }
        write!(f, ": {}", Printable(self.problem.as_bytes()))?;
        self.remedy.iter().try_for_each(|remedy| write!(f, "; {}", Printable(remedy.as_bytes())))
    }
}
