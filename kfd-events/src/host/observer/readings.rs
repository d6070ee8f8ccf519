//! The readings that an observer takes by the clock, and not because of an event.

use std::time::Duration;

use nix::time::ClockId;

use super::Observer;
use crate::event::item::Item;
use crate::event::note::{Evidence, Fact, Note};
use crate::event::units::{BootTime, Pid, SECOND_NS, clock_nanos};
use crate::host::family::Audience;
use crate::host::known::Known;
use crate::host::roster::{Notes, Roster};

/// Reading a process's mappings takes a lock of its own, so it is done seldom and for few.
const INSPECTION_INTERVAL_NS: u64 = 5 * SECOND_NS;
const INSPECTIONS_A_TICK: usize = 8;
/// Smaller changes of the wall clock are the noise of measuring it.
const CLOCK_STEP_NS: u64 = 10_000_000;
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
/// A stopped process is looked at this many times in the age of its stall. If it is killed, the
/// time since the last look is only possible stall time.
const LOOKS_PER_AGE: u32 = 20;

impl Observer {
    /// How long to wait, at the most, between two calls of [`look`](Self::look).
    pub(crate) fn longest_pause(&self) -> Option<Duration> {
        let now = BootTime::now();
        if self.sharing.wants_a_look(now) || self.recovery.lacks_baselines() {
            return Some(SHORTEST_PAUSE);
        }
        let youngest = self.attribution.roster.silent_stalls().max()?;
        Some((now.duration_since(youngest) / LOOKS_PER_AGE).max(SHORTEST_PAUSE))
    }

    /// Whether it only reads other processes' counters, and no event has come since they last stood still.
    pub(crate) fn is_idle_onlooker(&self) -> bool {
        self.is_idle_onlooker && !self.events_flow
    }

    /// Takes the readings that cannot wait for a tick. Every event up to now must have been observed.
    pub(crate) fn look(&mut self, notes: Notes) {
        self.review(|known| known.activity.silent_since.is_some(), notes);
        self.tell_offset(BootTime::now(), self.has_silent_stall(), notes);
    }

    /// Tells the wall clock if it has been stepped, or in any case if `is_due`.
    #[inline(never)]
    pub(super) fn tell_offset(&mut self, time: BootTime, is_due: bool, notes: Notes) {
        let offset = wall_clock_offset();
        if is_due || offset.abs_diff(self.offset) >= CLOCK_STEP_NS {
            self.offset = offset;
            notes(Note { time, fact: Fact::WallClockOffset(offset) });
        }
    }

    fn has_silent_stall(&self) -> bool {
        self.attribution.roster.silent_stalls().next().is_some()
    }

    fn review(&mut self, is_picked: impl Fn(&Known) -> bool, notes: Notes) {
        self.begin(notes);
        self.latest = None;
        let roster = &mut self.attribution.roster;
        roster.take_givers(notes);
        roster.read_list(notes);
        roster.announce_listed_subject(notes);
        roster.review(is_picked, notes);
        self.sharing.review(true, roster, notes);
        self.recovery.check(roster, notes);
    }

    /// Takes the periodic readings. Call it at the start, about once a second, and at the end.
    ///
    /// Returns whether anything is going on; while nothing is, a longer pause does no harm.
    pub fn tick(&mut self, mut sink: impl FnMut(Item)) -> bool {
        let notes: Notes = &mut |note| sink(Item::Note(note));
        let now = BootTime::now();
        self.begin(notes);
        let has_grown = self.sample(now, notes);
        self.review(|_| true, notes);
        self.attribution.roster.follow_moves(notes);
        self.attribution.roster.tell_new_queues(notes);
        if let Some(counters) = &mut self.page_counters {
            counters.forget_departed(&self.attribution.roster);
        }
        self.attribution.roster.forget(now);
        let has_events = std::mem::take(&mut self.events_flow) || has_grown;
        // These notes are also the clock of alerts, and show that the host was awake.
        let is_busy = has_events || self.has_silent_stall();
        self.tell_offset(now, is_busy, notes);
        if self.wants_evidence {
            self.inspect(now, notes);
            let readings = self.attribution.roster.probe.host_readings(&self.gpus);
            let host = Note { time: now, fact: Fact::Evidence(Evidence { pid: None, readings }) };
            // A run in which nothing happens still has settings to compare.
            match has_events || !std::mem::replace(&mut self.has_told_settings, true) {
                true => self.baseline.take().into_iter().chain([host]).for_each(notes),
                false => self.baseline = Some(host),
            }
        }
        self.is_idle_onlooker = self.is_shut_out && !is_busy;
        is_busy || self.sampled.is_some()
    }

    /// Tells how the sampled processes' counters grew, and returns whether any is new or has grown.
    fn sample(&mut self, now: BootTime, notes: Notes) -> bool {
        let (Some(wanted), roster) = (&mut self.sampled, &mut self.attribution.roster) else {
            return false;
        };
        let is_asked = |pid: &Pid| {
            !matches!(roster.audience, Audience::Pids(_)) || roster.audience.includes(*pid)
        };
        let pids = roster.probe.entries().into_iter().map(|entry| entry.pid).filter(is_asked);
        let totals =
            pids.filter(|&pid| wanted(pid)).filter_map(|pid| Some((pid, roster.totals(pid)?)));
        let grown = self.sampler.sample(now, totals.collect());
        for &counters in &grown {
            let known = roster.at(counters.pid, now);
            known.is_watched = true;
            known.activity.was_evicted |= counters.stalled_ns > 0;
            roster.announce(counters.pid, notes);
            notes(Note { time: now, fact: Fact::Counters(counters) });
        }
        !grown.is_empty()
    }

    /// Takes readings of a few of the processes that were evicted.
    fn inspect(&mut self, now: BootTime, notes: Notes) {
        let Roster { known, probe, .. } = &mut self.attribution.roster;
        let is_due = |known: &&mut Known| {
            let is_rested = known
                .activity
                .inspected
                .is_none_or(|last| now.nanos_since(last) >= INSPECTION_INTERVAL_NS);
            known.activity.was_evicted
                && is_rested
                && known.name.is_some()
                && known.is_watched
                && !known.has_left()
        };
        for known in known.values_mut().filter(is_due).take(INSPECTIONS_A_TICK) {
            (known.activity.was_evicted, known.activity.inspected) = (false, Some(now));
            if let Some(readings) = known.in_proc.map(|pid| probe.process_readings(pid)) {
                let evidence = Evidence { pid: Some(known.identity.pid), readings };
                notes(Note { time: now, fact: Fact::Evidence(evidence) });
            }
        }
    }
}

/// The wall clock minus the boot clock, from the tightest of a few tries: this thread can be
/// preempted between the two.
pub(crate) fn wall_clock_offset() -> i64 {
    let attempt = |_| {
        let before = BootTime::now().as_nanos();
        let wall = clock_nanos(ClockId::CLOCK_REALTIME);
        let took = BootTime::now().as_nanos() - before;
        (took, wall.wrapping_sub(before + took / 2).cast_signed())
    };
    (0..3).map(attempt).min().map_or(0, |(_, offset)| offset)
}
