//! What is to blame for each stall. A kernel stack proves it, and other evidence lets us infer it.

pub(crate) mod blame;
pub(crate) mod inference;
pub(super) mod migrations;
mod signs;
pub(super) mod ttm;
