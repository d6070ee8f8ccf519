//! What a table lacks. Its rows have no place to say that.

use super::row::SpanRow;
use crate::analysis::report::Report;
use crate::analysis::report::figures::{ProcessReport, SourceCoverage};
use crate::event::words::{Bytes, Count, Nanos};

/// The sums of the rows that have been given out.
#[derive(Debug, Default)]
pub(super) struct Listed {
    stall_ns: u64,
    page_faults: u64,
    bytes: u64,
}

impl Listed {
    pub(super) fn add(&mut self, row: &SpanRow) {
        let (sum, amount) = match row.span {
            "stall" => (&mut self.stall_ns, row.duration_ns),
            "page_fault" => (&mut self.page_faults, Some(1)),
            _ => (&mut self.bytes, row.size_bytes),
        };
        *sum = sum.saturating_add(amount.unwrap_or(0));
    }

    /// A sentence for each way in which the rows tell less than happened.
    pub(super) fn omissions(&self, report: &Report) -> Vec<String> {
        let unseen = report.sources.iter().filter_map(|source| why_unseen(&source.coverage));
        let unseen = unseen.map(|reason| format!("rows may be missing, because {reason}"));
        unseen.chain(self.only_counted(report)).collect()
    }

    fn only_counted(&self, report: &Report) -> Option<String> {
        let unlisted = |figure: fn(&ProcessReport) -> Option<u64>, listed: u64| {
            let total = report.processes.iter().filter_map(figure).fold(0, u64::saturating_add);
            total.checked_sub(listed).filter(|&rest| rest > 0)
        };
        let moved = |ProcessReport { migrations, .. }: &ProcessReport| {
            Some(migrations.bytes_to_gpu?.saturating_add(migrations.bytes_to_system?))
        };
        let parts = [
            unlisted(|process| Some(process.stalls.stopped_ns), self.stall_ns)
                .map(|nanos| format!("{} of stalls", Nanos(nanos))),
            unlisted(|process| process.page_faults.count, self.page_faults)
                .map(|count| Count(count, "page fault").to_string()),
            unlisted(moved, self.bytes).map(|bytes| format!("{} moved", Bytes(bytes))),
        ];
        let parts = Vec::from_iter(parts.into_iter().flatten()).join(", ");
        (!parts.is_empty()).then(|| {
            format!("the report counts more than the rows, from the driver's counters: {parts}")
        })
    }
}

fn why_unseen(coverage: &SourceCoverage) -> Option<String> {
    if coverage.losses > 0 {
        Some("events were lost".into())
    } else if coverage.malformed > 0 {
        Some(format!("{} could not be read", Count(coverage.malformed, "line")))
    } else {
        coverage.blind_spots.first().map(ToString::to_string)
    }
}
