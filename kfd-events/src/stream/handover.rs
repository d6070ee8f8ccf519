//! Adopts the descriptors that another process made.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;

use nix::errno::Errno;

use super::connection::{Connection, Settings};
use super::handles::{Builder, Collector};
use super::ports::Ports;
use crate::driver::{Device, Port};
use crate::event::coverage::{Processes, Scope};
use crate::event::driver_version::DriverVersion;
use crate::event::error::Error;
use crate::event::lane::Lane;
use crate::event::process::TargetProcess;
use crate::event::units::{GpuId, Pid};
use crate::sys::threads::lock;

type Descriptor = (GpuId, OwnedFd);

/// Lets one process subscribe and another read, which needs no privilege. A descriptor keeps
/// showing the events of the process that asked for it, even after `exec`.
///
/// Each side opens one of these. Passing the descriptors on is up to the caller.
///
/// A process that opens `/dev/kfd` while the driver still holds its state from before an `exec`
/// can crash the kernel. So after subscribing, execute a program that does not open the device, and wait
/// there until the process's entry has gone from `proc/` in [`Topology::SYSFS`](crate::Topology::SYSFS).
#[derive(Debug)]
pub struct Handover {
    settings: Settings,
    connection: Connection,
}

impl Handover {
    /// Opens the device.
    pub fn open(builder: Builder) -> Result<Self, Error> {
        let Builder(settings) = builder.scope(Scope::ThisProcess);
        Ok(Self { connection: settings.connect()?, settings })
    }

    /// The GPUs that the builder's choices come to.
    pub fn gpus(&self) -> impl Iterator<Item = GpuId> {
        self.connection.coverage.gpus.iter().map(|gpu| gpu.id)
    }

    /// The subscribing side: one descriptor for each GPU and lane. The device is closed on return.
    pub fn subscribe(self) -> Result<Vec<(GpuId, OwnedFd)>, Error> {
        let lanes = Lane::ALL.iter().filter(|lane| lane.events().intersects(self.settings.events));
        let (mut descriptors, mut failure) = (Vec::new(), None);
        for gpu in self.gpus() {
            let open = |_| {
                let port = self.connection.device.subscribe(gpu, Scope::ThisProcess);
                let port = port.map_err(|errno| Error::from_subscribe(gpu, errno))?;
                let owned = port.as_fd().try_clone_to_owned();
                Ok((gpu, owned.map_err(Error::system("copy a descriptor"))?))
            };
            match lanes.clone().map(open).collect::<Result<Vec<_>, Error>>() {
                Ok(opened) => descriptors.extend(opened),
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| descriptors.is_empty()).map_or(Ok(descriptors), Err)
    }

    /// The reading side: collects from descriptors that `adoptee` opened with the same choices.
    /// Inside a pid namespace, also pass its pid on the host if that is known.
    pub fn collect_from(
        mut self,
        adoptee: Pid,
        host_pid: Option<Pid>,
        descriptors: Vec<(GpuId, OwnedFd)>,
    ) -> Result<Collector, Error> {
        let device = ReceivedDescriptors {
            device: self.connection.device,
            descriptors: Mutex::new(descriptors),
        };
        self.connection.device = Box::new(device);
        self.connection.coverage.processes = Processes::Command;
        Collector::start(
            Ports::open(
                self.connection,
                Scope::ThisProcess,
                TargetProcess { pid: adoptee, host_pid },
            )?,
            &self.settings,
        )
    }
}

#[derive(Debug)]
struct ReceivedDescriptors {
    device: Box<dyn Device>,
    descriptors: Mutex<Vec<Descriptor>>,
}

impl Device for ReceivedDescriptors {
    fn version(&self) -> nix::Result<DriverVersion> {
        self.device.version()
    }

    fn subscribe(&self, gpu: GpuId, _scope: Scope) -> nix::Result<Box<dyn Port>> {
        let mut descriptors = lock(&self.descriptors);
        let index = descriptors.iter().position(|(id, _)| *id == gpu).ok_or(Errno::EINVAL)?;
        Ok(Box::new(descriptors.swap_remove(index).1))
    }
}
