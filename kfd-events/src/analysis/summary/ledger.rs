//! Adds spans to the totals of their processes and regions, as far as they lie in the window.

use super::buckets::Buckets;
use super::buffers::BufferMoves;
use super::charts::Charting;
use super::charts::strip::Cell;
use super::cover::AnyStopped;
use super::regions::{Measure, Regions};
use super::rows::Rows;
use super::totals::Sum;
use crate::analysis::processes::ProcessId;
use crate::analysis::spans::{PageFaultSpan, PossibleStall, Span, Stall, Unmatched};
use crate::analysis::trust::{WHOLE, Window};
use crate::event::kind::EventKind;
use crate::event::note::Counters;
use crate::event::units::BootTime;

#[derive(Debug, Clone)]
pub(super) struct Ledger {
    pub(super) window: Window,
    /// A stall that a segment inherits counts only from the segment's start.
    pub(super) earliest: BootTime,
    pub(super) rows: Rows,
    pub(super) regions: Regions,
    pub(super) buffers: BufferMoves,
    pub(super) stalled: Buckets,
    pub(super) migrated: Buckets,
    pub(super) any_stopped: Option<AnyStopped>,
    pub(super) charting: Option<Box<Charting>>,
}

impl Ledger {
    pub(super) fn new(is_of_a_job: bool) -> Self {
        let (rows, regions, buffers, stalled, migrated) = Default::default();
        Self {
            window: WHOLE,
            earliest: BootTime::BOOT,
            rows,
            regions,
            buffers,
            stalled,
            migrated,
            any_stopped: is_of_a_job.then(AnyStopped::default),
            charting: None,
        }
    }

    #[inline(always)]
    pub(super) fn includes(&self, time: BootTime) -> bool {
        self.window.0 <= time && time <= self.window.1
    }

    #[inline(always)]
    pub(super) fn count_in_regions(&mut self, time: BootTime, measure: Measure) {
        if !self.regions.is_unused() {
            self.regions.add(time, measure, 1);
        }
    }

    /// Takes any span but a whole page fault or migration.
    #[inline(never)]
    pub(super) fn add(&mut self, span: Span) {
        match span {
            Span::Unmatched(half) => self.add_unmatched(half),
            Span::Stall(stall) => self.add_stall(stall),
            Span::PossibleStall(doubt) => self.add_doubt(doubt),
            Span::PageFault(_) | Span::Migration(_) => {}
        }
    }

    #[inline(always)]
    pub(super) fn add_fault(&mut self, fault: &PageFaultSpan) {
        if self.includes(fault.start) {
            self.rows.get(fault.process).fault_latencies.add(fault.end.nanos_since(fault.start));
        }
    }

    #[inline(never)]
    pub(super) fn add_unmatched(&mut self, half: Unmatched) {
        if !self.includes(half.time) {
            return;
        }
        let sum = match half.kind {
            EventKind::PageFaultStart | EventKind::PageFaultEnd => Sum::UnpairedFaults,
            EventKind::QueueRestore => Sum::UnmatchedRestores,
            _ => Sum::UnpairedMigrations,
        };
        self.rows.get(half.process).add(sum, 1);
        if half.kind == EventKind::MigrateEnd {
            self.regions.add_gap(half.time, half.time);
        }
    }

    fn add_stall(&mut self, stall: Stall) {
        let Some(stall @ Stall { start, .. }) = stall.within(self.window, self.earliest) else {
            return;
        };
        self.rows.get(stall.process).add_stall(stall);
        if stall.waited_ns() > 0 {
            self.regions.spread(start, stall.waited_until, Measure::of(&stall), stall.waited_ns());
            self.stalled.add_span(start, stall.waited_until);
            if let Some(charting) = &mut self.charting {
                charting.add_stall(&mut self.rows, &stall);
            }
            if let Some(any) = &mut self.any_stopped {
                any.certain.add(start, stall.waited_until);
                any.possible.add(start, stall.waited_until);
            }
        }
    }

    fn add_doubt(&mut self, doubt: PossibleStall) {
        let (start, end) =
            (doubt.start.max(self.window.0).max(self.earliest), doubt.end.min(self.window.1));
        if start < end {
            self.rows.get(doubt.process).add_doubt(start, end);
            self.any_stopped.iter_mut().for_each(|any| any.possible.add(start, end));
            self.regions.spread(start, end, Measure::DoubtNanos, end.nanos_since(start));
            if let Some(charting) = &mut self.charting {
                charting.add_doubt(&mut self.rows, doubt.process, Cell::span(start, end));
            }
        }
    }

    pub(super) fn add_counters(
        &mut self,
        process: ProcessId,
        counters: &Counters,
        time: BootTime,
        may_have_slept: bool,
    ) {
        let mut counters = *counters;
        if self.window.0 > BootTime::BOOT {
            // The driver adds a stall when it ends, so part of it may lie before the window.
            // The counter stands still while the host sleeps, so then any part of it may.
            let room_ns =
                if may_have_slept { 0 } else { counters.since.nanos_since(self.window.0) };
            counters.stalled_ns = counters.stalled_ns.min(room_ns);
        }
        let totals = self.rows.get(process);
        totals.add_counters(&counters, time);
        if counters.stalled_ns > 0 && totals.get(Sum::QueueEvents) == 0 {
            self.stalled.add(time, counters.stalled_ns);
            if let Some(charting) = &mut self.charting {
                charting.add_counted(&mut self.rows, process, &counters, time);
            }
        }
    }
}
