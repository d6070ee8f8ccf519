//! The command's process: its start and its end.

use std::ffi::OsString;
use std::io;
use std::process::Command;

use kfd_events::Pid;
use serde::{Deserialize, Serialize};

use super::signals;
use super::wait::wait;
use crate::terminal::{say, startup};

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

/// How the command ended.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Exit {
    /// As a shell gives it.
    pub status: u8,
    /// Whether an orphan of the command's had come to its parent and ended.
    pub reaped_an_orphan: bool,
}

/// A child that has not been reaped, so that its pid is still its own.
#[derive(Debug)]
pub struct Child {
    pub pid: Pid,
    reaped_an_orphan: bool,
}

impl Child {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let pid = Pid::new(command.spawn()?.id()).ok_or(io::ErrorKind::InvalidData)?;
        signals::forward_to(pid);
        Ok(Self { pid, reaped_an_orphan: false })
    }

    /// `None` while it runs. It stays a zombie; orphans that have ended are reaped.
    pub fn exit(&mut self) -> Option<Exit> {
        loop {
            let (pid, status) = wait(None, libc::WNOHANG | libc::WNOWAIT)?;
            if pid == self.pid {
                signals::dismiss_witness();
                return Some(Exit { status, reaped_an_orphan: self.reaped_an_orphan });
            }
            self.reaped_an_orphan |=
                !signals::forget_if_witness(pid) && wait(Some(pid), libc::WNOHANG).is_some();
        }
    }

    /// Waits for it to end, and returns its status as a shell would.
    pub fn reap(self) -> u8 {
        let status =
            wait(Some(self.pid), libc::WNOWAIT).map_or(crate::status::FAILED, |(_, status)| status);
        signals::stop_forwarding(status);
        wait(Some(self.pid), 0);
        status
    }
}
