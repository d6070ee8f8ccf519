//! What an observer can ask about the host: the real one, or the simulator's.

use std::any::Any;
use std::fmt::Debug;
use std::path::PathBuf;

use nix::errno::Errno;

use super::listing::{self, Entry, MovedBytes, Totals};
use super::process;
use super::readings::{self, Readings};
use crate::driver::Driver;
use crate::driver::kernel::Kernel;
use crate::event::cause::Culprit;
use crate::event::gpu::Gpu;
use crate::event::process::Identity;
use crate::event::text::Text;
use crate::event::units::{BootTime, GpuId, Pid, Tid};
use crate::sys::{namespaces, release};

/// What has become of a process.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Presence {
    Running {
        name: Text,
        started: Option<BootTime>,
        is_exiting: bool,
    },
    /// It has exited. Until it is reaped, it still has its name.
    Gone(Option<Text>),
    /// It cannot be looked up.
    Hidden,
}

impl Presence {
    pub(super) fn name(self) -> Option<Text> {
        match self {
            Self::Running { name, .. } => Some(name),
            Self::Gone(name) => name,
            Self::Hidden => None,
        }
    }
}

/// Unless a method says otherwise, a pid is the number that `/proc` uses.
pub(crate) trait Probe: Debug + Send {
    fn presence(&self, pid: Pid) -> Presence;
    fn process_of(&self, thread: Tid) -> Option<Pid>;
    fn host_readings(&self, gpus: &[Gpu]) -> Readings;

    fn process_readings(&self, _pid: Pid) -> Readings {
        Readings::new()
    }

    fn identity(&self, _pid: Pid) -> Option<Identity> {
        None
    }

    fn has_host_pids(&self) -> bool {
        true
    }

    /// What `/proc` calls the process that this one calls `pid`.
    fn number_in_proc(&self, pid: Pid) -> Option<Pid> {
        Some(pid)
    }

    /// The driver's list of processes.
    fn entries(&self) -> Vec<Entry> {
        Vec::new()
    }

    /// The GPUs that the process with this pid on the host may use. Empty if that is not known.
    fn gpus_of(&self, _host_pid: Pid) -> Vec<GpuId> {
        Vec::new()
    }

    fn totals(&self, _host_pid: Pid, _in_proc: Option<Pid>) -> Option<Totals> {
        None
    }

    /// `None` unless the driver counts migrated pages, and that count is safe to read at any time.
    fn moved_bytes(&self, _host_pid: Pid, _gpu: GpuId) -> Option<MovedBytes> {
        None
    }

    fn has_queues(&self, _host_pid: Pid) -> Option<bool> {
        None
    }

    /// Who raised the eviction with this stamp. Only the simulator knows that without a kernel probe.
    fn culprit(&self, _time: BootTime) -> Option<Culprit> {
        None
    }

    /// Whether an unprivileged descriptor also shows processes that have its owner's pid in
    /// another namespace.
    fn shows_equal_pids(&self) -> bool {
        false
    }
}

/// The probe of the host that a driver runs on.
pub(crate) fn probe_for(driver: &dyn Driver) -> Box<dyn Probe> {
    let driver: &dyn Any = driver;
    #[cfg(feature = "simulator")]
    if let Some(machine) = driver.downcast_ref::<crate::sim::machine::Machine>() {
        return Box::new(machine.clone());
    }
    let sysfs = driver.downcast_ref::<Kernel>().map(|kernel| kernel.sysfs.clone());
    Box::new(Procfs::new(sysfs.unwrap_or_default()))
}

#[derive(Debug)]
pub(crate) struct Procfs {
    sysfs: PathBuf,
    has_host_pids: bool,
    has_safe_counters: bool,
}

impl Procfs {
    pub(crate) fn new(sysfs: PathBuf) -> Self {
        Self {
            sysfs,
            has_host_pids: namespaces::has_host_pids(),
            has_safe_counters: release::has_safe_counters(),
        }
    }
}

impl Probe for Procfs {
    fn presence(&self, pid: Pid) -> Presence {
        match process::process_status(pid) {
            Some(status) if status.running => Presence::Running {
                name: status.name,
                started: status.started,
                is_exiting: status.is_exiting,
            },
            Some(status) => Presence::Gone(Some(status.name)),
            // `hidepid` hides a process from `/proc`, but not from a signal.
            None if self.has_host_pids && exists(pid) => Presence::Hidden,
            None => Presence::Gone(None),
        }
    }

    fn process_of(&self, thread: Tid) -> Option<Pid> {
        self.has_host_pids.then(|| process::process_of(thread)).flatten()
    }

    fn host_readings(&self, gpus: &[Gpu]) -> Readings {
        readings::host_and_gpu_readings(&self.sysfs, gpus)
    }

    fn process_readings(&self, pid: Pid) -> Readings {
        readings::process_readings(pid)
    }

    fn identity(&self, pid: Pid) -> Option<Identity> {
        process::process_identity(pid)
    }

    fn has_host_pids(&self) -> bool {
        self.has_host_pids
    }

    fn number_in_proc(&self, pid: Pid) -> Option<Pid> {
        process::number_in_proc(pid)
    }

    fn entries(&self) -> Vec<Entry> {
        listing::entries(&self.sysfs)
    }

    fn gpus_of(&self, host_pid: Pid) -> Vec<GpuId> {
        listing::gpus_of(&self.sysfs, host_pid)
    }

    fn totals(&self, host_pid: Pid, in_proc: Option<Pid>) -> Option<Totals> {
        listing::totals_of(&self.sysfs, host_pid, in_proc, self.has_safe_counters)
    }

    fn moved_bytes(&self, host_pid: Pid, gpu: GpuId) -> Option<MovedBytes> {
        self.has_safe_counters.then(|| listing::moved_bytes(&self.sysfs, host_pid, gpu))?
    }

    fn has_queues(&self, host_pid: Pid) -> Option<bool> {
        listing::has_queues(&self.sysfs, host_pid)
    }

    /// Only Linux 7.2 does. Its lines and its interface version are those of 7.3, so nothing that
    /// can be seen tells the two apart.
    fn shows_equal_pids(&self) -> bool {
        release::kernel_series() == Some((7, 2))
    }
}

fn exists(pid: Pid) -> bool {
    i32::try_from(pid.get()).is_ok_and(|pid| {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), None) != Err(Errno::ESRCH)
    })
}
