//! Chooses the rows of a timeline.

use std::collections::{BTreeMap, HashMap};

use super::axis::scaled;
use super::rows::{Measure, Row};
use crate::analysis::report::Report;
use crate::analysis::report::describe::charts::InputCharts;
use crate::analysis::report::figures::{IncidentReport, JobReport, LongStall, ProcessReport};
use crate::analysis::report::totals::strip::{Cell, Strip, Track, Tracks};
use crate::analysis::track::span::Ending;
use crate::event::units::BootTime;
use crate::event::words::{Bytes, Nanos};
use crate::render::text::incidents::with_workload;
use crate::render::text::job::{stall_time_or_unknown, titles};
use crate::render::text::page::{host_tag, with_commas};

const WORKERS: usize = 32;
const REGIONS: usize = 8;

/// The rows under one heading.
pub(super) struct Group {
    pub(super) title: String,
    pub(super) remark: String,
    pub(super) class: &'static str,
    pub(super) rows: Vec<Row>,
}

fn total(strip: &Strip) -> u64 {
    strip.cells().iter().map(|cell| cell.amount).fold(0, u64::saturating_add)
}

/// Takes amounts in equal parts of a chart's time.
fn from_columns(amounts: &[u64], start: BootTime, nanos: u64) -> Strip {
    let mut strip = Strip::default();
    let edge = |column: u64| start.plus(scaled(column, amounts.len() as u64, nanos));
    for (column, &amount) in (0..).zip(amounts).filter(|(_, amount)| **amount > 0) {
        strip.add(Cell { amount, ..Cell::span(edge(column), edge(column + 1)) });
    }
    strip
}

/// It has a row of its own, straight from the report, so that no joining of marks can hide it.
fn longest_stall(stall: &LongStall) -> Row {
    let mut strip = Strip::default();
    strip.add(Cell::span(stall.start_ns, stall.start_ns.plus(stall.duration_ns)));
    let label =
        if stall.ending == Ending::Open { "longest stall, still open" } else { "longest stall" };
    Row::new(label, Nanos(stall.duration_ns), "longest", (Measure::Time("stall"), strip))
}

fn incidents_of_a_kind(
    report: &Report,
    kind: &str,
    incidents: &[(BootTime, &IncidentReport)],
) -> Row {
    let (mut details, mut places, mut strip) = (Vec::new(), HashMap::new(), Strip::default());
    for &(time, incident) in incidents {
        let host = host_tag(&report.sources[incident.source], incident.host.as_deref());
        let device = incident.pci.map(|pci| format!("GPU {pci}: ")).unwrap_or_default();
        let detail = format!("{host}{device}{}", with_workload(incident));
        let low = *places.entry(detail.clone()).or_insert_with(|| {
            details.push(detail);
            details.len() as u64 - 1
        });
        strip.add_in_detail(Cell { low, high: low + 1, ..Cell::moment(time, 1) });
    }
    let label = kind.replace("vm_", "VM ").replace('_', " ");
    Row::new(
        &label,
        incidents.len(),
        &format!("incident {kind}"),
        (Measure::Incidents(details), strip),
    )
}

impl Group {
    pub(super) fn new(title: &str, rows: Vec<Row>) -> Self {
        Self { title: title.to_owned(), remark: String::new(), class: "", rows }
    }

    /// Its chart starts at `BootTime::BOOT`.
    pub(super) fn for_workers(job: &JobReport) -> Self {
        let title = titles(job);
        let rows = job.workers.iter().take(WORKERS).map(|worker| {
            let strip = from_columns(&worker.stall_ns, BootTime::BOOT, job.observed_ns);
            let time = stall_time_or_unknown(worker.stopped_ns, worker.possible_ns);
            Row::new(&title(worker), time, "critical", (Measure::RoughTime, strip))
        });
        let mut group = Self::new("Workers", rows.collect());
        if job.workers.len() > WORKERS {
            group.remark = format!("the worst {WORKERS} of {}", job.workers.len());
        }
        group
    }

    pub(super) fn for_gaps(input: &InputCharts) -> Self {
        let strips = [
            ("events may be lost", "lost", &input.stream.losses),
            ("not everything was watched", "lost", &input.stream.gaps),
            ("the host slept", "asleep", &input.stream.sleeps),
        ];
        let rows = strips.into_iter().filter_map(|(label, class, strip)| {
            let inside = strip.filtered(|cell| cell.start <= input.end && input.start <= cell.end);
            (!inside.cells().is_empty())
                .then(|| Row::new(label, "", class, (Measure::Blindness, inside)))
        });
        Self::new("Loss and gaps", rows.collect())
    }

