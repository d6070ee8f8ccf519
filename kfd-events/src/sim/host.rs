//! The simulated host's `/proc`, so that a simulated run never borrows the real one's story.

use std::collections::{BTreeMap, HashMap};

use super::Simulator;
use crate::host::procfs::{Presence, Probe, Readings, Totals};
use crate::model::gpu::Gpu;
use crate::model::text::Text;
use crate::model::units::{Pid, Tid};

#[derive(Debug)]
pub(super) struct Host {
    pub(super) names: HashMap<Pid, Text>,
    pub(super) readings: BTreeMap<&'static str, u64>,
}

impl Default for Host {
    fn default() -> Self {
        let settings = [("vm.compaction_proactiveness", 20), ("vm.watermark_boost_factor", 15_000)];
        let counters =
            ["pgmigrate_success", "compact_daemon_wake", "compact_stall"].map(|name| (name, 0));
        Self { names: HashMap::new(), readings: settings.into_iter().chain(counters).collect() }
    }
}

impl Probe for Simulator {
    fn process(&self, pid: Pid) -> Presence {
        self.state().host.names.get(&pid).cloned().map_or(Presence::Absent, Presence::Running)
    }

    fn process_of(&self, thread: Tid) -> Option<Pid> {
        Pid::new(thread.get()).filter(|pid| self.state().host.names.contains_key(pid))
    }

    fn host_readings(&self, _gpus: &[Gpu]) -> Readings {
        self.state().host.readings.iter().map(|(&name, &value)| (name.into(), value)).collect()
    }

    fn process_readings(&self, _pid: Pid) -> Readings {
        Readings::new()
    }

    fn totals(&self) -> Vec<(Pid, Totals)> {
        Vec::new()
    }
}
