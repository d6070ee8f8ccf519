//! Folds one stream into totals.

mod bounces;
pub(super) mod buckets;
mod buffers;
pub(super) mod causes;
pub(crate) mod charts;
pub(super) mod cover;
pub(super) mod digest;
pub(super) mod host;
mod latency;
mod ledger;
mod migrations;
pub(crate) mod names;
mod regions;
pub(super) mod rows;
mod settling;
pub(super) mod totals;
mod troubles;
pub(super) mod who;

use bounces::Bounces;
use digest::Digest;
use ledger::Ledger;
use migrations::Migrated;
use regions::Measure;
use totals::{Sum, add_under};
use troubles::{Troubles, is_about_a_gpu};
use who::Who;

use super::moved::MoveCounter;
use super::processes::ProcessId;
use super::trust::Trust;
use crate::analysis::spans::Pairer;
use crate::event::cause::Culprit;
use crate::event::codes::{MigrationTrigger, Outcome, UnmapTrigger};
use crate::event::coverage::Processes;
use crate::event::detail::{Detail, Event, Migration};
use crate::event::header::{Format, Header};
use crate::event::item::Item;
use crate::event::kind::EventMask;
use crate::event::log::LogEntry;
use crate::event::note::{Fact, Note};
use crate::event::units::{BootTime, Location};
use crate::event::wall_clock::WallClock;

/// The kinds that a region's counts rest on.
const REGION_COUNTS: EventMask = EventMask::MIGRATIONS.union(EventMask::PAGE_FAULTS);

/// Whether this is the start of a prefetch that the ROCm runtime makes for each queue, whatever the
/// job does. It asks for a GPU and yet prefers the host, where a program's own prefetch prefers nothing.
fn is_for_a_queue(detail: &Detail) -> bool {
    matches!(
        detail,
        Detail::MigrateStart { migration, prefetch: Some(Location::Gpu(_)), preferred: Some(Location::System) }
            if migration.trigger == MigrationTrigger::Prefetch && migration.is_to_gpu()
    )
}

/// The totals of one stream so far. Push every item, then make a [`Report`](super::Report).
#[derive(Debug, Clone)]
pub struct Summary {
    pairer: Pairer,
    troubles: Troubles,
    bounces: Bounces,
    moves: MoveCounter<Migrated>,
    ledger: Ledger,
    digest: Digest,
    /// The stamp of the eviction that comes next, and who raised it.
    culprit: Option<(BootTime, Box<Culprit>)>,
    /// The earliest time in the stream, or the latest that there can be while it has none.
    first: BootTime,
}

impl Summary {
    /// An empty summary of the stream that `header` describes.
    pub fn new(header: &Header) -> Self {
        let (trust, wall_clock) = (Trust::new(header), WallClock::new(header));
        let digest = Digest { trust, wall_clock, ..Digest::default() };
        Self {
            pairer: Pairer::new(header),
            troubles: Troubles::new(header),
            bounces: Bounces::default(),
            moves: MoveCounter::new(header),
            ledger: Ledger {
                earliest: header.resumed().unwrap_or(BootTime::BOOT),
                ..Ledger::new(Trust::is_about_a_job(header))
            },
            digest,
            culprit: None,
            first: header.started.unwrap_or(BootTime::MAX),
        }
    }

    /// Names the file that the stream comes from.
    pub fn set_file(&mut self, name: impl Into<String>) {
        self.digest.file = Some(name.into());
    }

    /// From now on counts only what lies between two times; `None` leaves that side open. Go on
    /// pushing every item: a stall that crosses an edge counts with its part inside, and doubt
    /// reaches into the window from outside it.
    pub fn set_window(&mut self, since: Option<BootTime>, until: Option<BootTime>) {
        self.ledger.window = (since.unwrap_or(BootTime::BOOT), until.unwrap_or(BootTime::MAX));
    }

    /// From now on also keeps when and where things happened, so that a page of the report can draw
    /// them. That takes more time and a few megabytes more, however long the stream is.
    pub fn keep_charts(&mut self) {
        self.ledger.charting.get_or_insert_default();
        self.ledger.regions.strips.get_or_insert_default();
    }

    /// Adds a remark to the report's coverage, such as one of a [`Reader`](crate::recording::Reader)'s.
    pub fn remark(&mut self, remark: impl Into<String>) {
        self.digest.remarks.push(remark.into());
    }

