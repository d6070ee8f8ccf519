//! The types by which a program holds a stream. They share a file because each one makes or returns
//! the others. The work is done in the modules below them.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use nix::errno::Errno;

use super::batches::{Batch, BatchSender};
use super::connection::Settings;
use super::outbox::Outbox;
use super::pollable::{Doorbell, Pollable};
use super::ports::Ports;
use super::pump::{Pump, Sink};
use super::reader_thread::{Requests, raise_priority, read_until_stopped};
use crate::driver::kernel::Kernel;

use crate::event::coverage::{Coverage, Scope};
use crate::event::error::Error;
use crate::event::gap::{Gap, GapSubject};
use crate::event::gap_cause::GapCause;
use crate::event::gpu::GpuSelector;
use crate::event::item::{FlushId, Item};
use crate::event::kind::EventMask;
use crate::event::note::Note;
use crate::event::process::TargetProcess;
use crate::event::units::Pid;
use crate::sys::origin::Origin;
use crate::sys::threads::spawn;

#[cfg(feature = "tokio")]
use {
    futures_core::Stream,
    std::collections::VecDeque,
    std::io,
    std::pin::Pin,
    std::task::{Context, Poll, ready},
    tokio::io::{Interest, unix::AsyncFd},
};

const MAX_CAPACITY: usize = 1 << 24;

/// Chooses what to collect. By default: every kind, from every GPU, of every process allowed.
///
/// What the host cannot serve does not stop the rest: see [`Coverage`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder(pub(crate) Settings);

impl Builder {
    /// Sets the kinds to subscribe to.
    pub fn events(self, events: EventMask) -> Self {
        Self(Settings { events: events & EventMask::all(), ..self.0 })
    }

    /// Sets whose events to ask for.
    pub fn scope(self, scope: Scope) -> Self {
        Self(Settings { scope, ..self.0 })
    }

    /// Says that this process does no GPU work, and so needs none of its own events.
    ///
    /// When the host resumes from sleep, the driver of Linux 6.1 crashes on a process that has opened
    /// the device and uses no GPU. With this call the process never opens it there. A collector that
    /// sees all processes avoids that by itself.
    pub fn only_watching(self) -> Self {
        Self(Settings { is_only_watching: true, ..self.0 })
    }

    /// Watches only the GPUs that match one of these selectors.
    pub fn gpus(self, selectors: impl IntoIterator<Item = GpuSelector>) -> Self {
        Self(Settings { selectors: selectors.into_iter().collect(), ..self.0 })
    }

    /// Reads the real driver, with its sysfs folder here instead of at [`Topology::SYSFS`](crate::Topology::SYSFS).
    pub fn sysfs(self, folder: impl Into<PathBuf>) -> Self {
        Self(Settings { driver: Arc::new(Kernel { sysfs: folder.into() }), ..self.0 })
    }

    /// Reads this simulator instead of the real driver.
    #[cfg(feature = "simulator")]
    pub fn simulator(self, simulator: &crate::sim::Simulator) -> Self {
        Self(Settings { driver: Arc::new(simulator.machine()), ..self.0 })
    }

    /// Sets how long to keep trying while a reset or suspend locks the driver. The default is 5 s.
    /// Having no GPU is reported at once.
    pub fn open_timeout(self, open_timeout: Duration) -> Self {
        Self(Settings { open_timeout, ..self.0 })
    }

    /// Sets how many items a collector's channel holds before it counts events as lost: 16,384 by
    /// default, from 1 to 2<sup>24</sup>, at about 200 bytes each. Some room beyond this is kept
    /// for evictions, faults, resets and loss items.
    pub fn capacity(self, items: usize) -> Self {
        Self(Settings { capacity: items.clamp(1, MAX_CAPACITY), ..self.0 })
    }

    /// Gives a collector's thread the lowest real-time priority, if allowed, so that a busy host
    /// does not make it lose events. It takes one more thread, and is off by default.
    pub fn real_time(self, real_time: bool) -> Self {
        Self(Settings { real_time, ..self.0 })
    }

    /// Whether a collector starts a second thread that looks for added and removed GPUs every two
    /// seconds. On by default; without it, call [`Collector::check_topology`] now and then.
    pub fn topology_thread(self, topology_thread: bool) -> Self {
        Self(Settings { topology_thread, ..self.0 })
    }

