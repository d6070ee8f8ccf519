//! A reading thread and a bounded channel.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use nix::errno::Errno;

use super::adopter::Adopter;
use super::batches::{Batch, BatchSender};
use super::builder::Builder;
use super::outbox::Outbox;
use super::pollable::{Doorbell, Pollable};
use super::ports::Ports;
use super::pump::Pump;
use crate::event::coverage::{Coverage, Gap, GapSubject};
use crate::event::error::Error;
use crate::event::gap_cause::GapCause;
use crate::event::item::{FlushId, Item};
use crate::event::kind::EventMask;
use crate::host::observer::Observer;
use crate::sys;
use crate::sys::threads::spawn;

const TOPOLOGY_INTERVAL: Duration = Duration::from_secs(2);

/// Reads events on its own thread into a bounded channel. Dropping it stops the thread.
///
/// The thread never waits for the consumer: what does not fit is counted in an [`Item::Loss`].
///
/// After `fork` it stays the parent's. In the child, its channel is disconnected and changing it
/// returns [`Error::Forked`].
///
/// ```
/// use kfd_events::{Collector, Detail, EventMask, Item, Pid, sim::Simulator};
///
/// let simulator = Simulator::new();
/// let collector = Collector::builder().simulator(&simulator).events(EventMask::HEALTH).start()?;
/// simulator.raise(1, Pid::this(), &Detail::gpu_pre_reset(1, Some("RAS error")));
///
/// let items: Vec<Item> = collector.stop().into_iter().collect();
/// assert_eq!(items[0].to_string(), "reset 1 begins: RAS error");
/// # Ok::<(), kfd_events::Error>(())
/// ```
#[derive(Debug)]
pub struct Collector {
    pub(crate) ports: Arc<Ports>,
    requests: Arc<Requests>,
    receiver: Receiver<Item>,
    /// What a forked child gets instead of `receiver`, to which nothing would ever be sent there.
    disconnected: Receiver<Item>,
    bell: Arc<Doorbell>,
    batches: Batches,
    no_batches: Receiver<Batch>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Debug)]
enum Batches {
    /// The way to hand the reader a sender, which needs a relay if the reader is a real-time one.
    Unasked {
        reader: Sender<BatchSender>,
        relayed: bool,
    },
    Asked(Receiver<Batch>),
}

#[derive(Debug, Default)]
struct Requests {
    flushes: AtomicU64,
    stop: AtomicBool,
}

impl Collector {
    /// Starts choosing what to collect; end with [`Builder::start`].
    pub fn builder() -> Builder {
        Builder::new()
    }

    pub(crate) fn start(ports: Arc<Ports>, builder: &Builder) -> Result<Self, Error> {
        let (bell, (reader, switches)) = (Arc::default(), crossbeam_channel::bounded(1));
        let (outbox, receiver) = Outbox::new(builder, Arc::clone(&ports), Arc::clone(&bell))?;
        let pump = Pump::new(Arc::clone(&ports));
        let mut collector = Self {
            ports,
            requests: Arc::default(),
            receiver,
            disconnected: crossbeam_channel::bounded(0).1,
            bell,
            batches: Batches::Unasked { reader, relayed: builder.real_time },
            no_batches: crossbeam_channel::bounded(0).1,
            threads: Vec::new(),
        };

        let (requests, real_time) = (Arc::clone(&collector.requests), builder.real_time);
        let (report, priority) = crossbeam_channel::bounded(1);
        collector.threads.push(spawn("kfd-reader", move || {
            let _ = report.send(raise_priority(real_time));
            read_until_stopped(pump, outbox, &requests, &switches);
        })?);
        if let Ok(Err(errno)) = priority.recv() {
            let problem = format!("the reader has no real-time priority ({errno:?})");
            let gap = Gap::new(GapSubject::RealTime, GapCause::NoPrivilege, problem);
            collector.ports.add_gap(gap.with_remedy("grant CAP_SYS_NICE or `ulimit -r 1`"));
        }

        if builder.topology_thread {
            let (requests, ports) = (Arc::clone(&collector.requests), Arc::clone(&collector.ports));
            collector.threads.push(spawn("kfd-topology", move || {
                while !requests.stop.load(SeqCst) {
                    thread::park_timeout(TOPOLOGY_INTERVAL);
                    ports.check_topology();
                }
            })?);
        }
        Ok(collector)
    }

    /// The channel: iterate over it, `select!` on it, or clone it for another thread.
    ///
    /// A forked child must not use a reference or a clone from before the `fork`: it would wait
    /// for ever.
    pub fn receiver(&self) -> &Receiver<Item> {
        if self.ports.is_forked() { &self.disconnected } else { &self.receiver }
    }

