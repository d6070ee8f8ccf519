//! Folds one stream into totals.

mod bounces;
pub(super) mod buckets;
pub(super) mod host;
mod latency;
mod names;
pub(super) mod processes;
mod regions;
pub(super) mod seen;

use std::collections::BTreeMap;

use bounces::Bounces;
use buckets::Buckets;
use host::HostHistory;
use processes::{ProcessTable, Sum, Totals, add_under};
use regions::{Measure, Regions};
use seen::Seen;

use super::report::devices::DeviceLog;
use super::{Bounce, Ending, Incidents, KindCoverage, Pairer, RegionReport, Span, Stall};
use crate::model::codes::{MigrationTrigger, Outcome, UnmapTrigger};
use crate::model::event::{Detail, Event, Migration};
use crate::model::header::Header;
use crate::model::item::Item;
use crate::model::kind::{EventKind, EventMask};
use crate::model::note::{Fact, Note};
use crate::model::units::{BootTime, Pid};

/// Device events wait this many at a time to be sorted, so that the order of lanes cannot matter.
const SORTED_AT_ONCE: usize = 16_384;
/// The kinds that a region's figures rest on.
const REGION_KINDS: EventMask =
    EventMask::QUEUES.union(EventMask::MIGRATIONS).union(EventMask::PAGE_FAULTS);

/// The totals of one stream so far. Push every item, then make a [`Report`](super::Report).
#[derive(Debug)]
pub struct Summary {
    pairer: Pairer,
    incidents: Incidents,
    device_events: Vec<Event>,
    bounces: Bounces,
    ledger: Ledger,
    digest: Digest,
}

/// The totals that spans go into.
#[derive(Debug)]
struct Ledger {
    window: (BootTime, BootTime),
    processes: ProcessTable,
    regions: Regions,
    stalled: Buckets,
    /// When evictions or restores were last lost, or collection began.
    last_queue_gap: BootTime,
}

/// What is left of a stream for the report.
#[derive(Debug, Default)]
pub(crate) struct Digest {
    pub(crate) header: Header,
    pub(crate) file: Option<String>,
    pub(crate) remarks: Vec<String>,
    pub(crate) events: u64,
    /// The first and last time in the stream, within the window.
    pub(crate) observed: Option<(BootTime, BootTime)>,
    pub(crate) seen: Seen,
    pub(crate) host: HostHistory,
    pub(crate) devices: DeviceLog,
    pub(crate) processes: Vec<Totals>,
    pub(crate) other_processes: Option<Totals>,
    pub(crate) bounces: BTreeMap<Option<Pid>, Vec<Bounce>>,
    pub(crate) forgot_ranges: bool,
    pub(crate) regions: Vec<RegionReport>,
    pub(crate) stalled: Buckets,
    pub(crate) migrated: Buckets,
    pub(crate) faulted: Buckets,
    pub(crate) lost: Buckets,
    pub(crate) troubled: Buckets,
}

impl Summary {
    /// An empty summary of the stream that `header` describes.
    pub fn new(header: &Header) -> Self {
        let observed = header.started.map(|started| (started, started));
        let mut digest = Digest { header: header.clone(), observed, ..Digest::default() };
        if let Some(offset) = header.wall_clock_offset {
            digest.host.add_offset(BootTime::BOOT, offset);
        }
        Self {
            pairer: Pairer::new(header),
            incidents: Incidents::new(header),
            device_events: Vec::new(),
            bounces: Bounces::default(),
            ledger: Ledger {
                window: (BootTime::BOOT, BootTime::MAX),
                processes: ProcessTable::default(),
                regions: Regions::default(),
                stalled: Buckets::default(),
                last_queue_gap: BootTime::BOOT,
            },
            digest,
        }
    }

    /// Names the file that the stream comes from.
    pub fn set_file(&mut self, name: impl Into<String>) {
        self.digest.file = Some(name.into());
    }

