//! What a subscription can and cannot see.

use std::fmt;

use super::error::Error;
use super::gap_cause::GapCause;
use super::gpu::Gpu;
use super::kind::EventMask;
use super::text::Printable;
use super::units::GpuId;

/// Whose events to ask for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Scope {
    /// Every process's, which needs `CAP_SYS_ADMIN` on the host. Without it this process's still
    /// arrive, and [`Coverage`] says so.
    #[default]
    AllProcesses,
    /// Only this process's, whatever its privileges or namespaces. Resets and throttling belong to
    /// no process, and always arrive.
    ThisProcess,
}

/// Whose events a stream holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Processes {
    /// Every process on the host.
    All,
    /// One command that was started for the purpose.
    Command,
    /// Only the process that subscribed.
    Own,
    /// The input does not say.
    #[default]
    Unknown,
}

impl Processes {
    /// The name used in JSON and in recordings.
    pub const fn name(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Command => "command",
            Self::Own => "own",
            Self::Unknown => "unknown",
        }
    }
}

/// The version of the driver's interface, such as 1.17. It does not tell which format
/// the event lines have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DriverVersion {
    /// Always 1 so far.
    pub major: u32,
    /// Goes up with each addition.
    pub minor: u32,
}

impl fmt::Display for DriverVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// What was granted, what was not, and why. Silence proves nothing about what is not covered.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Coverage {
    /// Whose events arrive.
    pub processes: Processes,
    /// The kinds that were asked for. All are subscribed to, even those that a gap rules out.
    pub events: EventMask,
    /// The GPUs that are subscribed to.
    pub gpus: Vec<Gpu>,
    /// What was asked for and will not, or may not, be served.
    pub gaps: Vec<Gap>,
    /// The driver's interface version, where it is known.
    pub driver: Option<DriverVersion>,
    /// Whether the events come from the simulator.
    pub simulated: bool,
}

impl Coverage {
    /// The kinds for which silence from this GPU means that nothing happened.
    ///
    /// That includes page faults on a GPU without XNACK and migrations on an APU without VRAM. A
    /// gap says that they will not arrive, but none takes place either.
    pub fn reliable_events(&self, gpu: GpuId) -> EventMask {
        self.events - self.missing(gpu, |_| true)
    }

    /// The kinds that at least one GPU would report if they took place.
    pub(crate) fn possible_events(&self) -> EventMask {
        self.gpus.iter().map(|gpu| self.events - self.missing(gpu.id, |gap| gap.certain)).collect()
    }

    fn missing(&self, gpu: GpuId, counts: impl Fn(&Gap) -> bool) -> EventMask {
        let applies = |gap: &&Gap| {
            counts(gap)
                && !gap.cause.hides_nothing()
                && (gap.gpus.is_empty() || gap.gpus.contains(&gpu))
        };
        let events = |gap: &Gap| match gap.subject {
            GapSubject::Events(events) => events,
            _ => EventMask::empty(),
        };
        self.gaps.iter().filter(applies).map(events).collect()
    }

    /// Sets the kinds that were asked for, and replaces the gaps that concern kinds.
    pub(crate) fn set_events(&mut self, events: EventMask) {
        self.events = events;
        self.gaps.retain(|gap| !matches!(gap.subject, GapSubject::Events(_)));
        let mut gaps = self.driver.map(DriverVersion::gaps).unwrap_or_default();
        for gpu in &self.gpus {
            let has_first_partition =
                self.gpus.iter().any(|other| other.pci == gpu.pci && other.partition == 0);
            gaps.extend(gpu.gaps_under(self.driver, has_first_partition));
        }
        for mut gap in gaps {
            if let GapSubject::Events(missing) = &mut gap.subject {
                *missing &= events;
            }
            if gap.subject != GapSubject::Events(EventMask::empty()) {
                self.add_gap(gap);
            }
        }
    }

    /// Adds a gap. If other GPUs already have the same one, they share a single entry.
    pub(crate) fn add_gap(&mut self, gap: Gap) {
        let key = |gap: &Gap| (gap.subject, gap.cause, gap.certain);
        match self.gaps.iter_mut().find(|old| key(old) == key(&gap)) {
            Some(old) if !gap.cause.is_individual() => old.gpus.extend(gap.gpus),
            _ => self.gaps.push(gap),
        }
    }
}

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
    /// Why and what to do, in words: [`problem`](Self::problem), then [`remedy`](Self::remedy).
    pub reason: String,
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
        let problem = problem.into();
        let reason = problem.clone();
        Self { subject, gpus: Vec::new(), certain: true, cause, reason, problem, remedy: None }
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
        let remedy = remedy.into();
        Self { reason: format!("{}; {remedy}", self.problem), remedy: Some(remedy), ..self }
    }

    pub(crate) fn certain_if(self, certain: bool) -> Self {
        Self { certain, ..self }
    }

    pub(crate) fn on(mut self, gpu: GpuId) -> Self {
        self.gpus.push(gpu);
        self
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
        write!(f, ": {}", Printable(self.reason.as_bytes()))
    }
}
