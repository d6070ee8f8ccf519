//! Tells a signal that was sent to the whole process group from one that was sent to this process alone.
//!
//! The kernel does not say which it was. So an idle child stays in the group with its signals blocked, and
//! those that reach it stay pending, where `/proc` shows them. It is another program, so that
//! `pkill kfd-watch` and the like pass it by.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use kfd_events::Pid;
use kfd_events::internal::number_in_proc;
use nix::sys::signal::{SigSet, Signal};

use crate::terminal::startup;

/// A service manager or a scheduler signals a job's processes one by one, within this long.
const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub struct Witness {
    child: Child,
    /// The signals that reached the child before this one, and have not been asked about.
    inherited: u64,
}

impl Witness {
    /// It ends with this process, because its input does.
    pub fn start() -> Option<Self> {
        let mut command = Command::new("/bin/cat");
        command.env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        startup::block_signals_for(&mut command);
        command.spawn().ok().map(|child| Self { child, inherited: 0 })
    }

    pub fn pid(&self) -> Option<Pid> {
        Pid::new(self.child.id())
    }

    /// Those of `signals` that it has received too. It then forgets them.
    pub fn take(&mut self, signals: SigSet) -> SigSet {
        let asked = signals.iter().map(bit).sum::<u64>();
        if asked == 0 {
            return signals;
        }
        let began = Instant::now();
        while self.received() & asked != asked && began.elapsed() < PATIENCE {
            thread::sleep(PATIENCE / 10);
        }
        // A signal stays pending for good, so the child is replaced. The new one starts before the old one
        // is read, so that no signal passes between them.
        let next = Self::start();
        let received = self.received();
        if let Some(next) = next {
            *self = next;
            self.inherited = received & !asked;
        }
        signals.iter().filter(|&signal| received & bit(signal) != 0).collect()
    }

    fn received(&self) -> u64 {
        self.inherited | self.pending().unwrap_or(0)
    }

    fn pending(&self) -> Option<u64> {
        let status =
            fs::read_to_string(format!("/proc/{}/status", number_in_proc(self.pid()?)?)).ok()?;
        let mask = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"))?;
        u64::from_str_radix(mask.trim(), 16).ok()
    }
}

/// A signal's bit in the masks of `/proc`.
fn bit(signal: Signal) -> u64 {
    1 << (signal as i32 - 1)
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
