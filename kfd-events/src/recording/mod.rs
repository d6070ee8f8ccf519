//! Files of events: recordings to write and read, and bare kernel lines, kernel logs,
//! `HSA_SVM_PROFILE` logs and amd-smi's output to read.
//!
//! A recording keeps the kernel's raw lines, and replays to exactly the items that were written.
//!
//! ```
//! use kfd_events::recording::{Header, Reader, Writer};
//! use kfd_events::{Collector, Detail, EvictionTrigger, Pid, sim::Simulator};
//!
//! let simulator = Simulator::new();
//! let collector = Collector::builder().simulator(&simulator).start()?;
//! let mut observer = collector.observer();
//! let mut writer = Writer::new(Vec::new(), &Header::capture(collector.coverage()))?;
//! simulator.raise(0, Pid::this(), &Detail::queue_eviction(EvictionTrigger::Ttm));
//!
//! // A long-running program also ticks and flushes about once a second.
//! let mut seen = Vec::new();
//! for item in collector.stop() {
//!     observer.observe(item, |item| seen.push(item));
//! }
//! observer.tick(|item| seen.push(item));
//! for item in &seen {
//!     writer.write(item)?;
//! }
//! let file = writer.finish()?;
//!
//! let replayed = Reader::new(&file[..])?.collect::<Result<Vec<_>, _>>()?;
//! assert_eq!(replayed[..seen.len()], seen);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod fields;
#[cfg(feature = "files")]
pub(crate) mod files;
mod foreign;
mod guess;
mod header;
mod lines;
mod reader;
mod segment_tags;
mod tags;
pub(crate) mod writer;

pub use crate::event::header::{Format, Header};
#[cfg(feature = "files")]
pub use files::{Stream, Unpacked};
pub use reader::{ReadError, Reader};
pub use writer::Writer;

/// The first word of a recording.
const MAGIC: &str = "kfd-recording";
/// Changes only when a meaning does: readers skip the tags and keys that they do not know.
const VERSION: u32 = 1;
