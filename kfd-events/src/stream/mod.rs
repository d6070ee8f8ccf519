//! From the driver's descriptors to the caller, with or without a thread.

mod adopted;
pub(crate) mod batches;
mod buffer_size;
mod channel_sender;
mod connection;
mod delivery;
pub(crate) mod handles;
#[cfg(feature = "analysis")]
pub(crate) mod handover;
mod hotplug;
mod lane_reader;
mod outbox;
mod ownership;
pub(crate) mod pollable;
pub(crate) mod ports;
mod pump;
mod reader_thread;
