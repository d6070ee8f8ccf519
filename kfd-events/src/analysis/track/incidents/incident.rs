//! One fault, hang, reset or throttling of a device, whether events or the kernel's log told of it.

use std::fmt::{self, Display, Formatter};

use enum_map::{Enum, EnumMap};

use crate::event::detail::Detail;
use crate::event::gpu::PciAddress;
use crate::event::log::{Fault, Hang, Logged, ResetCause, RingRecovery};
use crate::event::text::Text;
use crate::event::units::{BootTime, GpuId, Pid, SECOND_NS};
use crate::event::words::{Count, Nanos};

/// The driver gives up on a scheduler after 9 s and on a job after 10 s.
pub(super) const LONGEST_PAUSE_NS: u64 = 15 * SECOND_NS;
/// An event is timed when it is read, and a log's date can be cut to whole seconds.
pub(crate) const SAME_MOMENT_NS: u64 = 2 * SECOND_NS;
/// How long a reset may take and still be joined with its end.
pub(super) const LONGEST_RESET_NS: u64 = 600 * SECOND_NS;
/// The dies and partitions of a device all report one thing within this long.
pub(super) const REPEAT_NS: u64 = SECOND_NS;

/// A device, or a GPU where its id is all that is known.
pub(crate) type DeviceKey = (Option<PciAddress>, Option<GpuId>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Enum)]
pub enum IncidentKind {
    HardwareError,
    Reset,
    VmFault,
    SchedulerHang,
    RingTimeout,
    Throttle,
}

pub(crate) type IncidentCounts = EnumMap<IncidentKind, u64>;

impl IncidentKind {
    /// The name used in JSON and in traces.
    pub fn name(self) -> &'static str {
        match self {
            Self::HardwareError => "hardware_error",
            Self::Reset => "reset",
            Self::VmFault => "vm_fault",
            Self::SchedulerHang => "scheduler_hang",
            Self::RingTimeout => "ring_timeout",
            Self::Throttle => "throttle",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum IncidentDetail {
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

/// `Display` puts it in a sentence that is safe for a terminal.
#[derive(Debug, Clone)]
pub struct Incident {
    pub(crate) detail: IncidentDetail,
    /// [`BootTime::BOOT`] if the input has no times.
    pub(crate) time: BootTime,
    /// When a reset ended, or the log last repeated it.
    pub(crate) last_time: BootTime,
    pub(crate) pci: Option<PciAddress>,
    /// The GPU whose event told of it first.
    pub gpu: Option<GpuId>,
    pub(crate) pid: Option<Pid>,
    pub(crate) name: Option<Text>,
    /// The first event that told of it, if any did.
    pub(crate) event: Option<Detail>,
    /// How many events told of it, not counting the ends of a reset whose start was seen.
    pub(crate) event_reports: u64,
    /// How many times the log told of it.
    pub(crate) log_reports: u64,
    /// Each GPU that told of a reset, with its own number for it.
    pub(super) reset_numbers: Vec<(Option<GpuId>, u32)>,
    /// A reset is followed across the edges of the window, and counts if one of its reports is inside.
    pub(super) is_in_window: bool,
    /// Whether this is the log's account of an incident that is counted from its events.
    pub(super) is_duplicate: bool,
}

pub(super) fn distance(one: BootTime, other: BootTime) -> u64 {
    one.as_nanos().abs_diff(other.as_nanos())
}

pub(crate) fn may_be_equal<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.is_none() || other.is_none() || one == other
}

impl Incident {
    /// An incident that nothing has reported yet.
    pub(super) fn new(detail: IncidentDetail, time: BootTime, pci: Option<PciAddress>) -> Self {
        Self {
            detail,
            time,
            last_time: time,
            pci,
            gpu: None,
            pid: None,
            name: None,
            event: None,
            event_reports: 0,
            log_reports: 0,
            reset_numbers: Vec::new(),
            is_in_window: true,
            is_duplicate: false,
        }
    }

    pub fn kind(&self) -> IncidentKind {
        match self.detail {
            IncidentDetail::Fault { .. } => IncidentKind::VmFault,
            IncidentDetail::Hang(_) => IncidentKind::SchedulerHang,
            IncidentDetail::RingTimeout(..) => IncidentKind::RingTimeout,
            IncidentDetail::Reset(_) => IncidentKind::Reset,
            IncidentDetail::HardwareError(_) => IncidentKind::HardwareError,
            IncidentDetail::Throttle { .. } => IncidentKind::Throttle,
        }
    }

    pub(crate) fn device(&self) -> DeviceKey {
        (self.pci, self.gpu.filter(|_| self.pci.is_none()))
    }

    pub(crate) fn reports(&self) -> u64 {
        if self.event.is_some() { self.event_reports.max(1) } else { self.log_reports }
    }

    /// Whether it is a reset whose end has not been seen.
    pub(crate) fn is_open_reset(&self) -> bool {
        matches!(self.detail, IncidentDetail::Reset(Reset { has_succeeded: None, .. }))
    }

    /// Whether it is a reset that succeeded.
    pub fn has_recovered(&self) -> bool {
        matches!(self.detail, IncidentDetail::Reset(Reset { has_succeeded: Some(true), .. }))
    }

    /// The same incident on a clock that is ahead by so much.
    pub(super) fn shifted(&self, nanos: i128) -> Self {
        Self {
            time: shift(self.time, nanos),
            last_time: shift(self.last_time, nanos),
            ..self.clone()
        }
    }

    /// Whether another listener or the log, on the same clock, tells of the same thing.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        if self.event.is_none() || other.event.is_none() {
            return self.time <= other.last_time.plus(SAME_MOMENT_NS)
                && other.time <= self.last_time.plus(SAME_MOMENT_NS)
                && self.time.min(other.time) > BootTime::BOOT
                && self.kind() == other.kind()
                && may_be_equal(self.pci, other.pci)
                && may_be_equal(self.pid, other.pid);
        }
        let gap = distance(self.time, other.time);
        let is_alike = match self.kind() {
            IncidentKind::VmFault => gap <= REPEAT_NS && self.event == other.event,
            // A listener can be slow to read, and these carry a running count.
            IncidentKind::Throttle => gap <= LONGEST_RESET_NS && self.event == other.event,
            _ => {
                gap <= LONGEST_RESET_NS
                    && self.reset_numbers.iter().any(|&(_, number)| other.has_reset_number(number))
            }
        };
        is_alike && self.device() == other.device()
    }

