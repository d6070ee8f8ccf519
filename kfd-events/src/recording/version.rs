//! How a recording begins.

/// The first word of a recording.
pub(super) const MAGIC: &str = "kfd-recording";
/// Changes only when a meaning does: readers skip the tags and keys that they do not know.
pub(super) const VERSION: u32 = 1;
