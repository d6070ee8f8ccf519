//! System calls, descriptors and deadlines. Nothing here is a cancellation point or is seen by a
//! sanitizer, as the C library's named functions would be.

use core::ffi::{CStr, c_int, c_long};

use crate::{imports, numbers};

pub type Errno = c_int;
pub type Result<T> = core::result::Result<T, Errno>;

pub const EINTR: Errno = 4;
pub const EAGAIN: Errno = 11;
pub const ETOOMANYREFS: Errno = 109;
const ETIMEDOUT: Errno = 110;

pub const AT_FDCWD: c_int = -100;
pub const O_CLOEXEC: usize = 0o2000000;

/// Makes a system call. The arguments that are left out are zero.
///
/// # Safety
/// The arguments must be valid for that call.
pub unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> Result<usize> {
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: the caller vouches for the arguments.
    let result =
        unsafe { imports::syscall(number as c_long, at(0), at(1), at(2), at(3), at(4), at(5)) };
    usize::try_from(result).map_err(|_| imports::errno())
}

/// A descriptor of the library's own, which is closed when it is dropped.
pub struct Descriptor(pub usize);

impl Descriptor {
    pub fn open_to_read(path: &CStr) -> Result<Self> {
        let arguments = [AT_FDCWD as usize, path.as_ptr() as usize, O_CLOEXEC];
        // SAFETY: the call only reads the path.
        unsafe { call(numbers::OPENAT, arguments) }.map(Self)
    }

    pub fn read(&self, buffer: &mut [u8]) -> Result<usize> {
        // SAFETY: the call writes only `buffer`.
        unsafe { call(numbers::READ, [self.0, buffer.as_mut_ptr() as usize, buffer.len()]) }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor has no other owner.
        let _ = unsafe { call(numbers::CLOSE, [self.0]) };
    }
}

/// A moment on the monotonic clock, in milliseconds.
#[derive(Clone, Copy)]
pub struct Deadline(u64);

impl Deadline {
    pub fn after(milliseconds: u64) -> Result<Self> {
        Ok(Self(now()?.saturating_add(milliseconds)))
    }

    pub fn or_sooner(self, other: Self) -> Self {
        Self(self.0.min(other.0))
    }

    /// The milliseconds that are left, or an error if there are none.
    pub fn left(self) -> Result<u64> {
        self.0.checked_sub(now()?).filter(|&left| left > 0).ok_or(ETIMEDOUT)
    }
}

fn now() -> Result<u64> {
    const CLOCK_MONOTONIC: usize = 1;
    let mut time = [0u64; 2];
    // SAFETY: the call writes only `time`, which has the layout of a `timespec`.
    unsafe { call(numbers::CLOCK_GETTIME, [CLOCK_MONOTONIC, &raw mut time as usize]) }?;
    Ok(time[0] * 1000 + time[1] / 1_000_000)
}

/// Waits until `input` is readable, a signal arrives or the time is up.
pub fn wait(input: Option<&Descriptor>, milliseconds: u64) -> Result<()> {
    #[repr(C)]
    struct PollFd {
        descriptor: c_int,
        wanted: i16,
        seen: i16,
    }
    const POLLIN: i16 = 1;
    let descriptor = input.map_or(-1, |input| input.0 as c_int);
    let mut entry = PollFd { descriptor, wanted: POLLIN, seen: 0 };
    let mut time = [milliseconds / 1000, milliseconds % 1000 * 1_000_000];
    // SAFETY: the call writes only `entry` and `time`, which have the kernel's layouts.
    match unsafe { call(numbers::PPOLL, [&raw mut entry as usize, 1, &raw mut time as usize]) } {
        Ok(_) | Err(EINTR) => Ok(()),
        Err(errno) => Err(errno),
    }
}
