//! Follows every process's evictions and restores, and whatever else bears on them.

mod evictions;
mod overlaps;
pub(crate) mod owners;
pub(super) mod pending;
mod process;
mod suspensions;
mod union;

use super::causes::blame::{Blame, CauseBasis};
use super::causes::migrations::{EndedMigration, RecentMigrations};
use super::causes::ttm::TtmEvidence;
use super::completeness::Completeness;
use super::gap::{GapSource, StreamGap};
use super::processes::id::ProcessId;
use super::processes::record::{ExitInterval, TEARDOWN_NS};
use super::processes::table::{Change, ProcessTable};
use super::span::{Span, Stall, Unmatched};
use crate::analysis::collections::{Map, median};
use crate::event::cause::{Cause, Culprit};
use crate::event::codes::EvictionTrigger;
use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::kind::{EventKind, EventMask};
use crate::event::note::{Fact, Note};
use crate::event::process::AmbiguousPid;
use crate::event::segment::{Earlier, OpenEviction, Unrecorded, UnrecordedReason};
use crate::event::units::{BootTime, GpuId, Location, Pid};
use crate::recording::header::{Format, Header};
use evictions::Eviction;
use owners::{Attribution, PATIENCE_NS};
use pending::{Stretches, insert};
use process::{ProcessStalls, SharedState};
use suspensions::Suspensions;

const MAX_PROCESSES: usize = 4000;
const MAX_OPEN: usize = 32_000;
/// Held stalls wait for the same stall from the process's other GPUs.
const MAX_PENDING: usize = 20_000;
/// Open evictions and held stalls are counted after this many changes.
const COUNT_INTERVAL: usize = 8192;
const MAX_IDLE_EVICTIONS: usize = 256;
const MAX_GAPS: usize = 256;

/// The queue lane of one GPU.
#[derive(Debug, Clone, Copy, Default)]
struct QueueLane {
    last_line: Option<BootTime>,
    has_gap: bool,
}

/// An eviction or a restore, with its process and its time.
pub(super) struct QueueLine<'a> {
    pub(super) event: &'a Event,
    pub(super) process: ProcessId,
    pub(super) time: BootTime,
}

#[derive(Debug, Clone)]
pub(super) struct StallTracker {
    processes: Map<ProcessId, ProcessStalls>,
    shared: SharedState,
    lanes: Map<Option<GpuId>, QueueLane>,
    has_gap_on_all: bool,
    /// When evictions may have been lost. A process that shows up later may have been stopped then too.
    gaps: Stretches,
    suspensions: Suspensions,

    migrations: RecentMigrations,
    last_svm_eviction: Option<BootTime>,
    /// The stamp of the eviction that comes next, if its process has no queue.
    no_queues_at: Option<BootTime>,

    start: Option<BootTime>,

    shows_resets: bool,
    shows_strangers: bool,
    lacks_evictions: bool,
    changes: usize,
    /// Whether there were too many open stalls to follow, which leaves no upper bound.
    pub(super) has_overflowed: bool,
}

impl StallTracker {
    pub(super) fn new(header: &Header) -> Self {
        let shows_restores = Completeness::would_show_restores(header);
        let (resets, sleeps) = Default::default();
        Self {
            processes: Map::default(),
            shared: SharedState {
                now: header.started.unwrap_or(BootTime::BOOT),
                resets,
                sleeps,
                shows_restores,
                ttm: TtmEvidence::new(header),
            },
            lanes: Map::default(),
            has_gap_on_all: false,
            gaps: Stretches::default(),
            suspensions: Suspensions::default(),

            migrations: RecentMigrations::default(),
            last_svm_eviction: None,
            no_queues_at: None,

            start: header.started,

            shows_resets: shows_restores
                && header.coverage.events.contains(EventMask::GPU_PRE_RESET),
            shows_strangers: Completeness::may_show_strangers(header),
            lacks_evictions: header.format == Format::Recording
                && header.coverage.events & EventMask::QUEUES == EventMask::QUEUE_RESTORE,
            changes: 0,
            has_overflowed: false,
        }
    }

