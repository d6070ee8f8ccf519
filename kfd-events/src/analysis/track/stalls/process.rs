//! What is known of one process's queues.

use super::evictions::{Eviction, Horizon, Resets, Track};
use super::owners::{Claims, Ruling};
use super::pending::{Bounds, Held, Sleeps};
use super::union::unite;
use crate::analysis::track::causes::blame::Blame;
use crate::analysis::track::causes::inference::Inference;
use crate::analysis::track::causes::ttm::TtmEvidence;
use crate::analysis::track::processes::id::ProcessId;
use crate::analysis::track::processes::record::Departure;
use crate::analysis::track::span::{Ending, Span, Stall};
use crate::event::codes::EvictionTrigger;
use crate::event::segment::Unrecorded;
use crate::event::units::{BootTime, Location};

/// What holds for every process of a stream.
#[derive(Debug, Clone)]
pub(super) struct Stream {
    /// The latest time in it.
    pub(super) now: BootTime,
    pub(super) resets: Resets,
    pub(super) sleeps: Sleeps,
    pub(super) shows_restores: bool,
    pub(super) inference: Inference,
    pub(super) ttm: TtmEvidence,
}

impl Stream {
    /// The verdict on a stall, by all the evidence so far.
    fn judge(&self, process: ProcessId, stall: &Stall) -> Blame {
        match stall.trigger {
            Some(EvictionTrigger::Ttm) if stall.blame.is_open_question() => {
                self.ttm.judge(stall.start, stall.waited_until)
            }
            _ => self.inference.judge(process, stall.blame),
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Queues {
    id: ProcessId,
    pub(super) tracks: Vec<Track>,
    /// The evictions that found it without a queue. They stop nothing until it makes one.
    pub(super) idle_evictions: Vec<(Option<Location>, BootTime)>,
    pub(super) held: Held,
    pub(super) exit: Option<Departure>,
    last_detached: Option<Departure>,
    /// Since when a lost eviction may be holding the process up.
    pub(super) doubt_since: Option<BootTime>,
    /// The end of the last gap, which a proof that the queues ran has to follow.
    last_gap_end: BootTime,
    /// The queues were not stopped at some time just before this, or did not exist yet.
    pub(super) last_running: Option<BootTime>,
    pub(super) last_seen: BootTime,
    /// For a number that several processes have.
    pub(super) claims: Option<Box<Claims>>,
}

impl Queues {
    pub(super) fn new(id: ProcessId, time: BootTime) -> Self {
        Self {
            id,
            tracks: Vec::new(),
            idle_evictions: Vec::new(),
            held: Held::default(),
            exit: None,
            last_detached: None,
            doubt_since: None,
            last_gap_end: BootTime::BOOT,
            last_running: None,
            last_seen: time,
            claims: id.shared_number().map(|_| Box::default()),
        }
    }

    fn horizon<'a>(&self, stream: &'a Stream, watched_until: BootTime) -> Horizon<'a> {
        let sees_exits = self.claims.as_ref().is_none_or(|claims| claims.knows_all());
        Horizon {
            process: self.id,
            exit: self.exit,
            now: stream.now,
            watched_until: match stream.shows_restores && sees_exits {
                true => watched_until,
                false => BootTime::BOOT,
            },
            resets: &stream.resets,
        }
    }

    pub(super) fn has_track(&self, gpu: Option<Location>) -> bool {
        self.tracks.iter().any(|track| track.gpu == gpu)
    }

    /// The track of a GPU, which the caller must not leave empty.
    pub(super) fn track(&mut self, gpu: Option<Location>, time: BootTime, run: u64) -> &mut Track {
        let index = self.tracks.iter().position(|track| track.gpu == gpu).unwrap_or_else(|| {
            self.tracks.reserve_exact(1);
            self.tracks.push(Track::new(gpu, time, run));
            self.tracks.len() - 1
        });
        self.tracks[index].last_line = time;
        &mut self.tracks[index]
    }

    /// It has made a queue, which the evictions that are still open keep from running.
    pub(super) fn create_queue(&mut self, time: BootTime) {
        for (gpu, evicted) in std::mem::take(&mut self.idle_evictions) {
            self.held.add_doubt(evicted, time);
            self.track(gpu, time, 0).evict(Eviction::new(time, Some(EvictionTrigger::Suspend)));
        }
    }

    /// The start, trigger and blame of each open eviction, and of each held stall that began after `since`.
    pub(super) fn blames_since(
        &mut self,
        since: BootTime,
    ) -> impl Iterator<Item = (BootTime, Option<EvictionTrigger>, &mut Blame)> {
        let open = self.tracks.iter_mut().flat_map(|track| &mut track.open);
        let closed = self.held.stalls.latest_first().take_while(move |stall| since < stall.start);
        let open = open.map(|eviction| (eviction.start, eviction.trigger, &mut eviction.blame));
        open.chain(closed.map(|stall| (stall.start, stall.trigger, &mut stall.blame)))
            .filter(move |(start, ..)| since < *start)
    }

    pub(super) fn drop_empty_tracks(&mut self) {
        self.tracks.retain(|track| !track.open.is_empty());
    }

    pub(super) fn open_evictions(&self) -> impl Iterator<Item = &Eviction> {
        self.tracks.iter().flat_map(|track| &track.open)
    }

    /// Whether an eviction that is open or lost may be holding the process up at `time`.
    pub(super) fn may_be_stopped(&self, time: BootTime) -> bool {
        let is_leftover = |one: &Eviction| one.may_have_departed() && one.is_dormant_before(time);
        self.exit.is_none()
            && (self.doubt_since.is_some() || !self.open_evictions().all(is_leftover))
    }

    /// An eviction can be read after the note that its address space is gone.
    pub(super) fn as_of_last_departure(&self, mut eviction: Eviction) -> Eviction {
        if let Some(departure) = self.last_detached {
            eviction.depart(departure, self.claims.is_some());
        }
        eviction
    }

    /// The driver dropped an address space: this process's, or that of one of its namesakes.
    pub(super) fn detach(&mut self, departure: Departure) {
        let is_shared = self.claims.is_some();
        for eviction in self.tracks.iter_mut().flat_map(|track| &mut track.open) {
            eviction.depart(departure, is_shared);
        }
        self.idle_evictions.clear();
        self.last_detached = Some(departure);
        self.ran_between(departure.last_seen, departure.noticed);
    }

    /// No eviction was open at some moment between two times, so the lines count again from there.
    pub(super) fn ran_between(&mut self, after: BootTime, before: BootTime) {
        if after >= self.last_gap_end
            && self.claims.is_none()
            && let Some(since) = self.doubt_since.take()
        {
            self.held.add_doubt(since, before);
            self.last_running = Some(before);
        }
    }

    /// Lines may be missing between two times. A lost eviction can stay open without any sign.
    pub(super) fn doubt(&mut self, since: BootTime, until: BootTime) {
        self.doubt_since = Some(self.doubt_since.map_or(since, |earlier| earlier.min(since)));
        self.last_gap_end = self.last_gap_end.max(until);
    }

    /// Gives up a track whose restores may be among the lines that were lost after `safe_until`.
    pub(super) fn interrupt(&mut self, track: &Track, safe_until: BootTime, stream: &Stream) {
        let cut = safe_until.max(track.last_line);
        // The exit and the resets are left out, because whether they have been read yet is chance.
        let (resets, horizon) = (&Resets::default(), self.horizon(stream, cut));
        let horizon = Horizon { now: cut, exit: None, resets, ..horizon };
        let mut stalls = Vec::new();
        for eviction in &track.open {
            let (mut stall, possible_until) = eviction.unrestored(track.gpu, &horizon);
            let has_exited = self.exit.filter(|exit| exit.noticed <= cut);
            if has_exited.is_some() || eviction.departure().is_some() {
                self.add_unrestored(eviction, track.gpu, &Horizon { exit: has_exited, ..horizon });
                continue;
            }
            self.doubt(stall.start, possible_until);
            (stall.end, stall.ending) = (stall.waited_until, Ending::Interrupted);
            stalls.push(Stall { is_ongoing: false, is_retried: false, ..stall });
        }
        self.add_together(&stalls);
    }

    /// Gives up every track at the start of a stretch with no record, and doubts only that stretch.
    pub(super) fn pass_over(&mut self, gap: &Unrecorded, stream: &Stream) {
        if self.exit.is_some() {
            return;
        }
        let earlier_doubt = (self.doubt_since.take(), self.last_gap_end);
        for track in std::mem::take(&mut self.tracks) {
            self.interrupt(&track, gap.since, stream);
        }
        self.held.add_doubt(self.doubt_since.unwrap_or(gap.since).min(gap.since), gap.until);
        (self.doubt_since, self.last_gap_end) = earlier_doubt;
    }

    /// Whether no eviction is open, and nothing here bears on one that is read later.

    pub(super) fn has_nothing_to_hand_on(&self) -> bool {
        let is_idle = self.tracks.is_empty()
            && self.idle_evictions.is_empty()
            && self.last_detached.is_none();
        self.claims.is_none() && (is_idle || self.exit.is_some())
    }

    pub(super) fn add_orphan(&mut self, orphan: &Eviction, gpu: Option<Location>, stream: &Stream) {
        let resets = &Resets::default();
        self.add_unrestored(orphan, gpu, &Horizon { resets, ..self.horizon(stream, stream.now) });
    }

    fn add_unrestored(&mut self, eviction: &Eviction, gpu: Option<Location>, horizon: &Horizon) {
        let (stall, possible_until) = eviction.unrestored(gpu, horizon);
        self.held.add_doubt(stall.waited_until, possible_until);
        self.add(stall);
    }

    /// Holds a stall that no counter will say more about.
    pub(super) fn add(&mut self, stall: Stall) {
        match self.is_surely_watched() {
            true => self.held.add_stall(Stall { process: self.id, ..stall }),
            false => self.held.add_doubt(stall.start, stall.waited_until),
        }
    }

    fn is_surely_watched(&self) -> bool {
        let ruling = self.claims.as_ref().map(|claims| claims.without_counters());
        !matches!(ruling, Some(Ruling::Doubtful | Ruling::Stranger))
    }

    /// Ends the open evictions that `is_over` picks, as they stand.
    pub(super) fn close(&mut self, stream: &Stream, is_over: impl Fn(&Track, &Eviction) -> bool) {
        let (horizon, mut stalls) = (self.horizon(stream, stream.now), Vec::new());
        for track in &mut self.tracks {
            let (over, open) = track.open.iter().partition(|eviction| is_over(track, eviction));
            track.open = open;
            for eviction in over {
                let (stall, possible_until) = Eviction::unrestored(&eviction, track.gpu, &horizon);
                self.held.add_doubt(stall.waited_until, possible_until);
                stalls.push(stall);
            }
        }
        self.drop_empty_tracks();
        self.add_together(&stalls);
    }

    /// Evictions that stayed open together are one stall.
    fn add_together(&mut self, stalls: &[Stall]) {
        for stall in stalls {
            let has_better = |other: &Stall| other.ending == stall.ending && !other.is_leftover();
            if !(stall.is_leftover() && stalls.iter().any(has_better)) {
                self.add(*stall);
            }
        }
    }

    /// The stall that holds the process up now, if the tracks that are up to date show one.
    pub(super) fn ongoing(
        &self,
        stream: &Stream,
        is_up_to_date: impl Fn(&Track) -> bool,
    ) -> Option<Stall> {
        let horizon = self.horizon(stream, stream.now);
        let stalls = self.tracks.iter().filter(|track| is_up_to_date(track)).flat_map(|track| {
            track.open.iter().map(move |eviction| eviction.unrestored(track.gpu, &horizon).0)
        });
        let mut stall = stalls.filter(|stall| stall.is_ongoing).reduce(unite)?;
        let woke = stream.sleeps.possible.last().map_or(stall.start, |sleep| sleep.end);
        stall.start = stall.start.max(woke);
        stall.waited_until = stall.waited_until.max(stall.start);
        stall.blame = stream.judge(self.id, &stall);
        self.is_surely_watched().then_some(stall)
    }

    /// Whether an eviction that was open during `stall` still is. Older ones are leftovers.
    pub(super) fn is_stopped_since(&self, stall: &Stall) -> bool {
        let is_part = |eviction: &Eviction| {
            !eviction.may_have_departed()
                && eviction.start <= stall.end
                && !eviction.is_dormant_before(stall.start)
        };
        self.exit.is_none() && self.open_evictions().any(is_part)
    }

    /// Gives out what is over by `time`.
    pub(super) fn release(&mut self, time: BootTime, stream: &Stream, sink: &mut dyn FnMut(Span)) {
        if let Some(since) = &mut self.doubt_since {
            let until = time.min(stream.now).max(*since);
            self.held.add_doubt(std::mem::replace(since, until), until);
        }
        let bounds = Bounds { process: self.id, exit: self.exit, sleeps: &stream.sleeps };
        self.held.release(time, &bounds, &mut |mut span| {
            if let Span::Stall(stall) = &mut span {
                stall.blame = stream.judge(bounds.process, stall);
            }
            sink(span);
        });
    }

    /// Stops waiting for counters to explain the stalls that ended by `time`.
    pub(super) fn stop_waiting(&mut self, time: BootTime) {
        while let Some(stall) = self.claims.as_mut().and_then(|claims| claims.waiting.pop(time)) {
            self.add(stall);
        }
    }

    /// Gives out everything, with the open evictions as they stand.
    pub(super) fn finish(mut self, stream: &Stream, sink: &mut dyn FnMut(Span)) {
        self.stop_waiting(BootTime::MAX);
        self.close(stream, |_, _| true);
        self.release(BootTime::MAX, stream, sink);
    }

    /// Ends the evictions on a GPU if another run has begun to write to the same runtime log.
    pub(super) fn close_other_run(&mut self, gpu: Option<Location>, run: u64, stream: &Stream) {
        if let Some(old) = self.tracks.iter().find(|track| track.gpu == gpu && track.run != run) {
            let gone = Departure { noticed: old.last_line, last_seen: old.last_line };
            let exit = self.exit.replace(gone);
            self.close(stream, |track, _| track.gpu == gpu);
            self.exit = exit;
        }
    }
}
