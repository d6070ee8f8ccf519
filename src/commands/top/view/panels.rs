//! What is below the table: the GPUs, the recent incidents, and the selected process's findings.

use std::cmp::Reverse;

use kfd_events::analysis::{Confidence, Finding, Report, Severity};
use kfd_events::internal::process_title;
use kfd_events::render::{Count, Nanos};
use kfd_events::{Gpu, Text};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::fit::{cut, wrap};
use super::status::{self, moment};
use super::table::in_report;
use crate::commands::top::board::Snapshot;
use crate::commands::top::board::process::{Row, State};

fn heading(title: &str, width: usize) -> Line<'static> {
    let title = cut(title, width.saturating_sub(4));
    let rule = "─".repeat(width.saturating_sub(Span::raw(&title).width() + 3));
    Line::from(vec!["─ ".dim(), title.bold(), format!(" {rule}").dim()])
}

/// Each device with trouble has a line, and the others share one.
pub fn gpus(report: &Report, snapshot: &Snapshot, width: usize) -> Vec<Line<'static>> {
    let listed = &snapshot.header.coverage.gpus;
    let (mut lines, mut troubled) = (vec![heading("GPUs", width)], Vec::new());
    for gpu in report.gpus.iter().filter(|gpu| gpu.resets + gpu.vm_faults + gpu.throttles > 0) {
        let known = listed.iter().find(|known| Some(known.pci) == gpu.pci);
        let name = [
            known.map(|known| known.index.to_string()),
            gpu.pci.map(|pci| pci.to_string()).or(gpu.gpu_id.map(|id| format!("id {id}"))),
            known.and_then(model),
        ];
        let counts =
            [(gpu.resets, "reset"), (gpu.vm_faults, "VM fault"), (gpu.throttles, "throttle")];
        let counts = counts
            .into_iter()
            .filter(|count| count.0 > 0)
            .map(|(count, noun)| Count(count, noun).to_string());
        let words = format!(
            "GPU {}: {}",
            Vec::from_iter(name.into_iter().flatten()).join(" "),
            Vec::from_iter(counts).join(", ")
        );
        lines.push(Line::raw(cut(&words, width)).red());
        troubled.push(gpu.pci);
    }
    let quiet: Vec<&Gpu> = listed.iter().filter(|gpu| !troubled.contains(&Some(gpu.pci))).collect();
    let indexes = Vec::from_iter(quiet.iter().map(|gpu| gpu.index.to_string())).join(", ");
    let mut models: Vec<String> = quiet.iter().copied().filter_map(model).collect();
    models.dedup();
    let name = match quiet[..] {
        [] if lines.len() > 1 => return lines,
        [] => return Vec::new(),
        [only] => format!("GPU {indexes} {}", only.pci),
        _ if quiet.len() <= 8 => format!("GPUs {indexes}"),
        _ => format!("{} GPUs", quiet.len()),
    };
    models.insert(0, name);
    lines.extend(wrap(&format!("{}: no incident seen", models.join(" ")), width, Style::new()));
    lines
}

fn model(gpu: &Gpu) -> Option<String> {
    gpu.gfx.as_ref().map(|gfx| Text::new(gfx).to_string())
}

/// The times and the words of incidents and long stalls, the latest first.
fn latest_incidents(report: &Report, snapshot: &Snapshot) -> impl Iterator<Item = String> {
    let of_devices = report.incidents.iter().map(|incident| {
        let device = incident.pci.map(|pci| format!("{pci} ")).unwrap_or_default();
        (incident.time_ns, format!("{device}{}", incident.detail))
    });
    let of_stalls = snapshot.long_stalls.iter().map(|(stall, name)| {
        let who = [name.as_ref().map(Text::to_string), stall.pid.map(|pid| format!("(pid {pid})"))];
        let who = Vec::from_iter(who.into_iter().flatten()).join(" ");
        let length = Nanos(stall.certain_until.as_nanos().saturating_sub(stall.start.as_nanos()));
        let so_far = if stall.is_ongoing() { " so far" } else { "" };
        let who = if who.is_empty() { "a process" } else { &who };
        (Some(stall.start), format!("{who} stopped for {length}{so_far}"))
    });
    let mut all: Vec<_> = of_devices.rev().take(100).chain(of_stalls).collect();
    all.sort_by_key(|(time, _)| Reverse(*time));
    all.into_iter().map(|(time, words)| match time {
        Some(time) => format!("{} {words}", moment(snapshot, time)),
        None => words,
    })
}

pub fn incidents(report: &Report, snapshot: &Snapshot, width: usize) -> Vec<Line<'static>> {
    let mut lines = vec![heading("Recent incidents", width)];
    lines.extend(
        latest_incidents(report, snapshot).take(16).map(|words| Line::raw(cut(&words, width))),
    );
    lines.extend((lines.len() == 1).then(|| Line::raw("None seen.").dim()));
    lines
}

fn title(report: &Report, row: &Row) -> String {
    let named = match row.id.pid() {
        Some(pid) => process_title(row.name.as_ref(), row.rank, Some(pid), None),
        None => {
            in_report(report, row.id).next().map_or("a process".into(), |process| process.title())
        }
    };
    let state = match row.state {
        State::Stopped(nanos) => Some(format!("stopped for {}", Nanos(nanos))),
        State::MaybeStopped => Some("may be stopped".into()),
        State::NoProgress(nanos) => Some(format!("no progress for {}", Nanos(nanos))),
        State::Unknown if row.progress.is_none() => {
            Some("may have been stopped since before the watch".into())
        }
        _ => None,
    };
    Vec::from_iter([Some(named), row.workload.title(), state].into_iter().flatten()).join(", ")
}