    /// Subscribes, and starts a thread that reads into a channel.
    pub fn start(self) -> Result<Collector, Error> {
        Collector::start(self.ports()?, &self.0)
    }

    /// Subscribes without starting a thread.
    pub fn subscribe(self) -> Result<Subscription, Error> {
        self.ports().map(Subscription::new)
    }

    fn ports(&self) -> Result<Arc<Ports>, Error> {
        Ports::open(
            self.0.connect()?,
            self.0.scope,
            TargetProcess { pid: Pid::this(), host_pid: None },
        )
    }
}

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

impl Collector {
    /// Starts choosing what to collect; end with [`Builder::start`].
    pub fn builder() -> Builder {
        Builder(Settings::default())
    }

    pub(crate) fn start(ports: Arc<Ports>, settings: &Settings) -> Result<Self, Error> {
        let (bell, (reader, switches)) = (Arc::default(), crossbeam_channel::bounded(1));
        let (outbox, receiver) = Outbox::new(settings, Arc::clone(&ports), Arc::clone(&bell))?;
        let pump = Pump::new(Arc::clone(&ports));
        let mut collector = Self {
            ports,
            requests: Arc::default(),
            receiver,
            disconnected: crossbeam_channel::bounded(0).1,
            bell,
            batches: Batches::Unasked { reader, relayed: settings.real_time },
            no_batches: crossbeam_channel::bounded(0).1,
            threads: Vec::new(),
        };

        let (requests, real_time) = (Arc::clone(&collector.requests), settings.real_time);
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

        if settings.topology_thread {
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

/// A subscription that starts no thread: one descriptor to wait on, and a read that never blocks.
///
/// The kernel keeps as few as 20 events for each lane, so read promptly. An [`Item::Loss`] says
/// that a read may have come too late. A [`Collector`](crate::Collector) does the reading for you.
///
/// After `fork` it stays the parent's. In the child, reading and changing it return
/// [`Error::Forked`], and dropping it leaves the parent's events alone.
///
/// ```
/// use std::time::Duration;
/// use kfd_events::{Detail, EvictionTrigger, Pid, Subscription, sim::Simulator};
///
/// let simulator = Simulator::new();
/// let mut subscription = Subscription::builder().simulator(&simulator).subscribe()?;
/// simulator.raise(0, Pid::this(), &Detail::queue_eviction(EvictionTrigger::Svm));
///
/// let mut names = Vec::new();
/// subscription.wait(Some(Duration::from_secs(1)), |item| names.push(item.name()))?;
/// assert_eq!(names, ["queue_eviction"]);
/// # Ok::<(), kfd_events::Error>(())
/// ```
#[derive(Debug)]
pub struct Subscription {
    pump: Pump,
    origin: Origin,
}

struct Callback<'a, F> {
    call: F,
    count: usize,
    origin: &'a Origin,
}

impl<F: FnMut(Item)> Sink for Callback<'_, F> {
    fn item(&mut self, _slot: usize, item: Item) {
        self.count += 1;
        (self.call)(item);
    }

    fn note(&mut self, note: Note) {
        self.item(0, Item::Note(note));
    }

    /// The callback itself may have forked.
    fn must_stop(&self) -> bool {
        self.origin.is_forked()
    }
}

impl Subscription {
    /// Starts choosing what to subscribe to; end with [`Builder::subscribe`].
    pub fn builder() -> Builder {
        Builder(Settings::default())
    }

    pub(super) fn new(ports: Arc<Ports>) -> Self {
        Self { pump: Pump::new(ports), origin: Origin::new() }
    }

    /// Hands `sink` everything that is queued, resets first, and returns how many items that was.
    ///
    /// In an edge-triggered loop, call it until it returns 0.
    pub fn read(&mut self, sink: impl FnMut(Item)) -> Result<usize, Error> {
        self.wait(Some(Duration::ZERO), sink)
    }

