//! `run`: runs a command and reports on it. No failure here may end the command.

mod child;
mod descendants;
mod entries;
mod family;
mod launch;
mod outputs;
mod signals;
#[allow(dead_code)]
mod preload;
pub mod stages;
mod wire;

use std::ffi::OsString;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use crossbeam_channel::Receiver;
use kfd_events::analysis::Report;
use kfd_events::host::has_host_pids;
use kfd_events::recording::Header;
use kfd_events::sim::Playback;
use kfd_events::{Coverage, Note, Session, Text};

use crate::options::layout::LayoutOptions;
use crate::options::limits::LimitOptions;
use crate::options::{DriverOptions, EventOptions, RecordOptions};
use crate::status;
use crate::terminal::{say, sleep, unbinding};
use child::Child;
use family::{Children, Family};
use launch::{Interrupted, Route};
use outputs::Outputs;

/// There is a limit to prove and no way to collect, or the driver has made us leave early.
const CANNOT_COLLECT: u8 = 125;
const SIZE_VARIABLES: &[&str] = &[
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "FLUX_JOB_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_NTASKS",
];
/// A helper of the command, such as Python's resource tracker, can take this long to follow it.
const LINGER: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

#[derive(Debug, Args)]
pub struct Options {
    /// Write the report here instead of to standard error; expands as --record does
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    layout: LayoutOptions,
    #[command(flatten)]
    record: RecordOptions,
    /// Report on the command's own process, and vouch for nothing else
    #[arg(long)]
    no_children: bool,
    #[command(flatten)]
    events: EventOptions,
    #[command(flatten)]
    driver: DriverOptions,
    /// The command and its arguments. Under a launcher, put `kfd-watch run` innermost
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    limits: LimitOptions,
}

pub fn run(options: &Options) -> Result<u8> {
    let rank = rank_among_many(options);
    let _one_line = rank.map(|rank| say::OneLine::begin(format!("rank {rank}")));
    let warn =
        |error: &anyhow::Error| say::warning(format_args!("cannot forward signals: {error:#}"));
    let endings = signals::forward().inspect_err(warn).ok();
    let (collector, route) = match launch::prepare(options) {
        Ok(prepared) => prepared,
        Err(error) => return Ok(run_unwatched(options, &error, endings.as_ref())),
    };
    if rank.unwrap_or(0) == 0 {
        sleep::warning(Some(&collector.coverage())).into_iter().for_each(say::warning);
    }
    let words = options.command.iter().map(|word| Text::new(word.as_encoded_bytes()));
    let (mut outputs, mut builder) =
        Outputs::open(options, rank.is_some(), Session::builder(collector).command(words));

    let (session, family, started, playback);
    match route {
        Route::Own { child, wire } => {
            let (command, minds_children) = (child.pid, !options.no_children);
            let adopts_orphans = nix::sys::prctl::set_child_subreaper(true).is_ok();
            // The driver's counters go by the host's pids.
            if has_host_pids() && !minds_children {
                builder = builder.pids(&[command]);
            } else if has_host_pids() && adopts_orphans {
                builder = builder
                    .sample_counters(move |pid| pid != command && family::is_descendant(pid));
            }
            (session, family) = (
                builder.start(),
                Family::Single { children: Children::of(&child), minds_children },
            );
            (started, playback) = (launch::release(child, &wire), None);
        }
        Route::Privileged(descendants) => {
            (session, family) =
                (builder.follow(descendants.clone()).start(), Family::Tree(descendants));
            (started, playback) = (launch::spawn(&options.command), None);
        }
        Route::Simulated(simulator) => {
            (session, family) = (builder.start(), Family::Simulated);
            started = launch::spawn(&options.command);
            let play = |child: &Child| options.driver.play(Some(simulator), Some(child.pid));
            playback = started
                .as_ref()
                .ok()
                .and_then(|child| play(child).inspect_err(|error| say::warning(error)).ok()?);
        }
    }
    let mut child = match started {
        Ok(child) => child,
        Err(error) => return Ok(child::cannot_execute(&options.command, &error)),
    };

    let watch = || follow(session, &family, &mut child, endings.as_ref(), playback, &mut outputs);
    let report = panic::catch_unwind(AssertUnwindSafe(watch));
    let commands_status = wait_for(child, endings.as_ref());
    let verdict = report.map_or(options.limits.status_if_unproved(), |report| {
        outputs.write(options, &report, rank.is_some());
        options.limits.judge(&report)
    });
    Ok(if commands_status == status::DONE { verdict } else { commands_status })
}

/// This process's rank, if a launcher started it as one of several.
fn rank_among_many(options: &Options) -> Option<u32> {
    let size = SIZE_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse::<u32>().ok());
    // Rank 0 of an unknown number may well be alone, so it gets no file that was not asked for.
    let names_a_file = options.record.record.is_some() || options.report.is_some();
    let has_company = size.map_or(names_a_file, |size| size > 1);
    Header::capture(Coverage::default()).rank.filter(|&rank| rank > 0 || has_company)
}

fn run_unwatched(options: &Options, error: &anyhow::Error, endings: Option<&Receiver<()>>) -> u8 {
    if let Some(Interrupted(status)) = error.downcast_ref() {
        return *status;
    }
    if options.limits.status_if_unproved() != status::DONE {
        say::error(format_args!("cannot collect events, so no limit can be proved: {error:#}"));
        return CANNOT_COLLECT;
    }
    say::warning(format_args!("cannot collect events, so the command runs unwatched: {error:#}"));
    match launch::spawn(&options.command) {
        Ok(child) => wait_for(child, endings),
        Err(error) => child::cannot_execute(&options.command, &error),
    }
}

/// Returns the command's status, unless the driver makes this process leave before it has one.
fn wait_for(mut child: Child, endings: Option<&Receiver<()>>) -> u8 {
    while let Some(endings) = endings.filter(|_| !child.has_ended()) {
        if unbinding::has_begun() {
            say::error(format_args!(
                "{}; the command is still running, as pid {}",
                unbinding::MESSAGE,
                child.pid
            ));
            return CANNOT_COLLECT;
        }
        let _ = endings.recv();
    }
    child.reap()
}

/// Collects until the command has ended and its last event is in. It leaves the command unreaped.
fn follow(
    mut session: Session,
    family: &Family,
    child: &mut Child,
    endings: Option<&Receiver<()>>,
    playback: Option<Playback>,
    outputs: &mut Outputs,
) -> Report {
    let never = crossbeam_channel::never();
    let wake = endings.unwrap_or(&never);
    // Returns whether collection can go on.
    let mut step = |session: &mut Session, polls: bool| {
        session.wait(wake, polls.then(|| Instant::now() + POLL));
        let _ = wake.try_recv();
        let is_collecting = session.advance(|_| {}).is_ok();
        session.recording_error().into_iter().for_each(|error| outputs.recording_failed(error));
        is_collecting && !unbinding::has_begun()
    };
    while !child.has_ended() && step(&mut session, endings.is_none()) {}
    drop(playback);
    if child.has_ended() {
        family.facts_at_exit(child).into_iter().for_each(|fact| session.note(Note::now(fact)));
        let deadline = Instant::now() + LINGER;
        while family.has_survivors() && Instant::now() < deadline && step(&mut session, true) {}
        family.blind_spots(child).into_iter().for_each(|fact| session.note(Note::now(fact)));
    } else {
        session.note(Note::now(kfd_events::Fact::DescendantsRemain));
    }
    let (report, recorded) = session.finish(|_| {});
    recorded.unwrap_or_else(|error| outputs.recording_failed(&error));
    report
}
