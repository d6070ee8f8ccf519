//! The words around the charts: what the inputs are, the findings, and what could not be seen.

use super::frame::escaped;
use super::page::Page;
use crate::analysis::report::figures::{Finding, Severity, Source};
use crate::render::text::sections::place_of;

use crate::render::text::sections::{input_line, remedy_lead};
use crate::render::text::{coverage, job};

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

fn is_partial(source: &Source) -> bool {
    source.has_blind_spot() || source.coverage.losses > 0 || source.coverage.malformed > 0
}

pub(super) fn write_opening(page: &mut Page<'_>, first_lines: &[String]) {
    let sources = &page.report.sources;
    if sources.iter().any(|source| source.simulated) {
        page.html.markup(
            "<p><span class=\"badge info\">Simulated</span> \
             These events come from the simulator, not from a GPU.</p>\n",
        );
    }
    for source in sources.iter().take(INPUTS) {
        page.html.element("p class=\"note\"", input_line(source, &page.times));
    }
    page.html.more(sources.len().saturating_sub(INPUTS), "input");
    first_lines.iter().for_each(|line| page.html.element("p class=\"caution\"", line));
    if first_lines.is_empty() && sources.iter().any(is_partial) {
        page.html.markup(
            "<p class=\"caution\">Not everything could be seen. \
             <a href=\"#coverage\">Coverage</a> says what is missing.</p>\n",
        );
    }
}

/// `headline` is the worst finding's summary, or says what the lack of one means.
pub(super) fn write_verdict(page: &mut Page<'_>, headline: &str) {
    let findings = &page.report.findings;
    let worst = findings.first().filter(|_| page.report.why_unknown.is_none());
    let tone = worst.map_or("", severity_name);
    page.html.markup(format_args!("<section class=\"verdict {tone}\">"));
    if let Some(worst) = worst {
        page.html.element("span class=\"badge\"", tone);
        page.html.element("h1", page.tagged(worst.source, headline));
        write_remedy_and_evidence(page, worst);
    } else {
        page.html.element("h1", headline);
        coverage::unknown_lines(page.report)
            .iter()
            .for_each(|line| page.html.element("p class=\"note\"", line));
    }
    page.html.markup("</section>\n");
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

pub(super) fn write_later_findings(page: &mut Page<'_>) {
    let findings = &page.report.findings;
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
    if let Some((first, later)) = finding.steps.split_first() {
        let (lead, first) = (remedy_lead(finding), escaped(first));
        page.html.markup(format_args!("<p class=\"remedy\"><b>{lead}</b> {first}</p>\n"));
        later.iter().for_each(|step| page.html.element("p", step));
    }
    page.html.markup("<ul class=\"note\">");
    let place = place_of(page.report, finding);
    place.iter().chain(&finding.evidence).for_each(|evidence| page.html.element("li", evidence));
    page.html.markup("</ul>\n");
}

pub(super) fn write_coverage(page: &mut Page<'_>) {
    let notes = coverage::notes(page.report);
    if notes.is_empty() {
        return;
    }
    page.html.element("h2 id=\"coverage\"", "Coverage");
    page.html.markup("<ul>");
    notes.iter().take(NOTES).for_each(|note| page.html.element("li", note));
    page.html.markup("</ul>\n");
    page.html.more(notes.len().saturating_sub(NOTES), "note");
}
