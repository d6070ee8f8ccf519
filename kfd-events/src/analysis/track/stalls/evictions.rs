//! The one definition of stall time: what an eviction amounts to, restored or not.
//!
//! Time is *certain* when the queues were provably stopped, and *possible* when that cannot be
//! ruled out.
//!
//! | Situation | Certain | Possible |
//! |---|---|---|
//! | An eviction and its restore | All of it | The same |
//! | An SVM, TTM or suspend eviction stays open | Until the end, or until the process was last seen before its exit or `exec` | Until the end, or until that was noticed |
//! | But an SVM eviction with no retry, at most 5 s before an exit or `exec` | None | Until that was noticed |
//! | And a TTM eviction of unknown cause at most 5 s before an exit or `exec`, on a driver where closing the render node can raise one, unless the process was seen alive 100 ms after it | None | Until that was noticed, or none if a probe saw the process raise it |
//! | A userptr eviction with no retry, at most 5 s before an exit or `exec`, unless the process was seen alive 100 ms after it | None: every normal exit leaves one | None |
//! | An eviction that is open when a reset or a suspend evicts the process again | Until the restore that follows, or as any open suspend eviction | The same |
//! | Any other open userptr eviction | Up to its last retry | Until the exit, the `exec` or the end |
//! | A second userptr eviction with no restore between | The first up to its last retry, then the second | The gap too, unless an exit or `exec` was seen |
//! | An open eviction in bare lines or a runtime log | Up to its last retry | No bound |
//! | A VM fault, which stops the process for good and raises no eviction | Until the end, or until the process was last seen | Until the end, or until its exit or `exec` was noticed |
//! | Loss among evictions and restores | Up to the last line before it, and later whole stalls | For every process, until its `evicted_ms` grows, it executes or it exits |
//! | A restore with no eviction | None | Back to the start, or to the loss that may have hidden it |
//! | A restored suspend eviction, with a reset from 15 s before it to 1 s after | All of it | The same |
//! | The same with no reset, and the watcher was silent for 2 s | None: the host slept | None, or all of it if resets were lost or not collected |
//! | Any other restored suspend eviction | None | All of it |
//!
//! - No later line ends the doubt after a loss, because a lost TTM or suspend eviction stays open in silence.
//! - Sleep is cut out of every stall that spans it.
//! - The watcher's own evictions are left out, and so is a reset's eviction of any process that has no queue.
//! - The driver's counters only make up for missing lines, and are never added to them. They are left out when a
//!   filter drops a GPU, since they do not say where they grew.

use std::collections::BTreeSet;

use crate::analysis::track::causes::blame::Blame;
use crate::analysis::track::causes::ttm::TtmEvidence;
use crate::analysis::track::processes::id::ProcessId;
use crate::analysis::track::processes::record::ExitInterval;
use crate::analysis::track::span::{Ending, Stall};
use crate::event::cause::Cause;
use crate::event::codes::EvictionTrigger;
use crate::event::process::OUTLIVES_AN_EXIT_NS;
use crate::event::segment::OpenEviction;
use crate::event::units::{BootTime, GpuId, Location, SECOND_NS};

/// The driver retries every few milliseconds, but one attempt can block for seconds.
const RETRY_PATIENCE_NS: u64 = 5 * SECOND_NS;
/// A process that tears down its GPU state is gone within this long.
const LONGEST_EXIT_NS: u64 = 5 * SECOND_NS;
/// The driver resets a GPU within about this long of a hang.
const HANG_TIMEOUT_NS: u64 = 15 * SECOND_NS;
/// A reset is timed when its line is read, so it compares only roughly with stamps.
const RESET_SLACK_NS: u64 = SECOND_NS;
const MAX_RESETS: usize = 1024;
/// Real evictions nest a few deep. Deeper ones are counted, but their times are not kept.
const MAX_DEPTH: usize = 32;

/// The resets in a stream, each with its GPU if that is known.
#[derive(Debug, Clone, Default)]
pub(super) struct Resets(BTreeSet<(BootTime, Option<GpuId>)>);

impl Resets {
    pub(super) fn add(&mut self, time: BootTime, gpu: Option<GpuId>) {
        self.0.insert((time, gpu));
        if self.0.len() > MAX_RESETS {
            self.0.pop_first();
        }
    }

    fn first_after(&self, time: BootTime, gpu: Option<GpuId>) -> Option<BootTime> {
        let touches = |reset: Option<GpuId>| reset.is_none() || gpu.is_none() || reset == gpu;
        self.0.range((time, None)..).find(|reset| touches(reset.1)).map(|reset| reset.0)
    }

