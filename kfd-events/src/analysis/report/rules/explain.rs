//! Turns the causes of a process that was held up into findings.

use super::matches::{Match, PROVE_THE_CAUSE};
use super::views::ProcessView;
use super::{causes, unexplained};
use crate::analysis::report::figures::{CauseReport, Finding};
use crate::analysis::track::causes::blame::CauseBasis;
use crate::event::cause::Cause;
use crate::event::codes::EvictionTrigger;
use crate::event::text::Text;
use crate::event::words::{Count, Nanos};

/// A cause gets a finding if it took this part of the stall time, or more.
const SMALLEST_PART: u64 = 10;
/// The first finding's sentence names this many causes.
const NAMED: usize = 3;
const SHOWN_CALLERS: usize = 8;

/// One finding for each cause that matters, the most costly first.
pub(super) fn find(process: &ProcessView<'_>) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    // The stalls of a reset have rules of their own.
    if !process.is_held_up() || process.is_mostly(&[EvictionTrigger::Suspend]) {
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
            findings.push(
                explain(process, part, found, findings.is_empty()).into_finding(part.stopped_ns),
            );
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
    let is_guess = match part.cause {
        Cause::Unknown => found.closer_cause.is_some(),
        _ => part.blame.is_guess(),
    };
    if is_guess {
        evidence.push(format!("this is inferred; {}", PROVE_THE_CAUSE));
    }
    let summary = sentence(process, part, found.closer_cause, is_first);
    (found.summary, found.evidence, found.pid) = (summary, evidence, process.report.pid);
    found
}

/// Puts the cost in front of the causes.
fn sentence(
    process: &ProcessView<'_>,
    part: &CauseReport,
    words: Option<&str>,
    is_first: bool,
) -> String {
    let (stalls, title) = (&process.report.stalls, process.report.title());
    let reason = |other: &CauseReport| match words.filter(|_| other == part) {
        Some(words) if other.cause == Cause::Unknown || other.blame.is_guess() => {
            format!("most likely by {words}")
        }
        Some(words) => format!("{}, which points to {words}", other.reason()),
        None => other.reason().to_string(),
    };
    let with_time = |other: &CauseReport| format!("{} {}", Nanos(other.stopped_ns), reason(other));
    if !is_first {
        return format!("{title} was also stopped {}", with_time(part));
    }
    let at_least = if stalls.lower_bound { "at least " } else { "" };
    let (stopped, observed) = (Nanos(stalls.stopped_ns), Nanos(process.report.observed_ns));
    let cost = format!("{title} was stopped {at_least}{stopped} of {observed}");
    match &process.report.causes[..] {
        [only] if only.blame.is_unexplained() && words.is_none() => cost,
        [only] => format!("{cost}, {}", reason(only)),
        all => {
            format!("{cost}: {}", Vec::from_iter(all.iter().take(NAMED).map(with_time)).join(", "))
        }
    }
}

fn main_trigger(process: &ProcessView<'_>) -> Option<String> {
    let (trigger, nanos) =
        process.totals.certain_by_trigger.iter().max_by_key(|(_, nanos)| **nanos)?;
    let percent = *nanos as f64 * 100.0 / process.report.stalls.stopped_ns as f64;
    Some(format!(
        "{percent:.0} % of that time began with: {}",
        trigger.filter(|trigger| !matches!(trigger, EvictionTrigger::Unknown(_)))?.meaning()
    ))
}

fn callers(part: &CauseReport) -> Option<String> {
    let frames =
        Vec::from_iter(part.callers.iter().take(SHOWN_CALLERS).map(|it| Text::new(it).to_string()));
    let more = if part.callers.len() > SHOWN_CALLERS { " < ..." } else { "" };
    Some(format!(
        "its own calls, most often in thread \"{}\": {}{more}",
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
            "the kernel's stack at the start of {stalls}, most often: {}",
            frames.join(" < ")
        ),
    })
}
