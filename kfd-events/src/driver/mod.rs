//! The traits that both the real driver and the simulator implement.

mod detached;
pub(crate) mod kernel;

use std::any::Any;
use std::fmt::Debug;
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;

use crate::event::coverage::Scope;
use crate::event::driver_version::DriverVersion;
use crate::event::error::Error;
use crate::event::units::GpuId;
use crate::topology::Topology;

pub(crate) trait Driver: Any + Debug + Send + Sync {
    fn open(&self) -> nix::Result<Box<dyn Device>>;
    /// The same, for a process that does not need the descriptors to be its own.
    fn open_to_watch(&self) -> nix::Result<Box<dyn Device>> {
        self.open()
    }
    fn topology(&self) -> Result<Topology, Error>;
    /// Changes when a GPU comes or goes.
    fn generation(&self) -> Option<u64>;
    fn is_privileged(&self) -> bool;
    fn is_simulated(&self) -> bool;
    fn page_size(&self) -> u64;
}

/// An open `/dev/kfd`.
pub(crate) trait Device: Debug + Send + Sync {
    fn version(&self) -> nix::Result<DriverVersion>;
    fn subscribe(&self, gpu: GpuId, scope: Scope) -> nix::Result<Box<dyn Port>>;
}

/// An event descriptor.
pub(crate) trait Port: AsFd + Debug + Send + Sync {
    fn set_mask(&self, mask: u64) -> nix::Result<()>;
    fn read(&self, buffer: &mut [u8]) -> nix::Result<usize>;
}

impl Port for OwnedFd {
    fn set_mask(&self, mask: u64) -> nix::Result<()> {
        match nix::unistd::write(self, &mask.to_ne_bytes())? {
            8 => Ok(()),
            _ => Err(Errno::EFAULT),
        }
    }

    fn read(&self, buffer: &mut [u8]) -> nix::Result<usize> {
        nix::unistd::read(self, buffer)
    }
}
