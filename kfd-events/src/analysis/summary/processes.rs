//! Running totals for each process.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::buckets::Buckets;
use super::latency::Latencies;
use crate::analysis::hash::{Map, median};
use crate::analysis::spans::{Ending, Stall};
use crate::model::codes::EvictionTrigger;
use crate::model::note::Counters;
use crate::model::text::Text;
use crate::model::units::Pid;
use crate::model::units::SECOND_NS;

const MAX_PROCESSES: usize = 1024;
const MAX_NAMES: usize = 32_768;
/// Of the triggers and errnos, which a damaged file could supply without end.
const MAX_CODES: usize = 32;
const LONGEST_KEPT: usize = 5;

pub(super) fn add(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}

pub(super) fn add_under<K: Ord>(totals: &mut BTreeMap<K, u64>, key: K, amount: u64) {
    if totals.len() < MAX_CODES || totals.contains_key(&key) {
        add(totals.entry(key).or_default(), amount);
    }
}

/// What a process's totals count.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Sum {
    Events,
    Evictions,
    /// Stalls that were restored or interrupted, and their time.
    Closed,
    ClosedNanos,
    Interrupted,
    Open,
    OpenNanos,
    LeftByExit,
    LeftByReset,
    /// Time known to have been spent waiting, in stalls of any ending.
    WaitedNanos,
    /// Time in stalls that may or may not have kept the process waiting.
    DoubtfulNanos,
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
    BytesToGpu,
    BytesToSystem,
    /// Bytes and time of the migrations whose start and end were both seen.
    TimedBytesToGpu,
    NanosToGpu,
    TimedBytesToSystem,
    NanosToSystem,
    Unmaps,
    UnmapsFromCpu,
    /// Samples of the driver's counters, and those of them that had memory counters.
    Samples,
    MemorySamples,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Totals {
    pub(crate) pid: Option<Pid>,
    pub(crate) name: Option<Text>,
    sums: [u64; Sum::MemorySamples as usize + 1],
    pub(crate) longest_closed_ns: u64,
    /// By time waited.
    pub(crate) longest: Vec<Stall>,
    /// The longest stall that was not closed.
    pub(crate) unclosed: Option<Stall>,
    pub(crate) last: Option<Stall>,
    pub(crate) waited_by_trigger: BTreeMap<Option<EvictionTrigger>, u64>,
    pub(crate) failures: BTreeMap<i32, u64>,
    pub(crate) fault_latencies: Latencies,
    pub(crate) when_stalled: Buckets,
    /// The highest value of each reading of this process.
    pub(crate) readings: BTreeMap<String, u64>,
}

/// An exit that takes longer than this is no proof that its eviction was harmless.
const LONGEST_EXIT_NS: u64 = 5 * SECOND_NS;

impl Totals {
    pub(crate) fn get(&self, sum: Sum) -> u64 {
        self.sums[sum as usize]
    }

    #[inline(always)]
    pub(super) fn add(&mut self, sum: Sum, amount: u64) {
        add(&mut self.sums[sum as usize], amount);
    }

