//! Files of events: recordings to write and read, and bare kernel lines, kernel logs, jobs' output,
//! `HSA_SVM_PROFILE` logs and amd-smi's output to read.
//!
//! A recording keeps the kernel's raw lines, and replays to exactly the items that were written.
//!
//! ```
//! use kfd_events::recording::{Header, Reader, Writer};
//! use kfd_events::{Collector, Detail, EvictionTrigger, Item, Pid, sim::Simulator};
//!
//! let simulator = Simulator::new();
//! let collector = Collector::builder().simulator(&simulator).start()?;
//! let mut writer = Writer::new(Vec::new(), &Header::capture(collector.coverage()))?;
//! simulator.raise(0, Pid::this(), &Detail::queue_eviction(EvictionTrigger::Ttm));
//!
//! let seen: Vec<Item> = collector.stop().into_iter().collect();
//! for item in &seen {
//!     writer.write(item)?;
//! }
//! let file = writer.finish()?;
//!
//! let replayed = Reader::new(&file[..])?.collect::<Result<Vec<_>, _>>()?;
//! assert_eq!(replayed[..seen.len()], seen);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Session`](crate::Session) records for you, and adds the names of the processes.

pub(crate) mod command_line;
mod decoration;
mod error;
mod escapes;
mod fields;
#[cfg(feature = "files")]
pub(crate) mod files;
pub(crate) mod foreign;
mod guess;
pub(crate) mod header;
mod header_tags;
mod labels;
pub(crate) mod launcher;
mod lines;
mod progress_tags;
mod reader;
mod segment_tags;
mod tags;
pub(crate) mod unpacked;
mod version;
pub(crate) mod wall_clock;
pub(crate) mod writer;

pub use error::ReadError;
#[cfg(feature = "files")]
pub use files::Stream;
pub use header::{Format, Header};
#[doc(no_inline)]
pub use jiff::tz::TimeZone;
pub use reader::Reader;
pub use writer::Writer;
