//! Follows every process's evictions and restores, and whatever else bears on them.

use super::claims::PATIENCE_NS;
use super::evictions::Eviction;
use super::held::Stretches;
use super::queues::{Queues, Stream};
use super::suspensions::Suspensions;
use super::{Span, Stall, Unmatched};
use crate::analysis::blame::Blame;
use crate::analysis::blame::migrations::RecentMigrations;
use crate::analysis::blame::ttm::TtmEvidence;
use crate::analysis::gap::StreamGap;
use crate::analysis::hash::{Map, median};
use crate::analysis::processes::{Change, Departure, ProcessId, ProcessTable, TEARDOWN_NS};
use crate::analysis::trust::Trust;
use crate::event::codes::EvictionTrigger;
use crate::event::detail::{Detail, Event};
use crate::event::header::{Format, Header};
use crate::event::item::Item;
use crate::event::kind::{EventKind, EventMask};
use crate::event::note::Fact;
use crate::event::segment::Earlier;
use crate::event::units::{BootTime, GpuId, Location, Pid};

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

#[derive(Debug, Clone)]
pub(crate) struct StallTracker {
    pub(crate) table: ProcessTable,
    pub(super) processes: Map<ProcessId, Queues>,
    pub(super) stream: Stream,
    lanes: Map<Option<GpuId>, QueueLane>,
    has_gap_on_all: bool,
    /// When evictions may have been lost. A process that is first met later inherits the doubt.
    pub(super) gaps: Stretches,
    pub(super) suspensions: Suspensions,
    /// The stamp of the eviction that comes next, and who raised it.
    pub(super) culprit: Option<(BootTime, Blame)>,
    pub(super) migrations: RecentMigrations,
    pub(super) last_svm_eviction: Option<BootTime>,
    /// The stamp of the eviction that comes next, if its process has no queue.
    no_queues_at: Option<BootTime>,
    /// Whether the last eviction or restore was that of a process with no GPU work, such as a watcher.
    pub(crate) ignored_last_line: bool,
    start: Option<BootTime>,
    watcher: Option<Pid>,
    pub(super) shows_resets: bool,
    pub(super) shows_strangers: bool,
    lacks_evictions: bool,
    changes: usize,
    /// Whether there were too many open stalls to follow, which leaves no upper bound.
    pub(crate) has_overflowed: bool,
}

