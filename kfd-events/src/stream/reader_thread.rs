//! The loop of a collector's reading thread.
//!
//! The reading thread only waits, reads and decodes. It does no file I/O and waits for no lock of ours, because it
//! may have real-time priority. For the same reason it never lets the channel fill: a crossbeam sender that meets a
//! full channel spins, and would starve the consumer that it waits for. And it leaves waking the consumer to a
//! relay thread, because that takes a lock inside the channel.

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

/// Without real-time priority, the thread keeps the usual time slice. With a shorter one the scheduler often
/// passes it over until the next tick, and on busy cores it loses several times as many events.
pub(super) fn raise_priority(real_time: bool) -> nix::Result<()> {
    if real_time { sys::take_real_time_priority() } else { Ok(()) }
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
