//! Follows every process's evictions and restores, and whatever else bears on them.

mod evictions;
pub(crate) mod owners;
pub(super) mod pending;
mod process;
mod suspensions;
mod union;

use super::causes::blame::{Blame, CauseBasis};
use super::causes::inference::Inference;
use super::causes::migrations::{EndedMigration, RecentMigrations};
use super::causes::ttm::TtmEvidence;
use super::completeness::Trust;
use super::gap::{GapSource, StreamGap};
use super::processes::id::ProcessId;
use super::processes::record::{Departure, TEARDOWN_NS};
use super::processes::table::{Change, ProcessTable};
use super::span::{Span, Stall, Unmatched};
use crate::analysis::collections::{Map, median};
use crate::event::cause::{Cause, Culprit, clue};
use crate::event::codes::EvictionTrigger;
use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::kind::{EventKind, EventMask};
use crate::event::note::{Evidence, Fact, Note};
use crate::event::process::Namesakes;
use crate::event::segment::{Earlier, OpenEviction, Unrecorded, UnrecordedReason};
use crate::event::units::{BootTime, GpuId, Location, Pid};
use crate::recording::header::{Format, Header};
use evictions::Eviction;
use owners::{PATIENCE_NS, Ruling};
use pending::{Stretches, insert};
use process::{Queues, Stream};
use suspensions::Suspensions;

