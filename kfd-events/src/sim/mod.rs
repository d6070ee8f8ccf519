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
pub(crate) mod host;
pub(crate) mod machine;
mod scenario;

use std::sync::Arc;

use crate::event::detail::Detail;
use crate::event::error::Error;
use crate::event::gpu::Gpu;
use crate::event::units::{BootTime, Pid};
use crate::topology::Topology;
use machine::{MAX_GPUS, Machine};

pub use dialect::Dialect;
pub use scenario::{Playback, Scenario};

/// A simulated driver and its GPUs. Clones share them.
///
/// Methods name a GPU by its place in [`gpus`](Self::gpus), and do nothing for one that is not there.
#[derive(Debug, Clone)]
pub struct Simulator(Machine);

/// Chooses what to simulate. By default: two unpartitioned MI300s, the newest dialect, and privilege.
#[derive(Debug, Clone)]
#[must_use]
pub struct SimulatorBuilder {
    machine: Machine,
    gpus: usize,
}

impl SimulatorBuilder {
    /// Sets the driver to imitate.
    pub fn dialect(mut self, dialect: Dialect) -> Self {
        self.machine.dialect = dialect;
        self
    }

    /// Sets the number of GPUs, counting each partition, up to 255.
    pub fn gpus(self, gpus: usize) -> Self {
        Self { gpus, ..self }
    }

    /// Sets how many of them share a device, from 1 to 8.
    pub fn partitions(mut self, partitions: usize) -> Self {
        self.machine.partitions = partitions.clamp(1, 8);
        self
    }

    /// Sets whether subscribers count as having `CAP_SYS_ADMIN`.
    pub fn privileged(mut self, privileged: bool) -> Self {
        self.machine.privileged = privileged;
        self
    }

    /// Makes the simulator.
    pub fn build(self) -> Simulator {
        let simulator = Simulator(Machine { state: Arc::default(), ..self.machine });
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
        let machine = Machine {
            dialect: Dialect::Linux6_19,
            privileged: true,
            partitions: 1,
            state: Arc::default(),
        };
        SimulatorBuilder { machine, gpus: 2 }
    }

    /// Every GPU that it has had, removed ones too.
    pub fn gpus(&self) -> Vec<Gpu> {
        self.0.gpus()
    }

    /// The GPUs that it has now.
    pub fn topology(&self) -> Topology {
        self.0.topology()
    }

    /// Raises an event of process `pid` now. A kind that the dialect lacks is not sent.
    pub fn raise(&self, gpu: usize, pid: Pid, detail: &Detail) {
        self.0.raise(gpu, pid, detail);
    }

    /// Raises an event with this stamp.
    pub fn raise_at(&self, time: BootTime, gpu: usize, pid: Pid, detail: &Detail) {
        self.0.raise_at(time, gpu, pid, detail);
    }

    /// Plays a scenario over and over, in real time, on a thread of its own. Its events belong to
    /// `pid`, or with `None` to made-up processes.
    pub fn play(&self, scenario: Scenario, pid: Option<Pid>) -> Result<Playback, Error> {
        Playback::start(&self.0, scenario, pid)
    }

    pub(crate) fn machine(&self) -> Machine {
        self.0.clone()
    }

    /// Queues these bytes, all or none, for everyone who subscribed to the event id `id`.
    pub fn raise_raw(&self, gpu: usize, id: u32, bytes: &[u8]) {
        self.0.state().queue(gpu, id, bytes, |_| true);
    }

    /// How many lines have been dropped because a buffer was full. No real driver tells.
    pub fn dropped(&self) -> u64 {
        self.0.state().dropped
    }

    /// Makes the device refuse to be opened, as it does during a reset.
    pub fn set_resetting(&self, resetting: bool) {
        self.0.state().resetting = resetting;
    }

    /// Plugs in one more GPU.
    pub fn add_gpu(&self) {
        self.0.add_gpu();
    }

    /// Unplugs a GPU. Its descriptors fall silent.
    pub fn remove_gpu(&self, gpu: usize) {
        let mut state = self.0.state();
        if let Some(node) = state.nodes.get_mut(gpu).filter(|node| node.present) {
            node.present = false;
            node.clients.clear();
            state.generation += 1;
        }
    }
}

impl Default for Simulator {
    fn default() -> Self {
        Self::new()
    }
}
