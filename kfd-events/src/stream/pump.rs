//! One round of reading: wait, then drain each descriptor that is ready.

use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::epoll::{EpollEvent, EpollFlags, EpollTimeout};

use super::adopted::{Adopted, Descriptor};
use super::lane_reader::{LaneReader, Scratch};
use super::ownership::Ownership;
use super::ports::{Command, Ports, WAKE};
use crate::event::coverage::Scope;
use crate::event::item::Item;
use crate::event::note::{Fact, Note};
use crate::event::units::{BootTime, Pid};
use crate::sys::namespaces;

/// The driver has given a line to every listener within this long of the first.
const DELIVERY: Duration = Duration::from_micros(500);

/// Takes the items of a round.
pub(super) trait Sink {
    /// `slot` is the index of the GPU and lane that the item belongs to.
    fn item(&mut self, slot: usize, item: Item);
    fn note(&mut self, note: Note);

    /// Whether the round has to stop before it reads another descriptor.
    fn must_stop(&self) -> bool {
        false
    }
}

#[derive(Debug)]
pub(super) struct Pump {
    pub(super) ports: Arc<Ports>,
    streams: Vec<LaneReader>,
    /// This has room for every descriptor, so one round reads all that was queued when it began.
    pub(super) ready: Vec<EpollEvent>,
    pub(super) scratch: Scratch,
    pub(super) adopted: Adopted,
    ownership: Option<Ownership>,
}

impl Pump {
    pub(super) fn new(ports: Arc<Ports>) -> Self {
        let (page_size, driver) = (ports.driver.page_size(), ports.coverage().driver);
        let can_filter = ports.driver.is_simulated() || namespaces::has_host_pids();
        Self {
            streams: ports
                .slots
                .iter()
                .map(|slot| LaneReader::new(slot.gpu, slot.lane, page_size, driver))
                .collect(),
            ready: vec![EpollEvent::empty(); ports.slots.len() + 1],
            scratch: Scratch::new(driver),
            ownership: (ports.scope == Scope::ThisProcess && can_filter)
                .then(|| Ownership::new(ports.target.pid)),
            adopted: Adopted::default(),
            ports,
        }
    }

    /// If a signal ends the wait, this returns `EINTR` and has read nothing.
    pub(super) fn round(
        &mut self,
        timeout: Option<Duration>,
        sink: &mut impl Sink,
    ) -> nix::Result<()> {
        // Round up, because a timeout that became zero would make the caller spin.
        let milliseconds = |timeout: Duration| timeout.as_nanos().div_ceil(1_000_000);
        let timeout = timeout.map_or(EpollTimeout::NONE, |timeout| {
            EpollTimeout::try_from(milliseconds(timeout)).unwrap_or(EpollTimeout::MAX)
        });
        let count = self.ports.epoll.wait(&mut self.ready, timeout)?;
        self.ready[..count].sort_unstable_by_key(EpollEvent::data);
        for index in 0..count {
            if sink.must_stop() {
                break;
            }
            match self.ready[index].data() {
                WAKE => self.run_commands(sink),
                slot if slot < self.streams.len() as u64 => self.drain(slot as usize, sink),
                token => self.drain_adopted(token, sink),
            }
        }
        Ok(())
    }

    pub(super) fn drain(&mut self, index: usize, sink: &mut impl Sink) {
        let slot = &self.ports.slots[index];
        let Some(port) = slot.port.get() else { return };
        let wanted = self.ports.wanted();
        // With adopted processes, a thread of another process may still be a watched one's.
        let mut adopted =
            Some(&mut self.adopted).filter(|adopted| adopted.count > 0 && slot.lane.has_names());
        let mut ownership =
            self.ownership.as_mut().filter(|_| slot.lane.has_names() && adopted.is_none());
        let stream = &mut self.streams[index];
        let drained = stream.drain(
            &**port,
            &mut self.scratch,
            wanted,
            #[inline(always)]
            |item| {
                if let Item::Event(event) = &item {
                    if let Some(adopted) = &mut adopted
                        && let Some((thread, _)) = event.task()
                    {
                        adopted.record_own_line(slot.lane, thread);
                    }
                    let is_wanted = event.kind().is_none_or(|kind| wanted.contains(kind.mask()));
                    if !is_wanted || ownership.as_mut().is_some_and(|o| !o.admits(&event.detail)) {
                        return;
                    }
                }
                sink.item(index, item);
            },
        );
        if let Err(errno) = drained {
            sink.item(index, Item::Loss(stream.possible_loss(wanted, BootTime::now())));
            // The descriptor stays ready, so pause or stop watching it. Otherwise this thread
            // would spin, perhaps at real-time priority.
            match errno {
                Errno::ENOMEM => std::thread::sleep(Duration::from_millis(1)),
                _ => drop(self.ports.epoll.delete(port.as_fd())),
            }
        }
    }

    #[cold]
    fn run_commands(&mut self, sink: &mut impl Sink) {
        let ports = Arc::clone(&self.ports);
        let open = || {
            let slots = ports.slots.iter().enumerate();
            slots.filter_map(|(index, slot)| Some((index, slot.gpu, slot.port.get()?)))
        };
        for command in ports.take_commands() {
            match command {
                Command::SendNote(note) => {
                    for (index, _, port) in
                        open().filter(|slot| note.fact == Fact::GpuRemoved(slot.1))
                    {
                        self.drain(index, sink);
                        let _ = ports.epoll.delete(port.as_fd());
                    }
                    sink.note(note);
                }
                Command::Adopt(descriptors) => self.adopt(descriptors, sink),
                Command::Release(adoptee, exited) => self.release(adoptee, exited, sink),
                Command::ReportPossibleLoss => {
                    for (index, ..) in open() {
                        let loss =
                            self.streams[index].possible_loss(ports.wanted(), BootTime::now());
                        sink.item(index, Item::Loss(loss));
                    }
                }
            }
        }
    }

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

    pub(super) fn release(&mut self, adoptee: Pid, exited: BootTime, sink: &mut impl Sink) {
        let own =
            self.adopted.descriptors.iter().filter(|(_, descriptor)| descriptor.adoptee == adoptee);
        for token in own.map(|(token, _)| *token).collect::<Vec<u64>>() {
            self.drain_adopted(token, sink);
            if let Some(Descriptor { slot, port, .. }) = self.adopted.descriptors.remove(&token) {
                let _ = self.ports.epoll.delete(&port);
                self.ports.slots[slot].close(Box::new(port));
            }
        }
        sink.note(Note { time: exited, fact: Fact::ProcessExit(adoptee) });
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
        let Some(Descriptor { adoptee, slot, port, stream }) =
            self.adopted.descriptors.get_mut(&token)
        else {
            return;
        };
        let (adoptee, slot, wanted) = (*adoptee, *slot, self.ports.wanted());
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
                    event.set_owner(Some(adoptee));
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

impl Drop for Pump {
    fn drop(&mut self) {
        self.close_adopted();
    }
}
