//! The kinds of incident, which events, the kernel's log and a job's output share.

/// What sort of thing happened to a device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "analysis", derive(enum_map::Enum))]
#[allow(
    missing_docs,
    reason = "only the tool sees it, and the manual describes each kind by its name"
)]
pub enum IncidentKind {
    HardwareError,
    PcieError,
    StartFailed,
    ResumeFailed,
    SmuHang,
    DriverCrash,
    HungTask,
    Reset,
    VmFault,
    SchedulerHang,
    RingTimeout,
    QueueReset,
    IommuFault,
    IllegalCommand,
    ShaderError,
    OomKill,
    MemoryLimit,
    VramExhausted,
    GpuHang,
    RuntimeError,
    CorrectedErrors,
    Throttle,
}

impl IncidentKind {
    /// The name used in JSON and in traces.
    pub fn name(self) -> &'static str {
        match self {
            Self::HardwareError => "hardware_error",
            Self::PcieError => "pcie_error",
            Self::StartFailed => "init_failed",
            Self::ResumeFailed => "resume_failed",
            Self::SmuHang => "smu_hang",
            Self::DriverCrash => "driver_crash",
            Self::HungTask => "hung_task",
            Self::Reset => "reset",
            Self::VmFault => "vm_fault",
            Self::SchedulerHang => "scheduler_hang",
            Self::RingTimeout => "ring_timeout",
            Self::QueueReset => "queue_reset",
            Self::IommuFault => "iommu_fault",
            Self::IllegalCommand => "illegal_command",
            Self::ShaderError => "shader_error",
            Self::OomKill => "oom_kill",
            Self::MemoryLimit => "memory_limit",
            Self::VramExhausted => "vram_exhausted",
            Self::GpuHang => "gpu_hang",
            Self::RuntimeError => "runtime_error",
            Self::CorrectedErrors => "corrected_errors",
            Self::Throttle => "throttle",
        }
    }
}
