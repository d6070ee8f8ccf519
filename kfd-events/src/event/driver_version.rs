//! What each version of the driver's interface can do.
//!
//! Drivers are told apart by this version, because AMD's DKMS driver runs on any kernel.

use std::fmt;

use super::gap::Gap;
use super::gap_cause::GapCause;
use super::kind::EventMask;

/// The version of the driver's interface, such as 1.17. It does not tell which format
/// the event lines have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DriverVersion {
    /// Always 1 so far.
    pub major: u32,
    /// Goes up with each addition.
    pub minor: u32,
}

impl DriverVersion {
    const LINUX_5_10: Self = Self { major: 1, minor: 3 };
    const LINUX_5_15: Self = Self { major: 1, minor: 6 };
    const LINUX_6_0: Self = Self { major: 1, minor: 10 };
    pub(super) const LINUX_6_1: Self = Self { major: 1, minor: 11 };
    pub(super) const LINUX_6_12: Self = Self { major: 1, minor: 17 };
    pub(super) const LINUX_6_16: Self = Self { major: 1, minor: 18 };
    pub(super) const LINUX_7_3: Self = Self { major: 1, minor: 23 };

    pub(crate) fn has_events(self) -> bool {
        self >= Self::LINUX_5_10
    }

    /// Whether throttling comes with the driver's own bits. Earlier it had the firmware's, which have no names here.
    pub(crate) fn has_throttle_reasons(self) -> bool {
        self >= Self::LINUX_5_15
    }

    /// Whether the kernel crashes on resuming from sleep if a process has opened the device and
    /// attached no GPU.
    pub(crate) fn crashes_on_resume(self) -> bool {
        self <= Self::LINUX_6_1
    }

    /// Whether a process may be evicted when a child of it closes the inherited render node.
    /// Linux 6.1 and 6.12 do that, and 7.2 does not.
    pub(crate) fn may_evict_for_children(self) -> bool {
        self < Self::LINUX_7_3
    }

    /// The same, for the versions that are known to do it.
    pub(crate) fn surely_evicts_for_children(self) -> bool {
        self <= Self::LINUX_6_12
    }

    /// The kinds that a driver of this version does not send, or may not, and why.
    pub fn gaps(self) -> Vec<Gap> {
        let mut gaps = Vec::new();
        if self < Self::LINUX_6_0 {
            let problem = format!("KFD interface {self} is too old");
            let gap = Gap::for_events(
                EventMask::MEMORY | EventMask::QUEUES,
                GapCause::OldDriver,
                problem,
            );
            gaps.push(gap.with_remedy("use Linux 6.0 or later"));
        }
        // The version was not raised for these two kinds, and vendors backport them.
        if self < Self::LINUX_6_16 {
            let problem = format!("they were added after KFD interface {self}");
            let gap = Gap::for_events(EventMask::PROCESS, GapCause::OldDriver, problem);
            gaps.push(gap.with_remedy("use Linux 6.16 or ROCm 7's driver").certain_if(false));
        }
        gaps
    }
}

impl fmt::Display for DriverVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
