//! Adds each update to the totals of its process, its regions and the stream.

use super::bounces::Bounces;
use super::bounded_union::AnyStopped;
use super::buffers::BufferMoves;
use super::charts::StreamStrips;
use super::description::ProcessDescription;
use super::finished::{FinishedSummary, Presence, StreamTimelines};
use super::host::HostTotals;
use super::incidents::IncidentTotals;
use super::process::{ProcessTotals, Sum};
use super::progress::NOTABLE_WAIT_NS;
use super::regions::{EVENTS_MISSING, Measure, RegionCoverage, Regions};
use super::rows::Rows;
use super::strip::Cell;
use crate::analysis::collections::{add, add_under};
use crate::analysis::report::figures::RegionReport;
use crate::analysis::track::Tracker;
use crate::analysis::track::completeness::Completeness;
use crate::analysis::track::gap::{GapSource, StreamGap};
use crate::analysis::track::moves::{ByteBounds, Move, Moves, asked_by};
use crate::analysis::track::processes::id::ProcessId;
use crate::analysis::track::processes::record::ProcessRecord;
use crate::analysis::track::span::{MigrationSpan, PossibleStall, Stall, Unmatched};
use crate::analysis::track::update::{Context, TrackedEvent, Update};
use crate::analysis::track::window::Window;
use crate::event::codes::{MigrationTrigger, UnmapTrigger};
use crate::event::coverage::Processes;
use crate::event::detail::Detail;
use crate::event::kind::{EventKind, EventMask};
use crate::event::log::{LogContext, LogEntry, Logged};
use crate::event::note::{Counters, Fact, Note};
use crate::event::progress::{Progress, WorkState};
use crate::event::text::Text;
use crate::event::units::{BootTime, Location};
use crate::recording::header::Header;

/// The kinds that a region's counts rest on.
const REGION_COUNTS: EventMask = EventMask::MIGRATIONS.union(EventMask::PAGE_FAULTS);
const MAX_PRESENT_NAMES: usize = 16_384;
/// No link between a host and a GPU comes near this speed, which is a terabyte a second.
const FASTEST_BYTES_PER_NS: u64 = 1000;

#[derive(Debug, Clone, Default)]
pub(crate) struct Accumulator {
    pub(crate) file: Option<String>,
    pub(crate) remarks: Vec<String>,
    events: u64,
    rows: Rows,
    presence: Presence,
    incidents: IncidentTotals,
    host: HostTotals,
    bounces: Bounces,
    regions: Regions,
    buffers: BufferMoves,
    timelines: StreamTimelines,
    any_stopped: Option<AnyStopped>,
    charting: Option<Box<StreamStrips>>,
}

impl Accumulator {
    pub(crate) fn new(header: &Header) -> Self {
        Self {
            any_stopped: Completeness::is_about_a_job(header).then(AnyStopped::default),
            ..Self::default()
        }
    }

    pub(crate) fn keep_charts(&mut self) {
        self.charting.get_or_insert_default();
        self.regions.strips.get_or_insert_default();
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, update: Update<'_>, context: &Context) {
        match update {
            Update::Event(event) => self.add_event(event, context),
            Update::PageFault(fault) => {
                self.rows.get(fault.process).fault_latencies.add(fault.end.nanos_since(fault.start))
            }
            Update::Migration(span) => self.add_migration_time(&span, context.window),
            Update::Moves(moves) => self.add_moves(moves, context),
            Update::Unmatched(half) => self.add_unmatched(half),
            Update::Stall(stall) => self.add_stall(stall),
            Update::PossibleStall(possible) => self.add_possible_stall(possible),
            Update::Counters { process, counters, time } => {
                self.add_counters(process, &counters, time)
            }
            Update::Incident(incident) => self.incidents.add(incident),
            Update::LogMessage(entry, time) => self.add_log_message(entry, time, context),
            Update::Gap(gap) => self.add_gap(&gap, context),
            Update::Note(note, process) => self.add_note(note, process, context),
            Update::RegionBegun(time) => self.regions.cut(time),
            Update::RegionEnded(region) => self.regions.on_end(region, context),
            Update::OldRegionsSettled(unsettled) => {
                self.regions.compact(unsettled, &context.regions)
            }
            Update::ProcessEnded(process, record) => self.add_description(process, record, context),
            Update::Alert(_)
            | Update::IncidentBegun(..)
            | Update::Loss(_)
            | Update::Malformed(_, _) => {}
        }
    }

