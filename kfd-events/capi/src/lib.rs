//! The C interface of `kfd-events`. `include/kfd_events.h` is generated from this crate, so the
//! comments on public items are written for C programmers.
//!
//! Whatever is released here is kept for ever. Add fields only at the end of a struct, and raise
//! [`KFD_EVENTS_API_VERSION`] with each addition.

#![allow(unsafe_code, reason = "this crate is the C boundary")]
#![allow(non_camel_case_types, reason = "types have the names that C sees")]

#[cfg(panic = "abort")]
compile_error!("build with panic = \"unwind\": a panic must not end the host's process");

mod boundary;
pub mod codes;
pub mod collector;
pub mod coverage;
pub mod detail;
pub mod gpus;
pub mod item;
pub mod options;
mod owned;
pub mod profiler;
pub mod results;
pub mod status;

/// Goes up with each release that adds a function, field or constant.
pub const KFD_EVENTS_API_VERSION: u32 = 4;

/// The KFD_EVENTS_API_VERSION of the library that is loaded. Check it before you read a field that
/// a later version than 1 added.
#[unsafe(no_mangle)]
pub extern "C" fn kfd_events_api_version() -> u32 {
    KFD_EVENTS_API_VERSION
}
