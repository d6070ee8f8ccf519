//! The section about one process.

use super::page::{Page, count_of, count_then, with_commas};
use crate::analysis::report::Report;
use crate::analysis::report::figures::{
    Basis, Bounce, CauseReport, IncidentReport, LongStall, Migrations, PageFaults, ProcessReport,
};
use crate::analysis::report::totals::progress::NOTABLE_WAIT_NS;
use crate::analysis::track::span::Ending;
use crate::event::cause::Cause;
use crate::event::progress::QueueHead;
use crate::event::text::Text;
use crate::event::words::{Bytes, ErrorNumber, Nanos, Share};
use crate::render::bytes::{is_exact, moved_to};
use crate::render::times::Times;
use crate::render::tone::Tone;

/// Whether a process gets a section. One that only faulted does if that says whose job it was.
pub(super) fn is_shown(process: &ProcessReport, report: &Report) -> bool {
    let is_its = |one: &IncidentReport| (one.source, one.pid) == (process.source, process.pid);
    has_figures(process)
        || (process.workload.title().is_some() && report.incidents.iter().any(is_its))
}

fn has_figures(process: &ProcessReport) -> bool {
    let ProcessReport { stalls, page_faults, migrations, .. } = process;
    let counts = [
        stalls.count,
        stalls.open,
        stalls.left_by_reset,
        stalls.unpaired,
        page_faults.count,
        migrations.count,
    ];
    process.basis == Basis::Counters
        || notable_wait(process).is_some()
        || stalls.possible_ns.unwrap_or(0).max(stalls.stopped_ns) > 0
        || counts.iter().flatten().any(|&count| count > 0)
}

pub(super) fn write_process(page: &mut Page<'_>, process: &ProcessReport) {
    let basis = if process.basis == Basis::Counters { ", from counters" } else { "" };
    let before = page.text.len();
    page.blank_line();
    page.line(
        page.paint(Tone::Strong, format!("{}{}{basis}", page.tag(process.source), process.title())),
    );
    let after_title = page.text.len();
    page.row("workload", &with_commas(process.workload.phrases(usize::MAX).map(Some)));
    write_stalls(page, process);
    if !page.has_told(process.source, &[&process.title(), "did not advance"]) {
        page.row("no progress", &notable_wait(process).unwrap_or_default());
    }
    write_page_faults(page, &process.page_faults);
    write_migrations(page, &process.migrations);
    write_bounces(page, process);
    if page.text.len() == after_title {
        page.text.truncate(before);
    }
}

fn notable_wait(process: &ProcessReport) -> Option<String> {
    let progress =
        process.progress.as_ref().filter(|it| it.longest_no_progress_ns >= NOTABLE_WAIT_NS)?;
    let head = progress.queues.iter().find_map(QueueHead::words).map(|head| format!("at {head}"));
    Some(with_commas([
        Some(format!("for {} without a break", Nanos(progress.longest_no_progress_ns))),
        head,
    ]))
}

/// The share of the process's own time, which can be a small part of a long watch.
fn share(page: &Page<'_>, process: &ProcessReport) -> String {
    let ProcessReport { stalls, observed_ns, .. } = process;
    if *observed_ns == 0 || process.is_sum {
        return String::new();
    }
    let share = Share(stalls.stopped_ns, *observed_ns);
    match *observed_ns < page.report.sources[process.source].observed_ns / 10 * 9 {
        true => format!(" ({share} of its {})", Nanos(*observed_ns)),
        false => format!(" ({share})"),
    }
}

