//! The simulated host's processes and memory counters.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::event::cause::Culprit;
use crate::event::process::Identity;
use crate::event::text::Text;
use crate::event::units::{BootTime, GpuId, Pid};

/// A process that has exited can be looked up until this many more have, as if its parent were slow
/// to reap it.
const UNREAPED: usize = 1024;
const MAX_CULPRITS: usize = 1024;

/// What a process's one queue holds.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Work {
    Advancing,
    WaitingAt(&'static str),
    Idle,
}

#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) name: Text,
    pub(crate) identity: Identity,
    pub(crate) has_exited: bool,
}

#[derive(Debug)]
pub(crate) struct Host {
    pub(crate) processes: HashMap<Pid, Process>,
    unreaped: VecDeque<Pid>,
    /// Whether a scenario makes up the pids, so that one without a name is a process that has gone.
    pub(crate) makes_up_pids: bool,
    pub(crate) readings: BTreeMap<&'static str, u64>,
    /// The GPU and the work of each process that has a queue.
    pub(super) queues: HashMap<Pid, (GpuId, Work)>,
    /// Who raised each of the latest evictions, by their stamps.
    culprits: BTreeMap<BootTime, Culprit>,
}

impl Default for Host {
    fn default() -> Self {
        let settings = [("vm.compaction_proactiveness", 20), ("vm.watermark_boost_factor", 15_000)];
        let counters =
            ["pgmigrate_success", "compact_daemon_wake", "compact_stall"].map(|name| (name, 0));
        Self {
            processes: HashMap::new(),
            unreaped: VecDeque::new(),
            makes_up_pids: false,
            queues: HashMap::new(),
            culprits: BTreeMap::new(),
            readings: settings.into_iter().chain(counters).collect(),
        }
    }
}

impl Host {
    pub(super) fn add_culprit(&mut self, time: BootTime, culprit: Culprit) {
        self.culprits.insert(time, culprit);
        if self.culprits.len() > MAX_CULPRITS {
            self.culprits.pop_first();
        }
    }

    pub(crate) fn culprit(&self, time: BootTime) -> Option<Culprit> {
        self.culprits.get(&time).cloned()
    }

    pub(crate) fn queue(&self, pid: Pid) -> Option<(GpuId, Work)> {
        self.queues.get(&pid).copied()
    }

    /// Starts a process unless it is running, and returns whether it did.
    pub(super) fn start(&mut self, pid: Pid, name: &str, cgroup: &str) -> bool {
        let is_new = self.processes.get(&pid).is_none_or(|process| process.has_exited);
        if is_new {
            let (started, cgroup) = (Some(BootTime::now()), Some(Text::new(cgroup)));
            let identity = Identity { started, cgroup, ..Identity::new(pid) };
            let process = Process { name: Text::new(name), identity, has_exited: false };
            self.processes.insert(pid, process);
        }
        is_new
    }

    pub(super) fn exit(&mut self, pid: Pid) {
        self.queues.remove(&pid);
        if let Some(process) = self.processes.get_mut(&pid).filter(|process| !process.has_exited) {
            process.has_exited = true;
            self.unreaped.push_back(pid);
        }
        if self.unreaped.len() > UNREAPED
            && let Some(oldest) = self.unreaped.pop_front()
            && self.processes.get(&oldest).is_some_and(|process| process.has_exited)
        {
            self.processes.remove(&oldest);
        }
    }
}
