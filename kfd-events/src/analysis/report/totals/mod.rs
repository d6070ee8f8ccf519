//! Folds a tracker's updates into totals, in bounded memory.

pub(super) mod accumulator;
mod bounces;
pub(super) mod bounded_union;
pub(super) mod buckets;
mod buffers;
pub(super) mod causes;
pub(crate) mod charts;
pub(super) mod description;
pub(crate) mod diagnosis;
pub(crate) mod episodes;
pub(super) mod finished;
pub(super) mod fitness;
pub(super) mod host;
pub(super) mod incidents;
mod latency;
pub(super) mod process;
pub(crate) mod progress;
pub(super) mod regions;
pub(super) mod rows;
pub(crate) mod strip;
