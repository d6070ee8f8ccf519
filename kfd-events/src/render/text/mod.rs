//! A report as one screen of text, worst first.

mod buffers;
pub(super) mod coverage;
pub(super) mod incidents;
pub(super) mod job;
pub(super) mod page;
mod process;
pub(super) mod sections;

use std::fmt;

use jiff::tz::TimeZone;

use super::tone::Tone;
use crate::analysis::report::Report;
use crate::analysis::report::figures::{GpuReport, ProcessReport};

use crate::event::text::Text;
use crate::event::words::{Count, Nanos};

use buffers::write_buffer;
use coverage::{unknown_lines, write_coverage};
use incidents::write_incidents;
use job::write_job;
use page::{Layout, Page};
use process::write_process;
use sections::{write_finding, write_gpu, write_heading, write_region, write_timeline};

/// How many entries of each section fit on one screen.
const FINDINGS: usize = 4;
const PROCESSES: usize = 3;
const ROWS: usize = 5;

/// A [`Report`] as text, which [`Display`](fmt::Display) writes. The wording and layout are for
/// people, and can change in any release.
#[derive(Debug, Clone)]
#[must_use]
pub struct ReportText<'a> {
    report: &'a Report,
    zone: TimeZone,
    layout: Layout<'a>,
    first_lines: &'a [String],
    last_lines: &'a [String],
    verdict_line: Option<String>,
}

impl<'a> ReportText<'a> {
    /// Plain text that shows the worst entries of each section, with times in `zone`.
    pub fn new(report: &'a Report, zone: TimeZone) -> Self {
        Self {
            report,
            zone,
            layout: Layout::default(),
            first_lines: &[],
            last_lines: &[],
            verdict_line: verdict_line(report),
        }
    }

    /// Whether to use a terminal's colour codes.
    pub fn colour(self, has_colour: bool) -> Self {
        Self { layout: Layout { has_colour, ..self.layout }, ..self }
    }

    /// Whether to show every entry of each section.
    pub fn show_all(self, shows_all: bool) -> Self {
        Self { layout: Layout { shows_all, ..self.layout }, ..self }
    }

    /// Words that tell the reader how to see the entries that were left out.
    pub fn more_hint(self, hint: &'a str) -> Self {
        Self { layout: Layout { more_hint: Some(hint), ..self.layout }, ..self }
    }

    /// Lines to put before everything else, such as a warning about how the events were collected.
    pub fn first_lines(self, first_lines: &'a [String]) -> Self {
        Self { first_lines, ..self }
    }

    /// Lines to put after everything else, such as the commands that test a remedy.
    pub fn last_lines(self, last_lines: &'a [String]) -> Self {
        Self { last_lines, ..self }
    }

    /// The one sentence that matters most: the worst finding, or what the lack of one means.
    pub fn headline(&self) -> &str {
        let worst = self.report.findings.first().map(|finding| &*finding.summary);
        self.verdict_line.as_deref().or(worst).unwrap_or_default()
    }

    /// A short form with no colour: the first lines, one line for the job and each input, and the worst
    /// findings.
    pub fn brief(&self) -> Vec<String> {
        let Report { sources, findings, .. } = self.report;
        let first_lines = self.first_lines.iter().map(|line| Text::new(line).to_string());
        let sources = sources.iter().map(|source| {
            format!("{} in {}", Count(source.events, "event"), Nanos(source.observed_ns))
        });
        let findings =
            findings.iter().take(FINDINGS).map(|finding| format!("  {}", finding.summary));
        first_lines
            .chain(self.report.job.iter().map(job::headline))
            .chain(sources)
            .chain(findings)
            .collect()
    }
}

/// The verdict, unless the first finding says it.
pub(super) fn verdict_line(report: &Report) -> Option<String> {
    match &report.why_unknown {
        Some(why) => Some(format!("No verdict: {why}.")),
        None if !report.findings.is_empty() => None,
        None if report.sources.iter().all(|source| source.format.is_log()) => Some(
            "The log shows no GPU trouble. Stalls leave no line in it; a recording shows those."
                .into(),
        ),
        None => Some("Nothing that was seen calls for action.".into()),
    }
}

/// The processes of which there is something to say.
pub(super) fn active_processes(report: &Report) -> Vec<&ProcessReport> {
    report.processes.iter().filter(|process| process::is_shown(process, report)).collect()
}

impl fmt::Display for ReportText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = self.report;
        let page = &mut Page::new(report, &self.zone, self.layout);
        for line in self.first_lines {
            page.line(page.paint(Tone::Warning, Text::new(line)));
        }
        report.job.iter().for_each(|job| write_job(page, job));
        page.list(&report.sources, ROWS, "input", write_heading);

        page.blank_line();
        if let Some(line) = &self.verdict_line {
            page.line(line);
            unknown_lines(report).iter().for_each(|line| page.line(format_args!("  {line}")));
        }
        page.list(&report.findings, FINDINGS, "finding", write_finding);
        let active = active_processes(report);
        page.list(&active, PROCESSES, "process", |page, process| write_process(page, process));

        page.blank_line();
        let troubled: Vec<&GpuReport> = report
            .gpus
            .iter()
            .filter(|gpu| gpu.throttles + gpu.vm_faults + gpu.resets > 0)
            .filter(|gpu| gpu.pci.is_some() || !report.sources[gpu.source].format.is_log())
            .collect();
        page.list(&troubled, ROWS, "GPU", |page, gpu| write_gpu(page, gpu));
        page.list(&report.regions, ROWS, "region", write_region);
        page.list(&report.buffers, ROWS, "buffer", write_buffer);
        write_incidents(page);
        (0..report.sources.len())
            .take(page.room_for(1))
            .for_each(|source| write_timeline(page, source));

        write_coverage(page);
        if !self.last_lines.is_empty() {
            page.blank_line();
            self.last_lines.iter().for_each(|line| page.line(Text::new(line)));
        }
        writeln!(f, "{}", page.text.trim_end_matches('\n'))
    }
}
