//! Detects a `fork` without a system call, so that hot paths can afford to ask.

use std::ptr;

use crate::event::error::Error;
use crate::event::units::Pid;

/// Remembers the process in which it was made.
#[derive(Debug)]
pub(crate) enum Origin {
    /// The address of a byte that is 1 here, on a page that the kernel zeroes in every child.
    Page(usize),
    /// For a kernel or a sandbox that refuses such a page.
    Pid(Pid),
}

impl Origin {
    pub(crate) fn new() -> Self {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: this makes a new mapping, and touches no existing memory.
        let page = unsafe { libc::mmap(ptr::null_mut(), 1, access, flags, -1, 0) };
        if page == libc::MAP_FAILED {
            return Self::Pid(Pid::this());
        }
        // If the advice below is refused, dropping this unmaps the page.
        let origin = Self::Page(page.expose_provenance());
        // SAFETY: the page is writable, and nothing else knows of it.
        let status = unsafe {
            page.cast::<u8>().write_volatile(1);
            libc::madvise(page, 1, libc::MADV_WIPEONFORK)
        };
        if status == 0 { origin } else { Self::Pid(Pid::this()) }
    }

    /// Whether the caller is in another process than the one that made this.
    pub(crate) fn is_forked(&self) -> bool {
        match *self {
            // SAFETY: the page is mapped until the drop, and no thread writes to it after `new`.
            Self::Page(address) => unsafe {
                ptr::with_exposed_provenance::<u8>(address).read_volatile() == 0
            },
            Self::Pid(pid) => pid != Pid::this(),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.is_forked() { Err(Error::Forked) } else { Ok(()) }
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        if let Self::Page(address) = *self {
            // SAFETY: `new` mapped the page, and nothing else refers to it.
            unsafe { libc::munmap(ptr::with_exposed_provenance_mut(address), 1) };
        }
    }
}
