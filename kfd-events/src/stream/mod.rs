//! From the driver's descriptors to the caller, with or without a thread.

mod adopted;
pub(crate) mod adopter;
pub(crate) mod batches;
mod buffer_size;
pub(crate) mod builder;
mod channel_sender;
pub(crate) mod collector;
mod delivery;
mod detached;
pub(crate) mod driver;
pub(crate) mod handover;
mod hotplug;
#[cfg(feature = "tokio")]
pub(crate) mod item_stream;
mod lane_reader;
mod outbox;
mod ownership;
pub(crate) mod pollable;
pub(crate) mod ports;
mod pump;
pub(crate) mod subscription;
