//! The open event descriptors. Callers change them, and the reader uses them without waiting for
//! a lock.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::adopted::Descriptor;
use super::connection::Connection;
use super::hotplug::Hotplug;
use super::lane_reader::LaneReader;
use crate::driver::{Device, Driver, Port};
use crate::event::coverage::{Coverage, Processes, Scope};
use crate::event::error::Error;
use crate::event::gap::{Gap, GapSubject};
use crate::event::gap_cause::GapCause;
use crate::event::kind::EventMask;
use crate::event::lane::Lane;
use crate::event::note::{Fact, Note};
use crate::event::process::TargetProcess;
use crate::event::units::{BootTime, GpuId, Pid};
use crate::sys::origin::Origin;
use crate::sys::threads::lock;

/// The epoll token of the wake-up descriptor. A slot's token is its index.
pub(super) const WAKE: u64 = u64::MAX;

/// The descriptors of removed GPUs, which are never closed. They are kept here and not simply
/// forgotten, so that a leak checker does not report them.
static KEPT_OPEN: Mutex<Vec<Box<dyn Port>>> = Mutex::new(Vec::new());

/// One GPU and lane. Its descriptor is opened when the lane is first wanted.
#[derive(Debug)]
pub(super) struct Slot {
    pub(super) gpu: GpuId,
    pub(super) lane: Lane,
    pub(super) port: OnceLock<Box<dyn Port>>,
    /// Closing the descriptor of a GPU that is gone would touch freed kernel memory.
    must_stay_open: AtomicBool,
}

impl Slot {
    /// Closes a descriptor of this slot's GPU, if that is safe.
    pub(super) fn close(&self, port: Box<dyn Port>) {
        if self.must_stay_open.load(Ordering::Relaxed) {
            // The lock may be held by a thread that a `fork` left behind, so never wait for it.
            match KEPT_OPEN.try_lock() {
                Ok(mut kept) => kept.push(port),
                Err(_) => std::mem::forget(port),
            }
        }
    }
}

/// What a caller asks the reading thread to do.
#[derive(Debug)]
pub(super) enum Command {
    SendNote(Note),
    /// Some GPU was replugged, so any descriptor may have stopped receiving events.
    ReportPossibleLoss,
    Adopt(Vec<Descriptor>),
    /// This adopted process exited at this time.
    Release(Pid, BootTime),
}

#[derive(Debug)]
pub(crate) struct Ports {
    /// Sorted by lane and then by GPU, so that reading them in order delivers resets first.
    pub(super) slots: Box<[Slot]>,
    pub(super) epoll: Epoll,
    wake: EventFd,
    wanted: AtomicU64,
    commands: Mutex<Vec<Command>>,
    control: Mutex<Control>,
    pub(crate) driver: Arc<dyn Driver>,
    /// It stays open for the lanes that are subscribed to later.
    device: Box<dyn Device>,
    pub(crate) scope: Scope,
    /// The process whose events `Scope::ThisProcess` means.
    pub(crate) target: TargetProcess,

    pub(crate) origin: Origin,
}

#[derive(Debug)]
struct Control {
    coverage: Coverage,
    hotplug: Hotplug,
}

