//! The findings about an input as a whole.

use std::cmp::Reverse;

use super::matches::Match;
use super::problems::Problem;
use super::processes::slow_migrations;
use super::progress::unexplained_wait;
use super::views::{InputView, ProcessView};
use crate::analysis::collections::Common;
use crate::analysis::report::figures::Owner;
use crate::analysis::report::figures::Severity::{Critical, Info, Warning};
use crate::analysis::report::totals::process::Sum;
use crate::analysis::track::blind_spot::BlindSpot;
use crate::analysis::track::completeness::Completeness;
use crate::event::kind::EventMask;
use crate::event::text::Text;
use crate::event::units::SECOND_NS;
use crate::event::words::{Count, Nanos};
use crate::event::xnack::Xnack;

pub(crate) const NO_EVICTIONS: &str = "no_evictions";
pub(crate) const EVENTS_LOST: &str = "events_lost";
pub(crate) const XNACK_OFF: &str = "xnack_off";

pub(super) const RULES: &[fn(&InputView<'_>) -> Option<Match>] = &[
    gpu_removed,
    restore_worker_busy,
    queues_oversubscribed,
    no_evictions,
    xnack_off,
    events_lost,
];

fn gpu_removed(input: &InputView<'_>) -> Option<Match> {
    let count = input.finished.completeness.gpus_removed;
    let summary = format!("{} disappeared", Count(count, "GPU"));
    let evidence = "the driver stopped listing it: it was unplugged, unbound or fell off the bus";
    let mut devices = Common::default();
    input.finished.completeness.removed_devices().for_each(|pci| devices.add(pci));
    let found = Match::new("gpu_removed", Critical, summary).evidence([evidence.into()]);
    (count > 0).then(|| Match { pci: devices.get().copied(), ..found })
}

fn restore_worker_busy(input: &InputView<'_>) -> Option<Match> {
    /// The kernel tells of a worker from its fourth long run, which any large job can cause.
    const MANY_LONG_RUNS: u64 = 16;
    // Where the evictions themselves were collected, this adds nothing.
    input.finished.completeness.why_incomplete(EventMask::QUEUES)?;
    let mut workers = Vec::from_iter(&input.finished.log.busy_workers);
    workers.sort_by_key(|(_, times)| Reverse(**times));
    let most = *workers.first()?.1;
    let summary = format!(
        "jobs are probably being stopped: the driver's worker that restarts them ran long at least {}",
        Count(most, "time")
    );
    let evidence = workers
        .iter()
        .map(|(name, times)| format!("{name}: {} since boot", Count(**times, "time")));
    let found = Match::new(
        "restore_worker_busy",
        if most >= MANY_LONG_RUNS { Warning } else { Info },
        summary,
    )
    .evidence(evidence)
    .remedy("watch the job, to see its stalls and their cause:\n$ kfd-watch run --sudo -- COMMAND");
    Some(found)
}

fn queues_oversubscribed(input: &InputView<'_>) -> Option<Match> {
    const REPORTED: Problem = Problem::reported(
        "lower GPU_MAX_HW_QUEUES, or run fewer processes on each GPU",
        &[],
        &["ROCm/legacy-rocm-build/issues/2705"],
    );
    let shortages = &input.finished.log.shortages;
    if shortages.is_empty() {
        return None;
    }
    let summary = "processes asked for too many hardware queues, so they had to take turns";
    let evidence = shortages
        .iter()
        .map(|(words, times)| format!("{}, {}", Text::new(words), Count(*times, "time")));
    Some(
        Match::new("queues_oversubscribed", Warning, summary)
            .owner(Owner::Job)
            .evidence(evidence)
            .advice(input.advice_for(&REPORTED)),
    )
}

fn no_evictions(input: &InputView<'_>) -> Option<Match> {
    let is_proved = input.finished.completeness.why_incomplete(EventMask::QUEUES).is_none()
        && input.finished.rest.is_none();
    let has_vm_faults = input.gpus.iter().any(|gpu| gpu.vm_faults > 0);
    if !is_proved || has_vm_faults || !input.process_views().all(|process| ran_freely(&process)) {
        return None;
    }
    let whose = match input.source.coverage.blind_spots.contains(&BlindSpot::ChildrenLeftOut) {
        true => "the command's own process",
        false => "the GPU's work",
    };
    // Only the verdict may send the reader elsewhere, since there can be other trouble.
    let summary =
        match input.processes.iter().filter_map(|process| process.stalls.possible_ns).max() {
            None | Some(0) => format!("no evictions stopped {whose}"),
            Some(most) => format!("evictions cost {whose} at most {}", Nanos(most)),
        };
    let evidence = format!("every eviction in {} was seen", Nanos(input.source.observed_ns));
    Some(Match::new(NO_EVICTIONS, Info, summary).evidence([evidence]))
}

fn ran_freely(process: &ProcessView<'_>) -> bool {
    process.is_in_the_clear()
        && unexplained_wait(process).is_none()
        && slow_migrations(process).is_none()
        && process.totals.get(Sum::Open) == 0
        && process.totals.get(Sum::LeftByReset) == 0
}

fn xnack_off(input: &InputView<'_>) -> Option<Match> {
    const REPORTED: Problem = Problem::reported(
        "if it uses hipMallocManaged, build for xnack+ and turn that on:\n$ export HSA_XNACK=1",
        &["gfx950"],
        &["projectchrono/chrono/issues/807"],
    );
    const LONG_ENOUGH_NS: u64 = 10 * SECOND_NS;
    let header = input.finished.header();
    let setting = header
        .environment
        .iter()
        .find(|(name, _)| name == "HSA_XNACK")
        .map(|(_, value)| value.as_str());
    // A watcher's environment says nothing of the jobs that it watches.
    if !Completeness::is_about_a_job(header) || (header.is_picked() && setting.is_none()) {
        return None;
    }
    let (summary, setting) = match (setting, Xnack::for_gpus(&header.coverage.gpus)) {
        (Some("0"), Xnack::OnRequest | Xnack::OnByDefault) => {
            ("any managed memory stayed on the host", "HSA_XNACK=0")
        }
        // Most jobs leave it unset and use no managed memory, so a brief one is not told.
        (None, Xnack::OnRequest) if input.source.observed_ns >= LONG_ENOUGH_NS => (
            "if the job uses managed memory, that may have stayed on the host",
            "HSA_XNACK was not set at its start",
        ),
        _ => return None,
    };
    let is_still = input.finished.processes.iter().all(|totals| {
        totals.best_of(Sum::PageFaults, Sum::CountedPageFaults) == 0
            && totals.get(Sum::Migrations) <= totals.get(Sum::QueuePrefetches)
    });
    let is_proved = input
        .finished
        .completeness
        .why_incomplete(EventMask::MIGRATIONS | EventMask::PAGE_FAULTS)
        .is_none();
    if !is_still || !is_proved || input.lacks_vram() {
        return None;
    }
    let evidence = format!("{setting}, and the job had no page fault or migration of its own");
    Some(
        Match::new(XNACK_OFF, Info, summary)
            .owner(Owner::Job)
            .evidence([evidence])
            .advice(input.advice_for(&REPORTED)),
    )
}

fn events_lost(input: &InputView<'_>) -> Option<Match> {
    let completeness = &input.finished.completeness;
    if completeness.loss_items == 0 {
        return None;
    }
    let counted = (completeness.lost_events > 0)
        .then(|| format!("at least {} lost for certain", Count(completeness.lost_events, "event")));
    let found =
        Match::new(EVENTS_LOST, Info, "events may be missing, so some figures are lower bounds")
            .evidence([format!(
                "events may have been lost {}",
                Count(completeness.loss_items, "time")
            )])
            .evidence(counted);
    Some(found)
}