    /// From now on counts only what lies between two times; `None` leaves that side open. Go on
    /// pushing every item: a stall that crosses an edge counts with its part inside.
    pub fn set_window(&mut self, since: Option<BootTime>, until: Option<BootTime>) {
        self.ledger.window = (since.unwrap_or(BootTime::BOOT), until.unwrap_or(BootTime::MAX));
    }

    /// Adds a remark to the report's coverage, such as one of a [`Reader`](crate::recording::Reader)'s.
    pub fn remark(&mut self, remark: impl Into<String>) {
        self.digest.remarks.push(remark.into());
    }

    /// Takes the next item.
    #[inline]
    pub fn push(&mut self, item: &Item) {
        self.pairer.push(
            item,
            #[inline(always)]
            |span| self.ledger.add(span),
        );
        let observed = &mut self.digest.observed;
        let time = item.time();
        if let Some(time) = time {
            *observed = Some(
                observed.map_or((time, time), |(first, last)| (first.min(time), last.max(time))),
            );
        }
        let time = time.or(observed.map(|(_, last)| last)).unwrap_or(BootTime::BOOT);
        match item {
            Item::Event(event) => match event.kind() {
                Some(kind) if self.ledger.includes(time) => self.count(event, kind, time),
                Some(_) => {}
                None => self.push_other(item, time),
            },
            _ => self.push_other(item, time),
        }
    }

    #[inline(always)]
    fn count(&mut self, event: &Event, kind: EventKind, time: BootTime) {
        self.digest.events += 1;
        self.digest.seen.kinds |= kind.mask();
        if !self.ledger.regions.is_unused() {
            self.ledger.count_in_regions(&event.detail, time);
        }
        if !(EventMask::MEMORY | EventMask::QUEUES).contains(kind.mask()) {
            return self.count_rare(event, time);
        }
        if event.pid.is_some()
            && event.pid == self.digest.header.watcher
            && EventMask::QUEUES.contains(kind.mask())
        {
            return;
        }
        let totals = self.ledger.processes.get(event.pid);
        totals.add(Sum::Events, 1);
        match &event.detail {
            Detail::PageFaultStart { .. } => {
                totals.add(Sum::PageFaults, 1);
                self.digest.faulted.add(time, 1);
            }
            Detail::MigrateEnd { outcome: Outcome::Failed(errno), .. } => {
                totals.add(Sum::Migrations, 1);
                totals.add(Sum::FailedMigrations, 1);
                add_under(&mut totals.failures, *errno, 1);
            }
            Detail::MigrateEnd { migration, outcome } => {
                totals.add(Sum::UnreportedMigrations, (*outcome == Outcome::NotReported).into());
                let direction =
                    if migration.is_to_gpu() { Sum::BytesToGpu } else { Sum::BytesToSystem };
                totals.add(Sum::Migrations, 1);
                totals.add(direction, migration.range.size);
                totals.add(
                    Sum::VramMigrations,
                    (migration.trigger == MigrationTrigger::TtmEviction).into(),
                );
                self.digest.migrated.add(time, migration.range.size);
                self.bounces.record(event.pid, event.location(), time, migration);
            }
            Detail::UnmapFromGpu { trigger, .. } => {
                totals.add(Sum::Unmaps, 1);
                totals.add(Sum::UnmapsFromCpu, (*trigger == UnmapTrigger::UnmapFromCpu).into());
            }
            Detail::QueueEviction { .. } => totals.add(Sum::Evictions, 1),
            _ => {}
        }
    }

    #[inline(never)]
    fn count_rare(&mut self, event: &Event, time: BootTime) {
        if let Some((thread, task)) = event.task()
            && let Some(pid) =
                Pid::new(thread.get()).filter(|&pid| event.pid.is_none_or(|own| own == pid))
        {
            self.ledger.processes.name(pid, task, true);
        }
        if !matches!(event.detail, Detail::ProcessStart { .. } | Detail::ProcessEnd { .. }) {
            if event.time.is_some() || time > BootTime::BOOT {
                self.digest.troubled.add(time, 1);
            }
            self.device_events.push(Event { time: Some(time), ..event.clone() });
            if self.device_events.len() >= SORTED_AT_ONCE {
                self.merge_device_events();
            }
        }
    }