    pub(super) fn for_incidents(report: &Report, source: usize, input: &InputCharts) -> Self {
        let mut by_kind: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        let all = || report.incidents.iter().filter(|incident| incident.source == source);
        for incident in all() {
            if let Some(time) = incident.time_ns {
                by_kind.entry(incident.kind).or_default().push((time, incident));
            }
        }
        let rows =
            by_kind.iter().map(|(kind, incidents)| incidents_of_a_kind(report, kind, incidents));
        let mut group = Self::new("GPU incidents", rows.collect());
        let (untimed, unlisted) =
            (all().filter(|incident| incident.time_ns.is_none()).count(), input.unlisted_incidents);
        group.remark = with_commas([
            (untimed > 0).then(|| format!("without {untimed} of unknown time")),
            (unlisted > 0).then(|| format!("{unlisted} more show only as reports")),
        ]);
        if unlisted > 0 {
            let strip = from_columns(
                &report.sources[source].timeline.device_events,
                input.start,
                input.end.nanos_since(input.start),
            );
            let of = (Measure::Count("report"), strip);
            group.rows.push(Row::new("reports of any kind", total(&of.1), "critical", of));
        }
        group
    }

    pub(super) fn for_regions(report: &Report, source: usize, input: &InputCharts) -> Self {
        let regions = || report.regions.iter().filter(|region| region.source == source);
        let rows = regions().filter_map(|region| {
            let strip = input.stream.regions.0.get(&region.name)?.clone();
            Some(Row::new(
                &region.name,
                Nanos(region.total_ns),
                "region",
                (Measure::Time("run"), strip),
            ))
        });
        let mut group = Self::new("Regions", rows.take(REGIONS).collect());
        if group.rows.len() < regions().count() {
            group.remark = format!("{} of {} are drawn", group.rows.len(), regions().count());
        }
        group
    }

    pub(super) fn for_process(process: &ProcessReport, tracks: &Tracks) -> Self {
        let (stalls, mut tracks, mut rows) = (&process.stalls, tracks.clone(), Vec::new());
        for cause in &process.causes {
            if let Some(strip) = tracks.remove(&Track::Stalls(cause.cause, cause.basis)) {
                let (label, time) = (format!("stopped {}", cause.reason()), Nanos(total(&strip)));
                rows.push(Row::new(
                    &label,
                    time,
                    cause.cause.name(),
                    (Measure::Time("stall"), strip),
                ));
            }
        }
        // Counters tell of the same time as events, so they are drawn only where they say more.
        let drawn_ns = rows.iter().map(|row| total(&row.strip)).fold(0, u64::saturating_add);
        if let Some(strip) = tracks.remove(&Track::Counted).filter(|_| drawn_ns < stalls.stopped_ns)
        {
            let (label, time) = ("stopped about then, by the counters", Nanos(total(&strip)));
            rows.push(Row::new(label, time, "unknown", (Measure::RoughTime, strip)));
        }
        rows.extend(tracks.remove(&Track::PossibleStall).map(|strip| {
            Row::new(
                "possibly stopped",
                Nanos(total(&strip)),
                "doubt",
                (Measure::Time("span"), strip),
            )
        }));
        rows.extend(stalls.longest.first().map(longest_stall));
        rows.extend(tracks.remove(&Track::BytesMoved).map(|strip| {
            let bound = if process.migrations.upper_bound { "up to " } else { "" };
            Row::new(
                "memory moved",
                format!("{bound}{}", Bytes(total(&strip))),
                "traffic",
                (Measure::Bytes, strip),
            )
        }));
        rows.extend(tracks.remove(&Track::PageFaults).map(|strip| {
            Row::new("page faults", total(&strip), "traffic", (Measure::Count("page fault"), strip))
        }));
        let remark = match (stalls.stopped_ns, stalls.possible_ns) {
            (0, Some(0)) => "never stopped".into(),
            (certain, possible) => {
                format!("time stopped: {}", stall_time_or_unknown(certain, possible))
            }
        };
        Self { remark, ..Self::new(&process.title(), rows) }
    }
}
