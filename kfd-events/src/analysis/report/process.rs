//! Turns a process's running totals into its figures.

use crate::analysis::report::figures::{
    Basis, KindCoverage, LongStall, Migrations, PageFaults, ProcessReport, Source, Stalls,
};
use crate::analysis::spans::Stall;
use crate::analysis::summary::Digest;
use crate::analysis::summary::processes::{Sum, Totals};
use crate::model::codes::EvictionTrigger;
use crate::model::kind::EventKind;
use crate::model::units::SECOND_NS;

const MAX_BOUNCES: usize = 16;

pub(super) fn describe(totals: &Totals, digest: &Digest, source: &Source) -> ProcessReport {
    let from_events = totals.get(Sum::Events) > 0 || totals.get(Sum::Samples) == 0;
    let of_events = |sum: Sum| from_events.then(|| totals.get(sum));
    let of_either =
        |sum: Sum| (from_events || totals.get(Sum::MemorySamples) > 0).then(|| totals.get(sum));
    let bandwidth = |bytes: Sum, nanos: Sum| {
        let rate = (u128::from(totals.get(bytes)) * u128::from(SECOND_NS))
            .checked_div(totals.get(nanos).into())?;
        rate.try_into().ok()
    };
    let is_whole =
        |kind: EventKind| source.coverage.kinds.get(&kind) == Some(&KindCoverage::Complete);
    let long_stall = |stall: &Stall| LongStall {
        start_ns: stall.start,
        start_unix_ns: digest.host.unix_nanos(stall.start),
        duration_ns: stall.waited_ns(),
        trigger: stall.trigger,
        retries: stall.retries,
        ending: stall.ending,
    };
    let trigger_name = |trigger: &Option<EvictionTrigger>| match trigger {
        Some(trigger) if trigger.code() >= 0 => trigger.to_string(),
        _ => "unknown".to_owned(),
    };
    let stopped_ns = totals.get(Sum::WaitedNanos);
    let mut stalls = Stalls {
        count: of_events(Sum::Closed),
        total_ns: totals.get(Sum::ClosedNanos),
        longest_ns: from_events.then_some(totals.longest_closed_ns),
        retries: of_events(Sum::Retries),
        open: of_events(Sum::Open),
        open_ns: of_events(Sum::OpenNanos),
        stopped_ns,
        share: (source.observed_ns > 0)
            .then(|| (stopped_ns as f64 / source.observed_ns as f64).min(1.0)),
        stopped_ns_by_trigger: Default::default(),
        lower_bound: !(from_events
            && is_whole(EventKind::QueueEviction)
            && is_whole(EventKind::QueueRestore))
            || totals.missed_part_of_a_stall(),
        interrupted: of_events(Sum::Interrupted),
        left_by_exit: of_events(Sum::LeftByExit),
        left_by_reset: of_events(Sum::LeftByReset),
        unpaired: of_events(Sum::UnmatchedRestores),
        longest: totals.longest.iter().map(long_stall).collect(),
    };
    for (trigger, nanos) in &totals.waited_by_trigger {
        let total = stalls.stopped_ns_by_trigger.entry(trigger_name(trigger)).or_default();
        *total = total.saturating_add(*nanos);
    }
    ProcessReport {
        source: 0,
        pid: totals.pid,
        name: totals.name.clone(),
        basis: if from_events { Basis::Events } else { Basis::Counters },
        stalls,
        page_faults: PageFaults {
            count: of_either(Sum::PageFaults),
            unpaired: of_events(Sum::UnpairedFaults),
            p50_ns: totals.fault_latencies.percentile(50),
            p99_ns: totals.fault_latencies.percentile(99),
            max_ns: totals.fault_latencies.percentile(100),
        },
        migrations: Migrations {
            count: of_events(Sum::Migrations),
            failed: of_events(Sum::FailedMigrations),
            failed_by_errno: totals.failures.clone(),
            unpaired: of_events(Sum::UnpairedMigrations),
            bytes_to_gpu: of_either(Sum::BytesToGpu),
            bytes_to_system: of_either(Sum::BytesToSystem),
            bandwidth_to_gpu: bandwidth(Sum::TimedBytesToGpu, Sum::NanosToGpu),
            bandwidth_to_system: bandwidth(Sum::TimedBytesToSystem, Sum::NanosToSystem),
        },
        unmaps: of_events(Sum::Unmaps),
        ping_pong: digest
            .bounces
            .get(&totals.pid)
            .into_iter()
            .flatten()
            .take(MAX_BOUNCES)
            .cloned()
            .collect(),
    }
}

impl Totals {
    pub(in crate::analysis) fn missed_part_of_a_stall(&self) -> bool {
        self.get(Sum::Interrupted) + self.get(Sum::UnmatchedRestores) > 0
            || self.waited_by_trigger.contains_key(&None)
    }
}
