//! Subscribes without becoming one of the driver's processes.
//!
//! On resuming from sleep, the driver of Linux 6.1 dereferences NULL for each process that has opened
//! `/dev/kfd` and attached no GPU. It keeps such a process until that exits, even if the device is
//! closed. So a child that exits at once makes each request instead.

use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use super::{Device, Port};
use crate::event::coverage::Scope;
use crate::event::driver_version::DriverVersion;
use crate::event::kind::EventMask;
use crate::event::units::GpuId;
use crate::sys::namespaces::is_privileged;
use crate::sys::release::kernel_series;
use crate::sys::{KfdNode, child};

#[derive(Debug)]
pub(super) struct Detached(DriverVersion);

impl Detached {
    /// Returns `None` if the driver is safe to open. Newer ones must be held open, because that
    /// keeps their GPUs from being repartitioned under our descriptors.
    pub(super) fn open() -> nix::Result<Option<Self>> {
        if kernel_series() >= Some((6, 12)) || has_opened_the_device() {
            return Ok(None);
        }
        let packed =
            child::run(|| KfdNode::open()?.version().map(|(major, minor)| major << 16 | minor))?;
        let version = DriverVersion { major: packed >> 16, minor: packed & 0xffff };
        Ok(version.crashes_on_resume().then_some(Self(version)))
    }
}

/// Such a process is one of the driver's already, and starting a child would evict its queues.
fn has_opened_the_device() -> bool {
    let mut descriptors = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    descriptors
        .any(|entry| fs::read_link(entry.path()).is_ok_and(|path| path == Path::new(KfdNode::PATH)))
}

impl Device for Detached {
    fn version(&self) -> nix::Result<DriverVersion> {
        Ok(self.0)
    }

    fn subscribe(&self, gpu: GpuId, _scope: Scope) -> nix::Result<Box<dyn Port>> {
        let events = child::open(|| KfdNode::open()?.open_events(gpu))?;
        Ok(if is_privileged() { Box::new(events) } else { Box::new(Ownerless(events)) })
    }
}

/// A descriptor without privilege. It would show the events of whoever gets the child's pid next.
#[derive(Debug)]
struct Ownerless(OwnedFd);

impl AsFd for Ownerless {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Port for Ownerless {
    fn set_mask(&self, mask: u64) -> nix::Result<()> {
        self.0.set_mask(mask & !(EventMask::MEMORY | EventMask::QUEUES).bits())
    }

    fn read(&self, buffer: &mut [u8]) -> nix::Result<usize> {
        self.0.read(buffer)
    }
}
