//! A report as one screen of text, worst first.

mod buffers;
pub(super) mod coverage;
pub(super) mod findings;
pub(super) mod incidents;
pub(super) mod job;
pub(super) mod page;
mod process;
pub(super) mod sections;

use std::fmt;

use jiff::tz::TimeZone;

use super::annotations::Annotations;
use super::cautions::{Caution, cautions};
use super::times::Times;
use super::tone::Tone;
use super::verdict::{listed_findings, without_trouble};
use crate::analysis::report::Report;
use crate::analysis::report::figures::{Assessment, GpuReport, ProcessReport};
use crate::analysis::report::rules::inputs::XNACK_OFF;
use crate::event::words::{Count, Nanos};

use buffers::write_buffer;
use coverage::{unknown_lines, what_was_checked, write_coverage};
use findings::{finding_line, write_finding};
use incidents::write_incidents;
use job::write_job;
use page::{Layout, Page};
use process::write_process;
use sections::{write_gpu, write_region, write_timeline};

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
    times: Times,
    layout: Layout<'a>,
    annotations: Annotations,
}

impl<'a> ReportText<'a> {
    /// Plain text that shows the worst entries of each section, with times in `zone`.
    pub fn new(report: &'a Report, zone: TimeZone) -> Self {
        let times = Times::new(report, &zone);
        Self { report, times, layout: Layout::default(), annotations: Annotations::default() }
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

    /// Adds what only the caller knows.
    pub fn annotations(self, annotations: Annotations) -> Self {
        Self { annotations, ..self }
    }

    /// The verdict, as the first line of the text has it.
    pub fn headline(&self) -> String {
        let page = Page::new(self.report, &self.times, Layout::default());
        let worst = || Some(finding_line(&page, listed_findings(self.report).first()?));
        let verdict = without_trouble(self.report, &self.annotations).or_else(worst);
        verdict.unwrap_or_default() + self.origin()
    }

    /// A line for each thing that the inputs missed.
    pub fn cautions(&self) -> Vec<String> {
        cautions(self.report, &self.times, &self.annotations)
            .iter()
            .map(Caution::on_one_line)
            .collect()
    }

    /// A short form with no colour: the verdict, the next findings, the cautions, and a line for each input.
    pub fn brief(&self) -> Vec<String> {
        let page = Page::new(self.report, &self.times, Layout::default());
        let in_headline = usize::from(self.report.verdict == Assessment::Trouble);
        let findings = listed_findings(self.report).into_iter().take(FINDINGS).skip(in_headline);
        let sources = self.report.sources.iter().map(|source| {
            format!("{} in {}", Count(source.events, "event"), Nanos(source.observed_ns))
        });
        [self.headline()]
            .into_iter()
            .chain(findings.map(|finding| finding_line(&page, finding)))
            .chain(self.cautions())
            .chain(sources)
            .collect()
    }

    fn origin(&self) -> &'static str {
        if self.report.sources.iter().any(|source| source.simulated) { " (simulated)" } else { "" }
    }

    fn write_verdict(&self, page: &mut Page<'a>) {
        let (report, mut findings) = (self.report, listed_findings(self.report));

        match without_trouble(report, &self.annotations) {
            Some(verdict) => {
                page.line(page.paint(Tone::Strong, verdict));
                unknown_lines(report).iter().for_each(|line| page.line(format_args!("  {line}")));
            }
            None => {
                findings.drain(..findings.len().min(1)).for_each(|worst| write_finding(page, worst))
            }
        }
        page.text.insert_str(page.text.find('\n').unwrap_or(0), self.origin());
        for Caution { problem, advice } in cautions(report, &self.times, &self.annotations) {
            if let Some(problem) = problem {
                page.blank_line();
                page.line(page.paint(Tone::Warning, problem));
            }
            advice.iter().for_each(|advice| page.step("  ", "", advice));
        }
        page.list(&findings, FINDINGS - 1, "finding", |page, finding| {
            page.blank_line();
            write_finding(page, finding);
        });
    }

    /// Two lines, and then only the figures that the program has asked for by naming its work.
    fn write_all_clear(&self, page: &mut Page<'a>) {
        page.line(page.paint(Tone::Strong, self.headline()));
        page.line(what_was_checked(page));
        page.blank_line();
        write_named_work(page);
    }

    fn write_in_full(&self, page: &mut Page<'a>) {
        let report = self.report;
        self.write_verdict(page);
        report.job.iter().for_each(|job| write_job(page, job));
        let active = active_processes(report);
        page.list(&active, PROCESSES, "process", |page, process| write_process(page, process));

        page.blank_line();
        let has_untold_findings = page.told.len() < listed_findings(report).len();
        let troubled: Vec<&GpuReport> = report
            .gpus
            .iter()
            .filter(|_| page.shows_all() || has_untold_findings)
            .filter(|gpu| gpu.throttles + gpu.vm_faults + gpu.resets > 0)
            .filter(|gpu| gpu.pci.is_some() || !report.sources[gpu.source].format.is_log())
            .collect();
        page.list(&troubled, ROWS, "GPU", |page, gpu| write_gpu(page, gpu));
        write_named_work(page);
        write_incidents(page);
        (0..report.sources.len())
            .take(page.room_for(1))
            .for_each(|source| write_timeline(page, source));

        write_coverage(page);
        page.blank_line();
        self.annotations.next_steps.iter().for_each(|advice| page.step("", "", advice));
    }
}

fn write_named_work(page: &mut Page<'_>) {
    page.list(&page.report.regions, ROWS, "region", write_region);
    page.list(&page.report.buffers, ROWS, "buffer", write_buffer);
}

/// The processes of which there is something to say.
pub(super) fn active_processes(report: &Report) -> Vec<&ProcessReport> {
    report.processes.iter().filter(|process| process::is_shown(process, report)).collect()
}

impl fmt::Display for ReportText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let page = &mut Page::new(self.report, &self.times, self.layout);
        // The verdict itself has the hint about XNACK.
        let is_uneventful = self.report.verdict == Assessment::Clear
            && self.annotations.failed_limits.is_empty()
            && listed_findings(self.report).iter().all(|finding| finding.id == XNACK_OFF);
        match is_uneventful && !page.shows_all() {
            true => self.write_all_clear(page),
            false => self.write_in_full(page),
        }
        writeln!(f, "{}", page.text.trim_end_matches('\n'))
    }
}
