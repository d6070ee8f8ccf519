//! What is known of one process's queues.

use super::evictions::{CloseContext, Eviction, GpuEvictions, Resets};
use super::owners::{Attribution, OwnerCandidates};
use super::pending::{Bounds, PendingStalls, Sleeps};
use super::union::unite;
use crate::analysis::track::causes::blame::Blame;
use crate::analysis::track::causes::ttm::TtmEvidence;
use crate::analysis::track::processes::id::ProcessId;
use crate::analysis::track::processes::record::ExitInterval;
use crate::analysis::track::span::{Ending, Span, Stall};
use crate::event::codes::EvictionTrigger;
use crate::event::segment::Unrecorded;
use crate::event::units::{BootTime, Location};

/// What holds for every process of a stream.
#[derive(Debug, Clone)]
pub(super) struct SharedState {
    /// The latest time in it.
    pub(super) now: BootTime,
    pub(super) resets: Resets,
    pub(super) sleeps: Sleeps,
    pub(super) shows_restores: bool,
    pub(super) ttm: TtmEvidence,
}

impl SharedState {
    /// The verdict on a stall, by all the evidence so far.
    fn judge(&self, stall: &Stall) -> Blame {
        match stall.trigger {
            Some(EvictionTrigger::Ttm) => {
                self.ttm.judge(&stall.blame, stall.start, stall.certain_until)
            }
            _ => stall.blame,
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct ProcessStalls {
    id: ProcessId,
    pub(super) gpus: Vec<GpuEvictions>,
    /// The evictions that found it without a queue. They stop nothing until it makes one.
    pub(super) idle_evictions: Vec<(Option<Location>, BootTime)>,
    pub(super) pending: PendingStalls,
    pub(super) exit: Option<ExitInterval>,
    last_detached: Option<ExitInterval>,
    /// Since when a lost eviction may be holding the process up.
    pub(super) possible_since: Option<BootTime>,
    /// The end of the last gap, which a proof that the queues ran has to follow.
    last_gap_end: BootTime,
    /// The queues were not stopped at some time just before this, or did not exist yet.
    pub(super) last_running: Option<BootTime>,
    pub(super) last_seen: BootTime,
    /// For a number that several processes have.
    pub(super) owners: Option<Box<OwnerCandidates>>,
}

impl ProcessStalls {
    pub(super) fn new(id: ProcessId, time: BootTime) -> Self {
        Self {
            id,
            gpus: Vec::new(),
            idle_evictions: Vec::new(),
            pending: PendingStalls::default(),
            exit: None,
            last_detached: None,
            possible_since: None,
            last_gap_end: BootTime::BOOT,
            last_running: None,
            last_seen: time,
            owners: id.shared_number().map(|_| Box::default()),
        }
    }

    fn close_context<'a>(
        &self,
        shared: &'a SharedState,
        watched_until: BootTime,
    ) -> CloseContext<'a> {
        let sees_exits = self.owners.as_ref().is_none_or(|owners| owners.knows_all());
        CloseContext {
            process: self.id,
            exit: self.exit,
            now: shared.now,
            watched_until: match shared.shows_restores && sees_exits {
                true => watched_until,
                false => BootTime::BOOT,
            },
            resets: &shared.resets,
            ttm: &shared.ttm,
        }
    }

    pub(super) fn has_evictions_on(&self, gpu: Option<Location>) -> bool {
        self.gpus.iter().any(|evictions| evictions.gpu == gpu)
    }

    /// The evictions on a GPU, which the caller must not leave empty.
    pub(super) fn evictions_on(
        &mut self,
        gpu: Option<Location>,
        time: BootTime,
        run: u64,
    ) -> &mut GpuEvictions {
        let index =
            self.gpus.iter().position(|evictions| evictions.gpu == gpu).unwrap_or_else(|| {
                self.gpus.reserve_exact(1);
                self.gpus.push(GpuEvictions::new(gpu, time, run));
                self.gpus.len() - 1
            });
        self.gpus[index].last_line = time;
        &mut self.gpus[index]
    }

    /// It has made a queue, which the evictions that are still open keep from running.
    pub(super) fn create_queue(&mut self, time: BootTime) {
        for (gpu, evicted) in std::mem::take(&mut self.idle_evictions) {
            self.pending.add_possible(evicted, time);
            self.evictions_on(gpu, time, 0)
                .evict(Eviction::new(time, Some(EvictionTrigger::Suspend)));
        }
    }

    /// The start, trigger and blame of each open eviction, and of each held stall that began after `since`.
    pub(super) fn blames_since(
        &mut self,
        since: BootTime,
    ) -> impl Iterator<Item = (BootTime, Option<EvictionTrigger>, &mut Blame)> {
        let open = self.gpus.iter_mut().flat_map(|evictions| &mut evictions.open);
        let closed =
            self.pending.stalls.latest_first().take_while(move |stall| since < stall.start);
        let open = open.map(|eviction| (eviction.start, eviction.trigger, &mut eviction.blame));
        open.chain(closed.map(|stall| (stall.start, stall.trigger, &mut stall.blame)))
            .filter(move |(start, ..)| since < *start)
    }

    pub(super) fn drop_idle_gpus(&mut self) {
        self.gpus.retain(|evictions| !evictions.open.is_empty());
    }

    pub(super) fn open_evictions(&self) -> impl Iterator<Item = &Eviction> {
        self.gpus.iter().flat_map(|evictions| &evictions.open)
    }

    /// Whether an eviction that is open or lost may be holding the process up at `time`.
    pub(super) fn may_be_stopped(&self, time: BootTime) -> bool {
        let is_leftover = |one: &Eviction| one.may_be_detached() && one.is_dormant_before(time);
        self.exit.is_none()
            && (self.possible_since.is_some() || !self.open_evictions().all(is_leftover))
    }

    /// An eviction can be read after the note that its address space is gone.
    pub(super) fn with_last_detach(&self, mut eviction: Eviction) -> Eviction {
        if let Some(exit_interval) = self.last_detached {
            eviction.mark_detached(exit_interval, self.owners.is_some());
        }
        eviction
    }

    /// The driver dropped an address space: this process's, or that of another with the same pid.
    pub(super) fn detach(&mut self, exit_interval: ExitInterval) {
        let is_shared = self.owners.is_some();
        for eviction in self.gpus.iter_mut().flat_map(|evictions| &mut evictions.open) {
            eviction.mark_detached(exit_interval, is_shared);
        }
        self.idle_evictions.clear();
        self.last_detached = Some(exit_interval);
        self.ran_between(exit_interval.last_seen, exit_interval.noticed);
    }

    /// No eviction was open at some moment between two times, so the lines count again from there.
    pub(super) fn ran_between(&mut self, after: BootTime, before: BootTime) {
        if after >= self.last_gap_end
            && self.owners.is_none()
            && let Some(since) = self.possible_since.take()
        {
            self.pending.add_possible(since, before);
            self.last_running = Some(before);
        }
    }

    /// Lines may be missing between two times. A lost eviction can stay open without any sign.
    pub(super) fn mark_possible(&mut self, since: BootTime, until: BootTime) {
        self.possible_since = Some(self.possible_since.map_or(since, |earlier| earlier.min(since)));
        self.last_gap_end = self.last_gap_end.max(until);
    }

    /// Gives up a GPU's evictions, whose restores may be among the lines that were lost after `safe_until`.
    pub(super) fn interrupt(
        &mut self,
        evictions: &GpuEvictions,
        safe_until: BootTime,
        shared: &SharedState,
    ) {
        let cut = safe_until.max(evictions.last_line);
        // Under an ambiguous pid, the evicted process may have left, and the later lines be another's.
        let watched_until = if self.owners.is_some() { BootTime::BOOT } else { cut };
        // The exit and the resets are left out, because whether they have been read yet is chance.
        let (resets, close_context) =
            (&Resets::default(), self.close_context(shared, watched_until));
        let close_context = CloseContext { now: cut, exit: None, resets, ..close_context };
        let mut stalls = Vec::new();
        for eviction in &evictions.open {
            let (mut stall, possible_until) = eviction.unrestored(evictions.gpu, &close_context);
            let has_exited = self.exit.filter(|exit| exit.noticed <= cut);
            if has_exited.is_some() || eviction.exit_interval().is_some() {
                self.add_unrestored(
                    eviction,
                    evictions.gpu,
                    &CloseContext { exit: has_exited, ..close_context },
                );
                continue;
            }
            self.mark_possible(stall.start, possible_until);
            (stall.end, stall.ending) = (stall.certain_until, Ending::Interrupted);
            stalls.push(Stall { is_ongoing: false, is_retried: false, ..stall });
        }
        self.add_together(&stalls);
    }

    /// Gives up every eviction where a stretch with no record starts. That stretch is a possible stall.
    pub(super) fn skip_gap(&mut self, gap: &Unrecorded, shared: &SharedState) {
        if self.exit.is_some() {
            return;
        }
        let earlier = (self.possible_since.take(), self.last_gap_end);
        for evictions in std::mem::take(&mut self.gpus) {
            self.interrupt(&evictions, gap.since, shared);
        }
        self.pending
            .add_possible(self.possible_since.unwrap_or(gap.since).min(gap.since), gap.until);
        (self.possible_since, self.last_gap_end) = earlier;
    }

    /// Whether no eviction is open, and nothing here bears on one that is read later.
    pub(super) fn has_nothing_to_inherit(&self) -> bool {
        let is_idle =
            self.gpus.is_empty() && self.idle_evictions.is_empty() && self.last_detached.is_none();
        self.owners.is_none() && (is_idle || self.exit.is_some())
    }

    pub(super) fn add_orphan(
        &mut self,
        orphan: &Eviction,
        gpu: Option<Location>,
        shared: &SharedState,
    ) {
        let resets = &Resets::default();
        self.add_unrestored(
            orphan,
            gpu,
            &CloseContext { resets, ..self.close_context(shared, shared.now) },
        );
    }

    fn add_unrestored(
        &mut self,
        eviction: &Eviction,
        gpu: Option<Location>,
        close_context: &CloseContext,
    ) {
        let (stall, possible_until) = eviction.unrestored(gpu, close_context);
        self.pending.add_possible(stall.certain_until, possible_until);
        self.add(stall);
    }

    /// Holds a stall that no counter will say more about.
    pub(super) fn add(&mut self, stall: Stall) {
        match self.is_surely_watched() {
            true => self.pending.add_stall(Stall { process: self.id, ..stall }),
            false => self.pending.add_possible(stall.start, stall.certain_until),
        }
    }

    fn is_surely_watched(&self) -> bool {
        let attribution = self.owners.as_ref().map(|owners| owners.without_counters());
        !matches!(attribution, Some(Attribution::Uncertain | Attribution::Stranger))
    }

    /// Ends the open evictions that `is_over` picks, as they stand.
    pub(super) fn close(
        &mut self,
        shared: &SharedState,
        is_over: impl Fn(&GpuEvictions, &Eviction) -> bool,
    ) {
        let (close_context, mut stalls) = (self.close_context(shared, shared.now), Vec::new());
        for evictions in &mut self.gpus {
            let (over, open) =
                evictions.open.iter().partition(|eviction| is_over(evictions, eviction));
            evictions.open = open;
            for eviction in over {
                let (stall, possible_until) =
                    Eviction::unrestored(&eviction, evictions.gpu, &close_context);
                self.pending.add_possible(stall.certain_until, possible_until);
                stalls.push(stall);
            }
        }
        self.drop_idle_gpus();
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

    /// The stall that holds the process up now, if the GPUs that are up to date show one.
    pub(super) fn ongoing(
        &self,
        shared: &SharedState,
        is_up_to_date: impl Fn(&GpuEvictions) -> bool,
    ) -> Option<Stall> {
        let close_context = self.close_context(shared, shared.now);
        let stalls =
            self.gpus.iter().filter(|evictions| is_up_to_date(evictions)).flat_map(|evictions| {
                evictions
                    .open
                    .iter()
                    .map(move |eviction| eviction.unrestored(evictions.gpu, &close_context).0)
            });
        let mut stall = stalls.filter(|stall| stall.is_ongoing).reduce(unite)?;
        let woke = shared.sleeps.possible.last().map_or(stall.start, |sleep| sleep.end);
        stall.start = stall.start.max(woke);
        stall.certain_until = stall.certain_until.max(stall.start);
        stall.blame = shared.judge(&stall);
        self.is_surely_watched().then_some(stall)
    }

    /// Whether an eviction that was open during `stall` still is. Older ones are leftovers.
    pub(super) fn is_stopped_since(&self, stall: &Stall) -> bool {
        let is_part = |eviction: &Eviction| {
            !eviction.may_be_detached()
                && eviction.start <= stall.end
                && !eviction.is_dormant_before(stall.start)
        };
        self.exit.is_none() && self.open_evictions().any(is_part)
    }

    /// Gives out what is over by `time`.
    pub(super) fn release(
        &mut self,
        time: BootTime,
        shared: &SharedState,
        sink: &mut dyn FnMut(Span),
    ) {
        if let Some(since) = &mut self.possible_since {
            let until = time.min(shared.now).max(*since);
            self.pending.add_possible(std::mem::replace(since, until), until);
        }
        let bounds = Bounds { process: self.id, exit: self.exit, sleeps: &shared.sleeps };
        self.pending.release(time, &bounds, &mut |mut span| {
            if let Span::Stall(stall) = &mut span {
                stall.blame = shared.judge(stall);
            }
            sink(span);
        });
    }

    /// Stops waiting for counters to explain the stalls that ended by `time`.
    pub(super) fn stop_waiting(&mut self, time: BootTime) {
        while let Some(stall) = self.owners.as_mut().and_then(|owners| owners.waiting.pop(time)) {
            self.add(stall);
        }
    }

    /// Gives out everything, with the open evictions as they stand.
    pub(super) fn finish(mut self, shared: &SharedState, sink: &mut dyn FnMut(Span)) {
        self.stop_waiting(BootTime::MAX);
        self.close(shared, |_, _| true);
        self.release(BootTime::MAX, shared, sink);
    }

    /// Ends the evictions on a GPU if another run has begun to write to the same runtime log.
    pub(super) fn close_other_run(
        &mut self,
        gpu: Option<Location>,
        run: u64,
        shared: &SharedState,
    ) {
        if let Some(old) =
            self.gpus.iter().find(|evictions| evictions.gpu == gpu && evictions.run != run)
        {
            let gone = ExitInterval { noticed: old.last_line, last_seen: old.last_line };
            let exit = self.exit.replace(gone);
            self.close(shared, |evictions, _| evictions.gpu == gpu);
            self.exit = exit;
        }
    }
}
