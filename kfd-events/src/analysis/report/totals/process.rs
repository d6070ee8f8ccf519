//! The running totals of one process.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use enum_map::{Enum, EnumMap};

use super::buckets::Buckets;
use super::causes::CauseTotals;
use super::description::ProcessDescription;
use super::host::HostGrowth;
use super::latency::Latencies;
use super::progress::{NOTABLE_WAIT_NS, ProgressTotals};
use super::strip::Tracks;
use crate::analysis::collections::Common;
use crate::analysis::collections::{add, add_under};
use crate::analysis::track::moves::ByteBounds;
use crate::analysis::track::processes::id::ProcessId;
use crate::analysis::track::span::{Ending, Stall};
use crate::analysis::track::stalls::owners::JIFFY_NS;
use crate::event::cause::Cause;
use crate::event::codes::{EvictionTrigger, MigrationTrigger, Outcome};
use crate::event::detail::Migration;
use crate::event::note::{Counters, Evidence};
use crate::event::units::GpuId;
use crate::event::units::{BootTime, SECOND_NS};

const LONGEST_KEPT: usize = 5;

/// What a process's totals count.
#[derive(Debug, Clone, Copy, Enum)]
pub(crate) enum Sum {
    Events,
    QueueEvents,
    /// Stalls that were restored or interrupted, and their time.
    Closed,
    ClosedNanos,
    Interrupted,
    Open,
    OpenNanos,
    LeftByExit,
    LeftByReset,
    /// Certain time, in stalls of any ending.
    WaitedNanos,
    /// Possible time beyond that.
    UncertainNanos,
    Retries,
    UnmatchedRestores,
    /// Stalls within a fiftieth of a whole number of seconds.
    WholeSecondStalls,
    PageFaults,
    UnpairedFaults,
    Migrations,
    UnpairedMigrations,
    FailedMigrations,
    /// Migrations of which the driver did not say how they went.
    UnreportedMigrations,
    VramMigrations,
    /// The size of the ranges that those took out of VRAM.
    VramMigrationBytes,
    /// Those that the runtime makes for its queues.
    QueuePrefetches,
    /// The most that can have moved, and the part of it that the driver's page counters prove.
    BytesToGpu,
    BytesToSystem,
    CertainBytesToGpu,
    CertainBytesToSystem,
    /// Bytes and time of the migrations whose start and end were both seen.
    TimedBytesToGpu,
    NanosToGpu,
    TimedBytesToSystem,
    NanosToSystem,
    /// The time in which any of those was under way, and the parts of a CPU's faults and of prefetches.
    MigratingNanos,
    CpuFaultNanos,
    PrefetchNanos,
    Unmaps,
    UnmapsFromCpu,
    /// What the driver's counters say. They are never added to the figures from events.
    CountedNanos,
    CountedPageFaults,
    CountedBytesToGpu,
    CountedBytesToSystem,
    /// Samples of the driver's counters, and those of them that had memory counters.
    Samples,
    MemorySamples,
}

impl Sum {
    /// The certain bytes, the possible ones, and those of a process that is known only by its counters.
    fn for_bytes(is_to_gpu: bool) -> [Self; 3] {
        match is_to_gpu {
            true => [Self::CertainBytesToGpu, Self::BytesToGpu, Self::CountedBytesToGpu],
            false => [Self::CertainBytesToSystem, Self::BytesToSystem, Self::CountedBytesToSystem],
        }
    }
}

/// Finds the stretch in which time stopped was furthest beyond a hundredth of the stretch's length.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct WorstStretch {
    excess_ns: u64,
    last_end: Option<BootTime>,
    pub(crate) worst_excess_ns: u64,
}

