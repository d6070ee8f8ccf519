//! Finds the callers in a job that has stopped itself.
//!
//! The probe copies the thread's registers and the top of its stack. A thread here unwinds that copy,
//! keeps the names and drops the rest. It is not the session's thread, because the job's mappings and
//! files can keep a reader waiting.

pub(super) mod capture;
mod frames;
mod module;
mod unwind;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};

use super::calls::{Calls, Inside};
use super::program::StackSample;
use crate::event::cause::{Callers, Cause, Culprit};
use crate::event::note::{Fact, Note};
use crate::event::units::BootTime;
use crate::sys::namespaces::has_host_pids;
use crate::sys::threads::spawn;
use capture::{Capture, Captures, INTERVAL_NS};
use frames::Symbolizer;

const MAX_WAITING: usize = 64;
/// At its end, a stream waits this long for the stacks that are being unwound.
const LAST_WAIT: Duration = Duration::from_millis(500);

/// The stamp of an eviction, its note without the frames, and the stack to find those in.
type Request = (BootTime, Callers, Capture);

#[derive(Debug)]
pub(super) struct UserStacks {
    pub(super) captures: Captures,
    /// The copies whose evictions have not been read yet, the oldest first.
    unclaimed: VecDeque<Capture>,
    requests: Sender<Request>,
    notes: Receiver<Note>,
}

impl UserStacks {
    pub(super) fn start() -> Option<Self> {
        // The probe gives the host's pids, and the mappings are looked up by those.
        let captures = has_host_pids().then(Captures::new)??;
        let (requests, waiting) = crossbeam_channel::bounded::<Request>(MAX_WAITING);
        let (answers, notes) = crossbeam_channel::bounded(MAX_WAITING);
        let work = move || {
            let mut symbolizer = Symbolizer::default();
            for (time, callers, capture) in waiting {
                let frames = symbolizer.frames(callers.pid, &capture);
                if !frames.is_empty() {
                    let _ = answers.send(Note {
                        time,
                        fact: Fact::Callers(Callers { frames, ..callers }.into()),
                    });
                }
            }
        };
        spawn("kfd-unwind", work).ok()?;
        Some(Self { captures, unclaimed: VecDeque::new(), requests, notes })
    }

    /// Call it for each entry to the probe, whose copy is in the kernel's queue by then.
    pub(super) fn read_captures(&mut self, entered: BootTime) {
        while self.unclaimed.back().is_none_or(|last| last.time() < entered)
            && let Some(capture) = self.captures.pop()
        {
            if self.unclaimed.len() >= MAX_WAITING {
                self.unclaimed.pop_front();
            }
            self.unclaimed.push_back(capture);
        }
    }

    pub(super) fn on_eviction(
        &mut self,
        time: BootTime,
        culprit: &Culprit,
        sample: &StackSample,
        calls: &Calls,
    ) {
        let is_its_doing = culprit.cause.is_a_call() || culprit.cause == Cause::Migration;
        let Some(pid) = culprit.pid.filter(|_| is_its_doing && culprit.pid == culprit.by_pid)
        else {
            return;
        };
        // One eviction enters the probe once for each GPU, and only the first entry makes a copy.
        let is_its = |capture: &Capture| {
            capture.thread() == sample.thread
                && (capture.time()..capture.time().plus(INTERVAL_NS)).contains(&sample.time)
                && matches!(calls.at(capture.time()), Inside::One(first) if first.stack == sample.stack)
        };
        if let Some(capture) =
            self.unclaimed.iter().position(is_its).and_then(|at| self.unclaimed.remove(at))
        {
            let callers = Callers {
                pid,
                cause: culprit.cause,
                thread: culprit.by.clone(),
                frames: Vec::new(),
            };
            // If the thread is behind, this eviction goes without callers.
            let _ = self.requests.try_send((time, callers, capture));
        }
    }

    pub(super) fn notes(&self) -> impl Iterator<Item = Note> {
        self.notes.try_iter()
    }

    pub(super) fn finish(self) -> Vec<Note> {
        drop(self.requests);
        let deadline = Instant::now() + LAST_WAIT;
        std::iter::from_fn(|| self.notes.recv_deadline(deadline).ok()).collect()
    }
}
