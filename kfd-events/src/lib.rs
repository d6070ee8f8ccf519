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
//! | Read gzip and folders, or run a flight recorder | the `files` feature |
//! | Get stall times, totals and findings | [`analysis`] |
//! | Show a report as text, or write a trace | `render`, with the `render` feature |
//! | Test without a GPU | `sim`, with the `simulator` feature |
//! | Serialise items and reports | the `serde` feature |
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

pub mod analysis;
mod decode;
mod event;
pub mod host;
#[doc(hidden)]
pub mod internal;
pub mod recording;
#[cfg(feature = "render")]
pub mod render;
mod session;
#[cfg(feature = "simulator")]
pub mod sim;
mod stream;
mod sys;

pub use crossbeam_channel::Receiver;
pub use decode::Decoder;
pub use event::cause::{Cause, Culprit, StackGap};
pub use event::codes::{
    Access, EvictionTrigger, MigrationTrigger, Outcome, Resolution, UnmapTrigger,
};
pub use event::coverage::{Coverage, DriverVersion, Gap, GapSubject, Processes, Scope};
pub use event::detail::{Detail, Event, Migration};
pub use event::error::{Error, ParseError};
pub use event::gap_cause::GapCause;
pub use event::gpu::{Gpu, GpuSelector, PciAddress};
pub use event::item::{FlushId, Item, Loss, LossCause, Malformed};
pub use event::kind::{EventKind, EventMask};
pub use event::lane::Lane;
pub use event::line::Line;
pub use event::log::LogEntry;
pub use event::note::{Counters, Evidence, Fact, Note, PageCounters, RegionMark};
pub use event::process::{Candidate, Identity, Namesakes};
pub use event::segment::{Inherited, Unrecorded, UnrecordedReason};
pub use event::text::Text;
pub use event::throttle::ThrottleReasons;
pub use event::units::{AddressRange, BootTime, GpuId, Location, Pid, Tid};
pub use event::workload::Workload;
pub use event::xnack::Xnack;
pub use host::family::{Family, Member};
pub use host::observer::Observer;
pub use host::topology::{SkippedNode, Topology};
pub use session::Session;
pub use session::builder::SessionBuilder;
pub use session::profiler::{Profiler, ProfilerBuilder, Region, RegionId};
pub use stream::adopter::Adopter;
pub use stream::batches::Batch;
pub use stream::builder::Builder;
pub use stream::collector::Collector;
pub use stream::handover::Handover;
#[cfg(feature = "tokio")]
pub use stream::item_stream::ItemStream;
pub use stream::pollable::Pollable;
pub use stream::subscription::Subscription;
