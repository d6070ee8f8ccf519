//! Starts a collector for a command before the command itself starts.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use kfd_events::internal::{Handover, has_host_pids, is_privileged};
use kfd_events::sim::Simulator;
use kfd_events::{Collector, Error, EventMask, Pid};

use super::child::{self, Child};
use super::descendants::Descendants;
use super::family::warn_of_no_workers;
use super::options::Options;
use super::signals;
use super::stages::{Stage, Variables};
use super::wire::{Message, Wire};
use super::workers::Invitation;
use crate::terminal::startup;

/// In a container, a child cannot tell its entry in the driver's list from those of other processes
/// that opened the device at the same moment, so it waits for them all. One of those may be a job
/// that stays, so a child that has waited this long is replaced by a new one. The waits grow,
/// because on a loaded host the entries of other ranks' children are slow to go.
const PATIENCE_WHEN_UNSURE_MS: [u64; 8] = [500, 500, 1000, 2000, 4000, 8000, 8000, 8000];

/// How the command's events are told from everyone else's.
#[derive(Debug)]
pub enum Route {
    /// The command's own process subscribed, and waits to be told to go on.
    Own {
        child: Child,
        wire: Wire,
        /// How its workers will be followed, if they will.
        invitation: Option<Invitation>,
    },
    /// Every process's events arrive, and are sorted by ancestry.
    Privileged(Descendants),
    Simulated(Simulator),
}

impl Route {
    /// Ends a child that waits to become the command.
    pub fn give_up(self) {
        if let Self::Own { child, wire, .. } = self {
            wire.send(&Message::GiveUp);
            child.reap();
        }
    }
}

/// A signal ended the child before it became the command. This is its status.
#[derive(Debug)]
pub struct Interrupted(pub u8);

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "interrupted by signal {}", self.0 - 128)
    }
}

impl std::error::Error for Interrupted {}

pub fn prepare(options: &Options) -> Result<(Collector, Route)> {
    let (builder, simulator) = options.driver.builder(&options.events);
    if let Some(simulator) = simulator {
        return Ok((builder.start()?, Route::Simulated(simulator)));
    }
    // The process connector numbers processes as the host does.
    if !options.no_children && is_privileged() && has_host_pids() {
        let collector = builder.clone().start()?;
        match Descendants::follow(Pid::this()) {
            Ok(descendants) => return Ok((collector, Route::Privileged(descendants))),
            Err(error) if options.no_preload => warn_of_no_workers(&error),
            Err(_) => {}
        }
    }
    let of_devices = EventMask::POWER | EventMask::GPU_PRE_RESET | EventMask::GPU_POST_RESET;
    let preloads = !(options.no_preload
        || options.no_children
        || of_devices.contains(options.events.events()));
    startup::raise_file_limit();
    // The device comes first, so that nothing is installed on a host that has no GPU.
    let mut handover = Some(Handover::open(builder.clone())?);
    let invitation =
        preloads.then(Invitation::new).and_then(|made| made.inspect_err(warn_of_no_workers).ok());
    for patience in PATIENCE_WHEN_UNSURE_MS.map(Duration::from_millis) {
        let handover = handover.take().map_or_else(|| Handover::open(builder.clone()), Ok)?;
        let variables = invitation.iter().flat_map(Invitation::variables).collect();
        if let Some((collector, child, wire)) =
            subscribe_child(handover, options, patience, variables)?
        {
            return Ok((collector, Route::Own { child, wire, invitation }));
        }
    }
    bail!("the driver did not let go of the child in time, so it is not safe to watch it")
}

/// Returns `None` if the child's entry may still be there, so that a new child has to try.
/// The open device in `handover` keeps the GPUs from being repartitioned under the child's descriptors.
fn subscribe_child(
    handover: Handover,
    options: &Options,
    patience_when_unsure: Duration,
    variables: Variables,
) -> Result<Option<(Collector, Child, Wire)>> {
    let gpus = handover.gpus().map(|gpu| gpu.get()).collect();
    let stage = Stage::Subscribe {
        sysfs: options.driver.sysfs.clone().into(),
        events: options.events.events().bits(),
        gpus,
        patience_when_unsure,
        variables,
    };
    let (wire, childs_wire) = Wire::pair().context("cannot make a socket")?;
    let child = Child::spawn(&mut stage.command(&childs_wire, &options.command))
        .context("cannot start a second kfd-watch")?;
    drop(childs_wire);

    let mut descriptors = Vec::new();
    let answer = loop {
        match wire.receive(&mut descriptors) {
            Some(Message::Descriptors(_)) => {}
            other => break other,
        }
    };
    let failure = match answer {
        Some(Message::Ready { host_pid }) => {
            match handover.collect_from(child.pid, host_pid.and_then(Pid::new), descriptors) {
                Ok(collector) => return Ok(Some((collector, child, wire))),
                Err(error) => Some(Error::into(error)),
            }
        }
        Some(Message::Lingering) => None,
        Some(Message::Failed(reason)) => Some(anyhow!(reason)),
        _ => Some(anyhow!("the child ended before it had subscribed")),
    };
    wire.send(&Message::GiveUp);
    let status = child.reap();
    if signals::STOPPING.iter().any(|&signal| status == 128 + signal as u8) {
        bail!(Interrupted(status));
    }
    signals::wait_for_another_child();
    failure.map_or(Ok(None), Err)
}

/// Lets a waiting child become the command.
pub fn release(child: Child, wire: &Wire) -> io::Result<Child> {
    wire.send(&Message::Go);
    // A successful `exec` closes the child's end.
    match wire.receive(&mut Vec::new()) {
        Some(Message::NotExecuted(errno)) => {
            child.reap();
            Err(io::Error::from_raw_os_error(errno))
        }
        _ => Ok(child),
    }
}

pub fn spawn(words: &[OsString]) -> io::Result<Child> {
    Child::spawn(&mut child::command(words))
}
