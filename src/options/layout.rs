//! How a report is written.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use kfd_events::analysis::Report;
use kfd_events::render::{Annotations, ReportPage, ReportText, TimeZone};

use super::output;
use crate::terminal::style::Style;

/// The forms of a command's one document.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum DocumentFormat {
    /// For people
    Text,
    /// For programs: one document
    Json,
    /// For a browser: one page that needs no network
    Html,
}

impl DocumentFormat {
    /// Fails if this would fill a terminal with markup. `remedy` says how to name a file.
    pub fn check_fits(self, stream: &impl IsTerminal, remedy: &str) -> Result<()> {
        if self == Self::Html && stream.is_terminal() {
            bail!("a terminal cannot show a page: {remedy}");
        }
        Ok(())
    }
}

#[derive(Debug, Args)]
pub struct LayoutOptions {
    /// The form of the report [default: text, or html for a file named *.html]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<DocumentFormat>,
    /// Show every finding, process and region in the text, not only the worst
    #[arg(long)]
    all: bool,
}

impl LayoutOptions {
    /// The format for a file of this name, or with `None` for a standard stream.
    pub fn format(&self, file: Option<&Path>) -> DocumentFormat {
        let is_page =
            file.and_then(Path::extension).is_some_and(|it| it.eq_ignore_ascii_case("html"));
        self.format.unwrap_or(if is_page { DocumentFormat::Html } else { DocumentFormat::Text })
    }

    pub fn write(
        &self,
        mut output: impl Write,
        report: &Report,
        annotations: Annotations,
        format: DocumentFormat,
        style: Style,
    ) -> io::Result<()> {
        let document = match format {
            DocumentFormat::Json => return output::json_document(output, report),
            DocumentFormat::Html => {
                ReportPage::new(report, TimeZone::system()).annotations(annotations).to_string()
            }
            DocumentFormat::Text => ReportText::new(report, TimeZone::system())
                .colour(style.has_colour)
                .show_all(self.all)
                .more_hint("see --all")
                .annotations(annotations)
                .to_string(),
        };
        output.write_all(document.as_bytes())?;
        output.flush()
    }
}
