//! The simulated driver, its GPUs and its host.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use nix::errno::Errno;

use super::client::Client;
use super::dialect::Dialect;
use super::host::Host;
use crate::driver::{Device, Driver, Port};
use crate::event::coverage::Scope;
use crate::event::detail::Detail;
use crate::event::driver_version::DriverVersion;
use crate::event::error::Error;
use crate::event::gpu::{Gpu, PciAddress, Traits};
use crate::event::units::{BootTime, GpuId, Pid};
use crate::sys::threads::lock;
use crate::topology::Topology;

pub(super) const MAX_GPUS: usize = 255;

/// Clones share one machine.
#[derive(Debug, Clone)]
pub(crate) struct Machine {
    pub(super) dialect: Dialect,
    pub(super) privileged: bool,
    pub(super) partitions: usize,
    pub(super) state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) nodes: Vec<Node>,
    pub(crate) generation: u64,
    pub(crate) resetting: bool,
    pub(crate) dropped: u64,
    pub(crate) host: Host,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) gpu: Gpu,
    pub(crate) present: bool,
    pub(super) clients: Vec<Weak<Client>>,
}

impl Machine {
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(super) fn gpus(&self) -> Vec<Gpu> {
        self.state().nodes.iter().map(|node| node.gpu.clone()).collect()
    }

    pub(super) fn topology(&self) -> Topology {
        let state = self.state();
        let gpus = state.nodes.iter().filter(|node| node.present).map(|node| node.gpu.clone());
        Topology { gpus: gpus.collect(), skipped: Vec::new(), generation: Some(state.generation) }
    }

    pub(super) fn raise(&self, gpu: usize, pid: Pid, detail: &Detail) {
        self.raise_at(BootTime::now(), gpu, pid, detail);
    }

    pub(super) fn raise_at(&self, time: BootTime, gpu: usize, pid: Pid, detail: &Detail) {
        let mut state = self.state();
        let Some(id) = state.nodes.get(gpu).map(|node| node.gpu.id) else { return };
        if let Some(line) = self.dialect.encode(time, id, pid, detail) {
            let sees = |client: &Client| client.sees(detail.kind(), pid);
            state.queue(gpu, self.dialect.wire_id(detail), &line, sees);
        }
    }

    pub(super) fn add_gpu(&self) {
        let mut state = self.state();
        let index = state.nodes.len();
        let (device, partition) = (index / self.partitions, index % self.partitions);
        let Some(id) = GpuId::new(0x1a2b + 0xe1 * index as u32).filter(|_| index < MAX_GPUS) else {
            return;
        };
        let gpu = Gpu {
            index,
            node: index as u32 + 1,
            id,
            pci: PciAddress::new(device as u32 / 8, (0x05 + 0x20 * (device as u16 % 8)) << 8),
            partition: partition as u8,
            gfx: Some("gfx942".into()),
            render_minor: Some(128 + index as u32),
            unique_id: None,
            traits: Traits::default(),
        };
        state.nodes.push(Node { gpu, present: true, clients: Vec::new() });
        state.generation += 1;
    }
}

impl State {
    pub(super) fn queue(
        &mut self,
        gpu: usize,
        id: u32,
        bytes: &[u8],
        sees: impl Fn(&Client) -> bool,
    ) {
        let Some(node) = self.nodes.get(gpu) else { return };
        for client in node.clients.iter().filter_map(Weak::upgrade) {
            if client.wants(id) && sees(&client) && !client.offer(bytes) {
                self.dropped += 1;
            }
        }
    }
}

impl Driver for Machine {
    fn open(&self) -> nix::Result<Box<dyn Device>> {
        if self.state().resetting { Err(Errno::EAGAIN) } else { Ok(Box::new(self.clone())) }
    }

    fn topology(&self) -> Result<Topology, Error> {
        Ok(Machine::topology(self))
    }

    fn generation(&self) -> Option<u64> {
        Some(self.state().generation)
    }

    fn is_privileged(&self) -> bool {
        self.privileged
    }

    fn is_simulated(&self) -> bool {
        true
    }

    fn page_size(&self) -> u64 {
        crate::event::units::DEFAULT_PAGE_SIZE
    }
}

impl Device for Machine {
    fn version(&self) -> nix::Result<DriverVersion> {
        Ok(self.dialect.version())
    }

    fn subscribe(&self, gpu: GpuId, scope: Scope) -> nix::Result<Box<dyn Port>> {
        let mut state = self.state();
        let node = state.nodes.iter_mut().find(|node| node.present && node.gpu.id == gpu);
        let clients = &mut node.ok_or(Errno::EINVAL)?.clients;
        let privileged = self.privileged && scope == Scope::AllProcesses;
        let client = Arc::new(Client::new(gpu, self.dialect, privileged)?);
        clients.retain(|client| client.strong_count() > 0);
        clients.push(Arc::downgrade(&client));
        Ok(Box::new(client))
    }
}
