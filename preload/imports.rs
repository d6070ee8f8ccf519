//! What the library takes from the job's C library. Every import is weak, because the loader kills
//! a program for a strong one that it cannot resolve.

use core::ffi::{c_char, c_int, c_long, c_void};

core::arch::global_asm!(
    ".weak syscall, __errno_location, environ, dlsym, dlerror, pthread_setcanceltype"
);

// Any C library that has `open` has the first two functions.
unsafe extern "C" {
    pub fn syscall(number: c_long, ...) -> c_long;
    safe fn __errno_location() -> *mut c_int;
    static mut environ: *const *const c_char;
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlerror() -> *mut c_char;
    fn pthread_setcanceltype(kind: c_int, previous: *mut c_int) -> c_int;
}

/// Whether the loader found an import. The compiler assumes so, unless the address is hidden.
fn exists(import: *const ()) -> bool {
    // SAFETY: this reads a local variable.
    !unsafe { (&raw const import).read_volatile() }.is_null()
}

pub fn errno() -> c_int {
    // SAFETY: the C library returns the address of this thread's `errno`.
    unsafe { *__errno_location() }
}

pub fn set_errno(value: c_int) {
    // SAFETY: the C library returns the address of this thread's `errno`.
    unsafe { *__errno_location() = value }
}

/// The environment's entries, or null. `getenv` will not do, because bash replaces it.
pub fn environment() -> *const *const c_char {
    // SAFETY: the variable is read only if it exists.
    if exists((&raw const environ).cast()) { unsafe { environ } } else { core::ptr::null() }
}

/// The definition of `name` that comes after this library's, or null. Before glibc 2.34, a program
/// has `dlsym` only if it links libdl.
///
/// # Safety
/// `name` must be a C string. The caller must be the constructor, since `dlsym` locks and allocates.
pub unsafe fn next_definition(name: *const c_char) -> *mut c_void {
    const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;
    if !exists(dlsym as *const ()) || !exists(dlerror as *const ()) {
        return core::ptr::null_mut();
    }
    // SAFETY: both functions exist, and the caller vouches for `name`.
    unsafe {
        let found = dlsym(RTLD_NEXT, name);
        if found.is_null() {
            // Otherwise the job would take this failure for its own.
            dlerror();
        }
        found
    }
}

/// Lets the thread be cancelled during `system_call`, in the way that older C libraries do.
pub fn cancellable(system_call: impl FnOnce() -> c_int) -> c_int {
    const ASYNCHRONOUS: c_int = 1;
    if !exists(pthread_setcanceltype as *const ()) {
        return system_call();
    }
    let mut previous = 0;
    // SAFETY: the function exists and writes only `previous`. No caller has anything to drop.
    unsafe { pthread_setcanceltype(ASYNCHRONOUS, &raw mut previous) };
    let result = system_call();
    // SAFETY: as above.
    unsafe { pthread_setcanceltype(previous, &raw mut previous) };
    result
}
