//! `report`: what happened in files, what it cost and what to do.

use std::io;

use anyhow::Result;
use clap::Args;
use kfd_events::Topology;

use crate::advice;
use crate::options::excerpt::InputOptions;
use crate::options::input::{self, Input};
use crate::options::layout::{DocumentFormat, LayoutOptions};
use crate::options::limits::LimitOptions;
use crate::options::summary;
use crate::terminal::style::Style;
use crate::terminal::{say, signals};

#[derive(Debug, Args)]
#[command(mut_arg("files", |files| files.required(false).required_unless_present("kernel_log")))]
pub struct Options {
    #[command(flatten)]
    layout: LayoutOptions,
    /// Read this host's kernel log. For the previous boot's: journalctl -k -b -1 | kfd-watch report -
    #[arg(long)]
    kernel_log: bool,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    limits: LimitOptions,
}

pub fn run(options: &Options) -> Result<u8> {
    let format = options.layout.format(None);
    format.check_fits(&io::stdout(), "add `> report.html`, and open that file in a browser")?;
    let stop = signals::stop_requests(options.limits.status_if_unproved())?;
    options.input.wait_for_recorders();
    let files = input::open_all(&options.input.files, true, options.input.window.has_time_of_day());
    let inputs = files.chain(options.kernel_log.then(open_kernel_log));
    let InputOptions { filter, window, .. } = &options.input;
    let report = summary::report(inputs, format == DocumentFormat::Html, filter, window, &stop)?;
    let written = options.layout.write(
        io::stdout().lock(),
        &report,
        advice::annotations(&report, None, options.limits.failures(&report)),
        format,
        Style::for_stream(&io::stdout()),
    );
    // A closed pipe must not hide an exceeded limit.
    let status = options.limits.judge(&report);
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write the report"))
        }
        _ => Ok(status),
    }
}

fn open_kernel_log() -> Result<Input> {
    let input =
        Input::from_kernel_log(Topology::read().map(|found| found.gpus).unwrap_or_default())?;
    say::note(
        "this log is of the present boot; for the one before: journalctl -k -b -1 | kfd-watch report -",
    );
    Ok(input)
}
