//! Follows each process's eviction depth on each GPU.
//!
//! The driver counts evictions: the queues run again only when every one has been undone.

use std::collections::BTreeSet;

use super::union::{Union, unite};
use super::{Ending, Span, Stall, Unmatched, gap};
use crate::analysis::hash::{Map, median};
use crate::decode::runtime_log::run_tag;
use crate::model::codes::EvictionTrigger;
use crate::model::event::{Detail, Event};
use crate::model::header::Header;
use crate::model::item::Item;
use crate::model::kind::{EventKind, EventMask};
use crate::model::note::{Fact, Note};
use crate::model::units::{BootTime, GpuId, Location, Pid, SECOND_NS};

const MAX_PROCESSES: usize = 4000;
const MAX_TRACKS: usize = 32_000;
/// Held stalls wait for the same stall from the process's other GPUs.
const MAX_HELD: usize = 20_000;
/// Tracks and held stalls are counted after this many queue events.
const COUNT_INTERVAL: usize = 8192;
const MAX_RESETS: usize = 1024;
/// The driver retries every few milliseconds, but one attempt can block for seconds.
const RETRY_PATIENCE_NS: u64 = 5 * SECOND_NS;
/// The driver resets a GPU within about this long of a hang.
const HANG_TIMEOUT_NS: u64 = 15 * SECOND_NS;
/// Exits and resets are timed when they are noticed, so they compare only roughly with stamps.
const SLACK_NS: u64 = SECOND_NS;

/// A stall that is open on one GPU.
#[derive(Debug, Clone, Copy)]
struct Track {
    gpu: Option<Location>,
    depth: u64,
    start: BootTime,
    trigger: Option<EvictionTrigger>,
    retries: u64,
    last_retry: Option<BootTime>,
    last_event: BootTime,
    suspended: Option<BootTime>,
    /// Which run of a shared runtime log it belongs to.
    run: u64,
}

impl Track {
    fn stall(
        &self,
        pid: Option<Pid>,
        end: BootTime,
        ending: Ending,
        waited_until: BootTime,
    ) -> Stall {
        let (start, end) = (self.start, end.max(self.start));
        let waited_until = waited_until.clamp(start, end);
        Stall {
            pid,
            start,
            end,
            trigger: self.trigger,
            retries: self.retries,
            ending,
            waited_until,
        }
    }

    fn left_by_exit(&self, pid: Option<Pid>, exit: BootTime) -> Stall {
        self.stall(pid, exit, Ending::Exit, self.last_retry.unwrap_or(self.start))
    }

    /// What this amounts to if no restore comes before `now`.
    fn as_it_stands(&self, pid: Option<Pid>, exit: Option<BootTime>, clock: &Clock) -> Stall {
        let retried = self.last_retry.unwrap_or(self.start);
        let exit = exit.filter(|exit| exit.plus(SLACK_NS) >= self.last_event);
        let reset = self.suspended.or_else(|| clock.resets.range(self.start..).next().copied());
        let reset = reset.filter(|&reset| {
            retried <= reset.plus(SLACK_NS) && exit.is_none_or(|exit| reset <= exit)
        });
        match (reset, exit) {
            (Some(reset), _) => {
                // Without a sign of life, it may as well be what an exit left long before.
                let led_to_it =
                    self.suspended.is_some() || reset.nanos_since(retried) <= HANG_TIMEOUT_NS;
                self.stall(pid, reset, Ending::Reset, if led_to_it { reset } else { retried })
            }
            (None, Some(exit)) => self.left_by_exit(pid, exit),
            (None, None) => {
                let is_retried = self.last_retry.is_some()
                    && clock.now.nanos_since(retried) <= RETRY_PATIENCE_NS;
                self.stall(
                    pid,
                    clock.now,
                    Ending::Open,
                    if is_retried { clock.now } else { retried },
                )
            }
        }
    }
}

#[derive(Debug)]
struct Process {
    tracks: Vec<Track>,
    held: Union,
    exit: Option<BootTime>,
    last_seen: BootTime,
}

impl Process {
    /// What is open on any GPU is open together, and so is one stall.
    fn open_stall(&self, pid: Option<Pid>, clock: &Clock) -> Option<Stall> {
        self.tracks.iter().map(|track| track.as_it_stands(pid, self.exit, clock)).reduce(unite)
    }

    /// Gives out everything, with the open stalls as they stand.
    fn release_all(&self, pid: Option<Pid>, clock: &Clock, sink: impl FnMut(Stall)) {
        let mut all = self.held.clone();
        self.open_stall(pid, clock).into_iter().for_each(|stall| all.insert(stall));
        all.release(BootTime::MAX, sink);
    }
}

