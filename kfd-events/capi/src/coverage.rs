//! What a collector can and cannot see.

use std::ffi::c_char;

use kfd_events::{Coverage, Gap, GapSubject, Processes};

use crate::codes::KFD_EVENTS_MASK_NONE;
use crate::gpus::{self, kfd_events_gpu};
use crate::options::{KFD_EVENTS_SCOPE_ALL_PROCESSES, KFD_EVENTS_SCOPE_THIS_PROCESS};
use crate::owned::{Arena, Owned};

/// Something that only the gap's message tells.
pub const KFD_EVENTS_GAP_OTHER: u32 = 0;
/// Some kinds of event do not arrive.
pub const KFD_EVENTS_GAP_EVENTS: u32 = 1;
/// A GPU could not be found, read or subscribed to.
pub const KFD_EVENTS_GAP_GPU: u32 = 2;
/// The device cgroup hides a GPU from this process.
pub const KFD_EVENTS_GAP_FORBIDDEN_GPU: u32 = 3;
/// Other processes' events do not arrive.
pub const KFD_EVENTS_GAP_OTHER_PROCESSES: u32 = 4;
/// The reading thread has no real-time priority.
pub const KFD_EVENTS_GAP_REAL_TIME: u32 = 5;

/// Something that was asked for and will not, or may not, be served.
#[repr(C)]
#[derive(Debug)]
pub struct kfd_events_gap {
    /// KFD_EVENTS_GAP_*.
    pub subject: u32,
    /// 0 if the host gives no way to be sure, else 1.
    pub certain: u32,
    /// The missing kinds for KFD_EVENTS_GAP_EVENTS, else KFD_EVENTS_MASK_NONE.
    pub events: u64,
    /// The length of `gpu_ids`; 0 if this is not a matter of particular GPUs.
    pub gpu_count: usize,
    /// The GPUs concerned.
    pub gpu_ids: *const u32,
    /// What is missing, why, and what to do.
    pub message: *const c_char,
}

/// What was granted and what was not. Silence proves nothing about what is not covered.
#[repr(C)]
#[derive(Debug)]
pub struct kfd_events_coverage {
    /// The KFD_EVENTS_SCOPE_* that was granted.
    pub scope: u32,
    /// 1 if the events come from the simulator, else 0.
    pub simulated: u32,
    /// The version of the driver's interface: the 1 of 1.17.
    pub driver_major: u32,
    /// The 17.
    pub driver_minor: u32,
    /// The kinds that are subscribed to.
    pub events: u64,
    /// The length of `gpus` and of `reliable_events`.
    pub gpu_count: usize,
    /// The GPUs that are watched.
    pub gpus: *const *const kfd_events_gpu,
    /// For each of them, the kinds for which silence means that nothing happened.
    pub reliable_events: *const u64,
    /// The length of `gaps`.
    pub gap_count: usize,
    /// What is not served.
    pub gaps: *const *const kfd_events_gap,
}

type OwnedCoverage = Owned<kfd_events_coverage, Coverage>;

pub(crate) fn lend(coverage: Coverage) -> *const kfd_events_coverage {
    OwnedCoverage::new(coverage, view).lend()
}

fn view(coverage: &Coverage, arena: &mut Arena) -> kfd_events_coverage {
    let gaps = coverage.gaps.iter().map(|each| gap(each, arena)).collect();
    let reliable = coverage.gpus.iter().map(|gpu| coverage.reliable_events(gpu.id).bits());
    kfd_events_coverage {
        scope: match coverage.processes {
            Processes::All => KFD_EVENTS_SCOPE_ALL_PROCESSES,
            _ => KFD_EVENTS_SCOPE_THIS_PROCESS,
        },
        simulated: coverage.simulated.into(),
        driver_major: coverage.driver.map_or(0, |version| version.major),
        driver_minor: coverage.driver.map_or(0, |version| version.minor),
        events: coverage.events.bits(),
        gpu_count: coverage.gpus.len(),
        gpus: gpus::array(&coverage.gpus, arena),
        reliable_events: arena.array(reliable.collect()),
        gap_count: coverage.gaps.len(),
        gaps: arena.array(gaps),
    }
}

fn gap(gap: &Gap, arena: &mut Arena) -> *const kfd_events_gap {
    let (subject, events) = match gap.subject {
        GapSubject::Events(events) => (KFD_EVENTS_GAP_EVENTS, events.bits()),
        GapSubject::Gpu => (KFD_EVENTS_GAP_GPU, KFD_EVENTS_MASK_NONE),
        GapSubject::ForbiddenGpu => (KFD_EVENTS_GAP_FORBIDDEN_GPU, KFD_EVENTS_MASK_NONE),
        GapSubject::OtherProcesses => (KFD_EVENTS_GAP_OTHER_PROCESSES, KFD_EVENTS_MASK_NONE),
        GapSubject::RealTime => (KFD_EVENTS_GAP_REAL_TIME, KFD_EVENTS_MASK_NONE),
        _ => (KFD_EVENTS_GAP_OTHER, KFD_EVENTS_MASK_NONE),
    };
    let view = kfd_events_gap {
        subject,
        certain: gap.certain.into(),
        events,
        gpu_count: gap.gpus.len(),
        gpu_ids: arena.array(gap.gpus.iter().map(|gpu| gpu.get()).collect()),
        message: arena.string(gap.to_string()),
    };
    arena.one(view)
}

/// Frees a coverage, before or after its collector.
///
/// # Safety
/// `coverage` is NULL, or came from kfd_events_collector_coverage and is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_coverage_free(coverage: *const kfd_events_coverage) {
    // SAFETY: the caller's promise.
    unsafe { OwnedCoverage::free(coverage) }
}

#[cfg(test)]
mod tests {
    use std::slice;

    use kfd_events::sim::{Dialect, Simulator};
    use kfd_events::{Collector, EventMask};

    use super::*;

    #[test]
    fn an_old_driver_without_privilege_has_two_gaps() {
        let simulator = Simulator::builder().dialect(Dialect::Linux6_1).privileged(false).build();
        let builder = Collector::builder().simulator(&simulator);
        let collector = builder.events(EventMask::QUEUES | EventMask::PROCESS).start().unwrap();
        let mut arena = Arena::default();
        let view = view(&collector.coverage(), &mut arena);
        assert_eq!((view.scope, view.simulated), (KFD_EVENTS_SCOPE_THIS_PROCESS, 1));
        assert_eq!((view.driver_major, view.driver_minor, view.events), (1, 11, 0x1b00));
        // SAFETY: the arena is alive, and the counts are the arrays' own.
        unsafe {
            assert_eq!(slice::from_raw_parts(view.reliable_events, view.gpu_count), [0x300; 2]);
            let gaps = slice::from_raw_parts(view.gaps, view.gap_count).iter().map(|&gap| &*gap);
            assert_eq!(
                gaps.map(|gap| (gap.subject, gap.certain, gap.events)).collect::<Vec<_>>(),
                [(KFD_EVENTS_GAP_OTHER_PROCESSES, 1, 0), (KFD_EVENTS_GAP_EVENTS, 0, 0x1800)]
            );
        }
    }
}
