//! `kfd_ioctl.h`, the C ABI of AMD's Linux compute driver (KFD), under its C names.
//!
//! Most programs want the safe `kfd-events` crate instead. The bindings are committed, so building
//! needs neither clang nor ROCm. They come from Linux 7.3, and every layout is checked at compile
//! time. An older driver lacks some of the requests: ask it with [`AMDKFD_IOC_GET_VERSION`], because
//! [`KFD_IOCTL_MINOR_VERSION`] is the header's.
//!
//! ```
//! use kfd_sys::{KFD_SMI_EVENT_MASK_FROM_INDEX, KFD_SMI_EVENT_QUEUE_EVICTION};
//!
//! assert_eq!(KFD_SMI_EVENT_MASK_FROM_INDEX(KFD_SMI_EVENT_QUEUE_EVICTION), 0x100);
//! ```
#![no_std]

#[allow(missing_docs, missing_debug_implementations, nonstandard_style)]
#[allow(unsafe_code, clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]
mod bindings {
    #[cfg_attr(feature = "regenerate", allow(dead_code))]
    mod committed {
        include!("bindings.rs");
    }
    // With `regenerate`, the chosen header's own definitions win, so the pins apply to them. The
    // committed bindings supply whatever an older header lacks.
    #[cfg_attr(feature = "regenerate", allow(unused_imports))]
    pub use committed::*;
    #[cfg(feature = "regenerate")]
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}
mod later;
mod pins;

pub use bindings::*;
// Named one by one, so that they win over a newer header's own definitions.
pub use later::{
    KFD_MIGRATE_ERROR_INVALID, KFD_MIGRATE_ERROR_NO_MEMORY, KFD_MIGRATE_ERROR_NONE,
    KFD_SMI_EVENT_DROPPED_EVENT, KFD_SMI_EVENT_DROPPED_EVENT_V2, KFD_SMI_EVENT_LAST,
    KFD_SMI_EVENT_QUEUE_RESTORE_RESCHEDULED,
};

/// The mask bit of an event id, or 0 for an id that has none (0, or above 64).
///
/// The header has this as a function-like macro, which bindgen cannot translate.
#[allow(non_snake_case)]
pub const fn KFD_SMI_EVENT_MASK_FROM_INDEX(id: kfd_smi_event) -> u64 {
    match id {
        1..=64 => 1 << (id - 1),
        _ => 0,
    }
}