    pub(super) fn add_stall(&mut self, stall: Stall) {
        let (duration, waited) = (stall.duration_ns(), stall.waited_ns());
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
                self.add(Sum::DoubtfulNanos, duration - waited);
            }
            Ending::Exit => {
                self.add(Sum::LeftByExit, 1);
                self.add(Sum::DoubtfulNanos, (duration - waited).saturating_sub(LONGEST_EXIT_NS));
            }
            Ending::Reset => self.add(Sum::LeftByReset, 1),
        }
        if stall.ending > Ending::Restored {
            self.unclosed =
                self.unclosed.into_iter().chain([stall]).max_by_key(|s| (s.waited_ns(), s.start));
        }
        if waited > 0 {
            add_under(&mut self.waited_by_trigger, stall.trigger, waited);
            self.when_stalled.add_span(stall.start, stall.waited_until);
            self.last = self.last.filter(|last| last.start > stall.start).or(Some(stall));
            self.keep_if_long(stall);
        }
    }

    fn keep_if_long(&mut self, stall: Stall) {
        let rank = |stall: &Stall| (Reverse(stall.waited_ns()), stall.start);
        let place = self.longest.partition_point(|kept| rank(kept) <= rank(&stall));
        if place < LONGEST_KEPT {
            self.longest.truncate(LONGEST_KEPT - 1);
            self.longest.insert(place, stall);
        }
    }

    pub(super) fn add_counters(
        &mut self,
        counters: &Counters,
        time: crate::model::units::BootTime,
    ) {
        self.add(Sum::Samples, 1);
        self.add(Sum::MemorySamples, counters.page_faults.is_some().into());
        self.add(Sum::ClosedNanos, counters.stalled_ns);
        self.add(Sum::WaitedNanos, counters.stalled_ns);
        self.add(Sum::PageFaults, counters.page_faults.unwrap_or(0));
        self.add(Sum::BytesToGpu, counters.bytes_to_gpu.unwrap_or(0));
        self.add(Sum::BytesToSystem, counters.bytes_to_system.unwrap_or(0));
        if counters.stalled_ns > 0 {
            // The driver adds a stall when it ends, which may be long after it began.
            let earliest = counters.since.as_nanos().saturating_sub(counters.stalled_ns);
            self.when_stalled.add_span(crate::model::units::BootTime::from_nanos(earliest), time);
        }
    }

    fn absorb(&mut self, other: Self) {
        self.sums.iter_mut().zip(other.sums).for_each(|(sum, amount)| add(sum, amount));
        self.longest_closed_ns = self.longest_closed_ns.max(other.longest_closed_ns);
        other.longest.into_iter().for_each(|stall| self.keep_if_long(stall));
        for (trigger, nanos) in other.waited_by_trigger {
            add_under(&mut self.waited_by_trigger, trigger, nanos);
        }
        other
            .failures
            .into_iter()
            .for_each(|(errno, count)| add_under(&mut self.failures, errno, count));
        self.fault_latencies.absorb(&other.fault_latencies);
    }

    /// Greater is worse.
    pub(crate) fn badness(&self) -> (u64, u64, u64, u64, Reverse<Option<Pid>>) {
        let bytes = self.get(Sum::BytesToGpu).saturating_add(self.get(Sum::BytesToSystem));
        (
            self.get(Sum::WaitedNanos),
            self.get(Sum::Evictions),
            bytes,
            self.get(Sum::Events),
            Reverse(self.pid),
        )
    }
}

#[derive(Debug, Default)]
pub(super) struct ProcessTable {
    totals: Vec<Totals>,
    places: Map<Option<Pid>, usize>,
    /// The place of the last process that was looked up.
    latest: usize,
    names: Map<Pid, Text>,
    /// The least affected processes, once there are too many.
    others: Option<Totals>,
}

impl ProcessTable {
    #[inline(always)]
    pub(super) fn get(&mut self, pid: Option<Pid>) -> &mut Totals {
        if self.totals.get(self.latest).is_none_or(|totals| totals.pid != pid) {
            self.latest = self.find(pid);
        }
        &mut self.totals[self.latest]
    }

    #[inline(never)]
    fn find(&mut self, pid: Option<Pid>) -> usize {
        if let Some(&place) = self.places.get(&pid) {
            return place;
        }
        if self.totals.len() >= MAX_PROCESSES {
            let cutoff = median(self.totals.iter().map(Totals::badness));
            for totals in self.totals.extract_if(.., |totals| Some(totals.badness()) <= cutoff) {
                self.others.get_or_insert_default().absorb(totals);
            }
            self.places =
                self.totals.iter().enumerate().map(|(place, totals)| (totals.pid, place)).collect();
        }
        self.places.insert(pid, self.totals.len());
        self.totals.push(Totals { pid, ..Totals::default() });
        self.totals.len() - 1
    }

    /// A thread's name from an event is `weak`: it yields to the process's own.
    pub(super) fn name(&mut self, pid: Pid, name: &Text, weak: bool) {
        if self.names.len() >= MAX_NAMES {
            self.names.retain(|pid, _| self.places.contains_key(&Some(*pid)));
        }
        if !(weak && self.names.contains_key(&pid)) {
            self.names.insert(pid, Text::new(&name.as_bytes()[..name.as_bytes().len().min(64)]));
        }
    }

    /// The processes, worst first, and the sum of those that did not fit.
    pub(super) fn finish(mut self) -> (Vec<Totals>, Option<Totals>) {
        for totals in &mut self.totals {
            totals.name = totals.pid.and_then(|pid| self.names.remove(&pid));
        }
        self.totals.sort_by_key(|totals| Reverse(totals.badness()));
        (self.totals, self.others)
    }
}