impl WorstStretch {
    /// Takes the times in which the process was stopped, oldest first.
    fn add(&mut self, start: BootTime, end: BootTime) {
        let running_ns = self.last_end.map_or(0, |last| start.nanos_since(last));
        self.excess_ns =
            self.excess_ns.saturating_sub(running_ns / 99).saturating_add(end.nanos_since(start));
        self.worst_excess_ns = self.worst_excess_ns.max(self.excess_ns);
        self.last_end = self.last_end.max(Some(end));
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct ProcessTotals {
    pub(crate) id: ProcessId,
    pub(crate) who: Option<Box<ProcessDescription>>,
    /// Whether a note has told of it as one of a job's processes.
    pub(super) is_worker: bool,
    /// Whether it had a VM fault, and a control group to tell whose job that was.
    pub(super) has_faulted: bool,
    /// The GPU to or from which its memory has moved.
    pub(crate) migrated_with: Common<GpuId>,
    sums: EnumMap<Sum, u64>,
    pub(crate) certain_stretch: WorstStretch,
    pub(crate) possible_stretch: WorstStretch,
    /// From the first moment at which it may have been stopped to the last.
    pub(crate) troubled: Option<(BootTime, BootTime)>,
    /// For a shared number, how long the driver's counters say that each of its owners was stopped.
    pub(crate) counted_by_candidate: BTreeMap<ProcessId, u64>,
    pub(super) migrating_until: Option<BootTime>,
    pub(crate) longest_closed_ns: u64,
    /// By time waited.
    pub(crate) longest: Vec<Stall>,
    /// The longest stall that was not closed.
    pub(crate) unclosed: Option<Stall>,
    /// It leaves out the stalls of VM faults, which no eviction opens.
    pub(crate) certain_by_trigger: BTreeMap<Option<EvictionTrigger>, u64>,
    pub(crate) causes: CauseTotals,
    pub(crate) failures: BTreeMap<i32, u64>,
    pub(crate) fault_latencies: Latencies,
    pub(crate) when_stalled: Buckets,
    /// How the host's counters grew in the seconds in which it was evicted or restored.
    pub(crate) host_growth: HostGrowth,
    /// Empty unless the summary keeps charts.
    pub(crate) tracks: Tracks,
    /// The highest value of each reading of this process.
    pub(crate) readings: BTreeMap<String, u64>,
    /// `None` unless its queues were looked at.
    pub(crate) progress: Option<Box<ProgressTotals>>,
}

impl ProcessTotals {
    pub(super) fn new(id: ProcessId) -> Self {
        Self { id, ..Self::default() }
    }

    pub(crate) fn get(&self, sum: Sum) -> u64 {
        self.sums[sum]
    }

    pub(super) fn add(&mut self, sum: Sum, amount: u64) {
        add(&mut self.sums[sum], amount);
    }

    pub(super) fn add_migration(&mut self, migration: &Migration, outcome: Outcome) {
        self.add(Sum::Migrations, 1);
        if let Outcome::Failed(errno) = outcome {
            self.add(Sum::FailedMigrations, 1);
            return add_under(&mut self.failures, errno, 1);
        }
        if outcome == Outcome::NotReported {
            self.add(Sum::UnreportedMigrations, 1);
        }
        if migration.trigger == MigrationTrigger::TtmEviction {
            self.add(Sum::VramMigrations, 1);
            self.add(Sum::VramMigrationBytes, migration.range.size);
        }
    }

    pub(super) fn add_stall(&mut self, stall: Stall) {
        let (duration, waited) = (stall.duration_ns(), stall.certain_ns());
        self.add(Sum::WaitedNanos, waited);
        self.add(Sum::Retries, stall.retries);
        match stall.ending {
            Ending::Restored | Ending::Interrupted => {
                self.add(Sum::Closed, 1);
                self.add(Sum::ClosedNanos, duration);
                self.add(Sum::Interrupted, (stall.ending == Ending::Interrupted).into());
                let nearly_up = duration.saturating_add(SECOND_NS / 50);
                self.add(
                    Sum::WholeSecondStalls,
                    (nearly_up >= SECOND_NS && nearly_up % SECOND_NS <= SECOND_NS / 25).into(),
                );
                self.longest_closed_ns = self.longest_closed_ns.max(duration);
            }
            Ending::Open => {
                self.add(Sum::Open, 1);
                self.add(Sum::OpenNanos, duration);
            }
            Ending::Exit => self.add(Sum::LeftByExit, 1),
            Ending::Reset => self.add(Sum::LeftByReset, 1),
        }
        if stall.ending > Ending::Restored {
            self.unclosed =
                self.unclosed.into_iter().chain([stall]).max_by_key(|s| (s.certain_ns(), s.start));
        }
        if waited > 0 {
            if stall.blame.cause != Cause::VmFault {
                add_under(&mut self.certain_by_trigger, stall.trigger, waited);
            }
            self.causes.add_stall(&stall, waited);
            self.when_stalled.add_span(stall.start, stall.certain_until);
            self.certain_stretch.add(stall.start, stall.certain_until);
            self.record_activity(stall.start, stall.certain_until);
            self.keep_if_long(stall);
        }
    }

    pub(super) fn add_possible_stall(&mut self, start: BootTime, end: BootTime) {
        self.add(Sum::UncertainNanos, end.nanos_since(start));
        self.record_activity(start, end);
    }

    fn record_activity(&mut self, start: BootTime, end: BootTime) {
        self.possible_stretch.add(start, end);
        self.troubled = Some(
            self.troubled.map_or((start, end), |(first, last)| (first.min(start), last.max(end))),
        );
    }

    fn keep_if_long(&mut self, stall: Stall) {
        let rank = |stall: &Stall| (Reverse(stall.certain_ns()), stall.start);
        let place = self.longest.partition_point(|kept| rank(kept) <= rank(&stall));
        if place < LONGEST_KEPT {
            self.longest.truncate(LONGEST_KEPT - 1);
            self.longest.insert(place, stall);
        }
    }

    pub(super) fn add_counters(&mut self, counters: &Counters, time: BootTime) {
        self.add(Sum::Samples, 1);
        self.add(Sum::MemorySamples, counters.page_faults.is_some().into());
        self.add(Sum::CountedNanos, counters.stalled_ns);
        self.add(Sum::CountedPageFaults, counters.page_faults.unwrap_or(0));
        self.add(Sum::CountedBytesToGpu, counters.bytes_to_gpu.unwrap_or(0));
        self.add(Sum::CountedBytesToSystem, counters.bytes_to_system.unwrap_or(0));
        if counters.stalled_ns > 0 && self.get(Sum::QueueEvents) == 0 {
            // The driver adds a stall when it ends, which may be long after it began.
            let earliest = counters.since.as_nanos().saturating_sub(counters.stalled_ns);
            self.when_stalled.add_span(BootTime::from_nanos(earliest), time);
        }
    }

    pub(super) fn keep_highest(&mut self, evidence: &Evidence) {
        for (name, value) in evidence.readings() {
            let higher_by = value.saturating_sub(self.readings.get(name).copied().unwrap_or(0));
            add_under(&mut self.readings, name.to_owned(), higher_by);
        }
    }

    /// Whether the figures rest on events, and not on the driver's counters alone.
    pub(crate) fn is_from_events(&self) -> bool {
        self.get(Sum::Events) > 0 || self.get(Sum::Samples) == 0
    }

    /// A figure that both events and counters give. They tell of the same time, so they are not added.
    pub(crate) fn best_of(&self, from_events: Sum, counted: Sum) -> u64 {
        self.get(from_events).max(self.get(counted))
    }

    /// The certain stall time. Counters are coarse, so they only make up for lines that are missing.
    pub(crate) fn stopped_ns(&self) -> u64 {
        let (seen, counted) = (self.get(Sum::WaitedNanos), self.get(Sum::CountedNanos));
        match self.get(Sum::QueueEvents) {
            0 => seen.max(counted),
            _ => counted
                .saturating_sub(JIFFY_NS.saturating_mul(self.get(Sum::Samples)))
                .clamp(seen, seen.saturating_add(self.get(Sum::UncertainNanos))),
        }
    }

    pub(super) fn add_bytes(&mut self, is_to_gpu: bool, moved: ByteBounds) {
        let [certain, possible, _] = Sum::for_bytes(is_to_gpu);
        self.add(certain, moved.certain);
        self.add(possible, moved.possible);
    }

    pub(crate) fn bytes(&self, is_to_gpu: bool) -> ByteBounds {
        let [certain, possible, counted] = Sum::for_bytes(is_to_gpu);
        let certain = self.best_of(certain, counted);
        ByteBounds { certain, possible: self.get(possible).max(certain) }
    }

    pub(crate) fn bytes_both_ways(&self) -> ByteBounds {
        let mut moved = self.bytes(true);
        moved.add(self.bytes(false));
        moved
    }

    /// The most that can have moved, both ways.
    pub(crate) fn bytes_moved(&self) -> u64 {
        self.bytes_both_ways().possible
    }

    /// Whether a person would feel some stretch of its stalls.
    pub(crate) fn has_felt_stalls(&self) -> bool {
        self.certain_stretch.worst_excess_ns >= SECOND_NS / 4
            || (self.stopped_ns() >= SECOND_NS && self.get(Sum::CountedNanos) >= SECOND_NS)
    }

    pub(crate) fn longest_stall_ns(&self) -> u64 {
        self.longest.first().map_or(0, Stall::certain_ns)
    }

    pub(crate) fn longest_wait_ns(&self) -> u64 {
        self.progress.as_ref().map_or(0, |progress| progress.longest_wait_ns())
    }

    /// Whether it has a row only because it is a worker.
    pub(crate) fn is_idle(&self) -> bool {
        self.is_worker
            && !self.has_faulted
            && self.readings.is_empty()
            && self.longest_wait_ns() < NOTABLE_WAIT_NS
            && self.sums.values().all(|&sum| sum == 0)
    }

    pub(super) fn has_figures(&self) -> bool {
        let stalls =
            [Sum::Closed, Sum::Open, Sum::LeftByReset, Sum::UncertainNanos, Sum::WaitedNanos];
        self.get(Sum::Events) > self.get(Sum::QueueEvents)
            || stalls.iter().any(|&sum| self.get(sum) > 0)
    }

    pub(super) fn absorb(&mut self, mut other: Self) {
        // The choice between events and counters is each process's own.
        let chosen = [
            (Sum::WaitedNanos, Sum::CountedNanos, other.stopped_ns()),
            (
                Sum::PageFaults,
                Sum::CountedPageFaults,
                other.best_of(Sum::PageFaults, Sum::CountedPageFaults),
            ),
        ];
        for is_to_gpu in [true, false] {
            let moved = other.bytes(is_to_gpu);
            for (sum, bytes) in
                Sum::for_bytes(is_to_gpu).into_iter().zip([moved.certain, moved.possible, 0])
            {
                other.sums[sum] = bytes;
            }
        }
        for (from_events, counted, figure) in chosen {
            (other.sums[from_events], other.sums[counted]) = (figure, 0);
        }
        other.sums.into_iter().for_each(|(sum, amount)| self.add(sum, amount));
        self.longest_closed_ns = self.longest_closed_ns.max(other.longest_closed_ns);
        other.longest.into_iter().for_each(|stall| self.keep_if_long(stall));
        for (trigger, nanos) in other.certain_by_trigger {
            add_under(&mut self.certain_by_trigger, trigger, nanos);
        }
        for (errno, count) in other.failures {
            add_under(&mut self.failures, errno, count);
        }
        self.causes.absorb(other.causes);
        self.fault_latencies.absorb(&other.fault_latencies);
    }
}
