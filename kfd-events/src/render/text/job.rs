//! The section about a job of many workers.

use std::collections::HashSet;

use super::page::{Page, with_commas};
use super::sections::bars;
use crate::analysis::report::figures::{JobReport, WorkerReport};
use crate::event::words::{Count, Nanos, Share};
use crate::render::tone::Tone;

/// How many workers' strips fit on one screen.
const WORKERS: usize = 16;

fn process_title(worker: &WorkerReport) -> Option<String> {
    let pid = worker.pid?;
    Some(worker.name.as_ref().map_or(format!("pid {pid}"), |name| format!("{name} (pid {pid})")))
}

/// Names a worker by its rank if that is its alone, and otherwise by its process too.
pub(crate) fn titles(job: &JobReport) -> impl Fn(&WorkerReport) -> String {
    let mut ranks = HashSet::new();
    let has_own_ranks = job.workers.iter().all(|one| one.rank.is_some_and(|n| ranks.insert(n)));
    let has_one_input = job.workers.iter().all(|one| one.source == job.workers[0].source);
    move |worker| {
        let rank = worker
            .rank
            .filter(|_| has_own_ranks || !has_one_input)
            .map(|rank| format!("rank {rank}"));
        with_commas([rank, process_title(worker).filter(|_| !has_own_ranks)])
    }
}

/// The certain time, and the possible if that is more.
fn stall_time(certain: u64, possible: Option<u64>) -> String {
    match possible {
        None => format!("at least {}", Nanos(certain)),
        Some(most) if Nanos(most).to_string() != Nanos(certain).to_string() => {
            format!("{} to {}", Nanos(certain), Nanos(most))
        }
        Some(_) => Nanos(certain).to_string(),
    }
}

/// Like [`stall_time`], but "at least 0 s" is put more plainly.
pub(crate) fn stall_time_or_unknown(certain: u64, possible: Option<u64>) -> String {
    if (certain, possible) == (0, None) { "unknown".into() } else { stall_time(certain, possible) }
}

pub(crate) fn headline(job: &JobReport) -> String {
    let (workers, observed) = (Count(job.worker_count, "worker"), Nanos(job.observed_ns));
    let time = stall_time(job.any_stopped_ns, job.any_possible_ns);
    let verdict = match (job.any_stopped_ns, job.any_possible_ns) {
        (0, Some(0)) => format!("none was stopped in {observed}"),
        (0, None) => format!("no stall was seen in {observed}, but not everything could be seen"),
        (0, Some(most)) => {
            format!("one may have been stopped for up to {} of {observed}", Nanos(most))
        }
        _ => format!(
            "one or more were stopped for {time} of {observed} ({})",
            Share(job.any_stopped_ns, job.observed_ns)
        ),
    };
    format!("job of {workers}: {verdict}")
}

pub(super) fn write_job(page: &mut Page<'_>, job: &JobReport) {
    page.blank_line();
    page.line(page.paint(Tone::Strong, headline(job)));
    // All strips have one scale, so that a higher bar is a longer stall in any row.
    let highest = job.workers.iter().flat_map(|one| &one.stall_ns).copied().max().unwrap_or(0);
    if highest > 0 {
        let (title, mut workers) = (titles(job), Vec::from_iter(&job.workers));
        if workers.len() <= page.room_for(WORKERS) {
            workers.sort_by_key(|worker| (worker.rank, worker.pid));
        }
        let shown = workers.iter().take(page.room_for(WORKERS));
        let width = shown.map(|worker| title(worker).chars().count()).max().unwrap_or(0);
        page.list(&workers, WORKERS, "worker", |page, worker| {
            let (title, strip) = (title(worker), bars(&worker.stall_ns, highest));
            let time = stall_time_or_unknown(worker.stopped_ns, worker.possible_ns);
            page.line(format_args!("  {title:<width$} {strip} {time}"));
        });
    }
    page.blank_line();
}
