//! Looks things up on the simulator's host, so that a simulated run never shows the real one's.

use super::probe::{Presence, Probe};
use super::readings::Readings;
use crate::event::cause::Culprit;
use crate::event::gpu::Gpu;
use crate::event::process::Identity;
use crate::event::units::{BootTime, Pid, Tid};
use crate::sim::host::Process;
use crate::sim::machine::Machine;

impl Probe for Machine {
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

    fn culprit(&self, time: BootTime) -> Option<Culprit> {
        self.state().host.culprit(time)
    }
}
