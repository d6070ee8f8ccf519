//! Sends items, or batches of them, into the consumer's channel.
//!
//! Waking a consumer takes a lock inside the channel, which the consumer can hold while it is
//! preempted. Real-time priority is of no use to a reader that waits for that lock. So such a reader
//! passes its items to a relay thread, through a queue that never blocks, and the relay sends them.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender, TryRecvError};

use super::pollable::Doorbell;
use crate::event::error::Error;
use crate::sys::threads::spawn;

/// Items are sent this many at a time, because each single item would wake a quick consumer again.
const BATCH: usize = 512;
const RELAY_QUEUE: usize = 2 * BATCH;

#[derive(Debug)]
pub(super) struct ChannelSender<T> {
    channel: Sender<T>,
    /// It can hold all that the channel can, so that the reader never allocates.
    waiting: Vec<T>,
    relay: Option<(Sender<T>, JoinHandle<()>)>,
    /// It comes last, so that it is dropped after the channel has been disconnected.
    bell: LastRing,
}

#[derive(Debug)]
struct LastRing(Arc<Doorbell>);

impl Drop for LastRing {
    fn drop(&mut self) {
        self.0.ring_for_ever();
    }
}

impl<T: Send + 'static> ChannelSender<T> {
    pub(super) fn new(capacity: usize, bell: Arc<Doorbell>) -> (Self, Receiver<T>) {
        let (channel, receiver) = crossbeam_channel::bounded(capacity);
        let waiting = Vec::with_capacity(BATCH.min(capacity));
        (Self { channel, waiting, relay: None, bell: LastRing(bell) }, receiver)
    }

    pub(super) fn start_relay(&mut self) -> Result<(), Error> {
        let (queue, queued) = crossbeam_channel::bounded(2 * RELAY_QUEUE);
        let (channel, bell) = (self.channel.clone(), Arc::clone(&self.bell.0));
        self.relay = Some((queue, spawn("kfd-relay", move || relay(&queued, &channel, &bell))?));
        self.waiting.reserve(self.capacity());
        Ok(())
    }
}

impl<T> ChannelSender<T> {
    pub(super) fn capacity(&self) -> usize {
        self.channel.capacity().unwrap_or(0)
    }

    /// How many items the consumer has yet to take. One that the relay is moving may be miscounted.
    pub(super) fn len(&self) -> usize {
        self.waiting.len()
            + self.relay.as_ref().map_or(0, |(queue, _)| queue.len())
            + self.channel.len()
    }

    pub(super) fn is_behind(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The caller makes sure that there is room.
    pub(super) fn push(&mut self, item: T) {
        self.waiting.push(item);
        if self.waiting.len().is_multiple_of(BATCH) {
            self.send_waiting();
        }
    }

    pub(super) fn send_waiting(&mut self) {
        let (next, room) = match &self.relay {
            Some((queue, _)) => (queue, RELAY_QUEUE.saturating_sub(queue.len())),
            None => (&self.channel, usize::MAX),
        };
        let count = room.min(self.waiting.len());
        // There is room, and the collector holds a receiver for as long as this runs.
        self.waiting.drain(..count).for_each(|item| _ = next.try_send(item));
        match &self.relay {
            _ if count == 0 => {}
            Some((_, thread)) => thread.thread().unpark(),
            None => self.bell.0.ring(),
        }
    }
}

/// Dropping it sends the items that are still waiting.
impl<T> Drop for ChannelSender<T> {
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.relay.take() {
            drop(queue);
            thread.thread().unpark();
            let _ = thread.join();
        }
        self.send_waiting();
    }
}

fn relay<T>(queued: &Receiver<T>, channel: &Sender<T>, bell: &Doorbell) {
    loop {
        match queued.try_recv() {
            Ok(item) => {
                let _ = channel.try_send(item);
                queued.try_iter().take(BATCH).for_each(|item| _ = channel.try_send(item));
                bell.ring();
            }
            Err(TryRecvError::Empty) => thread::park(),
            Err(TryRecvError::Disconnected) => return,
        }
    }
}
