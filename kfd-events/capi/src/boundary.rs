//! What every call from C passes through.

use std::cell::Cell;
use std::ffi::CStr;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Once, OnceLock};
use std::thread::{self, Thread};

use libc::{c_char, c_int};

use crate::status::{Failure, KFD_EVENTS_ERROR_INTERNAL, KFD_EVENTS_OK, kfd_events_status};

/// The same in glibc and musl.
const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    safe fn pthread_setcancelstate(state: c_int, before: &mut c_int) -> c_int;
}

thread_local! {
    static IN_CALL: Cell<bool> = const { Cell::new(false) };
    static HAS_CALLED: Cell<bool> = const { Cell::new(false) };
}

/// Runs the body of an exported function, and turns a failure or a panic into a status.
pub(crate) fn guard(
    body: impl FnOnce() -> Result<kfd_events_status, Failure>,
) -> kfd_events_status {
    // Cancellation unwinds the stack, and would abort the process on reaching `catch_unwind`.
    let mut cancel_state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut cancel_state);
    IN_CALL.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(|| {
        if !HAS_CALLED.replace(true) {
            silence_our_panics();
            keep_main_thread_reachable();
        }
        body()
    }));
    IN_CALL.set(false);
    pthread_setcancelstate(cancel_state, &mut 0);
    let result = result.unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        let message = format!("a bug in kfd-events; please report it: {text}");
        Err(Failure::new(KFD_EVENTS_ERROR_INTERNAL, message))
    });
    result.unwrap_or_else(Failure::report)
}

/// Like [`guard`], for a function whose result goes to `*out`. A failure leaves NULL or 0 there.
///
/// # Safety
/// `out` is null or writable.
pub(crate) unsafe fn produce<T: Default>(
    out: *mut T,
    name: &str,
    body: impl FnOnce() -> Result<T, Failure>,
) -> kfd_events_status {
    guard(|| {
        // SAFETY: the caller's promise.
        unsafe { put(out, name, T::default()) }?;
        let value = body()?;
        // SAFETY: the same.
        unsafe { put(out, name, value) }.map(|()| KFD_EVENTS_OK)
    })
}

/// # Safety
/// `out` is null or writable.
pub(crate) unsafe fn put<T>(out: *mut T, name: &str, value: T) -> Result<(), Failure> {
    if out.is_null() {
        return Err(Failure::null(name));
    }
    // SAFETY: not null, so writable.
    unsafe { out.write(value) };
    Ok(())
}

/// # Safety
/// `text` is null, or a C string that lasts for `'a`.
pub(crate) unsafe fn c_str<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: not null, so a C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

/// Cargo's own static library can share its runtime with other Rust code, whose panics are not
/// ours to hide.
fn silence_our_panics() {
    static HOOK: Once = Once::new();
    if thread::panicking() {
        return;
    }
    HOOK.call_once(|| {
        let theirs = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let is_our_thread = || thread::current().name().is_some_and(|n| n.starts_with("kfd-"));
            if !IN_CALL.get() && !is_our_thread() {
                theirs(info);
            }
        }));
    });
}

/// Rust never frees its handle of the main thread, and points only into the middle of it. Without
/// a pointer to its start, valgrind would report a leak in every program that uses this library.
fn keep_main_thread_reachable() {
    #[used]
    static MAIN: OnceLock<Thread> = OnceLock::new();
    // SAFETY: neither call has arguments or effects.
    if unsafe { libc::gettid() == libc::getpid() } {
        MAIN.get_or_init(thread::current);
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::status::tests::last_error;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guard(|| panic!("in a call")), KFD_EVENTS_ERROR_INTERNAL);
        assert!(last_error().ends_with(": in a call"));
        let reader = thread::Builder::new().name("kfd-reader".into());
        assert!(reader.spawn(|| panic!("in our thread")).unwrap().join().is_err());
        assert!(thread::spawn(|| panic!("in the host")).join().is_err());
    }

    #[test]
    fn only_the_hosts_own_panics_are_printed() {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["--nocapture", "a_panic_becomes_a_status"])
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && printed.contains("in the host"), "{printed}");
        assert_eq!(printed.matches("panicked").count(), 1, "{printed}");
    }
}
