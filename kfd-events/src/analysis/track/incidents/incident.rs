//! One thing that happened to a device or a job, whether events, the kernel's log or its output told of it.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use enum_map::EnumMap;

use super::job_errors::JobErrors;
use crate::event::detail::Detail;
use crate::event::gpu::PciAddress;
use crate::event::log::boot::{Boot, Host};
use crate::event::log::failure::{Failure, GpuPart, OomKill};
use crate::event::log::family::Family;
use crate::event::log::incident_kind::IncidentKind;
use crate::event::log::{Fault, Hang, Logged, ResetCause, RingTimeout};
use crate::event::text::Text;
use crate::event::units::{BootTime, GpuId, Pid, SECOND_NS};
use crate::event::words::{Count, Nanos};
use crate::event::workload::Workload;

/// The driver gives up on a scheduler after 9 s and on a job after 10 s.
pub(super) const LONGEST_PAUSE_NS: u64 = 15 * SECOND_NS;
/// An event is timed when it is read, and a log's date can be cut to whole seconds.
pub(crate) const SAME_MOMENT_NS: u64 = 2 * SECOND_NS;
/// How long a reset may take and still be joined with its end.
pub(crate) const LONGEST_RESET_NS: u64 = 600 * SECOND_NS;
/// The dies and partitions of a device all report one thing within this long.
pub(super) const REPEAT_NS: u64 = SECOND_NS;

const MAX_HIVE: usize = 64;

/// A device, or a GPU where its id is all that is known.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DeviceKey {
    pub(crate) host: Option<Host>,
    pub(crate) pci: Option<PciAddress>,
    pub(crate) gpu: Option<GpuId>,
}

pub(crate) type IncidentCounts = EnumMap<IncidentKind, u64>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum IncidentDetail {
    /// What the first report of it says.
    Fault(Fault),
    Hang(Hang),
    RingTimeout(RingTimeout),
    Reset(Reset),
    Failure(Failure),
    Job(JobErrors),
    Throttle {
        limits: Text,
        is_thermal: bool,
        is_power: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Default)]
pub(crate) struct Reset {
    pub(crate) cause: Option<ResetCause>,
    pub(crate) mode: Option<&'static str>,
    pub(crate) has_succeeded: Option<bool>,
    pub(crate) erased_vram: bool,
    pub(crate) resume_failed: bool,
    /// The GPUs that were reset, if those are not just the one at which the reset is counted.
    pub(crate) hive: Vec<PciAddress>,
    /// Whether it is counted at the GPU whose trouble is known to have caused it.
    pub(crate) has_culprit: bool,
}