const MAX_PROCESSES: usize = 4000;
const MAX_OPEN: usize = 32_000;
/// Held stalls wait for the same stall from the process's other GPUs.
const MAX_HELD: usize = 20_000;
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
    processes: Map<ProcessId, Queues>,
    stream: Stream,
    lanes: Map<Option<GpuId>, QueueLane>,
    has_gap_on_all: bool,
    /// When evictions may have been lost. A process that is first met later inherits the doubt.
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
        let shows_restores = Trust::would_show_restores(header);
        let (resets, sleeps, inference) = Default::default();
        Self {
            processes: Map::default(),
            stream: Stream {
                now: header.started.unwrap_or(BootTime::BOOT),
                resets,
                sleeps,
                shows_restores,
                inference,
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
            shows_strangers: Trust::may_show_strangers(header),
            lacks_evictions: header.format == Format::Recording
                && header.coverage.events & EventMask::QUEUES == EventMask::QUEUE_RESTORE,
            changes: 0,
            has_overflowed: false,
        }
    }

    #[inline(always)]
    pub(super) fn note_time(&mut self, time: BootTime) {
        self.stream.now = self.stream.now.max(time);
    }

    pub(super) fn sleeps(&self) -> &Stretches {
        &self.stream.sleeps.certain
    }

    /// Since when a process that no line names may have been stopped.
    pub(super) fn first_gap(&self) -> Option<BootTime> {
        self.gaps.first().map(|gap| gap.start)
    }

    /// Takes what the table of processes has made of an item.
    pub(super) fn on_change(&mut self, table: &mut ProcessTable, change: Change, time: BootTime) {
        match change {
            Change::Exited(id, exit) => self.queues(table, id, time).exit = Some(exit),
            Change::Detached(id, departure) => self.queues(table, id, time).detach(departure),
        }
    }

    pub(super) fn may_hold_a_sleep(&self) -> bool {
        self.suspensions.may_hold_a_sleep()
    }

    /// The processes that have an open eviction, in order.
    pub(super) fn evicted_processes(&self) -> Vec<ProcessId> {
        let evicted = self.processes.iter().filter(|(_, queues)| !queues.tracks.is_empty());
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
        self.processes.get(&id)?.ongoing(&self.stream, |track| is_up_to_date(track.gpu))
    }

    /// Whether an eviction that was open during `stall` still is.
    pub(super) fn goes_on(&self, stall: &Stall) -> bool {
        self.processes.get(&stall.process).is_some_and(|queues| queues.is_stopped_since(stall))
    }

    /// The spans of one process that have not been given out, as they stand.
    pub(super) fn unsettled_of(&self, id: ProcessId) -> Vec<Span> {
        let mut spans = Vec::new();
        if let Some(queues) = self.processes.get(&id) {
            queues.clone().finish(&self.stream, &mut |span| spans.push(span));
        }
        spans
    }

    pub(super) fn on_reset(&mut self, time: BootTime, gpu: Option<GpuId>) {
        self.stream.resets.add(time, gpu);
    }

    /// `proved` is the cause that a stack has shown for an eviction that the note hands on.
    pub(super) fn on_note(&mut self, table: &mut ProcessTable, note: &Note, proved: Option<Blame>) {
        let time = note.time;
        match &note.fact {
            Fact::Namesakes(namesakes) => self.rule_on_namesakes(table, namesakes, time),
            Fact::Counters(counters) if counters.stalled_ns > 0 && self.first_gap().is_some() => {
                let id = table.of_pid(Some(counters.pid), time);
                self.queues(table, id, time).ran_between(counters.since, time);
            }
            Fact::WallClockOffset(_) => self.suspensions.note_awake(time),
            Fact::Evidence(host) if host.pid.is_none() => self.stream.ttm.add_readings(time, host),
            Fact::NoQueues(_) => self.no_queues_at = Some(time),
            Fact::QueueCreated(pid) => {
                let id = table.of_pid(Some(*pid), time);
                self.queues(table, id, time).create_queue(time);
            }
            Fact::Clues(clues) => self.take_clues(table, clues, time),
            Fact::Unrecorded(gap) => self.pass_over(gap),
            Fact::Inherited(inherited) if let Earlier::Eviction(open) = &*inherited.0 => {
                self.inherit(table, open, time, proved);
            }
            _ => {}
        }
    }

    pub(super) fn on_gap(&mut self, gap: StreamGap, time: BootTime) {
        // A recorder's next segment says which evictions are open, so its gaps leave no lasting doubt.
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
        if !self.stream.shows_restores || (event.pid.is_none() && !self.shows_strangers) {
            return;
        }
        let id = table.of_thread(event, time);
        let queues = self.queues(table, id, time);
        let fault = queues.as_of_last_departure(Eviction::of_vm_fault(time, event.pid.is_some()));
        let is_repeat =
            queues.open_evictions().any(|open| open.is_vm_fault() && !open.may_have_departed());
        if !is_repeat && queues.exit.is_none() {
            // No line of a recording has this track, so no restore can end it.
            queues.track(None, time, 0).evict(fault);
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
                let idle = &mut self.queues(table, id, time).idle_evictions;
                idle.extend((idle.len() < MAX_IDLE_EVICTIONS).then_some((gpu, time)));
                true
            }
            Detail::QueueRestore { rescheduled: false } => {
                let Some(queues) =
                    self.processes.get_mut(&id).filter(|queues| !queues.has_track(gpu))
                else {
                    return false;
                };
                let place = queues.idle_evictions.iter().rposition(|idle| idle.0 == gpu);
                place.map(|place| queues.idle_evictions.remove(place)).is_some()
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
                self.queues(table, id, self.stream.now);
            }
        }
    }

    /// The state of a process. A new one may have been stopped in each gap of its life so far.
    fn queues(&mut self, table: &mut ProcessTable, id: ProcessId, time: BootTime) -> &mut Queues {
        let queues = self.processes.entry(id).or_insert_with(|| {
            let (mut queues, life) = (Queues::new(id, time), table.mark_active(id, time));
            let born = life.born.unwrap_or(BootTime::BOOT);
            queues.exit = life.exit;
            for gap in self.gaps.iter().filter(|gap| gap.end >= born) {
                queues.doubt(gap.start.max(born), gap.end);
            }
            queues
        });
        queues.last_seen = queues.last_seen.max(time);
        queues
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
        self.queues(table, id, time);
        let (Some(queues), stream) = (self.processes.get_mut(&id), &self.stream) else { return };
        queues.close_other_run(gpu, event.run_tag(), stream);

        let mut eviction = queues.as_of_last_departure(Eviction::new(time, Some(trigger)));
        eviction.blame = blame;
        let is_single = trigger == EvictionTrigger::Userptr && id.shared_number().is_none();
        let track = queues.track(gpu, time, event.run_tag());
        let orphan = if is_single { track.take_orphan(time) } else { None };
        if trigger == EvictionTrigger::Suspend {
            track.suspend(time, &stream.resets);
        }
        track.evict(eviction);
        if let Some(orphan) = orphan {
            queues.add_orphan(&orphan, gpu, stream);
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
        self.queues(table, id, time);
        let Some(queues) = self.processes.get_mut(&id) else { return };
        queues.close_other_run(gpu, run, &self.stream);

        if !queues.has_track(gpu) {
            // The eviction came before the stream began, or was lost in a gap that is already counted.
            let follows_gap = self.has_gap_on_all
                || self.lanes.get(&lane_of(event)).is_some_and(|lane| lane.has_gap);
            if let Some(since) = queues.last_running.or(self.start.filter(|_| !follows_gap)) {
                let born = table.life(id).and_then(|life| life.born);
                queues.held.add_doubt(born.map_or(since, |born| since.max(born)), time);
            }
            // Without evictions, nothing would show that the host slept before the next line.
            if !is_retry || self.lacks_evictions {
                let kind = EventKind::QueueRestore;
                return sink(Span::Unmatched(Unmatched { gpu, time, kind, process: id }));
            }
            queues.track(gpu, time, run).evict(Eviction::new(time, None));
        }
        let track = queues.track(gpu, time, run);
        if is_retry {
            return track.retry(time);
        }
        let undone = track.restore(time);
        queues.drop_empty_tracks();
        match undone.map(|undone| undone.restored(id, time)) {
            Some(stall) if stall.trigger == Some(EvictionTrigger::Suspend) => {
                self.suspensions.add(stall)
            }
            Some(stall) => self.hold_restored(table, stall),
            None => {}
        }
    }

    fn hold_restored(&mut self, table: &mut ProcessTable, stall: Stall) {
        let queues = self.queues(table, stall.process, stall.end);
        match &mut queues.claims {
            Some(claims) => claims.waiting.insert(stall),
            None => queues.held.add_stall(stall),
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
        for queues in self.processes.values_mut() {
            let is_hit =
                |gpu: Option<Location>| gap.gpu.is_none() || gpu.and_then(Location::gpu) == gap.gpu;
            let hit: Vec<_> = queues.tracks.extract_if(.., |track| is_hit(track.gpu)).collect();
            hit.iter().for_each(|track| queues.interrupt(track, safe_until, &self.stream));
            queues.doubt(since, until);
        }
    }

    #[cold]
    fn shed_load(&mut self, table: &mut ProcessTable, sink: &mut dyn FnMut(Span)) {
        self.changes = 0;
        if self.suspensions.is_crowded() {
            self.judge_suspensions(table);
        }
        let open: usize =
            self.processes.values().map(|queues| queues.open_evictions().count()).sum();
        if self.processes.len() > MAX_PROCESSES || open > MAX_OPEN {
            self.judge_suspensions(table);
            let is_unsettled = |queues: &Queues| {
                queues.exit.is_none()
                    && queues.open_evictions().any(|one| one.departure().is_none())
            };
            let worth = |queues: &Queues| (is_unsettled(queues), queues.last_seen);
            let cutoff = median(self.processes.values().map(worth));
            for (_, mut queues) in
                self.processes.extract_if(|_, queues| Some(worth(queues)) <= cutoff)
            {
                if is_unsettled(&queues) {
                    self.has_overflowed = true;
                    for track in std::mem::take(&mut queues.tracks) {
                        queues.interrupt(&track, BootTime::BOOT, &self.stream);
                    }
                }
                queues.finish(&self.stream, sink);
            }
        }
        for queues in self.processes.values_mut() {
            if queues.claims.as_ref().is_some_and(|claims| claims.waiting.len() > COUNT_INTERVAL) {
                queues.stop_waiting(BootTime::MAX);
            }
        }
        if self.processes.values().map(|queues| queues.held.len()).sum::<usize>() > MAX_HELD
            && let Some(cutoff) =
                median(self.processes.values().flat_map(|queues| queues.held.ends()))
        {
            self.judge_suspensions(table);
            self.processes
                .values_mut()
                .for_each(|queues| queues.release(cutoff, &self.stream, sink));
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
        let (stream, ago) = (&self.stream, |nanos| now.minus(nanos));
        self.processes.retain(|_, queues| {
            let has_exited = queues.exit.is_some_and(|exit| exit.noticed <= now);
            let is_old = |gone: Departure| gone.noticed <= ago(TEARDOWN_NS);
            queues.stop_waiting(ago(2 * PATIENCE_NS));
            queues.close(stream, |_, eviction| {
                has_exited || eviction.departure().is_some_and(is_old)
            });
            let waiting = queues.claims.iter().flat_map(|claims| claims.waiting.iter());
            let starts = queues.open_evictions().map(|eviction| eviction.start);
            let unsettled = starts.chain(waiting.map(|stall| stall.start)).min();
            queues.release(unsettled.map_or(now, |start| start.min(now)), stream, sink);
            let has_a_past = queues.doubt_since.or(queues.last_running).is_some()
                || queues.claims.is_some()
                || !queues.idle_evictions.is_empty();
            unsettled.is_some()
                || queues.held.len() > 0
                || (has_a_past && !has_exited)
                || ago(2 * TEARDOWN_NS) <= queues.last_seen
        });
    }

    /// What has not been given out, as it stands, oldest first.
    pub(super) fn unsettled(&self) -> Vec<Span> {
        let mut spans = Vec::new();
        for queues in self.processes.values() {
            queues.clone().finish(&self.stream, &mut |span| spans.push(span));
        }
        spans.sort_by_key(|span| match span {
            Span::Stall(stall) => Some((stall.start, stall.process)),
            Span::PossibleStall(doubt) => Some((doubt.start, doubt.process)),
            _ => None,
        });
        spans
    }

    pub(super) fn finish(&mut self, table: &mut ProcessTable, sink: &mut dyn FnMut(Span)) {
        self.judge_suspensions(table);
        let mut processes: Vec<_> = self.processes.drain().collect();
        processes.sort_by_key(|(id, _)| *id);
        processes.into_iter().for_each(|(_, queues)| queues.finish(&self.stream, sink));
    }

    /// Every line of the window has come before its note.
    fn take_clues(&mut self, table: &mut ProcessTable, clues: &Evidence, until: BootTime) {
        let Some(pid) = clues.pid else { return };
        let since = until.as_nanos().saturating_sub(clues.get(clue::WINDOW_NS).unwrap_or(0));
        let (id, since) = (table.of_pid(Some(pid), until), BootTime::from_nanos(since));
        // A migration changes the process's counters much as `madvise` does, and would be taken for that.
        if self.migrations.during(id, since, until).is_some() {
            return;
        }
        let signs = self.stream.inference.add(id, clues, until);
        let Some(queues) = self.processes.get_mut(&id) else { return };
        for (start, trigger, blame) in queues.blames_since(since) {
            if start <= until
                && blame.is_open_question()
                && trigger.is_none_or(Cause::shows_in_clues)
            {
                blame.signs = signs;
            }
        }
    }

    /// Blames a migration for the evictions inside it that have been read already.
    #[inline]
    pub(super) fn take_migration(&mut self, migration: EndedMigration) {
        self.migrations.add(migration);
        if Some(migration.start) < self.last_svm_eviction
            && let Some(queues) = self.processes.get_mut(&migration.process)
        {
            for (start, trigger, blame) in queues.blames_since(migration.start) {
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
        let blame = proved.unwrap_or(Blame::of_trigger(Some(trigger)));
        if trigger != EvictionTrigger::Svm || blame.cause != Cause::Unknown {
            return blame;
        }
        self.last_svm_eviction = self.last_svm_eviction.max(Some(time));
        let around =
            self.migrations.during(id, time, time).filter(|migration| migration.start < time);
        around.map_or(blame, |migration| Blame::inferred(migration.cause()))
    }

    pub(super) fn inference(&self) -> &Inference {
        &self.stream.inference
    }

    /// Whose open eviction a restore or retry is about. A number can become shared, or stop being
    /// shared, in the middle of a stall.
    fn holder_of_eviction(
        &mut self,
        table: &mut ProcessTable,
        id: ProcessId,
        event: &Event,
        time: BootTime,
    ) -> ProcessId {
        let gpu = event.location();
        let is_open =
            |id: &ProcessId| self.processes.get(id).is_some_and(|queues| queues.has_track(gpu));
        if id.shared_number().is_none() {
            let number = event.namespace_pid().or(event.pid).filter(|_| !is_open(&id));
            if let Some(shared) = number.map(|number| table.sharing(number)).filter(is_open) {
                self.move_evictions(table, shared, id, gpu, 1, time);
            }
            return id;
        }
        let claims = self.processes.get(&id).and_then(|queues| queues.claims.as_ref());
        let holders: Vec<ProcessId> =
            claims.iter().flat_map(|claims| claims.watched()).filter(is_open).collect();
        match holders[..] {
            [only] if !is_open(&id) => return only,
            // This line may end any of their stalls, so those are nobody's in particular now.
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
        let giver = self.queues(table, from, time);
        let open = &mut giver.track(gpu, time, 0).open;
        let moved = open.split_off(open.len().saturating_sub(count));
        giver.drop_empty_tracks();
        let track = self.queues(table, to, time).track(gpu, time, 0);
        moved.into_iter().for_each(|eviction| track.evict(eviction));
        track.open.sort_by_key(|eviction| eviction.start);
    }

    fn rule_on_namesakes(
        &mut self,
        table: &mut ProcessTable,
        namesakes: &Namesakes,
        time: BootTime,
    ) {
        let (id, shows_strangers) = (table.sharing(namesakes.namespace_pid), self.shows_strangers);
        let candidates = namesakes.candidates.iter();
        let processes: Vec<ProcessId> =
            candidates.clone().map(|one| table.of_pid(Some(one.pid), time)).collect();
        let is_stopped = |process: &ProcessId| {
            self.processes.get(process).is_some_and(|queues| queues.may_be_stopped(time))
        };
        let has_stopped_candidate = processes.iter().any(is_stopped);
        let queues = self.queues(table, id, time);
        if candidates.clone().any(|candidate| candidate.gone) {
            queues.detach(Departure { noticed: time, last_seen: BootTime::BOOT });
        }
        let open = queues.open_evictions().filter(|eviction| !eviction.may_have_departed());
        let open: Vec<BootTime> = open.map(|eviction| eviction.start).collect();
        let is_idle = !has_stopped_candidate && !queues.may_be_stopped(time);
        let Some(claims) = &mut queues.claims else { return };
        // A process that was gone before it could be looked up may have been anybody.
        let is_nobody = namesakes.candidates.is_empty() && shows_strangers;
        claims.set_unknown(namesakes.has_unknown || is_nobody, shows_strangers);
        candidates
            .zip(processes)
            .for_each(|(candidate, process)| claims.update(process, candidate, time));
        let Some((ruling, stalls)) = claims.rule(time, &open, is_idle) else { return };
        for stall in stalls {
            match ruling {
                Ruling::Owner(process) => {
                    let stall = Stall { pid: process.pid(), namespace_pid: None, ..stall };
                    self.queues(table, process, time).add(stall);
                }
                Ruling::Stranger => {}
                Ruling::Shared | Ruling::Doubtful => self.queues(table, id, time).add(stall),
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
            None => table.of_pid(open.pid, start),
        };
        let mut eviction = Eviction::inherited(open, start);
        eviction.blame = proved.unwrap_or(eviction.blame);
        let last_line = open.last_retry.unwrap_or(start);
        self.queues(table, id, last_line)
            .track(open.gpu.map(Location::Gpu), last_line, 0)
            .evict(eviction);
    }

    /// Ends the open stalls where the record does. Unlike a loss, this leaves no doubt beyond its
    /// end, because the next segment says which evictions are open.
    fn pass_over(&mut self, gap: &Unrecorded) {
        // The others lie beyond the run, whose stalls stay as they were at its end.
        if !matches!(gap.reason, UnrecordedReason::Deleted | UnrecordedReason::WriteFailed) {
            return;
        }
        for queues in self.processes.values_mut() {
            queues.pass_over(gap, &self.stream);
        }
    }

    /// Gives out the stalls of the processes that have nothing to hand on, and forgets them. It
    /// saves memory for a caller that needs no exact totals.
    pub(super) fn keep_only_open(&mut self, sink: &mut dyn FnMut(Span)) {
        let idle = self.processes.extract_if(|_, queues| queues.has_nothing_to_hand_on());
        idle.for_each(|(_, queues)| queues.finish(&self.stream, sink));
    }

    /// The stalls that hold a process up now.
    pub(super) fn ongoing(&self) -> impl Iterator<Item = Stall> {
        self.processes.values().filter_map(|queues| queues.ongoing(&self.stream, |_| true))
    }

    /// The notes from which a new tracker can go on where this one stands.
    pub(super) fn notes_to_inherit(&self) -> Vec<Note> {
        let now = self.stream.now;
        let last_gap = self.gaps.last().map(|gap| gap.end);
        let last_loss = last_gap.or(self.has_overflowed.then_some(now));
        let mut notes =
            Vec::from_iter(last_loss.map(|time| Note {
                time: time.min(now),
                fact: Fact::Inherited(Earlier::Loss.into()),
            }));
        for (&id, queues) in self.processes.iter().filter(|(_, queues)| queues.exit.is_none()) {
            for track in &queues.tracks {
                for eviction in track.open.iter().filter(|open| open.departure().is_none()) {
                    let open = eviction.to_inherit(id, track.gpu.and_then(Location::gpu));
                    let inherited = Fact::Inherited(Earlier::Eviction(open).into());
                    let facts = culprit_of(eviction, id).into_iter().chain([inherited]);
                    notes.extend(facts.map(|fact| Note { time: eviction.start, fact }));
                }
            }
        }
        notes
    }

    pub(super) fn may_have_slept(&self) -> bool {
        self.suspensions.may_hold_a_sleep() || !self.stream.sleeps.possible.is_empty()
    }

    pub(super) fn judge_suspensions(&mut self, table: &mut ProcessTable) {
        for (stall, was_silent) in self.suspensions.take_waiting() {
            if self.stream.resets.is_near(&stall) {
                self.hold_restored(table, stall);
                continue;
            }
            self.queues(table, stall.process, stall.end).held.add_doubt(stall.start, stall.end);
            if was_silent {
                self.stream.sleeps.add(stall.start, stall.end, self.shows_resets);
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
