//! What the GPU driver writes to the kernel's log, and the runtime to a job's output.

pub(crate) mod boot;
pub(crate) mod failure;
pub(crate) mod family;
pub(crate) mod incident_kind;
pub(crate) mod job_error;

use std::fmt;

use super::gpu::PciAddress;
use super::kind::EventMask;
use super::text::Text;
use super::units::Pid;
use super::words::Count;
use boot::Boot;
use failure::{Failure, GpuPart, OomKill};
use job_error::JobError;

/// One message about a GPU, from the kernel's log or a job's output. `Display` puts it in words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogEntry {
    pub(crate) boot: Boot,
    pub(crate) pci: Option<PciAddress>,
    pub(crate) process: Option<(Pid, Text)>,
    pub(crate) logged: Logged,
    /// Its lines as the driver wrote them, which a recording keeps.
    pub(crate) lines: Vec<Vec<u8>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Logged {
    Fault(Fault),
    /// The kernel left out this many reports of faults, to keep the log short.
    MoreFaults(u64),
    Hang(Hang),
    RingTimeout(RingTimeout),
    RingRecovery(RingRecovery),
    ResetBegun(Option<ResetCause>),
    ResetMode(&'static str),
    VramLost,
    /// The hardware has been reset, and the driver has yet to start it again.
    Resuming,
    ResetEnded {
        has_succeeded: bool,
    },
    /// The kernel has told user space how the GPU stands after a reset.
    ResetAnnounced {
        has_succeeded: bool,
    },
    Failure(Failure),
    /// The same as `MoreFaults`, for the IOMMU.
    MoreIommuFaults(u64),
    Job(JobError),
    Throttle {
        limits: Text,
        is_thermal: bool,
    },
    /// A worker that restores queues has held a CPU for long, this many times since boot.
    BusyWorker(&'static str, u64),
    Oversubscribed(String),
    Context(LogContext),
    /// A line that looks like trouble, and that makes no incident.
    Unexplained(Unexplained),
    /// The kernel overwrote lines before they were read.
    Overrun,
}

/// A line that tells of no trouble, but helps to judge those that do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum LogContext {
    KernelRelease(Text),
    /// The host has a GPU with this PCI device id.
    DeviceId(u16),
    Dkms,
    /// The GPU belongs to the XGMI hive with this id.
    Hive(u64),
    /// The kernel found no address for a BAR of this device, which need not be a GPU.
    BarUnassigned,
    /// A PCIe port lost its link to a device, which need not be a GPU.
    LinkDown,
    Started,
    Unbound,
    /// The driver cleaned up after a process, so that process had used a GPU.
    ProcessEnded,
    /// A process gave up a queue's memory while it was in use, as one does that is killed.
    QueueFreed,
    /// It was an allocation of the driver's that woke the OOM killer.
    AllocationFailed,
    /// Any other line of the driver's.
    Routine,
}

/// What would account for a line that looks like trouble.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unexplained {
    /// No rule knows the line.
    Unknown,
    /// The driver prints it along with a failure.
    SideEffect,
    /// The same, and also the sign of a known bug.
    KilledEntity,
    /// It gives the details of a hardware error, which may have been corrected.
    ErrorRecord,
    /// A firmware file is missing, which does no harm if the GPU then starts.
    MissingFirmware,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct RingTimeout {
    pub(crate) ring: Text,
    /// The number of the ring's last finished job, by which two accounts of a timeout can be matched.
    pub(crate) sequence: Option<u64>,
    pub(crate) recovery: Option<RingRecovery>,
}

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(crate) struct Fault {
    /// The driver's number for the address space.
    pub(crate) pasid: Option<u64>,
    pub(crate) address: Option<u64>,
    /// The part of the GPU that made the access.
    pub(crate) client: Option<Text>,
    pub(crate) is_write: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Client {
    Shader,
    /// The command processor, which reads the runtime's queues and not the program's data.
    Commands,
    Other,
}

/// How the scheduler failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Hang {
    /// With the request that it did not answer, if the log names it.
    Mes(Option<Text>),
    Preemption,
    Eviction,
    Restore,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RingRecovery {
    Soft,
    Reset,
    Failed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ResetCause {
    JobTimeout,
    HardwareError,
    MesHang,
    HwsHang,
    Request,
    UserQueue,
}

impl ResetCause {
    /// In the order of the driver's numbers, from 1, each with the start of its text in an event.
    const ALL: [(Self, &str); 6] = [
        (Self::JobTimeout, "job hang"),
        (Self::HardwareError, "RAS error"),
        (Self::MesHang, "MES hang"),
        (Self::HwsHang, "HWS hang"),
        (Self::Request, "user trigger"),
        (Self::UserQueue, "user queue trigger"),
    ];

    pub(crate) fn from_number(number: u64) -> Option<Self> {
        Some(Self::ALL.get(usize::try_from(number).ok()?.checked_sub(1)?)?.0)
    }

    /// The cause that a reset's event gives.
    pub(crate) fn from_event(cause: &Text) -> Option<Self> {
        let is_it = |(_, start): &&(Self, &str)| cause.as_bytes().starts_with(start.as_bytes());
        Some(Self::ALL.iter().find(is_it)?.0)
    }

    pub(crate) fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

impl Fault {
    pub(crate) fn kind_of_client(&self) -> Option<Client> {
        Some(match self.client.as_ref()?.as_bytes() {
            [b'T', b'C', b'P', ..] | [b'S', b'Q', b'C', ..] => Client::Shader,
            [b'C', b'P', b'F' | b'C' | b'G'] => Client::Commands,
            _ => Client::Other,
        })
    }

    /// Such as `a shader (TCP) wrote to a bad address, 0x1000`.
    pub(crate) fn words(&self) -> String {
        let who = match (self.kind_of_client(), &self.client) {
            (Some(Client::Shader), Some(name)) => format!("a shader ({name})"),
            (Some(Client::Commands), Some(name)) => format!("the command fetcher ({name})"),
            (_, Some(name)) => format!("the GPU's {name}"),
            _ => "the GPU".into(),
        };
        let did = self.is_write.map_or("touched", |is_write| match is_write {
            true => "wrote to",
            false => "read from",
        });
        let address = self.address.map(|address| format!(", {address:#x}")).unwrap_or_default();
        let what = if self.address == Some(0) { "null" } else { "bad" };
        format!("{who} {did} a {what} address{address}")
    }
}

impl LogEntry {
    pub(crate) fn overrun() -> Self {
        Self::new(Logged::Overrun)
    }

    pub(crate) fn new(logged: Logged) -> Self {
        Self { boot: Boot::default(), pci: None, process: None, logged, lines: Vec::new() }
    }

    /// A short name for what it tells of, such as `vm_fault`, `scheduler_hang` or `reset_begun`.
    pub fn kind(&self) -> &'static str {
        match &self.logged {
            Logged::Fault(_) => "vm_fault",
            Logged::MoreFaults(_) => "vm_faults_suppressed",
            Logged::Hang(_) => "scheduler_hang",
            Logged::RingTimeout(..) => "ring_timeout",
            Logged::RingRecovery(_) => "ring_reset",
            Logged::ResetBegun(_) => "reset_begun",
            Logged::ResetMode(_)
            | Logged::VramLost
            | Logged::Resuming
            | Logged::ResetAnnounced { .. } => "reset_step",
            Logged::ResetEnded { .. } => "reset_ended",
            Logged::Failure(failure) => failure.kind().name(),
            Logged::MoreIommuFaults(_) => "iommu_faults_suppressed",
            Logged::Job(error) => error.kind.incident_kind().name(),
            Logged::Unexplained(_) => "unexplained",
            Logged::Throttle { .. } => "throttle",
            Logged::BusyWorker(..) => "restore_worker_busy",
            Logged::Oversubscribed(_) => "queues_oversubscribed",
            Logged::Context(_) => "host",
            Logged::Overrun => "overrun",
        }
    }

    /// The device, if the message names one.
    pub fn pci(&self) -> Option<PciAddress> {
        self.pci
    }

    /// The host that logged it, or the pod or file that stands for one, if a saved log names it.
    pub fn host(&self) -> Option<&str> {
        self.boot.host.as_ref().map(boot::Host::as_str)
    }

    /// The pid on the host and the name of the process, if the message names one.
    pub fn process(&self) -> Option<(Pid, &Text)> {
        self.process.as_ref().map(|(pid, name)| (*pid, name))
    }

    /// The kinds of event that it belongs with, when only some are wanted.
    pub(crate) fn related_events(&self) -> EventMask {
        match self.logged {
            Logged::Fault(_) | Logged::MoreFaults(_) => EventMask::VM_FAULT,
            Logged::Throttle { .. } => EventMask::POWER,
            Logged::BusyWorker(..) | Logged::Oversubscribed(_) => EventMask::QUEUES,
            Logged::Context(_) | Logged::Overrun => EventMask::all(),
            Logged::Job(_)
            | Logged::Unexplained(_)
            | Logged::MoreIommuFaults(_)
            | Logged::Failure(Failure::PcieCorrected | Failure::Wear(_) | Failure::OomKill(_)) => {
                EventMask::VM_FAULT | EventMask::RESETS
            }
            Logged::Hang(_)
            | Logged::RingTimeout(..)
            | Logged::RingRecovery(_)
            | Logged::ResetBegun(_)
            | Logged::ResetMode(_)
            | Logged::VramLost
            | Logged::ResetEnded { .. }
            | Logged::Resuming
            | Logged::ResetAnnounced { .. }
            | Logged::Failure(_) => EventMask::RESETS,
        }
    }

    /// The process whose own trouble this is. A ring's timeout is every process's on that GPU.
    pub(crate) fn owner(&self) -> Option<Pid> {
        let is_its_own = matches!(
            self.logged,
            Logged::Fault(_)
                | Logged::Job(_)
                | Logged::Failure(Failure::OomKill(_) | Failure::QueueReset)
        );
        self.process().filter(|_| is_its_own).map(|(pid, _)| pid)
    }

    /// Whether it shows that the log has the lines of the GPU's driver.
    pub(crate) fn is_from_driver(&self) -> bool {
        !matches!(
            self.logged,
            Logged::Context(
                LogContext::KernelRelease(_) | LogContext::BarUnassigned | LogContext::LinkDown
            ) | Logged::Failure(Failure::OomKill(_))
                | Logged::MoreIommuFaults(_)
                | Logged::Job(_)
                | Logged::Overrun
        ) && !self.lines.first().is_some_and(|line| line.starts_with(b"pci "))
    }

    /// For the message of a killed process, the same with the knowledge that it had used a GPU.
    pub(crate) fn tied_to_a_gpu(&self) -> Option<Self> {
        let Logged::Failure(Failure::OomKill(kill)) = self.logged else { return None };
        Some(Self {
            logged: Logged::Failure(Failure::OomKill(OomKill { gpu: GpuPart::Victim, ..kill })),
            ..self.clone()
        })
    }

    /// Whether it is only there for the analysis, and is not worth a line of its own.
    pub(crate) fn is_background(&self) -> bool {
        match &self.logged {
            Logged::Context(LogContext::KernelRelease(_)) => false,
            Logged::Context(LogContext::DeviceId(_)) => self.pci.is_some(),
            logged => matches!(
                logged,
                Logged::Context(_) | Logged::MoreIommuFaults(_) | Logged::ResetAnnounced { .. }
            ),
        }
    }

    /// Its last line, as text that is safe for a terminal.
    pub(crate) fn quote(&self) -> Text {
        Text::new(self.lines.last().map_or(&[][..], Vec::as_slice))
    }
}

impl fmt::Display for Hang {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // Older drivers print the number of the request.
            Self::Mes(Some(request)) if request.as_bytes().iter().all(u8::is_ascii_digit) => {
                write!(f, "the scheduler (MES) did not answer a request of type {request}")
            }
            Self::Mes(Some(request)) => write!(f, "the scheduler (MES) did not answer {request}"),
            Self::Mes(None) => f.write_str("the scheduler (MES) did not answer"),
            Self::Preemption => f.write_str("the scheduler failed to preempt the queues"),
            Self::Eviction => f.write_str("queues could not be evicted"),
            Self::Restore => f.write_str("queues could not be restored"),
        }
    }
}

impl fmt::Display for RingRecovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Soft => "the ring recovered without a reset",
            Self::Reset => "resetting the ring alone succeeded",
            Self::Failed => "resetting the ring alone failed",
        })
    }
}

