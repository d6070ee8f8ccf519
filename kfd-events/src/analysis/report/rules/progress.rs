//! What the looks at a job's queues add to a report. A long kernel and a collective that waits for a peer
//! look like a hang, so these words say only what was seen.

use super::matches::Match;
use super::views::{InputView, ProcessView};
use crate::analysis::odd_ones::odd_ones;
use crate::analysis::report::figures::Severity::{Info, Warning};
use crate::analysis::report::figures::{Finding, JobReport, WorkerReport, process_title};
use crate::analysis::report::totals::episodes::EpisodeGroup;
use crate::analysis::report::totals::progress::{NOTABLE_WAIT_NS, Wait};
use crate::event::progress::{NO_PROGRESS_NS, QueueHead, WorkState};
use crate::event::words::{Count, Nanos};

const ID: &str = "no_progress";

const MAX_NAMED: usize = 3;

/// The wait that matters most, of those for which no stall accounts.
pub(super) fn unexplained_wait<'a>(process: &ProcessView<'a>) -> Option<&'a Wait> {
    let is_long = |wait: &&Wait| {
        wait.nanos() >= if wait.has_ended { NO_PROGRESS_NS } else { NOTABLE_WAIT_NS }
    };
    let waits = process.totals.progress.as_ref()?.waits.iter().filter(is_long);
    waits
        .filter(|wait| stopped_ns(process, wait) <= wait.nanos() / 2)
        .max_by_key(|wait| (!wait.has_ended, wait.nanos()))
}

/// The most of its certain stall time that can lie in a wait.
fn stopped_ns(process: &ProcessView<'_>, wait: &Wait) -> u64 {
    process.totals.when_stalled.most_between(wait.since, wait.until).min(process.stopped_ns())
}

pub(super) fn no_progress(process: &ProcessView<'_>) -> Option<Match> {
    let wait = unexplained_wait(process).filter(|wait| wait.nanos() >= NO_PROGRESS_NS)?;
    let (title, took) = (process.report.title(), Nanos(wait.nanos()));
    let ending = if wait.has_ended { "it then went on" } else { "it was not seen to go on" };
    let summary = format!("the GPU work of {title} did not advance for {took}, and {ending}");
    let uncertain_ns = process.report.stalls.possible_ns.map(|it| it - process.stopped_ns());
    let is_ruled_out = wait.is_on_run_list || uncertain_ns.is_some_and(|it| it < wait.nanos() / 2);
    let of_the_driver = match is_ruled_out {
        true => "no stop by the driver accounts for that",
        false => "the driver may have stopped it unseen",
    };
    let look_alikes =
        "a long kernel looks the same, and so does a collective that waits for a peer";
    let queues =
        wait.queues.iter().map(|queue| format!("{}: {queue}", gpu_title(process.input, queue)));
    let found = Match::new(ID, if wait.has_ended { Info } else { Warning }, summary)
        .evidence(queues)
        .evidence([of_the_driver.into(), look_alikes.into()]);
    let pid = process.report.pid.map_or("PID".into(), |pid| pid.to_string());
    Some(found.remedy_if(
        !wait.has_ended,
        format!("if that is a collective, look on each host for the rank that has not reached it:\n$ kfd-watch inspect\n\
         otherwise see where the kernel is:\n$ rocgdb -p {pid}"),
))
}

/// A stop that began before the watch raises no event, and only the driver's run list shows it.
pub(super) fn stopped_earlier(process: &ProcessView<'_>) -> Option<Match> {
    let last = process.totals.progress.as_ref()?.last.as_ref()?;
    let is_unseen = last.state == WorkState::Stopped
        && process.totals.unclosed.is_none()
        && process.stopped_ns() == 0;
    let summary =
        format!("{} has been stopped since before the watch began", process.report.title());
    let found = Match::new("open_stall", Warning, summary)
        .evidence(["its queues are not on the driver's run list".into()])
        .remedy("look for a VM fault or a reset, and then restart the process:\n$ sudo dmesg | kfd-watch report -");
    is_unseen.then_some(found)
}

fn gpu_title(input: &InputView<'_>, queue: &QueueHead) -> String {
    let gpu = input.finished.header().coverage.gpus.iter().find(|gpu| gpu.id == queue.gpu_id);
    gpu.map_or(format!("GPU id {}", queue.gpu_id), |gpu| format!("GPU {}", gpu.pci))
}

/// What was at the head of the queues when a group's first episode began.
pub(super) fn heads_at(input: &InputView<'_>, group: &EpisodeGroup) -> Vec<String> {
    let Some(episode) = group.examples.first() else { return Vec::new() };
    let of_process = |process: ProcessView<'_>| {
        let (_, queues) =
            process.totals.progress.as_ref()?.at_incidents.iter().find(|(time, queues)| {
                episode.first_incidents.iter().any(|incident| {
                    (incident.time..=incident.last_time).contains(time)
                        && incident.pid.is_none_or(|pid| Some(pid) == process.report.pid)
                        && queues
                            .iter()
                            .any(|queue| incident.gpu.is_none_or(|gpu| gpu == queue.gpu_id))
                })
            })?;
        let heads = Vec::from_iter(queues.iter().filter_map(QueueHead::words).take(MAX_NAMED));
        let queues = if heads.len() == 1 { "a queue" } else { "the queues" };
        Some(format!(
            "at that moment, {queues} of {} waited at {}",
            process.report.title(),
            heads.join("; ")
        ))
    };
    input.process_views().filter_map(of_process).take(MAX_NAMED).collect()
}

/// Tells each finding about a lack of progress which workers of its job stood out.
pub(crate) fn point_out_odd_workers(job: &JobReport, findings: &mut [Finding]) {
    let signatures = Vec::from_iter(job.workers.iter().map(|worker| worker.signature.clone()));
    let odd = odd_ones(&signatures);
    let others = Count((signatures.iter().flatten().count() - odd.len()) as u64, "other worker");
    let describe = |worker: &WorkerReport| {
        let title = process_title(worker.name.as_ref(), worker.rank, worker.pid, None);
        let state = match worker.signature.as_ref()?.state {
            WorkState::NoProgress => "its work was waiting at another kernel",
            WorkState::Idle => "its queues were empty",
            WorkState::Stopped => "the driver had stopped it",
            _ => "its work was advancing",
        };
        Some(format!("{title} differs from the {others}: when it was last seen, {state}"))
    };
    let lines = Vec::from_iter(
        odd.iter().take(MAX_NAMED).filter_map(|&place| describe(&job.workers[place])),
    );
    for finding in findings.iter_mut().filter(|it| it.id == ID && it.severity > Info) {
        finding.evidence.splice(..0, lines.iter().cloned());
    }
}
