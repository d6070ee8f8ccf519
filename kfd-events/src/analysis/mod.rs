//! From events to answers. Nothing here does I/O or reads a clock, and memory is bounded.
//!
//! A [`Summary`] takes one stream's items, and a [`Report`] says what they cost and what to do.
//!
//! ```
//! use kfd_events::analysis::{Report, Summary};
//! use kfd_events::recording::Reader;
//!
//! // Two evictions overlap, so the stall runs from 1 s to 4 s.
//! let lines = "9 1000000000 -42 1a2b 1\n9 1500000000 -42 1a2b 0\n\
//!              a 2000000000 -42 1a2b 0\na 4000000000 -42 1a2b 0\n";
//! let reader = Reader::new(lines.as_bytes())?;
//! let mut summary = Summary::new(reader.header());
//! for item in reader {
//!     summary.push(&item?);
//! }
//! let report = Report::new([summary]);
//! assert_eq!(report.processes[0].stalls.total_ns, 3_000_000_000);
//! assert_eq!(report.findings[0].id, "stalls");
//! # Ok::<(), kfd_events::recording::ReadError>(())
//! ```
//!
//! Beneath that, a [`Pairer`] joins starts with ends, [`Incidents`] merges the repeats of a fault
//! or reset, and [`StallAlerts`] tells of stalls while they last.

pub(crate) mod blame;
mod blind_spot;
pub(crate) mod compare;
pub(crate) mod filter;
pub(crate) mod findings;
mod gap;
mod hash;
pub(crate) mod limits;
pub(crate) mod moved;
mod problems;
pub(crate) mod processes;
pub(crate) mod report;
pub(crate) mod spans;
pub(crate) mod stories;
pub(crate) mod summary;
pub(crate) mod trust;

pub use blame::{Blame, CauseBasis};
pub use compare::figures::{Figure, MatchedFigures};
pub use compare::{Comparison, Effect, Setting};
pub use filter::Filter;
pub use findings::{Confidence, Finding, Severity};
pub use limits::{Limit, Verdict};
pub use moved::{ByteBounds, Move, MoveCounter, Moves};
pub use problems::HostCheck;
pub use processes::ProcessTable;
pub use report::Report;
pub use report::buffers::{BufferInRegion, BufferReport};
pub use report::causes::CauseReport;
pub use report::figures::{
    Basis, Bounce, CandidateReport, GpuReport, JobReport, KindCoverage, LongStall, Migrations,
    PageFaults, ProcessReport, RegionReport, Source, SourceCoverage, Stalls, Timeline, Unfollowed,
    WorkerReport,
};
pub use report::incidents::IncidentReport;
pub use spans::alerts::{StallAlert, StallAlerts};
pub use spans::incidents::{Incident, Incidents};
pub use spans::{
    Ending, MigrationSpan, PageFaultSpan, Pairer, PossibleStall, Span, Stall, Unmatched,
};
pub use summary::Summary;
pub use summary::names::BufferNames;
pub use trust::{BlindSpot, Trust};