    pub(super) fn advance_to(&mut self, time: BootTime) {
        self.shared.now = self.shared.now.max(time);
    }

    pub(super) fn sleeps(&self) -> &Stretches {
        &self.shared.sleeps.certain
    }

    /// Since when a process that no line names may have been stopped.
    pub(super) fn first_gap(&self) -> Option<BootTime> {
        self.gaps.first().map(|gap| gap.start)
    }

    /// Takes what the table of processes has made of an item.
    pub(super) fn on_change(&mut self, table: &mut ProcessTable, change: Change, time: BootTime) {
        match change {
            Change::Exited(id, exit) => self.stalls_of(table, id, time).exit = Some(exit),
            Change::Detached(id, exit_interval) => {
                self.stalls_of(table, id, time).detach(exit_interval)
            }
        }
    }

    pub(super) fn may_hold_a_sleep(&self) -> bool {
        self.suspensions.may_hold_a_sleep()
    }

    /// The processes that have an open eviction, in order.
    pub(super) fn evicted_processes(&self) -> Vec<ProcessId> {
        let evicted =
            self.processes.iter().filter(|(_, process_stalls)| !process_stalls.gpus.is_empty());
        let mut evicted: Vec<ProcessId> = evicted.map(|(id, _)| *id).collect();
        evicted.sort();
        evicted
    }

    /// The stall that holds a process up now, going by the GPUs whose lines are up to date.
    pub(super) fn ongoing_of(
        &self,
        id: ProcessId,
        is_up_to_date: impl Fn(Option<Location>) -> bool,
    ) -> Option<Stall> {
        self.processes.get(&id)?.ongoing(&self.shared, |evictions| is_up_to_date(evictions.gpu))
    }

    /// Whether an eviction that was open during `stall` still is.
    pub(super) fn goes_on(&self, stall: &Stall) -> bool {
        self.processes
            .get(&stall.process)
            .is_some_and(|process_stalls| process_stalls.is_stopped_since(stall))
    }

    /// The spans of one process that have not been given out, as they stand.
    pub(super) fn unsettled_of(&self, id: ProcessId) -> Vec<Span> {
        let mut spans = Vec::new();
        if let Some(process_stalls) = self.processes.get(&id) {
            process_stalls.clone().finish(&self.shared, &mut |span| spans.push(span));
        }
        spans
    }

    pub(super) fn on_reset(&mut self, time: BootTime, gpu: Option<GpuId>) {
        self.shared.resets.add(time, gpu);
    }

    /// `proved` is the cause that a stack has shown for an eviction that the note hands on.
    pub(super) fn on_note(&mut self, table: &mut ProcessTable, note: &Note, proved: Option<Blame>) {
        let time = note.time;
        match &note.fact {
            Fact::AmbiguousPid(ambiguous) => self.attribute_stalls(table, ambiguous, time),
            Fact::Counters(counters) if counters.stalled_ns > 0 && self.first_gap().is_some() => {
                let id = table.id_for_pid(Some(counters.pid), time);
                self.stalls_of(table, id, time).ran_between(counters.since, time);
            }
            Fact::WallClockOffset(_) => self.suspensions.on_sign_of_life(time),
            Fact::Evidence(host) if host.pid.is_none() => self.shared.ttm.add_readings(time, host),
            Fact::ProcessAlive(pid) | Fact::ProcessLastSeen(pid) => {
                if let Some(process_stalls) = self.processes.get_mut(&table.owner_of(*pid, time)) {
                    let open =
                        process_stalls.gpus.iter_mut().flat_map(|evictions| &mut evictions.open);
                    open.for_each(|eviction| eviction.on_sign_of_life(time));
                }
            }
            Fact::NoQueues(_) => self.no_queues_at = Some(time),
            Fact::QueueCreated(pid) => {
                let id = table.id_for_pid(Some(*pid), time);
                self.stalls_of(table, id, time).create_queue(time);
            }
            Fact::Unrecorded(gap) => self.skip_gap(gap),
            Fact::Inherited(inherited) if let Earlier::Eviction(open) = &*inherited.0 => {
                self.inherit(table, open, time, proved);
            }
            _ => {}
        }
    }