    /// Takes the next item.
    #[inline]
    pub fn push(&mut self, item: &Item) {
        if !self.digest.trust.unseen_pids.is_empty() {
            self.digest.trust.see_processes(item);
        }
        let Item::Event(event @ Event { time: Some(time), .. }) = item else {
            return self.push_other(item);
        };
        let time = *time;
        match event.detail {
            Detail::PageFaultStart { address, access } => {
                let process = self.pairer.process_of(event, time);
                let sink = &mut |span| self.ledger.add(span);
                self.pairer.fault_started(process, event, time, address, access, sink);
                if self.count(process, EventMask::PAGE_FAULT_START, time) {
                    self.ledger.rows.latest().add(Sum::PageFaults, 1);
                    self.digest.faulted.add(time, 1);
                    self.ledger.count_in_regions(time, Measure::PageFaults);
                    if let Some(charting) = &mut self.ledger.charting {
                        charting.add_fault(&mut self.ledger.rows, process, time, address);
                    }
                }
            }
            Detail::PageFaultEnd { address, resolution } => {
                let process = self.pairer.process_of(event, time);
                self.count(process, EventMask::PAGE_FAULT_END, time);
                match self.pairer.fault_ended(process, event, time, address, resolution) {
                    Ok(fault) => self.ledger.add_fault(&fault),
                    Err(half) => self.ledger.add_unmatched(half),
                }
            }
            Detail::MigrateStart { migration, .. } => {
                let process = self.pairer.process_of(event, time);
                let sink = &mut |span| self.ledger.add(span);
                self.pairer.migration_started(process, event, time, migration, sink);
                if self.count(process, EventMask::MIGRATE_START, time)
                    && is_for_a_queue(&event.detail)
                {
                    self.ledger.rows.latest().add(Sum::QueuePrefetches, 1);
                }
            }
            Detail::MigrateEnd { migration, outcome } => {
                let process = self.pairer.process_of(event, time);
                if self.count(process, EventMask::MIGRATE_END, time) {
                    self.count_migration(process, event, time, &migration, outcome);
                }
                let span = self.pairer.migration_ended(process, event, time, migration, outcome);
                match &span {
                    Ok(span) => self.ledger.add_migration_time(span),
                    Err(half) => self.ledger.add_unmatched(*half),
                }
                let start = span.ok().map(|span| span.start);
                self.count_bytes(item, Some(Migrated { process, start }));
            }
            Detail::UnmapFromGpu { range, trigger } => {
                let process = self.pairer.process_of(event, time);
                let is_freed = trigger == UnmapTrigger::UnmapFromCpu;
                if self.count(process, EventMask::UNMAP_FROM_GPU, time) {
                    let totals = self.ledger.rows.latest();
                    totals.add(Sum::Unmaps, 1);
                    totals.add(Sum::UnmapsFromCpu, is_freed.into());
                    if is_freed {
                        self.bounces.record_free(process, event.location(), time, range);
                    }
                }
            }
            _ => self.push_other(item),
        }
    }

    /// Counts an event of a process if it lies in the window, and makes that process's the latest row.
    #[inline(always)]
    fn count(&mut self, process: ProcessId, kind: EventMask, time: BootTime) -> bool {
        self.first = self.first.min(time);
        let is_inside = self.ledger.includes(time);
        if is_inside {
            self.count_event(kind, time);
            self.ledger.rows.get(process).add(Sum::Events, 1);
        }
        is_inside
    }

    #[inline(always)]
    fn count_event(&mut self, kind: EventMask, time: BootTime) {
        self.digest.events += 1;
        self.digest.trust.kinds_seen |= kind;
        self.ledger.count_in_regions(time, Measure::Events);
    }

    #[inline(always)]
    fn count_migration(
        &mut self,
        process: ProcessId,
        event: &Event,
        time: BootTime,
        migration: &Migration,
        outcome: Outcome,
    ) {
        self.ledger.count_in_regions(time, Measure::Migrations);
        let totals = self.ledger.rows.latest();
        totals.add(Sum::Migrations, 1);
        if let Outcome::Failed(errno) = outcome {
            totals.add(Sum::FailedMigrations, 1);
            return add_under(&mut totals.failures, errno, 1);
        }
        if outcome == Outcome::NotReported {
            totals.add(Sum::UnreportedMigrations, 1);
        }
        if migration.trigger == MigrationTrigger::TtmEviction {
            totals.add(Sum::VramMigrations, 1);
            totals.add(Sum::VramMigrationBytes, migration.range.size);
        }
        self.bounces.record(process, event.location(), time, migration);
    }

    /// `ended` is given for the end of a migration.
    #[inline(always)]
    fn count_bytes(&mut self, item: &Item, ended: Option<Migrated>) {
        let (names, table) = (&self.bounces.names, &mut self.pairer.stalls.table);
        self.moves.push(
            item,
            || ended.unwrap_or_default(),
            |moves| self.ledger.add_moves(moves, names, table),
        );
    }

    #[inline(never)]
    fn push_other(&mut self, item: &Item) {
        if let Item::Note(Note { time, fact: Fact::KernelLog(entry) }) = item {
            return self.count_message(*time, entry);
        }
        self.pairer.push_other(item, &mut |span| self.ledger.add(span));
        self.count_bytes(item, None);
        self.name_the_forgotten();
        self.first = item.time().map_or(self.first, |time| time.min(self.first));
        let time = item.time().unwrap_or(self.pairer.stalls.now());
        match item {
            Item::Event(event) if let Some(kind) = event.kind() => {
                return self.count_other_event(event, kind.mask(), time);
            }
            Item::Event(_) => self.digest.events += u64::from(self.ledger.includes(time)),
            Item::Note(note) => self.take_note(note),
            _ => {}
        }
        if let Some(gap) = self.digest.trust.take(item, time, self.ledger.window) {
            let (since, time) = (gap.since.unwrap_or(time), gap.until.unwrap_or(time));
            if gap.events.intersects(REGION_COUNTS) {
                self.ledger.regions.add_gap(since, time);
            }
            if (gap.until.is_some() || !matches!(item, Item::Note(_)))
                && time >= self.ledger.window.0
            {
                self.digest.lost.add_span(since, time);
            }
            if let Some(charting) = &mut self.ledger.charting
                && (gap.is_lasting || time >= self.ledger.window.0)
            {
                charting.add_gap(item, gap, time, self.digest.header().coverage.events);
            }
        }
    }

