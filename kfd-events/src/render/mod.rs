//! Results for people: a report as text or as a page, and a stream as a trace that Perfetto opens.
//!
//! Nothing here opens a file or reads a clock or the environment. The caller passes the output,
//! the time zone and whether to use colour.
//!
//! ```
//! use kfd_events::analysis::{Report, Summary};
//! use kfd_events::recording::Reader;
//! use kfd_events::render::{ReportText, TimeZone, Trace, TraceClock};
//!
//! let reader = Reader::new(&b"9 1000000000 -42 1a2b 1\na 4000000000 -42 1a2b 0\n"[..])?;
//! let mut summary = Summary::new(reader.header());
//! let mut trace = Trace::new(Vec::new(), TraceClock::Boot)?;
//! trace.begin_input(reader.header(), None);
//! for item in reader {
//!     let item = item?;
//!     summary.push(&item);
//!     trace.push(&item)?;
//! }
//!
//! let text = ReportText::new(&Report::new([summary]), TimeZone::UTC).to_string();
//! assert!(text.starts_with("Warning: pid 42 was stopped at least 3.00 s"));
//! assert!(String::from_utf8(trace.finish()?)?.contains(r#""name":"stall""#));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod annotations;
mod bytes;
mod cautions;
pub(crate) mod clock;
mod comparison;
mod display;
mod html;
pub(crate) mod listing;
mod spans;
mod text;
mod times;
pub(crate) mod tone;
mod trace;
mod verdict;

pub use crate::event::words::{Bytes, Count, Nanos};
pub use annotations::Annotations;
pub use comparison::page::ComparisonPage;
pub use html::ReportPage;
pub use jiff::tz::TimeZone;
pub use spans::SpanTable;
pub use spans::row::SpanRow;
pub use spans::writer::SpanWriter;
pub use text::ReportText;
pub use trace::other::{OtherTrace, OtherTraceError};
pub use trace::{Trace, TraceClock};