    fn merge_device_events(&mut self) {
        self.device_events.sort_by_key(|event| (event.time, event.gpu, event.line.lane()));
        for event in self.device_events.drain(..) {
            self.incidents.push(&event, |incident| self.digest.devices.add(incident));
        }
    }

    #[inline(never)]
    fn push_other(&mut self, item: &Item, time: BootTime) {
        let since = if let Item::Loss(loss) = item { loss.since.min(time) } else { time };
        if let Item::Note(note) = item {
            self.take_note(note);
        } else if time < self.ledger.window.0 || since > self.ledger.window.1 {
            // Depth is unknown after a gap, which a retry or a restore inside the window will show.
            return;
        }
        self.digest.events += u64::from(matches!(item, Item::Event(_)));
        let lost = self.digest.seen.push(item, &self.digest.header);
        if lost.intersects(EventMask::QUEUES) {
            self.ledger.last_queue_gap = time;
        }
        if lost.intersects(REGION_KINDS) {
            self.ledger.regions.add_gap(since, time);
        }
        if !lost.is_empty() && !matches!(item, Item::Note(_)) {
            self.digest.lost.add_span(since, time);
        }
    }

    fn take_note(&mut self, Note { time, fact }: &Note) {
        let (ledger, time) = (&mut self.ledger, *time);
        match fact {
            Fact::WallClockOffset(offset) => self.digest.host.add_offset(time, *offset),
            Fact::ProcessName(pid, name) => ledger.processes.name(*pid, name, false),
            Fact::Counters(counters) if ledger.includes(time) => {
                ledger.processes.get(Some(counters.pid)).add_counters(counters, time);
                if counters.stalled_ns > 0 {
                    ledger.stalled.add(time, counters.stalled_ns);
                }
            }
            Fact::Evidence(evidence) => match evidence.pid {
                None => self.digest.host.add_sample(time, evidence),
                pid => {
                    let readings = &mut ledger.processes.get(pid).readings;
                    for (name, value) in evidence.readings() {
                        let higher_by =
                            value.saturating_sub(readings.get(name).copied().unwrap_or(0));
                        add_under(readings, name.to_owned(), higher_by);
                    }
                }
            },
            Fact::RegionStart(mark) if time <= ledger.window.1 => ledger.regions.start(time, mark),
            Fact::RegionEnd(mark) => ledger.regions.end(time, mark.id),
            Fact::RangeName(range, name) => self.bounces.names.set(time, *range, name.as_ref()),
            _ => {}
        }
        if let Some(horizon) = ledger.regions.overflow() {
            self.pairer.settle(horizon, |span| ledger.add(span));
            ledger.regions.compact(&self.pairer.unsettled_stalls());
        }
    }

    fn covers_regions(&self) -> bool {
        let Digest { seen, header, .. } = &self.digest;
        // Where a GPU cannot migrate, there is nothing to miss.
        let cannot_occur = |kind: EventKind| {
            header.coverage.events.contains(kind.mask())
                && !header.coverage.possible_events().contains(kind.mask())
        };
        let is_covered = |kind: EventKind| {
            seen.reach(kind, header) == KindCoverage::Complete
                || (EventMask::MEMORY.contains(kind.mask()) && cannot_occur(kind))
        };
        seen.blind_spot(header).is_none() && REGION_KINDS.kinds().all(is_covered)
    }

    /// One recent region's figures, given that every event up to `now` has been pushed.
    pub(crate) fn region(&mut self, id: u64, now: BootTime) -> Option<RegionReport> {
        self.pairer.settle(now, |span| self.ledger.add(span));
        self.ledger.regions.result(id, &self.pairer.unsettled_stalls(), self.covers_regions())
    }

