//! What ends a run or holds it up for long. A run that did either proves no cure, whatever its rates.

use std::collections::BTreeSet;

use super::chance::Effect::{self, Better, Same, Unproved, Worse};
use super::chance::{FEWEST, Judgement};
use super::run::Run;
use crate::analysis::report::figures::Severity;
use crate::analysis::track::incidents::incident::IncidentCounts;
use crate::event::kind::EventMask;
use crate::event::log::incident_kind::IncidentKind;
use crate::event::units::SECOND_NS;
use crate::event::words::Nanos;

pub(super) const CRASHES: EventMask = EventMask::VM_FAULT.union(EventMask::GPU_PRE_RESET);

const HARMLESS: [IncidentKind; 2] = [IncidentKind::Throttle, IncidentKind::CorrectedErrors];

/// Crashes count as separate occasions if they lie in different parts of a run, of this many.
const PARTS: i128 = 8;

/// A stall is a new freeze if it lasts a second, and this many times as long as any of the other run's.
const FREEZE_RATIO: u64 = 3;

/// SIGINT and SIGTERM, with which people end a server that they have measured.
const STOPPED_ON_PURPOSE: [u8; 2] = [130, 143];

fn incident_counts(run: &Run) -> IncidentCounts {
    let mut by_kind = IncidentCounts::default();
    for (kind, count) in run.report.gpus.iter().flat_map(|gpu| gpu.incidents) {
        by_kind[kind] += if HARMLESS.contains(&kind) { 0 } else { count };
    }
    by_kind
}

fn critical_sources(run: &Run) -> impl Iterator<Item = usize> {
    let critical =
        run.report.findings.iter().filter(|finding| finding.severity == Severity::Critical);
    critical.map(|finding| finding.source)
}

/// One crash can show as a fault, a timeout and a reset, or as a finding alone.
pub(super) fn crash_count(run: &Run) -> u64 {
    let most = incident_counts(run).into_values().max().filter(|&most| most > 0);
    most.unwrap_or_else(|| critical_sources(run).count() as u64)
}

/// One cause can bring a string of crashes, so only those that lie far apart are evidence each.
fn occasions(run: &Run) -> u64 {
    let execution = |source: usize| run.report.conditions[source].execution;
    let crashes = run
        .report
        .incidents
        .iter()
        .filter(|one| HARMLESS.iter().all(|kind| kind.name() != one.kind));
    let parts = crashes.filter_map(|incident| {
        let source = &run.report.sources[incident.source];
        let since_start = i128::from(incident.unix_ns?) - i128::from(source.start_unix_ns?);
        Some((
            execution(incident.source),
            (since_start * PARTS).checked_div(source.observed_ns.into())?,
        ))
    });
    let executions = BTreeSet::from_iter(critical_sources(run).map(execution));
    BTreeSet::from_iter(parts).len().max(executions.len()) as u64
}

/// `None` if both runs crashed equally often.
pub(super) fn weigh_crashes(runs: &[Run; 2]) -> Option<Judgement> {
    let counts = runs.each_ref().map(crash_count);
    let words = format!("crashes and hangs went from {} to {}", counts[0], counts[1]);
    let has_more = |side: usize| {
        let (many, few) = (&runs[side], &runs[1 - side]);
        counts[1 - side] == 0 && occasions(many) >= FEWEST && few.seconds() >= 0.8 * many.seconds()
    };
    match counts {
        [before, after] if before == after => None,
        _ if has_more(0) => Some((Better, words)),
        _ if has_more(1) => Some((Worse, words)),
        _ => Some((
            Unproved,
            format!("{words}, which is too few to tell; give a folder with several runs of each"),
        )),
    }
}

/// Why a verdict cannot stand, if something went wrong in a run that speaks against it.
pub(super) fn objection(runs: &[Run; 2], verdict: Effect) -> Option<String> {
    match verdict {
        Better => crash(runs, true).or_else(|| failure(runs, true)).or_else(|| freeze(runs, 1)),
        Same => (crash(runs, false).or_else(|| failure(runs, false)))
            .or_else(|| freeze(runs, 1))
            .or_else(|| freeze(runs, 0)),
        Worse | Unproved => None,
    }
}

/// Unless `counts_old` is set, only a kind of crash that has become more frequent counts.
fn crash(runs: &[Run; 2], counts_old: bool) -> Option<String> {
    let [before, after] = runs.each_ref().map(incident_counts);
    let is_new = after.iter().any(|(kind, count)| *count > before[kind]);
    let worst = runs[1].report.findings.first().map(|finding| format!(": {}", finding.summary));
    (is_new || (counts_old && crash_count(&runs[1]) > 0))
        .then(|| format!("the run after crashed or hung{}", worst.unwrap_or_default()))
}

/// Unless `counts_old` is set, a status that both runs have does not count.
fn failure(runs: &[Run; 2], counts_old: bool) -> Option<String> {
    let [before, after] = runs.each_ref().map(|run| {
        BTreeSet::from_iter(run.report.sources.iter().filter_map(|source| source.exit_status))
    });
    let is_excused = |status: &u8| {
        *status == 0
            || (before.contains(status) && (!counts_old || STOPPED_ON_PURPOSE.contains(status)))
    };
    let status = after.iter().find(|status| !is_excused(status))?;
    Some(format!(
        "the command failed with status {status} in the run after, so it may not have got as far"
    ))
}

fn freeze(runs: &[Run; 2], side: usize) -> Option<String> {
    let [own, other] = [side, 1 - side].map(|side| runs[side].longest_stall_ns());
    (own >= SECOND_NS && own / FREEZE_RATIO >= other).then(|| {
        let others = match (other, runs[1 - side].label) {
            (0, label) => format!("there was none {label}"),
            (_, label) => format!("the longest {label} took {}", Nanos(other)),
        };
        format!("one stall lasted {} in the run {}, and {others}", Nanos(own), runs[side].label)
    })
}
