//! What the stream carries: plain data, with no I/O.

pub(crate) mod calendar;
pub(crate) mod cause;
pub(crate) mod codes;
mod construct;
pub(crate) mod coverage;
mod describe;
pub(crate) mod detail;
pub(crate) mod error;
pub(crate) mod gap_cause;
pub(crate) mod gpu;
pub(crate) mod header;
pub(crate) mod item;
#[cfg(feature = "serde")]
pub(crate) mod json;
pub(crate) mod kind;
pub(crate) mod lane;
pub(crate) mod line;
pub(crate) mod log;
pub(crate) mod note;
pub(crate) mod process;
pub(crate) mod segment;
pub(crate) mod support;
pub(crate) mod text;
pub(crate) mod throttle;
pub(crate) mod units;
pub(crate) mod wall_clock;
pub(crate) mod words;
pub(crate) mod workload;
pub(crate) mod xnack;