    pub(super) fn on_gap(&mut self, gap: StreamGap, time: BootTime) {
        // A recorder's next segment says which evictions are open, so its gaps hide nothing beyond their end.
        if gap.source == GapSource::Unrecorded {
            return;
        }
        self.shows_resets &= !gap.events.contains(EventMask::GPU_PRE_RESET);
        if gap.events.intersects(EventMask::QUEUES) {
            self.interrupt(gap, time);
        }
    }

    /// Gives out the oldest stalls early if too many are held. Call it after each item.
    pub(super) fn keep_in_bounds(&mut self, table: &mut ProcessTable, sink: &mut dyn FnMut(Span)) {
        self.changes += 1;
        if self.processes.len() > MAX_PROCESSES || self.changes >= COUNT_INTERVAL {
            self.shed_load(table, sink);
        }
    }

    /// Whether more spans of this process may follow.
    pub(super) fn holds(&self, id: ProcessId) -> bool {
        self.processes.contains_key(&id)
    }

    /// After a VM fault the driver stops the process's queues for good, and raises no eviction.
    pub(super) fn on_vm_fault(&mut self, table: &mut ProcessTable, event: &Event, time: BootTime) {
        // Without its process's exit, nothing would end the stall. A fault of an unknown process
        // matters only where it may be the job's.
        if !self.shared.shows_restores || (event.pid.is_none() && !self.shows_strangers) {
            return;
        }
        let id = table.id_for_thread(event, time);
        let process_stalls = self.stalls_of(table, id, time);
        let fault =
            process_stalls.with_last_detach(Eviction::for_vm_fault(time, event.pid.is_some()));
        let is_repeat = process_stalls
            .open_evictions()
            .any(|open| open.is_vm_fault() && !open.may_be_detached());
        if !is_repeat && process_stalls.exit.is_none() {
            // No line of a recording lacks a GPU, so no restore can end this eviction.
            process_stalls.evictions_on(None, time, 0).evict(fault);
        }
    }

    /// Returns whether a line is the eviction of a process without queues, or the restore of one.
    pub(super) fn is_without_queues(
        &mut self,
        table: &mut ProcessTable,
        line: &QueueLine<'_>,
    ) -> bool {
        let QueueLine { event, process: id, time } = *line;
        let (has_no_queues, gpu) = (self.no_queues_at.take() == Some(time), event.location());
        match event.detail {
            Detail::QueueEviction { .. } if has_no_queues => {
                let idle = &mut self.stalls_of(table, id, time).idle_evictions;
                idle.extend((idle.len() < MAX_IDLE_EVICTIONS).then_some((gpu, time)));
                true
            }
            Detail::QueueRestore { rescheduled: false } => {
                let Some(process_stalls) = self
                    .processes
                    .get_mut(&id)
                    .filter(|process_stalls| !process_stalls.has_evictions_on(gpu))
                else {
                    return false;
                };
                let place = process_stalls.idle_evictions.iter().rposition(|idle| idle.0 == gpu);
                place.map(|place| process_stalls.idle_evictions.remove(place)).is_some()
            }
            _ => false,
        }
    }

    /// A lost eviction can hold up a process that has no line to say so. This gives each of them the
    /// possible stalls of the gaps so far.
    pub(super) fn include_silent_processes(
        &mut self,
        table: &mut ProcessTable,
        asked_about: &[Pid],
    ) {
        if self.first_gap().is_some() {
            for id in table.running(asked_about) {
                self.stalls_of(table, id, self.shared.now);
            }
        }
    }

    /// The state of a process. A new one may have been stopped in each gap of its life so far.
    fn stalls_of(
        &mut self,
        table: &mut ProcessTable,
        id: ProcessId,
        time: BootTime,
    ) -> &mut ProcessStalls {
        let process_stalls = self.processes.entry(id).or_insert_with(|| {
            let (mut process_stalls, record) =
                (ProcessStalls::new(id, time), table.mark_active(id, time));
            let born = record.born.unwrap_or(BootTime::BOOT);
            process_stalls.exit = record.exit;
            for gap in self.gaps.iter().filter(|gap| gap.end >= born) {
                process_stalls.mark_possible(gap.start.max(born), gap.end);
            }
            process_stalls
        });
        process_stalls.last_seen = process_stalls.last_seen.max(time);
        process_stalls
    }

