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
//! # Bounds
//!
//! Memory does not grow with the input. Past a bound, detail is given up or a figure gets wider bounds. No verdict,
//! count or maximum becomes wrong.
//!
//! | What | Bound | Beyond it |
//! |---|---|---|
//! | A kernel line | 1024 bytes | It is `malformed`, and decoding resumes at the next |
//! | Open page faults; open migrations | 24,000 each | Counted as unpaired |
//! | Processes with a stall open or held | 4000 | Open ones end as interrupted |
//! | Stalls that wait for other GPUs' copies | 20,000 | A copy that comes later still is not counted again |
//! | Descendants that a privileged `run` remembers | 65,536 | Those that ended over a minute ago are forgotten |
//! | Processes in a report | 1024 | The least affected are summed as one, and the report says so |
//! | Address ranges followed | 100,000 | Round trips are lower bounds, and the report says so |
//! | Region names; range names | 4096; 65,536 | Summed as one; not kept |
//! | Incidents listed | 2048 of each kind a file | The first and the latest 1024 are listed. All are counted, and feed the findings |
//! | Incidents matched between files | The same | Where the files overlap, all that could be the same count once, and the report says so |

pub(crate) mod collections;
pub(crate) mod filter;
pub(crate) mod odd_ones;
pub(crate) mod report;
mod stall_alerts;
pub(crate) mod track;
mod workload_members;

pub use report::Report;
pub use report::compare::chance::Effect;
pub use report::compare::figures::{Figure, MatchedFigures};
pub use report::compare::{Comparison, Setting};
pub use report::figures::{
    Assessment, Basis, Bounce, BufferInRegion, BufferReport, CandidateReport, CauseReport,
    Confidence, Finding, GpuReport, IncidentReport, JobReport, LongStall, Migrations, Owner,
    PageFaults, ProcessReport, ProgressReport, RegionReport, Severity, Source, SourceCoverage,
    Stalls, Timeline, WorkerReport,
};
pub use report::limits::{Limit, Verdict};
pub use report::summary::Summary;
pub use stall_alerts::StallAlerts;
pub use track::alerts::StallAlert;
pub use track::blind_spot::BlindSpot;
pub use track::causes::blame::{Blame, CauseBasis};
pub use track::completeness::{KindCoverage, Unfollowed};
pub use track::span::{Ending, Stall};
