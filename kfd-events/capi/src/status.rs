//! Status codes, and the message that goes with a failure.

use std::cell::Cell;
use std::error::Error as _;
use std::ffi::c_char;

use kfd_events::{Error, ParseError};

/// KFD_EVENTS_OK, KFD_EVENTS_TIMEOUT, KFD_EVENTS_END, or a negative KFD_EVENTS_ERROR_*.
pub type kfd_events_status = i32;

/// Success.
pub const KFD_EVENTS_OK: kfd_events_status = 0;
/// No item arrived in time.
pub const KFD_EVENTS_TIMEOUT: kfd_events_status = 1;
/// The collector was stopped, and its last item has been taken.
pub const KFD_EVENTS_END: kfd_events_status = 2;
/// An argument is NULL, too small, out of range or misspelt.
pub const KFD_EVENTS_ERROR_INVALID_ARGUMENT: kfd_events_status = -1;
/// The options ask for something that only a later release has.
pub const KFD_EVENTS_ERROR_UNSUPPORTED: kfd_events_status = -2;
/// There is no /dev/kfd.
pub const KFD_EVENTS_ERROR_NO_DRIVER: kfd_events_status = -3;
/// The file mode or a device cgroup forbids /dev/kfd.
pub const KFD_EVENTS_ERROR_PERMISSION: kfd_events_status = -4;
/// The driver is busy with a reset, suspend or partition switch. Try again.
pub const KFD_EVENTS_ERROR_DRIVER_BUSY: kfd_events_status = -5;
/// The driver is too old to have events.
pub const KFD_EVENTS_ERROR_NO_EVENT_INTERFACE: kfd_events_status = -6;
/// The list of GPUs could not be read from sysfs.
pub const KFD_EVENTS_ERROR_TOPOLOGY: kfd_events_status = -7;
/// The driver lists no GPU that this process may use.
pub const KFD_EVENTS_ERROR_NO_GPU: kfd_events_status = -8;
/// No GPU has that address, id or index.
pub const KFD_EVENTS_ERROR_UNKNOWN_GPU: kfd_events_status = -9;
/// The driver refused a subscription to a GPU.
pub const KFD_EVENTS_ERROR_GPU_REFUSED: kfd_events_status = -10;
/// The collector or profiler was started in another process, before a fork.
pub const KFD_EVENTS_ERROR_FORKED: kfd_events_status = -11;
/// The collector or profiler has been stopped.
pub const KFD_EVENTS_ERROR_STOPPED: kfd_events_status = -12;
/// A limit on open files was reached.
pub const KFD_EVENTS_ERROR_OUT_OF_DESCRIPTORS: kfd_events_status = -13;
/// The kernel had no memory for a subscription.
pub const KFD_EVENTS_ERROR_OUT_OF_MEMORY: kfd_events_status = -14;
/// A system call failed unexpectedly.
pub const KFD_EVENTS_ERROR_SYSTEM: kfd_events_status = -15;
/// A bug in the library.
pub const KFD_EVENTS_ERROR_INTERNAL: kfd_events_status = -16;
/// The recording could not be created, or was not written whole.
pub const KFD_EVENTS_ERROR_RECORDING: kfd_events_status = -17;
/// The region has not ended, ended too long ago, or is not this profiler's.
pub const KFD_EVENTS_ERROR_NO_RESULT: kfd_events_status = -18;

const MESSAGE_SIZE: usize = 1024;

thread_local! {
    // With no destructor, this still works in `atexit` handlers and while a thread ends.
    static MESSAGE: Cell<[u8; MESSAGE_SIZE]> = const { Cell::new([0; MESSAGE_SIZE]) };
}

/// The cause of this thread's latest failure and its remedy, in UTF-8; empty if there was none.
/// The text lasts until the thread's next failure or its end.
#[unsafe(no_mangle)]
pub extern "C" fn kfd_events_last_error() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast_const().cast())
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) status: kfd_events_status,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(status: kfd_events_status, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(KFD_EVENTS_ERROR_INVALID_ARGUMENT, message)
    }

    pub(crate) fn null(argument: &str) -> Self {
        Self::invalid(format!("`{argument}` must not be NULL"))
    }

    /// Makes this the thread's latest failure.
    pub(crate) fn report(self) -> kfd_events_status {
        let len = self.message.floor_char_boundary(MESSAGE_SIZE - 1);
        let mut bytes = [0; MESSAGE_SIZE];
        bytes[..len].copy_from_slice(&self.message.as_bytes()[..len]);
        MESSAGE.set(bytes);
        self.status
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::NoDriver { .. } => KFD_EVENTS_ERROR_NO_DRIVER,
            Error::DeviceAccess { .. } | Error::DeviceForbidden { .. } => {
                KFD_EVENTS_ERROR_PERMISSION
            }
            Error::DriverBusy { .. } => KFD_EVENTS_ERROR_DRIVER_BUSY,
            Error::NoEventInterface => KFD_EVENTS_ERROR_NO_EVENT_INTERFACE,
            Error::Topology { .. } => KFD_EVENTS_ERROR_TOPOLOGY,
            Error::NoGpu { .. } => KFD_EVENTS_ERROR_NO_GPU,
            Error::UnknownGpu { .. } => KFD_EVENTS_ERROR_UNKNOWN_GPU,
            Error::GpuRefused { .. } => KFD_EVENTS_ERROR_GPU_REFUSED,
            Error::Forked => KFD_EVENTS_ERROR_FORKED,
            Error::OutOfDescriptors { .. } => KFD_EVENTS_ERROR_OUT_OF_DESCRIPTORS,
            Error::OutOfMemory { .. } => KFD_EVENTS_ERROR_OUT_OF_MEMORY,
            _ => KFD_EVENTS_ERROR_SYSTEM,
        };
        match error.source() {
            Some(source) => Self::new(status, format!("{error} [{source}]")),
            None => Self::new(status, error.to_string()),
        }
    }
}

impl From<ParseError> for Failure {
    fn from(error: ParseError) -> Self {
        Self::invalid(error.to_string())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn last_error() -> String {
        // SAFETY: the buffer is this thread's, and always ends in a NUL.
        unsafe { std::ffi::CStr::from_ptr(kfd_events_last_error()) }.to_str().unwrap().into()
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        Failure::invalid("é".repeat(600)).report();
        assert_eq!(last_error(), "é".repeat(511));
    }

    #[test]
    fn each_thread_has_its_own_message() {
        Failure::invalid("mine").report();
        assert_eq!(std::thread::spawn(last_error).join().unwrap(), "");
        assert_eq!(last_error(), "mine");
    }
}
