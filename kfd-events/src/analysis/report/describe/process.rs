//! Turns a process's running totals into its figures.

use crate::analysis::report::figures::{
    Basis, CandidateReport, LongStall, Migrations, PageFaults, ProcessReport, ProgressReport,
    Source, Stalls,
};
use crate::analysis::report::totals::description::ProcessDescription;
use crate::analysis::report::totals::finished::FinishedSummary;
use crate::analysis::report::totals::process::{ProcessTotals, Sum};
use crate::analysis::report::totals::progress::ProgressTotals;
use crate::analysis::track::completeness::Completeness;
use crate::analysis::track::span::Stall;
use crate::event::cause::Cause;
use crate::event::codes::EvictionTrigger;
use crate::event::progress::WorkState;
use crate::event::units::{BootTime, SECOND_NS};

const STALL_COLUMNS: usize = 128;
const MAX_BOUNCES: usize = 16;

pub(crate) fn describe(
    totals: &ProcessTotals,
    finished: &FinishedSummary,
    source: &Source,
) -> ProcessReport {
    let from_events = totals.is_from_events();
    let for_events = |sum: Sum| from_events.then(|| totals.get(sum));
    let bandwidth = |bytes: Sum, nanos: Sum| {
        let rate = (u128::from(totals.get(bytes)) * u128::from(SECOND_NS))
            .checked_div(totals.get(nanos).into())?;
        rate.try_into().ok()
    };
    let has_memory = from_events || totals.get(Sum::MemorySamples) > 0;
    let (to_gpu, to_system) = (totals.bytes(true), totals.bytes(false));
    let nobody = ProcessDescription::default();
    let who = totals.who.as_deref().unwrap_or(&nobody);
    let candidates = who.candidates.iter().map(|(id, name)| CandidateReport {
        pid: id.pid(),
        name: name.clone(),
        counted_ns: totals.counted_by_candidate.get(id).copied(),
    });
    let may_be_anybody = who.has_unknown_candidates || who.candidates.is_empty();
    let life = gpu_life(totals, who);
    ProcessReport {
        source: 0,
        is_sum: false,
        stall_ns: stall_columns(totals, life, finished),
        has_felt_stalls: totals.has_felt_stalls(),
        pid: totals.id.pid(),
        namespace_pid: totals.id.shared_number().or(who.namespace_pid),
        name: who.name.clone(),
        rank: who.rank,
        progress: totals.progress.as_deref().map(progress),
        workload: who.workload.as_deref().cloned().unwrap_or_default(),
        candidates: candidates.collect(),
        may_be_stranger: totals.id.shared_number().is_some()
            && (who.has_unwatched_candidates
                || (may_be_anybody && Completeness::may_show_strangers(finished.header()))),
        observed_ns: finished.observed_ns(life.0, life.1),
        basis: if from_events { Basis::Events } else { Basis::Counters },
        stalls: stalls(totals, who, finished, source),
        causes: super::causes::describe(totals, finished),
        page_faults: PageFaults {
            count: has_memory.then(|| totals.best_of(Sum::PageFaults, Sum::CountedPageFaults)),
            unpaired: for_events(Sum::UnpairedFaults),
            p50_ns: totals.fault_latencies.percentile(50),
            p99_ns: totals.fault_latencies.percentile(99),
            max_ns: totals.fault_latencies.percentile(100),
        },
        migrations: Migrations {
            count: for_events(Sum::Migrations),
            failed: for_events(Sum::FailedMigrations),
            failed_by_errno: totals.failures.clone(),
            unpaired: for_events(Sum::UnpairedMigrations),
            bytes_to_gpu: has_memory.then_some(to_gpu.possible),
            bytes_to_system: has_memory.then_some(to_system.possible),
            certain_bytes_to_gpu: has_memory.then_some(to_gpu.certain),
            certain_bytes_to_system: has_memory.then_some(to_system.certain),
            upper_bound: to_gpu.certain < to_gpu.possible || to_system.certain < to_system.possible,
            bandwidth_to_gpu: bandwidth(Sum::TimedBytesToGpu, Sum::NanosToGpu),
            bandwidth_to_system: bandwidth(Sum::TimedBytesToSystem, Sum::NanosToSystem),
        },
        unmaps: for_events(Sum::Unmaps),
        ping_pong: finished
            .bounces
            .get(&totals.id)
            .into_iter()
            .flatten()
            .take(MAX_BOUNCES)
            .cloned()
            .collect(),
    }
}

fn progress(totals: &ProgressTotals) -> ProgressReport {
    let longest = totals.waits.iter().max_by_key(|wait| wait.nanos());
    ProgressReport {
        state: totals.last.as_ref().map_or(WorkState::Unknown, |last| last.state),
        longest_no_progress_ns: totals.longest_wait_ns(),
        queues: longest.map(|wait| wait.queues.clone()).unwrap_or_default(),
    }
}

/// A start and an end, each of which may be unknown.
type Life = (Option<BootTime>, Option<BootTime>);

