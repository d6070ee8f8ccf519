//! One look inside GPU processes, for a second or two: whether their work advances, and what it waits for.

#![allow(missing_docs, reason = "this is public only for the tool")]

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use super::Session;
use crate::analysis::odd_ones::{Signature, odd_ones};
use crate::analysis::report::Report;
use crate::analysis::report::figures::{Basis, ProcessReport};
use crate::event::note::{Fact, Note};
use crate::event::progress::{Progress, QueueHead, Unreadable, WorkState};
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid};
use crate::event::words::Nanos;
use crate::host::inspect::watcher::{INTERVAL, QueueWatcher};
use crate::host::probe::{Probe, Procfs, probe_for};
use crate::stream::handles::Collector;

/// It leaves time for three looks.
const LONGEST: Duration = Duration::from_millis(2700);
const POLL: Duration = Duration::from_millis(20);
const MAX_ANCESTORS: usize = 64;

#[derive(Debug, Clone)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct InspectedProcess {
    pub pid: Pid,
    pub name: Option<Text>,
    pub rank: Option<u32>,
    pub state: WorkState,
    /// For how long that was seen.
    pub observed_ns: u64,
    /// Why it is stopped, or why its state is unknown.
    pub reason: Option<String>,
    /// Whether the driver may have stopped it without that being seen.
    pub may_be_stopped: bool,
    /// Whether it stands out from the other workers of its job.
    pub differs: bool,
    pub queues: Vec<QueueHead>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub unreadable: Option<Unreadable>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub is_python: bool,
    /// The stalls that it had meanwhile, in words, if those were too short to make it stopped.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub stalls: Option<String>,
}

/// What the workers of one job have in common: their name without its digits, the scheduler's id of the job,
/// and their parent unless they have ranks.
type JobKey = (Vec<u8>, Option<String>, Option<Pid>);

pub struct Inspection {
    probe: Box<dyn Probe>,
    collector: Option<Collector>,
}

impl Inspection {
    /// Without a collector it sees no stalls.
    pub fn new(collector: Option<Collector>, sysfs: &Path) -> Self {
        let probe = match &collector {
            Some(collector) => probe_for(&*collector.ports.driver),
            None => Box::new(Procfs::new(sysfs.into())),
        };
        Self { probe, collector }
    }

    /// The other processes that use a GPU, as `/proc` numbers them.
    pub fn gpu_processes(&self) -> Vec<Pid> {
        self.probe.gpu_users()
    }

    pub fn exists(&self, pid: Pid) -> bool {
        self.probe.identity(pid).is_some()
    }

    pub fn descends_from(&self, pid: Pid, ancestor: Pid) -> bool {
        let parent = |pid: &Pid| self.probe.identity(*pid)?.parent;
        std::iter::successors(parent(&pid), parent).take(MAX_ANCESTORS).any(|it| it == ancestor)
    }

    /// The worst come first.
    pub fn run(self, pids: &[Pid], wants_stacks: bool) -> Vec<InspectedProcess> {
        let Self { probe, collector } = self;
        let gpus = collector.as_ref().map(|it| it.coverage().gpus).unwrap_or_default();
        let mut watcher = QueueWatcher::new();
        let mut seen: BTreeMap<Pid, Option<(BootTime, Progress)>> = BTreeMap::new();
        for &pid in pids {
            let queues = probe.queues(pid, probe.has_host_pids().then_some(pid), &gpus);
            seen.insert(pid, queues.is_none().then(|| without_looks(pid, WorkState::Idle, None)));
            queues.map(|queues| watcher.follow(pid, queues));
        }
        let deadline = Instant::now() + LONGEST;
        let mut session = collector.filter(|_| probe.has_host_pids()).map(|collector| {
            Session::builder(collector).only_watching().pids(pids).stacks(wants_stacks).start()
        });
        let mut workers = Vec::from_iter(pids.iter().map(|&pid| identify(&*probe, pid)));

        while !seen.values().all(is_settled) && Instant::now() < deadline {
            if let Some(answer) = watcher.next(Instant::now() + POLL)
                && let Some(Note { time, fact: Fact::Progress(progress) }) = answer.note
                && !is_settled(&seen[&answer.pid])
            {
                seen.insert(answer.pid, Some((time, *progress)));
            }
            session.take_if(|session| session.catch_up(|_| {}).is_err());
        }
        let report = session.map(|session| session.finish(|_| {}).0).unwrap_or_default();

        for (process, _) in &mut workers {
            let blocked =
                || without_looks(process.pid, WorkState::Unknown, Some(Unreadable::Blocked));
            let (time, progress) = seen.remove(&process.pid).flatten().unwrap_or_else(blocked);
            judge(process, time, progress, &report);
        }
        mark_odd_ones(&mut workers);
        let mut processes = Vec::from_iter(workers.into_iter().map(|(process, _)| process));
        processes
            .sort_by_key(|process| (!process.differs, process.state, process.rank, process.pid));
        processes
    }
}

