//! `run`: runs a command and reports on it. Once the command has started, no failure here may end it.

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
pub mod sudo;
mod wait;
mod watch;
mod wire;
mod witness;
mod workers;

use std::panic::{self, AssertUnwindSafe};
use std::{io, thread};

use anyhow::Result;
use crossbeam_channel::Receiver;
use kfd_events::analysis::Report;
use kfd_events::internal::is_privileged;
use kfd_events::recording::Header;
use kfd_events::{Coverage, Pid, Session};

use crate::status;
use crate::terminal::{say, sigbus};
use alerts::Alerts;
use child::{Child, Exit};
use family::Family;
use launch::{Interrupted, Route};
use options::Options;
use outputs::{Outputs, Recording};
use watch::Watch;

const SIZE_VARIABLES: &[&str] = &[
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "FLUX_JOB_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_NTASKS",
];

/// One call of `run`.
struct Run<'a> {
    options: &'a Options,
    is_rank: bool,
    /// It gets a message whenever a child may have ended. Without it, the end is polled for.
    endings: Option<&'a Receiver<()>>,
}

pub fn run(options: &Options) -> Result<u8> {
    let rank = rank_among_many(options);
    let _one_line = rank.map(|rank| say::OneLine::begin(format!("rank {rank}")));
    let warn =
        |error: &anyhow::Error| say::warning(format_args!("cannot forward signals: {error:#}"));
    let endings = signals::forward().inspect_err(warn).ok();
    let run = Run { options, is_rank: rank.is_some(), endings: endings.as_ref() };
    let needs_sudo = options.sudo && options.driver.simulate.is_none() && !is_privileged();
    let outcome = Recording::create(options, run.is_rank).and_then(|recording| match needs_sudo {
        true => run.watch_through_sudo(recording),
        false => run.watch(recording),
    });
    Ok(outcome.unwrap_or_else(|error| {
        say::error(format_args!("the command was not started: {error:#}"));
        status::CANNOT_COLLECT
    }))
}