    /// Records that a line has come on a GPU's queue lane, whichever process it is about.
    pub(super) fn on_queue_line(&mut self, event: &Event, time: BootTime) {
        // Only a recording says which GPU a line was read from, and a real one has few GPUs.
        if self.lanes.len() > MAX_PROCESSES {
            self.lanes.clear();
        }
        self.lanes.entry(lane_of(event)).or_default().last_line = Some(time);
        self.start.get_or_insert(time);
    }

    /// `proved` is the cause that a stack has shown.
    pub(super) fn on_eviction(
        &mut self,
        table: &mut ProcessTable,
        line: &QueueLine<'_>,
        trigger: EvictionTrigger,
        proved: Option<Blame>,
    ) {
        let QueueLine { event, process: id, time } = *line;
        let (gpu, blame) = (event.location(), self.blame_for(id, trigger, time, proved));
        self.stalls_of(table, id, time);
        let (Some(process_stalls), shared) = (self.processes.get_mut(&id), &self.shared) else {
            return;
        };
        process_stalls.close_other_run(gpu, event.run_tag(), shared);

        let mut eviction = process_stalls.with_last_detach(Eviction::new(time, Some(trigger)));
        eviction.blame = blame;
        let is_single = trigger == EvictionTrigger::Userptr && id.shared_number().is_none();
        let evictions = process_stalls.evictions_on(gpu, time, event.run_tag());
        let orphan = if is_single { evictions.take_orphan(time) } else { None };
        if trigger == EvictionTrigger::Suspend {
            evictions.suspend(time, &shared.resets);
        }
        evictions.evict(eviction);
        if let Some(orphan) = orphan {
            process_stalls.add_orphan(&orphan, gpu, shared);
        }
    }

    /// Takes a restore, or with `is_retry` a failed attempt at one.
    pub(super) fn on_restore(
        &mut self,
        table: &mut ProcessTable,
        line: &QueueLine<'_>,
        is_retry: bool,
        sink: &mut dyn FnMut(Span),
    ) {
        let QueueLine { event, process, time } = *line;
        let (id, gpu, run) = (
            self.holder_of_eviction(table, process, event, time),
            event.location(),
            event.run_tag(),
        );
        self.stalls_of(table, id, time);
        let Some(process_stalls) = self.processes.get_mut(&id) else { return };
        process_stalls.close_other_run(gpu, run, &self.shared);

        if !process_stalls.has_evictions_on(gpu) {
            // The eviction came before the stream began, or was lost in a gap that is already counted.
            let follows_gap = self.has_gap_on_all
                || self.lanes.get(&lane_of(event)).is_some_and(|lane| lane.has_gap);
            if let Some(since) = process_stalls.last_running.or(self.start.filter(|_| !follows_gap))
            {
                let born = table.record(id).and_then(|record| record.born);
                process_stalls
                    .pending
                    .add_possible(born.map_or(since, |born| since.max(born)), time);
            }
            // Without evictions, nothing would show that the host slept before the next line.
            if !is_retry || self.lacks_evictions {
                let kind = EventKind::QueueRestore;
                return sink(Span::Unmatched(Unmatched { gpu, time, kind, process: id }));
            }
            process_stalls.evictions_on(gpu, time, run).evict(Eviction::new(time, None));
        }
        let evictions = process_stalls.evictions_on(gpu, time, run);
        if is_retry {
            return evictions.retry(time);
        }
        let undone = evictions.restore(time);
        process_stalls.drop_idle_gpus();
        match undone.map(|undone| undone.restored(id, time)) {
            Some(stall) if stall.trigger == Some(EvictionTrigger::Suspend) => {
                self.suspensions.add(stall)
            }
            Some(stall) => self.hold_restored(table, stall),
            None => {}
        }
    }