#[derive(Debug)]
struct Clock {
    /// The latest time in the stream.
    now: BootTime,
    resets: BTreeSet<BootTime>,
}

#[derive(Debug)]
pub(super) struct StallTracker {
    processes: Map<Option<Pid>, Process>,
    /// The last stamp on each GPU's lane, which is where a gap in it begins.
    lane_times: Map<Option<GpuId>, BootTime>,
    clock: Clock,
    watcher: Option<Pid>,
    uncounted_events: usize,
}

impl StallTracker {
    pub(super) fn new(header: &Header) -> Self {
        Self {
            processes: Map::default(),
            lane_times: Map::default(),
            clock: Clock { now: BootTime::BOOT, resets: BTreeSet::new() },
            watcher: header.watcher,
            uncounted_events: 0,
        }
    }

    #[inline(always)]
    pub(super) fn note_time(&mut self, time: BootTime) {
        self.clock.now = self.clock.now.max(time);
    }

    pub(super) fn push(&mut self, item: &Item, sink: &mut dyn FnMut(Span)) {
        let time = item.time().unwrap_or(self.clock.now);
        self.note_time(time);
        match item {
            Item::Event(event) => match event.detail {
                Detail::QueueEviction { .. } | Detail::QueueRestore { .. } => {
                    self.queue_event(event, time, sink)
                }
                Detail::GpuPreReset { .. } => {
                    self.clock.resets.insert(time);
                    if self.clock.resets.len() > MAX_RESETS {
                        self.clock.resets.pop_first();
                    }
                }
                Detail::ProcessEnd { tid, .. } => {
                    self.exit(event.pid.or(Pid::new(tid.get())), time)
                }
                _ => {}
            },
            Item::Note(Note { fact: Fact::ProcessExit(pid), .. }) => self.exit(Some(*pid), time),
            _ => {}
        }
        if let Some((gpu, _)) = gap(item).filter(|(_, events)| events.intersects(EventMask::QUEUES))
        {
            self.interrupt(gpu);
        }
        if self.processes.len() > MAX_PROCESSES || self.uncounted_events >= COUNT_INTERVAL {
            self.shed_load(sink);
        }
    }

    fn process(&mut self, pid: Option<Pid>, time: BootTime) -> &mut Process {
        let new =
            || Process { tracks: Vec::new(), held: Union::default(), exit: None, last_seen: time };
        let process = self.processes.entry(pid).or_insert_with(new);
        process.last_seen = process.last_seen.max(time);
        process
    }

    fn exit(&mut self, pid: Option<Pid>, time: BootTime) {
        let process = self.process(pid, time);
        // Each GPU reports it, and so does the observer.
        process.exit = Some(process.exit.map_or(time, |exit| exit.min(time)));
    }

    fn queue_event(&mut self, event: &Event, time: BootTime, sink: &mut dyn FnMut(Span)) {
        // Only a recording says which GPU a gap is on, and it has few GPUs.
        self.lane_times.insert(event.line.gpu(), time);
        if self.lane_times.len() > MAX_PROCESSES {
            self.lane_times.clear();
        }
        let (pid, gpu) = (event.pid, event.location());
        if pid.is_some() && pid == self.watcher {
            return;
        }
        self.uncounted_events += 1;
        let run = if event.local_gpu.is_some() { run_tag(event.line.as_bytes()) } else { 0 };
        let Process { tracks, held, exit, .. } = self.process(pid, time);
        // Another process has the pid now, or another run has the log.
        let exited = exit.take_if(|exit| time > exit.plus(SLACK_NS));
        for track in tracks
            .extract_if(.., |track| exited.is_some() || (track.gpu == gpu && track.run != run))
        {
            held.insert(track.left_by_exit(pid, exited.unwrap_or(track.last_event)));
        }

        let open = tracks.iter().position(|track| track.gpu == gpu);
        let trigger = match event.detail {
            Detail::QueueEviction { trigger } => Some(trigger),
            Detail::QueueRestore { rescheduled: true } => None,
            _ => {
                let Some(index) = open else {
                    return sink(Span::Unmatched(Unmatched {
                        pid,
                        gpu,
                        time,
                        kind: EventKind::QueueRestore,
                    }));
                };
                let track = &mut tracks[index];
                (track.depth, track.last_event) = (track.depth - 1, time);
                if track.depth == 0 {
                    held.insert(tracks.swap_remove(index).stall(pid, time, Ending::Restored, time));
                }
                return;
            }
        };
        let index = open.unwrap_or_else(|| {
            tracks.reserve_exact(1);
            // A retry at depth 0 means that listening began in the middle of a stall.
            let depth = u64::from(trigger.is_none());
            let (start, last_event) = (time, time);
            tracks.push(Track {
                gpu,
                depth,
                start,
                trigger,
                retries: 0,
                last_retry: None,
                last_event,
                suspended: None,
                run,
            });
            tracks.len() - 1
        });
        let track = &mut tracks[index];
        track.last_event = time;
        match trigger {
            Some(trigger) => {
                track.depth += 1;
                track.suspended =
                    track.suspended.or((trigger == EvictionTrigger::Suspend).then_some(time));
            }
            None => (track.retries, track.last_retry) = (track.retries + 1, Some(time)),
        }
    }

