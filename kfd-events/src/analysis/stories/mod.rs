//! A device's trouble as steps, whether events or the kernel's log told of them, and the stories
//! that steps make when one follows another.

pub(crate) mod book;
mod words;

use std::collections::BTreeMap;

use crate::analysis::spans::incidents::Incident;
use crate::event::detail::Detail;
use crate::event::gpu::PciAddress;
use crate::event::log::{Fault, Hang, ResetCause, RingRecovery};
use crate::event::text::Text;
use crate::event::units::{BootTime, GpuId, Pid, SECOND_NS};

/// The driver gives up on a scheduler after 9 s and on a job after 10 s.
const LONGEST_PAUSE_NS: u64 = 15 * SECOND_NS;
/// An event is timed when it is read, and a log's date can be cut to whole seconds.
pub(super) const SAME_MOMENT_NS: u64 = 2 * SECOND_NS;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Trouble {
    Fault { first: Fault, suppressed: u64 },
    Hang(Hang),
    RingTimeout(Text, Option<RingRecovery>),
    Reset(Reset),
    HardwareError(String),
    Throttle { limits: Text, is_thermal: bool, is_power: bool },
}

#[derive(Debug, Clone, PartialEq, Default)]
pub(crate) struct Reset {
    pub(crate) cause: Option<ResetCause>,
    pub(crate) mode: Option<&'static str>,
    pub(crate) has_succeeded: Option<bool>,
    pub(crate) erased_vram: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Step {
    pub(crate) trouble: Trouble,
    /// [`BootTime::BOOT`] if the input has no times.
    pub(crate) time: BootTime,
    pub(crate) last_time: BootTime,
    pub(crate) pci: Option<PciAddress>,
    pub(crate) pid: Option<Pid>,
    pub(crate) name: Option<Text>,
    /// What the driver's events said, if any did.
    pub(crate) incident: Option<Incident>,
    /// How many times the log told of it.
    pub(crate) log_reports: u64,
}

fn distance(one: BootTime, other: BootTime) -> u64 {
    one.as_nanos().abs_diff(other.as_nanos())
}

fn may_be_equal<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.is_none() || other.is_none() || one == other
}

impl Trouble {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Fault { .. } => "vm_fault",
            Self::Hang(_) => "scheduler_hang",
            Self::RingTimeout(..) => "ring_timeout",
            Self::Reset(_) => "reset",
            Self::HardwareError(_) => "hardware_error",
            Self::Throttle { .. } => "throttle",
        }
    }
}

impl From<Incident> for Step {
    fn from(incident: Incident) -> Self {
        let (trouble, name) = match &incident.detail {
            Detail::VmFault { task, .. } => {
                (Trouble::Fault { first: Fault::default(), suppressed: 0 }, Some(task.clone()))
            }
            Detail::ThermalThrottle { reasons, .. } => {
                let limits = Text::new(reasons.names().collect::<Vec<_>>().join(", "));
                let (is_thermal, is_power) = (reasons.is_thermal(), reasons.is_power());
                (Trouble::Throttle { limits, is_thermal, is_power }, None)
            }
            other => {
                let cause = match other {
                    Detail::GpuPreReset { cause: Some(cause), .. } => ResetCause::from_event(cause),
                    _ => None,
                };
                let has_succeeded = incident.end.map(|_| true);
                (Trouble::Reset(Reset { cause, has_succeeded, ..Reset::default() }), None)
            }
        };
        let Incident { time, end, pci, pid, .. } = incident;
        let last_time = end.unwrap_or(time).max(time);
        Self { trouble, time, last_time, pci, pid, name, incident: Some(incident), log_reports: 0 }
    }
}

impl Step {
    /// The device, or the GPU where that is all that is known.
    pub(crate) fn device(&self) -> (Option<PciAddress>, Option<GpuId>) {
        self.incident.as_ref().map_or((self.pci, None), Incident::device)
    }

    pub(crate) fn reports(&self) -> u64 {
        self.incident.as_ref().map_or(self.log_reports, |incident| incident.reports)
    }

    /// The same step on a clock that is ahead by so much.
    pub(crate) fn shifted(&self, nanos: i128) -> Self {
        let shift = |time: BootTime| match time {
            BootTime::BOOT => time,
            _ => {
                BootTime::from_nanos((i128::from(time.as_nanos()) + nanos).try_into().unwrap_or(0))
            }
        };
        Self { time: shift(self.time), last_time: shift(self.last_time), ..self.clone() }
    }

    /// Whether another witness, on the same clock, tells of the same thing.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        if let (Some(own), Some(theirs)) = (&self.incident, &other.incident) {
            return own.is_same_as(theirs);
        }
        self.time <= other.last_time.plus(SAME_MOMENT_NS)
            && other.time <= self.last_time.plus(SAME_MOMENT_NS)
            && self.time.min(other.time) > BootTime::BOOT
            && self.trouble.kind() == other.trouble.kind()
            && may_be_equal(self.pci, other.pci)
            && may_be_equal(self.pid, other.pid)
    }

    pub(crate) fn begins_with(&self, other: &Self) -> bool {
        distance(self.time, other.time) <= SAME_MOMENT_NS
    }

    /// Adds what the log says of the same thing, unless that is known already.
    pub(crate) fn learn_from(&mut self, logged: &Self) {
        if self.log_reports > 0 || logged.log_reports == 0 {
            return;
        }
        self.log_reports = logged.log_reports;
        self.pid = self.pid.or(logged.pid);
        // An event names a thread, and the log its process.
        self.name = logged.name.clone().or(self.name.take());
        match (&mut self.trouble, &logged.trouble) {
            (own @ Trouble::Fault { .. }, theirs) => *own = theirs.clone(),
            (Trouble::Reset(own), Trouble::Reset(theirs)) => {
                *own = Reset {
                    cause: own.cause.or(theirs.cause),
                    has_succeeded: theirs.has_succeeded.or(own.has_succeeded),
                    ..theirs.clone()
                };
                self.last_time = self.last_time.max(logged.last_time);
            }
            _ => {}
        }
    }

    /// Whether this goes on from `before`, the step before it on the same device.
    fn follows(&self, before: &Self) -> bool {
        let is_related = match (&before.trouble, &self.trouble) {
            (Trouble::Throttle { .. }, _) | (_, Trouble::Throttle { .. }) => false,
            (_, Trouble::Reset(Reset { cause: Some(ResetCause::Request), .. })) => false,
            (Trouble::Reset(reset), next) => {
                reset.has_succeeded != Some(true) && !matches!(next, Trouble::Fault { .. })
            }
            (Trouble::Fault { .. }, Trouble::Fault { .. }) => false,
            _ => true,
        };
        is_related && distance(self.time, before.last_time) <= LONGEST_PAUSE_NS
    }
}

/// For each step, which have to be in order, the index of the first step of its story.
pub(crate) fn first_steps(steps: &[Step]) -> Vec<usize> {
    let (mut firsts, mut latest) = (Vec::<usize>::new(), BTreeMap::new());
    for (index, step) in steps.iter().enumerate() {
        // Throttling goes on beside a story, and does not end it.
        let is_throttle = matches!(step.trouble, Trouble::Throttle { .. });
        let before = latest.insert((step.device(), is_throttle), index);
        let before = before.filter(|&before| step.follows(&steps[before]));
        firsts.push(before.map_or(index, |before| firsts[before]));
    }
    firsts
}
