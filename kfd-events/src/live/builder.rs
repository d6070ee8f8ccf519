//! The choices made before subscribing.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::driver::{Device, Driver, Kernel};
use super::ports::Ports;
use crate::host::family::Subject;
use crate::host::topology::Topology;
use crate::live::collector::Collector;
use crate::live::subscription::Subscription;
use crate::model::coverage::{Coverage, Gap, GapSubject, Processes, Scope};
use crate::model::error::Error;
use crate::model::gap_cause::GapCause;
use crate::model::gpu::GpuSelector;
use crate::model::kind::EventMask;
use crate::model::units::Pid;

const OPEN_RETRY: Duration = Duration::from_millis(50);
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

    /// Watches only the GPUs that one of these picks.
    pub fn gpus(self, selectors: impl IntoIterator<Item = GpuSelector>) -> Self {
        Self { selectors: selectors.into_iter().collect(), ..self }
    }

    /// Reads the real driver, with its sysfs folder here instead of at [`Topology::SYSFS`].
    pub fn sysfs(self, folder: impl Into<PathBuf>) -> Self {
        Self { driver: Arc::new(Kernel { sysfs: folder.into() }), ..self }
    }

    /// Sets how long to keep trying while a reset or suspend locks the driver. The default is 5 s.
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

    /// Opens the device and settles what can be asked of it.
    pub(crate) fn connect(&self) -> Result<Connection, Error> {
        let device = self.open_device()?;
        let version = device.version().map_err(Error::from_version)?;
        if !version.has_events() {
            return Err(Error::NoEventInterface);
        }
        let topology = self.driver.topology()?;
        if topology.gpus.is_empty() {
            let skipped = topology.skipped.iter().map(ToString::to_string).collect();
            return Err(Error::NoGpu { skipped });
        }
        let sees_all = self.scope == Scope::AllProcesses && self.driver.is_privileged();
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

    fn open_device(&self) -> Result<Box<dyn Device>, Error> {
        let began = Instant::now();
        loop {
            match self.driver.open() {
                Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN | Errno::EINVAL) if began.elapsed() < self.open_timeout => {
                    std::thread::sleep(OPEN_RETRY);
                }
                result => return result.map_err(Error::from_open),
            }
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