impl std::fmt::Debug for Inspection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inspection").field("probe", &self.probe).finish_non_exhaustive()
    }
}

fn without_looks(
    pid: Pid,
    state: WorkState,
    unreadable: Option<Unreadable>,
) -> (BootTime, Progress) {
    let now = BootTime::now();
    (now, Progress::new(pid, state, now, unreadable))
}

/// Progress is an answer at once. A lack of it is watched for a second more.
fn is_settled(seen: &Option<(BootTime, Progress)>) -> bool {
    seen.as_ref().is_some_and(|(time, progress)| {
        progress.state == WorkState::Running
            || progress.queues.is_empty()
            || time.duration_since(progress.since) >= 2 * INTERVAL
    })
}

fn identify(probe: &dyn Probe, pid: Pid) -> (InspectedProcess, JobKey) {
    let role = probe.role(pid).unwrap_or_default();
    let name = probe.presence(pid).name().map(|name| role.name(name));
    let parent = probe.identity(pid).and_then(|it| it.parent).filter(|_| role.rank.is_none());
    let letters = name.iter().flat_map(Text::as_bytes).filter(|byte| !byte.is_ascii_digit());
    let key = (letters.copied().collect(), role.job, parent);
    let process = InspectedProcess {
        pid,
        name,
        rank: role.rank,
        state: WorkState::Unknown,
        observed_ns: 0,
        reason: None,
        may_be_stopped: false,
        differs: false,
        queues: Vec::new(),
        unreadable: None,
        stalls: None,
        is_python: role.is_python,
    };
    (process, key)
}

fn judge(process: &mut InspectedProcess, time: BootTime, progress: Progress, report: &Report) {
    let row = report.processes.iter().find(|it| it.pid == Some(process.pid));
    let stalled = row.filter(|it| it.stalls.stopped_ns > 0);
    let cause =
        stalled.and_then(|it| it.causes.first()).filter(|part| !part.blame.is_unexplained());
    let cause = cause.map(|part| part.reason().to_string());
    // A counter grows only as a stall ends, so by itself it shows no stop that lasts.
    let is_mostly_stopped = |it: &ProcessReport| {
        it.stalls.stopped_ns >= it.observed_ns / 2
            && (it.basis == Basis::Events || progress.state == WorkState::NoProgress)
    };
    let is_stopped = progress.state != WorkState::Running && stalled.is_some_and(is_mostly_stopped);
    process.state = if is_stopped { WorkState::Stopped } else { progress.state };
    process.observed_ns = time.nanos_since(progress.since);
    process.may_be_stopped = !progress.is_on_run_list
        && match process.state {
            WorkState::Stopped | WorkState::Running => false,
            WorkState::Unknown => true,
            _ => !progress.queues.is_empty(),
        };
    if process.state == WorkState::Stopped {
        process.reason = cause.or_else(|| row.and_then(drivers_reason));
    } else {
        (process.unreadable, process.reason) =
            (progress.unreadable, progress.unreadable.map(|it| it.to_string()));
        let cause = cause.map(|cause| format!(" {cause}")).unwrap_or_default();
        process.stalls = stalled.map(|it| format!("{}{cause}", Nanos(it.stalls.stopped_ns)));
    }
    process.queues = progress.queues;
}

/// What the driver's own events say of a stop whose cause is not known.
fn drivers_reason(process: &ProcessReport) -> Option<String> {
    match process.stalls.longest.first().and_then(|stall| stall.trigger) {
        Some(trigger) => Some(format!("with the trigger: {}", trigger.meaning())),
        None => (process.stalls.retries > Some(0))
            .then(|| "and cannot restore it because its memory keeps changing".into()),
    }
}

fn mark_odd_ones(workers: &mut [(InspectedProcess, JobKey)]) {
    workers.sort_by(|one, other| (&one.1, one.0.rank).cmp(&(&other.1, other.0.rank)));
    for job in workers.chunk_by_mut(|one, other| one.1 == other.1) {
        // A rank that comes twice shows that these are several jobs.
        if job.windows(2).any(|pair| pair[0].0.rank.is_some() && pair[0].0.rank == pair[1].0.rank) {
            continue;
        }
        let signatures =
            Vec::from_iter(job.iter().map(|(it, _)| Signature::new(it.state, &it.queues)));
        odd_ones(&signatures).into_iter().for_each(|place| job[place].0.differs = true);
    }
}
