//! The ways in which a GPU or its driver fails, apart from faults, hangs, timeouts and resets.

use std::fmt;

use super::incident_kind::IncidentKind;
use crate::event::text::Text;
use crate::event::words::{Bytes, Count};

pub(crate) const ENOMEM: u64 = libc::ENOMEM as u64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Failure {
    /// With the number of the error, which the driver prints with a minus sign.
    Start(Option<u64>),
    /// The driver will not run compute work on a GPU whose slot lacks PCIe atomics.
    NoAtomics,
    Resume,
    SmuHang,
    Lost(Loss),
    /// A fatal error interrupts every GPU of a hive, and the first one to notice logs this.
    ErrorInterrupt,
    /// The record of an error that could not be corrected, with the block that had it.
    Uncorrectable(Option<Text>),
    Poison,
    Overheated,
    Pcie {
        is_fatal: bool,
    },
    PcieCorrected,
    /// With the driver's function in which it happened.
    DriverCrash(Text),
    HungTask {
        function: Text,
        waits_for_fence: bool,
    },
    OomKill(OomKill),
    MemoryLimit,
    VramExhausted {
        is_for_display: bool,
    },
    IommuFault,
    IllegalCommand(&'static str),
    ShaderError(&'static str),
    QueueReset,
    Wear(Wear),
}

/// How the driver lost touch with a GPU. A later variant says more than an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loss {
    AllOnes,
    Bus,
    Link,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct OomKill {
    pub(crate) resident_kb: Option<u64>,
    pub(crate) is_in_cgroup: bool,
    pub(crate) gpu: GpuPart,
}

/// What a GPU had to do with an OOM kill. A later variant says more than an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(crate) enum GpuPart {
    #[default]
    Unknown,
    /// The driver was asking for memory, or had run short of it.
    Shortage,
    /// The killed process had used one.
    Victim,
}

/// The errors that a GPU has survived since the host started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Wear {
    /// The sum of the messages that count new errors.
    pub(crate) new_corrected: u64,
    /// The highest of the driver's own running totals.
    pub(crate) total_corrected: u64,
    /// Uncorrectable errors in memory that nothing has read yet.
    pub(crate) deferred: u64,
    /// How many pages are retired, and the limit that they are near or past.
    pub(crate) retired: Option<(u64, u64)>,
}

impl Wear {
    pub(crate) fn corrected(&self) -> u64 {
        self.new_corrected.max(self.total_corrected)
    }

    pub(crate) fn is_worn(&self) -> bool {
        /// A sound GPU corrects an error now and then. This many in one boot are a sign of wear.
        const MANY_CORRECTED_ERRORS: u64 = 1000;
        self.corrected() >= MANY_CORRECTED_ERRORS || self.deferred > 0 || self.retired.is_some()
    }

    pub(crate) fn add(&mut self, more: &Self) {
        self.new_corrected = self.new_corrected.saturating_add(more.new_corrected);
        self.total_corrected = self.total_corrected.max(more.total_corrected);
        self.deferred = self.deferred.saturating_add(more.deferred);
        self.retired = self.retired.max(more.retired);
    }
}

impl Failure {
    pub(crate) fn kind(&self) -> IncidentKind {
        match self {
            Self::Start(_) | Self::NoAtomics => IncidentKind::StartFailed,
            Self::Resume => IncidentKind::ResumeFailed,
            Self::SmuHang => IncidentKind::SmuHang,
            Self::Lost(_)
            | Self::ErrorInterrupt
            | Self::Uncorrectable(_)
            | Self::Poison
            | Self::Overheated => IncidentKind::HardwareError,
            Self::Pcie { .. } => IncidentKind::PcieError,
            Self::DriverCrash(_) => IncidentKind::DriverCrash,
            Self::HungTask { .. } => IncidentKind::HungTask,
            Self::OomKill(_) => IncidentKind::OomKill,
            Self::MemoryLimit => IncidentKind::MemoryLimit,
            Self::VramExhausted { .. } => IncidentKind::VramExhausted,
            Self::IommuFault => IncidentKind::IommuFault,
            Self::IllegalCommand(_) => IncidentKind::IllegalCommand,
            Self::ShaderError(_) => IncidentKind::ShaderError,
            Self::QueueReset => IncidentKind::QueueReset,
            Self::PcieCorrected | Self::Wear(_) => IncidentKind::CorrectedErrors,
        }
    }

