//! How a report is written.

use std::io::{self, Write};

use clap::Args;
use kfd_events::analysis::Report;

use super::{Format, FormatOption, output};
use crate::terminal::print;
use crate::terminal::style::Style;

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
        match self.format.format {
            Format::Json => output::json_document(output, report),
            Format::Text => {
                output.write_all(print::report::full(report, style, self.all).as_bytes())
            }
        }
    }
}
