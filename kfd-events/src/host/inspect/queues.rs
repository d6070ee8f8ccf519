//! Finds and reads the AQL queues that ROCm's runtime has made in a process.
//!
//! The layouts are those of `amd_hsa_queue.h`, `amd_hsa_signal.h` and `hsa.h`. A queue's descriptor has a
//! small allocation to itself, so only the start of each such allocation is read. That keeps the search
//! quick in a process of any size, and away from the job's data.

use super::address_space::{AddressSpace, Backing, number};
use super::kernels::KernelNames;
use super::look::QueueReading;
use crate::event::progress::{Packet, QueueHead, Unreadable};
use crate::event::units::GpuId;
use crate::host::mappings::{Mapping, Mappings};

// The offsets in `amd_queue_t`.
const RING: usize = 8;
const DOORBELL_SIGNAL: usize = 16;
const RING_PACKETS: usize = 24;
pub(super) const WRITE_INDEX: usize = 56;
const READ_INDEX: usize = 128;
/// This field holds the offset of the read index, which makes it a mark of the layout.
const READ_INDEX_OFFSET: usize = 136;
const DESCRIPTOR_BYTES: usize = 140;

// The offsets in `amd_signal_t`.
const SIGNAL_DOORBELL: usize = 8;
const SIGNAL_QUEUE: usize = 48;
const SIGNAL_BYTES: usize = 56;

// The offsets in a packet.
const KERNEL_OBJECT: usize = 32;
const PACKET_BYTES: u64 = 64;

/// The offset of a doorbell mapping has this in its top two bits, and the GPU's id in the next sixteen.
const DOORBELL_TYPE: u64 = 3;

/// The runtime can put a few barriers behind a kernel.
const LOOK_BACK: u64 = 4;

const LARGEST_ALLOCATION: u64 = 64 << 10;
const MAX_CANDIDATES: usize = 16_384;
/// The driver gives a process no more than this on one GPU.
const MAX_QUEUES: usize = 1024;

/// Reads the queues of one address space, which may hold anything.
#[derive(Default)]
#[allow(missing_debug_implementations, reason = "it holds open files of any kind")]
pub struct QueueReader {
    mappings: Mappings,
    /// The address of each descriptor, and its GPU.
    found: Vec<(u64, GpuId)>,
    kernels: KernelNames,
}

impl QueueReader {
    /// Looks for the queues anew. `expected` is how many the driver lists, if that is known.
    pub fn search(
        &mut self,
        space: &dyn AddressSpace,
        expected: Option<usize>,
    ) -> Result<(), Unreadable> {
        self.mappings = Mappings::parse(&space.maps()?);
        let pairs = self.mappings.0.windows(2).filter(|pair| may_hold_a_descriptor(&pair[0]));
        let (guarded, others): (Vec<_>, Vec<_>) =
            pairs.take(MAX_CANDIDATES).partition(|pair| has_a_guard_page(&pair[0], &pair[1]));
        let queue = |pair: &[Mapping]| Some((pair[0].start, self.gpu_of(space, pair[0].start)?));
        let mut found = Vec::from_iter(guarded.into_iter().filter_map(queue));
        // The kernel can give a guard page's place to a later mapping.
        if expected.is_none_or(|expected| found.len() < expected) {
            found.extend(others.into_iter().filter_map(queue));
        }
        found.truncate(MAX_QUEUES);
        self.found = found;
        Ok(())
    }

    /// Whether the process can tell a GPU of new work, which shows that it has made a queue.
    pub(super) fn has_doorbells(&self) -> bool {
        self.mappings.0.iter().any(|mapping| doorbells_gpu(mapping).is_some())
    }

    /// The queues that the last search found. `None` if one of them is no longer there.
    pub fn read(&mut self, space: &dyn AddressSpace) -> Option<Vec<QueueReading>> {
        self.kernels.begin_look();
        (0..self.found.len()).map(|place| self.read_queue(space, self.found[place])).collect()
    }

    fn bytes(&self, space: &dyn AddressSpace, address: u64, len: usize) -> Option<Vec<u8>> {
        let is_buffer = self.mappings.at(address).is_some_and(is_drivers_buffer);
        space.read(address, len, if is_buffer { Backing::Buffer } else { Backing::Pages })
    }

