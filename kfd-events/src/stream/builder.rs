//! The choices made before subscribing.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::collector::Collector;
use super::driver::{Device, Driver, Kernel};
use super::ports::Ports;
use super::subscription::Subscription;
use crate::event::coverage::{Coverage, Gap, GapSubject, Processes, Scope};
use crate::event::error::Error;
use crate::event::gap_cause::GapCause;
use crate::event::gpu::GpuSelector;
use crate::event::kind::EventMask;
use crate::event::units::Pid;
use crate::host::family::Subject;
use crate::host::topology::Topology;

/// The pause between tries doubles, because a refused `open` may write a kernel warning.
const FIRST_OPEN_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_OPEN_PAUSE: Duration = Duration::from_secs(1);
const MAX_CAPACITY: usize = 1 << 24;

/// Chooses what to collect. By default: every kind, from every GPU, of every process allowed.
///
/// What the host cannot serve does not stop the rest: see [`Coverage`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) events: EventMask,
    pub(crate) scope: Scope,
    selectors: Vec<GpuSelector>,
    open_timeout: Duration,
    is_only_watching: bool,
    pub(crate) capacity: usize,
    pub(crate) real_time: bool,
    pub(crate) topology_thread: bool,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            driver: Arc::new(Kernel { sysfs: Topology::SYSFS.into() }),
            events: EventMask::all(),
            scope: Scope::default(),
            selectors: Vec::new(),
            open_timeout: Duration::from_secs(5),
            is_only_watching: false,
            capacity: 16_384,
            real_time: false,
            topology_thread: true,
        }
    }

    /// Sets the kinds to subscribe to.
    pub fn events(self, events: EventMask) -> Self {
        Self { events: events & EventMask::all(), ..self }
    }

    /// Sets whose events to ask for.
    pub fn scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// Says that this process does no GPU work, and so needs none of its own events.
    ///
    /// When the host resumes from sleep, the driver of Linux 6.1 crashes on a process that has opened
    /// the device and uses no GPU. With this call the process never opens it there. A collector that
    /// sees all processes avoids that by itself.
    pub fn only_watching(self) -> Self {
        Self { is_only_watching: true, ..self }
    }

    /// Watches only the GPUs that match one of these selectors.
    pub fn gpus(self, selectors: impl IntoIterator<Item = GpuSelector>) -> Self {
        Self { selectors: selectors.into_iter().collect(), ..self }
    }

    /// Reads the real driver, with its sysfs folder here instead of at [`Topology::SYSFS`].
    pub fn sysfs(self, folder: impl Into<PathBuf>) -> Self {
        Self { driver: Arc::new(Kernel { sysfs: folder.into() }), ..self }
    }

    /// Sets how long to keep trying while a reset or suspend locks the driver. The default is 5 s.
    /// Having no GPU is reported at once.
    pub fn open_timeout(self, open_timeout: Duration) -> Self {
        Self { open_timeout, ..self }
    }

    /// Sets how many items a collector's channel holds before it counts events as lost: 16,384 by
    /// default, from 1 to 2<sup>24</sup>, at about 200 bytes each. Some room beyond this is kept
    /// for evictions, faults, resets and loss items.
    pub fn capacity(self, items: usize) -> Self {
        Self { capacity: items.clamp(1, MAX_CAPACITY), ..self }
    }

    /// Gives a collector's thread the lowest real-time priority, if allowed, so that a busy host
    /// does not make it lose events. It takes one more thread, and is off by default.
    pub fn real_time(self, real_time: bool) -> Self {
        Self { real_time, ..self }
    }

    /// Whether a collector starts a second thread that looks for added and removed GPUs every two
    /// seconds. On by default; without it, call [`Collector::check_topology`] now and then.
    pub fn topology_thread(self, topology_thread: bool) -> Self {
        Self { topology_thread, ..self }
    }

    /// Subscribes, and starts a thread that reads into a channel.
    pub fn start(self) -> Result<Collector, Error> {
        Collector::start(self.ports()?, &self)
    }

    /// Subscribes without starting a thread.
    pub fn subscribe(self) -> Result<Subscription, Error> {
        self.ports().map(Subscription::new)
    }

    fn ports(&self) -> Result<Arc<Ports>, Error> {
        Ports::open(self.connect()?, self.scope, Subject { pid: Pid::this(), host_pid: None })
    }

    /// Opens the device, and works out which GPUs and processes can be watched.
    pub(crate) fn connect(&self) -> Result<Connection, Error> {
        let device = self.open_device()?;
        let version = device.version().map_err(Error::from_version)?;
        if !version.has_events() {
            return Err(Error::NoEventInterface);
        }
        let topology = self.topology_with_gpus()?;
        let sees_all = self.sees_all_processes();
        let mut coverage = Coverage {
            processes: if sees_all { Processes::All } else { Processes::Own },
            events: self.events,
            gpus: topology.matching(&self.selectors),
            gaps: Vec::new(),
            driver: Some(version),
            simulated: self.driver.is_simulated(),
        };
        if self.scope == Scope::AllProcesses && !sees_all {
            let problem = "seeing them needs CAP_SYS_ADMIN on the host";
            let gap = Gap::new(GapSubject::OtherProcesses, GapCause::NoPrivilege, problem);
            coverage.add_gap(gap.with_remedy("use sudo (root in a user namespace is not enough)"));
        }
        for error in topology.unmatched(&self.selectors) {
            if coverage.gpus.is_empty() {
                return Err(error);
            }
            coverage.add_gap(Gap::unwatched_gpu(&error));
        }
        for node in topology.skipped.iter().filter(|_| self.selectors.is_empty()) {
            coverage.add_gap(node.gap());
        }
        Ok(Connection { driver: Arc::clone(&self.driver), device, topology, coverage })
    }

    fn sees_all_processes(&self) -> bool {
        self.scope == Scope::AllProcesses && self.driver.is_privileged()
    }

    fn topology_with_gpus(&self) -> Result<Topology, Error> {
        let topology = self.driver.topology()?;
        if topology.gpus.is_empty() {
            let skipped = topology.skipped.iter().map(ToString::to_string).collect();
            return Err(Error::NoGpu { skipped });
        }
        Ok(topology)
    }

    /// Opens `/dev/kfd`, and waits out a reset or suspend.
    fn open_device(&self) -> Result<Box<dyn Device>, Error> {
        let (began, mut pause) = (Instant::now(), FIRST_OPEN_PAUSE);
        // Without privilege, only a descriptor that this process asks for shows its events.
        let must_ask_itself = !self.is_only_watching && !self.sees_all_processes();
        loop {
            let opened =
                if must_ask_itself { self.driver.open() } else { self.driver.open_to_watch() };
            let errno = match opened {
                Err(Errno::EINTR) => continue,
                Err(errno @ (Errno::EAGAIN | Errno::EINVAL)) => errno,
                result => return result.map_err(Error::from_open),
            };
            // EINVAL means a reset, or in Linux 7.2 and later that this process can see no GPU.
            // A GPU stays in the topology while it is reset, which tells the two apart.
            if errno == Errno::EINVAL {
                self.topology_with_gpus()?;
            }
            let time_left = self.open_timeout.saturating_sub(began.elapsed());
            if time_left.is_zero() {
                return Err(Error::from_open(errno));
            }
            std::thread::sleep(pause.min(time_left));
            pause = (pause * 2).min(LONGEST_OPEN_PAUSE);
        }
    }
}