    fn hold_restored(&mut self, table: &mut ProcessTable, stall: Stall) {
        let process_stalls = self.stalls_of(table, stall.process, stall.end);
        match &mut process_stalls.owners {
            Some(owners) => owners.wait_for_counters(stall),
            None => process_stalls.pending.add_stall(stall),
        }
    }

    /// A restore may be among the lost lines, so the count of evictions starts again at 0.
    fn interrupt(&mut self, gap: StreamGap, time: BootTime) {
        let start = *self.start.get_or_insert(time);
        let last_line = match gap.gpu {
            Some(_) => {
                let lane = self.lanes.entry(gap.gpu).or_default();
                lane.has_gap = true;
                lane.last_line
            }
            None => {
                self.has_gap_on_all = true;
                self.lanes.values().filter_map(|lane| lane.last_line).min()
            }
        };
        let since = gap.since.or(last_line).map_or(start, |since| since.max(start)).min(time);
        // A process's own lines are safe up to its last: once one of them does not fit the buffer,
        // no later one does. Another process's line can be shorter, and fit.
        let safe_until = last_line.map_or(BootTime::BOOT, |last_line| last_line.min(since));
        let until = if gap.source == GapSource::Unsubscribed {
            BootTime::MAX
        } else {
            time.max(since.plus(1))
        };
        let joined_since =
            self.first_gap().filter(|_| self.gaps.len() >= MAX_GAPS).unwrap_or(since);
        insert(&mut self.gaps, joined_since.min(since), until);
        for process_stalls in self.processes.values_mut() {
            let is_hit =
                |gpu: Option<Location>| gap.gpu.is_none() || gpu.and_then(Location::gpu) == gap.gpu;
            let hit: Vec<_> =
                process_stalls.gpus.extract_if(.., |evictions| is_hit(evictions.gpu)).collect();
            hit.iter().for_each(|evictions| {
                process_stalls.interrupt(evictions, safe_until, &self.shared)
            });
            process_stalls.mark_possible(since, until);
        }
    }

    #[cold]
    fn shed_load(&mut self, table: &mut ProcessTable, sink: &mut dyn FnMut(Span)) {
        self.changes = 0;
        if self.suspensions.is_crowded() {
            self.judge_suspensions(table);
        }
        let open: usize = self
            .processes
            .values()
            .map(|process_stalls| process_stalls.open_evictions().count())
            .sum();
        if self.processes.len() > MAX_PROCESSES || open > MAX_OPEN {
            self.judge_suspensions(table);
            let is_unsettled = |process_stalls: &ProcessStalls| {
                process_stalls.exit.is_none()
                    && process_stalls.open_evictions().any(|one| one.exit_interval().is_none())
            };
            let worth = |process_stalls: &ProcessStalls| {
                (is_unsettled(process_stalls), process_stalls.last_seen)
            };
            let cutoff = median(self.processes.values().map(worth));
            for (_, mut process_stalls) in
                self.processes.extract_if(|_, process_stalls| Some(worth(process_stalls)) <= cutoff)
            {
                if is_unsettled(&process_stalls) {
                    self.has_overflowed = true;
                    for evictions in std::mem::take(&mut process_stalls.gpus) {
                        process_stalls.interrupt(&evictions, BootTime::BOOT, &self.shared);
                    }
                }
                process_stalls.finish(&self.shared, sink);
            }
        }
        for process_stalls in self.processes.values_mut() {
            if process_stalls
                .owners
                .as_ref()
                .is_some_and(|owners| owners.waiting.len() > COUNT_INTERVAL)
            {
                process_stalls.stop_waiting(BootTime::MAX);
            }
        }
        if self.processes.values().map(|process_stalls| process_stalls.pending.len()).sum::<usize>()
            > MAX_PENDING
            && let Some(cutoff) = median(
                self.processes.values().flat_map(|process_stalls| process_stalls.pending.ends()),
            )
        {
            self.judge_suspensions(table);
            self.processes
                .values_mut()
                .for_each(|process_stalls| process_stalls.release(cutoff, &self.shared, sink));
        }
    }

