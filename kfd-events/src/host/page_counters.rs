//! Reads how much each process's migrations really moved. Events tell only what was asked for.

use std::collections::{HashMap, HashSet};

use super::host_process::Notes;
use super::listing::MovedBytes;
use super::probe::Presence;
use super::processes::HostProcesses;
use crate::event::gpu::Gpu;
use crate::event::note::{Fact, Note, PageCounters};
use crate::event::units::{BootTime, GpuId, Pid};

/// The driver counts a migration just after it has reported its end. The thread that does both can
/// lose its CPU in between, for up to the 100 ms of a control group's throttling.
const COUNTING_DELAY_NS: u64 = 200_000_000;

/// The last reading of one process's counters for one GPU.
#[derive(Debug)]
struct Reading {
    time: BootTime,
    moved: MovedBytes,
    is_in_stream: bool,
    /// The end of its latest migration, unless the reading surely includes that.
    uncounted: Option<BootTime>,
}

#[derive(Debug)]
pub(super) struct PageCounterReader {
    readings: HashMap<(Pid, GpuId), Reading>,
    /// The inodes of the driver's entries that are older than the stream.
    old_entries: HashSet<u64>,
    /// A migration that ended before this may belong to an entry that is gone.
    last_departure: BootTime,
    /// Those that could not be read since the last tick.
    unreadable: HashSet<(Pid, GpuId)>,
    /// When the migrations will have paused for long enough to be counted.
    pub(super) due: Option<BootTime>,
}

impl PageCounterReader {
    /// Notes where the counters of the watched processes stand at the start.
    pub(super) fn new(processes: &HostProcesses, gpus: &[Gpu]) -> Self {
        let (began, entries) = (BootTime::now(), processes.probe.entries());
        let mut readings = HashMap::new();
        for pid in
            entries.iter().map(|entry| entry.pid).filter(|&pid| processes.scope.includes(pid))
        {
            for gpu in gpus {
                if let Some(moved) = processes.probe.moved_bytes(pid, gpu.id) {
                    readings.insert((pid, gpu.id), Reading::new(BootTime::now(), moved));
                }
            }
        }
        Self {
            readings,
            old_entries: entries.iter().map(|entry| entry.inode).collect(),
            last_departure: began,
            unreadable: HashSet::new(),
            due: None,
        }
    }

    /// Takes the end of a migration. Before a process's first, it says that readings will follow.
    pub(super) fn on_migration(
        &mut self,
        (pid, gpu): (Pid, GpuId),
        end: BootTime,
        processes: &HostProcesses,
        notes: Notes,
    ) {
        if !self.readings.contains_key(&(pid, gpu)) {
            let Some(first) = self.first_reading(pid, gpu, processes) else { return };
            self.readings.insert((pid, gpu), first);
        }
        let Some(reading) = self.readings.get_mut(&(pid, gpu)) else { return };
        if !std::mem::replace(&mut reading.is_in_stream, true) {
            notes(reading.opening_note(pid, gpu));
        }
        reading.uncounted = reading.uncounted.max(Some(end));
        self.due = self.due.max(Some(end.plus(COUNTING_DELAY_NS)));
    }

    fn first_reading(
        &mut self,
        pid: Pid,
        gpu: GpuId,
        processes: &HostProcesses,
    ) -> Option<Reading> {
        let is_host_pid = processes.is_host_pid(pid) || processes.adopted.has_host_pid(pid);
        if !is_host_pid || self.unreadable.contains(&(pid, gpu)) {
            return None;
        }
        let Some(moved) = processes.probe.moved_bytes(pid, gpu) else {
            self.unreadable.insert((pid, gpu));
            return None;
        };
        Some(match self.old_entries.contains(&moved.inode) {
            true => Reading::new(BootTime::now(), moved),
            // A new entry's counters began at zero.
            false => {
                Reading::new(self.last_departure, MovedBytes { to_gpu: 0, to_system: 0, ..moved })
            }
        })
    }

    /// Ends of migrations on this GPU were lost, and the counters still have them.
    pub(super) fn on_loss(&mut self, gpu: GpuId, until: BootTime) {
        for (_, reading) in
            self.readings.iter_mut().filter(|(key, one)| key.1 == gpu && one.is_in_stream)
        {
            reading.uncounted = reading.uncounted.max(Some(until));
        }
    }

    /// Reads the counters of the processes that have migrated since their last reading.
    pub(super) fn read(&mut self, processes: &HostProcesses) -> Vec<Note> {
        let mut notes = Vec::new();
        self.due.take_if(|due| *due <= BootTime::now());
        self.readings.retain(|&(pid, gpu), reading| {
            let Some(uncounted) = reading.uncounted else { return true };
            let counted_until = counted_until(pid, processes);
            let Some(moved) = processes.probe.moved_bytes(pid, gpu) else {
                self.last_departure = BootTime::now();
                return false;
            };
            let last = std::mem::replace(reading, Reading::new(BootTime::now(), moved));
            reading.is_in_stream = true;
            if moved.inode != last.moved.inode {
                notes.push(reading.opening_note(pid, gpu));
                return true;
            }
            reading.uncounted = (uncounted > counted_until).then_some(uncounted);
            let counters = PageCounters {
                pid,
                gpu,
                since: last.time,
                counted_until,
                bytes_to_gpu: moved.to_gpu.saturating_sub(last.moved.to_gpu),
                bytes_to_system: moved.to_system.saturating_sub(last.moved.to_system),
            };
            notes.push(Note { time: reading.time, fact: Fact::PageCounters(counters) });
            true
        });
        notes
    }

    /// Forgets the entries that the driver has dropped. One that is still there must be kept,
    /// because a later first reading would count it from zero again.
    pub(super) fn forget_departed(&mut self, processes: &HostProcesses) {
        self.unreadable.clear();
        self.readings.retain(|&(pid, gpu), reading| {
            let is_there = processes.known.get(&pid).is_some_and(|known| !known.has_left())
                || processes
                    .probe
                    .moved_bytes(pid, gpu)
                    .is_some_and(|moved| moved.inode == reading.moved.inode);
            if !is_there {
                self.last_departure = BootTime::now();
            }
            is_there
        });
    }
}

/// A reading that is taken next includes every migration that had ended by this time.
fn counted_until(pid: Pid, processes: &HostProcesses) -> BootTime {
    let (now, in_proc) =
        (BootTime::now(), processes.known.get(&pid).and_then(|known| known.in_proc));
    match in_proc.map(|pid| processes.probe.presence(pid)) {
        Some(Presence::Gone(_)) => now,
        _ => BootTime::from_nanos(now.as_nanos().saturating_sub(COUNTING_DELAY_NS)),
    }
}

impl Reading {
    fn new(time: BootTime, moved: MovedBytes) -> Self {
        Self { time, moved, is_in_stream: false, uncounted: None }
    }

    fn opening_note(&self, pid: Pid, gpu: GpuId) -> Note {
        let time = self.time;
        let counters = PageCounters {
            pid,
            gpu,
            since: time,
            counted_until: time,
            bytes_to_gpu: 0,
            bytes_to_system: 0,
        };
        Note { time, fact: Fact::PageCounters(counters) }
    }
}