fn write_stalls(page: &mut Page<'_>, process: &ProcessReport) {
    let (stalls, title) = (&process.stalls, process.title());
    let time = Nanos(stalls.stopped_ns).to_string();
    let is_told =
        stalls.stopped_ns > 0 && page.has_told(process.source, &[&title, "stopped", &time]);
    let has_time = !is_told && (stalls.stopped_ns > 0 || process.basis == Basis::Counters);
    let has_slept = page.report.sources[process.source].slept_ns > 0;
    let cut_short = if has_slept { "cut short by sleep or loss" } else { "cut short by loss" };
    let open = stalls.open_ns.zip(stalls.open).filter(|open| open.1 > 0);
    let open =
        open.map(|(nanos, _)| Nanos(nanos).to_string()).filter(|open| !is_told || *open != time);
    let has_times =
        has_time || stalls.notably_possible_ns().is_some() || stalls.count.unwrap_or(0) == 0;
    let stopped = with_commas([
        has_time.then(|| format!("{}{time}{}", stalls.at_least(), share(page, process))),
        stalls.notably_possible_ns().map(|possible| format!("possibly up to {}", Nanos(possible))),
        if has_times {
            count_of(stalls.count, "stall")
        } else {
            stalls.count.map(|it| it.to_string())
        },
        count_of(stalls.retries, "retry"),
        open.map(|open| format!("one open for {open}")),
        count_then(stalls.interrupted, cut_short),
        count_then(stalls.left_by_reset, "left open by a reset").filter(|_| !is_told),
        count_of(stalls.unpaired, "unpaired restore"),
    ]);
    page.row(if has_times { "stopped" } else { "stalls" }, &stopped);

    let mut triggers: Vec<_> = stalls.stopped_ns_by_trigger.iter().collect();
    triggers.sort_by_key(|(_, nanos)| std::cmp::Reverse(**nanos));
    match triggers[..] {
        [_] if is_told => {}
        [(only, _)] => page.row("trigger", only),
        _ => {
            let parts =
                triggers.iter().map(|(name, nanos)| Some(format!("{name} {}", Nanos(**nanos))));
            page.row("by trigger", &with_commas(parts));
        }
    }
    let is_new = |part: &CauseReport| {
        !part.is_unexplained()
            && !page.has_told(process.source, &[&title, &part.reason().to_string()])
    };
    match &process.causes[..] {
        [only] if is_told && matches!(only.cause, Cause::VmFault | Cause::Suspend) => {}
        all if !all.iter().any(is_new) => {}
        [only] => page.row("cause", &only.reason().to_string()),
        all => page.row("cause", &with_commas(all.iter().map(|part| Some(part.to_string())))),
    }
    match &stalls.longest[..] {
        [only] if only.duration_ns == stalls.stopped_ns => {
            page.row("stopped at", &page.times.start_of_stall(only))
        }
        all => {
            let longest = all.iter().take(page.room_for(3));
            page.row(
                "longest",
                &with_commas(longest.map(|stall| Some(long_stall(stall, page.times)))),
            );
        }
    }
}

fn write_page_faults(page: &mut Page<'_>, page_faults: &PageFaults) {
    let latency =
        |name: &str, nanos: Option<u64>| nanos.map(|nanos| format!("{name} {}", Nanos(nanos)));
    let faults = with_commas([
        page_faults.count.filter(|&count| count > 0).map(|count| count.to_string()),
        latency("p50", page_faults.p50_ns),
        latency("p99", page_faults.p99_ns),
        latency("max", page_faults.max_ns),
        count_then(page_faults.unpaired, "unpaired"),
    ]);
    page.row("page faults", &faults);
}

fn write_migrations(page: &mut Page<'_>, migrations: &Migrations) {
    let has_moved_nothing = migrations.count > migrations.failed
        && (migrations.bytes_to_gpu, migrations.bytes_to_system) == (Some(0), Some(0));
    let moved = |place: &str, certain: Option<u64>, possible: Option<u64>, rate: Option<u64>| {
        let bound = if is_exact(certain?, possible?) { "" } else { "up to " };
        let rate = rate.map(|rate| format!(" at {bound}{}/s", Bytes(rate))).unwrap_or_default();
        Some(moved_to(place, certain?, possible?)? + &rate)
    };
    let moved = with_commas([
        migrations.count.filter(|&count| count > 0).map(|count| count.to_string()),
        moved(
            "GPU",
            migrations.certain_bytes_to_gpu,
            migrations.bytes_to_gpu,
            migrations.bandwidth_to_gpu,
        ),
        moved(
            "system",
            migrations.certain_bytes_to_system,
            migrations.bytes_to_system,
            migrations.bandwidth_to_system,
        ),
        has_moved_nothing.then(|| "which moved no page".into()),
        count_then(migrations.unpaired, "unpaired"),
    ]);
    page.row("migrations", &moved);
    let failures = migrations.failed_by_errno.iter();
    page.row(
        "failed",
        &with_commas(
            failures.map(|(&errno, count)| Some(format!("{count} with {}", ErrorNumber(errno)))),
        ),
    );
}

fn write_bounces(page: &mut Page<'_>, process: &ProcessReport) {
    let is_new = |bounce: &&Bounce| {
        !page.has_told(
            process.source,
            &[&format!("{:#x}: {} round", bounce.address, bounce.round_trips)],
        )
    };
    for bounce in Vec::from_iter(process.ping_pong.iter().filter(is_new).take(page.room_for(2))) {
        let name = bounce.name.as_ref().map(|name| format!("\"{}\"", Text::new(name)));
        let range = format!("{} at {:#x}", Bytes(bounce.size_bytes), bounce.address);
        page.row(
            "bounces",
            &with_commas([name, Some(range), count_of(Some(bounce.round_trips), "round trip")]),
        );
    }
}

fn long_stall(stall: &LongStall, times: &Times) -> String {
    let state = if stall.ending == Ending::Open { " (open)" } else { "" };
    format!("{} at {}{state}", Nanos(stall.duration_ns), times.start_of_stall(stall))
}
