//! Follows the processes that may have been stopped before the watch began. The driver tells only of
//! changes, so a process that stays stopped is as silent as one that runs.

use std::collections::BTreeMap;

use super::window::Window;
use crate::event::coverage::Processes;
use crate::event::note::{Fact, Note};
use crate::event::process::START_TICK_NS;
use crate::event::progress::WorkState;
use crate::event::units::{BootTime, Pid};
use crate::recording::header::Header;

const MAX_PROCESSES: usize = 16_384;

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    /// Only its age is known, as in the recordings of earlier releases. A restore is taken to show that it runs.
    Older,
    /// The watcher reads its counter. That grows only when it runs, while a restore can leave it stopped.
    Possible,
    RuledOut,
}

#[derive(Debug, Clone, PartialEq, Default)]
pub struct EarlierStalls {
    /// When the watch began, if it shows processes that it did not start.
    watch_began: Option<BootTime>,
    running: BTreeMap<Pid, State>,
    /// How many of those are in doubt.
    in_doubt: usize,
    /// The processes that left inside the window or after it, and never showed that they ran.
    left_in_doubt: Vec<Pid>,
}

impl EarlierStalls {
    pub(super) fn new(header: &Header) -> Self {
        let joins_later = header.coverage.processes == Processes::All
            || header.is_narrowed_from_all
            || (header.coverage.processes == Processes::Command && header.watcher.is_some());
        let began = header.segment.map(|segment| segment.run).or(header.started);
        Self { watch_began: began.filter(|_| joins_later), ..Self::default() }
    }

    fn set(&mut self, pid: Pid, state: Option<State>) {
        let is_in_doubt =
            |state: Option<State>| state.is_some_and(|state| state != State::RuledOut);
        let before = match state {
            Some(_) if self.running.len() >= MAX_PROCESSES && !self.running.contains_key(&pid) => {
                return;
            }
            Some(state) => self.running.insert(pid, state),
            None => self.running.remove(&pid),
        };
        self.in_doubt =
            self.in_doubt + usize::from(is_in_doubt(state)) - usize::from(is_in_doubt(before));
    }

    pub(super) fn on_note(
        &mut self,
        Note { time, fact }: &Note,
        watcher: Option<Pid>,
        window: Window,
    ) {
        match *fact {
            Fact::EarlierStallPossible(pid) => self.set(pid, Some(State::Possible)),
            Fact::NoEarlierStall(pid) | Fact::NoQueues(pid) => self.set(pid, Some(State::RuledOut)),
            Fact::Counters(counters) if counters.stalled_ns > 0 => self.on_running(counters.pid),
            Fact::Progress(ref progress)
                if progress.state == WorkState::Running || progress.is_on_run_list =>
            {
                self.on_running(progress.pid)
            }
            Fact::ProcessIdentity(ref identity) if Some(identity.pid) != watcher => {
                let times = identity.started.zip(self.watch_began);
                let is_older =
                    times.is_some_and(|(started, began)| started.plus(START_TICK_NS) <= began);
                if is_older && !self.running.contains_key(&identity.pid) {
                    self.set(identity.pid, Some(State::Older));
                }
            }
            Fact::ProcessExit(pid) | Fact::ProcessExec(pid) if self.running.contains_key(&pid) => {
                if self.is_in_doubt(pid)
                    && window.since < *time
                    && self.left_in_doubt.len() < MAX_PROCESSES
                {
                    self.left_in_doubt.push(pid);
                }
                self.set(pid, matches!(fact, Fact::ProcessExec(_)).then_some(State::RuledOut));
            }
            _ => {}
        }
    }

    /// Takes proof that a process's queues have run, or were made only after the watch began. Had an earlier
    /// stall ended by then, the stream would have its restore.
    pub(super) fn on_running(&mut self, pid: Pid) {
        if self.is_in_doubt(pid) {
            self.set(pid, Some(State::RuledOut));
        }
    }

    pub(super) fn on_restore(&mut self, pid: Pid) {
        if self.running.get(&pid) == Some(&State::Older) {
            self.on_running(pid);
        }
    }

    /// Whether a running process may have been stopped ever since the watch began.
    pub fn is_in_doubt(&self, pid: Pid) -> bool {
        self.in_doubt > 0 && self.running.get(&pid).is_some_and(|&state| state != State::RuledOut)
    }

    /// The processes that may have been stopped all through their part of the window.
    pub(crate) fn all_in_doubt(&self) -> impl Iterator<Item = Pid> {
        let running = self.running.keys().filter(|&&pid| self.is_in_doubt(pid));
        running.chain(&self.left_in_doubt).copied()
    }

    /// What a recorder's next segment has to say of a process.
    #[cfg(feature = "files")]
    pub(crate) fn to_fact(&self, pid: Pid) -> Option<Fact> {
        Some(match self.running.get(&pid)? {
            State::RuledOut => Fact::NoEarlierStall(pid),
            State::Older | State::Possible => Fact::EarlierStallPossible(pid),
        })
    }
}
