//! `run`: runs a command and reports on it. No failure here may end the command.

mod child;
mod descendants;
mod entries;
mod family;
mod launch;
mod outputs;
pub mod stages;
mod wire;

use std::ffi::OsString;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use crossbeam_channel::Receiver;
use kfd_events::analysis::{Report, Summary};
use kfd_events::for_kfd_watch::has_host_pids;
use kfd_events::recording::Header;
use kfd_events::{Collector, Coverage, Item, Note, Processes, Text};
use nix::sys::signalfd::SignalFd;

use crate::options::layout::LayoutOptions;
use crate::options::limits::LimitOptions;
use crate::options::{DriverOptions, EventOptions, RecordOptions};
use crate::session::{Consumer, Pause, Session};
use crate::status;
use crate::terminal::say;
use child::Child;
use family::Family;
use launch::{Interrupted, Route};
use outputs::Outputs;

/// With a limit to prove, and no way to collect.
const CANNOT_COLLECT: u8 = 125;
const SIZE_VARIABLES: &[&str] =
    &["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "FLUX_JOB_SIZE", "SLURM_NTASKS"];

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

struct Profile {
    family: Family,
    summary: Summary,
}

impl Consumer for Profile {
    fn screen(&mut self, item: &mut Item, notes: &mut Vec<Note>) -> bool {
        match item {
            Item::Event(event) => self.family.admits(event, notes),
            _ => true,
        }
    }

    fn take(&mut self, item: &Item) {
        self.summary.push(item);
    }

    fn tick(&mut self, _collector: &Collector, notes: &mut Vec<Note>) {
        self.family.tick(notes);
    }
}

pub fn run(options: &Options) -> Result<u8> {
    let rank = rank_among_many();
    let _one_line = rank.map(|rank| say::OneLine::begin(format!("rank {rank}")));
    let signals = child::hold_signals().inspect_err(|error| say::warning(error)).ok();
    let (collector, route) = match launch::prepare(options) {
        Ok(prepared) => prepared,
        Err(error) => return Ok(run_unwatched(options, &error, signals)),
    };
    let mut header = Header::capture(collector.coverage());
    header.coverage.processes = Processes::Command;
    header.command =
        options.command.iter().map(|word| Text::new(word.as_encoded_bytes())).collect();
    let mut session = Session::new(collector);
    let mut outputs = Outputs::open(options, &header, rank.is_some(), &mut session);

    let mut playback = None;
    let started = match route {
        Route::Own { child, wire } => {
            let (command, minds_children) = (child.pid, !options.no_children);
            let family = Family::single(&child, minds_children);
            // The driver's counters go by the host's pids.
            if minds_children
                && nix::sys::prctl::set_child_subreaper(true).is_ok()
                && has_host_pids()
            {
                session
                    .pipeline
                    .observer
                    .sample_counters(move |pid| pid != command && family::is_descendant(pid));
            }
            session.take_baseline();
            launch::release(child, &wire).map(|child| (family, child))
        }
        Route::Privileged(descendants) => {
            session.take_baseline();
            launch::spawn(&options.command).map(|child| (Family::tree(descendants), child))
        }
        Route::Simulated(simulator) => launch::spawn(&options.command).map(|child| {
            session.take_baseline();
            playback = options.driver.simulate.and_then(|scenario| {
                simulator
                    .play(scenario, Some(child.pid))
                    .inspect_err(|error| say::warning(error))
                    .ok()
            });
            (Family::single(&child, false), child)
        }),
    };
    let (family, mut child) = match started {
        Ok(started) => started,
        Err(error) => return Ok(child::cannot_execute(&options.command, &error)),
    };

    let endings = forward(&child, signals);
    let profile = Profile { family, summary: Summary::new(&header) };
    let watch =
        AssertUnwindSafe(|| follow(session, profile, &mut child, &endings, || drop(playback)));
    let report = panic::catch_unwind(watch);
    let commands_status = child.reap();
    let verdict = report.map_or(options.limits.status_if_unproved(), |report| {
        outputs.write(options, &report, rank.is_some());
        options.limits.judge(&report)
    });
    Ok(if commands_status == status::DONE { verdict } else { commands_status })
}

/// This process's rank, if a launcher started it as one of several.
fn rank_among_many() -> Option<u32> {
    let size = SIZE_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse::<u32>().ok());
    Header::capture(Coverage::default()).rank.filter(|&rank| rank > 0 || size != Some(1))
}

/// Without a thread for it, signals are not forwarded and the command's end is polled for.
fn forward(child: &Child, signals: Option<SignalFd>) -> Option<Receiver<()>> {
    child
        .forward(signals?)
        .inspect_err(|error| say::warning(format_args!("cannot forward signals: {error}")))
        .ok()
}

fn run_unwatched(options: &Options, error: &anyhow::Error, signals: Option<SignalFd>) -> u8 {
    if let Some(Interrupted(status)) = error.downcast_ref() {
        return *status;
    }
    if options.limits.status_if_unproved() != status::DONE {
        say::error(format_args!("cannot collect events, so no limit can be proved: {error:#}"));
        return CANNOT_COLLECT;
    }
    say::warning(format_args!("cannot collect events, so the command runs unwatched: {error:#}"));
    match launch::spawn(&options.command) {
        Ok(child) => {
            let _endings = forward(&child, signals);
            child.reap()
        }
        Err(error) => child::cannot_execute(&options.command, &error),
    }
}

/// Collects until the command has ended and its last event is in. It leaves the command unreaped.
fn follow(
    mut session: Session,
    mut profile: Profile,
    child: &mut Child,
    endings: &Option<Receiver<()>>,
    at_end: impl FnOnce(),
) -> Report {
    let never = crossbeam_channel::never();
    while !child.has_ended() {
        let poll = endings
            .is_none()
            .then(|| std::time::Instant::now() + std::time::Duration::from_millis(100));
        match session.pump(&mut profile, endings.as_ref().unwrap_or(&never), poll) {
            Ok(Pause::RecordingFailed(error)) => say::warning(error),
            Ok(_) => {}
            Err(error) => {
                // With no end in it, the summary proves no limit.
                profile.summary.remark(format!("collection stopped early: {error}"));
                return Report::new([profile.summary]);
            }
        }
    }
    at_end();
    session
        .finish(&mut profile, |profile, notes| profile.family.finish(child, notes))
        .unwrap_or_else(say::warning);
    Report::new([profile.summary])
}