    #[inline(always)]
    fn add_event(&mut self, tracked: TrackedEvent<'_>, context: &Context) {
        let TrackedEvent { event, time, process, .. } = tracked;
        self.events += 1;
        match event.detail {
            Detail::PageFaultStart { address, .. } => {
                self.count_event(process, time).add(Sum::PageFaults, 1);
                self.timelines.faulted.add(time, 1);
                self.count_in_regions(time, Measure::PageFaults);
                if let Some(charting) = &mut self.charting {
                    charting.add_fault(&mut self.rows, process, time, address);
                }
            }
            Detail::PageFaultEnd { .. } => _ = self.count_event(process, time),
            Detail::MigrateStart { .. } => self
                .count_event(process, time)
                .add(Sum::QueuePrefetches, is_for_a_queue(&event.detail).into()),
            Detail::MigrateEnd { ref migration, outcome } => {
                self.count_in_regions(time, Measure::Migrations);
                self.count_event(process, time).add_migration(migration, outcome);
                if !outcome.failed() {
                    self.bounces.record(
                        &context.buffers,
                        process,
                        event.location(),
                        time,
                        migration,
                    );
                }
            }
            Detail::UnmapFromGpu { range, trigger } => {
                let totals = self.count_event(process, time);
                totals.add(Sum::Unmaps, 1);
                if trigger == UnmapTrigger::UnmapFromCpu {
                    totals.add(Sum::UnmapsFromCpu, 1);
                    self.bounces.record_free(
                        &context.buffers,
                        process,
                        event.location(),
                        time,
                        range,
                    );
                }
            }
            _ => self.add_rare_event(&tracked, context),
        }
    }

    /// Counts an event of a process, and returns that process's totals.
    #[inline(always)]
    fn count_event(&mut self, process: ProcessId, time: BootTime) -> &mut ProcessTotals {
        self.count_in_regions(time, Measure::Events);
        let totals = self.rows.get(process);
        totals.add(Sum::Events, 1);
        totals
    }

    fn count_in_regions(&mut self, time: BootTime, measure: Measure) {
        if !self.regions.is_unused() {
            self.regions.add(time, measure, 1);
        }
    }

    fn add_rare_event(&mut self, tracked: &TrackedEvent<'_>, context: &Context) {
        let TrackedEvent { event, time, process, is_idle, culprit } = *tracked;
        let Some(kind) = event.kind().map(EventKind::mask) else { return };
        if EventMask::QUEUES.contains(kind) && !is_idle {
            let totals = self.count_event(process, time);
            totals.add(Sum::QueueEvents, 1);
            if let Some(culprit) = culprit {
                totals.causes.add_stack(culprit);
            }
            return self.host.on_eviction(process, time);
        }
        self.count_in_regions(time, Measure::Events);
        let is_trouble = !(EventMask::QUEUES | EventMask::PROCESS).contains(kind);
        if is_trouble && (event.time.is_some() || time > BootTime::BOOT) {
            self.timelines.troubled.add(time, 1);
        }
        if kind == EventMask::VM_FAULT && event.pid.is_some() {
            self.keep_row_of_faulted(process, context);
        }
    }

    /// The row lets a report say whose job faulted. Unless the stream shows all processes, a new row
    /// would wrongly claim that the process had no stalls.
    fn keep_row_of_faulted(&mut self, process: ProcessId, context: &Context) {
        let has_workload =
            context.processes.record(process).and_then(ProcessRecord::workload).is_some();
        let sees_all = context.header().coverage.processes == Processes::All;
        if has_workload && (sees_all || self.rows.existing(process).is_some()) {
            self.rows.get(process).has_faulted = true;
        }
    }

    #[inline(always)]
    fn add_migration_time(&mut self, span: &MigrationSpan, window: Window) {
        if span.outcome.failed() {
            return;
        }
        let totals = self.rows.get(span.process);
        // Threads migrate at once, so only the part after the last one's end is new time.
        let counted_until = totals.migrating_until.unwrap_or(window.since);
        let new_ns = span.end.nanos_since(span.start.max(counted_until));
        totals.migrating_until = Some(span.end.max(counted_until));
        totals.add(Sum::MigratingNanos, new_ns);
        match span.migration.trigger {
            MigrationTrigger::PageFaultCpu => totals.add(Sum::CpuFaultNanos, new_ns),
            MigrationTrigger::Prefetch => totals.add(Sum::PrefetchNanos, new_ns),
            _ => {}
        }
    }

