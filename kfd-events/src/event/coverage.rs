//! What a subscription can and cannot see.

use super::driver_version::DriverVersion;
use super::gap::{Gap, GapSubject};
use super::gpu::Gpu;
use super::kind::EventMask;
use super::support::gpu_gaps;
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
            gaps.extend(gpu_gaps(gpu, self.driver, has_first_partition));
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
