//! One process's clues, a window of time after another.
//!
//! A window in which a stall begins stays open until just after it, so that it holds every trace
//! of the cause and the next one holds none.

use std::collections::VecDeque;
use std::path::PathBuf;

use super::counters::{self, HostCounters, ProcessCounters, Sizes};
use crate::event::cause::{Cause, clue};
use crate::event::detail::Detail;
use crate::event::note::{Evidence, Fact, Note};
use crate::event::units::{BootTime, Pid, SECOND_NS};

const MILLISECOND: u64 = 1_000_000;
/// A process is sampled closely for this long after each of its lines.
const ATTENTION_NS: u64 = 5 * SECOND_NS;
const QUIET_WINDOW_NS: u64 = 30 * MILLISECOND;
/// A job often stalls as it starts, so its first seconds get shorter windows than a tick's.
pub(crate) const STARTUP_WINDOW_NS: u64 = 250 * MILLISECOND;
pub(crate) const STARTUP_NS: u64 = 3 * SECOND_NS;
/// Some counters rise only once the work that stopped the process is done.
const AFTERMATH_NS: u64 = 15 * MILLISECOND;
const LONGEST_STALLED_NS: u64 = SECOND_NS;
const MAPS_INTERVAL_NS: u64 = 10 * SECOND_NS;
/// This many quiet windows are kept, to be told if a stall follows.
const KEPT_QUIET: usize = 8;

#[derive(Debug)]
pub(super) struct Window {
    pid: Pid,
    pub(super) in_proc: Option<Pid>,
    first_seen: BootTime,
    limits: Vec<PathBuf>,
    /// The counters at the start of the window. Until the process's are known, it has no note.
    host: HostCounters,
    job: Option<ProcessCounters>,
    /// The same for its end, once they have been read.
    closing: Option<(HostCounters, Option<ProcessCounters>)>,
    /// The host's counters just after its last eviction.
    at_last_eviction: Option<HostCounters>,
    /// The sizes that were seen during its stalls.
    size_samples: Vec<Sizes>,
    next_size_sample: Option<BootTime>,
    open: u32,
    evictions: u64,
    /// When it was first seen stopped in this window.
    stopped_since: Option<BootTime>,
    last_line: Option<BootTime>,
    maps_a_file: Option<(BootTime, bool)>,
    unemitted: VecDeque<Note>,
}

impl Window {
    pub(super) fn new(pid: Pid, host: HostCounters) -> Self {
        Self {
            pid,
            in_proc: None,
            first_seen: BootTime::now(),
            limits: Vec::new(),
            host,
            job: None,
            closing: None,
            at_last_eviction: None,
            size_samples: Vec::new(),
            next_size_sample: None,
            open: 0,
            evictions: 0,
            stopped_since: None,
            last_line: None,
            maps_a_file: None,
            unemitted: VecDeque::new(),
        }
    }

    pub(super) fn on_line(&mut self, detail: &Detail, time: BootTime) {
        match detail {
            Detail::QueueEviction { trigger } => {
                self.evictions += u64::from(Cause::shows_in_clues(*trigger));
                self.open = self.open.saturating_add(1);
                self.at_last_eviction.take_if(|at_last_eviction| at_last_eviction.time < time);
                self.next_size_sample = self.next_size_sample.or(Some(time));
            }
            Detail::QueueRestore { rescheduled: false } => self.open = self.open.saturating_sub(1),
            _ => {}
        }
        self.last_line = self.last_line.max(Some(time));
        // The counters that were read for its end are from before this line's effects.
        if self.job.is_some() && !self.is_overlong(time) {
            self.closing = None;
        }
        self.stopped_since.get_or_insert(time);
    }

    /// Restores may have been lost.
    pub(super) fn forget_open(&mut self) {
        self.open = 0;
    }

    fn is_overlong(&self, now: BootTime) -> bool {
        self.stopped_since.is_some_and(|since| now.nanos_since(since) >= LONGEST_STALLED_NS)
    }

    pub(super) fn stalled_recently(&self, now: BootTime) -> bool {
        self.last_line.is_some_and(|last| now.nanos_since(last) < ATTENTION_NS)
    }

    /// When the window should end, unless it can wait for a tick.
    pub(super) fn end(&self) -> Option<BootTime> {
        let start = self.host.time;
        match self.stopped_since.zip(self.last_line) {
            _ if self.job.is_none() => Some(start),
            Some((since, _)) if self.open > 0 => Some(since.plus(LONGEST_STALLED_NS)),
            Some((since, last)) => {
                Some(last.plus(AFTERMATH_NS).min(since.plus(LONGEST_STALLED_NS)))
            }
            None if self.stalled_recently(start) => Some(start.plus(QUIET_WINDOW_NS)),
            None => (start.nanos_since(self.first_seen) < STARTUP_NS)
                .then(|| start.plus(STARTUP_WINDOW_NS)),
        }
    }

    pub(super) fn next_size_sample(&self) -> Option<BootTime> {
        self.next_size_sample.filter(|_| self.open > 0 || self.at_last_eviction.is_none())
    }

    /// Looks at its sizes before a restore brings them back, less often as the stall ages.
    pub(super) fn sample_sizes(&mut self, now: BootTime, host: impl FnOnce() -> HostCounters) {
        self.size_samples.extend(self.in_proc.and_then(Sizes::read));
        self.at_last_eviction.get_or_insert_with(host);
        let age = self.stopped_since.map_or(0, |since| now.nanos_since(since));
        self.next_size_sample = Some(BootTime::now().plus(MILLISECOND.max(age / 2)));
    }

