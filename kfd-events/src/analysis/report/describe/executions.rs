//! Sorts the inputs of a command into the times that it was executed, for a comparison. The ranks that ran
//! together are one execution, and its stall time is that in which any of its workers was stopped.

use std::collections::HashSet;

use super::axis::Placement;
use crate::analysis::report::totals::bounded_union::AnyStopped;
use crate::analysis::report::totals::finished::FinishedSummary;

const COLUMNS: usize = 1024;

#[derive(Debug, Clone, PartialEq, Default)]
pub(crate) struct Execution {
    pub(crate) observed_ns: u64,
    pub(crate) stopped_ns: u64,
    pub(crate) possible_ns: u64,
    /// The certain stall time in equal parts of the execution. It is empty if there is none.
    pub(crate) stall_ns: Vec<u64>,
}

/// An execution to which more ranks can come.
#[derive(Debug, Default)]
struct Ranks {
    place: usize,
    job: Option<String>,
    ranks: HashSet<u32>,
    extent: Option<(i128, i128)>,
    any: AnyStopped,
    most_stopped_ns: u64,
}

impl Ranks {
    fn add(&mut self, finished: &FinishedSummary, Placement { shift, extent }: Placement) {
        let any = finished.any_stopped.clone().unwrap_or_default();
        self.any.certain.add_all(any.certain, shift);
        self.any.possible.add_all(any.possible, shift);
        self.ranks.extend(finished.header().rank);
        let extents = self.extent.into_iter().chain(extent);
        self.extent = extents.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
        // Counters add to a worker's time without saying when.
        let stopped = finished.processes.iter().map(|totals| totals.stopped_ns());
        self.most_stopped_ns = stopped.fold(self.most_stopped_ns, u64::max);
    }

    fn overlaps(&self, extent: Option<(i128, i128)>) -> bool {
        self.extent.zip(extent).is_some_and(|(own, other)| own.0 <= other.1 && other.0 <= own.1)
    }

    fn finish(mut self) -> Execution {
        let (start, end) = self.extent.unwrap_or_default();
        let stall_ns = self.any.certain.spread(start, end, COLUMNS);
        let stopped_ns = self.any.certain.bounds().0.max(self.most_stopped_ns);
        Execution {
            observed_ns: u64::try_from(end - start).unwrap_or(u64::MAX),
            stopped_ns,
            possible_ns: self.any.possible.bounds().1.max(stopped_ns),
            stall_ns,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct ExecutionsBuilder {
    executions: Vec<Execution>,
    open: Vec<Ranks>,
}

impl ExecutionsBuilder {
    /// Returns the place of the input's execution.
    pub(crate) fn add(&mut self, finished: &FinishedSummary, placement: Placement) -> usize {
        let header = finished.header();
        let lacks_it = |open: &&mut Ranks| {
            open.job == header.job && header.rank.is_some_and(|rank| !open.ranks.contains(&rank))
        };
        // The clocks of hosts can differ, so the scheduler's word for it is enough where no other overlaps.
        let fitting = self
            .open
            .iter_mut()
            .filter(lacks_it)
            .map(|open| (open.overlaps(placement.extent), open));
        let best = fitting.rev().max_by_key(|(overlaps, _)| *overlaps);
        if let Some((_, open)) = best.filter(|(overlaps, _)| *overlaps || header.job.is_some()) {
            open.add(finished, placement);
            return open.place;
        }
        let place = self.executions.len();
        let mut new = Ranks { place, job: header.job.clone(), ..Ranks::default() };
        new.add(finished, placement);
        if header.rank.is_none() {
            self.executions.push(new.finish());
        } else {
            self.executions.push(Execution::default());
            self.open.push(new);
        }
        place
    }

    pub(crate) fn finish(mut self) -> Vec<Execution> {
        for open in self.open {
            let place = open.place;
            self.executions[place] = open.finish();
        }
        self.executions
    }
}
