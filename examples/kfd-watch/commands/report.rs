//! `report`: what happened in files, what it cost and what to do.

use std::io;

use anyhow::Result;
use clap::Args;
use crossbeam_channel::Receiver;
use kfd_events::Topology;
use kfd_events::analysis::{Report, Summary};

use crate::options::input::{Input, InputOptions};
use crate::options::layout::LayoutOptions;
use crate::options::limits::LimitOptions;
use crate::options::window::Window;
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
    let stop = signals::stop_requests(options.limits.status_if_unproved())?;
    let mut failure = None;
    // Lazily, so that only one file's working memory is held at a time.
    let files = options.input.files.iter().map(|path| Input::open(path, true));
    let inputs = files.chain(options.kernel_log.then(open_kernel_log));
    let summaries = inputs.map(|input| summarise(input?, &options.input, &stop));
    let report = Report::new(
        summaries.map_while(|summary| summary.map_err(|error| failure = Some(error)).ok()),
    );
    failure.map_or(Ok(()), Err)?;
    let written = options.layout.write(io::stdout().lock(), &report, Style::of(&io::stdout()));
    // A closed pipe must not hide a broken limit.
    let status = options.limits.judge(&report);
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write the report"))
        }
        _ => Ok(status),
    }
}

fn open_kernel_log() -> Result<Input> {
    let input = Input::of_kernel_log(Topology::read().map(|found| found.gpus).unwrap_or_default())?;
    say::note(
        "this log is of the present boot; for the one before: journalctl -k -b -1 | kfd-watch report -",
    );
    Ok(input)
}

fn summarise(mut input: Input, options: &InputOptions, stop: &Receiver<()>) -> Result<Summary> {
    let mut header = input.header().clone();
    let mut filter = options.filter.filter(&mut header)?;
    let mut window = Window::new(&options.window, &input)?;
    let is_whole = window.is_whole();
    let mut summary = Summary::new(&header);
    summary.set_file(&input.name);
    summary.set_window(window.since, window.until);
    while input.read(
        stop,
        #[inline(always)]
        |mut item| {
            if !is_whole {
                window.advance(&item);
                summary.set_window(window.since, window.until);
                if item.time().is_none() && !window.is_inside() {
                    return;
                }
            }
            if filter.keeps(&mut item) {
                summary.push(&item);
            }
        },
    )? {}
    input.warn_of_remarks();
    input.remarks().into_iter().for_each(|remark| summary.remark(remark));
    Ok(summary)
}
