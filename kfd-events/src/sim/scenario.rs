//! Scripted workloads, shaped after what users have reported.

use std::fmt;
use std::str::FromStr;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::cgroups;
use super::host::Work;
use super::machine::Machine;
use crate::event::cause::{Cause, Culprit};
use crate::event::codes::{
    Access, EvictionTrigger, MigrationTrigger, Outcome, Resolution, UnmapTrigger,
};
use crate::event::detail::{Detail, Migration};
use crate::event::error::{Error, ParseError};
use crate::event::text::Text;
use crate::event::throttle::ThrottleReasons;
use crate::event::units::{AddressRange, BootTime, Location, Pid, Tid};
use crate::sys::threads::spawn;

const MIB: u64 = 1 << 20;
const HEAP: u64 = 0x7f3a_0000_0000;

/// A workload that a simulator can [`play`](super::Simulator::play).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Scenario {
    /// A little of each of the next four, in turn.
    #[default]
    Tour,
    /// A model is loaded, and nothing is wrong.
    Healthy,
    /// The host compacts memory under a job, whose queues are stopped again and again.
    EvictionStorm,
    /// The CPU and a GPU take turns on one managed buffer.
    PingPong,
    /// A hot GPU takes a VM fault, hangs and is reset.
    FaultReset,
    /// Thousands of short-lived processes a second, ten to a pod, to load a monitor.
    Churn,
    /// Three ranks wait in a collective for a fourth, whose queues are empty.
    NoProgress,
}

impl Scenario {
    /// Every scenario.
    pub const ALL: &[Self] = &[
        Self::Tour,
        Self::Healthy,
        Self::EvictionStorm,
        Self::PingPong,
        Self::FaultReset,
        Self::Churn,
        Self::NoProgress,
    ];

    /// The name that `FromStr` accepts.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Tour => "tour",
            Self::Healthy => "healthy",
            Self::EvictionStorm => "eviction-storm",
            Self::PingPong => "ping-pong",
            Self::FaultReset => "fault-reset",
            Self::Churn => "churn",
            Self::NoProgress => "no-progress",
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Scenario {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let name = text.to_ascii_lowercase().replace('_', "-");
        Self::ALL.iter().copied().find(|scenario| scenario.name() == name).ok_or_else(|| {
            let names: Vec<&str> = Self::ALL.iter().map(|scenario| scenario.name()).collect();
            ParseError::new(format!("{text:?} is not a scenario; use one of {}", names.join(", ")))
        })
    }
}

