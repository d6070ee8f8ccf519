//! A report as one screen of text, worst first.

use std::fmt::{Display, Write};

use kfd_events::analysis::{
    Basis, Confidence, Ending, Finding, GpuReport, KindCoverage, LongStall, ProcessReport,
    RegionReport, Report, Severity, Source,
};
use kfd_events::for_kfd_watch::{Bytes, Count, ErrorNumber, Nanos};
use kfd_events::{EventKind, Processes, Text};

use crate::terminal::clock::{self, Clock};
use crate::terminal::style::{Style, Tone};

/// How many of each part fit on one screen.
const FINDINGS: usize = 4;
const PROCESSES: usize = 3;
const ROWS: usize = 5;
const NOTES: usize = 6;

/// A few lines for the end of `watch`.
pub fn brief(report: &Report) -> Vec<String> {
    let sources = report.sources.iter().map(|source| {
        format!("{} in {}", Count(source.events, "event"), Nanos(source.observed_ns))
    });
    let findings =
        report.findings.iter().take(FINDINGS).map(|finding| format!("  {}", finding.summary));
    sources.chain(findings).collect()
}

pub fn full(report: &Report, style: Style, shows_all: bool) -> String {
    let mut page = Page { text: String::new(), report, style, shows_all };
    page.each(&report.sources, ROWS, "input", Page::heading);
    page.gap();
    if report.findings.is_empty() {
        page.line("Nothing that was seen calls for action.");
    }
    page.each(&report.findings, FINDINGS, "finding", Page::finding);
    let active: Vec<&ProcessReport> =
        report.processes.iter().filter(|process| has_figures(process)).collect();
    page.each(&active, PROCESSES, "process", |page, process| page.process(process));
    page.gap();
    let troubled: Vec<&GpuReport> = report
        .gpus
        .iter()
        .filter(|gpu| gpu.raw_throttles + gpu.raw_vm_faults + gpu.raw_resets > 0)
        .collect();
    page.each(&troubled, ROWS, "GPU", |page, gpu| page.gpu(gpu));
    page.each(&report.regions, ROWS, "region", Page::region);
    let timelines = if shows_all { report.sources.len() } else { 1 };
    (0..report.sources.len()).take(timelines).for_each(|source| page.timeline(source));
    page.gap();
    page.coverage();
    page.text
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
        || stalls.stopped_ns > 0
        || counts.iter().flatten().any(|&count| count > 0)
}

/// `count noun`, unless there are none.
fn some(count: Option<u64>, noun: &str) -> Option<String> {
    count.filter(|&count| count > 0).map(|count| Count(count, noun).to_string())
}

/// `count words`, unless there are none.
fn some_of_them(count: Option<u64>, words: &str) -> Option<String> {
    count.filter(|&count| count > 0).map(|count| format!("{count} {words}"))
}

fn listed(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

struct Page<'a> {
    text: String,
    report: &'a Report,
    style: Style,
    shows_all: bool,
}

