//! The command's process: its start and its end.

use std::ffi::OsString;
use std::io;
use std::process::Command;

use kfd_events::Pid;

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

/// A child that has not been reaped, so that its pid is still its own.
#[derive(Debug)]
pub struct Child {
    pub pid: Pid,
    /// Whether an orphan of the command's has come to us and ended.
    pub reaped_an_orphan: bool,
}

impl Child {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let pid = Pid::new(command.spawn()?.id()).ok_or(io::ErrorKind::InvalidData)?;
        signals::forward_to(pid);
        Ok(Self { pid, reaped_an_orphan: false })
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
        let status =
            wait(Some(self.pid), libc::WNOWAIT).map_or(crate::status::FAILED, |(_, status)| status);
        signals::stop_forwarding(status);
        wait(Some(self.pid), 0);
        status
    }
}
