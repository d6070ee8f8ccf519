//! A job of many workers as a whole. One stopped worker holds up all the others.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::axis::{Axis, Placement};
use super::source::TIMELINE_COLUMNS;
use crate::analysis::odd_ones::Signature;
use crate::analysis::report::figures::{JobReport, ProcessReport, WorkerReport};
use crate::analysis::report::totals::bounded_union::AnyStopped;
use crate::analysis::report::totals::buckets::Buckets;
use crate::analysis::report::totals::finished::FinishedSummary;

/// The rows that are workers, each with when it was stopped.
pub(super) type Workers = Vec<(WorkerReport, Buckets)>;

/// Takes the inputs one at a time, so that their stalls need not all be held at once.
#[derive(Debug, Default)]
pub(crate) struct JobBuilder {
    inputs: usize,
    is_unrelated: bool,
    job: Option<String>,
    ranks: HashSet<u32>,
    any: AnyStopped,
    is_unbounded: bool,
    unlisted_workers: u64,
    /// The first and last moment of each input that has any, on the shared axis.
    extents: Vec<(i128, i128)>,
}

impl JobBuilder {
    pub(crate) fn add(
        &mut self,
        finished: &mut FinishedSummary,
        Placement { shift, extent }: Placement,
    ) {
        let any = finished.any_stopped.take();
        let header = finished.header();
        let is_new_rank = header.rank.is_some_and(|rank| self.ranks.insert(rank));
        if self.inputs == 0 {
            self.job = header.job.clone();
        } else {
            self.is_unrelated |=
                !is_new_rank || self.ranks.len() <= self.inputs || self.job != header.job;
        }
        self.inputs += 1;
        let Some(any) = any.filter(|_| !self.is_unrelated) else {
            self.is_unrelated = true;
            return;
        };

        self.any.certain.add_all(any.certain, shift);
        self.any.possible.add_all(any.possible, shift);
        self.is_unbounded |= finished.completeness.why_stalls_are_unbounded().is_some()
            || finished.completeness.forgot_stalls;
        self.unlisted_workers += finished.rest.as_ref().map_or(0, |rest| rest.unlisted);
        self.extents.extend(extent);
    }

    /// The workers of one input. `rows` are the figures of the summary's processes, in their order.
    pub(crate) fn workers(&self, finished: &FinishedSummary, rows: &[ProcessReport]) -> Workers {
        if self.is_unrelated {
            return Vec::new();
        }
        let rank = finished.header().rank;
        let rows = finished.processes.iter().zip(rows).filter(|(totals, row)| {
            row.pid.is_some() && (row.observed_ns > 0 || !totals.is_idle())
        });
        let mut workers: Workers = rows
            .map(|(totals, row)| {
                let last = totals.progress.as_ref().and_then(|progress| progress.last.as_ref());
                let worker = WorkerReport {
                    rank: row.rank.or(rank),
                    signature: last.and_then(|last| Signature::new(last.state, &last.queues)),
                    pid: row.pid,
                    name: row.name.clone(),
                    stopped_ns: row.stalls.stopped_ns,
                    possible_ns: row.stalls.possible_ns,
                    ..WorkerReport::default()
                };
                (worker, totals.when_stalled.clone())
            })
            .collect();
        if workers.is_empty() && self.inputs > 1 {
            // A rank takes part even if no line names its process.
            let has_rows = !finished.processes.is_empty();
            let is_bounded =
                finished.completeness.why_stalls_are_unbounded().is_none() && !has_rows;
            let possible_ns = is_bounded.then_some(finished.unnamed_possible_ns);
            workers.push((
                WorkerReport { rank, possible_ns, ..Default::default() },
                Buckets::default(),
            ));
        }
        workers
    }

    fn is_one_job(&self, summaries: &[FinishedSummary]) -> bool {
        let latest_start = self.extents.iter().map(|extent| extent.0).max();
        let earliest_end = self.extents.iter().map(|extent| extent.1).min();
        let is_related = match summaries {
            // A list of pids says nothing of how they belong together.
            [only] => !only.header().is_picked(),
            // Without the scheduler's word for it, ranks are of one job if they ran together.
            _ => self.job.is_some() || latest_start <= earliest_end,
        };
        !self.is_unrelated && is_related
    }

    /// `inputs` has the shift and the workers of each of the report's sources.
    pub(crate) fn finish(
        self,
        summaries: &[FinishedSummary],
        axis: &Axis,
        inputs: Vec<(i128, Workers)>,
    ) -> Option<JobReport> {
        let listed: usize = inputs.iter().map(|(_, workers)| workers.len()).sum();
        if listed < 2 || !self.is_one_job(summaries) || !axis.is_shared() {
            return None;
        }
        let start = self.extents.iter().map(|extent| extent.0).min()?;
        let end = self.extents.iter().map(|extent| extent.1).max()?;
        let paused = |finished: &FinishedSummary| {
            Some(
                finished.observed?.1.nanos_since(finished.observed?.0)
                    - finished.observed_ns(None, None),
            )
        };
        let paused_ns = summaries.iter().filter_map(paused).min().unwrap_or(0);
        let observed_ns = u64::try_from(end - start).unwrap_or(u64::MAX).saturating_sub(paused_ns);
        let mut workers = Vec::with_capacity(listed);
        for (source, (shift, of_input)) in inputs.into_iter().enumerate() {
            workers.extend(of_input.into_iter().map(|(worker, when)| {
                let stall_ns = when.spread(start - shift, end - shift, TIMELINE_COLUMNS);
                WorkerReport {
                    source,
                    stall_ns: scaled_down(stall_ns, worker.stopped_ns),
                    ..worker
                }
            }));
        }
        workers.sort_by_key(|one| (Reverse((one.stopped_ns, one.possible_ns)), one.rank, one.pid));

        // Counters add to a worker's time without saying when.
        let most_ns = workers.first().map_or(0, |worst| worst.stopped_ns);
        let any_stopped_ns = self.any.certain.bounds().0.max(most_ns);
        let is_bounded = !self.is_unbounded && workers.iter().all(|one| one.possible_ns.is_some());
        Some(JobReport {
            worker_count: listed as u64 + self.unlisted_workers,
            observed_ns,
            any_stopped_ns,
            any_possible_ns: is_bounded.then(|| self.any.possible.bounds().1.max(any_stopped_ns)),
            workers,
        })
    }
}

/// A counter tells only roughly when a stall was, so its strip covers more time than the stall took.
fn scaled_down(mut amounts: Vec<u64>, total: u64) -> Vec<u64> {
    let sum: u128 = amounts.iter().map(|&amount| u128::from(amount)).sum();
    if sum > total.into() {
        let scale = |amount: u64| (u128::from(amount) * u128::from(total) / sum) as u64;
        amounts.iter_mut().for_each(|amount| *amount = scale(*amount));
    }
    amounts
}
