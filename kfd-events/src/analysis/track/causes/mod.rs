//! What is to blame for each stall. A kernel stack proves it, and the driver's own events can imply it.

pub(crate) mod blame;
pub(super) mod migrations;
pub(super) mod ttm;