    /// Whether any GPU was reset around this stall. A reset evicts processes on other GPUs too.
    pub(super) fn is_near(&self, stall: &Stall) -> bool {
        let earliest = stall.start.minus(HANG_TIMEOUT_NS);
        self.first_after(earliest, None)
            .is_some_and(|reset| reset <= stall.end.plus(RESET_SLACK_NS))
    }
}

/// What is known when an eviction that has no restore must be judged.
#[derive(Debug, Clone, Copy)]
pub(super) struct CloseContext<'a> {
    pub(super) process: ProcessId,
    pub(super) exit: Option<ExitInterval>,
    pub(super) now: BootTime,
    /// Until when a restore would have been seen, had there been one.
    pub(super) watched_until: BootTime,
    pub(super) resets: &'a Resets,
    pub(super) ttm: &'a TtmEvidence,
}

/// An eviction that has not been undone.
#[derive(Debug, Clone, Copy)]
pub(super) struct Eviction {
    pub(super) start: BootTime,
    /// `None` if only a retry has shown that it is there, or for a VM fault.
    pub(super) trigger: Option<EvictionTrigger>,
    pub(super) blame: Blame,
    retries: u64,
    /// The retries of evictions that came and went inside this one.
    inner_retries: u64,
    last_retry: Option<BootTime>,
    /// A restore names no trigger, so after one the eviction that is left may be another kind.
    has_seen_restore: bool,
    /// Its process was seen alive well after it, so no exit raised it.
    was_outlived: bool,
    /// The state that this belongs to was dropped, unless `may_remain`.
    exit_interval: Option<ExitInterval>,
    /// The departure may have been that of another address space.
    may_remain: bool,
    /// The driver was suspended while this was open, as it is for a reset.
    spans_suspend: bool,
    /// It is a VM fault that may be another process's.
    is_unowned: bool,
}

impl Eviction {
    pub(super) fn new(start: BootTime, trigger: Option<EvictionTrigger>) -> Self {
        Self {
            start,
            trigger,
            blame: Blame::from_trigger(trigger),
            retries: 0,
            inner_retries: 0,
            last_retry: None,
            has_seen_restore: false,
            was_outlived: false,
            exit_interval: None,
            may_remain: false,
            spans_suspend: false,
            is_unowned: false,
        }
    }

    pub(super) fn for_vm_fault(start: BootTime, has_owner: bool) -> Self {
        Self {
            blame: Blame::inferred(Cause::VmFault),
            is_unowned: !has_owner,
            ..Self::new(start, None)
        }
    }

    pub(super) fn is_vm_fault(&self) -> bool {
        self.blame.cause == Cause::VmFault
    }

    /// Whether only retries would prove that it holds the process up.
    fn needs_retries(&self) -> bool {
        match self.trigger {
            None => !self.is_vm_fault() || self.is_unowned,
            trigger => trigger == Some(EvictionTrigger::Userptr),
        }
    }

    pub(super) fn inherited(open: &OpenEviction, start: BootTime) -> Self {
        let exit_interval =
            open.may_have_left.map(|(last_seen, noticed)| ExitInterval { noticed, last_seen });
        Self {
            retries: open.retries,
            last_retry: open.last_retry,
            has_seen_restore: open.has_seen_restore,
            was_outlived: open.was_outlived,
            exit_interval,
            may_remain: exit_interval.is_some(),
            ..if open.is_vm_fault {
                Self::for_vm_fault(start, true)
            } else {
                Self::new(start, open.trigger)
            }
        }
    }

    pub(super) fn to_inherit(self, process: ProcessId, gpu: Option<GpuId>) -> OpenEviction {
        OpenEviction {
            pid: process.pid(),
            namespace_pid: process.shared_number(),
            gpu,
            trigger: self.trigger,
            is_vm_fault: self.is_vm_fault() && !self.is_unowned,
            retries: self.retries + self.inner_retries,
            last_retry: self.last_retry,
            has_seen_restore: self.has_seen_restore,
            was_outlived: self.was_outlived,
            may_have_left: self.exit_interval.map(|gone| (gone.last_seen, gone.noticed)),
        }
    }

