//! Notices added and removed GPUs in the topology. A removed GPU's descriptors only fall silent.

use crate::driver::Driver;
use crate::event::units::GpuId;
use crate::topology::Topology;

#[derive(Debug)]
pub(super) struct Hotplug {
    generation: Option<u64>,
    present: Vec<GpuId>,
    skipped: usize,
}

#[derive(Debug, Default)]
pub(super) struct Change {
    pub(super) added: Vec<GpuId>,
    pub(super) removed: Vec<GpuId>,
    /// A GPU was removed and added again since the last look. The topology does not say which one.
    pub(super) replugged: bool,
}

impl Hotplug {
    pub(super) fn new(topology: &Topology) -> Self {
        Self {
            generation: topology.generation,
            present: topology.gpus.iter().map(|gpu| gpu.id).collect(),
            skipped: topology.skipped.len(),
        }
    }

    /// Returns `None` if nothing changed, or if the topology cannot be read just now.
    pub(super) fn look(&mut self, driver: &dyn Driver) -> Option<Change> {
        if Some(driver.generation()?) == self.generation {
            return None;
        }
        let before = std::mem::replace(self, Self::new(&driver.topology().ok()?));
        let only_in = |one: &Self, other: &Self| -> Vec<GpuId> {
            one.present.iter().copied().filter(|gpu| !other.present.contains(gpu)).collect()
        };
        let steps = self.generation?.saturating_sub(before.generation?);
        Some(Change {
            added: only_in(self, &before),
            removed: only_in(&before, self),
            replugged: steps >= 2
                && self.present == before.present
                && self.skipped == before.skipped,
        })
    }
}
