//! Opens the device, and works out what can be watched.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use crate::driver::kernel::Kernel;
use crate::driver::{Device, Driver};
use crate::event::coverage::{Coverage, Processes, Scope};
use crate::event::error::Error;
use crate::event::gap::{Gap, GapSubject};
use crate::event::gap_cause::GapCause;
use crate::event::gpu::GpuSelector;
use crate::event::kind::EventMask;
use crate::topology::Topology;

/// The pause between tries doubles, because a refused `open` may write a kernel warning.
const FIRST_OPEN_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_OPEN_PAUSE: Duration = Duration::from_secs(1);

/// The choices made before subscribing.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(super) driver: Arc<dyn Driver>,
    pub(super) events: EventMask,
    pub(super) scope: Scope,
    pub(super) selectors: Vec<GpuSelector>,
    pub(super) open_timeout: Duration,
    pub(super) is_only_watching: bool,
    pub(super) capacity: usize,
    pub(super) real_time: bool,
    pub(super) topology_thread: bool,
}

impl Default for Settings {
    fn default() -> Self {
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
}

impl Settings {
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
            coverage
                .add_gap(gap.with_remedy("run as root (root in a user namespace is not enough)"));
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
    }

    /// The error, and how often the device was opened.
    fn connect(gpus: Vec<Gpu>) -> (Error, usize) {
        let driver = Arc::new(Refusing { gpus, ..Refusing::default() });
        let settings =
            Settings { driver: driver.clone(), open_timeout: Duration::MAX, ..Settings::default() };
        let error = settings.connect().unwrap_err();
        (error, driver.opens.load(SeqCst))
    }

    #[test]
    fn einval_is_retried_only_while_a_gpu_is_listed() {
        assert!(matches!(connect(Vec::new()), (Error::NoGpu { .. }, 1)));
        assert!(matches!(connect(vec![Gpu::example("gfx942")]), (Error::DeviceAccess { .. }, 3)));
    }
}
