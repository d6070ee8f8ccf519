//! The words around the charts: what the inputs are, the findings, and what could not be seen.

use super::Page;
use super::frame::escaped;
use crate::analysis::report::figures::{Finding, Severity, Source};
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

fn is_partial(Source { coverage, .. }: &Source) -> bool {
    !coverage.blind_spots.is_empty() || coverage.losses > 0 || coverage.malformed > 0
}

impl Page<'_> {
    pub(super) fn opening(&mut self, first_lines: &[String]) {
        let sources = &self.report.sources;
        if sources.iter().any(|source| source.simulated) {
            self.html.markup(
                "<p><span class=\"badge info\">Simulated</span> \
                 These events come from the simulator, not from a GPU.</p>\n",
            );
        }
        for source in sources.iter().take(INPUTS) {
            self.html.element("p class=\"note\"", input_line(source, &self.times));
        }
        self.html.more(sources.len().saturating_sub(INPUTS), "input");
        first_lines.iter().for_each(|line| self.html.element("p class=\"caution\"", line));
        if first_lines.is_empty() && sources.iter().any(is_partial) {
            self.html.markup(
                "<p class=\"caution\">Not everything could be seen. \
                 <a href=\"#coverage\">Coverage</a> says what is missing.</p>\n",
            );
        }
    }

    /// `headline` is the worst finding's summary, or says what the lack of one means.
    pub(super) fn verdict(&mut self, headline: &str) {
        let findings = &self.report.findings;
        let tone = findings.first().map_or("", severity_name);
        self.html.markup(format_args!("<section class=\"verdict {tone}\">"));
        if let Some(worst) = findings.first() {
            self.html.element("span class=\"badge\"", tone);
            self.html.element("h1", self.tagged(worst.source, headline));
            self.remedy_and_evidence(worst);
        } else {
            self.html.element("h1", headline);
        }
        self.html.markup("</section>\n");
        self.report.job.iter().for_each(|job| self.html.element("p", job::headline(job)));
        findings.iter().take(FINDINGS_BEFORE_CHARTS).skip(1).for_each(|one| self.folded(one));
        if findings.len() > FINDINGS_BEFORE_CHARTS {
            self.html.markup("<p class=\"note\"><a href=\"#findings\">More findings</a></p>\n");
        }
    }

    pub(super) fn later_findings(&mut self) {
        let findings = &self.report.findings;
        if findings.len() > FINDINGS_BEFORE_CHARTS {
            self.html.element("h2 id=\"findings\"", "More findings");
        }
        let later = findings.iter().take(FINDINGS).skip(FINDINGS_BEFORE_CHARTS);
        later.for_each(|finding| self.folded(finding));
        self.html.more(findings.len().saturating_sub(FINDINGS), "finding");
    }

    fn folded(&mut self, finding: &Finding) {
        let tone = severity_name(finding);
        let summary = escaped(self.tagged(finding.source, &finding.summary));
        self.html.markup(format_args!(
            "<details class=\"finding {tone}\"><summary><span class=\"badge\">{tone}</span> \
             {summary}</summary>\n"
        ));
        self.remedy_and_evidence(finding);
        self.html.markup("</details>\n");
    }

    fn remedy_and_evidence(&mut self, finding: &Finding) {
        if let Some((first, later)) = finding.steps.split_first() {
            let (lead, first) = (remedy_lead(finding), escaped(first));
            self.html.markup(format_args!("<p class=\"remedy\"><b>{lead}</b> {first}</p>\n"));
            later.iter().for_each(|step| self.html.element("p", step));
        }
        self.html.markup("<ul class=\"note\">");
        finding.evidence.iter().for_each(|evidence| self.html.element("li", evidence));
        self.html.markup("</ul>\n");
    }

    pub(super) fn coverage(&mut self) {
        let notes = coverage::notes(&self.report.sources);
        self.html.element("h2 id=\"coverage\"", "Coverage");
        self.html.markup("<ul>");
        notes.iter().take(NOTES).for_each(|note| self.html.element("li", note));
        self.html.markup("</ul>\n");
        self.html.more(notes.len().saturating_sub(NOTES), "note");
    }
}