impl Run<'_> {
    /// It fails only before the command starts.
    fn watch(&self, recording: Option<Recording>) -> Result<u8> {
        let options = self.options;
        let (collector, mut route) = match launch::prepare(options) {
            Ok(prepared) => prepared,
            Err(error) => return Ok(self.run_unwatched(&error, recording)),
        };
        let session = Session::builder(collector);
        let mut family = match &mut route {
            Route::Own { child, .. } if options.no_children => Family::command_alone(child.pid),
            Route::Own { child, invitation, .. } => {
                Family::with_workers(child.pid, invitation.take(), || session.adopter())
            }
            Route::Privileged(descendants) => Family::privileged(descendants.clone(), Pid::this()),
            Route::Simulated(_) => Family::simulated(),
        };
        let mut session = family.configure(session.command(options.words()));
        let (mut outputs, file) = Outputs::open(options, self.is_rank, recording);
        if let Some(file) = file {
            session = session.record(file);
        }
        if outputs.needs_charts() {
            session = session.keep_charts();
        }
        let session = session.stacks(options.stacks.are_wanted()).kernel_log().start();
        if let Err(error) = outputs.check_start(options, session.recording_error()) {
            route.give_up();
            outputs.discard();
            return Err(error);
        }

        let (started, simulator) = match route {
            Route::Own { child, wire, .. } => (launch::release(child, &wire), None),
            Route::Privileged(_) => (launch::spawn(&options.command), None),
            Route::Simulated(simulator) => (launch::spawn(&options.command), Some(simulator)),
        };
        let mut child = match started {
            Ok(child) => child,
            Err(error) => return Ok(self.not_executed(&error, outputs)),
        };
        family.on_start(child.pid);
        let playback = options.driver.play(simulator, Some(child.pid));
        let playback = playback.inspect_err(|error| say::warning(error)).ok().flatten();

        let watch = Watch {
            alerts: Alerts::new(session.header(), options.alerts.stall_threshold),
            session,
            on_recording_error: &mut |error| outputs.recording_failed(error),
            endings: self.endings,
            has_events: false,
        };
        let report = panic::catch_unwind(AssertUnwindSafe(|| {
            watch.follow(family, || child.exit(), playback)
        }));
        Ok(self.conclude(self.wait_for(child), report.ok(), outputs))
    }

    /// It fails only before the command starts.
    fn watch_through_sudo(&self, recording: Option<Recording>) -> Result<u8> {
        let options = self.options;
        // Nobody should be asked for a password on a host that has nothing to watch.
        if let Err(error) = options.driver.topology() {
            return Ok(self.run_unwatched(&error.into(), recording));
        }
        let discard =
            |_: &anyhow::Error| recording.iter().for_each(|it| Recording::discard(&it.path));
        let watcher = sudo::client::Watcher::start(options).inspect_err(discard)?;
        let (mut outputs, file) = Outputs::open(options, self.is_rank, recording);
        let mut relay = sudo::client::Relay::new(
            watcher.header(options),
            file,
            outputs.needs_charts(),
            options,
        );
        if let Err(error) = outputs.check_start(options, relay.recording_error()) {
            outputs.discard();
            return Err(error);
        }
        let mut child = match launch::spawn(&options.command) {
            Ok(child) => child,
            Err(error) => return Ok(self.not_executed(&error, outputs)),
        };
        let (items, exits) = watcher.split();

        let followed = thread::scope(|scope| {
            let reader = thread::Builder::new()
                .name("kfd-relay".into())
                .spawn_scoped(scope, || relay.follow(items));
            exits.send(self.wait_for_exit(&mut child));
            reader.is_ok_and(|reader| reader.join().is_ok())
        });
        let report = followed.then(|| relay.finish(|error| outputs.recording_failed(error)));
        Ok(self.conclude(self.wait_for(child), report, outputs))
    }

    fn not_executed(&self, error: &io::Error, outputs: Outputs) -> u8 {
        outputs.discard();
        child::cannot_execute(&self.options.command, error)
    }

    /// Writes the report, if there is one, and returns the status to exit with.
    fn conclude(&self, commands_status: u8, report: Option<Report>, mut outputs: Outputs) -> u8 {
        let limits = &self.options.limits;
        let verdict = report.map_or(limits.status_if_unproved(), |report| {
            outputs.write(self.options, &report, self.is_rank);
            limits.judge(&report)
        });
        if commands_status == status::DONE { verdict } else { commands_status }
    }

    fn run_unwatched(&self, error: &anyhow::Error, recording: Option<Recording>) -> u8 {
        recording.iter().for_each(|it| Recording::discard(&it.path));
        if let Some(Interrupted(status)) = error.downcast_ref() {
            return *status;
        }
        if self.options.limits.status_if_unproved() != status::DONE {
            say::error(format_args!("cannot collect events, so no limit can be proved: {error:#}"));
            return status::CANNOT_COLLECT;
        }
        say::warning(format_args!(
            "cannot collect events, so the command runs unwatched: {error:#}"
        ));
        match launch::spawn(&self.options.command) {
            Ok(child) => self.wait_for(child),
            Err(error) => child::cannot_execute(&self.options.command, &error),
        }
    }

    /// Leaves the command unreaped. `None` if the driver makes this process leave first.
    fn wait_for_exit(&self, child: &mut Child) -> Option<Exit> {
        loop {
            let exit = child.exit();
            if exit.is_some() || sigbus::has_begun() {
                return exit;
            }
            match self.endings {
                Some(endings) => _ = endings.recv(),
                None => thread::sleep(watch::POLL),
            }
        }
    }

    /// Returns the command's status, unless the driver makes this process leave before it has one.
    fn wait_for(&self, mut child: Child) -> u8 {
        if self.wait_for_exit(&mut child).is_none() {
            say::error(format_args!(
                "{}; the command is still running, as pid {}",
                sigbus::MESSAGE,
                child.pid
            ));
            return status::CANNOT_COLLECT;
        }
        child.reap()
    }
}

/// This process's rank, if a launcher started it as one of several.
fn rank_among_many(options: &Options) -> Option<u32> {
    let size = SIZE_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse::<u32>().ok());
    // Rank 0 of an unknown number may well be alone, so it gets no file that was not asked for.
    let names_a_file = options.record.record.is_some() || options.report.is_some();
    let has_company = size.map_or(names_a_file, |size| size > 1);
    Header::capture(Coverage::default()).rank.filter(|&rank| rank > 0 || has_company)
}
