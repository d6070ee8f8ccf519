//! What an observer can ask about the host: the real one, or the simulator's.

use std::any::Any;
use std::fmt::Debug;
use std::path::PathBuf;

use nix::errno::Errno;

use super::inspect::look::Queues;
use super::inspect::process::ProcessQueues;
use super::listing::{self, Entry, MovedBytes, Totals};
use super::readings::{self, Readings};
use super::role::{self, Role};
use super::{locked, process};
use crate::driver::Driver;
use crate::driver::kernel::Kernel;
use crate::event::cause::Culprit;
use crate::event::gpu::Gpu;
use crate::event::process::Identity;
use crate::event::text::Text;
use crate::event::units::{BootTime, GpuId, Pid, Tid};
use crate::sys::files::numbered_entries;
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
    pub(crate) fn name(self) -> Option<Text> {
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

    fn role(&self, _pid: Pid) -> Option<Role> {
        None
    }

    /// The other processes that use a GPU.
    fn gpu_users(&self) -> Vec<Pid> {
        Vec::new()
    }

    /// `None` if the process is known to have no queue. The run lists of `gpus` are read too.
    fn queues(&self, _pid: Pid, _host_pid: Option<Pid>, _gpus: &[Gpu]) -> Option<Box<dyn Queues>> {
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
    /// Whether a process has opened the driver as a monitor does, and has not mapped any GPU's memory.
    fn only_watches(&self, pid: Pid) -> bool {
        let is_this_tool =
            || self.presence(pid).name().is_some_and(|name| name.as_bytes() == b"kfd-watch");
        self.has_queues(pid) == Some(false)
            && (is_this_tool()
                || locked::mappings(pid)
                    .is_some_and(|maps| !maps.is_empty() && !maps.contains("/dev/dri/renderD")))
    }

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

    fn role(&self, pid: Pid) -> Option<Role> {
        role::look_up(pid)
    }

    /// In a pid namespace the driver's list cannot be matched, so the processes' mappings are read instead.
    fn gpu_users(&self) -> Vec<Pid> {
        let this = process::number_in_proc(Pid::this());
        let mut pids: Vec<Pid> = match self.has_host_pids {
            true => self
                .entries()
                .iter()
                .map(|entry| entry.pid)
                .filter(|&pid| !self.only_watches(pid))
                .collect(),
            false => {
                let all = numbered_entries("/proc".as_ref())
                    .unwrap_or_default()
                    .into_iter()
                    .filter_map(Pid::new);
                all.filter(|&pid| {
                    locked::mappings(pid).is_some_and(|maps| maps.contains(" /dev/kfd\n"))
                })
                .collect()
            }
        };
        pids.retain(|&pid| Some(pid) != this && !matches!(self.presence(pid), Presence::Gone(_)));
        pids
    }

    fn queues(&self, pid: Pid, host_pid: Option<Pid>, gpus: &[Gpu]) -> Option<Box<dyn Queues>> {
        host_pid.is_none_or(|host_pid| self.has_queues(host_pid) == Some(true)).then_some(())?;
        let listing = host_pid.map(|host_pid| listing::queue_folder(&self.sysfs, host_pid));
        Some(Box::new(ProcessQueues::new(pid, listing, gpus)))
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
