//! Picks the items of some kinds, GPUs and processes.

use std::collections::HashSet;

use super::track::incidents::incident::SAME_MOMENT_NS;
use super::workload_members::WorkloadMembers;
use crate::event::detail::Detail;
use crate::event::gpu::PciAddress;
use crate::event::item::Item;
use crate::event::kind::{EventKind, EventMask};
use crate::event::log::{LogEntry, Logged};
use crate::event::note::{Fact, Note};
use crate::event::segment::Earlier;
use crate::event::units::{BootTime, GpuId, Location, Pid, SECOND_NS};
use crate::recording::header::Header;

/// Lets through part of a stream, and narrows its header so that the rest is not taken to be quiet.
#[derive(Debug, Clone)]
pub struct Filter {
    events: EventMask,
    gpus: Vec<Location>,
    pids: Vec<Pid>,
    workload: Option<WorkloadMembers>,
    /// The stream has been told up to this time that processes of unknown workloads are left out.
    told_until: Option<BootTime>,
    /// For messages of the kernel's log, which know no GPU ids. Empty stands for all.
    devices: Vec<PciAddress>,
    /// The device that the log named last, and when.
    last_logged: Option<(PciAddress, BootTime)>,
    /// The numbers that one of `pids` shares, or has shared, with other processes.
    shared_numbers: HashSet<Pid>,
    keeps_all: bool,
    /// The driver's counters do not say on which GPU they grew, so they are void if one is left out.
    omits_a_gpu: bool,
}

impl Filter {
    /// Keeps these kinds, from these GPUs, of these pids on the host. An empty list stands for all.
    /// Events that may be a listed process's are kept, as are those of no process.
    pub fn new(header: &mut Header, events: EventMask, gpus: &[Location], pids: &[Pid]) -> Self {
        let mut filter = Self {
            events,
            gpus: gpus.to_vec(),
            pids: pids.to_vec(),
            workload: None,
            told_until: None,
            devices: Vec::new(),
            last_logged: None,
            shared_numbers: pids.iter().copied().collect(),
            keeps_all: events.is_all() && gpus.is_empty() && pids.is_empty(),
            omits_a_gpu: false,
        };
        filter.omits_a_gpu = header.coverage.gpus.iter().any(|gpu| !filter.has_gpu(Some(gpu.id)));
        header.limit_to(pids);
        header.omits_messages |= !events.contains(EventMask::VM_FAULT | EventMask::RESETS);
        header.coverage.events &= events;
        header.coverage.gpus.retain(|gpu| filter.has_gpu(Some(gpu.id)));
        if !gpus.is_empty() {
            filter.devices = header.coverage.gpus.iter().map(|gpu| gpu.pci).collect();
        }
        filter
    }

    /// Of a kernel log's messages, keeps those about these devices and those that name none.
    #[must_use]
    pub fn devices(self, header: &mut Header, devices: &[PciAddress]) -> Self {
        header.devices = devices.to_vec();
        Self { devices: devices.to_vec(), keeps_all: self.keeps_all && devices.is_empty(), ..self }
    }

    /// Of the processes, keeps only those of the workload with this [name](crate::Workload::is_named).
    #[must_use]
    pub fn workload(self, header: &mut Header, name: Option<&str>) -> Self {
        let Some(name) = name else { return self };
        header.limit_to_workload(name);
        Self { workload: Some(WorkloadMembers::new(name)), keeps_all: false, ..self }
    }

    /// Whether to keep `item`. It may mark the processes in a note as not watched, or put a note in the place of
    /// what it cannot judge.
    pub fn keeps(&mut self, item: &mut Item) -> bool {
        self.keeps_all || self.matches(item) || self.replace_if_workload_is_unknown(item)
    }

    /// A process that could not be looked up may be the workload's, so the stream has to say that it is left out.
    fn replace_if_workload_is_unknown(&mut self, item: &mut Item) -> bool {
        let pid = match &*item {
            Item::Event(event)
                if event.task().is_none() || event.kind() == Some(EventKind::VmFault) =>
            {
                event.pid
            }
            Item::Note(Note { fact: fact @ Fact::Counters(_), .. }) => fact.pid(),
            _ => None,
        };
        let is_unknown = self
            .workload
            .as_ref()
            .zip(pid)
            .is_some_and(|(members, pid)| members.includes(pid).is_none());
        let Some(time) = item.time().filter(|&time| is_unknown && Some(time) > self.told_until)
        else {
            return false;
        };
        self.told_until = Some(time.plus(SECOND_NS));
        *item = Item::Note(Note { time, fact: Fact::UnknownWorkload });
        true
    }

