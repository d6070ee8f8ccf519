//! The command's process: its signals, and its end.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::io;
use std::mem::MaybeUninit;
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use crossbeam_channel::Receiver;
use kfd_events::Pid;
use kfd_events::for_kfd_watch::lock;
use nix::errno::Errno;
use nix::sys::signal::{self, SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd;

use crate::terminal::say;
use crate::terminal::startup;

const FORWARDED: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
];

/// Holds back the signals that are meant for the command. Call it before any thread starts.
pub fn hold_signals() -> Result<SignalFd> {
    startup::hear_of_children()?;
    let signals: SigSet = FORWARDED.into_iter().chain([Signal::SIGCHLD]).collect();
    signals.thread_block()?;
    SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC).context("cannot listen for signals")
}

pub fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(words.first().cloned().unwrap_or_default());
    command.args(words.iter().skip(1));
    startup::restore_for(&mut command, None);
    command
}

/// Says why the command could not be executed, and returns the status that a shell would.
pub fn cannot_execute(words: &[OsString], error: &io::Error) -> u8 {
    let name = words.first().map(|word| word.to_string_lossy()).unwrap_or_default();
    if error.kind() == io::ErrorKind::NotFound {
        say::error(format_args!("{name}: command not found"));
        return 127;
    }
    say::error(format_args!("cannot execute {name}: {error}"));
    126
}

/// A child that has not been reaped, so that its pid is still its own.
#[derive(Debug)]
pub struct Child {
    pub pid: Pid,
    /// Emptied before it is reaped, so that no signal can reach the pid's next owner.
    target: Arc<Mutex<Option<unistd::Pid>>>,
    /// Whether an orphan of the command's has come to us and ended.
    pub reaped_an_orphan: bool,
}

impl Child {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let pid = Pid::new(command.spawn()?.id()).ok_or(io::ErrorKind::InvalidData)?;
        let target = Arc::new(Mutex::new(Some(unistd::Pid::from_raw(pid.get().cast_signed()))));
        Ok(Self { pid, target, reaped_an_orphan: false })
    }

    /// Forwards signals from a thread of its own, whatever the main one is stuck on. The channel
    /// gets a message whenever a child may have ended.
    pub fn forward(&self, signals: SignalFd) -> io::Result<Receiver<()>> {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        let target = Arc::clone(&self.target);
        let forward = move || {
            loop {
                let Ok(Some(info)) = signals.read_signal() else { continue };
                let Ok(signal) = Signal::try_from(info.ssi_signo.cast_signed()) else { continue };
                if signal == Signal::SIGCHLD {
                    let _ = sender.try_send(());
                } else if let Some(pid) = *lock(&target) {
                    // A key at the terminal signals the whole process group.
                    let is_from_keyboard = info.ssi_code == libc::SI_KERNEL
                        && matches!(signal, Signal::SIGINT | Signal::SIGQUIT);
                    let has_it =
                        is_from_keyboard && unistd::getpgid(Some(pid)) == Ok(unistd::getpgrp());
                    if !has_it && info.ssi_pid.cast_signed() != pid.as_raw() {
                        let _ = signal::kill(pid, signal);
                    }
                }
            }
        };
        std::thread::Builder::new().name("kfd-signals".into()).spawn(forward)?;
        Ok(receiver)
    }

    /// Whether it has ended. It stays a zombie; orphans that have ended are reaped.
    pub fn has_ended(&mut self) -> bool {
        loop {
            match wait(None, libc::WNOHANG | libc::WNOWAIT) {
                Some((pid, _)) if pid == self.pid => return true,
                Some((orphan, _)) => self.reaped_an_orphan |= wait(Some(orphan), 0).is_some(),
                None => return false,
            }
        }
    }

    /// Waits for it to end, and returns its status as a shell would.
    pub fn reap(self) -> u8 {
        wait(Some(self.pid), libc::WNOWAIT);
        *lock(&self.target) = None;
        wait(Some(self.pid), 0).map_or(crate::status::FAILED, |(_, status)| status)
    }
}

/// nix's `waitid` fails for a child that a real-time signal killed.
fn wait(pid: Option<Pid>, flags: i32) -> Option<(Pid, u8)> {
    let (kind, id) = pid.map_or((libc::P_ALL, 0), |pid| (libc::P_PID, pid.get()));
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: the call writes only `info`.
    while unsafe { libc::waitid(kind, id, info.as_mut_ptr(), libc::WEXITED | flags) } < 0 {
        if Errno::last() != Errno::EINTR {
            return None;
        }
    }
    // SAFETY: `info` is zeroes, which give pid 0, or a child's record, which has these fields.
    let (pid, code, value) = unsafe {
        let info = info.assume_init();
        (info.si_pid(), info.si_code, info.si_status())
    };
    Some((
        Pid::new(pid.cast_unsigned())?,
        if code == libc::CLD_EXITED { value as u8 } else { 128 + value as u8 },
    ))
}
