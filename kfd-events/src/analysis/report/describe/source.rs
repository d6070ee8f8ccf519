//! Describes one input: what it is, and what it could not see.

use crate::analysis::report::figures::{Source, SourceCoverage, Timeline};
use crate::analysis::report::totals::finished::FinishedSummary;
use crate::analysis::report::totals::process::{ProcessTotals, Sum};
use crate::analysis::track::blind_spot::BlindSpot;
use crate::analysis::track::completeness::KindCoverage;
use crate::event::coverage::Processes;
use crate::event::gap::GapSubject;
use crate::event::kind::EventMask;
use crate::event::units::{BootTime, SECOND_NS};
use crate::event::words::{Bytes, Count, Nanos};
use crate::recording::header::Format;

pub(super) const TIMELINE_COLUMNS: usize = 60;
const SHORTEST_LOG_TIMELINE_NS: u64 = 60 * SECOND_NS;

pub(crate) fn describe(finished: &FinishedSummary) -> Source {
    let (header, completeness) = (finished.header(), &finished.completeness);
    let (start, end) = finished.observed.unwrap_or((BootTime::BOOT, BootTime::BOOT));
    let [stall_ns, loss_ns] =
        [&finished.timelines.stalled, &finished.timelines.lost].map(|buckets| {
            buckets.spread(start.as_nanos().into(), end.as_nanos().into(), TIMELINE_COLUMNS)
        });
    let [migrated_bytes, page_faults, device_events] =
        [&finished.timelines.migrated, &finished.timelines.faulted, &finished.timelines.troubled]
            .map(|buckets| buckets.columns(start, end, TIMELINE_COLUMNS));
    let blind_spots = completeness.blind_spots();
    let mut coverage = SourceCoverage {
        processes: if header.format == Format::RuntimeLog {
            Processes::Own
        } else {
            header.coverage.processes
        },
        kinds: EventMask::all().kinds().map(|kind| (kind, completeness.kind(kind))).collect(),
        unseen_children: blind_spots.contains(&BlindSpot::UnseenChildren),
        blind_spots,
        unfollowed: completeness.unfollowed.clone(),
        earlier_stalls: completeness.earlier_stalls.all_in_doubt().collect(),
        unrecorded: completeness.unrecorded.clone(),
        finished: completeness.ended && header.format == Format::Recording,
        losses: completeness.loss_items,
        malformed: completeness.malformed,
        unknown_lines: finished.log.unexplained.count,
        unknown_quotes: finished.log.unexplained.quotes.clone(),
        notes: Vec::new(),
    };
    coverage.notes = notes(finished, &coverage);
    Source {
        file: finished.file.clone(),
        format: header.format,
        host: header.host.clone().filter(|_| !finished.log.has_several_hosts()),
        has_several_hosts: finished.log.has_several_hosts(),
        is_worth_a_timeline: is_worth_a_timeline(finished),
        setup: super::setup::describe(finished),
        job: header.job.clone(),
        rank: header.rank,
        simulated: header.coverage.simulated,
        exit_status: completeness.exit_status,
        events: finished.events,
        start_unix_ns: finished.observed.and_then(|_| finished.wall_clock.unix_nanos(start)),
        observed_ns: finished.observed_ns(None, None),
        slept_ns: finished.slept_ns,
        coverage,
        timeline: Timeline { stall_ns, migrated_bytes, page_faults, device_events, loss_ns },
    }
}