/// A scenario that is playing. Dropping it stops it.
#[derive(Debug)]
#[must_use = "the scenario stops when this is dropped"]
pub struct Playback {
    stop: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Playback {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Playback {
    pub(super) fn start(
        machine: &Machine,
        scenario: Scenario,
        pid: Option<Pid>,
    ) -> Result<Playback, Error> {
        machine.state().host.makes_up_pids |= pid.is_none();
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let gpus = machine.gpus().iter().map(|gpu| Location::Gpu(gpu.id)).collect();
        let mut stage = Stage {
            machine: machine.clone(),
            gpus,
            stopped,
            fixed_pid: pid,
            pid: Pid::this(),
            round: 0,
            fresh: 0,
        };

        let thread = spawn("kfd-scenario", move || while stage.play(scenario).is_some() {})?;
        Ok(Playback { stop: Some(stop), thread: Some(thread) })
    }
}

/// Each script returns `None` as soon as playback is stopped.
struct Stage {
    machine: Machine,
    gpus: Vec<Location>,
    stopped: Receiver<()>,
    fixed_pid: Option<Pid>,
    pid: Pid,
    round: u32,
    /// How much address space has been used up.
    fresh: u64,
}

impl Stage {
    fn play(&mut self, scenario: Scenario) -> Option<()> {
        self.round = self.round.wrapping_add(1);
        match scenario {
            Scenario::Healthy => self.healthy(),
            Scenario::EvictionStorm => self.eviction_storm(),
            Scenario::PingPong => self.ping_pong(),
            Scenario::FaultReset => self.fault_and_reset(),
            Scenario::Churn => self.short_lived_process(),
            Scenario::NoProgress => self.waiting_ranks(),
            Scenario::Tour => {
                self.healthy()?;
                self.eviction_storm()?;
                self.ping_pong()?;
                self.fault_and_reset()
            }
        }
    }

    fn healthy(&mut self) -> Option<()> {
        self.enter(4242, "python3", &cgroups::service("jupyter"))?;
        self.give_work(0, Work::Advancing);
        for shard in 0..4 {
            self.fresh += 64 * MIB;
            let range = AddressRange { start: HEAP + self.fresh, size: 64 * MIB };
            self.migrate(shard % self.gpus.len(), range, MigrationTrigger::Prefetch)?;
            let staging = AddressRange { start: HEAP - 2 * MIB, size: 2 * MIB };
            self.everywhere(&Detail::unmap_from_gpu(staging, UnmapTrigger::UnmapFromCpu));
            self.pause(100_000)?;
        }
        Some(())
    }

    fn eviction_storm(&mut self) -> Option<()> {
        self.enter(5120, "llama-server", &cgroups::pod(0))?;
        self.give_work(0, Work::Advancing);
        for retries in [0, 3, 1, 6] {
            self.bump("compact_daemon_wake", 1);
            self.bump("pgmigrate_success", 40_000 * (retries + 1));
            self.evict_by_compaction(EvictionTrigger::Userptr);
            self.pause(2_000)?;
            self.evict_by_compaction(EvictionTrigger::Svm);
            self.pause(4_000)?;
            self.everywhere(&Detail::queue_restore(false));
            for _ in 0..retries {
                self.everywhere(&Detail::queue_restore(true));
                self.pause(45_000)?;
            }
            self.everywhere(&Detail::queue_restore(false));
            self.pause(150_000)?;
        }
        Some(())
    }

    fn ping_pong(&mut self) -> Option<()> {
        self.enter(6033, "stencil", &cgroups::container(1))?;
        self.give_work(0, Work::Advancing);
        let buffer = AddressRange { start: HEAP - 1024 * MIB, size: 2 * MIB };
        for _ in 0..6 {
            self.raise(0, &Detail::page_fault_start(buffer.start, Access::Write));
            self.migrate(0, buffer, MigrationTrigger::PageFaultGpu)?;
            self.raise(0, &Detail::page_fault_end(buffer.start, Resolution::Migrated));
            self.pause(30_000)?;
            for start in [buffer.start, buffer.start + MIB] {
                self.migrate(0, AddressRange { start, size: MIB }, MigrationTrigger::PageFaultCpu)?;
            }
            self.pause(30_000)?;
        }
        Some(())
    }

    fn fault_and_reset(&mut self) -> Option<()> {
        const NAME: &str = "train.py";
        self.enter(7000 + self.round % 20_000, NAME, &cgroups::slurm_job(self.round))?;
        let (gpu, tid) = (self.gpus.len() - 1, Tid::new(self.pid.get()));
        let too_hot = ThrottleReasons::from_bits(1 << 32 | 1);
        self.raise(gpu, &Detail::thermal_throttle(too_hot, 26 * u64::from(self.round)));
        self.pause(100_000)?;
        // An MI300X reports one fault from each of its eight dies.
        for _ in 0..8 {
            self.raise(gpu, &Detail::vm_fault(tid, NAME));
        }
        self.pause(200_000)?;
        self.raise(gpu, &Detail::gpu_pre_reset(self.round, Some("MES hang")));
        self.everywhere(&Detail::queue_eviction(EvictionTrigger::Suspend));
        self.pause(400_000)?;
        self.raise(gpu, &Detail::gpu_post_reset(self.round));
        self.pause(100_000)?;
        self.leave(NAME);
        self.pause(1_400_000)
    }

    /// About a hundred events. Every other process ends without a word, as on older drivers.
    fn short_lived_process(&mut self) -> Option<()> {
        const NAME: &str = "worker";
        const WORKERS_A_POD: u32 = 10;
        let pod = cgroups::pod(self.round / WORKERS_A_POD);
        self.enter(10_000 + self.round % 4_000_000, NAME, &pod)?;
        for _ in 0..22 {
            self.fresh = (self.fresh + MIB) % (1 << 39);
            let range = AddressRange { start: HEAP + self.fresh, size: MIB };
            let migration = Migration::new(
                range,
                Location::System,
                self.gpus[0],
                MigrationTrigger::PageFaultGpu,
            );
            self.raise(0, &Detail::page_fault_start(range.start, Access::Read));
            self.raise(0, &Detail::migrate_start(migration, None, None));
            self.raise(0, &Detail::migrate_end(migration, Outcome::Succeeded));
            self.raise(0, &Detail::page_fault_end(range.start, Resolution::Migrated));
        }
        self.raise(0, &Detail::page_fault_start(HEAP, Access::Read));
        self.everywhere(&Detail::queue_eviction(EvictionTrigger::Svm));
        self.everywhere(&Detail::queue_restore(false));
        self.everywhere(&Detail::queue_eviction(EvictionTrigger::Userptr));
        if self.round.is_multiple_of(2) {
            self.leave(NAME);
        }
        self.machine.state().host.exit(self.pid);
        self.pause(100)
    }

    fn waiting_ranks(&mut self) -> Option<()> {
        const COLLECTIVE: Work =
            Work::WaitingAt("ncclDevKernel_Generic(ncclDevComm*, channelMasks, ncclWork*)");
        for (rank, work) in (0..).zip([COLLECTIVE, COLLECTIVE, Work::Idle, COLLECTIVE]) {
            self.enter(8100 + rank, "train.py", &cgroups::slurm_job(1))?;
            self.give_work(rank as usize, work);
            if let Some(process) = self.machine.state().host.processes.get_mut(&self.pid) {
                process.identity.rank = Some(rank);
            }
            if self.round == 1 {
                let weights = AddressRange { start: HEAP, size: 64 * MIB };
                self.migrate(rank as usize % self.gpus.len(), weights, MigrationTrigger::Prefetch)?;
            }
            if self.fixed_pid.is_some() {
                break;
            }
        }
        self.pause(1_000_000)
    }

    fn give_work(&self, gpu: usize, work: Work) {
        let queue = self.gpus[gpu % self.gpus.len()].gpu().map(|gpu| (self.pid, (gpu, work)));
        self.machine.state().host.queues.extend(queue);
    }

    fn leave(&self, name: &str) {
        if self.fixed_pid.is_none() {
            self.everywhere(&Detail::process_end(Tid::new(self.pid.get()), name));
            self.machine.state().host.exit(self.pid);
        }
    }

    /// Makes this the process whose events follow, and starts it if it is new.
    fn enter(&mut self, made_up_pid: u32, name: &str, cgroup: &str) -> Option<()> {
        self.gpus.first()?;
        self.pid = self.fixed_pid.or(Pid::new(made_up_pid))?;
        if self.fixed_pid.is_none() && self.machine.state().host.start(self.pid, name, cgroup) {
            self.everywhere(&Detail::process_start(Tid::new(self.pid.get()), name));
        }
        Some(())
    }

    /// Moves the range to the GPU, or back if the CPU faulted, at 20 GB/s.
    fn migrate(&self, gpu: usize, range: AddressRange, trigger: MigrationTrigger) -> Option<()> {
        let (from, to) = match trigger {
            MigrationTrigger::PageFaultCpu => (self.gpus[gpu], Location::System),
            _ => (Location::System, self.gpus[gpu]),
        };
        let migration = Migration::new(range, from, to, trigger);
        let prefetch = (trigger == MigrationTrigger::Prefetch).then_some(to);
        self.raise(gpu, &Detail::migrate_start(migration, prefetch, None));
        let playing = self.pause(range.size / 20_000);
        self.raise(gpu, &Detail::migrate_end(migration, Outcome::Succeeded));
        playing
    }

    fn raise(&self, gpu: usize, detail: &Detail) {
        self.machine.raise(gpu, self.pid, detail);
    }

    fn everywhere(&self, detail: &Detail) {
        (0..self.gpus.len()).for_each(|gpu| self.raise(gpu, detail));
    }

    /// Also tells the host who did it, as a probe in the kernel would see.
    fn evict_by_compaction(&self, trigger: EvictionTrigger) {
        let frames = ["compact_zone", "kcompactd"].map(String::from).into();
        let culprit = Culprit {
            pid: Some(self.pid),
            cause: Cause::Compaction,
            by: Text::new("kcompactd0"),
            by_pid: None,
            frames,
        };
        let time = BootTime::now();
        self.machine.state().host.add_culprit(time, culprit);
        for gpu in 0..self.gpus.len() {
            self.machine.raise_at(time, gpu, self.pid, &Detail::queue_eviction(trigger));
        }
    }

    fn bump(&self, reading: &'static str, by: u64) {
        *self.machine.state().host.readings.entry(reading).or_default() += by;
    }

    fn pause(&self, microseconds: u64) -> Option<()> {
        let waited = self.stopped.recv_timeout(Duration::from_micros(microseconds));
        (waited == Err(RecvTimeoutError::Timeout)).then_some(())
    }
}
