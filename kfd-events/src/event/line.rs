//! A line as it was read, and where it came from.

use super::lane::Lane;
use super::text::SmallBytes;
use super::units::{BootTime, GpuId};

/// Lines up to this long need no allocation.
pub(crate) const SHORT_LINE: usize = kfd_sys::KFD_SMI_EVENT_MSG_SIZE as usize - 1;

/// The descriptor and moment of a read. A file of bare lines has none of the three.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Origin {
    pub(crate) gpu: Option<GpuId>,
    pub(crate) lane: Option<Lane>,
    pub(crate) read_at: Option<BootTime>,
}

/// The raw line behind an item. Every line that today's drivers send is held without allocating.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Line {
    pub(crate) bytes: SmallBytes<SHORT_LINE>,
    pub(crate) origin: Origin,
}

impl Line {
    pub(crate) fn new(bytes: &[u8], origin: Origin) -> Self {
        Self { bytes: SmallBytes::new(bytes), origin }
    }

    /// The bytes, without the newline.
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.as_bytes()
    }

    /// The GPU whose descriptor delivered the line.
    pub fn gpu(&self) -> Option<GpuId> {
        self.origin.gpu
    }

    /// The lane that delivered it.
    pub fn lane(&self) -> Option<Lane> {
        self.origin.lane
    }

    /// When it was read.
    pub fn read_at(&self) -> Option<BootTime> {
        self.origin.read_at
    }
}
