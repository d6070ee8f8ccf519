//! The part of a report that is about named buffers. Field names are the keys of its JSON.

/// How much of the buffers of one name moved, in one input.
#[derive(Debug, Clone, PartialEq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct BufferReport {
    /// The input's place in [`Report::sources`](super::Report::sources).
    pub source: usize,
    /// The name, exactly as given.
    pub name: String,
    /// The most of it that can have moved to a GPU, counted each time that it did.
    pub bytes_to_gpu: u64,
    /// The same, to the host.
    pub bytes_to_system: u64,
    /// The part of `bytes_to_gpu` that the driver's counters prove. The rest was only asked for.
    pub certain_bytes_to_gpu: u64,
    /// The same, to the host.
    pub certain_bytes_to_system: u64,
    /// Whether every move was seen. If not, the figures are lower bounds.
    pub complete: bool,
    /// The regions in which it moved, the most first. A move counts in every region that was open.
    pub regions: Vec<BufferInRegion>,
}

/// How much of a buffer moved during all regions of one name.
#[derive(Debug, Clone, PartialEq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct BufferInRegion {
    /// The regions' name.
    pub name: String,
    /// The most that can have moved to a GPU. A migration that crosses an edge is split by time.
    pub bytes_to_gpu: u64,
    /// The same, to the host.
    pub bytes_to_system: u64,
    /// The part of `bytes_to_gpu` that the driver's counters prove. The rest was only asked for.
    pub certain_bytes_to_gpu: u64,
    /// The same, to the host.
    pub certain_bytes_to_system: u64,
}

impl BufferReport {
    pub(super) fn bytes_moved(&self) -> u64 {
        self.bytes_to_gpu.saturating_add(self.bytes_to_system)
    }
}
