//! Checks a report against a budget.

use std::time::Duration;

use super::figures::{GpuReport, ProcessReport};
use super::totals::finished::FinishedSummary;
use super::totals::process::{ProcessTotals, Sum};
use crate::analysis::track::blind_spot::BlindSpot;
use crate::analysis::track::completeness::{Completeness, IncompleteReason, KindCoverage};
use crate::event::kind::{EventKind, EventMask};
use crate::event::log::incident_kind::IncidentKind;
use crate::event::words::{Bytes, Count, Nanos};

/// All of a process's time, in millionths.
const WHOLE: u64 = 1_000_000;

/// The most that a run may cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// Time stopped, in total, for any one process.
    Stall(Duration),
    /// The same as a share of the time for which that process was watched.
    StallShare {
        /// 50,000 is five percent.
        millionths: u32,
    },
    /// Bytes migrated, both ways and by all processes together.
    MigratedBytes(u64),
    /// Recoverable page faults of all processes together.
    PageFaults(u64),
    /// VM faults on all devices together.
    VmFaults(u64),
    /// Throttling events on all devices together.
    Throttles(u64),
    /// Resets of all devices together.
    Resets(u64),
}

/// Whether a [`Limit`] held. The text says why not, for a person.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// Even the most that is possible is within it.
    Met,
    /// What is certain is already over it.
    Broken(String),
    /// What is certain is within it, but more is possible.
    Unproved(String),
}

/// What is certain of one figure, and how much is possible or why nothing bounds it.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Bounds {
    certain: u64,
    possible: Result<u64, IncompleteReason>,
}

/// The bounds of every figure that a limit can be set on, for one input.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct LimitBounds {
    /// Of the worst process.
    stall: Bounds,
    most_stopped: String,
    /// Of the process that is worst by that measure, in millionths.
    stall_share: Bounds,
    most_stopped_by_share: String,
    /// Why the possible stall time is more than the certain.
    why_stalls_are_uncertain: Option<IncompleteReason>,
    migrated: Bounds,
    page_faults: Bounds,
    vm_faults: Bounds,
    throttles: Bounds,
    resets: Bounds,
}

impl LimitBounds {
    /// `processes` are the figures of the summary's rows, in their order.
    pub(super) fn new(
        finished: &FinishedSummary,
        processes: &[ProcessReport],
        gpus: &[GpuReport],
    ) -> Self {
        let completeness = &finished.completeness;
        let bounds = |events: EventMask, certain: u64, uncertain: u64| Bounds {
            certain,
            possible: completeness
                .why_incomplete(events)
                .map_or(Ok(certain.saturating_add(uncertain)), Err),
        };
        let of_rows = |may_be_stranger: bool, figure: fn(&ProcessTotals) -> u64| {
            let rows = finished.processes.iter().zip(processes);
            let rows = rows.filter(|row| row.1.may_be_stranger == may_be_stranger).map(|row| row.0);
            let rest = finished.rest.iter().filter(|_| !may_be_stranger).map(|rest| &rest.sum);
            rows.chain(rest).map(figure).fold(0, u64::saturating_add)
        };
        let of_gpus = |figure: fn(&GpuReport) -> u64| gpus.iter().map(figure).sum::<u64>();

        let faults =
            |totals: &ProcessTotals| totals.best_of(Sum::PageFaults, Sum::CountedPageFaults);
        let certain_bytes = of_rows(false, |totals| totals.bytes_both_ways().certain);
        let possible_bytes = of_rows(false, ProcessTotals::bytes_moved)
            .saturating_add(of_rows(true, ProcessTotals::bytes_moved));
        // A fault stops its process, and only its event tells when.
        let has_untimed_fault = gpus.iter().any(|gpu| gpu.vm_faults > 0)
            && !completeness.kinds_seen.contains(EventMask::VM_FAULT);
        let possibly_stopped = match most_possibly_stopped(finished, processes) {
            Ok(_) if has_untimed_fault => {
                Err(IncompleteReason::Kind(EventKind::VmFault, KindCoverage::NotCollected))
            }
            bound => bound,
        };
        let unmatched = finished.incidents.possible_duplicates();
        let vm_faults = of_gpus(|gpu| gpu.vm_faults);
        let unowned = match Completeness::may_show_strangers(finished.header()) {
            true => finished.incidents.unowned_faults().min(vm_faults),
            false => 0,
        };
        let of_incidents = |events: EventMask, kind: IncidentKind, count: u64, doubtful: u64| {
            let doubtful = doubtful.max(finished.incidents.look_alikes[kind]).min(count);
            bounds(events, count - doubtful, doubtful + unmatched[kind])
        };
        let (certain, most_stopped) = most_stopped(finished, processes);
        let (stall_share, most_stopped_by_share) =
            stall_share(finished, processes, possibly_stopped);
        Self {
            stall: Bounds { certain, possible: possibly_stopped },
            most_stopped,
            stall_share,
            most_stopped_by_share,
            why_stalls_are_uncertain: completeness.why_incomplete(EventMask::QUEUES),
            migrated: bounds(EventMask::MIGRATE_END, certain_bytes, possible_bytes - certain_bytes),
            page_faults: bounds(
                EventMask::PAGE_FAULT_START,
                of_rows(false, faults),
                of_rows(true, faults),
            ),
            vm_faults: of_incidents(EventMask::VM_FAULT, IncidentKind::VmFault, vm_faults, unowned),
            throttles: of_incidents(
                EventMask::POWER,
                IncidentKind::Throttle,
                of_gpus(|gpu| gpu.throttles),
                0,
            ),
            resets: of_incidents(
                EventMask::GPU_PRE_RESET,
                IncidentKind::Reset,
                of_gpus(|gpu| gpu.resets),
                0,
            ),
        }
    }
}

