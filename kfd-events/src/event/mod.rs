//! What the stream carries: plain data, with no I/O. Each of these types can also be named at the
//! root of the crate.

pub(crate) mod cause;
pub(crate) mod codes;
pub(crate) mod coverage;
mod describe;
pub(crate) mod detail;
pub(crate) mod driver_event;
pub(crate) mod driver_version;
pub(crate) mod encode;
pub(crate) mod error;
pub(crate) mod gap;
pub(crate) mod gap_cause;
pub(crate) mod gpu;
pub(crate) mod item;
#[cfg(feature = "serde")]
pub(crate) mod json;
pub(crate) mod kind;
pub(crate) mod lane;
pub(crate) mod line;
pub(crate) mod log;
pub(crate) mod note;
pub(crate) mod process;
pub(crate) mod progress;
pub(crate) mod segment;
pub(crate) mod support;
pub(crate) mod text;
pub(crate) mod throttle;
pub(crate) mod units;
pub(crate) mod words;
#[cfg(feature = "analysis")]
pub(crate) mod workload;
pub(crate) mod xnack;

pub use cause::{Callers, Cause, Culprit, StackGap};
pub use codes::{Access, EvictionTrigger, MigrationTrigger, Outcome, Resolution, UnmapTrigger};
pub use coverage::{Coverage, Processes, Scope};
pub use detail::{Detail, Migration};
pub use driver_event::Event;
pub use driver_version::DriverVersion;
pub use error::{Error, ParseError};
pub use gap::{Gap, GapSubject};
pub use gap_cause::GapCause;
pub use gpu::{Gpu, GpuSelector, PciAddress};
pub use item::{FlushId, Item, Loss, LossCause, Malformed};
pub use kind::{EventKind, EventMask};
pub use lane::Lane;
pub use line::Line;
pub use log::LogEntry;
pub use note::{Counters, Evidence, Fact, Note, PageCounters, RegionMark};
pub use process::{AmbiguousPid, Candidate, Identity};
pub use progress::{Packet, Progress, QueueHead, QueueHeads, Unreadable, WorkState};
pub use segment::{Inherited, Unrecorded, UnrecordedReason};
pub use text::Text;
pub use throttle::ThrottleReasons;
pub use units::{AddressRange, BootTime, GpuId, Location, Pid, Tid};
#[cfg(feature = "analysis")]
pub use workload::Workload;
pub use xnack::Xnack;
