//! What the GPU driver writes to the kernel's log.

use std::fmt;

use super::gpu::PciAddress;
use super::kind::EventMask;
use super::text::Text;
use super::units::Pid;
use super::words::Count;

/// One message of the kernel's log about a GPU. `Display` puts it in words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogEntry {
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
    RingTimeout(Text, Option<RingRecovery>),
    RingRecovery(RingRecovery),
    ResetBegun(Option<ResetCause>),
    ResetMode(&'static str),
    VramLost,
    ResetEnded {
        has_succeeded: bool,
    },
    HardwareError(String),
    Throttle {
        limits: Text,
        is_thermal: bool,
    },
    /// A worker that restores queues has held a CPU for long, this many times since boot.
    BusyWorker(&'static str, u64),
    Oversubscribed(String),
    KernelRelease(Text),
    /// The host has a GPU with this PCI device id.
    DeviceId(u16),
    /// The kernel overwrote lines before they were read.
    Overrun,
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
        format!("{who} {did} a bad address{address}")
    }
}

impl LogEntry {
    pub(crate) fn overrun() -> Self {
        Self { pci: None, process: None, logged: Logged::Overrun, lines: Vec::new() }
    }

    /// A short name for what it tells of, such as `vm_fault`, `scheduler_hang` or `reset_begun`.
    pub fn kind(&self) -> &'static str {
        match self.logged {
            Logged::Fault(_) => "vm_fault",
            Logged::MoreFaults(_) => "vm_faults_suppressed",
            Logged::Hang(_) => "scheduler_hang",
            Logged::RingTimeout(..) => "ring_timeout",
            Logged::RingRecovery(_) => "ring_reset",
            Logged::ResetBegun(_) => "reset_begun",
            Logged::ResetMode(_) | Logged::VramLost => "reset_step",
            Logged::ResetEnded { .. } => "reset_ended",
            Logged::HardwareError(_) => "hardware_error",
            Logged::Throttle { .. } => "throttle",
            Logged::BusyWorker(..) => "restore_worker_busy",
            Logged::Oversubscribed(_) => "queues_oversubscribed",
            Logged::KernelRelease(_) | Logged::DeviceId(_) => "host",
            Logged::Overrun => "overrun",
        }
    }

    /// The device, if the message names one.
    pub fn pci(&self) -> Option<PciAddress> {
        self.pci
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
            Logged::KernelRelease(_) | Logged::DeviceId(_) | Logged::Overrun => EventMask::all(),
            Logged::Hang(_)
            | Logged::RingTimeout(..)
            | Logged::RingRecovery(_)
            | Logged::ResetBegun(_)
            | Logged::ResetMode(_)
            | Logged::VramLost
            | Logged::ResetEnded { .. }
            | Logged::HardwareError(_) => EventMask::RESETS,
        }
    }

    /// The process whose own trouble this is. A ring's timeout is every process's on that GPU.
    pub(crate) fn owner(&self) -> Option<Pid> {
        self.process().filter(|_| matches!(self.logged, Logged::Fault(_))).map(|(pid, _)| pid)
    }
}

impl fmt::Display for Hang {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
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

impl fmt::Display for Logged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault(fault) => f.write_str(&fault.words()),
            Self::MoreFaults(count) => write!(f, "{} suppressed", Count(*count, "fault report")),
            Self::Hang(hang) => hang.fmt(f),
            Self::RingTimeout(ring, recovery) => {
                let job = match ring.as_bytes().starts_with(b"gfx") {
                    true => "a graphics job",
                    false => "a job",
                };
                write!(f, "{job} timed out on ring {ring}")?;
                recovery.iter().try_for_each(|recovery| write!(f, ", and {recovery}"))
            }
            Self::RingRecovery(recovery) => recovery.fmt(f),
            Self::ResetBegun(Some(cause)) => write!(f, "a reset began; cause: {}", cause.name()),
            Self::ResetBegun(None) => f.write_str("a reset began"),
            Self::ResetMode(mode) => write!(f, "the kind of reset is {mode}"),
            Self::VramLost => f.write_str("the reset erased VRAM"),
            Self::ResetEnded { has_succeeded: true } => f.write_str("the reset succeeded"),
            Self::ResetEnded { has_succeeded: false } => f.write_str("the reset failed"),
            Self::HardwareError(words) | Self::Oversubscribed(words) => f.write_str(words),
            Self::Throttle { limits, is_thermal: true } => {
                write!(f, "throttled for temperature: {limits}")
            }
            Self::Throttle { limits, .. } => write!(f, "throttled at a limit: {limits}"),
            Self::BusyWorker(worker, times) => {
                write!(f, "{worker} has held a CPU for long {} since boot", Count(*times, "time"))
            }
            Self::KernelRelease(release) => write!(f, "Linux {release} started"),
            Self::DeviceId(id) => write!(f, "found a GPU with PCI id 1002:{id:04x}"),
            Self::Overrun => f.write_str("the kernel overwrote lines before they were read"),
        }
    }
}

impl fmt::Display for LogEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.logged.fmt(f)
    }
}