impl Ports {
    /// Subscribes to each GPU that allows it, and fails only if none does.
    pub(crate) fn open(
        connection: Connection,
        scope: Scope,
        target: TargetProcess,
    ) -> Result<Arc<Self>, Error> {
        let Connection { driver, device, topology, coverage } = connection;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)
            .map_err(Error::system("create an epoll set"))?;
        let wake = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .and_then(|wake| {
                epoll.add(&wake, EpollEvent::new(EpollFlags::EPOLLIN, WAKE)).map(|()| wake)
            })
            .map_err(Error::system("create a wake-up descriptor"))?;
        let (events, gpus) = (coverage.events, coverage.gpus.clone());
        let slots = Lane::ALL.into_iter().flat_map(|lane| {
            gpus.iter().map(move |gpu| Slot {
                gpu: gpu.id,
                lane,
                port: OnceLock::new(),
                must_stay_open: AtomicBool::new(false),
            })
        });
        let ports = Self {
            slots: slots.collect(),
            epoll,
            wake,
            wanted: AtomicU64::new(events.bits()),
            commands: Mutex::default(),
            control: Mutex::new(Control { coverage, hotplug: Hotplug::new(&topology) }),
            driver,
            device,
            scope,
            target,

            origin: Origin::new(),
        };
        let mut control = lock(&ports.control);
        let coverage = &mut control.coverage;
        for gpu in gpus.iter().map(|gpu| gpu.id) {
            if let Err(error) = ports.open_lanes(gpu, events) {
                coverage.gpus.retain(|other| other.id != gpu);
                if coverage.gpus.is_empty() {
                    return Err(error);
                }
                coverage.add_gap(Gap::unwatched_gpu(&error).on(gpu));
            }
        }
        ports.apply(coverage, events)?;
        drop(control);
        Ok(Arc::new(ports))
    }

    /// Opens all of the GPU's missing lanes or none, so that no GPU is half watched.
    fn open_lanes(&self, gpu: GpuId, events: EventMask) -> Result<(), Error> {
        let mut opened = Vec::new();
        for (index, slot) in self.slots.iter().enumerate() {
            if slot.gpu == gpu && slot.lane.events().intersects(events) && slot.port.get().is_none()
            {
                let port = self.device.subscribe(gpu, self.scope);
                let port = port.map_err(|errno| Error::from_subscribe(gpu, errno))?;
                let event = EpollEvent::new(EpollFlags::EPOLLIN, index as u64);
                self.epoll
                    .add(port.as_fd(), event)
                    .map_err(Error::system("add to the epoll set"))?;
                opened.push((slot, port));
            }
        }
        for (slot, port) in opened {
            slot.port.get_or_init(|| port);
        }
        Ok(())
    }

    fn apply(&self, coverage: &mut Coverage, events: EventMask) -> Result<(), Error> {
        self.wanted.store(events.bits(), Ordering::Release);
        coverage.set_events(events);
        for slot in &self.slots {
            if let Some(port) = slot.port.get() {
                port.set_mask(slot.lane.kernel_mask(events))
                    .map_err(Error::system("set the event mask"))?;
            }
        }
        Ok(())
    }

    /// Changes the kinds that are subscribed to. If that fails, nothing has changed.
    pub(super) fn set_events(&self, events: EventMask) -> Result<(), Error> {
        self.origin.check()?;
        let events = events & EventMask::all();
        let coverage = &mut lock(&self.control).coverage;
        for gpu in &coverage.gpus {
            self.open_lanes(gpu.id, events)?;
        }
        // A new descriptor gets the privilege that the process has now, and it may have dropped some.
        if coverage.processes == Processes::All
            && !coverage.events.contains(events)
            && !self.driver.is_privileged()
        {
            coverage.processes = Processes::Own;
            let problem = "CAP_SYS_ADMIN was dropped before more kinds were added";
            let gap = Gap::new(GapSubject::OtherProcesses, GapCause::PrivilegeDropped, problem);
            let remedy = "subscribe to every kind that you need before dropping it";
            coverage.add_gap(gap.with_remedy(remedy).certain_if(false));
        }
        self.apply(coverage, events)?;
        self.post(Command::SendNote(Note::now(Fact::Subscribed(events))));
        Ok(())
    }

    pub(super) fn check_topology(&self) {
        if self.is_forked() {
            return;
        }
        let Control { coverage, hotplug } = &mut *lock(&self.control);
        let Some(change) = hotplug.look(&*self.driver) else { return };
        for slot in &self.slots {
            if change.replugged || change.removed.contains(&slot.gpu) {
                slot.must_stay_open.store(true, Ordering::Relaxed);
            }
        }
        for gone in coverage.gpus.extract_if(.., |gpu| change.removed.contains(&gpu.id)) {
            self.post(Command::SendNote(Note::now(Fact::GpuRemoved(gone.id))));
        }
        for gpu in change.added {
            let problem = "it appeared after this process opened /dev/kfd";
            let gap = Gap::new(GapSubject::Gpu, GapCause::AddedLater, problem);
            coverage.add_gap(gap.with_remedy("restart to watch it").on(gpu));
            self.post(Command::SendNote(Note::now(Fact::GpuAdded(gpu))));
        }
        if change.replugged {
            let problem = "a GPU was removed and added again, and may no longer send events here";
            let gap = Gap::new(GapSubject::Gpu, GapCause::Replugged, problem);
            coverage.add_gap(gap.with_remedy("restart to be sure").certain_if(false));
            self.post(Command::ReportPossibleLoss);
        }
    }

    pub(crate) fn coverage(&self) -> Coverage {
        match self.is_forked() {
            // Another thread may have held the lock at the fork, and the child cannot release it.
            true => {
                self.control.try_lock().map(|control| control.coverage.clone()).unwrap_or_default()
            }
            false => lock(&self.control).coverage.clone(),
        }
    }

    pub(super) fn add_gap(&self, gap: Gap) {
        lock(&self.control).coverage.add_gap(gap);
    }

    pub(super) fn wanted(&self) -> EventMask {
        EventMask::from_bits_retain(self.wanted.load(Ordering::Acquire))
    }

    pub(super) fn post(&self, command: Command) {
        lock(&self.commands).push(command);
        self.wake();
    }

    pub(super) fn wake(&self) {
        // It fails only when the counter is full, and then the reader is due to wake anyway.
        let _ = self.wake.write(1);
    }

    /// It never waits for the lock. Whoever holds it wakes the reader again after releasing it.
    pub(super) fn take_commands(&self) -> Vec<Command> {
        let _ = self.wake.read();
        self.commands
            .try_lock()
            .map(|mut commands| std::mem::take(&mut *commands))
            .unwrap_or_default()
    }

    pub(crate) fn is_forked(&self) -> bool {
        self.origin.is_forked()
    }

    /// The slots that an adopted process needs descriptors for. Resets and throttling are read only once.
    fn adoptable_slots(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.slots
            .iter()
            .enumerate()
            .filter(|(_, slot)| slot.lane != Lane::Device && slot.port.get().is_some())
    }

    /// The GPU of each descriptor that a process has to make in order to be adopted.
    pub(crate) fn adoptable_gpus(&self) -> Vec<GpuId> {
        self.adoptable_slots().map(|(_, slot)| slot.gpu).collect()
    }

    /// Subscribes another process's descriptors. `before_reading` is called once that has worked.
    pub(crate) fn adopt(
        &self,
        owner: Pid,
        mut descriptors: Vec<(GpuId, OwnedFd)>,
        before_reading: impl FnOnce(),
    ) -> Result<(), Error> {
        let (mut adopted, version) = (Vec::new(), self.coverage().driver);
        for (index, slot) in self.adoptable_slots() {
            let Some(place) = descriptors.iter().position(|(gpu, _)| *gpu == slot.gpu) else {
                continue;
            };
            let (_, port) = descriptors.swap_remove(place);
            let stream = LaneReader::new(slot.gpu, slot.lane, self.driver.page_size(), version);
            port.set_mask(slot.lane.kernel_mask(self.wanted()))
                .map_err(Error::system("set the event mask"))?;
            adopted.push(Descriptor { adoptee: owner, slot: index, port, stream });
        }
        before_reading();
        self.post(Command::Adopt(adopted));
        Ok(())
    }

    /// Reads an adopted process's last events, closes its descriptors and notes its exit.
    pub(crate) fn release(&self, owner: Pid, exited: BootTime) {
        if !self.is_forked() {
            self.post(Command::Release(owner, exited));
        }
    }
}

impl Drop for Ports {
    fn drop(&mut self) {
        self.check_topology();
        for slot in &mut self.slots {
            if let Some(port) = slot.port.take() {
                slot.close(port);
            }
        }
    }
}
