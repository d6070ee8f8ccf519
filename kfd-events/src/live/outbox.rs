//! Feeds the channel without ever waiting for the consumer, and counts what does not fit.
//!
//! Each tier of importance may fill the channel to a higher level than the one below. A tier that
//! overflows discards until the consumer has made real room, then sends its counts and goes on; so
//! a count always precedes its lane's next event, and counts do not crowd out events.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_channel::Receiver;

use super::courier::Courier;
use super::ports::Ports;
use super::pump::Sink;
use super::stream::share;
use crate::live::builder::Builder;
use crate::model::error::Error;
use crate::model::item::{FlushId, Item, Loss, LossCause};
use crate::model::kind::EventMask;
use crate::model::lane::Lane;
use crate::model::note::Note;
use crate::model::units::BootTime;

const BULK: usize = 0;
const STALLS: usize = 1;
const FAULTS: usize = 2;
const RESETS: usize = 3;
/// How many more items each tier may queue than the one below, besides that one's loss items.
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

/// The loss items that one GPU and lane is owed.
#[derive(Debug, Default)]
struct Debt {
    kernel: Option<Loss>,
    channel: Option<Loss>,
}

#[derive(Debug)]
pub(super) struct Outbox {
    courier: Courier,
    ports: Arc<Ports>,
    limits: [usize; 4],
    /// How far below its limit the channel must fall before a tier resumes.
    slack: usize,
    /// At least the channel's length. Asking the channel costs a cache miss.
    length_bound: usize,
    overflowing: [bool; 3],
    debts: Vec<Debt>,
    notes: VecDeque<Note>,
    flushes_due: u64,
    flushes_sent: u64,
}

impl Outbox {
    pub(super) fn new(
        builder: &Builder,
        ports: Arc<Ports>,
    ) -> Result<(Self, Receiver<Item>), Error> {
        let (capacity, step) = (builder.capacity, RESERVE + 2 * ports.slots.len());
        // The last step is for `close`. It is never filled: a sender that meets a full channel
        // spins, and at real-time priority it then starves the consumer that it waits for.
        let (courier, receiver) = Courier::new(capacity + 4 * step, builder.real_time)?;
        let outbox = Self {
            courier,
            limits: [BULK, STALLS, FAULTS, RESETS].map(|tier| capacity + tier * step),
            slack: capacity.div_ceil(4),
            length_bound: 0,
            overflowing: [false; 3],
            debts: ports.slots.iter().map(|_| Debt::default()).collect(),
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
            self.length_bound = self.courier.len();
        }
        self.length_bound < level
    }

    #[inline(always)]
    fn send(&mut self, item: Item) {
        self.length_bound += 1;
        self.courier.push(item);
    }

    #[inline(never)]
    fn discard(&mut self, slot: usize, item: Item) {
        let (gpu, lane) = (self.ports.slots[slot].gpu, self.ports.slots[slot].lane);
        self.overflowing[tier(lane)] = true;
        let loss = match &item {
            Item::Loss(loss) => *loss,
            _ => {
                let time = item.time().unwrap_or_else(BootTime::now);
                let kind = if let Item::Event(event) = &item { event.kind() } else { None };
                let events =
                    kind.map_or_else(|| share(lane, self.ports.wanted()), |kind| kind.mask());
                let cause = LossCause::Channel;
                Loss { gpu, lane, events, cause, count: Some(1), since: time, until: time }
            }
        };
        let debt = match loss.cause {
            LossCause::KernelBuffer => &mut self.debts[slot].kernel,
            LossCause::Channel => &mut self.debts[slot].channel,
        };
        *debt = Some(debt.map_or(loss, |old| Loss {
            events: old.events | loss.events,
            count: old.count.map(|count| count + 1),
            since: old.since.min(loss.since),
            until: old.until.max(loss.until),
            ..old
        }));
    }

    /// Everything read so far lies before this flush's marker.
    pub(super) fn flush_through(&mut self, id: u64) {
        self.flushes_due = id;
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.overflowing.contains(&true)
            || self.courier.is_behind()
            || !self.notes.is_empty()
            || self.flushes_sent < self.flushes_due
    }

    /// Ends a round: sends its items, and as much of the backlog as there is room for.
    pub(super) fn catch_up(&mut self) {
        for tier in [FAULTS, STALLS, BULK] {
            if self.overflowing[tier] && self.is_below(self.limits[tier] - self.slack + 1) {
                self.pay(tier);
            }
        }
        self.send_notes(self.limits[RESETS]);
        if !self.overflowing.contains(&true) && self.notes.is_empty() {
            self.send_markers(self.limits[STALLS]);
        }
        self.courier.dispatch();
    }

    /// Sends the last counts, for which there is always room, and disconnects.
    pub(super) fn close(mut self) {
        for tier in [FAULTS, STALLS, BULK] {
            self.pay(tier);
        }
        let level = self.courier.capacity() - RESERVE / 4;
        self.send_notes(level);
        self.send_markers(level);
    }

    fn pay(&mut self, paid: usize) {
        self.overflowing[paid] = false;
        for slot in 0..self.debts.len() {
            if tier(self.ports.slots[slot].lane) == paid {
                let Debt { kernel, channel } = std::mem::take(&mut self.debts[slot]);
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
            self.send(item);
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
