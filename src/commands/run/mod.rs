//! `run`: runs a command and reports on it. No failure here may end the command.

mod alerts;
mod child;
mod descendants;
mod device_users;
mod entries;
mod family;
mod launch;
mod lineage;
pub mod options;
mod outputs;
mod preload;
mod signals;
pub mod stages;
mod wait;
mod watch;
mod wire;
mod workers;

use std::panic::{self, AssertUnwindSafe};

use anyhow::Result;
use crossbeam_channel::Receiver;
use kfd_events::recording::Header;
use kfd_events::{Coverage, Session, Text};

use crate::status;
use crate::terminal::{say, sigbus};
use alerts::Alerts;
use child::Child;
use family::Family;
use launch::{Interrupted, Route};
use options::Options;
use outputs::Outputs;
use watch::Watch;

const SIZE_VARIABLES: &[&str] = &[
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "FLUX_JOB_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_NTASKS",
];

pub fn run(options: &Options) -> Result<u8> {
    let rank = rank_among_many(options);
    let _one_line = rank.map(|rank| say::OneLine::begin(format!("rank {rank}")));
    let warn =
        |error: &anyhow::Error| say::warning(format_args!("cannot forward signals: {error:#}"));
    let endings = signals::forward().inspect_err(warn).ok();
    let (collector, mut route) = match launch::prepare(options) {
        Ok(prepared) => prepared,
        Err(error) => return Ok(run_unwatched(options, &error, endings.as_ref())),
    };
    let session = Session::builder(collector);
    let family = match &mut route {
        Route::Own { child, .. } if options.no_children => Family::command_alone(child.pid),
        Route::Own { child, invitation, .. } => {
            Family::with_workers(child.pid, invitation.take(), || session.adopter())
        }
        Route::Privileged(descendants) => Family::privileged(descendants.clone()),
        Route::Simulated(_) => Family::simulated(),
    };
    let words = options.command.iter().map(|word| Text::new(word.as_encoded_bytes()));
    let session = family.configure(session.command(words));
    let (mut outputs, session) = Outputs::open(options, rank.is_some(), session);
    let session = session.stacks(options.stacks.are_wanted()).kernel_log().start();

    let (started, simulator) = match route {
        Route::Own { child, wire, .. } => (launch::release(child, &wire), None),
        Route::Privileged(_) => (launch::spawn(&options.command), None),
        Route::Simulated(simulator) => (launch::spawn(&options.command), Some(simulator)),
    };
    let mut child = match started {
        Ok(child) => child,
        Err(error) => return Ok(child::cannot_execute(&options.command, &error)),
    };

    let playback = options.driver.play(simulator, Some(child.pid));
    let playback = playback.inspect_err(|error| say::warning(error)).ok().flatten();
    let alerts = Alerts::new(session.header(), options.alerts.stall_threshold);
    let watch = Watch {
        session,
        alerts,
        outputs: &mut outputs,
        endings: endings.as_ref(),
        has_events: false,
    };
    let watch = || watch.follow(family, &mut child, playback);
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
        return status::CANNOT_COLLECT;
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
        if sigbus::has_begun() {
            say::error(format_args!(
                "{}; the command is still running, as pid {}",
                sigbus::MESSAGE,
                child.pid
            ));
            return status::CANNOT_COLLECT;
        }
        let _ = endings.recv();
    }
    child.reap()
}