/// When the process used a GPU, as closely as that is known.
fn gpu_life(totals: &ProcessTotals, who: &ProcessDescription) -> Life {
    let (first_trouble, last_trouble) = totals.troubled.unzip();
    let attached =
        who.attached.filter(|&attached| first_trouble.is_none_or(|first| attached <= first));
    let detached = who.detached.filter(|&detached| Some(detached) >= last_trouble);
    (attached.or(who.born), detached.or(who.exited))
}

fn stall_columns(
    totals: &ProcessTotals,
    (start, end): Life,
    finished: &FinishedSummary,
) -> Vec<u64> {
    let Some((first, last)) = finished.observed.filter(|_| totals.stopped_ns() > 0) else {
        return Vec::new();
    };
    let (start, end) =
        (start.map_or(first, |start| start.max(first)), end.map_or(last, |end| end.min(last)));
    totals.when_stalled.spread(start.as_nanos().into(), end.as_nanos().into(), STALL_COLUMNS)
}

/// The possible time of the row alone, without what it may have under a shared number.
fn own_possible_ns(totals: &ProcessTotals) -> u64 {
    totals.get(Sum::WaitedNanos).saturating_add(totals.get(Sum::UncertainNanos))
}

fn possible_ns(
    totals: &ProcessTotals,
    who: &ProcessDescription,
    finished: &FinishedSummary,
) -> Option<u64> {
    // Counters that tell of stalls where no line does show that the lines are not whole.
    let has_all_lines = totals.is_from_events() && totals.stopped_ns() <= own_possible_ns(totals);
    let may_have_been_stopped =
        finished.completeness.earlier_stalls.all_in_doubt().any(|pid| Some(pid) == totals.id.pid());
    if !(has_all_lines && finished.completeness.bounds_seen_processes())
        || may_have_been_stopped
        || finished.completeness.forgot_stalls
    {
        return None;
    }
    let may_own = |row: &&ProcessTotals| {
        row.who.iter().flat_map(|who| &who.candidates).any(|(id, _)| *id == totals.id)
    };
    let shared = finished.processes.iter().filter(may_own).map(own_possible_ns);
    let summed_earlier = finished.rest.iter().map(|rest| {
        rest.stalls.get(&totals.id).map_or(0, |times| times.1).saturating_add(rest.forgotten_ns)
    });
    let possible = shared.chain(summed_earlier).fold(own_possible_ns(totals), u64::saturating_add);
    Some(possible.min(finished.observed_ns(who.born, who.exited)).max(totals.stopped_ns()))
}

fn stalls(
    totals: &ProcessTotals,
    who: &ProcessDescription,
    finished: &FinishedSummary,
    source: &Source,
) -> Stalls {
    let from_events = totals.is_from_events();
    let for_events = |sum: Sum| from_events.then(|| totals.get(sum));
    let long_stall = |stall: &Stall| LongStall {
        start_ns: stall.start,
        start_unix_ns: finished.wall_clock.unix_nanos(stall.start),
        duration_ns: stall.certain_ns(),
        trigger: stall.trigger,
        retries: stall.retries,
        ending: stall.ending,
    };
    let trigger_name = |trigger: &Option<EvictionTrigger>| match trigger {
        Some(trigger) if trigger.code() >= 0 => trigger.to_string(),
        _ => "unknown".to_owned(),
    };
    let (stopped_ns, possible_ns) = (totals.stopped_ns(), possible_ns(totals, who, finished));
    let mut stalls = Stalls {
        count: for_events(Sum::Closed),
        total_ns: if from_events { totals.get(Sum::ClosedNanos) } else { stopped_ns },
        longest_ns: from_events.then_some(totals.longest_closed_ns),
        retries: for_events(Sum::Retries),
        open: for_events(Sum::Open),
        open_ns: for_events(Sum::OpenNanos),
        stopped_ns,
        possible_ns,
        share: (source.observed_ns > 0)
            .then(|| (stopped_ns as f64 / source.observed_ns as f64).min(1.0)),
        stopped_ns_by_trigger: Default::default(),
        lower_bound: possible_ns != Some(stopped_ns),
        interrupted: for_events(Sum::Interrupted),
        left_by_exit: for_events(Sum::LeftByExit),
        left_by_reset: for_events(Sum::LeftByReset),
        unpaired: for_events(Sum::UnmatchedRestores),
        longest: totals.longest.iter().map(long_stall).collect(),
    };
    let evictions =
        totals.certain_by_trigger.iter().map(|(trigger, nanos)| (trigger_name(trigger), *nanos));
    let faults = (Cause::VmFault.name().to_owned(), totals.causes.nanos(Cause::VmFault));
    for (name, nanos) in evictions.chain([faults]).filter(|(_, nanos)| *nanos > 0) {
        let total = stalls.stopped_ns_by_trigger.entry(name).or_default();
        *total = total.saturating_add(nanos);
    }
    stalls
}
