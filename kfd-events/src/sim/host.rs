//! The simulated host's `/proc`, so that a simulated run never borrows the real one's story.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::Simulator;
use crate::event::gpu::Gpu;
use crate::event::process::Identity;
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid, Tid};
use crate::host::probe::{Presence, Probe};
use crate::host::readings::Readings;

/// A process that has exited can be looked up until this many more have, as if its parent were slow
/// to reap it.
const UNREAPED: usize = 1024;

#[derive(Debug)]
struct Process {
    name: Text,
    identity: Identity,
    has_exited: bool,
}

#[derive(Debug)]
pub(super) struct Host {
    processes: HashMap<Pid, Process>,
    unreaped: VecDeque<Pid>,
    /// Whether a scenario makes up the pids, so that one without a name is a process that has gone.
    pub(super) makes_up_pids: bool,
    pub(super) readings: BTreeMap<&'static str, u64>,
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
            readings: settings.into_iter().chain(counters).collect(),
        }
    }
}

impl Host {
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

impl Probe for Simulator {
    fn presence(&self, pid: Pid) -> Presence {
        let host = &self.state().host;
        match host.processes.get(&pid) {
            Some(Process { name, has_exited: true, .. }) => Presence::Gone(Some(name.clone())),
            Some(Process { name, identity, .. }) => Presence::Running {
                name: name.clone(),
                started: identity.started,
                is_exiting: false,
            },
            None if host.makes_up_pids && pid != Pid::this() => Presence::Gone(None),
            None => Presence::Hidden,
        }
    }

    fn process_of(&self, thread: Tid) -> Option<Pid> {
        Pid::new(thread.get()).filter(|pid| self.state().host.processes.contains_key(pid))
    }

    fn identity(&self, pid: Pid) -> Option<Identity> {
        self.state().host.processes.get(&pid).map(|process| process.identity.clone())
    }

    fn host_readings(&self, _gpus: &[Gpu]) -> Readings {
        self.state().host.readings.iter().map(|(&name, &value)| (name.into(), value)).collect()
    }
}
