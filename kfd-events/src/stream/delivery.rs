//! The two ways in which items reach the consumer.

use std::time::Duration;

use crossbeam_channel::Receiver;

use super::batches::{BatchSender, LINGER};
use super::channel_sender::ChannelSender;
use crate::event::item::Item;

/// How often the reader tries again to send a backlog. A channel cannot signal that it has room.
pub(super) const BACKLOG_RETRY: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub(super) enum Delivery {
    /// The receiver is kept to take back what is unread, if the consumer asks for batches.
    OneByOne(ChannelSender<Item>, Receiver<Item>),
    InBatches(BatchSender),
}

impl Delivery {
    /// How many items the consumer has yet to take.
    pub(super) fn len(&self) -> usize {
        match self {
            Self::OneByOne(sender, _) => sender.len(),
            Self::InBatches(sender) => sender.len(),
        }
    }

    /// When to call [`end_round`](Self::end_round) again, if some items are still unsent.
    pub(super) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::OneByOne(sender, _) => sender.is_behind().then_some(BACKLOG_RETRY),
            Self::InBatches(sender) => {
                sender.is_behind().then(|| if sender.is_blocked() { BACKLOG_RETRY } else { LINGER })
            }
        }
    }

    /// The caller makes sure that there is room. An urgent item is sent by the end of the round.
    #[inline(always)]
    pub(super) fn push(&mut self, item: Item, is_urgent: bool) {
        match self {
            Self::OneByOne(sender, _) => sender.push(item),
            Self::InBatches(sender) => sender.push(item, is_urgent),
        }
    }

    pub(super) fn end_round(&mut self) {
        match self {
            Self::OneByOne(sender, _) => sender.send_waiting(),
            Self::InBatches(sender) => sender.send_if_due(),
        }
    }

    /// Disconnects the channel of single items. Those that are unread open the first batch.
    #[cold]
    pub(super) fn switch_to(&mut self, batches: BatchSender) {
        if let Self::OneByOne(sender, unread) = std::mem::replace(self, Self::InBatches(batches)) {
            drop(sender);
            unread.try_iter().for_each(|item| self.push(item, true));
        }
    }
}
