//! How a report is written.

use std::io::{self, Write};

use clap::Args;
use kfd_events::analysis::Report;
use kfd_events::render::{ReportText, TimeZone};

use super::{Format, FormatOption, output};
use crate::terminal::style::Style;
use crate::terminal::{blindness, experiment};

#[derive(Debug, Args)]
pub struct LayoutOptions {
    #[command(flatten)]
    pub format: FormatOption,
    /// Show every finding, process and region in the text, not only the worst
    #[arg(long)]
    all: bool,
}

impl LayoutOptions {
    pub fn write(&self, mut output: impl Write, report: &Report, style: Style) -> io::Result<()> {
        if self.format.format == Format::Json {
            return output::json_document(output, report);
        }
        let first_lines = blindness::first_lines(report);
        let last_lines = experiment::last_lines(report);
        let text = ReportText::new(report, TimeZone::system())
            .colour(style.has_colour)
            .show_all(self.all)
            .more_hint("see --all")
            .first_lines(&first_lines)
            .last_lines(&last_lines);
        output.write_all(text.to_string().as_bytes())
    }
}
