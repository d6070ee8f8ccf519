//! The simulated host's `/proc`, so that a simulated run never borrows the real one's story.

use std::collections::{BTreeMap, HashMap};

use super::Simulator;
use crate::host::probe::{Presence, Probe};
use crate::host::readings::Readings;
use crate::model::gpu::Gpu;
use crate::model::text::Text;
use crate::model::units::{Pid, Tid};

#[derive(Debug)]
pub(super) struct Host {
    pub(super) names: HashMap<Pid, Text>,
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
            names: HashMap::new(),
            makes_up_pids: false,
            readings: settings.into_iter().chain(counters).collect(),
        }
    }
}

impl Probe for Simulator {
    fn presence(&self, pid: Pid) -> Presence {
        let host = &self.state().host;
        match host.names.get(&pid) {
            Some(name) => {
                Presence::Running { name: name.clone(), started: None, is_exiting: false }
            }
            None if host.makes_up_pids && pid != Pid::this() => Presence::Gone(None),
            None => Presence::Hidden,
        }
    }

    fn process_of(&self, thread: Tid) -> Option<Pid> {
        Pid::new(thread.get()).filter(|pid| self.state().host.names.contains_key(pid))
    }

    fn host_readings(&self, _gpus: &[Gpu]) -> Readings {
        self.state().host.readings.iter().map(|(&name, &value)| (name.into(), value)).collect()
    }
}