impl Page<'_> {
    fn line(&mut self, line: impl Display) {
        let _ = writeln!(self.text, "{line}");
    }

    fn gap(&mut self) {
        if !self.text.ends_with("\n\n") {
            self.line("");
        }
    }

    fn row(&mut self, label: &str, value: &str) {
        if !value.is_empty() {
            self.line(format_args!("  {label:<12} {value}"));
        }
    }

    fn each<T>(&mut self, parts: &[T], room: usize, noun: &str, show: impl Fn(&mut Self, &T)) {
        let shown = if self.shows_all { parts.len() } else { parts.len().min(room) };
        parts[..shown].iter().for_each(|part| show(self, part));
        if shown < parts.len() {
            let more = format!("({} more; see --all)", Count((parts.len() - shown) as u64, noun));
            self.line(self.style.paint(Tone::Faint, more));
        }
    }

    /// Says which input, where there are several.
    fn tag(&self, source: usize) -> String {
        let (sources, own) = (&self.report.sources, &self.report.sources[source]);
        match own.rank {
            _ if sources.len() == 1 => String::new(),
            Some(rank) if sources.iter().filter(|other| other.rank == own.rank).count() == 1 => {
                format!("[rank {rank}] ")
            }
            _ => format!("[{}] ", Text::new(own.file.as_deref().unwrap_or("live"))),
        }
    }

    fn heading(&mut self, source: &Source) {
        let text = |label: &str, value: &Option<String>| {
            value.as_ref().map(|value| format!("{label}{}", Text::new(value)))
        };
        let rank = source.rank.map(|rank| format!("rank {rank}"));
        let name = listed([
            text("", &source.file),
            text("host ", &source.host),
            text("job ", &source.job),
            rank,
        ]);
        let from = source
            .start_unix_ns
            .map(|nanos| format!(" from {}", Clock::local_with_date().format(nanos)));
        let line = format!(
            "{name}: {} in {}{}{}",
            Count(source.events, "event"),
            Nanos(source.observed_ns),
            from.unwrap_or_default(),
            if source.simulated { " (simulated)" } else { "" }
        );
        self.line(self.style.paint(Tone::Strong, line));
    }

    fn finding(&mut self, finding: &Finding) {
        let label = match finding.severity {
            Severity::Critical => self.style.paint(Tone::Bad, "critical"),
            Severity::Warning => self.style.paint(Tone::Wary, "warning"),
            _ => self.style.paint(Tone::Cool, "info"),
        };
        self.line(format_args!("{label:<8}  {}{}", self.tag(finding.source), finding.summary));
        for evidence in &finding.evidence {
            self.line(format_args!("          - {evidence}"));
        }
        if let Some(remedy) = &finding.remedy {
            let is_confirmed = finding.confidence == Some(Confidence::Confirmed);
            let lead =
                if is_confirmed { "try (confirmed by a report):" } else { "try (an experiment):" };
            self.line(format_args!("          {} {remedy}", self.style.paint(Tone::Good, lead)));
        }
    }

    fn process(&mut self, process: &ProcessReport) {
        let ProcessReport { stalls, page_faults, migrations, .. } = process;
        let basis = if process.basis == Basis::Counters { ", from counters" } else { "" };
        self.gap();
        self.line(self.style.paint(
            Tone::Strong,
            format!("{}{}{basis}", self.tag(process.source), process.title()),
        ));

        let percent = |part: f64| format!("{:.1} %", 100.0 * part);
        let stopped = (stalls.stopped_ns > 0 || process.basis == Basis::Counters).then(|| {
            let share =
                stalls.share.map(|share| format!(" ({})", percent(share))).unwrap_or_default();
            format!(
                "{}{}{share}",
                if stalls.lower_bound { "at least " } else { "" },
                Nanos(stalls.stopped_ns)
            )
        });
        let open = stalls.open_ns.zip(stalls.open).filter(|open| open.1 > 0);
        let stopped = listed([
            stopped,
            some(stalls.count, "stall"),
            some(stalls.retries, "retry"),
            open.map(|(nanos, _)| format!("one open for {}", Nanos(nanos))),
            some_of_them(stalls.interrupted, "cut short by loss"),
            some_of_them(stalls.left_by_exit, "left open by exit"),
            some_of_them(stalls.left_by_reset, "left open by a reset"),
            some(stalls.unpaired, "unpaired restore"),
        ]);
        self.row("stopped", &stopped);
        let mut triggers: Vec<_> = stalls.stopped_ns_by_trigger.iter().collect();
        triggers.sort_by_key(|(_, nanos)| std::cmp::Reverse(**nanos));
        self.row(
            "by trigger",
            &listed(
                triggers.iter().map(|(name, nanos)| Some(format!("{name} {}", Nanos(**nanos)))),
            ),
        );
        let longest = stalls.longest.iter().take(if self.shows_all { usize::MAX } else { 3 });
        self.row("longest", &listed(longest.map(|stall| Some(long_stall(stall)))));

        let latency =
            |name: &str, nanos: Option<u64>| nanos.map(|nanos| format!("{name} {}", Nanos(nanos)));
        let faults = listed([
            page_faults.count.filter(|&count| count > 0).map(|count| count.to_string()),
            latency("p50", page_faults.p50_ns),
            latency("p99", page_faults.p99_ns),
            latency("max", page_faults.max_ns),
            some_of_them(page_faults.unpaired, "unpaired"),
        ]);
        self.row("page faults", &faults);

        let moved = |bytes: Option<u64>, place: &str, rate: Option<u64>| {
            let rate = rate.map(|rate| format!(" at {}/s", Bytes(rate))).unwrap_or_default();
            bytes
                .filter(|&bytes| bytes > 0)
                .map(|bytes| format!("{} to {place}{rate}", Bytes(bytes)))
        };
        let moved = listed([
            migrations.count.filter(|&count| count > 0).map(|count| count.to_string()),
            moved(migrations.bytes_to_gpu, "GPU", migrations.bandwidth_to_gpu),
            moved(migrations.bytes_to_system, "system", migrations.bandwidth_to_system),
            some_of_them(migrations.unpaired, "unpaired"),
        ]);
        self.row("migrations", &moved);
        let failures = migrations.failed_by_errno.iter();
        self.row(
            "failed",
            &listed(
                failures
                    .map(|(&errno, count)| Some(format!("{count} with {}", ErrorNumber(errno)))),
            ),
        );
        for bounce in process.ping_pong.iter().take(if self.shows_all { usize::MAX } else { 2 }) {
            let name = bounce.name.as_ref().map(|name| format!("\"{}\"", Text::new(name)));
            let range = format!("{} at {:#x}", Bytes(bounce.size_bytes), bounce.address);
            self.row(
                "bounces",
                &listed([name, Some(range), some(Some(bounce.round_trips), "round trip")]),
            );
        }
    }

    fn gpu(&mut self, gpu: &GpuReport) {
        let name = match (gpu.pci, gpu.gpu_id) {
            (Some(pci), _) => format!("GPU {pci}"),
            (None, Some(id)) => format!("GPU id {id}"),
            (None, None) => "GPU (not named)".into(),
        };
        let counted = |merged: u64, raw: u64, noun: &str| {
            let reports =
                if raw == merged { String::new() } else { format!(" ({})", Count(raw, "report")) };
            (raw > 0).then(|| format!("{}{reports}", Count(merged, noun)))
        };
        let counts = listed([
            counted(gpu.resets, gpu.raw_resets, "reset"),
            counted(gpu.vm_faults, gpu.raw_vm_faults, "VM fault"),
            counted(gpu.throttles, gpu.raw_throttles, "throttle"),
        ]);
        self.line(format_args!(
            "{}{}: {counts}",
            self.tag(gpu.source),
            self.style.paint(Tone::Strong, name)
        ));
    }

    fn region(&mut self, region: &RegionReport) {
        let figures = listed([
            Some(format!("{} in {}", Nanos(region.total_ns), Count(region.count, "run"))),
            Some(format!("stopped {}", Nanos(region.stall_ns))),
            some(Some(region.page_faults), "page fault"),
            (region.bytes_to_gpu > 0).then(|| format!("{} to GPU", Bytes(region.bytes_to_gpu))),
            (region.bytes_to_system > 0)
                .then(|| format!("{} to system", Bytes(region.bytes_to_system))),
            (!region.complete).then(|| "incomplete".into()),
        ]);
        let name =
            self.style.paint(Tone::Strong, format!("region \"{}\"", Text::new(&region.name)));
        self.line(format_args!("{}{name}: {figures}", self.tag(region.source)));
    }

    fn timeline(&mut self, index: usize) {
        let Source { timeline, observed_ns, .. } = &self.report.sources[index];
        let strips = [
            ("stopped", &timeline.stall_ns),
            ("migrations", &timeline.migrated_bytes),
            ("page faults", &timeline.page_faults),
            ("GPU trouble", &timeline.device_events),
            ("loss", &timeline.loss_ns),
        ];
        let strips: Vec<_> =
            strips.iter().filter_map(|(label, amounts)| Some((label, strip(amounts)?))).collect();
        if *observed_ns > 0 && !strips.is_empty() {
            self.gap();
            let title = format!("{}when, over {}", self.tag(index), Nanos(*observed_ns));
            self.line(self.style.paint(Tone::Strong, title));
            strips.iter().for_each(|(label, strip)| self.row(label, strip));
        }
    }

    /// What all inputs share is told once.
    fn coverage(&mut self) {
        let mut notes: Vec<(String, Vec<usize>)> = Vec::new();
        for (index, source) in self.report.sources.iter().enumerate() {
            for note in [whole_kinds(source)].iter().flatten().chain(&source.coverage.notes) {
                match notes.iter_mut().find(|(known, _)| known == note) {
                    Some((_, sources)) => sources.push(index),
                    None => notes.push((note.clone(), vec![index])),
                }
            }
        }
        self.line(self.style.paint(Tone::Strong, "coverage"));
        self.each(&notes, NOTES, "note", |page, (note, sources)| {
            let tag = match sources[..] {
                _ if sources.len() == page.report.sources.len() => String::new(),
                [only] => page.tag(only),
                _ => format!("[{} inputs] ", sources.len()),
            };
            page.line(format_args!("  {tag}{}", Text::new(note)));
        });
    }
}

