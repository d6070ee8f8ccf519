//! The library that `kfd-watch run` preloads into a job. The driver shows an unprivileged process
//! only its own events, so each process that opens `/dev/kfd` hands descriptors to the watcher.
//!
//! The root `build.rs` compiles this folder on its own, and the tool embeds the result. The code
//! runs inside other people's programs, so it never opens the device, allocates, locks, starts a
//! thread or panics. It links no C library, so that one file serves every glibc and musl.
#![no_std]

mod address;
mod device;
mod handshake;
mod imports;
mod memory;
mod numbers;
mod peer;
mod sys;
mod wrappers;

use core::ffi::c_char;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;

extern "C" fn construct() {
    address::capture();
    wrappers::find_wrapped_functions();
}

/// Without this option, GCC's AddressSanitizer aborts any program that has a preloaded library.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        /// Nothing defines this, so the library fails to link if any of its code can panic.
        safe fn the_preload_library_must_not_panic() -> !;
    }
    the_preload_library_must_not_panic()
}
