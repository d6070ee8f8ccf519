//! The fatal errors that the ROCm runtime, or a framework on top of it, prints in a job's output.

use std::fmt;

use super::incident_kind::IncidentKind;
use crate::event::text::Text;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum JobErrorKind {
    MemoryFault,
    NullAddress,
    /// An address beyond those that the GPU can translate, which raises no VM fault.
    Aperture,
    Trap,
    IllegalInstruction,
    Hang,
    Ecc,
    OutOfVram,
    OutOfResources,
    HostMemory,
    NoCodeForGpu,
    BadLaunch,
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct JobError {
    pub(crate) kind: JobErrorKind,
    /// The driver's number for the GPU or CPU, as in `/sys/class/kfd/kfd/topology/nodes`.
    pub(crate) node: Option<u32>,
    pub(crate) address: Option<u64>,
    /// The runtime's own word for the error, such as a reason or a status.
    pub(crate) reason: Option<Text>,
    /// A pointer into the process that printed it, which tells the copies of several ranks apart.
    pub(crate) handle: Option<u64>,
    pub(crate) last_kernel: Option<Text>,
    pub(crate) free_mb: Option<u64>,
    /// Whether a framework printed it, which often only repeats an error of the runtime's.
    pub(crate) is_from_framework: bool,
}

impl JobErrorKind {
    pub(crate) fn incident_kind(self) -> IncidentKind {
        match self {
            Self::MemoryFault | Self::NullAddress => IncidentKind::VmFault,
            Self::Aperture | Self::Trap | Self::IllegalInstruction => IncidentKind::ShaderError,
            Self::Hang => IncidentKind::GpuHang,
            Self::Ecc => IncidentKind::HardwareError,
            Self::OutOfVram => IncidentKind::VramExhausted,
            Self::OutOfResources
            | Self::HostMemory
            | Self::NoCodeForGpu
            | Self::BadLaunch
            | Self::Other => IncidentKind::RuntimeError,
        }
    }
}

impl JobError {
    pub(crate) fn new(kind: JobErrorKind) -> Self {
        Self {
            kind,
            node: None,
            address: None,
            reason: None,
            handle: None,
            last_kernel: None,
            free_mb: None,
            is_from_framework: false,
        }
    }

    /// What it means, without the details of one copy.
    pub(crate) fn meaning(&self) -> String {
        let address = self.address.map(|address| format!(", {address:#x}")).unwrap_or_default();
        let free = self.free_mb.map(|mb| format!(" ({mb} MB free)")).unwrap_or_default();
        match self.kind {
            JobErrorKind::MemoryFault => {
                format!("a GPU had a memory fault at a bad address{address}")
            }
            JobErrorKind::NullAddress => {
                format!("a GPU had a memory fault at a null address{address}")
            }
            JobErrorKind::Aperture => "a GPU kernel used an address outside the legal range".into(),
            JobErrorKind::Trap => "a GPU kernel trapped, as it does on a device-side assert".into(),
            JobErrorKind::IllegalInstruction => "a GPU kernel ran an illegal instruction".into(),
            JobErrorKind::Hang => "the runtime reported a GPU hang".into(),
            JobErrorKind::Ecc => "the runtime reported an uncorrectable memory (ECC) error".into(),
            JobErrorKind::OutOfVram => format!("VRAM ran out{free}"),
            JobErrorKind::OutOfResources => {
                format!("the runtime lacked the resources to launch a kernel{free}")
            }
            JobErrorKind::HostMemory => "the runtime could not map or register host memory".into(),
            JobErrorKind::NoCodeForGpu => {
                "the program has no code for this GPU's architecture".into()
            }
            JobErrorKind::BadLaunch => "the GPU refused a kernel's launch".into(),
            JobErrorKind::Other => "the runtime gave up on the job's GPU work".into(),
        }
    }
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.meaning())?;
        self.node.iter().try_for_each(|node| write!(f, ", on KFD node {node}"))?;
        self.reason.iter().try_for_each(|reason| write!(f, " ({reason})"))
    }
}
