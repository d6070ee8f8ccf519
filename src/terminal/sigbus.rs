//! Notices that the driver wants this process gone.
//!
//! From Linux 7.2, unbinding a GPU sends `SIGBUS` to each process that has opened `/dev/kfd`, and
//! then spins until they have all exited. Rust's own handler would swallow the signal.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};

use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};

pub const MESSAGE: &str = "stopped by SIGBUS, which the driver sends when it unbinds a GPU";

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
static RELAY: AtomicI32 = AtomicI32::new(0);

/// The driver signals the first thread alone, so the handler raises `relay` for the whole process.
pub fn relay_as(relay: Signal) -> nix::Result<()> {
    RELAY.store(relay as i32, SeqCst);
    let action =
        SigAction::new(SigHandler::SigAction(handle), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler uses only atomics and calls that are safe in a handler.
    unsafe { signal::sigaction(Signal::SIGBUS, &action) }?;
    SigSet::from(Signal::SIGBUS).thread_unblock()
}

pub fn has_begun() -> bool {
    HAS_BEGUN.load(SeqCst)
}

extern "C" fn handle(_: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `info`, and none of these calls touches our memory.
    unsafe {
        if (1..libc::SI_KERNEL).contains(&(*info).si_code) {
            // This is a real bad access. It happens again on return, and then ends the process.
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
        } else {
            HAS_BEGUN.store(true, SeqCst);
            libc::kill(libc::getpid(), RELAY.load(SeqCst));
        }
    }
}
