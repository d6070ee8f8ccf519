//! Reading from the caller's own event loop.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;

use super::builder::Builder;
use super::ports::Ports;
use super::pump::{Pump, Sink};
use crate::event::coverage::Coverage;
use crate::event::error::Error;
use crate::event::item::Item;
use crate::event::kind::EventMask;
use crate::event::note::Note;
use crate::host::observer::Observer;
use crate::sys::origin::Origin;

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
    #[inline(always)]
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
        Builder::new()
    }

    pub(super) fn new(ports: Arc<Ports>) -> Self {
        Self { pump: Pump::new(ports), origin: Origin::new() }
    }

    #[cfg(feature = "tokio")]
    pub(super) fn check_process(&self) -> Result<(), Error> {
        self.origin.check()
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

    /// An observer for this subscription's items.
    pub fn observer(&self) -> Observer {
        self.pump.ports.observer()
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
