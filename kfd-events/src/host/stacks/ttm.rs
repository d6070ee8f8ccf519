//! What led to a TTM eviction.
//!
//! A worker raises that eviction, so its own stack tells nothing. The cause is in what other tasks
//! did just before: they closed a render node, or pushed buffers out of the GPU's memory.

use std::collections::{HashMap, VecDeque};

use crate::event::cause::{Cause, Culprit};
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid, SECOND_NS};

const MAX_ACTIONS: usize = 1024;
/// The driver evicts a process some 10 ms after the action, or later on a busy host.
const LONGEST_DELAY_NS: u64 = SECOND_NS;
/// One allocation can push out thousands of buffers. Repeats within this time are kept as one.
const REPEAT_NS: u64 = 10_000_000;

#[derive(Debug, Default)]
pub(super) struct TtmActions {
    /// Each names no evicted process yet.
    actions: VecDeque<(BootTime, Culprit)>,
    /// The action of each thread that has chosen a buffer to push out, and has not moved it yet.
    awaiting_move: HashMap<u32, Culprit>,
    /// Actions up to this time may be missing.
    lost_until: Option<BootTime>,
}

impl TtmActions {
    pub(super) fn add(&mut self, time: BootTime, action: Culprit) {
        let is_repeat = |(last_time, last): &(BootTime, Culprit)| {
            *last == action && time.nanos_since(*last_time) < REPEAT_NS
        };
        if self.actions.back().is_some_and(is_repeat) {
            return;
        }
        if self.actions.len() >= MAX_ACTIONS {
            self.lost_until = self.lost_until.max(self.actions.pop_front().map(|oldest| oldest.0));
        }
        self.actions.push_back((time, action));
    }

    /// The thread must find host memory for the whole buffer before it moves it, which can take seconds.
    pub(super) fn expect_move(&mut self, thread: u32, action: Culprit) {
        if self.awaiting_move.len() >= MAX_ACTIONS {
            self.awaiting_move.clear();
        }
        self.awaiting_move.insert(thread, action);
    }

    /// The move is what stops the buffer's owner, so the thread's action counts again from now.
    pub(super) fn add_move(&mut self, time: BootTime, thread: u32) {
        if let Some(action) = self.awaiting_move.remove(&thread) {
            self.add(time, action);
        }
    }

    pub(super) fn lose_until(&mut self, time: BootTime) {
        self.awaiting_move.clear();
        self.lost_until = Some(time);
    }

    /// The cause of the eviction of `pid` at `time`, if all recent actions point to the same one.
    /// It names a task only if one program did them all.
    pub(super) fn culprit(&self, time: BootTime, pid: Option<Pid>) -> Option<Culprit> {
        let is_recent = |then: BootTime| time.nanos_since(then) <= LONGEST_DELAY_NS;
        let actions = self.actions.iter().filter(|(then, _)| *then <= time && is_recent(*then));
        let recent: Vec<&Culprit> = actions.map(|(_, action)| action).collect();
        let last = *recent.last().filter(|_| !self.lost_until.is_some_and(is_recent))?;
        if recent.iter().any(|action| action.cause != last.cause) {
            return None;
        }
        let mut culprit = Culprit { pid, ..last.clone() };
        // A process that closes a copy of its own render node stops itself in the same way.
        if culprit.cause == Cause::ChildProcess && culprit.by_pid == pid {
            culprit.cause = Cause::Unknown;
        }
        if recent.iter().any(|action| action.by != last.by) {
            (culprit.by, culprit.by_pid) = (Text::new(""), None);
        }
        Some(culprit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(tenths: u64) -> BootTime {
        BootTime::from_nanos(tenths * SECOND_NS / 10)
    }

    fn action(cause: Cause, by: &str) -> Culprit {
        Culprit { pid: None, cause, by: Text::new(by), by_pid: Pid::new(7), frames: Vec::new() }
    }

    #[test]
    fn a_slow_eviction_counts_from_its_own_threads_move() {
        let mut actions = TtmActions::default();
        actions.expect_move(7, action(Cause::VramPressure, "desktop"));
        for (tenths, thread) in [(20, 8), (40, 7), (60, 7)] {
            actions.add_move(at(tenths), thread);
        }
        let found = [21, 41, 61].map(|tenths| actions.culprit(at(tenths), Pid::new(42)).is_some());
        assert_eq!(found, [false, true, false]);
    }

    #[test]
    fn a_cause_and_a_task_are_named_only_if_no_other_acted_just_before() {
        let mut actions = TtmActions::default();
        for (tenths, cause, by) in [
            (0, Cause::VramPressure, "desktop"),
            (5, Cause::VramPressure, "game"),
            (13, Cause::ChildProcess, "sh"),
        ] {
            actions.add(at(tenths), action(cause, by));
        }
        let found = [1, 6, 12, 14, 16, 24].map(|tenths| {
            let culprit = actions.culprit(at(tenths), Pid::new(42));
            culprit.map_or("-".into(), |culprit| format!("{} {}", culprit.cause.name(), culprit.by))
        });
        let expected = [
            "vram_pressure desktop",
            "vram_pressure ",
            "vram_pressure game",
            "-",
            "child_process sh",
            "-",
        ];
        assert_eq!(found, expected);
    }
}
