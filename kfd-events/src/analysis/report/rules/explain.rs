//! Turns the causes of a process that was held up into findings.

use super::matches::Match;
use super::views::ProcessView;
use super::{causes, unexplained};
use crate::analysis::report::figures::{CauseReport, Finding};
use crate::analysis::track::causes::blame::CauseBasis;
use crate::event::cause::Cause;
use crate::event::codes::EvictionTrigger;
use crate::event::text::Text;
use crate::event::words::{Count, Nanos, Share};

/// A cause gets a finding if it took this part of the stall time, or more.
const SMALLEST_PART: u64 = 10;
/// The first finding's sentence names this many causes.
const NAMED: usize = 3;
const SHOWN_CALLERS: usize = 8;

/// The stalls of a reset have rules of their own.
pub(super) fn applies(process: &ProcessView<'_>) -> bool {
    process.is_held_up() && !process.is_mostly(&[EvictionTrigger::Suspend])
}

/// One finding for each cause that matters, the most costly first. `is_time_told` says that a graver finding
/// already has the whole time stopped.
pub(super) fn find(process: &ProcessView<'_>, is_time_told: bool) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    if !applies(process) {
        return findings;
    }
    for (place, part) in process.report.causes.iter().enumerate() {
        // A few stalls with no cause are no news beside a cause that is known.
        let smallest = if part.blame.is_unexplained() { 3 } else { SMALLEST_PART };
        if place > 0 && part.stopped_ns < process.report.stalls.stopped_ns / smallest {
            continue;
        }
        if let Some(found) = causes::find(process, part)
            .or_else(|| unexplained::applies(part).then(|| unexplained::find(process, part)))
            && findings.iter().all(|earlier| earlier.id != found.id)
        {
            let is_first = findings.is_empty();
            let summary = sentence(process, part, is_first, is_time_told);
            let found = Match {
                summary,
                pid: process.report.pid,
                ..explain(process, part, found, is_first)
            };
            findings.push(found.into_finding(part.stopped_ns));
        }
    }
    findings
}

fn explain(
    process: &ProcessView<'_>,
    part: &CauseReport,
    mut found: Match,
    is_first: bool,
) -> Match {
    let mut evidence = Vec::from_iter(main_trigger(process).filter(|_| is_first));
    evidence.extend(stack(part));
    evidence.extend(callers(part));
    evidence.append(&mut found.evidence);
    evidence.extend(process.report.candidates.iter().filter_map(|candidate| {
        let (pid, counted) = (candidate.pid?, Nanos(candidate.counted_ns?));
        Some(format!("the driver's counter says that pid {pid} was stopped {counted}"))
    }));
    let needs_proof = match part.cause {
        Cause::Unknown => found.closer_cause.is_some(),
        _ => part.blame.is_guess(),
    };
    // The finding for stalls with no known cause starts with that step.
    Match { evidence, needs_proof: needs_proof && found.id != unexplained::ID, ..found }
}

/// Puts the cost in front of the causes.
fn sentence(
    process: &ProcessView<'_>,
    part: &CauseReport,
    is_first: bool,
    is_time_told: bool,
) -> String {
    let (stalls, title) = (&process.report.stalls, process.report.title());
    if !is_first {
        return format!("{title} was also stopped {part}");
    }
    let (stopped, observed) = (stalls.stopped_ns, process.report.observed_ns);
    let cost = format!(
        "{title} was stopped {}{} of {} ({})",
        stalls.at_least(),
        Nanos(stopped),
        Nanos(observed),
        Share(stopped, observed)
    );
    match &process.report.causes[..] {
        [only] if is_time_told => format!("{title} was stopped {}", only.reason()),
        [only] if only.is_unexplained() => cost,
        [only] => format!("{cost}, {}", only.reason()),
        all => {
            format!(
                "{cost}: {}",
                Vec::from_iter(all.iter().take(NAMED).map(ToString::to_string)).join(", ")
            )
        }
    }
}

fn main_trigger(process: &ProcessView<'_>) -> Option<String> {
    let (&trigger, &nanos) =
        process.totals.certain_by_trigger.iter().max_by_key(|(_, nanos)| **nanos)?;
    let stalls: u64 = process.report.causes.iter().map(|part| part.stalls).sum();
    let which = match nanos >= process.stopped_ns() {
        true if stalls == 1 => "the stall".into(),
        true => "each stall".into(),
        false => format!("for {} of that time, the stall", Share(nanos, process.stopped_ns())),
    };
    Some(format!("{which} began when {}", opening(trigger?)?))
}

/// What happened at the start of a stall, with the driver's word for it.
pub(super) fn opening(trigger: EvictionTrigger) -> Option<&'static str> {
    use EvictionTrigger::*;
    Some(match trigger {
        Svm => "the host changed memory that the GPU was using (SVM)",
        Userptr => "the host changed memory that the GPU was using (userptr)",
        Ttm => "the driver needed the process's buffers (TTM)",
        Suspend => "a GPU was reset or suspended",
        CriuCheckpoint => "CRIU took a checkpoint",
        CriuRestore => "CRIU restored a checkpoint",
        Unknown(_) => return None,
    })
}

fn callers(part: &CauseReport) -> Option<String> {
    let frames =
        Vec::from_iter(part.callers.iter().take(SHOWN_CALLERS).map(|it| Text::new(it).to_string()));
    let more = if part.callers.len() > SHOWN_CALLERS { " < ..." } else { "" };
    Some(format!(
        "the job's most common stack, in thread \"{}\": {}{more}",
        part.thread.as_ref()?,
        frames.join(" < ")
    ))
}

/// The stack that proves a cause.
fn stack(part: &CauseReport) -> Option<String> {
    let frames = Vec::from_iter(part.frames.iter().map(|frame| Text::new(frame).to_string()));
    let stalls = Count(part.stalls, "stall");
    (part.basis == CauseBasis::Stack).then(|| match frames.is_empty() {
        true => format!("a probe in the kernel saw the start of {stalls}"),
        false => format!(
            "the kernel's most common stack, at the start of {stalls}: {}",
            frames.join(" < ")
        ),
    })
}
