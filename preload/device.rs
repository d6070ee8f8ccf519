//! Recognises `/dev/kfd`, and asks it for event descriptors.

use core::ffi::{CStr, c_char, c_int};

use crate::numbers;
use crate::sys::{AT_FDCWD, Descriptor, Result, call};

/// Whether the last part of `path` is `kfd`. Opening any other file costs only this test.
///
/// # Safety
/// `path` must be null or a C string.
pub unsafe fn has_its_name(path: *const c_char) -> bool {
    // Another library's wrapper may have accepted a null path.
    if path.is_null() {
        return false;
    }
    let (path, mut length) = (path.cast::<u8>(), 0);
    // SAFETY: the loop stops at the string's NUL, and the rest reads only the bytes before that.
    unsafe {
        // A volatile read keeps the compiler from calling `strlen`. Four to a turn are quicker.
        let goes_on = |at| path.add(at).read_volatile() != 0;
        while goes_on(length) && goes_on(length + 1) && goes_on(length + 2) && goes_on(length + 3) {
            length += 4;
        }
        while goes_on(length) {
            length += 1;
        }
        length >= 3
            && path.add(length - 3).cast::<[u8; 3]>().read() == *b"kfd"
            && (length == 3 || *path.add(length - 4) == b'/')
    }
}

/// Whether `descriptor` is the file that `/dev/kfd` names.
pub fn is_open_as(descriptor: c_int) -> bool {
    matches!(
        (identity(descriptor, c""), identity(AT_FDCWD, c"/dev/kfd")),
        (Ok(opened), Ok(device)) if opened == device
    )
}

/// A file's device and inode numbers, with which `stat` begins on every supported architecture.
fn identity(at: c_int, path: &CStr) -> Result<(u64, u64)> {
    const AT_EMPTY_PATH: usize = 0x1000;
    let mut status = [0u64; 18];
    let arguments = [at as usize, path.as_ptr() as usize, &raw mut status as usize, AT_EMPTY_PATH];
    // SAFETY: the call writes only `status`, and `stat` has at most 144 bytes.
    unsafe { call(numbers::NEWFSTATAT, arguments) }?;
    Ok((status[0], status[1]))
}

/// Asks the driver for a new event descriptor for one GPU.
pub fn open_events(device: c_int, gpu: u32, _: &Unprivileged) -> Result<Descriptor> {
    const AMDKFD_IOC_SMI_EVENTS: usize = 0xc008_4b1f;
    const F_SETFD: usize = 2;
    const FD_CLOEXEC: usize = 1;
    const ENOTTY: c_int = 25;
    let mut request = [gpu, u32::MAX];
    let arguments = [device as usize, AMDKFD_IOC_SMI_EVENTS, &raw mut request as usize];
    // SAFETY: the driver writes only `request`, which is a `kfd_ioctl_smi_events_args`.
    unsafe { call(numbers::IOCTL, arguments) }?;
    let events = Descriptor(usize::try_from(request[1].cast_signed()).map_err(|_| ENOTTY)?);
    // SAFETY: the call takes no pointer.
    unsafe { call(numbers::FCNTL, [events.0, F_SETFD, FD_CLOEXEC]) }?;
    Ok(events)
}

/// The effective, permitted and inheritable sets, for the low and then the high capabilities.
type Capabilities = [[u32; 3]; 2];

/// While this exists, the thread lacks `CAP_SYS_ADMIN`. A descriptor that was made with that
/// capability would also deliver the events of processes outside the job.
pub struct Unprivileged {
    capabilities_to_restore: Option<Capabilities>,
    signal_mask_to_restore: u64,
}

impl Unprivileged {
    pub fn begin() -> Result<Self> {
        const CAP_SYS_ADMIN: u32 = 1 << 21;
        // No signal handler may run with the wrong capabilities, or change them meanwhile.
        let signal_mask_to_restore = swap_signal_mask(u64::MAX)?;
        let mut guard = Self { capabilities_to_restore: None, signal_mask_to_restore };
        let mut held = Capabilities::default();
        exchange_capabilities(numbers::CAPGET, &mut held)?;
        if held[0][0] & CAP_SYS_ADMIN != 0 {
            let mut reduced = held;
            reduced[0][0] &= !CAP_SYS_ADMIN;
            exchange_capabilities(numbers::CAPSET, &mut reduced)?;
            guard.capabilities_to_restore = Some(held);
        }
        Ok(guard)
    }
}

impl Drop for Unprivileged {
    fn drop(&mut self) {
        if let Some(held) = &mut self.capabilities_to_restore {
            let _ = exchange_capabilities(numbers::CAPSET, held);
        }
        let _ = swap_signal_mask(self.signal_mask_to_restore);
    }
}

/// Makes `capget` or `capset` for the calling thread.
fn exchange_capabilities(number: usize, capabilities: &mut Capabilities) -> Result<usize> {
    const VERSION_3: u32 = 0x2008_0522;
    let mut header = [VERSION_3, 0];
    // SAFETY: both calls touch only these two arguments, which have the layouts of version 3.
    unsafe { call(number, [&raw mut header as usize, capabilities.as_mut_ptr() as usize]) }
}

fn swap_signal_mask(mask: u64) -> Result<u64> {
    const SIG_SETMASK: usize = 2;
    let mut previous = 0u64;
    let arguments = [SIG_SETMASK, &raw const mask as usize, &raw mut previous as usize, 8];
    // SAFETY: the call reads `mask` and writes `previous`, which have the 8 bytes that it is told.
    unsafe { call(numbers::RT_SIGPROCMASK, arguments) }?;
    Ok(previous)
}