fn notes(finished: &FinishedSummary, coverage: &SourceCoverage) -> Vec<String> {
    let (header, completeness) = (finished.header(), &finished.completeness);
    let list = |events: EventMask| events.to_string().replace(',', ", ");
    let mut notes = Vec::new();
    let mut note_if = |applies: bool, note: &str| notes.extend(applies.then(|| note.to_owned()));

    note_if(
        header.format == Format::RuntimeLog,
        "a runtime log does not mark retries, so stall time is a lower bound; it has no \
         pids, resets or throttling, and its sizes wrap at 4 GiB",
    );
    note_if(
        header.format == Format::KernelLines,
        "bare kernel lines do not say what was subscribed to or lost, so every figure is a lower bound",
    );
    note_if(
        header.format == Format::AmdSmi,
        "amd-smi does not say what it could not see or lost, so every figure is a lower bound",
    );
    let look_alikes = finished.incidents.look_alikes.values().sum();
    note_if(
        look_alikes > 0,
        &format!(
            "{} may be in another input too; nothing shows that the two are of one host and boot, so each copy is counted",
            Count(look_alikes, "incident")
        ),
    );
    note_if(finished.log.has_untimed_message, "messages without a time are left out of the window");
    // How dates were read matters only if the report shows one.
    let shows_a_date = finished.incidents.is_empty()
        || finished.incidents.listed().iter().any(|incident| incident.time > BootTime::BOOT);
    header
        .assumption
        .filter(|_| shows_a_date)
        .into_iter()
        .for_each(|assumption| note_if(true, assumption));
    note_if(
        finished.log.was_overrun,
        "the kernel overwrote lines of its log before they were read",
    );
    let (unlisted, unmatched) =
        (finished.incidents.unlisted(), finished.incidents.possible_duplicates().values().sum());
    note_if(
        unlisted > 0,
        &format!(
            "the counts and findings include {} that the list leaves out",
            Count(unlisted, "more incident")
        ),
    );
    note_if(
        unmatched > 0,
        &format!(
            "the GPUs' counts leave out {} that another input may have too, because there are too many to match",
            Count(unmatched, "incident")
        ),
    );

    // A job's error is an answer even in a journal that has nothing from the driver.
    let has_an_answer =
        |spot: &&BlindSpot| **spot == BlindSpot::NoDriverLine && !finished.incidents.is_empty();
    coverage
        .blind_spots
        .iter()
        .filter(|spot| needs_note(spot) && !has_an_answer(spot))
        .for_each(|spot| note_if(true, &spot.to_string()));
    let unread = |totals: &ProcessTotals| {
        totals.progress.as_ref().filter(|it| it.last.is_none())?.unreadable
    };
    if let Some(reason) = finished.processes.iter().find_map(unread) {
        note_if(true, &format!("whether a process's GPU work advanced is not known: {reason}"));
    }
    note_if(
        finished.slept_ns > 0,
        &format!(
            "the host slept for {}, which does not count as a stall",
            Nanos(finished.slept_ns)
        ),
    );
    let lossy: EventMask = coverage
        .kinds
        .iter()
        .filter(|(_, kind)| **kind == KindCoverage::Lossy)
        .map(|(kind, _)| kind.mask())
        .collect();
    // Lost evictions are a blind spot, which has a line of its own.
    let untold = match coverage.blind_spots.contains(&BlindSpot::EvictionsLost) {
        true => lossy - EventMask::QUEUES,
        false => lossy,
    };
    note_if(
        !untold.is_empty(),
        &format!("events may be missing, so their figures are lower bounds: {}", list(untold)),
    );
    let unasked = EventMask::KNOWN - header.coverage.events - lossy;
    note_if(
        header.format == Format::Recording && !unasked.is_empty(),
        &format!("not collected: {}", list(unasked)),
    );
    for gap in &header.coverage.gaps {
        let bears_on_figures = match gap.subject {
            GapSubject::Events(events) => {
                !EventMask::PROCESS.contains(events) && !gap.cause.hides_nothing()
            }
            GapSubject::Gpu => true,
            GapSubject::RealTime => completeness.loss_items > 0,
            GapSubject::ForbiddenGpu | GapSubject::OtherProcesses => false,
        };
        note_if(bears_on_figures, &gap.to_string());
    }
    note_if(
        finished.processes.iter().any(|totals| !totals.is_from_events()),
        "figures from counters are read once a second, and miss open stalls and brief processes",
    );
    note_if(
        finished.processes.iter().any(|totals| totals.get(Sum::UnreportedMigrations) > 0),
        "this input does not say whether a migration failed, so none counts as failed",
    );
    note_if(
        completeness.gpus_added > 0,
        &format!("{} appeared and went unwatched", Count(completeness.gpus_added, "GPU")),
    );
    note_if(
        completeness.unknown > 0,
        &format!("{} from a newer driver", Count(completeness.unknown, "unknown event")),
    );
    note_if(
        finished.rest.is_some(),
        "there were too many processes to list; the least affected are summed as one",
    );
    note_if(
        finished.completeness.forgot_stalls,
        "too many stalls were open at once to follow them all",
    );
    let unproved = finished
        .processes
        .iter()
        .map(ProcessTotals::bytes_both_ways)
        .map(|moved| moved.possible - moved.certain);
    let unproved = unproved.fold(0, u64::saturating_add);
    note_if(
        unproved > 0,
        &format!(
            "migrations asked for {} that may not all have moved, because the driver's counters were not read",
            Bytes(unproved)
        ),
    );
    note_if(
        finished.forgot_ranges,
        "there were too many ranges to follow, so round trips are lower bounds",
    );
    notes.extend(completeness.stack_gap.map(|gap| gap.to_string()));
    notes.extend(finished.remarks.iter().cloned());
    notes
}

/// The other blind spots have notes of their own, with more detail.
fn needs_note(spot: &&BlindSpot) -> bool {
    use BlindSpot::*;
    matches!(
        spot,
        EmptyWindow
            | ProcessNotSeen
            | LinesMissing
            | OtherProcesses
            | UnseenChildren
            | DescendantsRemain
            | ChildrenLeftOut
            | NoGpuUse
            | WorkloadNotSeen
            | UnknownWorkload
            | GpuNotSeen
            | NoDriverLine
            | CutShort
            | EarlierStall
    )
}

/// A log has a timeline to show only if several things happened, and not all at once.
fn is_worth_a_timeline(finished: &FinishedSummary) -> bool {
    if !finished.header().format.is_log() {
        return true;
    }
    let times = Vec::from_iter(finished.incidents.listed().iter().map(|incident| incident.time));
    let extent_ns =
        times.iter().max().zip(times.iter().min()).map(|(last, first)| last.nanos_since(*first));
    // The uptimes of several boots share no axis.
    let has_one_axis =
        finished.log.boots.len() <= 1 || finished.header().wall_clock_offset.is_some();
    extent_ns >= Some(SHORTEST_LOG_TIMELINE_NS) && has_one_axis
}
