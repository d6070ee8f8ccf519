//! Turns SIGINT and SIGTERM into an orderly end.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crossbeam_channel::{Receiver, Sender};
use nix::sys::signal::{SigSet, Signal};

use super::{say, screen, sigbus, startup};
use crate::status;

/// How long an orderly end may take. It can be stuck behind a pipe that nobody reads or writes.
pub const GRACE: Duration = Duration::from_secs(3);

/// A flight recorder may take this long instead, which is still less than systemd and Kubernetes allow.
const RECORDERS_GRACE: Duration = Duration::from_secs(20);

static HAS_A_RECORDER: AtomicBool = AtomicBool::new(false);

/// Gives an orderly end the time that a recorder needs to finish its segment on an overloaded host.
pub fn allow_for_a_recorder() {
    HAS_A_RECORDER.store(true, Relaxed);
}

/// Makes a write past `ulimit -f` fail like one to a full disk, instead of killing the process.
pub fn survive_file_size_limit() {
    let _ = SigSet::from(Signal::SIGXFSZ).thread_block();
}

/// A channel that gets a message when the tool is asked to stop. Call it before any thread starts.
/// If the tool has not ended after the grace period, it exits with `stuck_status`.
pub fn stop_requests(stuck_status: u8) -> Result<Receiver<()>> {
    let (sender, receiver) = crossbeam_channel::bounded(1);
    send_stop_requests(sender, stuck_status, SigSet::empty()).map(|()| receiver)
}

/// The same for a command that holds the device, which the driver can ask to stop too.
pub fn live_stop_requests() -> Result<(Sender<()>, Receiver<()>)> {
    live_stop_requests_and(SigSet::empty())
}

/// The same for a command that holds the screen too, which any usual way of killing it must give back.
pub fn screen_stop_requests() -> Result<Receiver<()>> {
    let others = Signal::SIGQUIT | Signal::SIGUSR1 | Signal::SIGUSR2 | Signal::SIGALRM;
    live_stop_requests_and(others).map(|(_, receiver)| receiver)
}

fn live_stop_requests_and(others: SigSet) -> Result<(Sender<()>, Receiver<()>)> {
    let (sender, receiver) = crossbeam_channel::bounded(1);
    send_stop_requests(sender.clone(), status::DONE, others)?;
    sigbus::relay_as(Signal::SIGTERM)?;
    Ok((sender, receiver))
}

/// The status of a live command that has ended in good order.
pub fn live_status() -> Result<u8> {
    ensure!(!sigbus::has_begun(), sigbus::MESSAGE);
    Ok(status::DONE)
}

fn send_stop_requests(sender: Sender<()>, stuck_status: u8, others: SigSet) -> Result<()> {
    let mut signals = others | Signal::SIGINT | Signal::SIGTERM;
    // `nohup` asks to outlive the terminal.
    if !startup::was_ignored(Signal::SIGHUP) {
        signals.add(Signal::SIGHUP);
    }
    signals.thread_block()?;
    let wait = move || {
        while signals.wait().is_err() {}
        let _ = sender.try_send(());
        // A GPU that is being unbound keeps the kernel spinning until this process has gone.
        let is_patient = HAS_A_RECORDER.load(Relaxed) && !sigbus::has_begun();
        thread::sleep(if is_patient { RECORDERS_GRACE } else { GRACE });
        give_up(if sigbus::has_begun() { status::FAILED } else { stuck_status })
    };
    let thread = thread::Builder::new().name("kfd-signals".into()).spawn(wait);
    thread.map(drop).context("cannot start a thread")
}

/// Exits although some output is stuck.
pub fn give_up(status: u8) -> ! {
    // Standard error may be stuck too.
    let _ = thread::Builder::new().spawn(|| {
        screen::restore();
        say::plain("kfd-watch: warning: gave up waiting for a pipe; output is incomplete")
    });
    thread::sleep(Duration::from_millis(100));
    std::process::exit(status.into())
}
