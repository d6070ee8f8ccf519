//! A descriptor that tells an event loop when a collector's channel has items.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, TryRecvError};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::event::error::Error;
use crate::event::item::Item;
use crate::sys::origin::Origin;

/// The sending side. It costs no descriptor and no system call until somebody wants to poll.
#[derive(Debug, Default)]
pub(super) struct Doorbell {
    descriptor: OnceLock<Arc<EventFd>>,
    is_closed: AtomicBool,
}

impl Doorbell {
    /// Call it after sending.
    pub(super) fn ring(&self) {
        // With the fence in `Pollable::new`, either this finds the descriptor or that finds the items.
        fence(SeqCst);
        if let Some(descriptor) = self.descriptor.get() {
            // It fails only when the counter is full, and then it is readable anyway.
            let _ = descriptor.write(1);
        }
    }

    /// Call it after disconnecting the channel.
    pub(super) fn ring_for_ever(&self) {
        self.is_closed.store(true, SeqCst);
        self.ring();
    }
}

/// A [`Collector`](crate::Collector)'s channel, for `poll` or `epoll`.
///
/// The descriptor becomes readable when items arrive, and stays so until
/// [`try_recv`](Self::try_recv) finds none. It is readable for good once the collector has stopped.
#[derive(Debug)]
pub struct Pollable {
    items: Receiver<Item>,
    bell: Arc<Doorbell>,
    descriptor: Arc<EventFd>,
    origin: Origin,
}

impl Pollable {
    pub(super) fn new(items: Receiver<Item>, bell: Arc<Doorbell>) -> Result<Self, Error> {
        let made = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(Error::system("create a descriptor to poll"))?;
        let descriptor = Arc::clone(bell.descriptor.get_or_init(|| Arc::new(made)));
        fence(SeqCst);
        if !items.is_empty() || bell.is_closed.load(SeqCst) {
            bell.ring();
        }
        Ok(Self { items, bell, descriptor, origin: Origin::new() })
    }

    /// Takes an item if there is one. In a forked child the channel is disconnected.
    pub fn try_recv(&self) -> Result<Item, TryRecvError> {
        // A child shares the descriptor, so it would take the parent's wake-ups.
        if self.origin.is_forked() {
            return Err(TryRecvError::Disconnected);
        }
        let first_try = self.items.try_recv();
        if !matches!(first_try, Err(TryRecvError::Empty)) {
            return first_try;
        }
        let _ = self.descriptor.read();
        // Whatever was sent just before that read has lost its ring.
        let second_try = self.items.try_recv();
        if !matches!(second_try, Err(TryRecvError::Empty)) {
            self.bell.ring();
        }
        second_try
    }
}

impl AsFd for Pollable {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