impl StallTracker {
    pub(super) fn new(header: &Header) -> Self {
        let shows_restores = Trust::would_show_restores(header);
        let (resets, sleeps, inference) = Default::default();
        Self {
            table: ProcessTable::new(),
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
            culprit: None,
            migrations: RecentMigrations::default(),
            last_svm_eviction: None,
            no_queues_at: None,
            ignored_last_line: false,
            start: header.started,
            watcher: header.watcher,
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
    pub(crate) fn now(&self) -> BootTime {
        self.stream.now
    }

    #[inline(always)]
    pub(super) fn note_time(&mut self, time: BootTime) {
        self.stream.now = self.stream.now.max(time);
    }

    pub(crate) fn sleeps(&self) -> &Stretches {
        &self.stream.sleeps.certain
    }

    /// Since when a process that no line names may have been stopped.
    pub(crate) fn first_gap(&self) -> Option<BootTime> {
        self.gaps.iter().next().map(|gap| gap.0)
    }

    /// Takes any item but a memory event.
    pub(super) fn push(&mut self, item: &Item, sink: &mut dyn FnMut(Span)) {
        let time = item.time().unwrap_or(self.stream.now);
        self.note_time(time);
        match item {
            Item::Event(event) if event.kind().is_some_and(is_queue_kind) => {
                self.queue_event(event, time, sink);
            }
            _ => self.other_item(item, time),
        }
        self.changes += 1;
        if self.processes.len() > MAX_PROCESSES || self.changes >= COUNT_INTERVAL {
            self.shed_load(sink);
        }
    }

    fn other_item(&mut self, item: &Item, time: BootTime) {
        match self.table.learn(item, time) {
            Some(Change::Exited(id, exit)) => self.queues(id, time).exit = Some(exit),
            Some(Change::Detached(id, departure)) => self.queues(id, time).detach(departure),
            None => {}
        }
        match item {
            Item::Event(event @ Event { detail: Detail::GpuPreReset { .. }, .. }) => {
                self.stream.resets.add(time, event.gpu);
            }
            Item::Event(event @ Event { detail: Detail::VmFault { .. }, .. }) => {
                self.vm_fault(event, time)
            }
            Item::Note(note) => match &note.fact {
                Fact::Namesakes(namesakes) => self.rule_on_namesakes(namesakes, time),
                Fact::Counters(counters)
                    if counters.stalled_ns > 0 && self.first_gap().is_some() =>
                {
                    let id = self.table.of_pid(Some(counters.pid), time);
                    self.queues(id, time).ran_between(counters.since, time);
                }
                Fact::WallClockOffset(_) => self.suspensions.note_awake(time),
                Fact::Culprit(culprit) => {
                    self.culprit = Blame::of_culprit(culprit).map(|blame| (time, blame))
                }
                Fact::Evidence(host) if host.pid.is_none() => {
                    self.stream.ttm.add_readings(time, host)
                }
                Fact::NoQueues(_) => self.no_queues_at = Some(time),
                Fact::QueueCreated(pid) => {
                    let id = self.table.of_pid(Some(*pid), time);
                    self.queues(id, time).create_queue(time);
                }
                Fact::Clues(clues) => self.take_clues(clues, time),
                Fact::Unrecorded(gap) => return self.pass_over(gap),
                Fact::Inherited(inherited) if let Earlier::Eviction(open) = &*inherited.0 => {
                    self.inherit(open, time);
                }
                _ => {}
            },
            _ => {}
        }
        if let Some(gap) = StreamGap::of(item) {
            self.shows_resets &= !gap.events.contains(EventMask::GPU_PRE_RESET);
            if gap.events.intersects(EventMask::QUEUES) {
                self.interrupt(gap, time);
            }
        }
    }

    /// After a VM fault the driver stops the process's queues for good, and raises no eviction.
    fn vm_fault(&mut self, event: &Event, time: BootTime) {
        // Without its process's exit, nothing would end the stall. A fault of an unknown process
        // matters only where it may be the job's.
        if !self.stream.shows_restores || (event.pid.is_none() && !self.shows_strangers) {
            return;
        }
        let id = self.table.of_thread(event, time);
        let queues = self.queues(id, time);
        let fault = queues.as_of_last_departure(Eviction::of_vm_fault(time, event.pid.is_some()));
        let is_repeat =
            queues.open_evictions().any(|open| open.is_vm_fault() && !open.may_have_departed());
        if !is_repeat && queues.exit.is_none() {
            // No line of a recording has this track, so no restore can end it.
            queues.track(None, time, 0).evict(fault);
        }
    }

    /// Returns whether a line is the eviction of a process without queues, or the restore of one.
    fn is_without_queues(&mut self, id: ProcessId, event: &Event, time: BootTime) -> bool {
        let (has_no_queues, gpu) = (self.no_queues_at.take() == Some(time), event.location());
        match event.detail {
            Detail::QueueEviction { .. } if has_no_queues => {
                let idle = &mut self.queues(id, time).idle_evictions;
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

    /// The state of a process, which starts with the doubt of every gap in its life so far.
    pub(crate) fn meet(&mut self, id: ProcessId) {
        self.queues(id, self.stream.now);
    }

    pub(super) fn queues(&mut self, id: ProcessId, time: BootTime) -> &mut Queues {
        let queues = self.processes.entry(id).or_insert_with(|| {
            let (mut queues, life) = (Queues::new(id, time), self.table.life(id));
            let born = life.and_then(|life| life.born).unwrap_or(BootTime::BOOT);
            queues.exit = life.and_then(|life| life.exit);
            for (since, until) in self.gaps.iter().filter(|gap| gap.1 >= born) {
                queues.doubt(since.max(born), until);
            }
            queues
        });
        queues.last_seen = queues.last_seen.max(time);
        queues
    }

    fn queue_event(&mut self, event: &Event, time: BootTime, sink: &mut dyn FnMut(Span)) {
        // Only a recording says which GPU a line was read from, and a real one has few GPUs.
        if self.lanes.len() > MAX_PROCESSES {
            self.lanes.clear();
        }
        let lane = self.lanes.entry(event.line.gpu().or(event.gpu)).or_default();
        lane.last_line = Some(time);
        let follows_gap = lane.has_gap || self.has_gap_on_all;
        let start = *self.start.get_or_insert(time);
        self.ignored_last_line = event.pid.is_some() && event.pid == self.watcher;
        if self.ignored_last_line {
            return;
        }
        let (mut id, gpu, run) =
            (self.table.of_event(event, time), event.location(), event.run_tag());
        self.ignored_last_line = self.is_without_queues(id, event, time);
        if self.ignored_last_line {
            return;
        }
        let mut blame = Blame::default();
        match event.detail {
            Detail::QueueEviction { trigger } => blame = self.blame_for(id, trigger, time),
            _ => id = self.holder_of_eviction(id, event, time),
        }
        self.queues(id, time);
        let (Some(queues), stream) = (self.processes.get_mut(&id), &self.stream) else { return };
        if let Some(old) = queues.tracks.iter().find(|track| track.gpu == gpu && track.run != run) {
            // Another run has begun to write to this runtime log.
            let gone = Departure { noticed: old.last_line, last_seen: old.last_line };
            let exit = queues.exit.replace(gone);
            queues.close(stream, |track, _| track.gpu == gpu);
            queues.exit = exit;
        }

        let rescheduled = match event.detail {
            Detail::QueueEviction { trigger } => {
                let mut eviction = queues.as_of_last_departure(Eviction::new(time, Some(trigger)));
                eviction.blame = blame;
                let is_single = trigger == EvictionTrigger::Userptr && id.shared_number().is_none();
                let track = queues.track(gpu, time, run);
                let orphan = is_single.then(|| track.take_orphan(time)).flatten();
                if trigger == EvictionTrigger::Suspend {
                    track.suspend(time, &stream.resets);
                }
                track.evict(eviction);
                return orphan.iter().for_each(|orphan| queues.add_orphan(orphan, gpu, stream));
            }
            _ => matches!(event.detail, Detail::QueueRestore { rescheduled: true }),
        };
        if !queues.has_track(gpu) {
            // The eviction was lost, which the gap's doubt covers, or came before the stream began.
            if let Some(since) = queues.last_running.or((!follows_gap).then_some(start)) {
                let born = self.table.life(id).and_then(|life| life.born);
                queues.held.add_doubt(born.map_or(since, |born| since.max(born)), time);
            }
            // Without evictions, nothing would show that the host slept before the next line.
            if !rescheduled || self.lacks_evictions {
                let (pid, kind) = (id.pid(), EventKind::QueueRestore);
                return sink(Span::Unmatched(Unmatched { pid, gpu, time, kind, process: id }));
            }
            queues.track(gpu, time, run).evict(Eviction::new(time, None));
        }
        let track = queues.track(gpu, time, run);
        if rescheduled {
            return track.retry(time);
        }
        let undone = track.restore(time);
        queues.drop_empty_tracks();
        match undone.map(|undone| undone.restored(id, time)) {
            Some(stall) if stall.trigger == Some(EvictionTrigger::Suspend) => {
                self.suspensions.add(stall);
            }
            Some(stall) => self.hold_restored(stall),
            None => {}
        }
    }

    pub(super) fn hold_restored(&mut self, stall: Stall) {
        let queues = self.queues(stall.process, stall.end);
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
        let until = if gap.is_lasting { BootTime::MAX } else { time.max(since.plus(1)) };
        self.gaps.insert(since, until);
        if let Some(first) = self.first_gap().filter(|_| self.gaps.iter().count() > MAX_GAPS) {
            self.gaps.insert(first, until);
        }
        for queues in self.processes.values_mut() {
            let is_hit =
                |gpu: Option<Location>| gap.gpu.is_none() || gpu.and_then(Location::gpu) == gap.gpu;
            let hit: Vec<_> = queues.tracks.extract_if(.., |track| is_hit(track.gpu)).collect();
            hit.iter().for_each(|track| queues.interrupt(track, safe_until, &self.stream));
            queues.doubt(since, until);
        }
    }

    #[cold]
    fn shed_load(&mut self, sink: &mut dyn FnMut(Span)) {
        self.changes = 0;
        if self.suspensions.is_crowded() {
            self.judge_suspensions();
        }
        let open: usize =
            self.processes.values().map(|queues| queues.open_evictions().count()).sum();
        if self.processes.len() > MAX_PROCESSES || open > MAX_OPEN {
            self.judge_suspensions();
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
            self.judge_suspensions();
            self.processes
                .values_mut()
                .for_each(|queues| queues.release(cutoff, &self.stream, sink));
        }
    }

    /// Gives out what is over by `now`, before which every line has been pushed.
    pub(super) fn settle(&mut self, now: BootTime, sink: &mut dyn FnMut(Span)) {
        self.note_time(now);
        self.judge_suspensions();
        let (stream, ago) =
            (&self.stream, |nanos| BootTime::from_nanos(now.as_nanos().saturating_sub(nanos)));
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
        self.table.settle(now);
    }

    /// What has not been given out, as it stands, oldest first.
    pub(crate) fn unsettled(&self) -> Vec<Span> {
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

    pub(super) fn finish(&mut self, sink: &mut dyn FnMut(Span)) {
        self.judge_suspensions();
        if self.first_gap().is_some() {
            // A lost eviction can hold up a process of which there is no other line.
            let known: Vec<ProcessId> = self.table.known().collect();
            known.into_iter().for_each(|id| self.meet(id));
        }
        let mut processes: Vec<_> = self.processes.drain().collect();
        processes.sort_by_key(|(id, _)| *id);
        processes.into_iter().for_each(|(_, queues)| queues.finish(&self.stream, sink));
    }
}

fn is_queue_kind(kind: EventKind) -> bool {
    EventMask::QUEUES.contains(kind.mask())
}
