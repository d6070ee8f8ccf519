//! The watcher's socket address, which comes from the environment.

use core::ffi::c_char;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::imports;

const PREFIX: &[u8] = b"KFD_WATCH_SOCKET=";
pub const AF_UNIX: u16 = 1;

/// An abstract `sockaddr_un`, followed by the length of its name.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Address {
    family: u16,
    leading_nul: u8,
    name: [u8; 107],
    name_length: usize,
}

static mut CAPTURED: Option<Address> = None;
static IS_CAPTURED: AtomicBool = AtomicBool::new(false);

/// Copies the address, because the job may clear or overwrite its environment later. Only the
/// constructor calls this.
pub fn capture() {
    if let Some(address) = Address::from_environment() {
        // SAFETY: this runs once, and nothing reads `CAPTURED` until the flag is set.
        unsafe { CAPTURED = Some(address) };
        IS_CAPTURED.store(true, Ordering::Release);
    }
}

impl Address {
    pub fn of_watcher() -> Option<Self> {
        if IS_CAPTURED.load(Ordering::Acquire) {
            // SAFETY: nothing writes `CAPTURED` once the flag is set.
            unsafe { CAPTURED }
        } else {
            // The constructors of the job's libraries run before ours, and may open the device.
            Self::from_environment()
        }
    }

    /// The length to give to `connect`.
    pub fn length(&self) -> usize {
        core::mem::offset_of!(Self, name) + self.name_length
    }

    fn from_environment() -> Option<Self> {
        let mut entries = imports::environment();
        // SAFETY: the environment is null, or an array of C strings that ends with a null pointer.
        unsafe {
            while !entries.as_ref()?.is_null() {
                let entry = *entries;
                // The comparison stops at the entry's NUL at the latest.
                if PREFIX.iter().enumerate().all(|(at, &byte)| *entry.cast::<u8>().add(at) == byte)
                {
                    return Self::named(entry.add(PREFIX.len()));
                }
                entries = entries.add(1);
            }
        }
        None
    }

    /// Gives `None` for a name that is empty or too long.
    ///
    /// # Safety
    /// `name` must be a C string.
    unsafe fn named(name: *const c_char) -> Option<Self> {
        let mut address = Self { family: AF_UNIX, leading_nul: 0, name: [0; 107], name_length: 0 };
        loop {
            // SAFETY: no earlier byte was the string's NUL.
            let byte = unsafe { *name.cast::<u8>().add(address.name_length) };
            if byte == 0 {
                return (address.name_length > 0).then_some(address);
            }
            *address.name.get_mut(address.name_length)? = byte;
            address.name_length += 1;
        }
    }
}
