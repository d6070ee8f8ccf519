//! `diff`: says whether a remedy helped.

use std::io::{self, Write};
use std::path::PathBuf;
use std::slice;

use anyhow::{Context, Result, ensure};
use clap::Args;
use kfd_events::analysis::Comparison;
use kfd_events::render::ComparisonPage;

use crate::options::layout::DocumentFormat;
use crate::options::{input, output, summary};
use crate::status;
use crate::terminal::signals;

#[derive(Debug, Args)]
pub struct Options {
    /// The form of the output
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: DocumentFormat,
    /// A recording of the run without the remedy, or a folder of them
    before: PathBuf,
    /// The same for the run with it
    after: PathBuf,
}

pub fn run(Options { format, before, after }: &Options) -> Result<u8> {
    let stop = signals::stop_requests(status::FAILED)?;
    ensure!(
        !(input::is_standard_stream(before) && input::is_standard_stream(after)),
        "standard input can be read only once: give - for one run, and a file for the other"
    );
    format.check_fits(&io::stdout(), "add `> diff.html`")?;
    let report = |path: &PathBuf| {
        let inputs = input::open_all(slice::from_ref(path), true, false);
        summary::report(inputs, false, &Default::default(), &Default::default(), &stop)
    };
    let comparison = Comparison::new(&report(before)?, &report(after)?);
    ensure!(stop.is_empty(), "interrupted before both runs were read");
    let mut output = io::stdout().lock();
    let written = match format {
        DocumentFormat::Text => output.write_all(comparison.to_string().as_bytes()),
        DocumentFormat::Html => {
            output.write_all(ComparisonPage::new(&comparison).to_string().as_bytes())
        }
        DocumentFormat::Json => output::json_document(output, &comparison),
    };
    written.context("cannot write the comparison").map(|()| status::DONE)
}
