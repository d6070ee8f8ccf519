//! Follows a stream of items, and says what they mean. Every view folds the updates of a [`Tracker`],
//! so no two views can disagree about a process, a stall, its cause or an incident.

#![allow(missing_docs, reason = "most of this is public only for the tool and the bindings")]

pub(crate) mod alerts;
pub(crate) mod blind_spot;
pub(crate) mod buffers;
pub(crate) mod causes;
pub(crate) mod completeness;
mod earlier_stalls;
pub(crate) mod gap;
pub(crate) mod incidents;
pub(crate) mod moves;
mod open_starts;
pub(crate) mod processes;
pub(crate) mod regions;
pub(crate) mod span;
pub(crate) mod stalls;
pub(crate) mod update;
pub(crate) mod window;

use std::time::Duration;

use crate::event::cause::Culprit;
use crate::event::codes::Access;
use crate::event::detail::{Detail, Migration};
use crate::event::driver_event::Event;
use crate::event::item::Item;
use crate::event::kind::{EventKind, EventMask};
use crate::event::log::LogEntry;
use crate::event::note::{Counters, Fact, Note, RegionMark};
use crate::event::units::{BootTime, Location};
use crate::recording::header::Header;
use alerts::{Alerts, LONGEST_DELAY_NS};
use causes::blame::Blame;
use causes::migrations::EndedMigration;
use completeness::Completeness;
use gap::StreamGap;
use incidents::IncidentTracker;
use incidents::incident::Incident;
use incidents::log_facts::LogFacts;
use moves::{Move, MoveCounter, Moves};
use open_starts::OpenStarts;
use processes::id::ProcessId;
use span::{MigrationSpan, PageFaultSpan, PossibleStall, Span, Stall, Unmatched};
use stalls::{QueueLine, StallTracker};
use update::{Context, TrackedEvent, Update};
use window::Window;

