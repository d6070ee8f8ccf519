//! Adds more processes to a running collector.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::adopted::Descriptor;
use super::driver::Port;
use super::lane_reader::LaneReader;
use super::ports::{Command, Ports, Slot};
use crate::event::error::Error;
use crate::event::lane::Lane;
use crate::event::units::{BootTime, GpuId, Pid};
use crate::host::givers::Giver;

/// Adopts event descriptors that other processes have made for themselves, which needs no
/// privilege. It suits a collector from a [`Handover`](crate::Handover), and any thread may use it.
///
/// Their events carry the giver's pid as this process numbers it. They keep the kinds that were
/// subscribed to when they were adopted.
#[derive(Debug, Clone)]
pub struct Adopter(Arc<Ports>);

impl Adopter {
    pub(super) fn new(ports: Arc<Ports>) -> Self {
        ports.arrivals.expect_some();
        Self(ports)
    }

    /// The slots that a giver needs descriptors for. Resets and throttling are read only once.
    fn slots(&self) -> impl Iterator<Item = usize> {
        let is_wanted =
            |(_, slot): &(usize, &Slot)| slot.lane != Lane::Device && slot.port.get().is_some();
        self.0.slots.iter().enumerate().filter(is_wanted).map(|(index, _)| index)
    }

    /// The GPU of each descriptor that a giver has to make, without `CAP_SYS_ADMIN`.
    pub fn wanted(&self) -> Vec<GpuId> {
        self.slots().map(|index| self.0.slots[index].gpu).collect()
    }

    /// Subscribes `giver`'s descriptors; no event is missed once this returns. Leave out those of
    /// a GPU that the giver may not use. With none, it looks up a giver's new name after an `exec`.
    ///
    /// # Errors
    /// If one is not an event descriptor, or after a `fork`. None of them is then adopted.
    pub fn adopt(&self, giver: Pid, mut descriptors: Vec<(GpuId, OwnedFd)>) -> Result<(), Error> {
        let ports = &self.0;
        ports.origin.check()?;
        let looked_up = Giver::look_up(giver, &*ports.driver.probe());
        let mut adopted = Vec::new();
        for index in self.slots() {
            let slot = &ports.slots[index];
            if let Some(place) = descriptors.iter().position(|(gpu, _)| *gpu == slot.gpu) {
                let (port, stream) = (
                    descriptors.swap_remove(place).1,
                    LaneReader::new(slot, ports.driver.page_size()),
                );
                port.set_mask(slot.lane.kernel_mask(ports.wanted()))
                    .map_err(Error::system("set the event mask"))?;
                adopted.push(Descriptor { giver, slot: index, port, stream });
            }
        }
        ports.arrivals.push(looked_up);
        ports.post(Command::Adopt(adopted));
        Ok(())
    }

    /// Reads a giver's last events, closes its descriptors and notes its exit. Call it soon after
    /// the exit, because the descriptors would show the pid's next owner.
    pub fn release(&self, giver: Pid, exited: BootTime) {
        if !self.0.is_forked() {
            self.0.post(Command::Release(giver, exited));
        }
    }
}