    #[inline(always)]
    fn add_moves(&mut self, moves: &Moves<'_>, context: &Context) {
        let (process, moved, asked) = (moves.process, moves.added, asked_by(moves.migrations));
        if moved == ByteBounds::default() && moves.part(asked).possible == 0 {
            return;
        }
        let totals = self.rows.get(process);
        totals.add_bytes(moves.is_to_gpu, moved);
        moves.gpu.and_then(Location::gpu).into_iter().for_each(|gpu| totals.migrated_with.add(gpu));

        let (bytes, nanos) = match moves.is_to_gpu {
            true => (Sum::TimedBytesToGpu, Sum::NanosToGpu),
            false => (Sum::TimedBytesToSystem, Sum::NanosToSystem),
        };
        let mut timed = 0;
        for one in moves.migrations {
            if let Some(took) = duration_ns(one) {
                add(&mut timed, one.asked);
                totals.add(nanos, took);
            }
        }
        totals.add(bytes, moves.part(timed).possible);

        // Nothing tells which of them moved less than it asked for, so the charts scale them alike.
        for one in moves.migrations.iter().filter(|one| one.asked > 0 && moved.possible > 0) {
            let drawn = match moved.possible == asked {
                true => one.asked,
                false => {
                    (u128::from(one.asked) * u128::from(moved.possible) / u128::from(asked)) as u64
                }
            };
            self.timelines.migrated.add(one.end, drawn);
            if let Some(charting) = &mut self.charting {
                charting.add_move(
                    &mut self.rows,
                    process,
                    &one.migration,
                    Cell::moment(one.end, drawn),
                );
            }
        }
        if !self.regions.is_unused() {
            self.regions.add_moves(moves);
        }
        if !context.buffers.is_unused() {
            self.buffers.add(context, &self.regions, moves);
        }
    }

    fn add_unmatched(&mut self, half: Unmatched) {
        let sum = match half.kind {
            EventKind::PageFaultStart | EventKind::PageFaultEnd => Sum::UnpairedFaults,
            EventKind::QueueRestore => Sum::UnmatchedRestores,
            _ => Sum::UnpairedMigrations,
        };
        self.rows.get(half.process).add(sum, 1);
        if half.kind == EventKind::MigrateEnd {
            self.regions.add_gap(half.time, half.time);
        }
    }

    fn add_stall(&mut self, stall: &Stall) {
        self.rows.get(stall.process).add_stall(*stall);
        if stall.certain_ns() == 0 {
            return;
        }
        let (start, end) = (stall.start, stall.certain_until);
        self.regions.spread(start, end, Measure::for_stall(stall), stall.certain_ns());
        self.timelines.stalled.add_span(start, end);
        if let Some(charting) = &mut self.charting {
            charting.add_stall(&mut self.rows, stall);
        }
        if let Some(any) = &mut self.any_stopped {
            any.certain.add(start, end);
            any.possible.add(start, end);
        }
    }

    fn add_possible_stall(&mut self, PossibleStall { process, start, end }: PossibleStall) {
        self.rows.get(process).add_possible_stall(start, end);
        self.regions.spread(start, end, Measure::UncertainNanos, end.nanos_since(start));
        if let Some(charting) = &mut self.charting {
            charting.add_possible_stall(&mut self.rows, process, Cell::span(start, end));
        }
        if let Some(any) = &mut self.any_stopped {
            any.possible.add(start, end);
        }
    }

    fn add_counters(&mut self, process: ProcessId, counters: &Counters, time: BootTime) {
        let totals = self.rows.get(process);
        totals.add_counters(counters, time);
        if counters.stalled_ns > 0 && totals.get(Sum::QueueEvents) == 0 {
            self.timelines.stalled.add(time, counters.stalled_ns);
            // All that is known is that a stall ended between the two readings.
            self.host
                .on_eviction(process, counters.since.plus(time.nanos_since(counters.since) / 2));
            if let Some(charting) = &mut self.charting {
                charting.add_counted(&mut self.rows, process, counters, time);
            }
        }
    }

