//! Private copies of the functions that the compiler calls by itself. Sanitizers intercept the C
//! library's, and glibc's are safe to bind only for a library that names glibc as a dependency.
//!
//! The writes are volatile so that the compiler does not turn each loop into a call to itself.

use core::ffi::c_int;

core::arch::global_asm!(".hidden memcpy, memset");

#[unsafe(no_mangle)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    for at in 0..length {
        // SAFETY: the caller gives two ranges of this length.
        unsafe { to.add(at).write_volatile(*from.add(at)) };
    }
    to
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memset(to: *mut u8, byte: c_int, length: usize) -> *mut u8 {
    for at in 0..length {
        // SAFETY: the caller gives a range of this length.
        unsafe { to.add(at).write_volatile(byte as u8) };
    }
    to
}
