//! The real driver.

use std::fmt::Debug;
use std::path::PathBuf;

use super::detached::Detached;
use super::{Device, Driver, Port};
use crate::event::coverage::Scope;
use crate::event::driver_version::DriverVersion;
use crate::event::error::Error;
use crate::event::units::GpuId;
use crate::sys::{self, KfdNode, namespaces};
use crate::topology;
use crate::topology::Topology;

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
        sys::page_size()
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
