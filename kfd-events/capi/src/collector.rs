//! The collector's handle.

use std::os::fd::{AsFd, AsRawFd};
use std::ptr;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use kfd_events::sim::Playback;
use kfd_events::{Collector, Coverage, Error, Item, Pid, Pollable, Receiver};

use crate::boundary::{guard, produce, put};
use crate::coverage::{self, kfd_events_coverage};
use crate::item::{self, kfd_events_item};
use crate::options::{self, Choices, kfd_events_options};
use crate::status::{
    Failure, KFD_EVENTS_END, KFD_EVENTS_ERROR_STOPPED, KFD_EVENTS_ERROR_SYSTEM, KFD_EVENTS_OK,
    KFD_EVENTS_TIMEOUT, kfd_events_status,
};

/// A timeout that never runs out.
pub const KFD_EVENTS_WAIT_FOREVER: i32 = -1;

/// Reads events on its own thread into a bounded queue.
#[derive(Debug)]
pub struct kfd_events_collector {
    /// Outside the lock, so that a thread that waits for an item holds nobody up.
    receiver: Receiver<Item>,
    pollable: OnceLock<Pollable>,
    state: Mutex<State>,
    creator: Pid,
}

#[derive(Debug)]
enum State {
    Running(Option<Playback>, Collector),
    Stopped(Coverage),
}

impl kfd_events_collector {
    fn start(choices: Choices) -> Result<Self, Failure> {
        let (collector, playback) = choices.start(|builder| Ok(builder.start()?))?;
        Ok(Self {
            receiver: collector.receiver().clone(),
            pollable: OnceLock::new(),
            state: Mutex::new(State::Running(playback, collector)),
            creator: Pid::this(),
        })
    }

    /// # Safety
    /// `handle` is null, or a collector that is not freed during `'a`.
    unsafe fn borrow<'a>(handle: *const Self) -> Result<&'a Self, Failure> {
        // SAFETY: the caller's promise.
        let this = unsafe { handle.as_ref() }.ok_or_else(|| Failure::null("collector"))?;
        // A fork leaves the threads behind, and with them any lock that they held.
        if this.creator == Pid::this() { Ok(this) } else { Err(Error::Forked.into()) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn while_running<T>(
        &self,
        call: impl FnOnce(&Collector) -> Result<T, Error>,
    ) -> Result<T, Failure> {
        match &*self.state() {
            State::Running(_, collector) => Ok(call(collector)?),
            State::Stopped(_) => Err(Failure::new(
                KFD_EVENTS_ERROR_STOPPED,
                "the collector has been stopped: start a new one",
            )),
        }
    }

    fn stop(&self) {
        let mut state = self.state();
        if let State::Running(playback, collector) = &mut *state {
            *playback = None;
            // Dropping the collector drains the kernel's buffers into the channel.
            *state = State::Stopped(collector.coverage());
        }
    }

    /// The status of a channel that has no more to give.
    fn ending(&self) -> Result<kfd_events_status, Failure> {
        match *self.state() {
            State::Stopped(_) => Ok(KFD_EVENTS_END),
            State::Running(..) => Err(Failure::new(
                KFD_EVENTS_ERROR_SYSTEM,
                "the reading thread has ended: check that nothing closes the collector's descriptors",
            )),
        }
    }
}

/// Subscribes and starts reading. NULL options are the defaults. What the host cannot serve does not
/// stop the rest: see kfd_events_collector_coverage. While a reset locks the driver, this waits for
/// up to 5 s.
///
/// # Safety
/// Each pointer is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_collector_start(
    options: *const kfd_events_options,
    collector: *mut *mut kfd_events_collector,
) -> kfd_events_status {
    // SAFETY: the caller's promise.
    unsafe {
        produce(collector, "collector", || {
            Ok(Box::into_raw(Box::new(kfd_events_collector::start(Choices::read(options)?)?)))
        })
    }
}

/// Takes the next item, which the caller frees. Waits for up to `timeout_ms`, which may be 0 or
/// KFD_EVENTS_WAIT_FOREVER; a signal does not end the wait. KFD_EVENTS_TIMEOUT and KFD_EVENTS_END
/// come with no item. If several threads call this, each item goes to one of them.
///
/// # Safety
/// Each pointer is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_collector_next(
    collector: *mut kfd_events_collector,
    timeout_ms: i32,
    item: *mut *const kfd_events_item,
) -> kfd_events_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let this = unsafe {
            put(item, "item", ptr::null())?;
            kfd_events_collector::borrow(collector)?
        };
        let next = match timeout_ms {
            KFD_EVENTS_WAIT_FOREVER => this.receiver.recv().ok(),
            0.. => match this.receiver.recv_timeout(Duration::from_millis(timeout_ms as u64)) {
                // One more try through the descriptor makes that unreadable again.
                Err(error) if error.is_timeout() => {
                    match this.pollable.get().map(Pollable::try_recv) {
                        Some(Ok(item)) => Some(item),
                        Some(Err(error)) if error.is_disconnected() => None,
                        _ => return Ok(KFD_EVENTS_TIMEOUT),
                    }
                }
                result => result.ok(),
            },
            _ => {
                return Err(Failure::invalid(
                    "`timeout_ms` must be KFD_EVENTS_WAIT_FOREVER or more",
                ));
            }
        };
        let Some(next) = next else { return this.ending() };
        // SAFETY: the caller's promise.
        unsafe { put(item, "item", item::lend(next)) }.map(|()| KFD_EVENTS_OK)
    })
}

