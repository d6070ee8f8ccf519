//! The key that tells a stream's processes apart.

use std::hash::{Hash, Hasher};

use crate::event::units::Pid;

/// One process in one stream. A pid that is reused has one of these for each owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct ProcessId {
    pub(super) number: Option<Pid>,
    /// Tells the owners of a number apart. Its top bit marks a number that stands for several processes.
    pub(super) serial: u32,
}

impl ProcessId {
    pub(super) const SHARED: u32 = 1 << 31;

    /// The first owner of a pid on the host, or the process of an input that has no pids.
    pub(super) fn first(pid: Option<Pid>) -> Self {
        Self { number: pid, serial: 0 }
    }

    /// The first owners of a number that could not be tied to one process.
    pub(super) fn first_shared(number: Pid) -> Self {
        Self { number: Some(number), serial: Self::SHARED }
    }

    pub(super) fn key(self) -> Self {
        Self { serial: self.serial & Self::SHARED, ..self }
    }

    /// Its pid on the host, if that is known.
    pub fn pid(self) -> Option<Pid> {
        self.number.filter(|_| self.serial & Self::SHARED == 0)
    }

    /// The number in the lines, if this stands for whichever of several processes had it.
    pub fn shared_number(self) -> Option<Pid> {
        self.number.filter(|_| self.serial & Self::SHARED != 0)
    }
}

impl Hash for ProcessId {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let number = self.number.map_or(0, Pid::get);
        hasher.write_u64(u64::from(number) << 32 | u64::from(self.serial));
    }
}
