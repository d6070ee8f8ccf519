//! The loop of a collector's reading thread.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use crossbeam_channel::Receiver;
use nix::errno::Errno;

use super::batches::BatchSender;
use super::outbox::Outbox;
use super::pump::Pump;
use crate::sys;

#[derive(Debug, Default)]
pub(super) struct Requests {
    pub(super) flushes: AtomicU64,
    pub(super) stop: AtomicBool,
}

pub(super) fn raise_priority(real_time: bool) -> nix::Result<()> {
    let granted = real_time.then(sys::take_real_time_priority);
    if granted != Some(Ok(())) {
        let _ = sys::take_short_time_slice();
    }
    granted.unwrap_or(Ok(()))
}

pub(super) fn read_until_stopped(
    mut pump: Pump,
    mut outbox: Outbox,
    requests: &Requests,
    switches: &Receiver<BatchSender>,
) {
    let mut flushed = 0;
    loop {
        // Load the requests first, so that the round reads all that was queued when they were made.
        let (stop, flushes) = (requests.stop.load(SeqCst), requests.flushes.load(SeqCst));
        if let Ok(batches) = switches.try_recv() {
            outbox.sender.switch_to(batches);
        }
        let timeout = match stop || flushes > flushed {
            true => Some(Duration::ZERO),
            false => outbox.retry_after(),
        };
        match pump.round(timeout, &mut outbox) {
            Err(Errno::EINTR) => continue,
            Ok(()) => flushed = flushes,
            // The program has closed our descriptors. The consumer sees the channel disconnect.
            Err(_) => break,
        }
        outbox.set_flushes_due(flushed);
        if stop {
            break;
        }
        outbox.catch_up();
    }
    outbox.close();
}
