//! Plumbing that `kfd-watch` shares with this crate. It is not part of the API.

pub use crate::host::*;
pub use crate::live::handover::Handover;
pub use crate::live::threads::lock;
pub use crate::model::words::{Bytes, Count, ErrorNumber, Nanos};
/// An event descriptor with no mask yet, and its GPU.
pub type Descriptor = (crate::model::units::GpuId, std::os::fd::OwnedFd);
