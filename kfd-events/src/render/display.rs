//! A report through `{}`.

use std::fmt;

use jiff::tz::TimeZone;

use super::text::ReportText;
use crate::analysis::report::Report;

/// Plain text with times in UTC: one screen, or every entry with `{:#}`. It needs the `render`
/// feature, and [`ReportText`] has more choices.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ReportText::new(self, TimeZone::UTC).show_all(f.alternate()).fmt(f)
    }
}
