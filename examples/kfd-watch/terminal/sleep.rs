//! The warning about system sleep under the driver of Linux 6.1.
//!
//! On resume, that driver restores the GPU memory of every process that has opened `/dev/kfd`. It
//! dereferences NULL for one that never attached a GPU, and a collector never does.

use std::{fmt, fs};

use kfd_events::{Coverage, DriverVersion};

/// What can go wrong, and how to avoid it.
#[derive(Debug)]
pub struct Warning {
    pub problem: &'static str,
    pub remedy: &'static str,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.problem, self.remedy)
    }
}

const LINUX_6_1: DriverVersion = DriverVersion { major: 1, minor: 11 };

/// The warning, if the running driver has the bug.
///
/// Without a coverage it goes by the kernel's release. That is the worse guide, because a DKMS
/// driver replaces the kernel's own.
pub fn warning(coverage: Option<&Coverage>) -> Option<Warning> {
    let has_bug = match coverage {
        Some(coverage) => {
            !coverage.simulated && coverage.driver.is_some_and(|version| version <= LINUX_6_1)
        }
        None => fs::read_to_string("/proc/sys/kernel/osrelease")
            .is_ok_and(|release| release.starts_with("6.1.")),
    };
    has_bug.then_some(Warning {
        problem: "this driver can crash the kernel if the host resumes from sleep while kfd-watch \
                  is collecting",
        remedy: "stop kfd-watch before the host sleeps, or use Linux 6.12 or later",
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_driver_of_6_1_has_the_bug_and_later_ones_do_not() {
        let warns = |minor, simulated| {
            let mut coverage = Coverage::default();
            coverage.driver = Some(DriverVersion { major: 1, minor });
            coverage.simulated = simulated;
            warning(Some(&coverage)).is_some()
        };
        assert_eq!([11, 17, 23].map(|minor| warns(minor, false)), [true, false, false]);
        assert!(!warns(11, true));
    }
}
