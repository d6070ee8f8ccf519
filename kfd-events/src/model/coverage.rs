//! What a subscription can and cannot see.

use std::fmt;

use crate::model::gpu::Gpu;
use crate::model::kind::EventMask;
use crate::model::units::GpuId;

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

/// The version of the driver's interface, such as 1.17. It says nothing of the lines' dialect.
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
    pub fn reliable_events(&self, gpu: GpuId) -> EventMask {
        self.events - self.missing(gpu, |_| true)
    }

    /// The kinds that one GPU or more may send.
    pub(crate) fn possible_events(&self) -> EventMask {
        self.gpus.iter().map(|gpu| self.events - self.missing(gpu.id, |gap| gap.certain)).collect()
    }

    fn missing(&self, gpu: GpuId, counts: impl Fn(&Gap) -> bool) -> EventMask {
        let applies = |gap: &&Gap| counts(gap) && (gap.gpus.is_empty() || gap.gpus.contains(&gpu));
        let events = |gap: &Gap| match gap.subject {
            GapSubject::Events(events) => events,
            _ => EventMask::empty(),
        };
        self.gaps.iter().filter(applies).map(events).collect()
    }

    /// Works out again which of `events` the driver and the GPUs leave out.
    pub(crate) fn set_events(&mut self, events: EventMask) {
        self.events = events;
        self.gaps.retain(|gap| !matches!(gap.subject, GapSubject::Events(_)));
        let mut gaps = self.driver.map(DriverVersion::gaps).unwrap_or_default();
        for gpu in &self.gpus {
            gaps.extend(gpu.gaps());
            if !self.gpus.iter().any(|first| first.pci == gpu.pci && first.partition == 0) {
                let reason = "only a device's first partition reports it; watch that one too";
                gaps.push(Gap::new(GapSubject::Events(EventMask::POWER), true, reason).on(gpu.id));
            }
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

    /// The same gap on several GPUs is told once.
    pub(crate) fn add_gap(&mut self, gap: Gap) {
        let same = |old: &&mut Gap| (old.subject, &old.reason) == (gap.subject, &gap.reason);
        match self.gaps.iter_mut().find(same) {
            Some(old) => old.gpus.extend(gap.gpus),
            None => self.gaps.push(gap),
        }
    }
}

/// Something that was asked for and will not, or may not, be served.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// What is missing.
    pub subject: GapSubject,
    /// The GPUs concerned; empty if it is not a matter of particular ones.
    pub gpus: Vec<GpuId>,
    /// `false` if the host gives no way to be sure.
    pub certain: bool,
    /// Why, and what to do.
    pub reason: String,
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
    pub(crate) fn new(subject: GapSubject, certain: bool, reason: impl ToString) -> Self {
        Self { subject, gpus: Vec::new(), certain, reason: reason.to_string() }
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
        write!(f, ": {}", crate::model::text::Printable(self.reason.as_bytes()))
    }
}
