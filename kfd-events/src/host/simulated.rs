//! Looks things up on the simulator's host, so that a simulated run never shows the real one's.

use super::inspect::look::{Look, QueueReading, Queues};
use super::probe::{Presence, Probe};
use super::readings::Readings;
use super::role::Role;
use crate::event::cause::Culprit;
use crate::event::gpu::Gpu;
use crate::event::process::Identity;
use crate::event::progress::{Packet, QueueHead, Unreadable};
use crate::event::units::{BootTime, Pid, Tid};
use crate::sim::host::Process;
use crate::sim::host::Work;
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

    fn role(&self, pid: Pid) -> Option<Role> {
        let rank = self.state().host.processes.get(&pid)?.identity.rank;
        Some(Role { rank, is_python: rank.is_some(), ..Role::default() })
    }

    fn gpu_users(&self) -> Vec<Pid> {
        let host = &self.state().host;
        host.processes
            .iter()
            .filter(|(_, process)| !process.has_exited)
            .map(|(pid, _)| *pid)
            .collect()
    }

    fn queues(&self, pid: Pid, _: Option<Pid>, _: &[Gpu]) -> Option<Box<dyn Queues>> {
        self.state().host.queue(pid)?;
        Some(Box::new(SimulatedQueues(self.clone(), pid)))
    }

    fn culprit(&self, time: BootTime) -> Option<Culprit> {
        self.state().host.culprit(time)
    }
}

struct SimulatedQueues(Machine, Pid);

impl Queues for SimulatedQueues {
    fn look(&mut self) -> Result<Look, Unreadable> {
        let (gpu_id, work) = self.0.state().host.queue(self.1).ok_or(Unreadable::Gone)?;
        let (read_index, kernel) = match work {
            Work::Advancing => (BootTime::now().as_nanos(), None),
            Work::WaitingAt(kernel) => (0, Some(kernel.to_owned())),
            Work::Idle => (0, None),
        };
        let (waiting, head) =
            if kernel.is_some() { (2, Some(Packet::Dispatch)) } else { (0, None) };
        let head = QueueHead { gpu_id, waiting, head, kernel, previous_kernel: None };
        Ok(Look { queues: vec![QueueReading { address: 0, read_index, head }], lacks_some: false })
    }

    fn are_on_run_list(&self, _: &[QueueReading]) -> Option<bool> {
        Some(true)
    }
}
