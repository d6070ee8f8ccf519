//! What the stream carries: plain data, with no I/O.

pub(crate) mod codes;
mod describe;
pub(crate) mod event;
pub(crate) mod item;
#[cfg(feature = "serde")]
pub(crate) mod json;
pub(crate) mod kind;
pub(crate) mod lane;
pub(crate) mod line;
pub(crate) mod note;
pub(crate) mod text;
pub(crate) mod throttle;
pub(crate) mod units;