fn whole_kinds(source: &Source) -> Option<String> {
    use EventKind::*;
    let groups: [(&str, &[EventKind]); 6] = [
        ("evictions", &[QueueEviction, QueueRestore]),
        ("migrations", &[MigrateStart, MigrateEnd]),
        ("page faults", &[PageFaultStart, PageFaultEnd]),
        ("VM faults", &[VmFault]),
        ("resets", &[GpuPreReset, GpuPostReset]),
        ("throttling", &[ThermalThrottle]),
    ];
    let is_whole =
        |kind: &EventKind| source.coverage.kinds.get(kind) == Some(&KindCoverage::Complete);
    let whole = listed(groups.map(|(name, kinds)| kinds.iter().all(is_whole).then(|| name.into())));
    let whose = match source.coverage.processes {
        Processes::All => "all processes",
        Processes::Command if source.coverage.unseen_children => "the command's own process",
        Processes::Command => "the command",
        Processes::Own => "the recording process alone",
        _ => return None,
    };
    (!whole.is_empty()).then(|| format!("complete for {whose}: {whole}"))
}

fn long_stall(stall: &LongStall) -> String {
    let time = match stall.start_unix_ns {
        Some(nanos) => Clock::local(3).format(nanos).to_owned(),
        None => clock::since_boot(stall.start_ns, 3),
    };
    let state = if stall.ending == Ending::Open { " (open)" } else { "" };
    format!("{} at {time}{state}", Nanos(stall.duration_ns))
}

/// Bars scaled to the highest, or `None` if there is nothing to show.
fn strip(amounts: &[u64]) -> Option<String> {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let highest = u128::from(*amounts.iter().max().filter(|&&highest| highest > 0)?);
    let bars: String = amounts
        .iter()
        .map(|&amount| BARS[(u128::from(amount) * 8).div_ceil(highest) as usize])
        .collect();
    Some(format!("|{bars}|"))
}