    fn has_all_processes(&self) -> bool {
        self.pids.is_empty() && self.workload.is_none()
    }

    fn has_gpu(&self, gpu: Option<GpuId>) -> bool {
        self.has_location(gpu.map(Location::Gpu))
    }

    fn has_location(&self, location: Option<Location>) -> bool {
        self.gpus.is_empty() || location.is_none_or(|location| self.gpus.contains(&location))
    }

    fn has_pid(&self, pid: Option<Pid>) -> bool {
        pid.is_none_or(|pid| {
            (self.pids.is_empty() || self.pids.contains(&pid))
                && self.workload.as_ref().is_none_or(|members| members.includes(pid) == Some(true))
        })
    }

    fn has_owner(&self, pid: Option<Pid>, namespace_pid: Option<Pid>) -> bool {
        match (pid, namespace_pid) {
            (None, Some(number)) => {
                self.has_all_processes() || self.shared_numbers.contains(&number)
            }
            (pid, _) => self.has_pid(pid),
        }
    }

    /// A failed eviction names no device, but follows the message of the one whose scheduler hung.
    fn has_device_of(&mut self, entry: &LogEntry, time: BootTime) -> bool {
        self.last_logged = entry.pci.map(|pci| (pci, time)).or(self.last_logged);
        let preceding = self.last_logged.filter(|(_, logged)| {
            matches!(entry.logged, Logged::Hang(_)) && time <= logged.plus(SAME_MOMENT_NS)
        });
        let device = entry.pci.or(preceding.map(|(pci, _)| pci));
        self.devices.is_empty() || device.is_none_or(|pci| self.devices.contains(&pci))
    }

    fn matches(&mut self, item: &mut Item) -> bool {
        if let (Some(members), Item::Note(note)) = (&mut self.workload, &*item) {
            members.on_fact(&note.fact);
        }
        let (gpu, asked) = (item.gpu(), self.events);
        let has_any = |events: EventMask| asked.intersects(events);
        match item {
            Item::Event(event) => {
                let is_asked = match (event.kind(), event.line.lane()) {
                    (Some(kind), _) => has_any(kind.mask()),
                    (None, Some(lane)) => has_any(lane.events()),
                    (None, None) => {
                        matches!(event.detail, Detail::Dropped { .. }) || asked.is_all()
                    }
                };
                is_asked
                    && self.has_location(event.location())
                    && self.has_owner(event.pid, event.namespace_pid())
            }
            Item::Loss(loss) => has_any(loss.events) && self.has_gpu(gpu),
            Item::Malformed(bad) => {
                bad.line.lane().is_none_or(|lane| has_any(lane.events())) && self.has_gpu(gpu)
            }
            Item::Note(note) => match &mut note.fact {
                Fact::Counters(_) if self.omits_a_gpu => false,
                Fact::PageCounters(_) if !has_any(EventMask::MIGRATE_END) => false,
                Fact::AmbiguousPid(ambiguous) => {
                    for candidate in &mut ambiguous.candidates {
                        candidate.stalled_ns.take_if(|_| self.omits_a_gpu);
                        candidate.watched &= self.has_pid(Some(candidate.pid));
                        if candidate.watched && !self.has_all_processes() {
                            self.shared_numbers.insert(ambiguous.namespace_pid);
                        }
                    }
                    if ambiguous.has_unknown {
                        self.shared_numbers.insert(ambiguous.namespace_pid);
                    }
                    self.has_all_processes()
                        || self.shared_numbers.contains(&ambiguous.namespace_pid)
                }
                Fact::Inherited(inherited) => match *inherited.0 {
                    Earlier::Eviction(open) => {
                        has_any(EventMask::QUEUE_EVICTION)
                            && self.has_gpu(gpu)
                            && self.has_owner(open.pid, open.namespace_pid)
                    }
                    Earlier::Loss => has_any(EventMask::QUEUES),
                },
                Fact::KernelLog(entry) | Fact::JobError(entry) => {
                    self.has_device_of(entry, note.time)
                        && has_any(entry.related_events())
                        && self.has_pid(entry.owner())
                }
                fact => self.has_pid(fact.pid()) && self.has_gpu(gpu),
            },
            Item::Flushed(_) => true,
        }
    }
}
