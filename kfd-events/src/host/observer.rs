//! Adds what the host knows to a live stream.

use std::collections::HashMap;
use std::fmt;

use nix::time::ClockId;

use super::procfs::{Presence, Probe, Readings};
use super::sampler::Sampler;
use crate::model::coverage::{Coverage, Processes};
use crate::model::event::{Detail, Event};
use crate::model::gpu::Gpu;
use crate::model::item::Item;
use crate::model::note::{Evidence, Fact, Note};
use crate::model::text::Text;
use crate::model::units::{BootTime, Pid, SECOND_NS, clock_nanos};

const MAX_PROCESSES: usize = 4096;
/// Reading a process's mappings takes a lock of its own, so it is done seldom and for few.
const INSPECTION_INTERVAL_NS: u64 = 5 * SECOND_NS;
const INSPECTIONS_A_TICK: usize = 8;

/// Adds [`Note`]s to a live stream: process names and exits, the wall clock, the host's memory
/// counters, and the driver's counters for processes whose events cannot be seen.
///
/// Reports need these for their findings. Every look-up happens here, on the consumer's side, so a
/// recording of its output replays without any. The [`recording`](crate::recording) module has an
/// example.
pub struct Observer {
    probe: Box<dyn Probe>,
    gpus: Vec<Gpu>,
    processes: HashMap<Pid, Process>,
    /// The process of the last event, which spares most events the table.
    latest: Option<Pid>,
    events_flow: bool,
    /// The last readings of an idle host, kept as the baseline for when events begin.
    baseline: Option<Note>,
    sampled: Option<Box<dyn FnMut(Pid) -> bool + Send>>,
    sampler: Sampler,
    wants_evidence: bool,
}

#[derive(Debug, Default)]
struct Process {
    name: Option<Text>,
    active: bool,
    evicted: bool,
    inspected: Option<BootTime>,
}

impl Observer {
    pub(crate) fn new(probe: Box<dyn Probe>, coverage: &Coverage) -> Self {
        let mut observer = Self {
            probe,
            gpus: coverage.gpus.clone(),
            processes: HashMap::new(),
            latest: None,
            events_flow: false,
            baseline: None,
            sampled: None,
            sampler: Sampler::default(),
            wants_evidence: true,
        };
        let is_shut_out = |gap: &crate::model::coverage::Gap| {
            gap.subject == crate::model::coverage::GapSubject::OtherProcesses
        };
        if coverage.processes == Processes::Own && coverage.gaps.iter().any(is_shut_out) {
            let this = super::identity::has_host_pids().then(Pid::this);
            observer.sample_counters(move |pid| Some(pid) != this);
        }
        observer
    }

    /// Samples the driver's counters of the processes that `wanted` accepts. Without this call,
    /// they are those that were asked for with [`Scope::AllProcesses`](crate::Scope) and refused.
    pub fn sample_counters(&mut self, wanted: impl FnMut(Pid) -> bool + Send + 'static) {
        self.sampled = Some(Box::new(wanted));
    }

    /// Takes no [`Evidence`]. Reading a process's mappings briefly locks them, which is not worth it
    /// where no report will follow.
    pub fn skip_evidence(&mut self) {
        self.wants_evidence = false;
    }

    /// Passes `item` to `sink`, after any notes that it needs.
    #[inline]
    pub fn observe(&mut self, mut item: Item, mut sink: impl FnMut(Item)) {
        if let Item::Event(event) = &mut item {
            self.events_flow = true;
            let is_routine = event.pid.is_some()
                && event.pid == self.latest
                && !matches!(event.detail, Detail::QueueEviction { .. });
            if !is_routine {
                self.look_up(event, &mut sink);
            }
        }
        sink(item);
    }

    fn look_up(&mut self, event: &mut Event, sink: &mut dyn FnMut(Item)) {
        if let (None, Some((thread, _))) = (event.pid, event.task()) {
            // A first thread has its process's number, even after it is gone.
            let known = Pid::new(thread.get()).filter(|pid| self.processes.contains_key(pid));
            event.pid = known.or_else(|| self.probe.process_of(thread));
        }
        self.latest = event.pid;
        if let Some(process) = event.pid.and_then(|pid| self.meet(pid, sink)) {
            process.evicted |= matches!(event.detail, Detail::QueueEviction { .. });
        }
    }

