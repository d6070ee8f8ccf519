//! Puts the looks at the watched processes' queues into a stream, without a note for every one.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::progress::LONGEST_PAUSE_NS;
use super::watcher::QueueWatcher;
use crate::event::gpu::Gpu;
use crate::event::note::{Fact, Note};
use crate::event::progress::{Progress, Unreadable, WorkState};
use crate::event::units::{BootTime, GpuId, Pid};
use crate::host::host_process::Notes;
use crate::host::processes::HostProcesses;

/// While work waits without progress, its note is repeated each time the wait has grown by this part.
const GROWTH: u64 = 32;
const MAX_LISTED_QUEUES: usize = 16;
/// At its end, a stream waits this long for the looks that incidents have asked for.
const LAST_WAIT: Duration = Duration::from_millis(250);

struct Followed {
    last_answer: BootTime,
    last_note: Option<(BootTime, Progress)>,
    /// The latest look, if that had no note. It shows how long a wait lasted.
    unreported: Option<Note>,
}

pub(crate) struct ProgressNotes {
    watcher: QueueWatcher,
    followed: HashMap<Pid, Followed>,
    /// The GPUs whose run lists are worth reading, because a stop may be older than the watch.
    gpus_with_earlier_stalls: Vec<Gpu>,
}

impl ProgressNotes {
    pub(crate) fn new(gpus_with_earlier_stalls: Vec<Gpu>) -> Self {
        Self { watcher: QueueWatcher::new(), followed: HashMap::new(), gpus_with_earlier_stalls }
    }

    pub(crate) fn is_busy(&self) -> bool {
        !self.followed.is_empty()
    }

    /// Follows the processes that have made a queue, and lets go of those that have left.
    pub(crate) fn tick(&mut self, processes: &mut HostProcesses, gpus: &[Gpu], notes: Notes) {
        self.take_answers(notes);
        let now = BootTime::now();
        self.followed.retain(|&pid, followed| {
            let is_there = processes.known.get(&pid).is_some_and(|known| !known.has_left());
            if !is_there {
                self.watcher.unfollow(pid);
                followed.unreported.take().into_iter().for_each(&mut *notes);
            } else if now.nanos_since(followed.last_answer) > LONGEST_PAUSE_NS {
                let (state, unreadable) = (WorkState::Unknown, Some(Unreadable::Blocked));
                let since = followed.last_answer;
                followed.add(now, Progress::new(pid, state, since, unreadable), notes);
            }
            is_there
        });
        let is_in_view =
            |ids: &[GpuId]| ids.is_empty() || gpus.iter().any(|gpu| ids.contains(&gpu.id));
        let candidates = processes.known.iter().filter(|(_, known)| is_in_view(&known.gpus));
        for pid in Vec::from_iter(candidates.map(|(pid, _)| *pid)) {
            self.follow(pid, processes, notes);
        }
    }

    fn follow(&mut self, pid: Pid, processes: &mut HostProcesses, notes: Notes) {
        let known = processes.known.get(&pid).filter(|known| known.is_watched && !known.has_left());
        let in_proc = known.filter(|_| !self.watcher.follows(pid)).and_then(|known| known.in_proc);
        let host_pid = Some(pid).filter(|&pid| processes.is_host_pid(pid));
        let queues = in_proc
            .and_then(|it| processes.probe.queues(it, host_pid, &self.gpus_with_earlier_stalls));
        if queues.is_some_and(|queues| self.watcher.follow(pid, queues)) {
            self.followed.insert(
                pid,
                Followed { last_answer: BootTime::now(), last_note: None, unreported: None },
            );
            processes.announce(pid, notes);
            processes.known.entry(pid).and_modify(|known| known.is_inspected = true);
        }
    }

    /// Takes a VM fault of one process, or with none a reset, which is of all.
    pub(crate) fn on_incident(
        &mut self,
        pid: Option<Pid>,
        incident: (BootTime, Option<GpuId>),
        processes: &mut HostProcesses,
        notes: Notes,
    ) {
        for pid in pid.map_or_else(|| processes.known.keys().copied().collect(), |pid| vec![pid]) {
            self.follow(pid, processes, notes);
            self.watcher.look_after(pid, incident);
        }
    }

    pub(crate) fn take_answers(&mut self, notes: Notes) {
        while self.take_answer(Instant::now(), notes) {}
    }

    fn take_answer(&mut self, deadline: Instant, notes: Notes) -> bool {
        let Some(answer) = self.watcher.next(deadline) else { return false };
        let mut followed = self.followed.get_mut(&answer.pid);
        followed.iter_mut().for_each(|followed| followed.last_answer = answer.time);
        match (answer.note, followed) {
            (Some(Note { time, fact: Fact::Progress(progress) }), Some(followed)) => {
                followed.add(time, *progress, notes)
            }
            (Some(heads @ Note { fact: Fact::QueueHeads(_), .. }), _) => notes(heads),
            _ => {}
        }
        true
    }

    pub(crate) fn finish(mut self, notes: Notes) {
        let deadline = Instant::now() + LAST_WAIT;
        while self.watcher.awaits_an_incident() && self.take_answer(deadline, notes) {}
        self.take_answers(notes);
        self.followed.into_values().filter_map(|followed| followed.unreported).for_each(notes);
    }
}

impl Followed {
    fn add(&mut self, time: BootTime, mut progress: Progress, notes: Notes) {
        // Its exit has a note of its own.
        if progress.unreadable == Some(Unreadable::Gone) {
            return;
        }
        let is_waiting = progress.state == WorkState::NoProgress;
        progress.queues.retain(|queue| is_waiting && queue.waiting > 0);
        // A kernel says more than a barrier that waits for it.
        progress
            .queues
            .sort_by_key(|queue| (queue.kernel.is_none(), queue.previous_kernel.is_none()));
        progress.queues.truncate(MAX_LISTED_QUEUES);
        let key = |it: &Progress| {
            (it.state, it.unreadable, it.is_on_run_list, is_waiting.then_some(it.since))
        };
        let repeated = self.last_note.as_ref().filter(|(_, last)| key(last) == key(&progress));
        let note = Note { time, fact: Fact::Progress(progress.clone().into()) };
        match repeated {
            Some(_) if !is_waiting => return,
            Some((then, _))
                if time.nanos_since(*then) < time.nanos_since(progress.since) / GROWTH =>
            {
                return self.unreported = Some(note);
            }
            Some(_) => self.unreported = None,
            None => self.unreported.take().into_iter().for_each(&mut *notes),
        }
        self.last_note = Some((time, progress));
        notes(note);
    }
}
