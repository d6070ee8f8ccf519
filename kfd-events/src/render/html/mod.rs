//! A report as one page that needs no network: the verdict, then charts, then tables.

mod addresses;
mod axis;
mod charts;
pub(super) mod frame;
mod page;
mod rows;
mod tables;
mod timeline;
mod verdict;

use std::fmt;

use jiff::tz::TimeZone;

use super::text::ReportText;
use super::text::page::tags;
use super::times::Times;
use crate::analysis::report::Report;
use charts::write_charts;
use frame::{Assets, Html};
use page::Page;
use tables::write_tables;
use verdict::{write_coverage, write_later_findings, write_opening, write_verdict};

const ASSETS: Assets = Assets {
    style: include_str!("charts.css"),
    script: include_str!("zoom.js"),
    script_sha256: include_str!("zoom.js.sha256"),
};

/// A [`Report`] as one HTML file, which [`Display`](fmt::Display) writes. The wording and markup
/// are for people, and can change in any release.
///
/// It has charts of the summaries that [kept them](crate::analysis::Summary::keep_charts), as that
/// of a [`Profiler`](crate::Profiler) does.
///
/// ```
/// use kfd_events::analysis::{Report, Summary};
/// use kfd_events::recording::Reader;
/// use kfd_events::render::{ReportPage, TimeZone};
///
/// let reader = Reader::new(&b"9 1000000000 -42 1a2b 1\na 4000000000 -42 1a2b 0\n"[..])?;
/// let mut summary = Summary::new(reader.header());
/// summary.keep_charts();
/// for item in reader {
///     summary.push(&item?);
/// }
/// let page = ReportPage::new(&Report::new([summary]), TimeZone::UTC).to_string();
/// assert!(page.contains("<title>3.00 s at 1.000s</title>"));
/// # Ok::<(), kfd_events::recording::ReadError>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct ReportPage<'a> {
    report: &'a Report,
    zone: TimeZone,
    first_lines: &'a [String],
    last_lines: &'a [String],
}

impl<'a> ReportPage<'a> {
    /// A page with times in `zone`.
    pub fn new(report: &'a Report, zone: TimeZone) -> Self {
        Self { report, zone, first_lines: &[], last_lines: &[] }
    }

    /// Lines to put before the verdict, such as a warning about how the events were collected.
    pub fn first_lines(self, first_lines: &'a [String]) -> Self {
        Self { first_lines, ..self }
    }

    /// Lines to put after the coverage, such as the commands that test a remedy.
    pub fn last_lines(self, last_lines: &'a [String]) -> Self {
        Self { last_lines, ..self }
    }
}

impl fmt::Display for ReportPage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { report, zone, first_lines, last_lines } = self;
        let (times, tags) = (Times::new(report, zone), tags(&report.sources));
        let page = &mut Page { html: Html::default(), report, times, tags };
        let text = ReportText::new(report, zone.clone());
        write_opening(page, first_lines);
        write_verdict(page, text.headline());
        write_charts(page);
        write_later_findings(page);
        write_tables(page);
        write_coverage(page);
        page.html.preformatted(last_lines.iter());
        page.html.markup("<details class=\"screen-only\"><summary>The report as text</summary>");
        page.html.preformatted(text.clone().first_lines(first_lines).to_string().lines());
        page.html.markup("</details>\n");
        page.html.write_document(f, text.headline(), Some(ASSETS))
    }
}