    pub(super) fn read_end(&mut self, host: HostCounters) {
        let job = self.in_proc.and_then(|pid| {
            // A launcher can move a new process to its control group.
            if self.job.is_none() || host.time.nanos_since(self.first_seen) < STARTUP_NS {
                let limits = counters::limit_files(pid);
                if limits != self.limits {
                    (self.limits, self.job) = (limits, None);
                }
            }
            ProcessCounters::read(
                pid,
                &self.limits,
                &host,
                self.job.as_ref().map(|job| (&self.host, job)),
            )
        });
        self.closing = Some((host, job));
    }

    /// Ends the window if its counters have been read. Returns whether the process is still there.
    pub(super) fn close(&mut self, notes: &mut dyn FnMut(Note)) -> bool {
        let Some((host, job)) = self.closing.take() else { return true };
        // Without the process's own counters, nothing would speak against the host's.
        let Some(job) = job else { return false };
        if let Some(before) = self.job.take() {
            let readings =
                self.clues(&host, &before, &job).into_iter().filter(|(_, growth)| *growth > 0);
            let readings = readings.map(|(name, growth)| (name.into(), growth)).collect();
            let fact = Fact::Clues(Evidence { pid: Some(self.pid), readings });
            self.unemitted.push_back(Note { time: host.time, fact });
        }
        if self.stopped_since.is_some() || self.stalled_recently(host.time) {
            self.unemitted.drain(..).for_each(notes);
        } else if self.unemitted.len() > KEPT_QUIET {
            self.unemitted.pop_front();
        }
        // An eviction that has gone silent may be one that an `exec` left open.
        self.open = if self.stalled_recently(host.time) { self.open } else { 0 };
        self.stopped_since = (self.open > 0).then_some(host.time);
        (self.host, self.job, self.evictions) = (host, Some(job), 0);
        (self.at_last_eviction, self.size_samples, self.next_size_sample) =
            (None, Vec::new(), None);
        true
    }

    fn clues(
        &mut self,
        host: &HostCounters,
        before: &ProcessCounters,
        job: &ProcessCounters,
    ) -> Vec<(&'static str, u64)> {
        let mut clues = vec![
            (clue::WINDOW_NS, host.time.nanos_since(self.host.time)),
            (clue::EVICTIONS, self.evictions),
            (clue::STOPPED, self.stopped_since.is_some().into()),
        ];
        let at_last_eviction =
            self.at_last_eviction.filter(|at_last_eviction| at_last_eviction.time < host.time);
        clues.extend(at_last_eviction.map(|at_last_eviction| {
            (clue::LEAD_NS, at_last_eviction.time.nanos_since(self.host.time))
        }));
        for (name, growth) in host.since(&self.host, &at_last_eviction.unwrap_or(*host)) {
            if name != clue::WRITTEN || growth > 0 && self.maps_a_file(host.time) {
                clues.push((name, growth));
            }
        }
        let sizes = || self.size_samples.iter().chain([&job.sizes]);
        let most = |change: &dyn Fn(&Sizes) -> u64| sizes().map(change).max().unwrap_or(0);
        let born =
            job.children.iter().filter(|child| !before.children.contains(child)).count() as u64;
        // A child that came and went within the window shows only in what it has added here.
        let is_one_gone = job.childrens_faults > before.childrens_faults
            && before.children.iter().all(|child| job.children.contains(child));
        let unmerged = host.unmerged.saturating_sub(self.host.unmerged);
        let has_merged = job.merged.max(before.merged) > 0;
        let merged = has_merged.then(|| job.merged.abs_diff(before.merged).max(unmerged));
        let protected_kb = |now: &Sizes| {
            let is_same_size = now.mapped_kb == before.sizes.mapped_kb;
            before.sizes.writable_kb.saturating_sub(now.writable_kb) * u64::from(is_same_size)
        };
        clues.extend([
            (clue::PROTECTED_KB, most(&protected_kb)),
            (clue::LIMIT_HITS, job.limit_hits.saturating_sub(before.limit_hits)),
            (clue::SWAP_CHANGE_KB, most(&|now| now.swapped_kb.abs_diff(before.sizes.swapped_kb))),
            (clue::NUMA_SCANS, job.numa_scans.saturating_sub(before.numa_scans)),
            (clue::MERGED, merged.unwrap_or(0)),
            (clue::CHILDREN, born + u64::from(is_one_gone)),
            (clue::FAULTS, job.faults.saturating_sub(before.faults)),
            (clue::UNMAPPED_KB, most(&|now| before.sizes.mapped_kb.saturating_sub(now.mapped_kb))),
            (clue::DISCARDED_KB, most(&|now| before.sizes.held_kb.saturating_sub(now.held_kb))),
            (clue::SWITCHES, job.sizes.switches.saturating_sub(before.sizes.switches)),
        ]);
        clues
    }

    /// Reading its mappings takes the lock that a restore needs, so it is done seldom.
    fn maps_a_file(&mut self, now: BootTime) -> bool {
        let is_fresh =
            self.maps_a_file.is_some_and(|(read, _)| now.nanos_since(read) < MAPS_INTERVAL_NS);
        if !is_fresh && self.stalled_recently(now) {
            self.maps_a_file =
                self.in_proc.map(|pid| (now, counters::maps_a_file_for_writing(pid)));
        }
        self.maps_a_file.is_some_and(|(_, maps)| maps)
    }
}
