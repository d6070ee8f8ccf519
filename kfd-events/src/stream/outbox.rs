//! Feeds the channel without ever waiting for the consumer, and counts what does not fit.
//!
//! Lanes are ranked in tiers by importance, and a higher tier may fill the channel further. A tier
//! that reaches its limit discards items until the consumer has freed a quarter of the capacity.
//! It then sends its loss counts and resumes. So a count always comes before its lane's next event,
//! and counts do not crowd out events.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::channel_sender::ChannelSender;
use super::connection::Settings;
use super::delivery::{BACKLOG_RETRY, Delivery};
use super::lane_reader::wanted_kinds;
use super::pollable::Doorbell;
use super::ports::Ports;
use super::pump::Sink;
use crate::event::error::Error;
use crate::event::item::{FlushId, Item, Loss, LossCause};
use crate::event::kind::EventMask;
use crate::event::lane::Lane;
use crate::event::note::Note;

const BULK: usize = 0;
const STALLS: usize = 1;
const FAULTS: usize = 2;
const RESETS: usize = 3;
/// Each tier may queue this many more items than the tier below it, not counting loss items.
const RESERVE: usize = 256;
/// A GPU that keeps coming and going must not grow the queue of notes for ever.
const MAX_WAITING_NOTES: usize = 4096;

fn tier(lane: Lane) -> usize {
    match lane {
        Lane::Device | Lane::VmFaults => FAULTS,
        Lane::Queues | Lane::Processes => STALLS,
        _ => BULK,
    }
}

/// The loss items of one GPU and lane that have not been sent yet.
#[derive(Debug, Default)]
struct PendingLoss {
    kernel: Option<Loss>,
    channel: Option<Loss>,
}

#[derive(Debug)]
pub(super) struct Outbox {
    pub(super) sender: Delivery,
    /// How many items can be unread, with all that is kept in reserve.
    room: usize,
    ports: Arc<Ports>,
    limits: [usize; 4],
    /// How far below its limit the channel must fall before a tier resumes.
    slack: usize,
    /// An upper bound on the channel's length, kept because asking the channel costs a cache miss.
    length_bound: usize,
    overflowing: [bool; 3],
    pending: Vec<PendingLoss>,
    notes: VecDeque<Note>,
    flushes_due: u64,
    flushes_sent: u64,
}

impl Outbox {
    pub(super) fn new(
        settings: &Settings,
        ports: Arc<Ports>,
        bell: Arc<Doorbell>,
    ) -> Result<(Self, Receiver<Item>), Error> {
        let (capacity, step) = (settings.capacity, RESERVE + 2 * ports.slots.len());
        // The last step is kept for `close`, and even that never fills it. A sender that finds
        // the channel full spins, and at real-time priority it would starve the consumer.
        let room = capacity + 4 * step;
        let (mut sender, receiver) = ChannelSender::new(room, bell);
        if settings.real_time {
            sender.start_relay()?;
        }
        let outbox = Self {
            sender: Delivery::OneByOne(sender, receiver.clone()),
            room,
            limits: [BULK, STALLS, FAULTS, RESETS].map(|tier| capacity + tier * step),
            slack: capacity.div_ceil(4),
            length_bound: 0,
            overflowing: [false; 3],
            pending: ports.slots.iter().map(|_| PendingLoss::default()).collect(),
            notes: VecDeque::new(),
            flushes_due: 0,
            flushes_sent: 0,
            ports,
        };
        Ok((outbox, receiver))
    }

    #[inline(always)]
    fn is_below(&mut self, level: usize) -> bool {
        if self.length_bound >= level {
            self.length_bound = self.sender.len();
        }
        self.length_bound < level
    }

    #[inline(always)]
    fn send_in_tier(&mut self, tier: usize, item: Item) {
        self.length_bound += 1;
        self.sender.push(item, tier > BULK);
    }