/// What its queues hold while its work waits, or why they cannot be read.
fn queues(row: &Row) -> impl Iterator<Item = String> {
    let progress = row.progress.iter().filter(|_| row.state != State::Exited);
    progress.flat_map(|progress| {
        let unread =
            progress.unreadable.map(|reason| format!("Its queues cannot be read: {reason}"));
        unread.into_iter().chain(progress.queues.iter().map(|queue| format!("Queue: {queue}")))
    })
}

/// The findings on a row's process, or `Err` with the reason why there are none to show.
fn findings_of<'a>(
    report: &'a Report,
    row: Option<&Row>,
) -> Result<Vec<&'a Finding>, &'static str> {
    let found =
        report.findings.iter().filter(|finding| row.is_none_or(|row| finding.pid == row.id.pid()));
    let found: Vec<&Finding> = found.collect();
    let Some(row) = row else { return Ok(found) };
    let owners: Vec<_> = in_report(report, row.id).collect();
    let is_another =
        |name: &Option<Text>| name.is_some() && row.name.is_some() && *name != row.name;
    match owners[..] {
        _ if found.is_empty() => Err("No finding so far."),
        [] => Ok(found),
        [only] if !is_another(&only.name) => Ok(found),
        _ => Err("Several processes have had this pid. `kfd-watch report` tells them apart."),
    }
}

fn summary(finding: &Finding, width: usize) -> Vec<Line<'static>> {
    let style = match finding.severity {
        Severity::Critical => Style::new().red(),
        Severity::Warning => Style::new().yellow(),
        _ => Style::new(),
    };
    wrap(&finding.summary, width, style)
}

fn remedy(finding: &Finding, width: usize) -> Vec<Line<'static>> {
    let lead = if finding.confidence == Some(Confidence::Confirmed) {
        "Try (confirmed by a report)"
    } else {
        "Try (an experiment)"
    };
    finding
        .remedy
        .iter()
        .flat_map(|remedy| wrap(&format!("{lead}: {remedy}"), width, Style::new().green()))
        .collect()
}

/// The worst finding on the selected process, or on the GPUs if there is no process.
pub fn finding(report: &Report, row: Option<&Row>, width: usize) -> Vec<Line<'static>> {
    let mut lines = vec![heading(&row.map_or("Finding".into(), |row| title(report, row)), width)];
    lines.extend(
        row.into_iter().flat_map(queues).take(1).map(|words| Line::raw(cut(&words, width))),
    );
    match findings_of(report, row).as_deref() {
        Ok(all @ [first, ..]) => {
            // A stall that was merely caught in passing has no remedy, and must not hide its cause.
            let calls_for_action =
                |one: &&&Finding| one.remedy.is_some() || one.severity == Severity::Critical;
            let worst = all.iter().find(calls_for_action).unwrap_or(first);
            lines.extend([summary(worst, width), remedy(worst, width)].concat());
        }
        Ok([]) => return Vec::new(),
        Err(reason) => lines.extend(wrap(reason, width, Style::new().dim())),
    }
    lines
}

/// All that the other panels have to cut short.
pub fn details(
    report: &Report,
    snapshot: &Snapshot,
    row: Option<&Row>,
    width: usize,
) -> Vec<Line<'static>> {
    let plain = |words: &str| wrap(words, width, Style::new());
    let in_full = |finding: &Finding| {
        let evidence = finding.evidence.iter().flat_map(|evidence| plain(&format!("- {evidence}")));
        [summary(finding, width), evidence.collect(), remedy(finding, width)].concat()
    };
    let (mut lines, mut shown) = (Vec::new(), Vec::new());
    if let Some(row) = row {
        lines.push(heading(&title(report, row), width));
        lines.extend(
            row.workload.cgroup.iter().flat_map(|path| plain(&format!("Control group {path}"))),
        );
        lines.extend(queues(row).flat_map(|words| plain(&words)));
        match findings_of(report, Some(row)) {
            Ok(findings) => shown = findings,
            Err(reason) => lines.extend(plain(reason)),
        }
        lines.extend(shown.iter().copied().flat_map(in_full));
    }
    let others = report.findings.iter().filter(|finding| !shown.contains(finding)).take(16);
    let notes = report
        .sources
        .iter()
        .flat_map(|source| &source.coverage.notes)
        .map(|note| Text::new(note).to_string());
    let sections: [(&str, Vec<Line>); 3] = [
        ("Other findings", others.flat_map(in_full).collect()),
        ("Incidents", latest_incidents(report, snapshot).flat_map(|words| plain(&words)).collect()),
        (
            "What cannot be seen",
            status::warnings(report, snapshot)
                .into_iter()
                .chain(notes)
                .flat_map(|words| plain(&words))
                .collect(),
        ),
    ];
    for (title, section) in sections.into_iter().filter(|(_, section)| !section.is_empty()) {
        lines.push(heading(title, width));
        lines.extend(section);
    }
    lines.extend(gpus(report, snapshot, width));
    lines
}