    pub(super) fn has_reset_number(&self, number: u32) -> bool {
        self.reset_numbers.iter().any(|&(_, own)| own == number)
    }

    /// Adds what the log says of the same thing, unless that is known already.
    pub(super) fn learn_from(&mut self, logged: &Self) {
        if self.log_reports > 0 || logged.log_reports == 0 {
            return;
        }
        self.log_reports = logged.log_reports;
        self.pid = self.pid.or(logged.pid);
        // An event names a thread, and the log its process.
        self.name = logged.name.clone().or(self.name.take());
        match (&mut self.detail, &logged.detail) {
            (own @ IncidentDetail::Fault { .. }, theirs) => *own = theirs.clone(),
            (IncidentDetail::Reset(own), IncidentDetail::Reset(theirs)) => {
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

    /// Whether this goes on from `before`, the incident before it on the same device. A chain of
    /// such incidents is one episode.
    pub(crate) fn follows(&self, before: &Self) -> bool {
        let is_related = match (&before.detail, &self.detail) {
            (IncidentDetail::Throttle { .. }, _) | (_, IncidentDetail::Throttle { .. }) => false,
            (_, IncidentDetail::Reset(Reset { cause: Some(ResetCause::Request), .. })) => false,
            (IncidentDetail::Reset(reset), next) => {
                reset.has_succeeded != Some(true) && !matches!(next, IncidentDetail::Fault { .. })
            }
            (IncidentDetail::Fault { .. }, IncidentDetail::Fault { .. }) => false,
            _ => true,
        };
        is_related && distance(self.time, before.last_time) <= LONGEST_PAUSE_NS
    }

    fn who(&self) -> Option<String> {
        let thread = self.event.as_ref().and_then(|event| match event {
            Detail::VmFault { tid, task } => Some((tid, task)),
            _ => None,
        });
        let name = self.name.as_ref().filter(|name| !name.as_bytes().is_empty());
        match (self.pid, name, thread) {
            (Some(pid), Some(name), _) => Some(format!("{name} (pid {pid})")),
            (Some(pid), None, _) => Some(format!("pid {pid}")),
            (None, _, thread) => {
                thread.map(|(tid, task)| format!("the process of thread {tid} \"{task}\""))
            }
        }
    }

    fn write_reset(&self, reset: &Reset, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("the GPU was reset")?;
        reset.mode.iter().try_for_each(|mode| write!(f, " ({mode})"))?;
        match (&self.event, reset.cause) {
            (Some(Detail::GpuPreReset { cause: Some(cause), .. }), _) => {
                write!(f, ", cause: {cause}")?;
            }
            (_, Some(cause)) => write!(f, ", cause: {}", cause.name())?,
            _ => {}
        }
        if reset.erased_vram {
            f.write_str(", which erased VRAM")?;
        }
        match (reset.has_succeeded, self.last_time.nanos_since(self.time)) {
            (None, _) => f.write_str(", and was not seen to recover"),
            (Some(false), _) => f.write_str(", and did not recover"),
            (Some(true), 0) => f.write_str(", and recovered"),
            (Some(true), took) => write!(f, ", and recovered after {}", Nanos(took)),
        }
    }
}

impl Display for Incident {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.who().iter().try_for_each(|who| write!(f, "{who}: "))?;
        match &self.detail {
            IncidentDetail::Fault { first, suppressed } => {
                write!(f, "{}, in {}", first.words(), Count(self.reports(), "report"))?;
                match suppressed {
                    0 => Ok(()),
                    more => write!(f, ", with {more} more suppressed"),
                }
            }
            IncidentDetail::Hang(hang) => hang.fmt(f),
            IncidentDetail::RingTimeout(ring, recovery) => {
                Logged::RingTimeout(ring.clone(), *recovery).fmt(f)
            }
            IncidentDetail::Reset(reset) => self.write_reset(reset, f),
            IncidentDetail::HardwareError(words) => f.write_str(words),
            IncidentDetail::Throttle { limits, .. } if limits.as_bytes().is_empty() => {
                f.write_str("throttled; the driver named no limit")
            }
            IncidentDetail::Throttle { limits, is_thermal, .. } => {
                Logged::Throttle { limits: limits.clone(), is_thermal: *is_thermal }.fmt(f)
            }
        }
    }
}

/// An input with no times keeps none.
pub(crate) fn shift(time: BootTime, nanos: i128) -> BootTime {
    match time {
        BootTime::BOOT => time,
        _ => BootTime::from_nanos((i128::from(time.as_nanos()) + nanos).try_into().unwrap_or(0)),
    }
}
