//! The last section: what the inputs could and could not see.

use std::collections::HashMap;

use super::page::{Page, tags, with_commas};
use crate::analysis::report::Report;
use crate::analysis::report::figures::Source;
use crate::analysis::track::blind_spot::BlindSpot;
use crate::analysis::track::completeness::KindCoverage;
use crate::event::coverage::Processes;
use crate::event::kind::EventKind;
use crate::event::text::Text;
use crate::event::words::Count;
use crate::render::tone::Tone;

/// How many notes fit on one screen.
const NOTES: usize = 6;
const QUOTES: usize = 5;

pub(super) fn write_coverage(page: &mut Page<'_>) {
    let notes = notes(page.report);
    if !notes.is_empty() {
        page.blank_line();
        page.line(page.paint(Tone::Strong, "coverage"));
        page.list(&notes, NOTES, "note", |page, note| page.line(format_args!("  {note}")));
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

/// A note that several inputs share is given once.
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
        for note in complete_kinds(source).iter().chain(&unknown).chain(&source.coverage.notes) {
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
    use BlindSpot::*;
    use EventKind::*;
    let groups: [(&str, &[EventKind]); 6] = [
        ("evictions", &[QueueEviction, QueueRestore]),
        ("migrations", &[MigrateStart, MigrateEnd]),
        ("page faults", &[PageFaultStart, PageFaultEnd]),
        ("VM faults", &[VmFault]),
        ("resets", &[GpuPreReset, GpuPostReset]),
        ("throttling", &[ThermalThrottle]),
    ];
    let is_complete =
        |kind: &EventKind| source.coverage.kinds.get(kind) == Some(&KindCoverage::Complete);
    let complete =
        with_commas(groups.map(|(name, kinds)| kinds.iter().all(is_complete).then(|| name.into())));
    let is_blind = |spot: &BlindSpot| source.coverage.blind_spots.contains(spot);
    let whose = match source.coverage.processes {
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
    };
    let extent = if is_blind(&Unfinished) { ", as far as the recording goes" } else { "" };
    (!complete.is_empty()).then(|| format!("complete for {whose}{extent}: {complete}"))
}