    /// Whether it is an uncorrectable error in the GPU's memory.
    pub(crate) fn is_in_memory(&self) -> bool {
        matches!(self, Self::Uncorrectable(Some(block)) if block.as_bytes().eq_ignore_ascii_case(b"umc"))
    }

    /// Whether it names the GPU that is at fault, and not one that only noticed.
    pub(crate) fn is_hardware_at_fault(&self) -> bool {
        matches!(self, Self::Lost(_) | Self::Uncorrectable(_) | Self::Poison | Self::Pcie { .. })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Start(Some(error)) => return write!(f, "the driver could not start the GPU (error -{error})"),
            Self::Start(None) => "the driver could not start the GPU",
            Self::NoAtomics => "the driver left the GPU out of compute work, because its slot has no PCIe atomics",
            Self::Resume => "the GPU failed to resume",
            Self::SmuHang => "the power controller (SMU) did not answer",
            Self::Lost(Loss::AllOnes) => "the driver cannot reach the GPU's registers: its power controller (SMU) reads as all ones",
            Self::Lost(Loss::Bus) => "the device fell off the bus",
            Self::Lost(Loss::Link) => "the PCIe link went down, and the device left the bus",
            Self::ErrorInterrupt => "an interrupt told of an uncorrectable hardware error",
            Self::Uncorrectable(_) if self.is_in_memory() => {
                "an uncorrectable error in the umc block, which is the GPU's memory"
            }
            Self::Uncorrectable(Some(block)) => return write!(f, "an uncorrectable error in the {block} block"),
            Self::Uncorrectable(None) => "an uncorrectable hardware error",
            Self::Poison => "corrupt (poisoned) data was used",
            Self::Overheated => "a critical temperature, which shuts the host down",
            Self::Pcie { is_fatal: true } => "a fatal error on its PCIe link",
            Self::Pcie { is_fatal: false } => "an uncorrectable error on its PCIe link",
            Self::PcieCorrected => "a corrected error on its PCIe link",
            Self::DriverCrash(function) => return write!(f, "the kernel crashed in the driver's {function}"),
            Self::HungTask { function, waits_for_fence } => {
                let why = if *waits_for_fence { ", waiting for a fence" } else { "" };
                return write!(f, "stuck in the driver's {function}{why}");
            }
            Self::OomKill(kill) => return kill.fmt(f),
            Self::MemoryLimit => "a mapping would have exceeded the driver's limit on resident host RAM",
            Self::VramExhausted { is_for_display: true } => "no VRAM was left for the display, so the desktop could not draw",
            Self::VramExhausted { .. } => "no GPU memory was left for a graphics job",
            Self::IommuFault => "the IOMMU blocked an access to host memory",
            Self::IllegalCommand(what) => return write!(f, "the command processor met an illegal {what}"),
            Self::ShaderError(what) => return write!(f, "a shader's wave reported {what}"),
            Self::QueueReset => "its queues would not stop, so the driver reset them",
            Self::Wear(wear) => return wear.fmt(f),
        })
    }
}

impl fmt::Display for OomKill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whose = if self.is_in_cgroup { "its control group" } else { "the host" };
        write!(f, "killed because {whose} ran out of RAM")?;
        let resident = self.resident_kb.map(|kb| Bytes(kb.saturating_mul(1024)));
        resident.iter().try_for_each(|size| write!(f, ", with {size} resident"))
    }
}

impl fmt::Display for Wear {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count =
            |count: u64, noun: &'static str| (count > 0).then(|| Count(count, noun).to_string());
        let parts = [
            count(self.corrected(), "corrected error"),
            count(self.deferred, "deferred error"),
            self.retired
                .map(|(pages, limit)| format!("{pages} pages retired, where the limit is {limit}")),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(" and "))
    }
}