    /// A restore may be among the lost, so depth starts again at 0.
    fn interrupt(&mut self, gpu: Option<GpuId>) {
        let is_hit = |track: &mut Track| gpu.is_none() || track.gpu.and_then(Location::gpu) == gpu;
        for (&pid, process) in &mut self.processes {
            for track in process.tracks.extract_if(.., is_hit) {
                let end = self
                    .lane_times
                    .get(&gpu)
                    .map_or(track.last_event, |&time| time.max(track.last_event));
                // One that an exit or a reset had already ended must not grow up to the gap.
                let end = process.exit.into_iter().chain(track.suspended).fold(end, BootTime::min);
                let is_doubtful = track.last_retry.is_none()
                    && end.nanos_since(track.last_event) > RETRY_PATIENCE_NS;
                let end = if is_doubtful { track.last_event } else { end };
                process.held.insert(track.stall(pid, end, Ending::Interrupted, end));
            }
        }
    }

    #[cold]
    fn shed_load(&mut self, sink: &mut dyn FnMut(Span)) {
        let count = |of: fn(&Process) -> usize, processes: &Map<_, Process>| {
            processes.values().map(of).sum::<usize>()
        };
        if self.processes.len() > MAX_PROCESSES
            || count(|p| p.tracks.len(), &self.processes) > MAX_TRACKS
        {
            let cutoff = median(self.processes.values().map(|process| process.last_seen));
            for (pid, process) in
                self.processes.extract_if(|_, process| Some(process.last_seen) <= cutoff)
            {
                process.release_all(pid, &self.clock, |stall| {
                    let cut =
                        Stall { end: stall.waited_until, ending: Ending::Interrupted, ..stall };
                    sink(Span::Stall(if stall.ending == Ending::Open { cut } else { stall }));
                });
            }
        }
        if count(|p| p.held.len(), &self.processes) > MAX_HELD
            && let Some(cutoff) =
                median(self.processes.values().flat_map(|process| process.held.ends()))
        {
            for process in self.processes.values_mut() {
                process.held.release(cutoff, |stall| sink(Span::Stall(stall)));
            }
        }
        self.uncounted_events = 0;
    }

    pub(super) fn settle(&mut self, now: BootTime, sink: &mut dyn FnMut(Span)) {
        self.note_time(now);
        self.processes.retain(|&pid, process| {
            if process.exit.is_some_and(|exit| exit <= now) {
                let left_open = process.open_stall(pid, &self.clock);
                left_open.into_iter().for_each(|stall| process.held.insert(stall));
                process.tracks.clear();
            }
            let until = process.tracks.iter().map(|track| track.start).fold(now, BootTime::min);
            process.held.release(until, |stall| sink(Span::Stall(stall)));
            !process.tracks.is_empty()
                || process.held.len() > 0
                || now <= process.last_seen.plus(SLACK_NS)
        });
    }

    pub(super) fn unsettled(&self) -> Vec<Stall> {
        let mut stalls = Vec::new();
        for (&pid, process) in &self.processes {
            process.release_all(pid, &self.clock, |stall| stalls.push(stall));
        }
        stalls.sort_by_key(|stall| (stall.start, stall.pid));
        stalls
    }

    /// The process's open stall, from its earliest start on any GPU.
    pub(super) fn open_stall(&self, pid: Option<Pid>) -> Option<Stall> {
        self.processes.get(&pid)?.open_stall(pid, &self.clock)
    }

    /// The process's stall that covers `time`, as it stands.
    pub(super) fn stall_at(&self, pid: Option<Pid>, time: BootTime) -> Option<Stall> {
        let mut found = None;
        self.processes.get(&pid)?.release_all(pid, &self.clock, |stall| {
            found = found.or((stall.start <= time && time <= stall.end).then_some(stall));
        });
        found
    }

    pub(super) fn finish(self, sink: &mut dyn FnMut(Span)) {
        self.unsettled().into_iter().for_each(|stall| sink(Span::Stall(stall)));
    }
}
