//! Sends items into the consumer's channel, in batches.
//!
//! Waking a consumer takes a lock inside the channel, which the consumer can hold while it is
//! preempted. Real-time priority is of no use to a reader that waits for that lock. So such a reader
//! passes its items to a relay thread, through a queue that never blocks, and the relay sends them.

use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender, TryRecvError};

use super::threads::spawn;
use crate::model::error::Error;
use crate::model::item::Item;

/// Items are sent this many at a time, because each single item would wake a quick consumer again.
const BATCH: usize = 512;
const RELAY_QUEUE: usize = 2 * BATCH;

#[derive(Debug)]
pub(super) struct ChannelSender {
    channel: Sender<Item>,
    /// It can hold all that the channel can, so that the reader never allocates.
    waiting: Vec<Item>,
    relay: Option<(Sender<Item>, JoinHandle<()>)>,
}

impl ChannelSender {
    pub(super) fn new(capacity: usize, relayed: bool) -> Result<(Self, Receiver<Item>), Error> {
        let (channel, receiver) = crossbeam_channel::bounded(capacity);
        let start_relay = || {
            let ((queue, queued), channel) =
                (crossbeam_channel::bounded(2 * RELAY_QUEUE), channel.clone());
            spawn("kfd-relay", move || relay(&queued, &channel)).map(|thread| (queue, thread))
        };
        let relay = relayed.then(start_relay).transpose()?;
        let waiting = Vec::with_capacity(if relayed { capacity } else { BATCH });
        Ok((Self { channel, waiting, relay }, receiver))
    }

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
    #[inline(always)]
    pub(super) fn push(&mut self, item: Item) {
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
        if let Some((_, thread)) = self.relay.as_ref().filter(|_| count > 0) {
            thread.thread().unpark();
        }
    }
}

/// Dropping it sends the items that are still waiting.
impl Drop for ChannelSender {
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.relay.take() {
            drop(queue);
            thread.thread().unpark();
            let _ = thread.join();
        }
        self.send_waiting();
    }
}

fn relay(queued: &Receiver<Item>, channel: &Sender<Item>) {
    loop {
        match queued.try_recv() {
            Ok(item) => _ = channel.try_send(item),
            Err(TryRecvError::Empty) => thread::park(),
            Err(TryRecvError::Disconnected) => return,
        }
    }
}