    /// Gives out what is over by `now`, before which every line has been pushed.
    pub(super) fn settle(
        &mut self,
        table: &mut ProcessTable,
        now: BootTime,
        sink: &mut dyn FnMut(Span),
    ) {
        self.judge_suspensions(table);
        let (shared, ago) = (&self.shared, |nanos| now.minus(nanos));
        self.processes.retain(|_, process_stalls| {
            let has_exited = process_stalls.exit.is_some_and(|exit| exit.noticed <= now);
            let is_old = |gone: ExitInterval| gone.noticed <= ago(TEARDOWN_NS);
            process_stalls.stop_waiting(ago(2 * PATIENCE_NS));
            process_stalls.close(shared, |_, eviction| {
                has_exited || eviction.exit_interval().is_some_and(is_old)
            });
            let waiting = process_stalls.owners.iter().flat_map(|owners| owners.waiting.iter());
            let starts = process_stalls.open_evictions().map(|eviction| eviction.start);
            let unsettled = starts.chain(waiting.map(|stall| stall.start)).min();
            process_stalls.release(unsettled.map_or(now, |start| start.min(now)), shared, sink);
            let has_a_past =
                process_stalls.possible_since.or(process_stalls.last_running).is_some()
                    || process_stalls.owners.is_some()
                    || !process_stalls.idle_evictions.is_empty();
            unsettled.is_some()
                || process_stalls.pending.len() > 0
                || (has_a_past && !has_exited)
                || ago(2 * TEARDOWN_NS) <= process_stalls.last_seen
        });
    }

    /// What has not been given out, as it stands, oldest first.
    pub(super) fn unsettled(&self) -> Vec<Span> {
        let mut spans = Vec::new();
        for process_stalls in self.processes.values() {
            process_stalls.clone().finish(&self.shared, &mut |span| spans.push(span));
        }
        spans.sort_by_key(|span| match span {
            Span::Stall(stall) => Some((stall.start, stall.process)),
            Span::PossibleStall(possible) => Some((possible.start, possible.process)),
            _ => None,
        });
        spans
    }

    pub(super) fn finish(&mut self, table: &mut ProcessTable, sink: &mut dyn FnMut(Span)) {
        self.judge_suspensions(table);
        let mut processes: Vec<_> = self.processes.drain().collect();
        processes.sort_by_key(|(id, _)| *id);
        processes
            .into_iter()
            .for_each(|(_, process_stalls)| process_stalls.finish(&self.shared, sink));
    }

    /// Blames a migration for the evictions inside it that have been read already.
    pub(super) fn on_migration(&mut self, migration: EndedMigration) {
        self.migrations.add(migration);
        if Some(migration.start) < self.last_svm_eviction
            && let Some(process_stalls) = self.processes.get_mut(&migration.process)
        {
            for (start, trigger, blame) in process_stalls.blames_since(migration.start) {
                if start <= migration.end
                    && trigger == Some(EvictionTrigger::Svm)
                    && blame.cause == Cause::Unknown
                {
                    *blame = Blame::inferred(migration.cause());
                }
            }
        }
    }

    /// What is known of the cause of an eviction as its line is read.
    fn blame_for(
        &mut self,
        id: ProcessId,
        trigger: EvictionTrigger,
        time: BootTime,
        proved: Option<Blame>,
    ) -> Blame {
        let blame = proved.unwrap_or(Blame::from_trigger(Some(trigger)));
        if trigger != EvictionTrigger::Svm || blame.cause != Cause::Unknown {
            return blame;
        }
        self.last_svm_eviction = self.last_svm_eviction.max(Some(time));
        let around = self.migrations.around(id, time);
        around.map_or(blame, |migration| Blame::inferred(migration.cause()))
    }