/// The longest that some one process was certainly stopped, and who that is.
fn most_stopped(finished: &FinishedSummary, processes: &[ProcessReport]) -> (u64, String) {
    // Without the lines between them, an eviction and a restore need not belong together.
    if finished.completeness.blind_spots().contains(&BlindSpot::LinesMissing) {
        return Default::default();
    }
    let rows = finished
        .processes
        .iter()
        .zip(processes)
        .map(|row| (least_stopped(finished, row.0, row.1), row.1));
    let listed = rows.max_by_key(|row| row.0).map(|(nanos, process)| (nanos, process.title()));
    let unlisted = finished
        .rest
        .iter()
        .flat_map(|rest| &rest.stalls)
        .filter_map(|(id, times)| Some((times.0, id.pid()?)));
    listed.max(unlisted.max().map(|(nanos, pid)| (nanos, format!("pid {pid}")))).unwrap_or_default()
}

/// `possibly_stopped` is the most time that any one process can have been stopped.
fn stall_share(
    finished: &FinishedSummary,
    processes: &[ProcessReport],
    possibly_stopped: Result<u64, IncompleteReason>,
) -> (Bounds, String) {
    let share = |nanos: u64, process: &ProcessReport| {
        (u128::from(nanos) * u128::from(WHOLE))
            .div_ceil(process.observed_ns.max(1).into())
            .min(WHOLE.into()) as u64
    };
    let is_certain = !finished.completeness.blind_spots().contains(&BlindSpot::LinesMissing);
    let rows = finished.processes.iter().zip(processes).filter(|_| is_certain);
    let certain = rows.map(|(totals, process)| {
        (share(least_stopped(finished, totals, process), process), process)
    });
    let (certain, worst) = certain
        .max_by_key(|row| row.0)
        .map(|(share, process)| (share, process.title()))
        .unwrap_or_default();
    // A process with no row may have been there for no longer than it was stopped.
    let has_unlisted = finished.unnamed_possible_ns > 0
        || finished.rest.as_ref().is_some_and(|rest| {
            rest.forgotten_ns > 0 || rest.stalls.values().any(|times| times.1 > 0)
        });
    let listed = processes
        .iter()
        .map(|process| process.stalls.possible_ns.map_or(WHOLE, |nanos| share(nanos, process)));
    let possible =
        possibly_stopped.map(|_| if has_unlisted { WHOLE } else { listed.fold(certain, u64::max) });
    (Bounds { certain, possible }, worst)
}

/// For how long one process of this row was certainly stopped.
fn least_stopped(
    finished: &FinishedSummary,
    totals: &ProcessTotals,
    process: &ProcessReport,
) -> u64 {
    let summed_earlier = finished.rest.as_ref().and_then(|rest| rest.stalls.get(&totals.id));
    let stopped =
        process.stalls.stopped_ns.saturating_add(summed_earlier.map_or(0, |times| times.0));
    // Of several processes that shared a figure, one had at least an even part of it.
    let even_part = match &totals.who {
        Some(who) if who.has_unknown_candidates => 0,
        _ => stopped / process.candidates.len().max(1) as u64,
    };
    let counted = process.candidates.iter().filter_map(|candidate| candidate.counted_ns).max();
    counted.unwrap_or(0).min(stopped).max(even_part)
}

