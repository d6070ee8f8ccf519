//! Adds more processes to a running session.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::event::error::Error;
use crate::event::units::{BootTime, GpuId, Pid};
use crate::host::adopted::{AdoptedProcess, Backlog, PendingAdoptions};
use crate::host::probe::probe_for;
use crate::stream::ports::Ports;

/// Adopts event descriptors that other processes have made for themselves, which needs no
/// privilege. It suits a collector from a `Handover`, and any thread may use it.
///
/// Their events carry their owner's pid as this process numbers it. They keep the kinds that were
/// subscribed to when they were adopted.
#[derive(Debug, Clone)]
pub struct Adopter {
    ports: Arc<Ports>,
    pending: PendingAdoptions,
}

impl Adopter {
    pub(super) fn new(ports: Arc<Ports>, pending: PendingAdoptions) -> Self {
        pending.expect_some();
        Self { ports, pending }
    }

    /// The GPU of each descriptor that a process has to make, without `CAP_SYS_ADMIN`.
    pub fn wanted(&self) -> Vec<GpuId> {
        self.ports.adoptable_gpus()
    }

    /// Says that `owner` has opened the device and waits to be adopted. Inside a container, its entry in the
    /// driver's list would otherwise look like a stranger's.
    pub fn expect(&self, owner: Pid) -> Expected {
        self.pending.expect(owner);
        Expected { pid: owner, pending: self.pending.clone() }
    }

    /// No entry is taken for a stranger's while `backlog` may still explain it.
    pub fn set_backlog(&self, backlog: impl Backlog + 'static) {
        self.pending.set_backlog(Box::new(backlog));
    }

    /// Subscribes `owner`'s descriptors; no event is missed once this returns. Leave out those of a
    /// GPU that it may not use. With none, this looks up its new name after an `exec`.
    ///
    /// # Errors
    /// If one is not an event descriptor, or after a `fork`. None of them is then adopted.
    pub fn adopt(&self, owner: Pid, descriptors: Vec<(GpuId, OwnedFd)>) -> Result<(), Error> {
        self.ports.origin.check()?;
        let process = AdoptedProcess::look_up(owner, &*probe_for(&*self.ports.driver));
        self.ports.adopt(owner, descriptors, || self.pending.push(process))
    }

    /// Reads a process's last events, closes its descriptors and notes its exit. Call it soon after
    /// the exit, because the descriptors would show the pid's next owner.
    pub fn release(&self, owner: Pid, exited: BootTime) {
        self.ports.release(owner, exited);
    }
}

/// A process is expected until it is adopted, or this is dropped.
#[derive(Debug)]
pub struct Expected {
    /// As this process numbers it.
    pub pid: Pid,
    pending: PendingAdoptions,
}

impl Drop for Expected {
    fn drop(&mut self) {
        self.pending.stop_expecting(self.pid);
    }
}