    fn add_log_message(&mut self, entry: &LogEntry, time: BootTime, context: &Context) {
        let is_about_a_gpu = !matches!(
            entry.logged,
            Logged::Context(LogContext::KernelRelease(_)) | Logged::Overrun
        );
        self.events += u64::from(is_about_a_gpu && context.header().format.is_log());
        let is_trouble = !matches!(entry.logged, Logged::Context(_));
        if is_trouble && time > BootTime::BOOT {
            self.timelines.troubled.add(time, 1);
        }
    }

    fn add_gap(&mut self, gap: &StreamGap, context: &Context) {
        let since = gap.since.unwrap_or(gap.until);
        if gap.events.intersects(REGION_COUNTS) {
            self.regions.add_gap(since, gap.until);
        }
        if gap.until < context.window.since && gap.source != GapSource::Unsubscribed {
            return;
        }
        if matches!(gap.source, GapSource::Loss | GapSource::Unrecorded) {
            self.timelines.lost.add_span(since, gap.until);
        }
        if let Some(charting) = &mut self.charting {
            charting.add_gap(gap, context.header().coverage.events);
        }
    }

    fn add_note(
        &mut self,
        Note { time, fact }: &Note,
        process: Option<ProcessId>,
        context: &Context,
    ) {
        let (time, window) = (*time, context.window);
        match (fact, process) {
            (Fact::Evidence(reading), None) => {
                self.host.on_reading(time, reading, window, |process, growth| {
                    self.rows.add_host_growth(process, growth)
                });
            }
            // A process is read once, when it first stalls, so an earlier reading serves a later window.
            (Fact::Evidence(reading), Some(process)) if time <= window.until => {
                self.rows.get(process).keep_highest(reading)
            }
            (Fact::Clues(reading), Some(process))
                if window.includes(time) && reading.get("evictions") > Some(0) =>
            {
                self.rows.get(process).keep_highest(reading)
            }
            (Fact::Progress(progress), Some(process)) => {
                self.add_progress(process, time, progress, window)
            }
            (Fact::QueueHeads(heads), Some(process)) if context.includes(time) => self
                .rows
                .get(process)
                .progress
                .get_or_insert_default()
                .add_incident(time, &heads.queues),
            (Fact::Callers(callers), Some(process)) if context.includes(time) => {
                self.rows.get(process).causes.add_callers(callers)
            }
            (Fact::ProcessIdentity(_), Some(process)) if self.any_stopped.is_some() => {
                self.rows.get(process).is_worker = true
            }
            // The growth of a counter says nothing of when it began, so it cannot be cut to a window.
            (Fact::AmbiguousPid(ambiguous), Some(shared))
                if window.since == BootTime::BOOT && window.includes(time) =>
            {
                let totals = self.rows.get(shared);
                for candidate in &ambiguous.candidates {
                    if let Some(growth) = candidate.stalled_ns {
                        add_under(
                            &mut totals.counted_by_candidate,
                            context.processes.owner_of(candidate.pid, time),
                            growth,
                        );
                    }
                }
            }
            _ => {}
        }
    }

    /// On a whole host, a process whose work has never waited gets no row for that.
    fn add_progress(
        &mut self,
        process: ProcessId,
        time: BootTime,
        progress: &Progress,
        window: Window,
    ) {
        let is_news = match progress.state {
            WorkState::Stopped => true,
            WorkState::NoProgress => time.nanos_since(progress.since) >= NOTABLE_WAIT_NS,
            _ => false,
        };
        if is_news || self.rows.existing(process).is_some() {
            self.rows.get(process).progress.get_or_insert_default().add(time, progress, window);
        }
    }

    /// A row outlives its record in the table of processes, so it takes a copy.
    fn add_description(&mut self, process: ProcessId, record: &ProcessRecord, context: &Context) {
        if record.is_described
            && let Some(totals) = self.rows.existing(process)
        {
            totals.who = Some(Box::new(ProcessDescription::new(record, &context.processes)));
        }
        // A process to which nothing happened has no row, and only this shows that it ran.
        if let Some(name) = record.name.as_ref().map(Text::as_bytes)
            && (self.presence.len() < MAX_PRESENT_NAMES || self.presence.contains_key(name))
        {
            let (first, last) = context.observed().unwrap_or((BootTime::BOOT, BootTime::BOOT));
            let start = record.attached.or(record.born).map_or(first, |start| start.max(first));
            let end = record
                .detached
                .or(record.exit.map(|exit| exit.last_seen))
                .map_or(last, |end| end.min(last));
            add(
                self.presence.entry(name.into()).or_default(),
                context.pauses.nanos_between(start, end),
            );
        }
    }