fn most_possibly_stopped(
    finished: &FinishedSummary,
    processes: &[ProcessReport],
) -> Result<u64, IncompleteReason> {
    if let Some(why_incomplete) = finished.completeness.why_stalls_are_unbounded() {
        return Err(why_incomplete);
    }
    // A process that has no bound of its own was still stopped for no longer than it was watched.
    let observed_ns = finished.observed_ns(None, None);
    let listed = processes.iter().map(|process| process.stalls.possible_ns.unwrap_or(observed_ns));
    let unlisted = finished.rest.iter().map(|rest| {
        let most = rest.stalls.values().map(|times| times.1).max().unwrap_or(0);
        most.saturating_add(rest.forgotten_ns).min(observed_ns)
    });
    Ok(listed.chain(unlisted).fold(finished.unnamed_possible_ns, u64::max))
}

/// Judges one limit, from the bounds of each input.
pub(super) fn check(limit_bounds: &[LimitBounds], limit: Limit) -> Verdict {
    let count = |noun: &'static str| move |count: u64| Count(count, noun).to_string();
    match limit {
        _ if limit_bounds.is_empty() => Verdict::Unproved("there is no input".into()),
        Limit::Stall(most) => {
            let most = u64::try_from(most.as_nanos()).unwrap_or(u64::MAX);
            check_stall(
                limit_bounds,
                most,
                |it| (it.stall, &it.most_stopped),
                |nanos| Nanos(nanos).to_string(),
            )
        }
        Limit::StallShare { millionths } => check_stall(
            limit_bounds,
            millionths.into(),
            |it| (it.stall_share, &it.most_stopped_by_share),
            |share| format!("{} % of its time", share as f64 / 1e4),
        ),
        Limit::MigratedBytes(most) => check_sum(
            limit_bounds,
            most,
            |bounds| bounds.migrated,
            |bytes| format!("{} migrated", Bytes(bytes)),
        ),
        Limit::PageFaults(most) => {
            check_sum(limit_bounds, most, |bounds| bounds.page_faults, count("page fault"))
        }
        Limit::VmFaults(most) => {
            check_sum(limit_bounds, most, |bounds| bounds.vm_faults, count("VM fault"))
        }
        Limit::Throttles(most) => {
            check_sum(limit_bounds, most, |bounds| bounds.throttles, count("throttle"))
        }
        Limit::Resets(most) => {
            check_sum(limit_bounds, most, |bounds| bounds.resets, count("reset"))
        }
    }
}

/// Judges a figure of the worst process. `figure` gives its bounds, and who that is.
fn check_stall(
    limit_bounds: &[LimitBounds],
    most: u64,
    figure: fn(&LimitBounds) -> (Bounds, &String),
    words: fn(u64) -> String,
) -> Verdict {
    let worst = limit_bounds.iter().map(figure).max_by_key(|(bounds, _)| bounds.certain);
    if let Some((bounds, who)) = worst.filter(|(bounds, _)| bounds.certain > most) {
        return Verdict::Broken(format!(
            "{who} was stopped for {}, over {}",
            words(bounds.certain),
            words(most)
        ));
    }
    let why_unproved = |bounds: &LimitBounds| match figure(bounds).0.possible {
        Err(reason) => Some(reason.to_string()),
        Ok(possible) if possible <= most => None,
        Ok(possible) => {
            let reason = match bounds.why_stalls_are_uncertain {
                Some(reason) => reason.to_string(),
                None => "the start, the end or the owner of a stall is not known".into(),
            };
            Some(format!("{reason}, so a process may have been stopped for {}", words(possible)))
        }
    };
    limit_bounds.iter().find_map(why_unproved).map_or(Verdict::Met, Verdict::Unproved)
}

/// Judges a figure that adds up over all inputs.
fn check_sum(
    limit_bounds: &[LimitBounds],
    most: u64,
    figure: fn(&LimitBounds) -> Bounds,
    words: impl Fn(u64) -> String,
) -> Verdict {
    let all = || limit_bounds.iter().map(figure);
    let certain = all().map(|bounds| bounds.certain).fold(0, u64::saturating_add);
    let possible = all().try_fold(0, |sum: u64, bounds| Ok(sum.saturating_add(bounds.possible?)));
    match possible {
        _ if certain > most => {
            Verdict::Broken(format!("{}, over the limit of {}", words(certain), words(most)))
        }
        Ok(possible) if possible <= most => Verdict::Met,
        Ok(possible) => {
            Verdict::Unproved(format!("up to {}, counting unattributed events", words(possible)))
        }
        Err::<_, IncompleteReason>(why_incomplete) => Verdict::Unproved(why_incomplete.to_string()),
    }
}