    /// The process whose open eviction a restore or retry belongs to. A number can become shared, or stop being
    /// shared, in the middle of a stall.
    fn holder_of_eviction(
        &mut self,
        table: &mut ProcessTable,
        id: ProcessId,
        event: &Event,
        time: BootTime,
    ) -> ProcessId {
        let gpu = event.location();
        let is_open = |id: &ProcessId| {
            self.processes
                .get(id)
                .is_some_and(|process_stalls| process_stalls.has_evictions_on(gpu))
        };
        if id.shared_number().is_none() {
            let number = event.namespace_pid().or(event.pid).filter(|_| !is_open(&id));
            if let Some(shared) = number.map(|number| table.sharing(number)).filter(is_open) {
                self.move_evictions(table, shared, id, gpu, 1, time);
            }
            return id;
        }
        let owners =
            self.processes.get(&id).and_then(|process_stalls| process_stalls.owners.as_ref());
        let holders: Vec<ProcessId> =
            owners.iter().flat_map(|owners| owners.watched()).filter(is_open).collect();
        match holders[..] {
            [only] if !is_open(&id) => return only,
            // This line may end any of their stalls, so move them to the entry of the ambiguous pid.
            _ => holders
                .iter()
                .for_each(|&holder| self.move_evictions(table, holder, id, gpu, usize::MAX, time)),
        }
        id
    }

    /// Moves the newest `count` open evictions on one GPU.
    fn move_evictions(
        &mut self,
        table: &mut ProcessTable,
        from: ProcessId,
        to: ProcessId,
        gpu: Option<Location>,
        count: usize,
        time: BootTime,
    ) {
        let source = self.stalls_of(table, from, time);
        let open = &mut source.evictions_on(gpu, time, 0).open;
        let moved = open.split_off(open.len().saturating_sub(count));
        source.drop_idle_gpus();
        let evictions = self.stalls_of(table, to, time).evictions_on(gpu, time, 0);
        moved.into_iter().for_each(|eviction| evictions.evict(eviction));
        evictions.open.sort_by_key(|eviction| eviction.start);
    }

    fn attribute_stalls(
        &mut self,
        table: &mut ProcessTable,
        ambiguous: &AmbiguousPid,
        time: BootTime,
    ) {
        let (id, shows_strangers) = (table.sharing(ambiguous.namespace_pid), self.shows_strangers);
        let candidates = ambiguous.candidates.iter();
        let processes: Vec<ProcessId> =
            candidates.clone().map(|one| table.id_for_pid(Some(one.pid), time)).collect();
        let is_stopped = |process: &ProcessId| {
            self.processes
                .get(process)
                .is_some_and(|process_stalls| process_stalls.may_be_stopped(time))
        };
        let has_stopped_candidate = processes.iter().any(is_stopped);
        let process_stalls = self.stalls_of(table, id, time);
        if candidates.clone().any(|candidate| candidate.gone) {
            process_stalls.detach(ExitInterval { noticed: time, last_seen: BootTime::BOOT });
        }
        let open = process_stalls.open_evictions().filter(|eviction| !eviction.may_be_detached());
        let open: Vec<BootTime> = open.map(|eviction| eviction.start).collect();
        let is_idle = !has_stopped_candidate && !process_stalls.may_be_stopped(time);
        let Some(owners) = &mut process_stalls.owners else { return };
        // A process that was gone before it could be looked up may have been anybody.
        let is_nobody = ambiguous.candidates.is_empty() && shows_strangers;
        owners.set_unknown(ambiguous.has_unknown || is_nobody, shows_strangers);
        candidates
            .zip(processes)
            .for_each(|(candidate, process)| owners.update(process, candidate, time));
        for (attribution, stall) in owners.attribute(time, &open, is_idle).into_iter().flatten() {
            match attribution {
                Attribution::Owner(process) => {
                    let stall = Stall { pid: process.pid(), namespace_pid: None, ..stall };
                    self.stalls_of(table, process, time).add(stall);
                }
                Attribution::Stranger => {}
                Attribution::Shared | Attribution::Uncertain => {
                    self.stalls_of(table, id, time).add(stall)
                }
            }
        }
    }