    fn descriptor(&self, space: &dyn AddressSpace, address: u64) -> Option<Vec<u8>> {
        self.bytes(space, address, DESCRIPTOR_BYTES).filter(|bytes| {
            number::<4>(bytes, READ_INDEX_OFFSET) == READ_INDEX as u64
                && number::<4>(bytes, RING_PACKETS).is_power_of_two()
        })
    }

    /// `None` unless this is a descriptor whose doorbell is a GPU's. A profiler's stand-in for a queue has none.
    fn gpu_of(&self, space: &dyn AddressSpace, address: u64) -> Option<GpuId> {
        let signal = number::<8>(&self.descriptor(space, address)?, DOORBELL_SIGNAL);
        let signal = self.bytes(space, signal, SIGNAL_BYTES)?;
        let doorbells = self.mappings.at(number::<8>(&signal, SIGNAL_DOORBELL))?;
        doorbells_gpu(doorbells).filter(|_| number::<8>(&signal, SIGNAL_QUEUE) == address)
    }

    fn read_queue(
        &mut self,
        space: &dyn AddressSpace,
        (address, gpu_id): (u64, GpuId),
    ) -> Option<QueueReading> {
        let descriptor = self.descriptor(space, address)?;
        let (ring, size) = (number::<8>(&descriptor, RING), number::<4>(&descriptor, RING_PACKETS));
        let read_index = number::<8>(&descriptor, READ_INDEX);
        // The two indexes are not read at one instant, so the GPU can seem to be ahead.
        let waiting = number::<8>(&descriptor, WRITE_INDEX).saturating_sub(read_index);
        let packet = |index: u64| {
            self.bytes(space, ring.checked_add(index % size * PACKET_BYTES)?, PACKET_BYTES as usize)
        };
        let first = (waiting > 0).then(|| packet(read_index));
        let head =
            first.as_ref().map(|packet| packet.as_ref().map_or(Packet::Other, |it| kind(it[0])));
        let launch = first.flatten().filter(|_| head == Some(Packet::Dispatch));
        // In a ring that is nearly full, the places before the head have been written again.
        let earlier = read_index.min(size.saturating_sub(waiting)).min(LOOK_BACK);
        let earlier = Vec::from_iter(
            (1..=earlier).filter(|_| launch.is_none()).filter_map(|back| packet(read_index - back)),
        );

        let mut name = |packet: Vec<u8>| {
            self.kernels.name(space, &mut self.mappings, number::<8>(&packet, KERNEL_OBJECT))
        };
        let kernel = launch.and_then(&mut name);
        // A used packet loses its kind. Where it was a barrier, this field is almost always zero.
        let previous = earlier.into_iter().find(|packet| number::<8>(packet, KERNEL_OBJECT) != 0);
        let previous_kernel = previous.and_then(name);
        let head = QueueHead { gpu_id, waiting, head, kernel, previous_kernel };
        Some(QueueReading { address, read_index, head })
    }
}

fn kind(header: u8) -> Packet {
    match header {
        1 => Packet::NotReady,
        2 => Packet::Dispatch,
        3 | 5 => Packet::Barrier,
        _ => Packet::Other,
    }
}

fn is_drivers_buffer(mapping: &Mapping) -> bool {
    mapping.path.starts_with(b"/dev/dri/renderD")
}

fn doorbells_gpu(mapping: &Mapping) -> Option<GpuId> {
    let is_doorbells = mapping.path == b"/dev/kfd" && mapping.offset >> 62 == DOORBELL_TYPE;
    GpuId::new((mapping.offset >> 46) as u16 as u32).filter(|_| is_doorbells)
}

fn may_hold_a_descriptor(mapping: &Mapping) -> bool {
    mapping.end.saturating_sub(mapping.start) <= LARGEST_ALLOCATION
        && mapping.permissions.starts_with(b"rw")
        && (is_drivers_buffer(mapping) || mapping.path.is_empty())
}

/// Behind each of its allocations, the runtime leaves a page that is not mapped or cannot be used.
fn has_a_guard_page(mapping: &Mapping, next: &Mapping) -> bool {
    next.start > mapping.end || next.permissions.starts_with(b"---")
}
