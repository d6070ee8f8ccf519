//! Ids, times and addresses, each with its unit in its type.

use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use kfd_sys::{KFD_IOCTL_SVM_LOCATION_SYSMEM, KFD_IOCTL_SVM_LOCATION_UNDEFINED};
use nix::time::ClockId;

/// KFD's id for a GPU or one partition of it. It can change with the kernel or the partition mode.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[doc(alias = "gpu_id")]
pub struct GpuId(NonZeroU32);

impl GpuId {
    /// `None` for the driver's two placeholders, 0 and `0xffffffff`.
    pub const fn new(id: u32) -> Option<Self> {
        match NonZeroU32::new(id) {
            Some(id) if id.get() != KFD_IOCTL_SVM_LOCATION_UNDEFINED => Some(Self(id)),
            _ => None,
        }
    }

    /// The number, as sysfs shows it.
    pub const fn get(self) -> u32 {
        self.0.get()
    }
}

/// A process as the kernel numbered it, which inside a container is not what `getpid` returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Pid(NonZeroU32);

impl Pid {
    /// `None` for 0, which the driver uses for "no process".
    pub const fn new(pid: u32) -> Option<Self> {
        match NonZeroU32::new(pid) {
            Some(pid) => Some(Self(pid)),
            None => None,
        }
    }

    /// The calling process, as its own pid namespace numbers it.
    pub fn this() -> Self {
        Self::new(std::process::id()).unwrap_or(Self(NonZeroU32::MIN))
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0.get()
    }
}

/// A thread as the host numbers it. A process's first thread has the process's number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Tid(u32);

impl Tid {
    /// Wraps a thread id.
    pub const fn new(tid: u32) -> Self {
        Self(tid)
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }
}

macro_rules! display_as_number {
    ($($id:ty),*) => {$(
        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}
display_as_number!(GpuId, Pid, Tid);

/// A moment on `CLOCK_BOOTTIME`, the clock of the driver's stamps and of rocprofv3.
// This must not be a `NonZeroU64`, although that would make an `Option` of it smaller. When it
// optimises, Rust 1.95 can turn `None.map(|time| time.min(other))` of such a type into `Some`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BootTime(u64);

impl BootTime {
    pub(crate) const BOOT: Self = Self::from_nanos(0);
    /// One short of the largest number, so that adding one to a stamp cannot overflow.
    pub(crate) const MAX: Self = Self(u64::MAX - 1);

    /// Reads the clock.
    pub fn now() -> Self {
        Self::from_nanos(clock_nanos(ClockId::CLOCK_BOOTTIME))
    }

    /// The moment this many nanoseconds after boot.
    pub const fn from_nanos(nanos: u64) -> Self {
        if nanos < Self::MAX.0 { Self(nanos) } else { Self::MAX }
    }

    /// Nanoseconds since boot.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The time since `earlier`, or zero if that is later.
    pub const fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos_since(earlier))
    }

    pub(crate) const fn nanos_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    pub(crate) const fn minus(self, nanos: u64) -> Self {
        Self(self.0.saturating_sub(nanos))
    }

    pub(crate) const fn plus(self, nanos: u64) -> Self {
        Self::from_nanos(self.0.saturating_add(nanos))
    }
}

impl fmt::Debug for BootTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BootTime({} ns)", self.as_nanos())
    }
}

pub(crate) const SECOND_NS: u64 = 1_000_000_000;
pub(crate) const DEFAULT_PAGE_SIZE: u64 = 4096;

/// Reads a clock that every supported kernel has, so the call cannot fail.
pub(crate) fn clock_nanos(clock: ClockId) -> u64 {
    clock.now().map_or(0, |time| time.tv_sec() as u64 * SECOND_NS + time.tv_nsec() as u64)
}

/// A stretch of a process's virtual address space, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AddressRange {
    /// The first byte's address.
    pub start: u64,
    /// The size in bytes.
    pub size: u64,
}

impl AddressRange {
    /// The address just past the last byte.
    pub const fn end(self) -> u64 {
        self.start.saturating_add(self.size)
    }
}

/// Where memory can be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Location {
    /// The host's memory.
    System,
    /// A GPU's own memory.
    Gpu(GpuId),
    /// A GPU as an `HSA_SVM_PROFILE` log numbers it, among those that its process could see.
    LocalGpu(u32),
}

impl Location {
    /// `None` for the driver's "not set".
    pub(crate) const fn from_wire(value: u32) -> Option<Self> {
        match GpuId::new(value) {
            Some(gpu) => Some(Self::Gpu(gpu)),
            None if value == KFD_IOCTL_SVM_LOCATION_SYSMEM => Some(Self::System),
            None => None,
        }
    }

    /// The GPU's id, if this is a GPU whose id is known.
    pub const fn gpu(self) -> Option<GpuId> {
        match self {
            Self::Gpu(gpu) => Some(gpu),
            _ => None,
        }
    }
}

/// `system`, `gpu:48879` or `local:0`.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::System => f.write_str("system"),
            Self::Gpu(gpu) => write!(f, "gpu:{gpu}"),
            Self::LocalGpu(number) => write!(f, "local:{number}"),
        }
    }
}