    /// Sends a loss count, a note or a marker.
    fn send(&mut self, item: Item) {
        self.send_in_tier(STALLS, item);
    }

    #[inline(never)]
    fn discard(&mut self, slot: usize, item: Item) {
        let lane = self.ports.slots[slot].lane;
        self.overflowing[tier(lane)] = true;
        let Some(mut loss) = Loss::from_discarded(&item) else { return };
        if loss.events == lane.events() {
            loss.events = wanted_kinds(lane, self.ports.wanted());
        }
        let pending = match loss.cause {
            LossCause::KernelBuffer => &mut self.pending[slot].kernel,
            LossCause::Channel => &mut self.pending[slot].channel,
        };
        *pending = Some(pending.map_or(loss, |old| old.union(loss)));
    }

    /// Asks for the markers of all flushes up to `id`. They follow everything that was read so far.
    pub(super) fn set_flushes_due(&mut self, id: u64) {
        self.flushes_due = id;
    }

    /// How long the reader may wait for events before it has to [`catch_up`](Self::catch_up).
    pub(super) fn retry_after(&self) -> Option<Duration> {
        let has_backlog = self.overflowing.contains(&true)
            || !self.notes.is_empty()
            || self.flushes_sent < self.flushes_due;
        self.sender.retry_after().or(has_backlog.then_some(BACKLOG_RETRY))
    }

    /// Ends a round: sends its items, and as much of the backlog as there is room for.
    pub(super) fn catch_up(&mut self) {
        for tier in [FAULTS, STALLS, BULK] {
            if self.overflowing[tier] && self.is_below(self.limits[tier] - self.slack + 1) {
                self.send_pending(tier);
            }
        }
        self.send_notes(self.limits[RESETS]);
        if !self.overflowing.contains(&true) && self.notes.is_empty() {
            self.send_markers(self.limits[STALLS]);
        }
        self.sender.end_round();
    }

    /// Sends the last counts, for which there is always room, and disconnects.
    pub(super) fn close(mut self) {
        for tier in [FAULTS, STALLS, BULK] {
            self.send_pending(tier);
        }
        let level = self.room - RESERVE / 4;
        self.send_notes(level);
        self.send_markers(level);
    }

    fn send_pending(&mut self, resumed: usize) {
        self.overflowing[resumed] = false;
        for slot in 0..self.pending.len() {
            if tier(self.ports.slots[slot].lane) == resumed {
                let PendingLoss { kernel, channel } = std::mem::take(&mut self.pending[slot]);
                channel.into_iter().chain(kernel).for_each(|loss| self.send(Item::Loss(loss)));
            }
        }
    }

    fn send_notes(&mut self, level: usize) {
        while !self.notes.is_empty() && self.is_below(level) {
            if let Some(note) = self.notes.pop_front() {
                self.send(Item::Note(note));
            }
        }
    }

    fn send_markers(&mut self, level: usize) {
        while self.flushes_sent < self.flushes_due && self.is_below(level) {
            self.flushes_sent += 1;
            self.send(Item::Flushed(FlushId(self.flushes_sent)));
        }
    }
}

impl Sink for Outbox {
    #[inline(always)]
    fn item(&mut self, slot: usize, item: Item) {
        let tier = tier(self.ports.slots[slot].lane);
        let is_reset = |item: &Item| match item {
            Item::Event(event) => {
                event.kind().is_some_and(|kind| EventMask::RESETS.contains(kind.mask()))
            }
            _ => false,
        };
        if !self.overflowing[tier] && self.is_below(self.limits[tier])
            || is_reset(&item) && self.is_below(self.limits[RESETS])
        {
            self.send_in_tier(tier, item);
        } else {
            self.discard(slot, item);
        }
    }

    fn note(&mut self, note: Note) {
        if self.notes.len() == MAX_WAITING_NOTES {
            self.notes.pop_front();
        }
        self.notes.push_back(note);
    }
}