    fn meet(&mut self, pid: Pid, sink: &mut dyn FnMut(Item)) -> Option<&mut Process> {
        if !self.processes.contains_key(&pid) && self.processes.len() < MAX_PROCESSES {
            let mut process = Process::default();
            if let Presence::Running(name) = self.probe.process(pid) {
                process.name = Some(name.clone());
                sink(Item::Note(Note::now(Fact::ProcessName(pid, name))));
            }
            self.processes.insert(pid, process);
        }
        let process = self.processes.get_mut(&pid)?;
        process.active = true;
        Some(process)
    }

    /// Takes the periodic readings. Call it at the start, about once a second, and at the end.
    ///
    /// Returns whether anything is going on; while nothing is, a longer pause does no harm.
    pub fn tick(&mut self, mut sink: impl FnMut(Item)) -> bool {
        let now = BootTime::now();
        let mut is_busy = std::mem::take(&mut self.events_flow);
        if let Some(wanted) = &mut self.sampled {
            let totals = self.probe.totals().into_iter().filter(|(pid, _)| wanted(*pid)).collect();
            for counters in self.sampler.sample(now, totals) {
                is_busy = true;
                if let Some(process) = self.meet(counters.pid, &mut sink) {
                    process.evicted |= counters.stalled_ns > 0;
                }
                sink(Item::Note(Note { time: now, fact: Fact::Counters(counters) }));
            }
        }
        let mut tell = |fact: Fact| sink(Item::Note(Note { time: now, fact }));
        self.review_processes(now, &mut tell);

        if is_busy {
            tell(Fact::WallClockOffset(wall_clock_offset()));
        }
        let readings = self.wants_evidence.then(|| self.probe.host_readings(&self.gpus));
        let host = readings.map(|readings| Note { time: now, fact: evidence(None, readings) });
        if is_busy {
            self.baseline.take().into_iter().chain(host).map(Item::Note).for_each(sink);
        } else {
            self.baseline = host;
        }
        is_busy || self.sampled.is_some()
    }

    /// Tells of exits and new names, and inspects processes that were evicted.
    fn review_processes(&mut self, now: BootTime, tell: &mut dyn FnMut(Fact)) {
        let mut inspections = 0;
        self.latest = None;
        self.processes.retain(|&pid, process| {
            let was_active = std::mem::take(&mut process.active);
            let name = match self.probe.process(pid) {
                Presence::Running(name) => name,
                presence @ (Presence::Exited | Presence::Absent)
                    if presence == Presence::Exited || process.name.is_some() =>
                {
                    tell(Fact::ProcessExit(pid));
                    return false;
                }
                _ => return was_active,
            };
            if process.name.as_ref() != Some(&name) {
                process.name = Some(name.clone());
                tell(Fact::ProcessName(pid, name));
            }
            let is_due = process
                .inspected
                .is_none_or(|last| now.nanos_since(last) >= INSPECTION_INTERVAL_NS);
            if self.wants_evidence && process.evicted && is_due && inspections < INSPECTIONS_A_TICK
            {
                (process.evicted, process.inspected) = (false, Some(now));
                inspections += 1;
                tell(evidence(Some(pid), self.probe.process_readings(pid)));
            }
            true
        });
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").field("probe", &self.probe).finish_non_exhaustive()
    }
}

fn evidence(pid: Option<Pid>, readings: Readings) -> Fact {
    Fact::Evidence(Evidence { pid, readings })
}

/// The wall clock minus the boot clock, from the tightest of a few tries: this thread can be
/// preempted between the two.
pub(crate) fn wall_clock_offset() -> i64 {
    let attempt = |_| {
        let before = BootTime::now().as_nanos();
        let wall = clock_nanos(ClockId::CLOCK_REALTIME);
        let took = BootTime::now().as_nanos() - before;
        (took, wall.wrapping_sub(before + took / 2).cast_signed())
    };
    (0..3).map(attempt).min().map_or(0, |(_, offset)| offset)
}
