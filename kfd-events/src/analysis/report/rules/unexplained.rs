//! The finding for stalls whose cause is not known: how to learn it, and what to try for each candidate.

use super::causes::{find_if, fullest_vram};
use super::matches::{Match, PROVE_THE_CAUSE};
use super::problems::Advice;
use super::views::ProcessView;
use crate::analysis::report::figures::{CauseReport, Confidence};
use crate::analysis::track::causes::blame::CauseBasis;
use crate::event::cause::{Cause, StackGap};
use crate::recording::header::Format;

pub(super) const ID: &str = "stalls";

/// Whether this finding is for a part to which no cause's own rule applies.
pub(super) fn applies(part: &CauseReport) -> bool {
    !matches!(part.cause, Cause::VmFault | Cause::Suspend)
}

pub(super) fn find(process: &ProcessView<'_>, part: &CauseReport) -> Match {
    let found = Match::for_cause(ID);
    if (part.cause, part.basis) == (Cause::Unknown, CauseBasis::Stack) {
        return found.remedy(
            "see what that task was doing; if it is the kernel's own work, send these frames to \
             the amdgpu developers",
        );
    }
    let mut steps = vec![match process.input.finished.completeness.stack_gap {
        Some(StackGap::Lost) => {
            "run it again, and give the watcher a CPU of its own so that it keeps up".into()
        }
        Some(_) => {
            format!("allow the kernel probe, as the coverage says; then {PROVE_THE_CAUSE}")
        }
        None => PROVE_THE_CAUSE.into(),
    }];
    let mut found = found
        .evidence([why_unexplained(process, part)])
        .evidence(fullest_vram(process).filter(|_| process.totals.causes.has_unexplained_ttm()));

    let suppose = |&cause| find_if(process, part, cause).map(move |theirs| (cause, theirs));
    let mut supposed = Vec::from_iter(part.candidates.iter().flat_map(suppose));
    // A closer rule rests on more than the cause's name does, so its step is the one to try first.
    supposed.sort_by_key(|(_, theirs)| theirs.closer_cause.is_none());
    for (cause, theirs) in supposed {
        let words = theirs.closer_cause.unwrap_or(cause.meaning());
        let step = theirs.narrowest_step().map(|step| format!("if it is {words}, {step}"));
        steps.extend(step.filter(|step| !steps.contains(step)));
        let news = Vec::from_iter(
            theirs.evidence.into_iter().filter(|line| !found.evidence.contains(line)),
        );
        found = found.evidence(news);
    }
    found.advice(Some(Advice { steps, conditional: None, confidence: Confidence::Experiment }))
}

fn why_unexplained(process: &ProcessView<'_>, part: &CauseReport) -> String {
    let has_stacks = process.report.causes.iter().any(|part| part.basis == CauseBasis::Stack);
    if !part.candidates.is_empty() {
        // The steps name each candidate.
        return "nothing shows the cause".into();
    }
    let why = if process.input.finished.completeness.stack_gap == Some(StackGap::Lost) {
        "the kernel's stacks were lost"
    } else if has_stacks || part.cause != Cause::Unknown {
        "nothing that could be seen points to one cause"
    } else if process.input.source.format == Format::Recording {
        "the cause is not known, because the recording has no stacks and no memory counters"
    } else {
        "the cause is not known, because the input has no stacks and no memory counters"
    };
    why.into()
}
