//! The words around the charts: what the inputs are, the findings, and what could not be seen.

use std::collections::HashSet;

use super::frame::{escaped, with_code};
use super::page::Page;
use crate::analysis::report::figures::{Assessment, Finding, Severity};
use crate::render::annotations::Annotations;
use crate::render::cautions::{Caution, cautions};
use crate::render::text::findings::{place_of, remedy_lead};
use crate::render::text::sections::input_line;
use crate::render::text::{coverage, job};
use crate::render::verdict::{listed_findings, without_trouble};

const INPUTS: usize = 3;
const FINDINGS: usize = 24;
/// The other findings come after the charts, so that those begin on the first screen.
const FINDINGS_BEFORE_CHARTS: usize = 6;
const NOTES: usize = 60;

fn severity_name(finding: &Finding) -> &'static str {
    match finding.severity {
        Severity::Critical => "critical",
        Severity::Warning => "warning",
        Severity::Info => "info",
    }
}

pub(super) fn write_verdict(page: &mut Page<'_>, annotations: &Annotations) {
    let (report, findings) = (page.report, listed_findings(page.report));
    page.html.mark_simulated(report.sources.iter().any(|source| source.simulated));
    let worst = findings.first().filter(|_| report.verdict == Assessment::Trouble);
    let is_good = report.verdict == Assessment::Clear && annotations.failed_limits.is_empty();
    let tone = worst.map_or(if is_good { "good" } else { "" }, |worst| severity_name(worst));
    page.html.markup(format_args!("<section class=\"verdict {tone}\">"));
    if let Some(worst) = worst {
        page.html.element("span class=\"badge\"", tone);
        page.html.element("h1", page.tagged(worst.source, &worst.summary));
        write_remedy_and_evidence(page, worst);
    } else {
        page.html.element("h1", without_trouble(report, annotations).unwrap_or_default());
        coverage::unknown_lines(report)
            .iter()
            .for_each(|line| page.html.element("p class=\"note\"", line));
    }
    page.html.markup("</section>\n");
    for failure in &annotations.failed_limits {
        page.html.markup(format_args!(
            "<p class=\"limit critical\"><span class=\"badge\">limit</span> {}</p>\n",
            escaped(failure)
        ));
    }
    for Caution { problem, advice } in cautions(report, &page.times, annotations) {
        page.html.markup("<div class=\"caution\">");
        problem.iter().for_each(|problem| page.html.element("p", problem));
        advice.iter().for_each(|advice| page.html.step("", advice));
        page.html.markup("</div>\n");
    }
    page.report.job.iter().for_each(|job| page.html.element("p", job::headline(job)));
    findings
        .iter()
        .take(FINDINGS_BEFORE_CHARTS)
        .skip(worst.iter().count())
        .for_each(|one| write_folded_finding(page, one));
    if findings.len() > FINDINGS_BEFORE_CHARTS {
        page.html.markup("<p class=\"note\"><a href=\"#findings\">More findings</a></p>\n");
    }
}

/// What a colleague asks first. A value that several inputs share is given once.
pub(super) fn write_what_ran(page: &mut Page<'_>) {
    let sources = &page.report.sources;
    let rows: [(&str, Vec<Option<String>>); 4] = [
        ("Command", sources.iter().map(|it| it.setup.command.clone()).collect()),
        ("GPUs", sources.iter().map(|it| it.setup.gpus.clone()).collect()),
        ("Kernel", sources.iter().map(|it| it.setup.kernels.clone()).collect()),
        ("Input", sources.iter().map(|it| Some(input_line(it, &page.times))).collect()),
    ];
    page.html.markup("<dl class=\"setup\">");
    for (name, values) in rows {
        let mut seen = HashSet::new();
        let values = Vec::from_iter(values.iter().flatten().filter(|value| seen.insert(*value)));
        if !values.is_empty() {
            page.html.element("dt", name);
        }
        for value in values.iter().take(INPUTS) {
            page.html.element(if name == "Command" { "dd class=\"code\"" } else { "dd" }, value);
        }
        if let more @ 1.. = values.len().saturating_sub(INPUTS) {
            page.html.element("dd", format_args!("and {more} more"));
        }
    }
    page.html.markup("</dl>\n");
}

pub(super) fn write_later_findings(page: &mut Page<'_>) {
    let findings = listed_findings(page.report);
    if findings.len() > FINDINGS_BEFORE_CHARTS {
        page.html.element("h2 id=\"findings\"", "More findings");
    }
    let later = findings.iter().take(FINDINGS).skip(FINDINGS_BEFORE_CHARTS);
    later.for_each(|finding| write_folded_finding(page, finding));
    page.html.more(findings.len().saturating_sub(FINDINGS), "finding");
}

fn write_folded_finding(page: &mut Page<'_>, finding: &Finding) {
    let tone = severity_name(finding);
    let summary = escaped(page.tagged(finding.source, &finding.summary));
    page.html.markup(format_args!(
        "<details class=\"finding {tone}\"><summary><span class=\"badge\">{tone}</span> \
         {summary}</summary>\n"
    ));
    write_remedy_and_evidence(page, finding);
    page.html.markup("</details>\n");
}

fn write_remedy_and_evidence(page: &mut Page<'_>, finding: &Finding) {
    page.html.markup("<ul>");
    let place = place_of(page.report, &page.times, finding);
    place.iter().chain(&finding.evidence).for_each(|evidence| page.html.element("li", evidence));
    page.html.markup("</ul>\n");
    let mut lead = remedy_lead(finding);
    finding.steps.iter().for_each(|step| page.html.step(std::mem::take(&mut lead), step));
}

pub(super) fn write_coverage(page: &mut Page<'_>) {
    let notes = coverage::notes(page.report);
    if notes.is_empty() {
        return;
    }
    page.html.element("h2 id=\"coverage\"", "Coverage");
    page.html.markup("<ul>");
    for note in notes.iter().take(NOTES) {
        // A quoted line of a log keeps its own backticks.
        let quotes = page.report.sources.iter().flat_map(|source| &source.coverage.unknown_quotes);
        let has_quote = quotes.map(ToString::to_string).any(|quote| note.ends_with(&quote));
        page.html.markup(format_args!(
            "<li>{}</li>\n",
            if has_quote { escaped(note) } else { with_code(note) }
        ));
    }
    page.html.markup("</ul>\n");
    page.html.more(notes.len().saturating_sub(NOTES), "note");
}