    /// Notes that an address space went which this belongs to, or `may_remain` without.
    pub(super) fn mark_detached(&mut self, exit_interval: ExitInterval, may_remain: bool) {
        if self.exit_interval.is_none() && self.last_sign() <= exit_interval.noticed {
            // One from after the last sighting may be the new program's.
            self.may_remain = may_remain || self.start > exit_interval.last_seen;
            self.exit_interval = Some(exit_interval);
        }
    }

    pub(super) fn on_sign_of_life(&mut self, time: BootTime) {
        self.was_outlived |=
            self.exit_interval.is_none() && self.start.plus(OUTLIVES_AN_EXIT_NS) <= time;
    }

    pub(super) fn exit_interval(&self) -> Option<ExitInterval> {
        self.exit_interval.filter(|_| !self.may_remain)
    }

    pub(super) fn may_be_detached(&self) -> bool {
        self.exit_interval.is_some()
    }

    /// Whether this is an eviction that only retries would prove, with none since `time`.
    pub(super) fn is_dormant_before(&self, time: BootTime) -> bool {
        self.needs_retries() && self.last_sign() < time
    }

    fn last_sign(&self) -> BootTime {
        self.last_retry.map_or(self.start, |retry| retry.max(self.start))
    }

    fn stall(&self, process: ProcessId, end: BootTime, ending: Ending, certain: BootTime) -> Stall {
        let end = end.max(self.start);
        Stall {
            pid: process.pid(),
            namespace_pid: process.shared_number(),
            start: self.start,
            end,
            trigger: self.trigger,
            retries: self.retries,
            ending,
            certain_until: certain.clamp(self.start, end),
            blame: self.blame,
            process,
            is_ongoing: false,
            is_retried: false,
            reset: None,
        }
    }

    /// An eviction and its restore are certain from end to end.
    pub(super) fn restored(&self, process: ProcessId, time: BootTime) -> Stall {
        let retries = self.retries + self.inner_retries;
        Stall { retries, ..self.stall(process, time, Ending::Restored, time) }
    }

    /// The stall if no restore comes, and until when it possibly lasted.
    pub(super) fn unrestored(
        &self,
        gpu: Option<Location>,
        close_context: &CloseContext,
    ) -> (Stall, BootTime) {
        use EvictionTrigger::{Suspend, Svm, Ttm, Userptr};
        let exit_interval = self.exit_interval.into_iter().chain(close_context.exit).min();
        let certain_end = self.exit_interval().into_iter().chain(close_context.exit).min();
        let end = exit_interval.map_or(close_context.now, |exit_interval| exit_interval.noticed);
        let is_teardown = self.last_retry.is_none()
            && exit_interval.is_some()
            && end.nanos_since(self.start) <= LONGEST_EXIT_NS;
        let alive_until =
            exit_interval.map_or(close_context.now, |exit_interval| exit_interval.last_seen);

        let reset = close_context.resets.first_after(self.start, gpu.and_then(Location::gpu));
        let reset = reset.filter(|&reset| {
            reset <= end
                && !self.is_vm_fault()
                && reset.nanos_since(self.last_sign()) <= HANG_TIMEOUT_NS
                && self.last_sign() <= reset.plus(RESET_SLACK_NS)
        });
        // The driver evicted the process again for the reset, so it had not left. A restore that came
        // since has undone only one of the two evictions.
        let is_held_by_reset = reset.is_some() && self.spans_suspend;
        let is_silent_kind = is_held_by_reset || !self.needs_retries();
        // A process can evict itself when it closes its render node on the way out.
        let may_be_from_closing = is_teardown
            && !self.was_outlived
            && !is_held_by_reset
            && close_context.ttm.may_be_own_close(&self.blame, self.start, alive_until);

        let certain = match self.trigger {
            // An exit or an `exec` that nobody saw leaves one of these, so only a retry proves it.
            _ if !is_silent_kind => self.last_sign(),
            // Freeing a queue's buffer on the way out leaves one of these.
            Some(Svm) if is_teardown && !is_held_by_reset => self.start,
            Some(Ttm) if may_be_from_closing => self.start,
            // A failing TTM restore is retried in silence, and nothing restores after a reset or a fault.
            _ => alive_until.min(close_context.watched_until).max(self.last_sign()),
        };
        let possible = match self.trigger {
            Some(Userptr)
                if is_teardown
                    && !self.was_outlived
                    && !self.has_seen_restore
                    && !is_held_by_reset =>
            {
                self.start
            }
            Some(Ttm) if may_be_from_closing && self.blame.is_own && !self.has_seen_restore => {
                self.start
            }
            _ => certain_end.map_or(close_context.now, |exit_interval| exit_interval.noticed),
        };

        let ending = match exit_interval {
            _ if self.trigger == Some(Suspend) || reset.is_some() => Ending::Reset,
            Some(_) => Ending::Exit,
            None => Ending::Open,
        };
        let mut stall = Stall { reset, ..self.stall(close_context.process, end, ending, certain) };
        if is_held_by_reset {
            stall.blame = Blame::inferred(Cause::Suspend);
        }
        if stall.certain_until == stall.end {
            stall.retries += self.inner_retries;
        }
        if exit_interval.is_none() {
            stall.is_retried =
                self.last_retry.is_some_and(|retry| end.nanos_since(retry) <= RETRY_PATIENCE_NS);
            stall.is_ongoing = stall.is_retried || (is_silent_kind && certain >= end);
        }
        (stall, possible)
    }
}

