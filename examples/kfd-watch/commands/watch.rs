//! `watch`: prints events as they happen.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use kfd_events::Session;
use kfd_events::render::{ReportText, TimeZone};

use crate::options::keep::KeepOptions;
use crate::options::selection::FilterOptions;
use crate::options::{DriverOptions, RecordOptions, StackOptions, output, values};
use crate::status;
use crate::terminal::print::{PrintOptions, Printer};
use crate::terminal::spool::Spool;
use crate::terminal::{announce, blindness, say, signals};

#[derive(Debug, Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    print: PrintOptions,
    #[command(flatten)]
    filter: FilterOptions,
    /// Stop after this long, such as 500ms, 2s or 1h
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    record: RecordOptions,
    #[command(flatten)]
    keep: KeepOptions,
    #[command(flatten)]
    stacks: StackOptions,
    #[command(flatten)]
    driver: DriverOptions,
}

pub fn run(options: &Options) -> Result<u8> {
    let (request_stop, stop) = signals::live_stop_requests()?;
    let (builder, simulator) = options.driver.builder(&options.filter.events);
    let mut builder = Session::builder(builder.start()?).only_watching().pids(&options.filter.pid);
    builder = builder.stacks(options.stacks.are_wanted()).kernel_log();
    let (builder, recording) = options.record.apply(options.keep.apply(builder)?)?;
    let shows_summary = io::stderr().is_terminal();
    let mut session = if shows_summary { builder } else { builder.skip_report() }.start();

    // A closed pipe ends the watch, unless a recording of a set length was asked for.
    let is_recorded = recording.is_some() || options.keep.health().is_some();
    let outlasts_pipe = is_recorded && options.duration.is_some();
    let spool =
        Spool::start((!outlasts_pipe).then_some(request_stop)).context("cannot start a thread")?;
    let mut printer = Printer::spooled(&options.print, spool);
    printer.begin(session.header(), None);
    if session.recording_error().is_none() {
        announce::watching(&session.collector().coverage(), "");
    }

    let playback = options.driver.play(simulator, None)?;
    let deadline = options.duration.map(|duration| Instant::now() + duration);
    let mut collected = Ok(());
    while collected.is_ok()
        && session.recording_error().is_none()
        && stop.is_empty()
        && !printer.is_done()
        && deadline.is_none_or(|deadline| Instant::now() < deadline)
    {
        session.wait(&stop, deadline);
        collected = session.advance(|item| {
            announce::missing_stacks(item);
            printer.push(item, true);
        });
        printer.write_out();
    }
    drop(playback);
    let (report, recorded) = session.finish(|item| printer.push(item, true));
    let recorded = recorded.map_err(|error| output::recording_failed(recording.as_deref(), &error));

    let Some(printed) =
        printer.into_spool().and_then(|spool| spool.finish(deadline, signals::GRACE))
    else {
        signals::give_up(if recorded.is_ok() { status::DONE } else { status::FAILED })
    };
    let first_lines = blindness::first_lines(&report);
    let summary = ReportText::new(&report, TimeZone::system()).first_lines(&first_lines);
    summary.brief().into_iter().for_each(say::plain);
    recorded?;
    collected?;
    let status = signals::live_status()?;
    printed.context("cannot write to standard output").map(|()| status)
}