    /// Like [`read`](Self::read), but first waits until something is queued. A timeout of `None`
    /// waits for ever. It can return 0 early, for example after a signal.
    pub fn wait(
        &mut self,
        timeout: Option<Duration>,
        sink: impl FnMut(Item),
    ) -> Result<usize, Error> {
        // A child shares the descriptors, so whatever it read would be lost to the parent.
        self.origin.check()?;
        let mut callback = Callback { call: sink, count: 0, origin: &self.origin };
        let outcome = self.pump.round(timeout, &mut callback);
        self.origin.check()?;
        match outcome {
            Ok(()) | Err(Errno::EINTR) => Ok(callback.count),
            Err(errno) => Err(Error::system("wait for events")(errno)),
        }
    }

    /// Changes the kinds that are delivered, as [`Collector::set_events`](crate::Collector::set_events) does.
    pub fn set_events(&self, events: EventMask) -> Result<(), Error> {
        self.pump.ports.set_events(events)
    }

    /// Looks for added and removed GPUs, which the next read then reports. Call it every few seconds.
    pub fn check_topology(&self) {
        self.pump.ports.check_topology();
    }

    /// Which GPUs, kinds and processes are watched at present.
    pub fn coverage(&self) -> Coverage {
        self.pump.ports.coverage()
    }

    /// Hands the subscription to the current tokio runtime.
    ///
    /// # Errors
    /// Outside a runtime.
    ///
    /// # Panics
    /// tokio panics if the runtime was built without `enable_io`.
    #[cfg(feature = "tokio")]
    pub fn into_stream(self) -> Result<ItemStream, Error> {
        let failure = Error::system::<io::Error>("register with a tokio runtime");
        tokio::runtime::Handle::try_current().map_err(|error| failure(io::Error::other(error)))?;
        // SAFETY: a subscription owns its descriptor and never changes it, and the stream lends it
        // only by shared reference, so it cannot be replaced.
        #[allow(unsafe_code)]
        let registered = unsafe { AsyncFd::register_with_interest(self, Interest::READABLE) };
        let subscription = registered.map_err(|error| failure(error.into()))?;
        Ok(ItemStream { subscription, ready: VecDeque::new(), has_failed: false })
    }
}

/// Readable whenever [`read`](Subscription::read) has work to do. It is the same descriptor for
/// as long as the subscription lives.
impl AsFd for Subscription {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pump.ports.epoll.0.as_fd()
    }
}

impl AsRawFd for Subscription {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

/// A [`Stream`] of items, which starts no thread. It needs the `tokio` feature.
///
/// The kernel's buffers are read only while the stream is polled, so a task that does slow work
/// between items gets an [`Item::Loss`]. The stream ends only after an error.
///
/// ```
/// use kfd_events::{Detail, EvictionTrigger, Pid, Subscription, sim::Simulator};
/// use tokio_stream::StreamExt;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), kfd_events::Error> {
/// let simulator = Simulator::new();
/// let mut items = Subscription::builder().simulator(&simulator).subscribe()?.into_stream()?;
/// simulator.raise(0, Pid::this(), &Detail::queue_eviction(EvictionTrigger::Svm));
/// assert_eq!(items.next().await.expect("no end")?.name(), "queue_eviction");
/// # Ok(())
/// # }
/// ```
#[cfg(feature = "tokio")]
#[derive(Debug)]
pub struct ItemStream {
    subscription: AsyncFd<Subscription>,
    ready: VecDeque<Item>,
    has_failed: bool,
}

#[cfg(feature = "tokio")]
impl ItemStream {
    /// The subscription, for its coverage and settings, and to check for added and removed GPUs.
    pub fn subscription(&self) -> &Subscription {
        self.subscription.get_ref()
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        // A forked child would wait for ever, because the runtime's events go to the parent.
        self.subscription.get_ref().origin.check()?;
        let mut guard = ready!(self.subscription.poll_read_ready_mut(context))
            .map_err(Error::system("wait for events"))?;
        if guard.get_inner_mut().read(|item| self.ready.push_back(item))? == 0 {
            // tokio is edge-triggered, so readiness is cleared only once nothing is left.
            guard.clear_ready();
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(feature = "tokio")]
impl Stream for ItemStream {
    type Item = Result<Item, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while self.ready.is_empty() && !self.has_failed {
            if let Err(error) = ready!(self.poll_read(context)) {
                self.has_failed = true;
                return Poll::Ready(Some(Err(error)));
            }
        }
        Poll::Ready(self.ready.pop_front().map(Ok))
    }
}
