//! What an episode comes down to. The episodes of a device with the same diagnosis make one finding.

use crate::analysis::track::incidents::incident::{Incident, IncidentDetail};
use crate::event::log::failure::{Failure, GpuPart, Loss};
use crate::event::log::job_error::JobErrorKind;
use crate::event::log::{Client, ResetCause};

/// Findings of equal severity come in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Diagnosis {
    Uncorrectable,
    Overheated,
    LeftBus,
    Unreachable,
    /// A hardware error of which the input does not say which GPU had it.
    ErrorOfSomeGpu,
    PcieError,
    StartFailed,
    ResumeFailed,
    SmuHang,
    DriverCrash,
    HungTask,
    /// A reset whose cause has no incident of its own.
    Reset,
    /// The same for a hardware error.
    ResetForError,
    /// The same in a hive.
    ResetOfSomeGpu,
    Fault,
    FetcherFault,
    SchedulerHang,
    RingTimeout,
    QueueReset,
    IommuFault,
    IllegalCommand,
    ShaderError,
    OomKill,
    MemoryLimit,
    VramExhausted,
    Job(JobErrorKind),
    Wear,
    PcieCorrected,
    /// The OOM killer took a process that is not known to have used a GPU.
    OtherOomKill,
    Throttle,
}

impl Diagnosis {
    pub(crate) fn of(incident: &Incident) -> Self {
        match &incident.detail {
            IncidentDetail::Fault(fault) if fault.kind_of_client() == Some(Client::Commands) => {
                Self::FetcherFault
            }
            IncidentDetail::Fault(_) => Self::Fault,
            IncidentDetail::Hang(_) => Self::SchedulerHang,
            IncidentDetail::RingTimeout(_) => Self::RingTimeout,
            IncidentDetail::Reset(reset) if reset.cause != Some(ResetCause::HardwareError) => {
                Self::Reset
            }
            IncidentDetail::Reset(reset) if reset.hive.is_empty() => Self::ResetForError,
            IncidentDetail::Reset(_) => Self::ResetOfSomeGpu,
            IncidentDetail::Failure(failure) => Self::of_failure(failure),
            IncidentDetail::Job(errors) => Self::Job(errors.first.kind),
            IncidentDetail::Throttle { .. } => Self::Throttle,
        }
    }

    fn of_failure(failure: &Failure) -> Self {
        match failure {
            Failure::Start(_) | Failure::NoAtomics => Self::StartFailed,
            Failure::Resume => Self::ResumeFailed,
            Failure::SmuHang => Self::SmuHang,
            Failure::Lost(Loss::AllOnes) => Self::Unreachable,
            Failure::Lost(Loss::Bus | Loss::Link) => Self::LeftBus,
            Failure::ErrorInterrupt => Self::ErrorOfSomeGpu,
            Failure::Uncorrectable(_) | Failure::Poison => Self::Uncorrectable,
            Failure::Overheated => Self::Overheated,
            Failure::Pcie { .. } => Self::PcieError,
            Failure::PcieCorrected => Self::PcieCorrected,
            Failure::DriverCrash(_) => Self::DriverCrash,
            Failure::HungTask { .. } => Self::HungTask,
            Failure::OomKill(kill) if kill.gpu != GpuPart::Unknown => Self::OomKill,
            Failure::OomKill(_) => Self::OtherOomKill,
            Failure::MemoryLimit => Self::MemoryLimit,
            Failure::VramExhausted { .. } => Self::VramExhausted,
            Failure::IommuFault => Self::IommuFault,
            Failure::IllegalCommand(_) => Self::IllegalCommand,
            Failure::ShaderError(_) => Self::ShaderError,
            Failure::QueueReset => Self::QueueReset,
            Failure::Wear(_) => Self::Wear,
        }
    }

    /// An episode is named for its first incident, unless a later one explains that.
    pub(super) fn explains(self, earlier: Self) -> bool {
        let depth = |diagnosis| match diagnosis {
            Self::Uncorrectable | Self::Overheated | Self::LeftBus => 4,
            Self::PcieError | Self::Unreachable => 3,
            Self::ErrorOfSomeGpu => 2,
            Self::StartFailed => 1,
            _ => 0,
        };
        // A wave that faults, or a queue that will not stop, is first noticed in a way that says less.
        let says_more = matches!(
            (earlier, self),
            (Self::ShaderError, Self::Fault) | (Self::SchedulerHang, Self::QueueReset)
        );
        depth(self) > depth(earlier) || says_more
    }

    pub(crate) fn is_uncorrectable(self) -> bool {
        matches!(
            self,
            Self::Uncorrectable
                | Self::ErrorOfSomeGpu
                | Self::PcieError
                | Self::ResetForError
                | Self::ResetOfSomeGpu
        )
    }

    pub(crate) fn names_a_gpu(self) -> bool {
        !matches!(self, Self::ErrorOfSomeGpu | Self::ResetOfSomeGpu)
    }
}
