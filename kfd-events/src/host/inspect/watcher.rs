//! Samples the queues of several processes. Each has a thread of its own, because a read waits for the
//! process's memory lock, and the driver can hold that for minutes.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::look::Queues;
use super::progress::Sampler;
use crate::event::note::{Fact, Note};
use crate::event::progress::QueueHeads;
use crate::event::units::{BootTime, GpuId, Pid, SECOND_NS};
use crate::sys::threads::spawn;

pub(crate) const INTERVAL: Duration = Duration::from_secs(1);
const MAX_PROCESSES: usize = 1024;
/// If the consumer falls this far behind, the threads wait for it.
const MAX_UNREAD: usize = 4096;
/// A look that ends later than this after an incident may show other work.
const IN_TIME_NS: u64 = SECOND_NS;

/// The time and the GPU of a VM fault or a reset.
type Incident = (BootTime, Option<GpuId>);

/// What a look came to.
#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) pid: Pid,
    pub(crate) time: BootTime,
    pub(crate) note: Option<Note>,
    is_for_incident: bool,
}

#[derive(Debug)]
pub(crate) struct QueueWatcher {
    /// A thread ends once its sender has been dropped.
    threads: HashMap<Pid, Sender<Incident>>,
    answers: (Sender<Answer>, Receiver<Answer>),
    unanswered_incidents: usize,
}

impl QueueWatcher {
    pub(crate) fn new() -> Self {
        Self {
            threads: HashMap::new(),
            answers: crossbeam_channel::bounded(MAX_UNREAD),
            unanswered_incidents: 0,
        }
    }

    pub(super) fn follows(&self, pid: Pid) -> bool {
        self.threads.contains_key(&pid)
    }

    /// Returns whether there was room for it.
    pub(crate) fn follow(&mut self, pid: Pid, queues: Box<dyn Queues>) -> bool {
        let ((asks, incidents), answers) = (crossbeam_channel::bounded(4), self.answers.0.clone());
        let is_started = self.threads.len() < MAX_PROCESSES
            && spawn("kfd-queues", move || sample(pid, queues, &incidents, &answers)).is_ok();
        self.threads.extend(is_started.then_some((pid, asks)));
        is_started
    }

    pub(super) fn unfollow(&mut self, pid: Pid) {
        self.threads.remove(&pid);
    }

    /// Asks for a look at once, and does not wait for it.
    pub(super) fn look_after(&mut self, pid: Pid, incident: Incident) {
        let is_asked = self.threads.get(&pid).is_some_and(|asks| asks.try_send(incident).is_ok());
        self.unanswered_incidents += usize::from(is_asked);
    }

    pub(super) fn awaits_an_incident(&self) -> bool {
        self.unanswered_incidents > 0
    }

    /// Waits until the deadline for the next answer, if none is there.
    pub(crate) fn next(&mut self, deadline: Instant) -> Option<Answer> {
        let answer = self.answers.1.recv_deadline(deadline).ok()?;
        self.unanswered_incidents -= usize::from(answer.is_for_incident);
        Some(answer)
    }
}

fn sample(
    pid: Pid,
    queues: Box<dyn Queues>,
    incidents: &Receiver<Incident>,
    answers: &Sender<Answer>,
) -> Option<()> {
    let (mut sampler, mut due) = (Sampler::new(pid, queues), Instant::now());
    loop {
        let (note, is_for_incident) = match incidents.recv_deadline(due) {
            Ok(incident) => (heads_after(pid, &mut *sampler.queues, incident), true),
            Err(RecvTimeoutError::Timeout) => {
                let progress = sampler.sample(BootTime::now);
                due = Instant::now() + INTERVAL;
                (progress.map(|(time, it)| Note { time, fact: Fact::Progress(it.into()) }), false)
            }
            Err(RecvTimeoutError::Disconnected) => return None,
        };
        answers.send(Answer { pid, time: BootTime::now(), note, is_for_incident }).ok()?;
    }
}

fn heads_after(pid: Pid, queues: &mut dyn Queues, (time, gpu): Incident) -> Option<Note> {
    let heads = queues.look().ok()?.queues.into_iter().map(|queue| queue.head);
    let queues =
        Vec::from_iter(heads.filter(|it| it.waiting > 0 && gpu.is_none_or(|gpu| gpu == it.gpu_id)));
    let is_in_time = BootTime::now().nanos_since(time) <= IN_TIME_NS;
    (is_in_time && !queues.is_empty())
        .then(|| Note { time, fact: Fact::QueueHeads(QueueHeads { pid, queues }.into()) })
}