    fn inherit(
        &mut self,
        table: &mut ProcessTable,
        open: &OpenEviction,
        start: BootTime,
        proved: Option<Blame>,
    ) {
        let id = match open.namespace_pid {
            Some(number) => table.sharing(number),
            None => table.id_for_pid(open.pid, start),
        };
        let mut eviction = Eviction::inherited(open, start);
        eviction.blame = proved.unwrap_or(eviction.blame);
        let last_line = open.last_retry.unwrap_or(start);
        self.stalls_of(table, id, last_line)
            .evictions_on(open.gpu.map(Location::Gpu), last_line, 0)
            .evict(eviction);
    }

    /// Ends the open stalls where the record does. Unlike a loss, this hides nothing beyond its
    /// end, because the next segment says which evictions are open.
    fn skip_gap(&mut self, gap: &Unrecorded) {
        // The others lie beyond the run, whose stalls stay as they were at its end.
        if !matches!(
            gap.reason,
            UnrecordedReason::Deleted | UnrecordedReason::Damaged | UnrecordedReason::WriteFailed
        ) {
            return;
        }
        for process_stalls in self.processes.values_mut() {
            process_stalls.skip_gap(gap, &self.shared);
        }
    }

    /// Gives out the stalls of the processes that have nothing to hand on, and forgets them. It
    /// saves memory for a caller that needs no exact totals.
    pub(super) fn keep_only_open(&mut self, sink: &mut dyn FnMut(Span)) {
        let idle =
            self.processes.extract_if(|_, process_stalls| process_stalls.has_nothing_to_inherit());
        idle.for_each(|(_, process_stalls)| process_stalls.finish(&self.shared, sink));
    }

    /// The stalls that hold a process up now.
    pub(super) fn ongoing(&self) -> impl Iterator<Item = Stall> {
        self.processes
            .values()
            .filter_map(|process_stalls| process_stalls.ongoing(&self.shared, |_| true))
    }

    /// The notes from which a new tracker can go on where this one stands.
    pub(super) fn notes_to_inherit(&self) -> Vec<Note> {
        let now = self.shared.now;
        let last_gap = self.gaps.last().map(|gap| gap.end);
        let last_loss = last_gap.or(self.has_overflowed.then_some(now));
        let mut notes =
            Vec::from_iter(last_loss.map(|time| Note {
                time: time.min(now),
                fact: Fact::Inherited(Earlier::Loss.into()),
            }));
        for (&id, process_stalls) in
            self.processes.iter().filter(|(_, process_stalls)| process_stalls.exit.is_none())
        {
            for evictions in &process_stalls.gpus {
                for eviction in evictions.open.iter().filter(|open| open.exit_interval().is_none())
                {
                    let open = eviction.to_inherit(id, evictions.gpu.and_then(Location::gpu));
                    let inherited = Fact::Inherited(Earlier::Eviction(open).into());
                    let facts = culprit_of(eviction, id).into_iter().chain([inherited]);
                    notes.extend(facts.map(|fact| Note { time: eviction.start, fact }));
                }
            }
        }
        notes
    }

    pub(super) fn may_have_slept(&self) -> bool {
        self.suspensions.may_hold_a_sleep() || !self.shared.sleeps.possible.is_empty()
    }

    pub(super) fn judge_suspensions(&mut self, table: &mut ProcessTable) {
        for (stall, was_silent) in self.suspensions.take_waiting() {
            if self.shared.resets.is_near(&stall) {
                self.hold_restored(table, stall);
                continue;
            }
            self.stalls_of(table, stall.process, stall.end)
                .pending
                .add_possible(stall.start, stall.end);
            if was_silent {
                self.shared.sleeps.add(stall.start, stall.end, self.shows_resets);
            }
        }
    }
}

fn lane_of(event: &Event) -> Option<GpuId> {
    event.line.gpu().or(event.gpu)
}

fn culprit_of(Eviction { blame, .. }: &Eviction, id: ProcessId) -> Option<Fact> {
    let culprit = Culprit {
        pid: id.pid(),
        cause: blame.cause,
        by: blame.by().unwrap_or_else(|| crate::event::text::Text::new("")),
        by_pid: id.pid().filter(|_| blame.is_own),
        frames: Vec::new(),
    };
    (blame.basis == CauseBasis::Stack).then(|| Fact::Culprit(culprit.into()))
}
