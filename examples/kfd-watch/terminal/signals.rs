//! Turns SIGINT and SIGTERM into an orderly end.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::Receiver;
use nix::sys::signal::{SigSet, Signal};

use crate::terminal::startup;

/// How long an orderly end may take. It can be stuck behind a pipe that nobody reads or writes.
const GRACE: Duration = Duration::from_secs(3);

/// Makes a write past `ulimit -f` fail like one to a full disk, instead of killing the process.
pub fn survive_file_size_limit() {
    let _ = SigSet::from(Signal::SIGXFSZ).thread_block();
}

/// A channel that gets a message when the tool is asked to stop. Call it before any thread starts.
/// If the tool has not ended after the grace period, it exits with `stuck_status`.
pub fn stop_requests(stuck_status: u8) -> Result<Receiver<()>> {
    let mut signals = Signal::SIGINT | Signal::SIGTERM;
    // `nohup` asks to outlive the terminal.
    if !startup::was_ignored(Signal::SIGHUP) {
        signals.add(Signal::SIGHUP);
    }
    signals.thread_block()?;
    let (sender, receiver) = crossbeam_channel::bounded(1);
    let wait = move || {
        while signals.wait().is_err() {}
        let _ = sender.send(());
        thread::sleep(GRACE);
        // Standard error may be stuck too.
        let _ = thread::Builder::new().spawn(|| {
            crate::terminal::say::warning("gave up waiting for a pipe; output is incomplete")
        });
        thread::sleep(Duration::from_millis(100));
        std::process::exit(stuck_status.into());
    };
    thread::Builder::new()
        .name("kfd-signals".into())
        .spawn(wait)
        .context("cannot start a thread")?;
    Ok(receiver)
}