/// `Display` puts it in a sentence that is safe for a terminal.
#[derive(Debug, Clone)]
pub struct Incident {
    pub(crate) detail: IncidentDetail,
    /// [`BootTime::BOOT`] if the input has no times.
    pub(crate) time: BootTime,
    /// When a reset ended, or the log last repeated it.
    pub(crate) last_time: BootTime,
    pub(crate) boot: Boot,
    pub(crate) pci: Option<PciAddress>,
    /// The GPU whose event told of it first.
    pub gpu: Option<GpuId>,
    pub(crate) pid: Option<Pid>,
    pub(crate) name: Option<Text>,
    /// The workload of that process.
    pub(crate) workload: Option<Arc<Workload>>,
    /// The first event that told of it, if any did.
    pub(crate) event: Option<Detail>,
    /// How many events told of it, not counting the ends of a reset whose start was seen.
    pub(crate) event_reports: u64,
    /// How many times the log told of it.
    pub(crate) log_reports: u64,
    /// How many more reports the kernel left out of its log.
    pub(crate) suppressed: u64,
    /// The first few addresses of a fault.
    pub(crate) addresses: Vec<u64>,
    /// What its own lines show of the GPU's architecture.
    pub(crate) family: Option<Family>,
    /// The GPUs that only raised the interrupt for a hardware error.
    pub(crate) interrupted: Vec<PciAddress>,
    /// What the job's own output says of it.
    pub(crate) in_job: Option<Box<JobErrors>>,
    /// Whether it belongs to the device's episode before it, however much later it comes.
    pub(crate) is_effect: bool,
    /// When the driver started a GPU again that this had put out of use.
    pub(crate) restarted: Option<BootTime>,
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
            boot: Boot::default(),
            pci,
            gpu: None,
            pid: None,
            name: None,
            workload: None,
            event: None,
            event_reports: 0,
            log_reports: 0,
            suppressed: 0,
            addresses: Vec::new(),
            family: None,
            interrupted: Vec::new(),
            in_job: None,
            is_effect: false,
            restarted: None,
            reset_numbers: Vec::new(),
            is_in_window: true,
            is_duplicate: false,
        }
    }

    pub fn kind(&self) -> IncidentKind {
        match &self.detail {
            IncidentDetail::Fault(_) => IncidentKind::VmFault,
            IncidentDetail::Hang(_) => IncidentKind::SchedulerHang,
            IncidentDetail::RingTimeout(..) => IncidentKind::RingTimeout,
            IncidentDetail::Reset(_) => IncidentKind::Reset,
            IncidentDetail::Failure(failure) => failure.kind(),
            IncidentDetail::Job(errors) => errors.first.kind.incident_kind(),
            IncidentDetail::Throttle { .. } => IncidentKind::Throttle,
        }
    }

    pub(crate) fn device(&self) -> DeviceKey {
        DeviceKey {
            host: self.boot.host.clone(),
            pci: self.pci,
            gpu: self.gpu.filter(|_| self.pci.is_none()),
        }
    }

    pub(crate) fn failure(&self) -> Option<&Failure> {
        if let IncidentDetail::Failure(failure) = &self.detail { Some(failure) } else { None }
    }

    pub(crate) fn reset(&self) -> Option<&Reset> {
        if let IncidentDetail::Reset(reset) = &self.detail { Some(reset) } else { None }
    }

    pub(super) fn reset_mut(&mut self) -> Option<&mut Reset> {
        if let IncidentDetail::Reset(reset) = &mut self.detail { Some(reset) } else { None }
    }

    pub(crate) fn job_errors(&self) -> Option<&JobErrors> {
        if let IncidentDetail::Job(errors) = &self.detail { Some(errors) } else { None }
    }

    /// Its own device, and the others that were reset with it.
    pub(super) fn devices(&self) -> impl Iterator<Item = PciAddress> {
        self.pci
            .into_iter()
            .chain(self.reset().into_iter().flat_map(|reset| reset.hive.iter().copied()))
    }

    pub(super) fn shares_a_device(&self, other: &Self) -> bool {
        self.devices().any(|own| other.devices().any(|theirs| theirs == own))
    }

    /// Adds a GPU to those that a reset has reached.
    pub(super) fn add_to_hive(&mut self, pci: PciAddress) {
        let own = self.pci;
        if let Some(reset) =
            self.reset_mut().filter(|reset| own != Some(pci) && reset.hive.len() < MAX_HIVE)
        {
            reset.hive.extend(own.filter(|_| reset.hive.is_empty()));
            reset.hive.push(pci);
            reset.hive.sort_unstable();
            reset.hive.dedup();
        }
    }

    /// Whether it goes on beside the crashes of its device, and is no part of their episodes.
    pub(crate) fn stands_aside(&self) -> bool {
        matches!(self.kind(), IncidentKind::Throttle | IncidentKind::CorrectedErrors)
            || matches!(
                self.failure(),
                Some(Failure::OomKill(OomKill { gpu: GpuPart::Unknown, .. }))
            )
            || self.job_errors().is_some()
    }

    /// How long after the end of the earlier one the later one begins. It is 0 if they overlap.
    pub(super) fn gap_to(&self, other: &Self) -> u64 {
        self.time.nanos_since(other.last_time).max(other.time.nanos_since(self.last_time))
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
            return self.gap_to(other) <= SAME_MOMENT_NS
                && self.time.min(other.time) > BootTime::BOOT
                && self.may_be(other);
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

    /// Whether it is the same kind of thing, on a device and of a process that can be the same.
    pub(crate) fn may_be(&self, other: &Self) -> bool {
        let may_share_a_device = self.pci.and(other.pci).is_none() || self.shares_a_device(other);
        self.kind() == other.kind() && may_share_a_device && may_be_equal(self.pid, other.pid)
    }

    /// Adds what the log says of the same thing, where that is more than is known already.
    pub(super) fn learn_from(&mut self, logged: &Self) {
        if logged.log_reports == 0 {
            return;
        }
        let is_first_log = self.log_reports == 0;
        self.pid = self.pid.or(logged.pid);
        // An event names a thread, and the log its process.
        self.name = logged
            .name
            .clone()
            .filter(|_| is_first_log)
            .or(self.name.take())
            .or(logged.name.clone());
        self.log_reports = if is_first_log { logged.log_reports } else { self.log_reports };
        self.suppressed = self.suppressed.max(logged.suppressed);
        self.family = self.family.or(logged.family);
        self.restarted = self.restarted.or(logged.restarted);
        self.workload = self.workload.take().or(logged.workload.clone());
        self.is_effect |= logged.is_effect;
        self.in_job = self.in_job.take().or(logged.in_job.clone());
        if self.addresses.is_empty() {
            self.addresses.clone_from(&logged.addresses);
        }
        match (&mut self.detail, &logged.detail) {
            (IncidentDetail::Fault(own), IncidentDetail::Fault(theirs))
                if own.address.is_none() && own.client.is_none() =>
            {
                *own = theirs.clone()
            }
            (IncidentDetail::Reset(own), IncidentDetail::Reset(theirs))
                if is_first_log || own.has_succeeded.is_none() =>
            {
                let hive = std::mem::take(&mut own.hive);
                *own = Reset {
                    cause: own.cause.or(theirs.cause),
                    has_succeeded: theirs.has_succeeded.or(own.has_succeeded),
                    ..theirs.clone()
                };
                let has_culprit = own.has_culprit;
                self.last_time = self.last_time.max(logged.last_time);
                let own_pci = self.pci;
                self.pci = logged.pci.filter(|_| has_culprit).or(own_pci);
                hive.into_iter().chain(own_pci).for_each(|pci| self.add_to_hive(pci));
            }
            _ => {}
        }
    }

    /// Whether this goes on from `before`, the incident before it on the same device. A chain of
    /// such incidents is one episode.
    pub(crate) fn follows(&self, before: &Self) -> bool {
        if self.stands_aside() || before.stands_aside() || self.boot != before.boot {
            return false;
        }
        let is_related = match (&before.detail, &self.detail) {
            (_, IncidentDetail::Reset(Reset { cause: Some(ResetCause::Request), .. })) => false,
            (IncidentDetail::Reset(reset), next) => {
                reset.has_succeeded != Some(true) && !matches!(next, IncidentDetail::Fault(_))
            }
            (IncidentDetail::Fault(_), IncidentDetail::Fault(_)) => false,
            _ => true,
        };
        self.is_effect || (is_related && self.gap_to(before) <= LONGEST_PAUSE_NS)
    }

    pub(crate) fn who(&self) -> Option<String> {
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

    fn write_suppressed(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.suppressed {
            0 => Ok(()),
            more => write!(f, ", with {more} more suppressed"),
        }
    }

    fn write_reset(&self, reset: &Reset, f: &mut Formatter<'_>) -> fmt::Result {
        match reset.hive[..] {
            [] => f.write_str("the GPU was reset")?,
            [only] => write!(f, "its hive was reset, starting with {only}")?,
            _ => write!(f, "the hive's {} GPUs were reset", reset.hive.len())?,
        }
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
            (None, _) if reset.resume_failed => {
                f.write_str(", and was not seen to recover: its resume failed")
            }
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
            IncidentDetail::Fault(first) => {
                write!(f, "{}", first.words())?;
                if self.reports() > 1 {
                    write!(f, ", in {} reports", self.reports())?;
                }
                self.write_suppressed(f)?;
                f.write_str(if self.is_effect { ", as an effect of the reset" } else { "" })
            }
            IncidentDetail::Hang(hang) => hang.fmt(f),
            IncidentDetail::RingTimeout(timeout) => timeout.fmt(f),
            IncidentDetail::Reset(reset) => self.write_reset(reset, f),
            IncidentDetail::Failure(failure) => {
                failure.fmt(f)?;
                let counts_reports = matches!(
                    failure,
                    Failure::IommuFault
                        | Failure::IllegalCommand(_)
                        | Failure::ShaderError(_)
                        | Failure::SmuHang
                        | Failure::PcieCorrected
                        | Failure::MemoryLimit
                );
                if counts_reports && self.log_reports > 1 {
                    write!(f, ", {}", Count(self.log_reports, "time"))?;
                }
                self.write_suppressed(f)
            }
            IncidentDetail::Job(errors) => errors.fmt(f),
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
