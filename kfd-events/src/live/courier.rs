//! Carries admitted items into the consumer's channel.
//!
//! Waking a consumer takes a lock inside the channel, which the consumer can hold while it is
//! preempted. A real-time reader that waited for it would lose its priority's worth, so it leaves
//! that to a relay thread, through a queue on which nobody ever sleeps.

use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender, TryRecvError};

use super::threads::spawn;
use crate::model::error::Error;
use crate::model::item::Item;

/// Items wait this many at a time: sent one by one, they would wake a quick consumer again and again.
const BATCH: usize = 512;
const RELAY_QUEUE: usize = 2 * BATCH;

#[derive(Debug)]
pub(super) struct Courier {
    channel: Sender<Item>,
    /// It can hold all that the channel can, so that the reader never allocates.
    waiting: Vec<Item>,
    relay: Option<(Sender<Item>, JoinHandle<()>)>,
}

impl Courier {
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

    /// The items that the consumer has yet to take, give or take one in the relay's hands.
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
            self.dispatch();
        }
    }

    pub(super) fn dispatch(&mut self) {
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

/// Delivers what is left.
impl Drop for Courier {
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.relay.take() {
            drop(queue);
            thread.thread().unpark();
            let _ = thread.join();
        }
        self.dispatch();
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
