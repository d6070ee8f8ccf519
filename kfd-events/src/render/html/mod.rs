//! A report as one page that needs no network: the verdict, then charts, then tables.
//!
//! The page's policy names its script by a hash. After a change in `script`, `tests/page/run` says how to update
//! that.

mod addresses;
mod axis;
mod charts;
pub(super) mod frame;
mod marks;
mod page;
mod rows;
mod tables;
mod timeline;
mod verdict;

use std::fmt;

use jiff::tz::TimeZone;

use super::annotations::Annotations;
use super::text::ReportText;
use super::text::page::tags;
use super::times::Times;
use crate::analysis::report::Report;
use charts::write_charts;
use frame::{Assets, Html};
use marks::write_marks;
use page::Page;
use tables::write_tables;
use verdict::{write_coverage, write_later_findings, write_verdict, write_what_ran};

const ASSETS: Assets = Assets {
    style: include_str!("charts.css"),
    modules: &[
        include_str!("script/words.js"),
        include_str!("script/clock.js"),
        include_str!("script/marks.js"),
        include_str!("script/row.js"),
        include_str!("script/chart.js"),
    ],
    script_sha256: include_str!("script/sha256"),
};
/// A page is at most 2 MB, so that it can be mailed. This leaves room for its style and its script.
const MAX_BODY_BYTES: usize = 1_950_000;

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
    annotations: Annotations,
}

impl<'a> ReportPage<'a> {
    /// A page with times in `zone`.
    pub fn new(report: &'a Report, zone: TimeZone) -> Self {
        Self { report, zone, annotations: Annotations::default() }
    }

    /// Adds what only the caller knows.
    pub fn annotations(self, annotations: Annotations) -> Self {
        Self { annotations, ..self }
    }
}

impl fmt::Display for ReportPage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { report, zone, annotations } = self;
        let (times, tags) = (Times::new(report, zone), tags(&report.sources));
        let page = &mut Page { html: Html::default(), report, times, tags };
        let text = ReportText::new(report, zone.clone()).annotations(annotations.clone());
        write_verdict(page, annotations);
        write_what_ran(page);
        let rows = write_charts(page);
        write_later_findings(page);
        write_tables(page);
        write_coverage(page);
        annotations.next_steps.iter().for_each(|advice| page.html.step("", advice));
        page.html.markup("<details class=\"screen-only\"><summary>The report as text</summary>");
        page.html.preformatted(text.to_string().lines());
        page.html.markup("</details>\n");
        let room = MAX_BODY_BYTES.saturating_sub(page.html.len());
        write_marks(&mut page.html, rows, room);
        page.html.write_document(f, &text.headline(), Some(ASSETS))
    }
}