    pub(super) fn finish(mut self) -> Digest {
        self.merge_device_events();
        let covers_regions = self.covers_regions();
        let Self { pairer, incidents, bounces, mut ledger, mut digest, .. } = self;
        pairer.finish(|span| ledger.add(span));
        incidents.finish(|incident| digest.devices.add(incident));
        let end = digest.observed.map_or(BootTime::BOOT, |(_, last)| last);
        let (since, until) = ledger.window;
        digest.observed = digest.observed.map(|(first, last)| (first.max(since), last.min(until)));
        digest.regions = ledger.regions.finish(end, covers_regions);
        (digest.processes, digest.other_processes) = ledger.processes.finish();
        digest.forgot_ranges = bounces.overflowed;
        digest.bounces = bounces.finish();
        digest.stalled = ledger.stalled;
        digest
    }
}

impl Ledger {
    #[inline(always)]
    fn includes(&self, time: BootTime) -> bool {
        self.window.0 <= time && time <= self.window.1
    }

    #[inline(never)]
    fn count_in_regions(&mut self, detail: &Detail, time: BootTime) {
        self.regions.add(time, Measure::Events, 1);
        match detail {
            Detail::PageFaultStart { .. } => self.regions.add(time, Measure::PageFaults, 1),
            Detail::MigrateEnd { .. } => self.regions.add(time, Measure::Migrations, 1),
            _ => {}
        }
    }

    #[inline(always)]
    fn add(&mut self, span: Span) {
        match span {
            Span::PageFault(fault) if self.includes(fault.start) => {
                self.processes
                    .get(fault.pid)
                    .fault_latencies
                    .add(fault.end.nanos_since(fault.start));
            }
            Span::Migration(span) if self.includes(span.end) && !span.outcome.failed() => {
                let Migration { range, .. } = span.migration;
                let (bytes, nanos, measure) = match span.migration.is_to_gpu() {
                    true => (Sum::TimedBytesToGpu, Sum::NanosToGpu, Measure::BytesToGpu),
                    false => (Sum::TimedBytesToSystem, Sum::NanosToSystem, Measure::BytesToSystem),
                };
                let totals = self.processes.get(span.pid);
                totals.add(bytes, range.size);
                totals.add(nanos, span.end.nanos_since(span.start));
                if !self.regions.is_unused() {
                    self.regions.spread(span.start, span.end, measure, range.size);
                }
            }
            Span::Unmatched(half) if self.includes(half.time) => self.add_unmatched(half),
            Span::Stall(stall) => self.add_stall(stall),
            _ => {}
        }
    }

    #[inline(never)]
    fn add_unmatched(&mut self, half: super::Unmatched) {
        let sum = match half.kind {
            EventKind::PageFaultStart | EventKind::PageFaultEnd => Sum::UnpairedFaults,
            EventKind::QueueRestore => Sum::UnmatchedRestores,
            _ => Sum::UnpairedMigrations,
        };
        self.processes.get(half.pid).add(sum, 1);
        match half.kind {
            // A stall has just ended whose start was missed.
            EventKind::QueueRestore => self.regions.add_gap(self.last_queue_gap, half.time),
            EventKind::MigrateEnd => self.regions.add_gap(half.time, half.time),
            _ => {}
        }
    }

    #[inline(never)]
    fn add_stall(&mut self, stall: Stall) {
        let (start, end) = (stall.start.max(self.window.0), stall.end.min(self.window.1));
        if start > end {
            return;
        }
        let stall =
            Stall { start, end, waited_until: stall.waited_until.clamp(start, end), ..stall };
        self.processes.get(stall.pid).add_stall(stall);
        self.regions.add_stall(&stall);
        if stall.trigger.is_none() && stall.ending != Ending::Interrupted {
            self.regions.add_gap(self.last_queue_gap.min(start), start);
        }
        if stall.waited_ns() > 0 {
            self.stalled.add_span(start, stall.waited_until);
        }
    }
}
