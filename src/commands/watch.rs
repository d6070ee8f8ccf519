//! `watch`: prints events as they happen.

use std::io::{self, IsTerminal};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Args;

use crate::advice;
use crate::options::live::{LiveOptions, Prepared};
use crate::options::output;
use crate::status;
use crate::terminal::print::{PrintOptions, Printer};
use crate::terminal::spool::Spool;
use crate::terminal::{announce, say, signals};

#[derive(Debug, Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    print: PrintOptions,
    #[command(flatten)]
    live: LiveOptions,
}

pub fn run(Options { print, live: options }: &Options) -> Result<u8> {
    let (request_stop, stop) = signals::live_stop_requests()?;
    let Prepared { builder, simulator, recording } = options.prepare()?;
    let shows_summary = io::stderr().is_terminal();
    let mut session = if shows_summary { builder } else { builder.skip_report() }.start();

    // A closed pipe ends the watch, unless a recording of a set length was asked for.
    let is_recorded = recording.is_some() || options.keep.health().is_some();
    let outlasts_pipe = is_recorded && options.duration.is_some();
    let spool =
        Spool::start((!outlasts_pipe).then_some(request_stop)).context("cannot start a thread")?;
    let mut printer = Printer::new(print, Some(spool));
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
    if shows_summary {
        advice::brief(&report).into_iter().for_each(say::plain);
    }
    recorded?;
    collected?;
    let status = signals::live_status()?;
    printed.context("cannot write to standard output").map(|()| status)
}
