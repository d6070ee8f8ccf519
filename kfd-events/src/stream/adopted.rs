//! Reads the descriptors that an adopter has added.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::OwnedFd;
use std::time::Duration;

use nix::sys::epoll::{EpollEvent, EpollFlags};

use super::lane_reader::LaneReader;
use super::pump::{Pump, Sink};
use crate::event::item::Item;
use crate::event::lane::Lane;
use crate::event::note::{Fact, Note};
use crate::event::units::{BootTime, Pid, Tid};

/// The driver has given a line to every listener within this long of the first.
const DELIVERY: Duration = Duration::from_micros(500);
const REMEMBERED_THREADS: usize = 256;

#[derive(Debug)]
pub(super) struct Descriptor {
    pub(super) giver: Pid,
    /// The slot of the same GPU and lane, under which its items and losses are counted.
    pub(super) slot: usize,
    pub(super) port: OwnedFd,
    pub(super) stream: LaneReader,
}

#[derive(Debug, Default)]
pub(super) struct Adopted {
    /// By epoll token. The tokens follow those of the slots, and are never used twice.
    descriptors: BTreeMap<u64, Descriptor>,
    pub(super) count: u64,
    /// Many kernels send the lines that name a thread to every listener. For each such lane, this
    /// says whether this kernel does, once its first line has shown it.
    is_broadcast: BTreeMap<Lane, bool>,
    /// The threads that the collector's own descriptors named last.
    named_to_us: VecDeque<(Lane, Tid)>,
}

impl Adopted {
    pub(super) fn note_own_line(&mut self, lane: Lane, thread: Tid) {
        if self.named_to_us.len() == REMEMBERED_THREADS {
            self.named_to_us.pop_front();
        }
        self.named_to_us.push_back((lane, thread));
    }
}

impl Pump {
    pub(super) fn adopt(&mut self, descriptors: Vec<Descriptor>, sink: &mut impl Sink) {
        for descriptor in descriptors {
            let token = self.ports.slots.len() as u64 + self.adopted.count;
            if self
                .ports
                .epoll
                .add(&descriptor.port, EpollEvent::new(EpollFlags::EPOLLIN, token))
                .is_err()
            {
                sink.note(Note::now(Fact::UnseenChildren));
            }
            self.adopted.count += 1;
            self.adopted.descriptors.insert(token, descriptor);
            // A flush that is under way has to include what this descriptor already holds.
            self.drain_adopted(token, sink);
        }
        self.ready.resize(
            self.ports.slots.len() + self.adopted.descriptors.len() + 1,
            EpollEvent::empty(),
        );
    }

    pub(super) fn release(&mut self, giver: Pid, exited: BootTime, sink: &mut impl Sink) {
        let own =
            self.adopted.descriptors.iter().filter(|(_, descriptor)| descriptor.giver == giver);
        for token in own.map(|(token, _)| *token).collect::<Vec<u64>>() {
            self.drain_adopted(token, sink);
            if let Some(Descriptor { slot, port, .. }) = self.adopted.descriptors.remove(&token) {
                let _ = self.ports.epoll.delete(&port);
                self.ports.slots[slot].close(Box::new(port));
            }
        }
        sink.note(Note { time: exited, fact: Fact::ProcessExit(giver) });
    }

    /// Closes the descriptors that are left, but not those of a GPU that has gone.
    pub(super) fn close_adopted(&mut self) {
        for Descriptor { slot, port, .. } in
            std::mem::take(&mut self.adopted.descriptors).into_values()
        {
            self.ports.slots[slot].close(Box::new(port));
        }
    }

    #[inline(never)]
    pub(super) fn drain_adopted(&mut self, token: u64, sink: &mut impl Sink) {
        let Some(Descriptor { giver, slot, port, stream }) =
            self.adopted.descriptors.get_mut(&token)
        else {
            return;
        };
        let (giver, slot, wanted) = (*giver, *slot, self.ports.wanted());
        let lane = self.ports.slots[slot].lane;
        let mut with_names = Vec::new();
        let drained = stream.drain(port, &mut self.scratch, wanted, |mut item| {
            if let Item::Event(event) = &mut item {
                let is_owned = event.pid.is_some() || event.task().is_some();
                // A line of no process reaches every listener, and so the collector's own descriptor.
                if event.kind().is_some_and(|kind| !is_owned || !wanted.contains(kind.mask())) {
                    return;
                }
                if is_owned {
                    event.set_owner(Some(giver));
                    event.is_adopted = true;
                }
            }
            if lane.has_names() { with_names.push(item) } else { sink.item(slot, item) }
        });
        if drained.is_err() {
            let _ = self.ports.epoll.delete(&*port);
            sink.note(Note::now(Fact::UnseenChildren));
        }
        if !with_names.is_empty() && !self.is_broadcast(slot, &with_names, sink) {
            with_names.into_iter().for_each(|item| sink.item(slot, item));
        }
    }

    /// Whether the collector's own descriptor gets these lines too, so that they are only copies.
    fn is_broadcast(&mut self, slot: usize, items: &[Item], sink: &mut impl Sink) -> bool {
        let lane = self.ports.slots[slot].lane;
        if let Some(&is_broadcast) = self.adopted.is_broadcast.get(&lane) {
            return is_broadcast;
        }
        let thread_of =
            |item: &Item| if let Item::Event(event) = item { Some(event.task()?.0) } else { None };
        let Some(thread) = items.iter().find_map(thread_of) else { return false };
        std::thread::sleep(DELIVERY);
        self.drain(slot, sink);
        *self
            .adopted
            .is_broadcast
            .entry(lane)
            .or_insert(self.adopted.named_to_us.contains(&(lane, thread)))
    }
}