    /// Switches to delivery in batches, for good, and returns their channel. In a storm it costs a
    /// third less for each event.
    ///
    /// The first batch begins with the items that were not taken from [`receiver`](Self::receiver),
    /// which is then disconnected. Memory events can be held back for up to 4 ms. All else that is
    /// said of the receiver holds for this channel too.
    ///
    /// ```
    /// use kfd_events::{Collector, Detail, Pid, sim::Simulator};
    ///
    /// let simulator = Simulator::new();
    /// let mut collector = Collector::builder().simulator(&simulator).start()?;
    /// let batches = collector.batches();
    /// simulator.raise(0, Pid::this(), &Detail::gpu_pre_reset(1, None));
    /// drop(collector);
    /// assert_eq!(batches.iter().map(|batch| batch.len()).sum::<usize>(), 1);
    /// # Ok::<(), kfd_events::Error>(())
    /// ```
    pub fn batches(&mut self) -> Receiver<Batch> {
        if let Batches::Unasked { reader, relayed } = &self.batches
            && !self.ports.is_forked()
        {
            let (sender, receiver) = BatchSender::new(*relayed);
            // If the reader has died, the sender is dropped, which disconnects the new channel.
            let _ = reader.try_send(sender);
            self.batches = Batches::Asked(receiver);
            // The channel of single items takes megabytes, which are freed once nobody holds it.
            self.receiver = self.disconnected.clone();
            self.ports.wake();
        }
        self.batch_receiver().clone()
    }

    pub(crate) fn batch_receiver(&self) -> &Receiver<Batch> {
        match &self.batches {
            Batches::Asked(receiver) if !self.ports.is_forked() => receiver,
            _ => &self.no_batches,
        }
    }

    /// The channel with a descriptor, for an event loop that is built on `poll` or `epoll`.
    pub fn pollable(&self) -> Result<Pollable, Error> {
        self.check_process()?;
        Pollable::new(self.receiver.clone(), Arc::clone(&self.bell))
    }

    /// Which GPUs, kinds and processes are watched at present.
    pub fn coverage(&self) -> Coverage {
        self.ports.coverage()
    }

    /// An observer for this collector's items.
    pub fn observer(&self) -> Observer {
        self.ports.observer()
    }

    /// A handle that adds other processes' own descriptors to this collector.
    pub fn adopter(&self) -> Adopter {
        Adopter::new(Arc::clone(&self.ports))
    }

    /// Changes the kinds that are delivered, and notes the change in the stream. Events of a kind
    /// that is switched off are skipped if the kernel still holds them; [`flush`](Self::flush)
    /// first to keep them.
    ///
    /// # Errors
    /// If a descriptor for a new lane cannot be had. The kinds are then as they were.
    pub fn set_events(&self, events: EventMask) -> Result<(), Error> {
        self.ports.set_events(events)
    }

    /// Sends [`Item::Flushed`] through the channel, after every event that the kernel has queued
    /// so far. The call does not wait for that.
    pub fn flush(&self) -> Result<FlushId, Error> {
        self.check_process()?;
        let id = self.requests.flushes.fetch_add(1, SeqCst) + 1;
        self.ports.wake();
        Ok(FlushId(id))
    }

    /// Looks for added and removed GPUs now. See [`Builder::topology_thread`].
    pub fn check_topology(&self) {
        self.ports.check_topology();
    }

    /// Drains the kernel's buffers once more and unsubscribes. The channel that it returns holds
    /// the remaining items and the last loss counts, and then disconnects.
    pub fn stop(mut self) -> Receiver<Item> {
        self.shut_down();
        self.receiver().clone()
    }

    pub(crate) fn check_process(&self) -> Result<(), Error> {
        self.ports.origin.check()
    }

    pub(crate) fn shut_down(&mut self) {
        if self.ports.is_forked() {
            // The threads exist only in the parent, and one of them may have held the channel's
            // lock at the fork. So neither the threads nor the channel can be cleaned up here.
            std::mem::forget(std::mem::take(&mut self.threads));
            std::mem::forget(std::mem::replace(&mut self.receiver, self.disconnected.clone()));
            let none = Batches::Asked(self.no_batches.clone());
            std::mem::forget(std::mem::replace(&mut self.batches, none));
            return;
        }
        self.requests.stop.store(true, SeqCst);
        self.ports.wake();
        for thread in self.threads.drain(..) {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.shut_down();
    }
}

fn raise_priority(real_time: bool) -> nix::Result<()> {
    let granted = real_time.then(sys::take_real_time_priority);
    if granted != Some(Ok(())) {
        let _ = sys::take_short_time_slice();
    }
    granted.unwrap_or(Ok(()))
}

fn read_until_stopped(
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