type Sink<'a> = &'a mut dyn FnMut(Update<'_>, &Context);

/// Turns one stream's items into [`Update`]s, in bounded memory.
///
/// The updates are the same for any interleaving of lanes. Every GPU of a process reports its
/// stalls, so a stall is held back for the other GPUs' copies until [`settle`](Self::settle) or
/// [`finish`](Self::finish). When too much is open or held, the oldest is given out early.
#[derive(Debug, Clone)]
pub struct Tracker {
    context: Context,
    page_faults: OpenStarts<u64, Access>,
    migrations: OpenStarts<Migration, ()>,
    moves: MoveCounter,
    stalls: StallTracker,
    incidents: IncidentTracker,
    alerts: Option<Alerts>,
    /// The stamp of the eviction that comes next, and who raised it.
    culprit: Option<(BootTime, Box<Culprit>)>,
    /// The latest stamp of the items that a filter has left out.
    last_skipped: BootTime,
    /// Whether a process had to be forgotten before its exit.
    forgot_a_running_process: bool,
    /// What `stalls` has given out. These wait until it no longer borrows the table of processes.
    spans: Vec<Span>,
}

impl Tracker {
    pub fn new(header: &Header) -> Self {
        Self {
            context: Context::new(header),
            page_faults: OpenStarts::new(EventKind::PageFaultStart, EventKind::PageFaultEnd),
            migrations: OpenStarts::new(EventKind::MigrateStart, EventKind::MigrateEnd),
            moves: MoveCounter::new(header),
            stalls: StallTracker::new(header),
            incidents: IncidentTracker::new(header),
            alerts: None,
            culprit: None,
            last_skipped: BootTime::BOOT,
            forgot_a_running_process: false,
            spans: Vec::new(),
        }
    }

    /// Also gives an [`Update::Alert`] for each stall that lasts this long, and for its end.
    pub fn with_alerts(self, threshold: Duration) -> Self {
        Self { alerts: Some(Alerts::new(threshold)), ..self }
    }

    /// From now on gives only what lies in the window. Go on pushing every item, because a stall can
    /// cross an edge, and one that began in an earlier gap can run through the window unseen.
    pub fn set_window(&mut self, window: Window) {
        self.context.window = window;
    }

    /// Leaves a stretch out of the window, which goes on after it.
    pub fn pause_window(&mut self, start: BootTime, end: BootTime) {
        self.context.pauses.add(start, end);
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Takes the next item, and hands `sink` the updates that it brings.
    pub fn push(&mut self, item: &Item, mut sink: impl FnMut(Update<'_>, &Context)) {
        let Completeness { unseen_pids, lacks_its_workload, .. } = &self.context.completeness;
        if !unseen_pids.is_empty() || *lacks_its_workload {
            self.context.completeness.mark_seen(item);
        }
        let Item::Event(event @ Event { time: Some(time), .. }) = item else {
            return self.on_other_item(item, &mut sink);
        };
        let (time, gpu) = (*time, event.location());
        // Memory events come by the million, so their path is compiled into each view.
        match event.detail {
            Detail::PageFaultStart { address, access } => {
                event
                    .pid
                    .into_iter()
                    .for_each(|pid| self.context.completeness.earlier_stalls.on_running(pid));
                let process =
                    self.on_memory_event(event, EventMask::PAGE_FAULT_START, time, &mut sink);
                let unmatched = &mut |half| emit_unmatched(half, &self.context, &mut sink);
                self.page_faults.start((process, gpu, address), time, access, unmatched);
            }
            Detail::PageFaultEnd { address, resolution } => {
                let process =
                    self.on_memory_event(event, EventMask::PAGE_FAULT_END, time, &mut sink);
                match self.page_faults.end((process, gpu, address), time) {
                    Ok((start, access)) if self.context.includes(start) => {
                        let span = PageFaultSpan {
                            gpu,
                            start,
                            end: time,
                            address,
                            access,
                            resolution,
                            process,
                        };
                        sink(Update::PageFault(span), &self.context);
                    }
                    Ok(_) => {}
                    Err(half) => emit_unmatched(half, &self.context, &mut sink),
                }
            }
            Detail::MigrateStart { migration, .. } => {
                let process =
                    self.on_memory_event(event, EventMask::MIGRATE_START, time, &mut sink);
                let unmatched = &mut |half| emit_unmatched(half, &self.context, &mut sink);
                self.migrations.start((process, gpu, migration), time, (), unmatched);
            }
            Detail::MigrateEnd { migration, outcome } => {
                let process = self.on_memory_event(event, EventMask::MIGRATE_END, time, &mut sink);
                let asked = if outcome.failed() { 0 } else { migration.range.size };
                let ended = Move { process, start: None, end: time, migration, asked, outcome };
                self.on_migration_end(event, ended, &mut sink);
            }
            Detail::UnmapFromGpu { .. } => {
                self.on_memory_event(event, EventMask::UNMAP_FROM_GPU, time, &mut sink);
            }
            _ => return self.on_other_item(item, &mut sink),
        }
        if self.context.processes.is_full() {
            self.forget_least_useful_processes(&mut sink);
        }
    }

    /// Takes an item that a filter has left out. Its stamp still dates the lines that have none.
    pub fn skip(&mut self, item: &Item) {
        self.last_skipped = self.last_skipped.max(item.time().unwrap_or(BootTime::BOOT));
    }

    /// Says that every event up to `now` has been pushed, as a [`flush`](crate::Collector::flush)
    /// proves, and hands `sink` what was over by then.
    pub fn settle(&mut self, now: BootTime, mut sink: impl FnMut(Update<'_>, &Context)) {
        self.context.now = self.context.now.max(now);
        self.update_stalls();
        self.stalls.settle(&mut self.context.processes, now, &mut |span| self.spans.push(span));
        self.emit_spans(&mut sink);
        self.moves.settle(now, |moves| emit_moves(moves, &self.context, &mut sink));
        self.emit_incidents(|incidents| incidents.settle(now), &mut sink);
        self.forget(self.context.processes.long_gone(now), &mut sink);
    }

    /// Ends the stream, and hands `sink` everything that is left.
    pub fn finish(&mut self, mut sink: impl FnMut(Update<'_>, &Context)) {
        self.moves.give_up(&mut |moves| emit_moves(moves, &self.context, &mut sink));
        self.abandon_starts(EventMask::all(), |_, _| true, &mut sink);
        self.update_stalls();
        self.stalls.finish(&mut self.context.processes, &mut |span| self.spans.push(span));
        self.emit_spans(&mut sink);
        self.emit_incidents(IncidentTracker::finish, &mut sink);
        for region in self.context.regions.finish(self.context.now) {
            sink(Update::RegionEnded(&region), &self.context);
        }
        self.forget(self.context.processes.ids().collect(), &mut sink);

        let is_empty = self.context.observed().is_none_or(|(first, last)| first >= last);
        self.context.completeness.is_window_empty =
            is_empty && self.context.window != Window::WHOLE;
    }

    /// The stalls and possible stalls that have not been given out, oldest first, as they stood at
    /// the last [`settle`](Self::settle). They are not cut to the window.
    pub fn unsettled_spans(&self) -> Vec<Span> {
        self.stalls.unsettled()
    }

    /// The migrations that wait for a reading of the driver's counters.
    pub fn unsettled_moves(&self) -> impl Iterator<Item = &Move> {
        self.moves.unsettled()
    }

    /// The stalls that hold a process up now.
    pub fn ongoing_stalls(&self) -> impl Iterator<Item = Stall> {
        self.stalls.ongoing()
    }

    /// The notes from which a new tracker can go on where this one stands.
    pub fn notes_to_inherit(&self) -> Vec<Note> {
        self.stalls.notes_to_inherit()
    }

    /// Gives out the stalls of the processes that are running again, without waiting for other GPUs'
    /// copies. That saves memory for a view that needs no exact totals.
    pub fn release_closed_stalls(&mut self, mut sink: impl FnMut(Update<'_>, &Context)) {
        self.stalls.keep_only_open(&mut |span| self.spans.push(span));
        self.emit_spans(&mut sink);
    }

    /// When evictions may first have been lost. Any process may have been stopped from then on.
    pub(crate) fn first_gap(&self) -> Option<BootTime> {
        self.stalls.first_gap()
    }

    /// When the host certainly slept.
    pub(crate) fn sleeps(&self) -> impl Iterator<Item = (BootTime, BootTime)> {
        self.stalls.sleeps().iter().map(|sleep| (sleep.start, sleep.end))
    }

    pub(crate) fn log_facts(&self) -> &LogFacts {
        self.incidents.log_facts()
    }

    /// Gives out the event itself, and returns its process.
    #[inline(always)]
    fn on_memory_event(
        &mut self,
        event: &Event,
        kind: EventMask,
        time: BootTime,
        sink: &mut impl FnMut(Update<'_>, &Context),
    ) -> ProcessId {
        self.context.on_stamp(time);
        let process = self.context.processes.on_event(event, time);
        if self.context.window.includes(time) {
            self.context.completeness.kinds_seen |= kind;
            sink(
                Update::Event(TrackedEvent { event, time, process, is_idle: false, culprit: None }),
                &self.context,
            );
        }
        process
    }

    fn on_migration_end(
        &mut self,
        event: &Event,
        mut ended: Move,
        sink: &mut impl FnMut(Update<'_>, &Context),
    ) {
        let (Move { process, end, migration, outcome, .. }, gpu) = (ended, event.location());
        match self.migrations.end((process, gpu, migration), end) {
            Ok((start, ())) => {
                ended.start = Some(start);
                self.stalls.on_migration(EndedMigration {
                    process,
                    start,
                    end,
                    trigger: migration.trigger,
                });
                if self.context.window.includes(end) {
                    sink(
                        Update::Migration(MigrationSpan {
                            gpu,
                            start,
                            end,
                            migration,
                            outcome,
                            process,
                        }),
                        &self.context,
                    );
                }
            }
            Err(half) => emit_unmatched(half, &self.context, sink),
        }
        self.moves.on_migration(event, ended, &mut |moves| emit_moves(moves, &self.context, sink));
    }

    fn on_other_item(&mut self, item: &Item, sink: Sink<'_>) {
        // A message of the log comes late, so it does not move the clock. It bears on no stall.
        if let Item::Note(Note { time, fact: Fact::KernelLog(entry) | Fact::JobError(entry) }) =
            item
        {
            return self.on_log_message(entry, *time, sink);
        }
        if let Some(time) = item.time() {
            self.context.on_stamp(time);
        }
        let time = item.time().unwrap_or(self.context.now.max(self.last_skipped));
        self.stalls.advance_to(self.context.now);
        if let Some(change) = self.context.processes.on_item(item, time) {
            self.stalls.on_change(&mut self.context.processes, change, time);
        }

        match item {
            Item::Event(event) => self.on_other_event(event, time, sink),
            Item::Note(note) => self.on_note(note, sink),
            Item::Loss(loss) => sink(Update::Loss(loss), &self.context),
            Item::Malformed(malformed) if self.context.window.includes(time) => {
                sink(Update::Malformed(&malformed.line, time), &self.context)
            }
            Item::Malformed(_) | Item::Flushed(_) => {}
        }
        if !matches!(item, Item::Event(event) if event.kind().is_some()) {
            self.check_for_gap(item, time, sink);
        }
        self.stalls.keep_in_bounds(&mut self.context.processes, &mut |span| self.spans.push(span));
        self.emit_spans(sink);
        self.emit_alerts(item, sink);
        self.keep_in_bounds(time, sink);
    }

    fn on_log_message(&mut self, entry: &LogEntry, time: BootTime, sink: Sink<'_>) {
        let is_in_window = self.context.window.includes(time);
        self.context.completeness.on_entry(entry);
        // A process whose events are in the stream has used a GPU, whatever the log shows of that.
        let is_known = |pid| {
            self.context.processes.name(pid, time).is_some()
                && !self.context.header().format.is_log()
        };
        let tied = entry.owner().filter(|&pid| is_known(pid)).and_then(|_| entry.tied_to_a_gpu());
        let processes = &self.context.processes;
        let workload =
            entry.owner().and_then(|pid| processes.workload(processes.owner_of(pid, time)));
        self.incidents.on_message(tied.as_ref().unwrap_or(entry), time, workload, is_in_window);
        if is_in_window && !entry.is_background() {
            sink(Update::LogMessage(entry, time), &self.context);
        }
        if self.incidents.is_full() {
            self.emit_incidents(IncidentTracker::make_room, sink);
        }
    }

    fn on_other_event(&mut self, event: &Event, time: BootTime, sink: Sink<'_>) {
        let (mut process, mut is_idle, mut culprit) = (ProcessId::default(), false, None);
        match event.detail {
            Detail::QueueEviction { .. } => {
                culprit = self.take_culprit(time);
                (process, is_idle) = self.on_queue_event(event, time, culprit.as_deref());
            }
            Detail::QueueRestore { .. } => {
                (process, is_idle) = self.on_queue_event(event, time, None)
            }
            Detail::VmFault { .. } => {
                self.stalls.on_vm_fault(&mut self.context.processes, event, time);
                process = self.context.processes.id_for_thread(event, time);
            }
            Detail::ProcessStart { .. } | Detail::ProcessEnd { .. } => {
                process = self.context.processes.id_for_thread(event, time)
            }
            Detail::GpuPreReset { .. } => self.stalls.on_reset(time, event.gpu),
            _ => {}
        }

        let earlier_stalls = &mut self.context.completeness.earlier_stalls;
        match (&event.detail, process.pid()) {
            (Detail::QueueRestore { rescheduled: false }, Some(pid)) => {
                earlier_stalls.on_restore(pid)
            }
            (Detail::ProcessStart { .. }, Some(pid)) => earlier_stalls.on_running(pid),
            _ => {}
        }
        let is_in_window = self.context.window.includes(time);
        self.incidents.on_event(
            event,
            time,
            (process, self.context.processes.workload(process)),
            is_in_window,
        );
        if is_in_window {
            self.context.completeness.kinds_seen |=
                event.kind().map_or(EventMask::empty(), EventKind::mask);
            let tracked =
                TrackedEvent { event, time, process, is_idle, culprit: culprit.as_deref() };
            sink(Update::Event(tracked), &self.context);
        }
    }

    /// Returns the process, and whether it has no GPU work that could be stopped.
    fn on_queue_event(
        &mut self,
        event: &Event,
        time: BootTime,
        culprit: Option<&Culprit>,
    ) -> (ProcessId, bool) {
        self.stalls.on_queue_line(event, time);
        let is_watcher = event.pid.is_some() && event.pid == self.context.header().watcher;
        let table = &mut self.context.processes;
        if is_watcher {
            return (table.id_for_pid(event.pid, time), true);
        }
        let line = QueueLine { event, process: table.on_event(event, time), time };
        if self.stalls.is_without_queues(table, &line) {
            return (line.process, true);
        }
        if let Some(pci) = self.context.completeness.header.device_of(event.gpu) {
            table.on_queue_line(line.process, pci);
        }
        match event.detail {
            Detail::QueueEviction { trigger } => self.stalls.on_eviction(
                table,
                &line,
                trigger,
                culprit.and_then(Blame::from_culprit),
            ),
            Detail::QueueRestore { rescheduled } => {
                self.stalls.on_restore(table, &line, rescheduled, &mut |span| self.spans.push(span))
            }
            _ => {}
        }
        (line.process, false)
    }

    /// A culprit's note has the stamp of its eviction, and comes just before it.
    fn take_culprit(&mut self, time: BootTime) -> Option<Box<Culprit>> {
        self.culprit.take().filter(|(stamp, _)| *stamp == time).map(|(_, culprit)| culprit)
    }

    fn on_note(&mut self, note: &Note, sink: Sink<'_>) {
        let time = note.time;
        let culprit =
            if let Fact::Inherited(_) = note.fact { self.take_culprit(time) } else { None };
        self.stalls.on_note(
            &mut self.context.processes,
            note,
            culprit.as_deref().and_then(Blame::from_culprit),
        );

        let process = self.process_of(note);
        match (&note.fact, process) {
            (Fact::RegionStart(mark), _) => return self.on_region_start(time, mark, sink),
            (Fact::RegionEnd(mark), _) => {
                if let Some(region) = self.context.regions.end(time, mark.id) {
                    sink(Update::RegionEnded(&region), &self.context);
                }
                return;
            }
            (Fact::Counters(counters), Some(process)) => {
                return self.on_counters(process, *counters, time, sink);
            }
            (Fact::PageCounters(reading), Some(process)) => {
                self.moves.on_reading(reading, process, time, &mut |moves| {
                    emit_moves(moves, &self.context, sink)
                });
            }
            (Fact::Culprit(culprit), _) => self.culprit = Some((time, culprit.clone())),
            (Fact::ProcessExit(pid), _) => self.moves.on_exit(*pid, time),
            (Fact::RangeName(range, name), _) => {
                self.context.buffers.set(time, *range, name.as_ref())
            }
            (Fact::WallClockOffset(offset), _) => {
                self.context.wall_clock.add_offset(time, *offset);
                // A session catches up before it reads the wall clock, so this also shows that time has passed.
                self.moves.settle(time, |moves| emit_moves(moves, &self.context, sink));
            }
            _ => {}
        }
        sink(Update::Note(note, process), &self.context);
    }

    fn process_of(&mut self, Note { time, fact }: &Note) -> Option<ProcessId> {
        let table = &mut self.context.processes;
        match fact {
            Fact::AmbiguousPid(ambiguous) => Some(table.sharing(ambiguous.namespace_pid)),
            Fact::Counters(_) | Fact::Evidence(_) => {
                let process = table.id_for_pid(Some(fact.pid()?), *time);
                table.mark_active(process, *time);
                Some(process)
            }
            _ => Some(table.owner_of(fact.pid()?, *time)),
        }
    }

    fn on_region_start(&mut self, time: BootTime, mark: &RegionMark, sink: Sink<'_>) {
        if time > self.context.window.until {
            return;
        }
        for region in self.context.regions.start(time, mark) {
            sink(Update::RegionEnded(&region), &self.context);
        }
        sink(Update::RegionBegun(time), &self.context);
    }

    fn on_counters(
        &mut self,
        process: ProcessId,
        mut counters: Counters,
        time: BootTime,
        sink: Sink<'_>,
    ) {
        let window = self.context.window;
        let since =
            self.context.pauses.passes(window).last().map_or(window.since, |pass| pass.since);
        if since > BootTime::BOOT {
            // The driver adds a stall when it ends, so part of it may lie before the window.
            // The counter stands still while the host sleeps, so then any part of it may.
            let room_ns =
                if self.stalls.may_have_slept() { 0 } else { counters.since.nanos_since(since) };
            counters.stalled_ns = counters.stalled_ns.min(room_ns);
        }
        if window.includes(time) {
            sink(Update::Counters { process, counters, time }, &self.context);
        }
    }

    fn check_for_gap(&mut self, item: &Item, time: BootTime, sink: Sink<'_>) {
        let gap = StreamGap::from_item(item, time);
        if let Some(gap) = gap {
            // A start from before a gap must not meet an end from after it.
            self.abandon_starts(
                gap.events,
                |_, gpu| gap.gpu.is_none() || gpu.and_then(Location::gpu) == gap.gpu,
                sink,
            );
            self.moves.on_gap(gap);
            self.stalls.on_gap(gap, time);
        }
        if let Some(gap) = self.context.completeness.on_item(item, time, gap, self.context.window) {
            sink(Update::Gap(gap), &self.context);
        }
    }

    fn abandon_starts(
        &mut self,
        events: EventMask,
        is_picked: impl Fn(ProcessId, Option<Location>) -> bool,
        sink: Sink<'_>,
    ) {
        let unmatched = &mut |half| emit_unmatched(half, &self.context, sink);
        if events.intersects(EventMask::PAGE_FAULTS) {
            self.page_faults.abandon(&is_picked, unmatched);
        }
        if events.intersects(EventMask::MIGRATIONS) {
            self.migrations.abandon(&is_picked, unmatched);
        }
    }

    /// Tells the stall tracker of the time and the processes that only memory events have shown.
    fn update_stalls(&mut self) {
        let Context { processes, completeness, now, .. } = &mut self.context;
        self.stalls.advance_to(*now);
        self.stalls.include_silent_processes(processes, &completeness.header.pids);
    }

    fn emit_spans(&mut self, sink: Sink<'_>) {
        // A gap may have hidden a stall of the process that was forgotten, and no span will say so.
        let hides_stalls = self.forgot_a_running_process && self.first_gap().is_some();
        self.context.completeness.forgot_stalls = self.stalls.has_overflowed || hides_stalls;

        let context @ &Context { window, earliest, .. } = &self.context;
        for span in self.spans.drain(..) {
            let passes = context.pauses.passes(window);
            match span {
                Span::Stall(stall) => passes
                    .filter_map(|pass| stall.within(pass, earliest))
                    .for_each(|part| sink(Update::Stall(&part), context)),
                Span::PossibleStall(possible) => {
                    let parts = passes
                        .filter_map(|pass| pass.clip(possible.start.max(earliest), possible.end));
                    for (start, end) in parts.filter(|(start, end)| start < end) {
                        sink(
                            Update::PossibleStall(PossibleStall { start, end, ..possible }),
                            context,
                        );
                    }
                }
                Span::Unmatched(half) => emit_unmatched(half, context, sink),
            }
        }
    }

    fn emit_alerts(&mut self, item: &Item, sink: Sink<'_>) {
        let Some(alerts) = &mut self.alerts else { return };
        for alert in alerts.on_item(item, &mut self.stalls, &mut self.context.processes) {
            sink(Update::Alert(&alert), &self.context);
        }
        // A view that waits for alerts can run for months, and has no other reason to settle.
        if let Item::Note(Note { time, fact: Fact::WallClockOffset(_) }) = item {
            self.settle(time.minus(LONGEST_DELAY_NS), sink);
        }
    }

    fn emit_incidents(
        &mut self,
        release: impl FnOnce(&mut IncidentTracker) -> Vec<Incident>,
        sink: Sink<'_>,
    ) {
        self.incidents.merge_events(|incident, process| {
            sink(Update::IncidentBegun(incident, process), &self.context)
        });
        for incident in release(&mut self.incidents) {
            sink(Update::Incident(&incident), &self.context);
        }
    }

    fn keep_in_bounds(&mut self, time: BootTime, sink: Sink<'_>) {
        if self.incidents.is_full() {
            self.emit_incidents(IncidentTracker::make_room, sink);
        }
        if let Some(settling_time) = self.context.regions.take_settling_time(time) {
            self.settle(settling_time, &mut *sink);
            self.moves.give_up(&mut |moves| emit_moves(moves, &self.context, sink));
            sink(Update::OldRegionsSettled(&self.unsettled_spans()), &self.context);
        }
        if self.context.processes.is_full() {
            self.forget_least_useful_processes(sink);
        }
    }

    #[cold]
    fn forget_least_useful_processes(&mut self, sink: Sink<'_>) {
        // Whatever still waits must be given out while its process has a name.
        self.stalls.judge_suspensions(&mut self.context.processes);
        self.emit_incidents(IncidentTracker::make_room, sink);
        let table = &self.context.processes;
        let processes = table.least_useful_half();
        self.forgot_a_running_process |= processes
            .iter()
            .any(|&id| table.record(id).is_some_and(|record| record.exit.is_none()));
        self.forget(processes, sink);
    }

    /// Gives the last updates of some processes, and drops their records. One with a stall that is
    /// still held stays.
    fn forget(&mut self, mut processes: Vec<ProcessId>, sink: Sink<'_>) {
        processes.retain(|&id| !self.stalls.holds(id));
        if processes.is_empty() {
            return;
        }
        processes.sort_unstable();
        let is_forgotten = |id: ProcessId| processes.binary_search(&id).is_ok();
        self.moves.give_up_of(is_forgotten, &mut |moves| emit_moves(moves, &self.context, sink));
        self.abandon_starts(EventMask::all(), |id, _| is_forgotten(id), sink);
        for &id in &processes {
            if let Some(record) = self.context.processes.record(id) {
                sink(Update::ProcessEnded(id, record), &self.context);
            }
        }
        // An ambiguous pid names its candidates, so no record goes until all have been read.
        processes.into_iter().for_each(|id| self.context.processes.forget(id));
    }
}

fn emit_unmatched(half: Unmatched, context: &Context, sink: Sink<'_>) {
    if context.includes(half.time) {
        sink(Update::Unmatched(half), context);
    }
}

fn emit_moves(
    moves: &Moves<'_>,
    context: &Context,
    sink: &mut (impl FnMut(Update<'_>, &Context) + ?Sized),
) {
    if context.window == Window::WHOLE {
        return sink(Update::Moves(moves), context);
    }
    // A reading cannot be cut at the edge of a window, so only the migrations inside it count.
    let inside: Vec<Move> =
        moves.migrations.iter().copied().filter(|one| context.includes(one.end)).collect();
    if !inside.is_empty() {
        sink(Update::Moves(&moves.only(&inside)), context);
    }
}