    fn count_other_event(&mut self, event: &Event, kind: EventMask, time: BootTime) {
        if !self.ledger.includes(time) {
            return;
        }
        self.count_event(kind, time);
        if EventMask::QUEUES.contains(kind) {
            if !self.pairer.stalls.ignored_last_line {
                let totals = self.ledger.rows.get(self.pairer.process_of(event, time));
                totals.add(Sum::Events, 1);
                totals.add(Sum::QueueEvents, 1);
                if let Some((_, culprit)) = self.culprit.take().filter(|(stamp, _)| *stamp == time)
                {
                    totals.causes.add_stack(&culprit);
                }
            }
        } else if !EventMask::PROCESS.contains(kind) {
            if event.time.is_some() || time > BootTime::BOOT {
                self.digest.troubled.add(time, 1);
            }
            let sees_all = self.digest.header().coverage.processes == Processes::All;
            self.ledger.rows.note_fault(event, time, &mut self.pairer.stalls.table, sees_all);
            self.troubles.push_event(Event { time: Some(time), ..event.clone() });
        }
    }

    /// A message of the log comes late, and has nothing to do with stalls.
    fn count_message(&mut self, time: BootTime, entry: &LogEntry) {
        if self.ledger.includes(time) {
            let is_trouble = self.troubles.push_message(time, entry);
            let is_log = self.digest.header().format == Format::KernelLog;
            self.digest.events += u64::from(is_log && is_about_a_gpu(entry));
            if is_trouble && time > BootTime::BOOT {
                self.digest.troubled.add(time, 1);
            }
        } else {
            self.troubles.push_outside_window(entry);
        }
    }

    /// A row outlives its entry in the table of processes, so it takes a copy.
    fn name_the_forgotten(&mut self) {
        let table = &mut self.pairer.stalls.table;
        for (id, life) in std::mem::take(&mut table.forgotten) {
            if let Some(totals) = self.ledger.rows.existing(id) {
                totals.who = Some(Box::new(Who::of(&life, table)));
            }
        }
    }

    fn take_note(&mut self, Note { time, fact }: &Note) {
        let stalls = &self.pairer.stalls;
        let may_have_slept = matches!(fact, Fact::Counters(_)) && stalls.may_have_slept();
        let (ledger, table, time) = (&mut self.ledger, &mut self.pairer.stalls.table, *time);
        match fact {
            Fact::WallClockOffset(offset) => self.digest.wall_clock.add_offset(time, *offset),
            Fact::Counters(counters) if ledger.includes(time) => {
                let process = table.of_pid(Some(counters.pid), time);
                ledger.add_counters(process, counters, time, may_have_slept);
            }
            // The growth of a counter says nothing of when it began, so it cannot be cut to a window.
            Fact::Namesakes(namesakes)
                if ledger.window.0 == BootTime::BOOT && ledger.includes(time) =>
            {
                let totals = ledger.rows.get(table.sharing(namesakes.namespace_pid));
                for candidate in &namesakes.candidates {
                    if let Some(growth) = candidate.stalled_ns {
                        let process = table.of_pid(Some(candidate.pid), time);
                        add_under(&mut totals.counted_by_candidate, process, growth);
                    }
                }
            }
            Fact::Evidence(evidence) => match evidence.pid {
                None => self.digest.host.add_sample(time, evidence),
                pid => ledger.rows.get(table.of_pid(pid, time)).keep_highest(evidence),
            },
            Fact::Culprit(culprit) => {
                (self.digest.follows_causes, self.culprit) = (true, Some((time, culprit.clone())));
            }
            Fact::Clues(_) => self.digest.follows_causes = true,
            Fact::StacksMissing(gap) => {
                (self.digest.follows_causes, self.digest.stack_gap) = (true, Some(*gap));
            }
            Fact::ProcessIdentity(identity) if ledger.any_stopped.is_some() => {
                ledger.rows.get(table.of_pid(Some(identity.pid), time)).is_worker = true;
            }
            Fact::RegionStart(mark) if time <= ledger.window.1 => ledger.regions.start(time, mark),
            Fact::RegionEnd(mark) => ledger.regions.end(time, mark.id, ledger.window),
            Fact::RangeName(range, name) => self.bounces.names.set(time, *range, name.as_ref()),
            _ => {}
        }
        if let Some(horizon) = ledger.regions.overflow() {
            self.settle(horizon);
            self.give_up_on_counters();
            self.ledger.regions.compact(&self.pairer.stalls.unsettled());
        }
    }
}
