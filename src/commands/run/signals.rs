//! Forwards signals to the command from a thread of its own, whatever the main one is stuck on.

use std::os::fd::AsFd;
use std::time::Instant;

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender};
use kfd_events::Pid;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{self, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd;
use parking_lot::Mutex;

use super::wait;
use super::witness::Witness;
use crate::status;
use crate::terminal::signals::{GRACE, give_up};
use crate::terminal::{sigbus, startup};

pub const STOPPING: [Signal; 4] =
    [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
const OTHERS: [Signal; 4] = [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGALRM, Signal::SIGCHLD];

/// Where signals go.
#[derive(Debug)]
enum Target {
    /// There is no child yet, so these wait for one.
    Waiting(Vec<Signal>),
    /// A child that has not been reaped, so that its pid is still its own.
    Child(Pid),
    /// The last child has been reaped, with this status.
    Reaped(u8),
}

static TARGET: Mutex<Target> = Mutex::new(Target::Waiting(Vec::new()));

/// It is there from the start until the command has ended.
static WITNESS: Mutex<Option<Witness>> = Mutex::new(None);

/// Call it before any other thread starts. The channel gets a message whenever a child may have ended.
pub fn forward() -> Result<Receiver<()>> {
    startup::hear_of_children()?;
    let signals: SigSet = STOPPING.into_iter().chain(OTHERS).collect();
    let source = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let (sender, receiver) = crossbeam_channel::bounded(1);
    signals.thread_block()?;
    let (started, is_ready) = crossbeam_channel::bounded(1);
    std::thread::Builder::new()
        .name("kfd-signals".into())
        .spawn(move || {
            *WITNESS.lock() = Witness::start();
            let _ = started.send(());
            listen(&source, &sender)
        })
        .inspect_err(|_| _ = signals.thread_unblock())
        .context("cannot start a thread")?;
    let _ = is_ready.recv();
    sigbus::relay_as(Signal::SIGCHLD)?;
    Ok(receiver)
}

/// Sends this child the signals that have waited, and all from now on.
pub fn forward_to(child: Pid) {
    let mut target = TARGET.lock();
    if let Target::Waiting(signals) = std::mem::replace(&mut *target, Target::Child(child)) {
        signals.into_iter().for_each(|signal| _ = signal::kill(raw(child), signal));
    }
}

/// Call it before the child is reaped, so that no signal can reach its pid's next owner.
pub fn stop_forwarding(status: u8) {
    *TARGET.lock() = Target::Reaped(status);
}

/// Holds signals again, because the child that was reaped was not the command.
pub fn wait_for_another_child() {
    *TARGET.lock() = Target::Waiting(Vec::new());
}

/// Call it once the command has ended, so that the witness is not taken for one of its processes.
pub fn dismiss_witness() {
    *WITNESS.lock() = None;
}

/// Takes a child that has ended, and reaps it if it is the witness.
pub fn forget_if_witness(pid: Pid) -> bool {
    WITNESS.lock().take_if(|witness| witness.pid() == Some(pid)).is_some()
}

fn raw(pid: Pid) -> unistd::Pid {
    unistd::Pid::from_raw(pid.get().cast_signed())
}

fn listen(source: &SignalFd, endings: &Sender<()>) -> ! {
    let (mut stopped_by, mut stuck_since) = (None, None);
    loop {
        let is_ending = stopped_by.is_some() || sigbus::has_begun();
        let timeout = if is_ending { PollTimeout::from(100u8) } else { PollTimeout::NONE };
        let _ = poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], timeout);
        let mut received = Vec::new();
        while let Ok(Some(info)) = source.read_signal() {
            match Signal::try_from(info.ssi_signo.cast_signed()) {
                Ok(Signal::SIGCHLD) | Err(_) => _ = endings.try_send(()),
                Ok(signal) => received.push((signal, info)),
            }
        }
        let of_the_group = ask_witness(received.iter().map(|(signal, _)| *signal).collect());
        for (signal, info) in &received {
            pass_on(*signal, info, of_the_group.contains(*signal));
            if STOPPING.contains(signal) && !startup::was_ignored(*signal) {
                stopped_by = Some(*signal);
            }
        }
        match status_if_stuck(stopped_by) {
            None => stuck_since = None,
            Some(status) if stuck_since.get_or_insert_with(Instant::now).elapsed() >= GRACE => {
                give_up(status)
            }
            Some(_) => {}
        }
    }
}

/// Those of the signals that went to the whole process group.
fn ask_witness(signals: SigSet) -> SigSet {
    WITNESS.lock().as_mut().map_or(SigSet::empty(), |witness| witness.take(signals))
}

fn pass_on(signal: Signal, info: &siginfo, is_for_group: bool) {
    match &mut *TARGET.lock() {
        Target::Waiting(signals) if !signals.contains(&signal) => signals.push(signal),
        Target::Child(pid) => {
            // A key at the terminal signals the whole process group, which is known even without a witness.
            let is_from_keyboard = info.ssi_code == libc::SI_KERNEL
                && matches!(signal, Signal::SIGINT | Signal::SIGQUIT);
            let has_it = (is_for_group || is_from_keyboard)
                && unistd::getpgid(Some(raw(*pid))) == Ok(unistd::getpgrp());
            if !has_it && info.ssi_pid != pid.get() {
                let _ = signal::kill(raw(*pid), signal);
            }
        }
        _ => {}
    }
}

/// The status to exit with, if this process ought to be ending and only an output can be keeping it.
fn status_if_stuck(stopped_by: Option<Signal>) -> Option<u8> {
    if sigbus::has_begun() {
        return Some(status::CANNOT_COLLECT);
    }
    let as_killed = 128 + stopped_by? as u8;
    let status = match *TARGET.lock() {
        Target::Waiting(_) => as_killed,
        Target::Child(pid) => wait::status_if_ended(pid)?,
        Target::Reaped(status) => status,
    };
    // Success would claim that the limits were met.
    Some(if status == 0 { as_killed } else { status })
}
