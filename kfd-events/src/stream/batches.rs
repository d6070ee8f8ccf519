//! Hands items over many at a time, which spares a wake-up and two copies for most of them.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::channel_sender::ChannelSender;
use crate::event::item::Item;
use crate::sys::origin::Origin;

/// A batch with this many items is sent at once. It still fits a core's cache.
const FULL: usize = 1024;
/// The longest delay before a partial batch of memory events is sent.
pub(super) const LINGER: Duration = Duration::from_millis(2);
/// With this many batches unread, the next one grows instead of being sent.
const MAX_UNREAD: usize = 16;
const MAX_SPARES: usize = 3;

/// Items in the order of the stream, from [`Collector::batches`](crate::Collector::batches).
///
/// They count against the collector's [capacity](crate::Builder::capacity) until it is dropped.
#[derive(Debug)]
pub struct Batch {
    items: Vec<Item>,
    counted: usize,
    pool: Arc<Pool>,
}

/// What the consumer gives back. Nobody ever waits on its channel, so using that takes no lock.
#[derive(Debug)]
struct Pool {
    items_out: AtomicUsize,
    spares: Sender<Vec<Item>>,
    origin: Origin,
}

impl Batch {
    /// Takes the items out.
    pub fn drain(&mut self) -> impl ExactSizeIterator<Item = Item> {
        self.items.drain(..)
    }
}

impl Deref for Batch {
    type Target = [Item];

    fn deref(&self) -> &[Item] {
        &self.items
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.items.clear();
        self.pool.items_out.fetch_sub(self.counted, Relaxed);
        // A buffer that grew while the consumer was away is freed.
        if self.items.capacity() == FULL && !self.pool.origin.is_forked() {
            let _ = self.pool.spares.try_send(std::mem::take(&mut self.items));
        }
    }
}

#[derive(Debug)]
pub(super) struct BatchSender {
    channel: ChannelSender<Batch>,
    filling: Vec<Item>,
    is_urgent: bool,
    next_due: Instant,
    pool: Arc<Pool>,
    spares: Receiver<Vec<Item>>,
}

impl BatchSender {
    pub(super) fn new(relayed: bool) -> (Self, Receiver<Batch>) {
        // There is room for the last batch, and for those that a relay is moving.
        let (mut channel, receiver) = ChannelSender::new(4 * MAX_UNREAD, Arc::default());
        if relayed {
            // Without the thread every item still arrives, though the reader may wait for a lock.
            let _ = channel.start_relay();
        }
        let (given_back, spares) = crossbeam_channel::bounded(MAX_SPARES);
        let pool = Pool { items_out: 0.into(), spares: given_back, origin: Origin::new() };
        let sender = Self {
            channel,
            filling: Vec::with_capacity(FULL),
            is_urgent: false,
            next_due: Instant::now(),
            pool: Arc::new(pool),
            spares,
        };
        (sender, receiver)
    }

    /// How many items the consumer has yet to finish with.
    pub(super) fn len(&self) -> usize {
        self.filling.len() + self.pool.items_out.load(Relaxed)
    }

    pub(super) fn is_behind(&self) -> bool {
        !self.filling.is_empty()
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.channel.len() >= MAX_UNREAD
    }

    pub(super) fn push(&mut self, item: Item, is_urgent: bool) {
        self.is_urgent |= is_urgent;
        self.filling.push(item);
        if self.filling.len() == FULL && !self.is_blocked() {
            self.send();
        }
    }

    pub(super) fn send_if_due(&mut self) {
        let is_due = || self.is_urgent || Instant::now() >= self.next_due;
        if self.is_behind() && is_due() && !self.is_blocked() {
            self.send();
        }
    }

    fn send(&mut self) {
        let spare = self.spares.try_recv().unwrap_or_else(|_| Vec::with_capacity(FULL));
        let items = std::mem::replace(&mut self.filling, spare);
        self.pool.items_out.fetch_add(items.len(), Relaxed);
        self.channel.push(Batch { counted: items.len(), items, pool: Arc::clone(&self.pool) });
        self.channel.send_waiting();
        (self.is_urgent, self.next_due) = (false, Instant::now() + LINGER);
    }
}

/// Dropping it sends the items that are still waiting.
impl Drop for BatchSender {
    fn drop(&mut self) {
        if self.is_behind() {
            self.send();
        }
    }
}