    /// Since when a gap may have hidden the stall of a process that has no row.
    fn unnamed_possible_since(&self, tracker: &Tracker) -> Option<BootTime> {
        let is_open =
            tracker.context().completeness.has_unlisted_processes() || self.rows.is_empty();
        tracker.first_gap().filter(|_| is_open)
    }

    fn covered(&self, tracker: &Tracker, is_live: bool) -> RegionCoverage {
        let completeness = &tracker.context().completeness;
        let why = |events| {
            completeness
                .why_regions_are_incomplete(events, is_live)
                .map(|reason| reason.to_string())
        };
        let too_many = completeness
            .forgot_stalls
            .then(|| "too many stalls were open at once to follow them all".into());
        RegionCoverage {
            counts: why(REGION_COUNTS),
            stalls: why(EventMask::QUEUES).or(too_many),
            has_lost_evictions: tracker.first_gap().is_some(),
            possible_since: self.unnamed_possible_since(tracker),
        }
    }

    /// One recent region's figures, from a tracker that has just been settled.
    pub(crate) fn region(&self, id: u64, tracker: &Tracker) -> Option<RegionReport> {
        self.regions.result(
            id,
            &tracker.unsettled_spans(),
            tracker.unsettled_moves(),
            self.covered(tracker, true),
        )
    }

    /// Takes the tracker after it has finished.
    pub(crate) fn finish(mut self, tracker: &Tracker) -> FinishedSummary {
        let (context, covered, unnamed_possible_since) =
            (tracker.context(), self.covered(tracker, false), self.unnamed_possible_since(tracker));
        let (first, last) = context.observed().unwrap_or((BootTime::BOOT, BootTime::BOOT));
        self.host.close_last_interval(|process, growth| self.rows.add_host_growth(process, growth));
        let buffers = self
            .buffers
            .finish(covered.counts.as_deref().or(self.regions.has_gap.then_some(EVENTS_MISSING)));
        let regions = self.regions.finish(covered);
        if let Some(charting) = &mut self.charting {
            charting.regions = self.regions.strips.unwrap_or_default();
            tracker.sleeps().for_each(|(start, end)| charting.sleeps.add(Cell::span(start, end)));
        }
        if let Some((any, since)) = self.any_stopped.as_mut().zip(unnamed_possible_since) {
            any.possible.add(since.max(first), last);
        }

        let (processes, rest) = self.rows.finish();
        FinishedSummary {
            completeness: context.completeness.clone(),
            wall_clock: context.wall_clock.clone(),
            log: tracker.log_facts().clone(),
            observed: context.observed(),
            pauses: context.pauses.clone(),
            slept_ns: tracker
                .sleeps()
                .map(|(start, end)| end.min(last).nanos_since(start.max(first)))
                .sum(),
            unnamed_possible_ns: unnamed_possible_since
                .map_or(0, |since| context.pauses.nanos_between(since.max(first), last)),
            file: self.file,
            remarks: self.remarks,
            events: self.events,
            processes,
            rest,
            presence: self.presence,
            incidents: self.incidents,
            host: self.host,
            forgot_ranges: self.bounces.overflowed,
            bounces: self.bounces.finish(),
            buffers,
            regions,
            any_stopped: self.any_stopped,
            timelines: self.timelines,
            charting: self.charting,
        }
    }
}

/// Whether this is the start of a prefetch that the ROCm runtime makes for each queue, whatever the
/// job does. It asks for a GPU and yet prefers the host, where a program's own prefetch prefers nothing.
fn is_for_a_queue(detail: &Detail) -> bool {
    matches!(
        detail,
        Detail::MigrateStart { migration, prefetch: Some(Location::Gpu(_)), preferred: Some(Location::System) }
            if migration.trigger == MigrationTrigger::Prefetch && migration.is_to_gpu()
    )
}

/// How long a migration took, unless that says nothing about the speed of moving pages.
fn duration_ns(one: &Move) -> Option<u64> {
    let took = one.end.nanos_since(one.start?);
    // A prefetch that is this quick cannot have moved what it asked for.
    let is_too_fast = one.migration.trigger == MigrationTrigger::Prefetch
        && one.asked > took.saturating_mul(FASTEST_BYTES_PER_NS);
    (one.asked > 0 && !is_too_fast).then_some(took)
}