/// Gives a descriptor for poll or epoll, or -1 on failure. It becomes readable when items arrive,
/// and stays so until kfd_events_collector_next gives KFD_EVENTS_TIMEOUT. After a stop it stays
/// readable. It is the collector's: do not read or close it. Ask for it before the stop. Since
/// version 2.
///
/// # Safety
/// Each pointer is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_collector_fd(
    collector: *mut kfd_events_collector,
    fd: *mut i32,
) -> kfd_events_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let this = unsafe {
            put(fd, "fd", -1)?;
            kfd_events_collector::borrow(collector)?
        };
        let pollable = match this.pollable.get() {
            Some(pollable) => pollable,
            None => {
                let made = this.while_running(Collector::pollable)?;
                this.pollable.get_or_init(|| made)
            }
        };
        // SAFETY: the caller's promise.
        unsafe { put(fd, "fd", pollable.as_fd().as_raw_fd()) }.map(|()| KFD_EVENTS_OK)
    })
}

/// Queues a KFD_EVENTS_KIND_FLUSHED item behind all that the kernel holds by now, and gives its id.
/// Ids count from 1. This does not wait.
///
/// # Safety
/// Each pointer is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_collector_flush(
    collector: *mut kfd_events_collector,
    flush_id: *mut u64,
) -> kfd_events_status {
    // SAFETY: the caller's promise.
    unsafe {
        produce(flush_id, "flush_id", || {
            Ok(kfd_events_collector::borrow(collector)?.while_running(Collector::flush)?.get())
        })
    }
}

/// Changes the mask, and queues a KFD_EVENTS_KIND_SUBSCRIBED item. Events of a kind that is switched
/// off are skipped if the kernel still holds them: to keep them, wait for a flush first.
///
/// # Safety
/// `collector` is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_collector_set_events(
    collector: *mut kfd_events_collector,
    events: u64,
) -> kfd_events_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let this = unsafe { kfd_events_collector::borrow(collector) }?;
        let events = options::mask(events)?;
        this.while_running(|collector| collector.set_events(events)).map(|()| KFD_EVENTS_OK)
    })
}

/// What is granted now, or was at the stop. The caller frees the result.
///
/// # Safety
/// Each pointer is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_collector_coverage(
    collector: *mut kfd_events_collector,
    coverage: *mut *const kfd_events_coverage,
) -> kfd_events_status {
    // SAFETY: the caller's promise.
    unsafe {
        produce(coverage, "coverage", || match &*kfd_events_collector::borrow(collector)?.state() {
            State::Running(_, collector) => Ok(coverage::lend(collector.coverage())),
            State::Stopped(last) => Ok(coverage::lend(last.clone())),
        })
    }
}

/// Drains the kernel's buffers once more, unsubscribes and ends the collector's threads.
/// kfd_events_collector_next then gives the remaining items and KFD_EVENTS_END, also to a thread that
/// is already waiting. A second stop does nothing.
///
/// # Safety
/// `collector` is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_collector_stop(
    collector: *mut kfd_events_collector,
) -> kfd_events_status {
    guard(|| {
        // SAFETY: the caller's promise.
        unsafe { kfd_events_collector::borrow(collector) }?.stop();
        Ok(KFD_EVENTS_OK)
    })
}

/// Stops the collector if need be, and frees it with the items that were not taken. In a forked
/// child this does nothing.
///
/// # Safety
/// `collector` is NULL, or valid, in no other thread's use, and not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_collector_free(collector: *mut kfd_events_collector) {
    guard(|| {
        // SAFETY: the caller's promise; `start` made the box.
        unsafe {
            if kfd_events_collector::borrow(collector).is_ok() {
                drop(Box::from_raw(collector));
            }
        }
        Ok(KFD_EVENTS_OK)
    });
}