/// An open device with no subscription yet.
#[derive(Debug)]
pub(crate) struct Connection {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) device: Box<dyn Device>,
    pub(crate) topology: Topology,
    pub(crate) coverage: Coverage,
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::event::gpu::Gpu;
    use crate::host::probe::{Probe, Procfs};

    /// A driver whose `open` gives EINVAL twice, and then EACCES.
    #[derive(Debug, Default)]
    struct Refusing {
        gpus: Vec<Gpu>,
        opens: AtomicUsize,
    }

    impl Driver for Refusing {
        fn open(&self) -> nix::Result<Box<dyn Device>> {
            Err(if self.opens.fetch_add(1, SeqCst) < 2 { Errno::EINVAL } else { Errno::EACCES })
        }

        fn topology(&self) -> Result<Topology, Error> {
            Ok(Topology { gpus: self.gpus.clone(), ..Topology::default() })
        }

        fn generation(&self) -> Option<u64> {
            None
        }

        fn is_privileged(&self) -> bool {
            false
        }

        fn is_simulated(&self) -> bool {
            true
        }

        fn page_size(&self) -> u64 {
            4096
        }

        fn probe(&self) -> Box<dyn Probe> {
            Box::new(Procfs::new(PathBuf::new()))
        }
    }

    /// The error, and how often the device was opened.
    fn connect(gpus: Vec<Gpu>) -> (Error, usize) {
        let driver = Arc::new(Refusing { gpus, ..Refusing::default() });
        let builder = Builder { driver: driver.clone(), ..Builder::new() };
        let error = builder.open_timeout(Duration::MAX).connect().unwrap_err();
        (error, driver.opens.load(SeqCst))
    }

    #[test]
    fn einval_is_retried_only_while_a_gpu_is_listed() {
        assert!(matches!(connect(Vec::new()), (Error::NoGpu { .. }, 1)));
        assert!(matches!(connect(vec![Gpu::example("gfx942")]), (Error::DeviceAccess { .. }, 3)));
    }
}