impl fmt::Display for RingTimeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let job = if self.ring.as_bytes().starts_with(b"gfx") { "a graphics job" } else { "a job" };
        write!(f, "{job} timed out on ring {}", self.ring)?;
        self.recovery.iter().try_for_each(|recovery| write!(f, ", and {recovery}"))
    }
}

impl fmt::Display for Logged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault(fault) => f.write_str(&fault.words()),
            Self::MoreFaults(count) => write!(f, "{} suppressed", Count(*count, "fault report")),
            Self::Hang(hang) => hang.fmt(f),
            Self::RingTimeout(timeout) => timeout.fmt(f),
            Self::RingRecovery(recovery) => recovery.fmt(f),
            Self::ResetBegun(Some(cause)) => write!(f, "a reset began; cause: {}", cause.name()),
            Self::ResetBegun(None) => f.write_str("a reset began"),
            Self::ResetMode(mode) => write!(f, "the kind of reset is {mode}"),
            Self::VramLost => f.write_str("the reset erased VRAM"),
            Self::ResetEnded { has_succeeded: true } => f.write_str("the reset succeeded"),
            Self::ResetEnded { has_succeeded: false } => f.write_str("the reset failed"),
            Self::Resuming => f.write_str("the driver is starting the GPU again"),
            &Self::ResetAnnounced { has_succeeded } => Self::ResetEnded { has_succeeded }.fmt(f),
            Self::Failure(failure) => failure.fmt(f),
            Self::MoreIommuFaults(count) => {
                write!(f, "{} suppressed", Count(*count, "IOMMU report"))
            }
            Self::Job(error) => error.fmt(f),
            Self::Oversubscribed(words) => f.write_str(words),
            Self::Throttle { limits, is_thermal: true } => {
                write!(f, "throttled for temperature: {limits}")
            }
            Self::Throttle { limits, .. } => write!(f, "throttled at a limit: {limits}"),
            Self::BusyWorker(worker, times) => {
                write!(f, "{worker} has held a CPU for long {} since boot", Count(*times, "time"))
            }
            Self::Context(LogContext::KernelRelease(release)) => {
                write!(f, "Linux {release} started")
            }
            Self::Context(LogContext::DeviceId(id)) => {
                write!(f, "found a GPU with PCI id 1002:{id:04x}")
            }
            Self::Context(_) | Self::Unexplained(_) => Ok(()),
            Self::Overrun => f.write_str("the kernel overwrote lines before they were read"),
        }
    }
}

impl fmt::Display for LogEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.logged {
            Logged::Context(LogContext::KernelRelease(_) | LogContext::DeviceId(_)) => {
                self.logged.fmt(f)
            }
            Logged::Context(_) | Logged::Unexplained(_) => self.quote().fmt(f),
            _ => self.logged.fmt(f),
        }
    }
}
