//! The traits that both the real driver and the simulator implement.

use std::fmt::Debug;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use nix::errno::Errno;

use super::detached::Detached;
use crate::event::coverage::{DriverVersion, Scope};
use crate::event::error::Error;
use crate::event::units::GpuId;
use crate::host::probe::{Probe, Procfs};
use crate::host::topology::Topology;
use crate::host::{self, namespaces, topology};
use crate::sys::{self, KfdNode};

pub(crate) trait Driver: Debug + Send + Sync {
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
    fn probe(&self) -> Box<dyn Probe>;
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

#[derive(Debug)]
pub(crate) struct Kernel {
    pub(crate) sysfs: PathBuf,
}

impl Driver for Kernel {
    fn open(&self) -> nix::Result<Box<dyn Device>> {
        Ok(Box::new(KfdNode::open()?))
    }

    fn open_to_watch(&self) -> nix::Result<Box<dyn Device>> {
        match Detached::open()? {
            Some(device) => Ok(Box::new(device)),
            None => self.open(),
        }
    }

    fn topology(&self) -> Result<Topology, Error> {
        Topology::read_from(&self.sysfs)
    }

    fn generation(&self) -> Option<u64> {
        topology::generation(&self.sysfs)
    }

    fn is_privileged(&self) -> bool {
        namespaces::is_privileged()
    }

    fn is_simulated(&self) -> bool {
        false
    }

    fn page_size(&self) -> u64 {
        host::page_size()
    }

    fn probe(&self) -> Box<dyn Probe> {
        Box::new(Procfs::new(self.sysfs.clone()))
    }
}

impl Device for KfdNode {
    fn version(&self) -> nix::Result<DriverVersion> {
        KfdNode::version(self).map(|(major, minor)| DriverVersion { major, minor })
    }

    fn subscribe(&self, gpu: GpuId, scope: Scope) -> nix::Result<Box<dyn Port>> {
        Ok(Box::new(match scope {
            Scope::AllProcesses => self.open_events(gpu)?,
            // Without the capability, the kernel sends only this process's events. Filtering here
            // would not work, because a process in a container does not know its host pid.
            Scope::ThisProcess => sys::without_sys_admin(|| self.open_events(gpu))?,
        }))
    }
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
