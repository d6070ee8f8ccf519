//! A stand-in for the driver, for testing tools on a machine with no GPU. Needs the `simulator`
//! feature, and `/proc`.
//!
//! It gives real descriptors with the driver's masks, permissions, buffer sizes and silent drops,
//! in any [`Dialect`]. It does not model when hardware raises an event: a [`Scenario`] is a script.
//!
//! ```
//! use kfd_events::sim::{Dialect, Simulator};
//! use kfd_events::{Collector, Detail, Item, Pid};
//!
//! let simulator = Simulator::builder().dialect(Dialect::Linux6_1).gpus(1).build();
//! let collector = Collector::builder().simulator(&simulator).start()?;
//! simulator.raise(0, Pid::this(), &Detail::queue_restore(true));
//!
//! let Ok(Item::Event(event)) = collector.receiver().recv() else { panic!("expected an event") };
//! assert!(event.line().as_bytes().ends_with(b" R"));
//! # Ok::<(), kfd_events::Error>(())
//! ```

mod cgroups;
mod client;
mod dialect;
mod host;
mod scenario;

use std::sync::{Arc, Mutex, MutexGuard, Weak};

pub use dialect::Dialect;
pub use scenario::{Playback, Scenario};

use crate::event::detail::Detail;
use crate::event::gpu::{Gpu, PciAddress, Traits};
use crate::event::kind::EventKind;
use crate::event::units::{BootTime, GpuId, Pid};
use crate::host::topology::Topology;
use crate::stream::builder::Builder;
use crate::sys::threads::lock;
use client::Client;

const MAX_GPUS: usize = 255;

/// A simulated driver and its GPUs. Clones share them.
///
/// Methods name a GPU by its place in [`gpus`](Self::gpus), and do nothing for one that is not there.
#[derive(Debug, Clone)]
pub struct Simulator {
    dialect: Dialect,
    privileged: bool,
    partitions: usize,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    nodes: Vec<Node>,
    generation: u64,
    resetting: bool,
    dropped: u64,
    host: host::Host,
}

#[derive(Debug)]
struct Node {
    gpu: Gpu,
    present: bool,
    clients: Vec<Weak<Client>>,
}

/// Chooses what to simulate. By default: two unpartitioned MI300s, the newest dialect, and privilege.
#[derive(Debug, Clone)]
#[must_use]
pub struct SimulatorBuilder {
    simulator: Simulator,
    gpus: usize,
}

impl SimulatorBuilder {
    /// Sets the driver to imitate.
    pub fn dialect(mut self, dialect: Dialect) -> Self {
        self.simulator.dialect = dialect;
        self
    }

    /// Sets the number of GPUs, counting each partition, up to 255.
    pub fn gpus(self, gpus: usize) -> Self {
        Self { gpus, ..self }
    }

    /// Sets how many of them share a device, from 1 to 8.
    pub fn partitions(mut self, partitions: usize) -> Self {
        self.simulator.partitions = partitions.clamp(1, 8);
        self
    }

    /// Sets whether subscribers count as having `CAP_SYS_ADMIN`.
    pub fn privileged(mut self, privileged: bool) -> Self {
        self.simulator.privileged = privileged;
        self
    }

    /// Makes the simulator.
    pub fn build(self) -> Simulator {
        let simulator = Simulator { state: Arc::default(), ..self.simulator };
        for _ in 0..self.gpus.min(MAX_GPUS) {
            simulator.add_gpu();
        }
        simulator
    }
}

impl Simulator {
    /// A simulator with the [defaults](SimulatorBuilder).
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts choosing what to simulate.
    pub fn builder() -> SimulatorBuilder {
        let simulator = Self {
            dialect: Dialect::Linux6_19,
            privileged: true,
            partitions: 1,
            state: Arc::default(),
        };
        SimulatorBuilder { simulator, gpus: 2 }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Every GPU that it has had, removed ones too.
    pub fn gpus(&self) -> Vec<Gpu> {
        self.state().nodes.iter().map(|node| node.gpu.clone()).collect()
    }

    /// The GPUs that it has now.
    pub fn topology(&self) -> Topology {
        let state = self.state();
        let gpus = state.nodes.iter().filter(|node| node.present).map(|node| node.gpu.clone());
        Topology { gpus: gpus.collect(), skipped: Vec::new(), generation: Some(state.generation) }
    }

    /// Raises an event of process `pid` now. A kind that the dialect lacks is not sent.
    pub fn raise(&self, gpu: usize, pid: Pid, detail: &Detail) {
        self.raise_at(BootTime::now(), gpu, pid, detail);
    }

    /// Raises an event with this stamp.
    pub fn raise_at(&self, time: BootTime, gpu: usize, pid: Pid, detail: &Detail) {
        let mut state = self.state();
        let Some(id) = state.nodes.get(gpu).map(|node| node.gpu.id) else { return };
        if let Some(line) = self.dialect.encode(time, id, pid, detail) {
            let sees = |client: &Client| self.dialect.shows(detail.kind(), pid, client);
            state.queue(gpu, self.dialect.wire_id(detail), &line, sees);
        }
    }

    /// Queues these bytes, all or none, for everyone who subscribed to the event id `id`.
    pub fn raise_raw(&self, gpu: usize, id: u32, bytes: &[u8]) {
        self.state().queue(gpu, id, bytes, |_| true);
    }

    /// How many lines have been dropped because a buffer was full. No real driver tells.
    pub fn dropped(&self) -> u64 {
        self.state().dropped
    }

    /// Makes the device refuse to be opened, as it does during a reset.
    pub fn set_resetting(&self, resetting: bool) {
        self.state().resetting = resetting;
    }

    /// Plugs in one more GPU.
    pub fn add_gpu(&self) {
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

    /// Unplugs a GPU. Its descriptors fall silent.
    pub fn remove_gpu(&self, gpu: usize) {
        let mut state = self.state();
        if let Some(node) = state.nodes.get_mut(gpu).filter(|node| node.present) {
            node.present = false;
            node.clients.clear();
            state.generation += 1;
        }
    }
}

impl Builder {
    /// Reads this simulator instead of the real driver.
    pub fn simulator(mut self, simulator: &Simulator) -> Self {
        self.driver = Arc::new(simulator.clone());
        self
    }
}

impl Default for Simulator {
    fn default() -> Self {
        Self::new()
    }
}

impl State {
    fn queue(&mut self, gpu: usize, id: u32, bytes: &[u8], sees: impl Fn(&Client) -> bool) {
        let Some(node) = self.nodes.get(gpu) else { return };
        for client in node.clients.iter().filter_map(Weak::upgrade) {
            if client.wants(id) && sees(&client) && !client.offer(bytes) {
                self.dropped += 1;
            }
        }
    }
}

/// Whether the kind names a thread where the others name a process.
fn names_a_task(kind: EventKind) -> bool {
    matches!(kind, EventKind::VmFault | EventKind::ProcessStart | EventKind::ProcessEnd)
}
