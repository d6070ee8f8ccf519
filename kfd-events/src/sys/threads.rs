//! Starts threads with signals blocked, so that they take none that are meant for the program.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use crate::event::error::Error;

/// Starts a thread that takes none of the program's signals.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, Error> {
    let mut blocked = SigSet::all();
    for fault in [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGFPE, Signal::SIGILL] {
        blocked.remove(fault);
    }
    // The mask is inherited, which leaves no moment in which the thread could take one.
    let before =
        blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK).map_err(Error::system("block signals"))?;
    let thread = thread::Builder::new().name(name.into()).spawn(work);
    let _ = before.thread_set_mask();
    thread.map_err(Error::system("start a thread"))
}

/// Locks, even after a caller's panic: no guarded state here is ever left half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