/// One process's open evictions on one GPU. Its queues run again only when all have been undone.
#[derive(Debug, Clone)]
pub(super) struct GpuEvictions {
    pub(super) gpu: Option<Location>,
    /// The oldest first. A restore is taken to undo the newest, which never overstates a stall.
    pub(super) open: Vec<Eviction>,
    beyond_depth: u64,
    pub(super) last_line: BootTime,
    /// Which run of a shared runtime log it belongs to.
    pub(super) run: u64,
}

impl GpuEvictions {
    pub(super) fn new(gpu: Option<Location>, time: BootTime, run: u64) -> Self {
        Self { gpu, open: Vec::with_capacity(1), beyond_depth: 0, last_line: time, run }
    }

    pub(super) fn evict(&mut self, eviction: Eviction) {
        match self.open.len() < MAX_DEPTH {
            true => self.open.push(eviction),
            false => self.beyond_depth += 1,
        }
    }

    /// Notes that the driver was suspended at `time`, for a reset or for the host's sleep.
    pub(super) fn suspend(&mut self, time: BootTime, resets: &Resets) {
        let earliest = time.minus(HANG_TIMEOUT_NS);
        let is_for_sleep = resets.first_after(earliest, None).is_none();
        for eviction in self
            .open
            .iter_mut()
            .filter(|open| open.exit_interval.is_none() && earliest <= open.last_sign())
        {
            eviction.spans_suspend = true;
            // Before the host sleeps, the driver empties VRAM.
            if is_for_sleep
                && eviction.trigger == Some(EvictionTrigger::Ttm)
                && eviction.blame.is_unexplained()
            {
                eviction.blame = Blame::inferred(Cause::Suspend);
            }
        }
    }

    /// An address space has one userptr eviction at most. So a second at `time` shows that the
    /// first, which this returns, was left behind by an `exec` or an exit.
    pub(super) fn take_orphan(&mut self, time: BootTime) -> Option<Eviction> {
        let is_orphan = |eviction: &Eviction| {
            eviction.trigger == Some(EvictionTrigger::Userptr)
                && !eviction.has_seen_restore
                && !eviction.spans_suspend
        };
        let mut orphan = self.open.remove(self.open.iter().position(is_orphan)?);
        if orphan.exit_interval.is_none() {
            let unseen = ExitInterval { noticed: time, last_seen: orphan.start };
            self.open.iter_mut().for_each(|eviction| eviction.mark_detached(unseen, true));
            // Since nobody saw it go, it may have held the process up until now.
            (orphan.exit_interval, orphan.has_seen_restore) = (Some(unseen), true);
        }
        orphan.may_remain = false;
        Some(orphan)
    }

    pub(super) fn retry(&mut self, time: BootTime) {
        if let Some(newest) = self.open.last_mut() {
            (newest.retries, newest.last_retry) = (newest.retries + 1, Some(time));
            newest.exit_interval.take_if(|exit_interval| exit_interval.noticed < time);
        }
    }

    /// The eviction that a restore at `time` undoes, if its start was kept.
    pub(super) fn restore(&mut self, time: BootTime) -> Option<Eviction> {
        if self.beyond_depth > 0 {
            self.beyond_depth -= 1;
            return None;
        }
        let undone = self.open.pop()?;
        for left in &mut self.open {
            left.has_seen_restore |= left.exit_interval.is_none_or(|gone| time <= gone.noticed);
        }
        if let Some(outer) = self.open.last_mut() {
            outer.inner_retries += undone.retries + undone.inner_retries;
        }
        Some(undone)
    }
}
