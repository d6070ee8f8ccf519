//! The last section: what the inputs could and could not see.

use std::collections::{BTreeSet, HashMap};

use super::page::{Page, tags, with_commas};
use super::sections::input_line;
use crate::analysis::report::Report;
use crate::analysis::report::figures::Source;
use crate::analysis::track::blind_spot::BlindSpot;
use crate::analysis::track::completeness::KindCoverage;
use crate::event::coverage::Processes;
use crate::event::kind::EventKind;
use crate::event::text::Text;
use crate::event::words::{Count, Nanos};
use crate::render::cautions::needs_caution;
use crate::render::tone::Tone;

/// How many notes fit on one screen.
const NOTES: usize = 6;
const QUOTES: usize = 5;

const INPUTS: usize = 5;

pub(super) fn write_coverage(page: &mut Page<'_>) {
    page.blank_line();
    page.line(page.paint(Tone::Strong, "coverage"));
    page.list(&page.report.sources, INPUTS, "input", |page, source| {
        page.line(format_args!("  {}", input_line(source, page.times)))
    });
    page.list(&notes(page.report), NOTES, "note", |page, note| page.line(format_args!("  {note}")));
}

/// The whole coverage of an all-clear, in one line.
pub(super) fn what_was_checked(page: &Page<'_>) -> String {
    let sources = &page.report.sources;
    let (logs, recordings): (Vec<_>, Vec<_>) =
        sources.iter().partition(|source| source.format.is_log());
    let whose = BTreeSet::from_iter(recordings.iter().filter_map(|source| whose_events(source)));
    let of_recordings = recordings.iter().map(|source| source.observed_ns).max().map(|longest| {
        let inputs = match recordings[..] {
            [only] => only
                .host
                .as_ref()
                .map(|host| format!(" on {}", Text::new(host)))
                .unwrap_or_default(),
            _ => format!(" in {}", Count(recordings.len() as u64, "input")),
        };
        let whose = Vec::from_iter(whose).join(" or ");
        format!("{} of {whose}{inputs} for {}", Nanos(longest), complete_groups(&recordings))
    });
    let of_logs = match logs[..] {
        [] => None,
        [only] => Some(input_line(only, page.times)),
        _ => Some(Count(logs.len() as u64, "log").to_string()),
    };
    let what = Vec::from_iter(of_recordings.into_iter().chain(of_logs)).join(", and ");
    let left = BTreeSet::from_iter(sources.iter().flat_map(|source| &source.coverage.notes)).len();
    match left {
        0 => format!("Checked {what}."),
        _ => format!("Checked {what} ({}{}).", Count(left as u64, "note"), page.hint()),
    }
}

/// The first few lines of the logs that no rule accounts for, each with its input.
pub(crate) fn unknown_lines(report: &Report) -> Vec<String> {
    let tagged = report.sources.iter().zip(tags(&report.sources));
    let quotes = tagged.flat_map(|(source, tag)| {
        source.coverage.unknown_quotes.iter().map(move |quote| format!("{tag}{quote}"))
    });
    quotes.take(QUOTES).collect()
}

/// A note that several inputs share is given once, and one that a caution or the verdict has is left out.
pub(crate) fn notes(report: &Report) -> Vec<String> {
    let sources = &report.sources;
    let mut notes: Vec<(String, Vec<usize>)> = Vec::new();
    let mut places = HashMap::new();
    for (index, source) in sources.iter().enumerate() {
        // Without a verdict, these lines are quoted at the top.
        let unknown =
            source.coverage.unknown_quotes.first().filter(|_| report.why_unknown.is_none()).map(
                |first| {
                    format!(
                        "no rule explains {} of trouble, such as: {}",
                        Count(source.coverage.unknown_lines, "other line"),
                        first.to_string_lossy()
                    )
                },
            );
        let cautions = source.coverage.blind_spots.iter().filter(|&&spot| needs_caution(spot));
        let told =
            Vec::from_iter(cautions.map(ToString::to_string).chain(report.why_unknown.clone()));
        let own = source.coverage.notes.iter().filter(|note| !told.contains(note));
        for note in complete_kinds(source).iter().chain(&unknown).chain(own) {
            let place = *places.entry(note.clone()).or_insert(notes.len());
            if place == notes.len() {
                notes.push((note.clone(), Vec::new()));
            }
            notes[place].1.push(index);
        }
    }
    let tags = tags(sources);
    let tagged = |(note, inputs): (String, Vec<usize>)| {
        let tag = match inputs[..] {
            _ if inputs.len() == sources.len() => String::new(),
            [only] => tags[only].clone(),
            _ => format!("[{} inputs] ", inputs.len()),
        };
        format!("{tag}{}", Text::new(note))
    };
    notes.into_iter().map(tagged).collect()
}

fn complete_kinds(source: &Source) -> Option<String> {
    let (whose, complete) = (whose_events(source)?, complete_groups(&[source]));
    let is_unfinished = source.coverage.blind_spots.contains(&BlindSpot::Unfinished);
    let extent = if is_unfinished { ", as far as the recording goes" } else { "" };
    (!complete.is_empty()).then(|| format!("complete for {whose}{extent}: {complete}"))
}

/// The kinds of which each of these inputs has every event.
fn complete_groups(sources: &[&Source]) -> String {
    use EventKind::*;
    let groups: [(&str, &[EventKind]); 6] = [
        ("evictions", &[QueueEviction, QueueRestore]),
        ("migrations", &[MigrateStart, MigrateEnd]),
        ("page faults", &[PageFaultStart, PageFaultEnd]),
        ("VM faults", &[VmFault]),
        ("resets", &[GpuPreReset, GpuPostReset]),
        ("throttling", &[ThermalThrottle]),
    ];
    let is_complete = |kind: &EventKind| {
        sources
            .iter()
            .all(|source| source.coverage.kinds.get(kind) == Some(&KindCoverage::Complete))
    };
    with_commas(groups.map(|(name, kinds)| kinds.iter().all(is_complete).then(|| name.into())))
}

fn whose_events(source: &Source) -> Option<&'static str> {
    use BlindSpot::*;
    let is_blind = |spot: &BlindSpot| source.coverage.blind_spots.contains(spot);
    Some(match source.coverage.processes {
        _ if [EmptyWindow, ProcessNotSeen, BlindSpot::WorkloadNotSeen, NoGpuUse, LinesMissing]
            .iter()
            .any(is_blind) =>
        {
            return None;
        }
        Processes::All => "all processes",
        Processes::Command if is_blind(&UnseenChildren) => "the processes that could be followed",
        Processes::Command if is_blind(&ChildrenLeftOut) => "the command's own process",
        Processes::Command if is_blind(&DescendantsRemain) => {
            "the watched processes, until the command ended"
        }
        Processes::Command => "the watched processes",
        Processes::Own => "the recording process alone",
        _ => return None,
    })
}
