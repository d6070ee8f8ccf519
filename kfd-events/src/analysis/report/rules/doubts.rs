//! Why an input that gives no warning has still not earned an all-clear.

use super::progress::unexplained_wait;
use super::views::InputView;
use crate::analysis::report::figures::Finding;
use crate::analysis::track::blind_spot::BlindSpot;
use crate::analysis::track::completeness::{IncompleteReason, KindCoverage};
use crate::event::kind::EventMask;
use crate::event::words::Count;

/// These findings are too weak to be warnings, but speak against all being well.
const HINTS: [&str; 3] = ["oom_kill", "restore_worker_busy", "open_stall"];

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Doubt {
    UnknownLines(u64),
    /// What was asked about is not in the input.
    Missing(BlindSpot),
    Unreadable(u64),
    Incomplete(Option<IncompleteReason>),
    PossibleStalls,
    NoProgress,
    Hint,
}

pub(super) fn find(input: &InputView<'_>, findings: &[Finding]) -> Option<Doubt> {
    use BlindSpot::{EmptyWindow, GpuNotSeen, NoDriverLine, ProcessNotSeen, WorkloadNotSeen};
    let (finished, coverage) = (input.finished, &input.source.coverage);
    let (header, log) = (finished.header(), &finished.log);
    let is_log = header.format.is_log();
    let is_missing = |spot: &&BlindSpot| {
        matches!(spot, EmptyWindow | ProcessNotSeen | WorkloadNotSeen | GpuNotSeen | NoDriverLine)
    };
    let is_blind = input.source.has_blind_spot();
    let mut kinds = (EventMask::QUEUES | EventMask::VM_FAULT | EventMask::RESETS)
        .kinds()
        .map(|kind| (kind, finished.completeness.kind(kind)));
    let lacking = kinds.find(|(_, coverage)| {
        !is_log && matches!(coverage, KindCoverage::Lossy | KindCoverage::NotCollected)
    });
    let leaves_out_lines =
        log.was_overrun || log.has_untimed_message || (is_log && header.omits_messages);
    let may_have_stalled = input.process_views().any(|process| {
        process.report.stalls.possible_ns > Some(process.stopped_ns()) && !process.is_in_the_clear()
    });
    let unreadable = coverage.malformed + finished.completeness.unknown;

    let doubts = [
        coverage.blind_spots.iter().find(is_missing).map(|&spot| Doubt::Missing(spot)),
        (coverage.unknown_lines > 0).then_some(Doubt::UnknownLines(coverage.unknown_lines)),
        (is_log && unreadable > 0).then_some(Doubt::Unreadable(unreadable)),
        (is_blind || leaves_out_lines || unreadable > 0).then_some(Doubt::Incomplete(None)),
        may_have_stalled.then_some(Doubt::PossibleStalls),
        input
            .process_views()
            .any(|process| unexplained_wait(&process).is_some_and(|wait| !wait.has_ended))
            .then_some(Doubt::NoProgress),
        lacking.map(|(kind, coverage)| {
            Doubt::Incomplete(Some(IncompleteReason::Kind(kind, coverage)))
        }),
        findings.iter().any(|finding| HINTS.contains(&finding.id)).then_some(Doubt::Hint),
    ];
    doubts.into_iter().flatten().next()
}

impl Doubt {
    /// One sentence for the doubts of all inputs, or `None` if there are inputs and none leaves any.
    pub(crate) fn describe(of_inputs: &[Option<Self>]) -> Option<String> {
        let doubts = || of_inputs.iter().flatten();
        let unknown_lines: u64 = doubts()
            .map(|doubt| if let Self::UnknownLines(count) = doubt { *count } else { 0 })
            .sum();
        Some(match doubts().next() {
            None if of_inputs.is_empty() => "there was no input".into(),
            None => return None,
            _ if unknown_lines > 0 => {
                let (looks, them) =
                    if unknown_lines == 1 { ("looks", "it") } else { ("look", "them") };
                format!(
                    "{} {looks} like trouble with a GPU, and no rule explains {them}",
                    Count(unknown_lines, "line")
                )
            }
            Some(first @ Self::Missing(spot))
                if of_inputs.iter().all(|doubt| doubt.as_ref() == Some(first)) =>
            {
                spot.to_string()
            }
            Some(Self::Unreadable(count)) => {
                format!(
                    "{} from the driver could not be read; cut off what stands before them, and try again",
                    Count(*count, "message")
                )
            }
            Some(Self::Incomplete(Some(reason))) => {
                format!("nothing that was seen calls for action, but {reason}")
            }
            Some(Self::PossibleStalls) => {
                "a process may have been stopped for long enough to matter".into()
            }
            Some(Self::NoProgress) => {
                "a process's GPU work had stopped advancing when it was last seen".into()
            }
            Some(Self::Hint) => "there is a hint of trouble, but no proof".into(),
            Some(_) => {
                "nothing that was seen calls for action, but not everything could be seen".into()
            }
        })
    }
}
