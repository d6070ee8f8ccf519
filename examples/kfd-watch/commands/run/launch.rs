//! Gets a collector going for a command that has yet to start.

use std::ffi::OsString;
use std::io;

use anyhow::{Context, Result, anyhow, bail};
use kfd_events::for_kfd_watch::{Handover, has_host_pids, is_privileged};
use kfd_events::sim::Simulator;
use kfd_events::{Builder, Collector, Error};

use super::Options;
use super::child::{self, Child};
use super::descendants::Descendants;
use super::stages::Stage;
use super::wire::{Message, Wire};
use crate::terminal::say;

/// A child that cannot tell its entry from those of other new processes is replaced.
const ATTEMPTS: usize = 8;

/// How the command's events are told from everyone else's.
#[derive(Debug)]
pub enum Route {
    /// The command's own process subscribed, and waits to be told to go on.
    Own(Child, Wire),
    /// Every process's events arrive, and are sorted by ancestry.
    Privileged(Descendants),
    Simulated(Simulator),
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
        match Descendants::follow() {
            Ok(descendants) => return Ok((collector, Route::Privileged(descendants))),
            Err(error) => {
                say::warning(format_args!("cannot follow the command's children: {error:#}"))
            }
        }
    }
    for _ in 0..ATTEMPTS {
        if let Some(prepared) = subscribe_child(builder.clone(), options)? {
            return Ok(prepared);
        }
    }
    bail!("the driver did not let go of the child in time, so it is not safe to watch it")
}

/// `None` if a new child may do better.
fn subscribe_child(builder: Builder, options: &Options) -> Result<Option<(Collector, Route)>> {
    // First, because it keeps the driver loaded for as long as we hold the child's descriptors.
    let handover = Handover::open(builder)?;
    let gpus = handover.gpus().map(|gpu| gpu.get()).collect();
    let stage = Stage::Subscribe {
        sysfs: options.driver.sysfs.clone().into(),
        events: options.events.events().bits(),
        gpus,
    };
    let (wire, childs_wire) = Wire::pair().context("cannot make a socket")?;
    let child = Child::spawn(&mut stage.command(&childs_wire, &options.command))
        .context("cannot start a second kfd-watch")?;
    drop(childs_wire);

    let mut descriptors = Vec::new();
    let last_word = loop {
        match wire.receive(&mut descriptors) {
            Some(Message::Descriptors(_)) => {}
            other => break other,
        }
    };
    let failure = match last_word {
        Some(Message::Ready) => match handover.take(child.pid, None, descriptors) {
            Ok(collector) => return Ok(Some((collector, Route::Own(child, wire)))),
            Err(error) => Some(Error::into(error)),
        },
        Some(Message::Lingering) => None,
        Some(Message::Failed(reason)) => Some(anyhow!(reason)),
        _ => Some(anyhow!("the child ended before it had subscribed")),
    };
    wire.send(&Message::GiveUp);
    let status = child.reap();
    if [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM]
        .contains(&(i32::from(status) - 128))
    {
        bail!(Interrupted(status));
    }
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
