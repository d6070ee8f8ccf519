//! Counts a fault or reset once, however many dies or partitions report it.

use std::collections::VecDeque;

use crate::event::detail::{Detail, Event};
use crate::event::gpu::PciAddress;
use crate::event::header::Header;
use crate::event::units::{BootTime, GpuId, Pid, SECOND_NS};

const MAX_RECENT: usize = 256;
const SAME_MOMENT_NS: u64 = SECOND_NS;
/// How long a reset may take and still be joined with its end.
const LONGEST_RESET_NS: u64 = 600 * SECOND_NS;

/// One VM fault, reset or throttling of one device.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Incident {
    /// The first event that told of it.
    pub detail: Detail,
    /// When. In a file of bare lines, the last stamp before it.
    pub time: BootTime,
    /// When a reset finished, if it did.
    pub end: Option<BootTime>,
    /// The device, if the input lists its GPUs.
    pub pci: Option<PciAddress>,
    /// The GPU that told first.
    pub gpu: Option<GpuId>,
    /// The process at fault, if known.
    pub pid: Option<Pid>,
    /// How many events told of it, not counting the ends of a reset whose start was seen.
    pub reports: u64,
    /// Each GPU that told of a reset, with its own number for it.
    witnesses: Vec<(Option<GpuId>, u32)>,
}

impl Incident {
    /// The device, or the GPU where that is all that is known.
    pub(crate) fn device(&self) -> (Option<PciAddress>, Option<GpuId>) {
        (self.pci, self.gpu.filter(|_| self.pci.is_none()))
    }

    pub(crate) fn is_reset(&self) -> bool {
        !self.witnesses.is_empty()
    }

    /// Whether `later`, from the same stream, tells of this again.
    fn is_repeated_by(&self, later: &Self) -> bool {
        let gap = later.time.nanos_since(self.time);
        let Some(witness @ (gpu, sequence)) = later.witnesses.first() else {
            let is_fault = matches!(self.detail, Detail::VmFault { .. });
            return is_fault && self.detail == later.detail && gap <= SAME_MOMENT_NS;
        };
        let has_number = self.witnesses.iter().any(|other| other.1 == *sequence);
        let is_new_gpu = self.witnesses.iter().all(|other| other.0 != *gpu);
        match later.detail {
            Detail::GpuPostReset { .. } => {
                self.witnesses.contains(witness) || (has_number && is_new_gpu)
            }
            // Bare lines name no GPU, but partitions all begin before any of them ends.
            _ if gpu.is_none() => has_number && self.end.is_none(),
            _ => self.is_reset() && is_new_gpu && (has_number || gap <= SAME_MOMENT_NS),
        }
    }

    /// Whether another listener on the same boot saw the same thing.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let gap = self.time.as_nanos().abs_diff(other.time.as_nanos());
        self.device() == other.device()
            && match self.detail {
                Detail::VmFault { .. } => self.detail == other.detail && gap <= SAME_MOMENT_NS,
                // A listener can be slow to read, and these carry a running count.
                Detail::ThermalThrottle { .. } => {
                    self.detail == other.detail && gap <= LONGEST_RESET_NS
                }
                _ => {
                    gap <= LONGEST_RESET_NS
                        && self.witnesses.iter().any(|a| other.witnesses.iter().any(|b| a.1 == b.1))
                }
            }
    }
}

/// Merges equal VM faults from one device within a second, and one reset's reports from all of a
/// device's partitions. Events must come in the order in which they were read.
///
/// ```
/// use kfd_events::analysis::Incidents;
/// use kfd_events::{Item, recording::Reader};
///
/// let reader = Reader::new(&b"1 2a:python3\n1 2a:python3\n3 1 MES hang\n4 1 \n"[..])?;
/// let mut incidents = Incidents::new(reader.header());
/// let mut reports = Vec::new();
/// for item in reader {
///     if let Item::Event(event) = item? {
///         incidents.push(&event, |done| reports.push(done.reports));
///     }
/// }
/// incidents.finish(|done| reports.push(done.reports));
/// assert_eq!(reports, [2, 1]);
/// # Ok::<(), kfd_events::recording::ReadError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Incidents {
    devices: Vec<(GpuId, PciAddress)>,
    recent: VecDeque<Incident>,
    last_stamp: BootTime,
}

impl Incidents {
    /// A merger for the stream that `header` describes.
    pub fn new(header: &Header) -> Self {
        let devices = header.coverage.gpus.iter().map(|gpu| (gpu.id, gpu.pci)).collect();
        Self { devices, recent: VecDeque::new(), last_stamp: BootTime::BOOT }
    }

    /// Takes the next event, and returns whether it is the first to tell of an incident. `sink`
    /// gets older incidents that nothing more will be added to.
    pub fn push(&mut self, event: &Event, mut sink: impl FnMut(Incident)) -> bool {
        self.last_stamp = event.time.unwrap_or(self.last_stamp);
        let (time, gpu) = (self.last_stamp, event.gpu);
        let (witnesses, end) = match event.detail {
            Detail::VmFault { .. } | Detail::ThermalThrottle { .. } => (Vec::new(), None),
            Detail::GpuPreReset { sequence, .. } => (vec![(gpu, sequence)], None),
            Detail::GpuPostReset { sequence, .. } => (vec![(gpu, sequence)], Some(time)),
            _ => return false,
        };
        let pci = self.devices.iter().find(|device| Some(device.0) == gpu).map(|device| device.1);
        let new = Incident {
            detail: event.detail.clone(),
            time,
            end,
            pci,
            gpu,
            pid: event.pid,
            reports: 1,
            witnesses,
        };

        let is_live = |old: &&mut Incident| time.nanos_since(old.time) <= LONGEST_RESET_NS;
        let mut same_device =
            self.recent.iter_mut().rev().filter(is_live).filter(|old| old.device() == new.device());
        if let Some(old) = same_device.find(|old| old.is_repeated_by(&new)) {
            let began_unseen = matches!(old.detail, Detail::GpuPostReset { .. });
            old.reports += u64::from(end.is_none() || began_unseen);
            old.end = old.end.max(end);
            old.pid = old.pid.or(new.pid);
            if old.witnesses.len() < MAX_RECENT {
                old.witnesses.extend(new.witnesses);
            }
            return false;
        }
        self.recent.push_back(new);
        if self.recent.len() > MAX_RECENT {
            // A storm of faults must not push out a reset that has yet to end.
            let oldest = self
                .recent
                .iter()
                .take(MAX_RECENT / 2)
                .position(|old| !old.is_reset() || old.end.is_some());
            self.recent.remove(oldest.unwrap_or(0)).into_iter().for_each(&mut sink);
        }
        true
    }

    /// Ends the stream, and hands `sink` the remaining incidents, oldest first.
    pub fn finish(self, sink: impl FnMut(Incident)) {
        self.recent.into_iter().for_each(sink);
    }
}
