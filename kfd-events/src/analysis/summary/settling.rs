//! Brings a summary up to date: for one region while the stream runs, and for all at its end.

use super::charts::strip::Cell;
use super::digest::Digest;
use super::regions::Covered;
use super::{REGION_COUNTS, Summary};
use crate::analysis::compare::conditions::presence;
use crate::analysis::processes::ProcessId;
use crate::analysis::report::figures::RegionReport;
use crate::analysis::trust::WHOLE;
use crate::event::kind::EventMask;
use crate::event::units::BootTime;

impl Summary {
    /// A process can be held up by a lost eviction without any line to say so.
    fn meet_silent_processes(&mut self) {
        let (stalls, header) = (&mut self.pairer.stalls, self.digest.header());
        if stalls.first_gap().is_none() {
            return;
        }
        let mut processes: Vec<ProcessId> = self.ledger.rows.ids().collect();
        let listed = header.pids.iter().filter(|pid| !self.digest.trust.unseen_pids.contains(pid));
        processes.extend(listed.flat_map(|&pid| stalls.table.owners_of(pid)));
        processes.into_iter().for_each(|process| stalls.meet(process));
    }

    /// Since when a gap may have hidden the stall of a process that has no row.
    fn unnamed_doubt(&self) -> Option<BootTime> {
        let is_open = self.digest.trust.has_unlisted_processes() || self.ledger.rows.is_empty();
        self.pairer.stalls.first_gap().filter(|_| is_open)
    }

    pub(super) fn settle(&mut self, now: BootTime) {
        self.meet_silent_processes();
        self.pairer.settle(now, |span| self.ledger.add(span));
        self.name_the_forgotten();
    }

    fn covered(&self, is_live: bool) -> Covered {
        let trust = &self.digest.trust;
        Covered {
            counts: trust.covers_regions(REGION_COUNTS, is_live),
            stalls: trust.covers_regions(EventMask::QUEUES, is_live)
                && !self.pairer.stalls.has_overflowed,
            doubt_since: self.unnamed_doubt(),
        }
    }

    /// One recent region's figures, given that every event up to `now` has been pushed.
    pub(crate) fn region(&mut self, id: u64, now: BootTime) -> Option<RegionReport> {
        self.settle(now);
        let (stalls, moves) = (self.pairer.stalls.unsettled(), self.moves.unsettled());
        self.ledger.regions.result(id, &stalls, moves, self.covered(true))
    }

    /// Counts the migrations that wait for a reading by what they asked for.
    pub(super) fn give_up_on_counters(&mut self) {
        let (names, table) = (&self.bounces.names, &mut self.pairer.stalls.table);
        self.moves.give_up(&mut |moves| self.ledger.add_moves(moves, names, table));
    }

    pub(in crate::analysis) fn finish(mut self) -> Digest {
        self.give_up_on_counters();
        self.meet_silent_processes();
        self.pairer.release_all(&mut |span| self.ledger.add(span));
        self.first = self.first.max(self.ledger.earliest);
        let (window, last) = (self.ledger.window, self.pairer.stalls.now().max(self.first));
        let observed =
            (self.first < BootTime::MAX).then_some((self.first.max(window.0), last.min(window.1)));
        let is_cut = window != WHOLE;
        self.digest.trust.is_window_empty =
            is_cut && observed.is_none_or(|(first, last)| first >= last);
        let (covered, unnamed_doubt) = (self.covered(false), self.unnamed_doubt());

        let Self { pairer, troubles, bounces, mut ledger, mut digest, .. } = self;
        let inside = |(start, end): (BootTime, BootTime)| {
            observed.map_or(0, |(first, last)| end.min(last).nanos_since(start.max(first)))
        };
        (digest.devices, digest.log) = troubles.finish();
        digest.observed = observed;
        digest.slept_ns = pairer.stalls.sleeps().iter().map(inside).sum();
        digest.unnamed_possible_ns =
            unnamed_doubt.map_or(0, |since| inside((since, BootTime::MAX)));
        digest.forgot_stalls = pairer.stalls.has_overflowed;
        digest.buffers = ledger.buffers.finish(covered.counts && !ledger.regions.has_gap);
        digest.regions = ledger.regions.finish(pairer.stalls.now(), window, covered);
        if let Some(mut charting) = ledger.charting {
            charting.regions = ledger.regions.strips.take().unwrap_or_default();
            for (start, end) in pairer.stalls.sleeps().iter() {
                charting.sleeps.add(Cell::span(start, end));
            }
            digest.charting = Some(charting);
        }
        (digest.processes, digest.rest) = ledger.rows.finish(&pairer.stalls.table);
        digest.presence = presence(&pairer.stalls.table, observed);
        digest.inference = pairer.stalls.into_inference();
        digest.forgot_ranges = bounces.overflowed;
        digest.bounces = bounces.finish();
        (digest.stalled, digest.migrated) = (ledger.stalled, ledger.migrated);
        digest.any_stopped = ledger.any_stopped;
        if let (Some(any), Some(since), Some((first, last))) =
            (&mut digest.any_stopped, unnamed_doubt, observed)
        {
            any.possible.add(since.max(first), last);
        }
        digest
    }
}
