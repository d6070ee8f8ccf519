//! Typed events from AMD's Linux compute driver (KFD): GPU faults, resets, throttling, page
//! migrations and queue evictions, from every driver version, with no silent loss.
//!
//! ```no_run
//! use kfd_events::{Collector, Detail, Event, EventMask, Item, Scope};
//!
//! let collector = Collector::builder()
//!     .events(EventMask::MEMORY | EventMask::QUEUES)
//!     .scope(Scope::ThisProcess)
//!     .start()?;
//!
//! for item in collector.receiver() {
//!     match item {
//!         Item::Event(Event { detail: Detail::QueueEviction { trigger, .. }, .. }) => {
//!             eprintln!("stopped: {}", trigger.meaning());
//!         }
//!         Item::Loss(loss) => eprintln!("incomplete: {loss}"),
//!         _ => {}
//!     }
//! }
//! # Ok::<(), kfd_events::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Get events on a channel, singly or in batches | [`Collector`] |
//! | Get them in your own event loop, with no thread | [`Subscription`] |
//! | Get them in async code | `Subscription::into_stream`, with the `tokio` feature |
//! | Name their processes, record them and report on them | [`Session`] |
//! | Decode bytes that you read yourself | [`Decoder`] |
//! | Learn what happened during a stretch of your own work | [`Profiler`] |
//! | Write or read a file | [`recording`] |
//! | Read or keep a flight recorder's folder | the `files` feature |
//! | Get stall times, totals and findings | [`analysis`] |
//! | Show a report as text, or write a trace | `render`, with the `render` feature |
//! | Test without a GPU | `sim`, with the `simulator` feature |
//! | Serialise items and reports | the `serde` feature |
//!
//! With `default-features = false` the crate is the typed stream alone. [`Session`], [`Profiler`],
//! [`recording`] and [`analysis`] need the default feature, `analysis`.
//!
//! # The driver's traps
//!
//! - Its buffers overflow without a word. [`Item::Loss`] says when that cannot be ruled out, and
//!   [`Coverage`] says what could not be seen at all.
//! - Order holds only within one GPU and [`Lane`], and stamps are not monotonic.
//! - A process that has opened `/dev/kfd` blocks repartitioning until it exits or executes.
//! - From Linux 7.2, unbinding a GPU sends `SIGBUS` to each such process and waits for it to exit.
//!   Rust's runtime swallows the first one, so restore the default action or handle it.
//! - Task names are chosen by the process. [`Text`] escapes them when displayed.
//!
//! The library never prints, exits, installs a signal handler or panics on input.

#![cfg_attr(
    not(feature = "analysis"),
    allow(dead_code, reason = "the stream's types have helpers that only the analysis uses")
)]

#[cfg(feature = "analysis")]
pub mod analysis;
mod decode;
mod driver;
pub mod event;
#[cfg(feature = "analysis")]
mod host;
#[cfg(feature = "analysis")]
#[doc(hidden)]
pub mod internal;
#[cfg(feature = "analysis")]
pub mod recording;
#[cfg(feature = "render")]
pub mod render;
#[cfg(feature = "analysis")]
mod session;
#[cfg(feature = "simulator")]
pub mod sim;
mod stream;
mod sys;
mod topology;

#[doc(no_inline)]
pub use crossbeam_channel::Receiver;
pub use decode::Decoder;
#[doc(no_inline)]
pub use event::*;
#[doc(inline)]
pub use event::{Detail, Error, Event, EventMask, Item};
#[cfg(feature = "analysis")]
pub use session::profiler::{Profiler, ProfilerBuilder, Region, RegionId};
#[cfg(feature = "analysis")]
pub use session::{Session, SessionBuilder};
pub use stream::batches::Batch;
#[cfg(feature = "tokio")]
pub use stream::handles::ItemStream;
pub use stream::handles::{Builder, Collector, Subscription};
pub use stream::pollable::Pollable;
pub use topology::{SkippedNode, Topology};

/// The manual's examples are compiled and run with the others.
#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct Manual;
