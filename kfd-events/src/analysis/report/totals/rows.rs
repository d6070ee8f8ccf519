//! The totals of each process, in bounded memory.

use std::cmp::Reverse;

use super::host::HostGrowth;
use super::process::{ProcessTotals, Sum};
use crate::analysis::collections::{Map, median};
use crate::analysis::track::processes::id::ProcessId;

const MAX_ROWS: usize = 1024;
/// When there are too many rows, this many stay for each way of being the worst.
const KEPT_FOR_STALLS: usize = 256;
const KEPT_FOR_OTHER_FIGURES: usize = 64;
const MAX_REMEMBERED: usize = 32_768;

/// The processes that were too many to list. A limit on stall time still judges them one by one.
#[derive(Debug, Clone, Default)]
pub(crate) struct OtherProcesses {
    pub(crate) sum: ProcessTotals,
    /// The certain and the possible stall time of each that had any.
    pub(crate) stalls: Map<ProcessId, (u64, u64)>,
    /// No process has more possible stall time than this that `stalls` has forgotten.
    pub(crate) forgotten_ns: u64,
    /// The processes that were summed, as far as there is room.
    summed: Map<ProcessId, ()>,
    /// How many of those have no row at the end.
    pub(crate) unlisted: u64,
}

impl OtherProcesses {
    fn absorb(&mut self, totals: ProcessTotals) {
        let (certain, uncertain) = (totals.stopped_ns(), totals.get(Sum::UncertainNanos));
        if certain > 0 || uncertain > 0 {
            let known = self.stalls.entry(totals.id).or_default();
            known.0 = known.0.saturating_add(certain);
            known.1 = known.1.saturating_add(certain).saturating_add(uncertain);
        }
        if self.stalls.len() > MAX_REMEMBERED
            && let Some(cutoff) = median(self.stalls.iter().map(|(id, times)| (times.1, *id)))
        {
            self.stalls.retain(|id, times| (times.1, *id) > cutoff);
            self.forgotten_ns = self.forgotten_ns.saturating_add(cutoff.0);
        }
        if self.summed.len() < MAX_REMEMBERED && totals.id.pid().is_some() {
            self.summed.insert(totals.id, ());
        }
        self.sum.absorb(totals);
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Rows {
    rows: Vec<ProcessTotals>,
    places: Map<ProcessId, usize>,
    /// The place of the last process that was looked up.
    latest: usize,
    rest: Option<OtherProcesses>,
}

impl Rows {
    pub(super) fn get(&mut self, id: ProcessId) -> &mut ProcessTotals {
        if self.rows.get(self.latest).is_none_or(|totals| totals.id != id) {
            self.latest = self.find(id);
        }
        &mut self.rows[self.latest]
    }

    pub(super) fn existing(&mut self, id: ProcessId) -> Option<&mut ProcessTotals> {
        self.rows.get_mut(*self.places.get(&id)?)
    }

    pub(super) fn add_host_growth(&mut self, id: ProcessId, growth: &HostGrowth) {
        if let Some(totals) = self.existing(id) {
            totals.host_growth.add(growth);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut ProcessTotals> {
        self.rows.iter_mut()
    }

    fn ids(&self) -> impl Iterator<Item = ProcessId> {
        self.rows.iter().map(|totals| totals.id)
    }

    #[inline(never)]
    fn find(&mut self, id: ProcessId) -> usize {
        if let Some(&place) = self.places.get(&id) {
            return place;
        }
        if self.rows.len() >= MAX_ROWS {
            self.keep_the_worst();
        }
        self.places.insert(id, self.rows.len());
        self.rows.push(ProcessTotals::new(id));
        self.rows.len() - 1
    }

    #[cold]
    fn keep_the_worst(&mut self) {
        type Figure = fn(&ProcessTotals) -> u64;
        let figures: [(Figure, usize); 7] = [
            (ProcessTotals::stopped_ns, KEPT_FOR_STALLS),
            (|totals| totals.get(Sum::UncertainNanos), KEPT_FOR_OTHER_FIGURES),
            (ProcessTotals::bytes_moved, KEPT_FOR_OTHER_FIGURES),
            (|totals| totals.get(Sum::PageFaults), KEPT_FOR_OTHER_FIGURES),
            (|totals| totals.get(Sum::Events), KEPT_FOR_OTHER_FIGURES),
            (|totals| totals.has_faulted.into(), KEPT_FOR_OTHER_FIGURES),
            (ProcessTotals::longest_wait_ns, KEPT_FOR_OTHER_FIGURES),
        ];
        let mut is_kept = vec![false; self.rows.len()];
        let mut order: Vec<usize> = (0..self.rows.len()).collect();
        for (figure, count) in figures {
            let rank = |&place: &usize| (Reverse(figure(&self.rows[place])), self.rows[place].id);
            order.select_nth_unstable_by_key(count, rank);
            order[..count].iter().for_each(|&place| is_kept[place] = true);
        }
        let mut is_kept = is_kept.into_iter();
        for totals in self.rows.extract_if(.., |_| is_kept.next() == Some(false)) {
            self.rest.get_or_insert_default().absorb(totals);
        }
        self.places = self.ids().zip(0..).collect();
    }

    /// The processes, worst first, and those that did not fit.
    pub(super) fn finish(mut self) -> (Vec<ProcessTotals>, Option<OtherProcesses>) {
        // Stalls that the counters gave to their owners leave nothing under the shared number.
        self.rows.retain(|totals| totals.id.shared_number().is_none() || totals.has_figures());
        self.rows.sort_by_key(|totals| {
            let figures =
                [totals.get(Sum::QueueEvents), totals.bytes_moved(), totals.get(Sum::Events)];
            (Reverse((totals.stopped_ns(), figures)), totals.id)
        });
        if let Some(rest) = &mut self.rest {
            let summed = std::mem::take(&mut rest.summed).into_keys();
            rest.unlisted = summed.filter(|id| !self.places.contains_key(id)).count() as u64;
        }
        (self.rows, self.rest)
    }
}
