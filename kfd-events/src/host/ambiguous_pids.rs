//! Reports pids that exist in several namespaces, and reads the counters that may show which of those
//! processes was stopped.

use std::collections::HashMap;

use super::host_process::Notes;
use super::processes::HostProcesses;
use crate::event::note::{Fact, Note};
use crate::event::process::{AmbiguousPid, Candidate};
use crate::event::units::{BootTime, Pid, SECOND_NS};

/// For this long after a queue line, the counters are read at every look.
const EAGER_NS: u64 = SECOND_NS / 5;
/// For this long they are read once a second, so that a stall that they do not explain is attributed anyway.
const ACTIVE_NS: u64 = 4 * SECOND_NS;
const IDLE_NS: u64 = 60 * SECOND_NS;
const MAX_NUMBERS: usize = 4096;

#[derive(Debug)]
struct Sharer {
    pid: Pid,
    evicted_ms: Option<u64>,
    has_gone: bool,
}

#[derive(Debug)]
struct SharedNumber {
    sharers: Vec<Sharer>,
    has_unknown: bool,
    emitted_at: BootTime,
    last_queue_line: Option<BootTime>,
}

#[derive(Debug, Default)]
pub(super) struct AmbiguousPids(HashMap<Pid, SharedNumber>);

impl SharedNumber {
    fn is_active(&self, now: BootTime, for_ns: u64) -> bool {
        self.last_queue_line.is_some_and(|line| now <= line.plus(for_ns))
    }

    fn emit(&mut self, number: Pid, processes: &HostProcesses, notes: Notes) {
        let now = BootTime::now();
        // Growth from a time in which the lines were each process's own would match no stall.
        let is_continuous = now <= self.emitted_at.plus(ACTIVE_NS);
        let reads_counters = self.is_active(now, ACTIVE_NS);
        let describe = |sharer: &mut Sharer| {
            let known = processes.known.get(&sharer.pid);
            let gone = known.is_none_or(|known| known.has_left());
            let totals = (reads_counters && !gone).then(|| processes.totals(sharer.pid)).flatten();
            let before =
                std::mem::replace(&mut sharer.evicted_ms, totals.map(|totals| totals.evicted_ms));
            let growth = before
                .filter(|_| is_continuous)
                .and_then(|before| sharer.evicted_ms?.checked_sub(before));
            sharer.has_gone = gone;
            Candidate {
                pid: sharer.pid,
                watched: known.is_some_and(|known| known.is_watched),
                gone,
                stalled_ns: growth.map(|milliseconds| milliseconds.saturating_mul(1_000_000)),
            }
        };
        let candidates =
            self.sharers.iter_mut().filter(|sharer| !sharer.has_gone).map(describe).collect();
        let ambiguous =
            AmbiguousPid { namespace_pid: number, candidates, has_unknown: self.has_unknown };
        self.emitted_at = BootTime::now();
        notes(Note { time: self.emitted_at, fact: Fact::AmbiguousPid(ambiguous) });
    }
}

impl AmbiguousPids {
    /// Notes a line that is one of these processes', and tells of them if they are new.
    pub(super) fn on_line(
        &mut self,
        number: Pid,
        (candidates, has_unknown): (&[Pid], bool),
        (time, is_queue_line): (BootTime, bool),
        processes: &HostProcesses,
        notes: Notes,
    ) {
        if self.0.len() >= MAX_NUMBERS {
            self.0.retain(|_, shared| shared.sharers.iter().any(|sharer| !sharer.has_gone));
        }
        let new = || SharedNumber {
            sharers: Vec::new(),
            has_unknown,
            emitted_at: BootTime::BOOT,
            last_queue_line: None,
        };
        let shared = self.0.entry(number).or_insert_with(new);
        let is_another_exit = candidates.is_empty() && !has_unknown && time > shared.emitted_at;
        let mut is_news = is_another_exit
            || shared.emitted_at == BootTime::BOOT
            || has_unknown != shared.has_unknown;
        for &pid in candidates {
            let is_back = |sharer: &Sharer| {
                sharer.has_gone && processes.known.get(&pid).is_some_and(|known| !known.has_left())
            };
            shared.sharers.retain(|sharer| sharer.pid != pid || !is_back(sharer));
            if shared.sharers.iter().all(|sharer| sharer.pid != pid) {
                shared.sharers.push(Sharer { pid, evicted_ms: None, has_gone: false });
                is_news = true;
            }
        }
        shared.has_unknown = has_unknown;
        if is_queue_line {
            // The counters need a reading from before the stall's end.
            is_news |= !candidates.is_empty() && !shared.is_active(time, ACTIVE_NS);
            shared.last_queue_line = Some(time);
        }
        if is_news {
            shared.emit(number, processes, notes);
        }
    }

    pub(super) fn wants_a_look(&self, now: BootTime) -> bool {
        self.0.values().any(|shared| !shared.sharers.is_empty() && shared.is_active(now, EAGER_NS))
    }

    /// Tells of the candidates that have gone and, if `reads_counters`, of the others' counters.
    pub(super) fn review(&mut self, reads_counters: bool, processes: &HostProcesses, notes: Notes) {
        let now = BootTime::now();
        self.0.retain(|&number, shared| {
            let present = || shared.sharers.iter().filter(|sharer| !sharer.has_gone);
            let has_just_gone = |sharer: &Sharer| {
                processes.known.get(&sharer.pid).is_none_or(|known| known.has_left())
            };
            let is_due = reads_counters && shared.is_active(now, ACTIVE_NS);
            if present().any(|sharer| is_due || has_just_gone(sharer)) {
                shared.emit(number, processes, notes);
            }
            shared
                .sharers
                .retain(|sharer| !sharer.has_gone || processes.known.contains_key(&sharer.pid));
            !shared.sharers.is_empty() || now <= shared.emitted_at.plus(IDLE_NS)
        });
    }
}
