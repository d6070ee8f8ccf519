//! Finds the ranges that go back and forth, whatever the sizes of the pieces in which they do.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::analysis::collections::{Map, median};
use crate::analysis::report::figures::Bounce;
use crate::analysis::track::buffers::BufferNames;
use crate::analysis::track::processes::id::ProcessId;
use crate::event::codes::MigrationTrigger;
use crate::event::detail::Migration;
use crate::event::units::{AddressRange, BootTime, Location};

const MAX_SEGMENTS: usize = 100_000;
/// One read of a lane holds fewer lines than this.
const RECENT_FREES: usize = 512;
/// Going to a GPU and coming back once is how results are fetched.
const FEWEST_TRIPS: u64 = 2;

/// One address space as one GPU sees it. Each GPU is followed alone, because only its own lane is in order.
type Space = (ProcessId, Option<Location>, u32);

/// How the round trips, the faulted moves and the prefetches change at each address.
type Changes = BTreeMap<u64, [i128; 3]>;

/// The moves of one buffer, not counting one in the same direction as the last.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct MoveCounts {
    all: u32,
    by_faults: u32,
    prefetches_to_gpu: u32,
}

/// Addresses that have always moved together.
#[derive(Debug, Clone, Copy)]
struct Segment {
    end: u64,
    moves: MoveCounts,
    /// Those of the busiest buffer that was here before and has been freed.
    earlier_moves: MoveCounts,
    on_gpu: bool,
    last_moved: BootTime,
}

impl Segment {
    fn record(&mut self, step: MoveStep) {
        let moves = &mut self.moves;
        if moves.all == 0 || self.on_gpu != step.to_gpu {
            moves.all = moves.all.saturating_add(1);
            moves.by_faults = moves.by_faults.saturating_add(step.by_fault.into());
            moves.prefetches_to_gpu =
                moves.prefetches_to_gpu.saturating_add(step.is_prefetch_to_gpu.into());
        }
        (self.on_gpu, self.last_moved) = (step.to_gpu, step.time);
    }

    /// Whatever moves here next is another buffer.
    fn record_free(&mut self, time: BootTime) {
        let moves = std::mem::take(&mut self.moves);
        // If the next buffer's moves were read first, the two cannot be told apart, and neither counts.
        if self.last_moved <= time {
            self.earlier_moves = self.earlier_moves.max(moves);
        }
    }

    fn most_moves(&self) -> MoveCounts {
        self.moves.max(self.earlier_moves)
    }
}

#[derive(Debug, Clone, Copy)]
struct MoveStep {
    to_gpu: bool,
    by_fault: bool,
    is_prefetch_to_gpu: bool,
    time: BootTime,
}

#[derive(Debug, Clone, Default)]
struct Segments {
    by_start: BTreeMap<u64, Segment>,
    name: Option<Arc<str>>,
}

impl Segments {
    /// Returns how many segments it added.
    fn record(&mut self, start: u64, end: u64, step: MoveStep) -> usize {
        if let Some(same) = self.by_start.get_mut(&start).filter(|segment| segment.end == end) {
            same.record(step);
            return 0;
        }
        match self.by_start.range(..end).next_back() {
            _ if start >= end => 0,
            Some((_, segment)) if segment.end > start => self.record_overlap(start, end, step),
            _ => self.insert(start, end, step),
        }
    }

    fn insert(&mut self, start: u64, end: u64, step: MoveStep) -> usize {
        let (moves, earlier_moves) = Default::default();
        let mut segment =
            Segment { end, moves, earlier_moves, on_gpu: false, last_moved: step.time };
        segment.record(step);
        self.by_start.insert(start, segment);
        1
    }

    /// Returns how many segments it added.
    fn record_free(&mut self, start: u64, end: u64, time: BootTime) -> usize {
        let before = self.by_start.len();
        self.split_at(start, end);
        // The driver splits a large buffer into ranges, and says nothing when it frees one that has
        // left the GPU in a single move. So a neighbour that has moved in step with these goes with them.
        let freed = self.by_start.range(start..end).map(|(_, segment)| segment.moves.all).max();
        let is_in_step = |segment: &Segment| {
            freed.is_some_and(|moves| segment.moves.all <= moves.saturating_add(1))
        };
        let left = self
            .by_start
            .range(..start)
            .next_back()
            .filter(|(_, left)| left.end == start && is_in_step(left));
        let first = left.map_or(start, |(&first, _)| first);
        let last = self
            .by_start
            .get(&end)
            .filter(|right| is_in_step(right))
            .map_or(end, |right| right.end);
        self.by_start.range_mut(first..last).for_each(|(_, segment)| segment.record_free(time));
        self.by_start.len() - before
    }

    /// Makes sure that no segment reaches across either address.
    fn split_at(&mut self, start: u64, end: u64) {
        for cut in [start, end] {
            if let Some((_, left)) =
                self.by_start.range_mut(..cut).next_back().filter(|(_, left)| left.end > cut)
            {
                let right = *left;
                left.end = cut;
                self.by_start.insert(cut, right);
            }
        }
    }

    fn record_overlap(&mut self, start: u64, end: u64, step: MoveStep) -> usize {
        let before = self.by_start.len();
        self.split_at(start, end);
        let (mut holes, mut covered) = (Vec::new(), start);
        for (&first, segment) in self.by_start.range_mut(start..end) {
            holes.extend((covered < first).then_some((covered, first)));
            segment.record(step);
            covered = segment.end;
        }
        for (start, end) in holes.into_iter().chain((covered < end).then_some((covered, end))) {
            self.insert(start, end, step);
        }
        self.by_start.len() - before
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Bounces {
    spaces: Map<Space, Segments>,
    segments: usize,
    /// Unmaps have a lane of their own, so one can be read before the last moves of its buffer.
    recent_frees: VecDeque<(Space, BootTime, AddressRange)>,
    last_free: Option<BootTime>,
    /// Whether some ranges had to be forgotten.
    pub(super) overflowed: bool,
}

impl Bounces {
    pub(super) fn record(
        &mut self,
        names: &BufferNames,
        process: ProcessId,
        gpu: Option<Location>,
        time: BootTime,
        migration: &Migration,
    ) {
        let by_fault = matches!(
            migration.trigger,
            MigrationTrigger::PageFaultGpu | MigrationTrigger::PageFaultCpu
        );
        if Some(time) < self.last_free
            && self.is_freed_later((process, gpu, 0), time, migration.range)
        {
            return;
        }
        let to_gpu = migration.is_to_gpu();
        let is_prefetch_to_gpu = to_gpu && migration.trigger == MigrationTrigger::Prefetch;
        let step = MoveStep { to_gpu, by_fault, is_prefetch_to_gpu, time };
        let (mut start, end) = (migration.range.start, migration.range.end());
        if !names.is_unused() {
            for buffer in names.at(time, migration.range) {
                let (first, last) =
                    (buffer.range.start.max(start), buffer.range.end().min(end).max(start));
                self.segments +=
                    self.spaces.entry((process, gpu, 0)).or_default().record(start, first, step);
                let named = self.spaces.entry((process, gpu, buffer.id)).or_default();
                named.name.get_or_insert_with(|| Arc::clone(&buffer.name));
                self.segments += named.record(first, last, step);
                start = last;
            }
        }
        // Without `entry`, which here costs a tenth of a whole report.
        self.segments += match self.spaces.get_mut(&(process, gpu, 0)) {
            Some(space) => space.record(start, end, step),
            None => self.spaces.entry((process, gpu, 0)).or_default().record(start, end, step),
        };
        // A space costs about as much as eight segments.
        if self.segments + 8 * self.spaces.len() > MAX_SEGMENTS {
            self.forget_half();
        }
    }

    /// Takes an unmap by the CPU. A new buffer at the same address does not go on with the old one's trips.
    pub(super) fn record_free(
        &mut self,
        names: &BufferNames,
        process: ProcessId,
        gpu: Option<Location>,
        time: BootTime,
        range: AddressRange,
    ) {
        if self.recent_frees.len() >= RECENT_FREES {
            self.recent_frees.pop_front();
        }
        self.recent_frees.push_back(((process, gpu, 0), time, range));
        self.last_free = self.last_free.max(Some(time));
        let named: Vec<u32> = names.at(time, range).iter().map(|buffer| buffer.id).collect();
        for buffer in named.into_iter().chain([0]) {
            if let Some(space) = self.spaces.get_mut(&(process, gpu, buffer)) {
                self.segments += space.record_free(range.start, range.end(), time);
            }
        }
        if self.segments > MAX_SEGMENTS {
            self.forget_half();
        }
    }

    /// A neighbour counts too, as in [`Segments::record_free`].
    #[cold]
    fn is_freed_later(&self, space: Space, time: BootTime, moved: AddressRange) -> bool {
        self.recent_frees.iter().any(|&(owner, freed_at, range)| {
            owner == space
                && time < freed_at
                && range.start <= moved.end()
                && moved.start <= range.end()
        })
    }

    /// Keeps the segments that have moved most, and among equals the latest.
    #[cold]
    fn forget_half(&mut self) {
        let worth =
            |start: u64, segment: &Segment| (segment.most_moves().all, segment.last_moved, start);
        let all = self.spaces.values().flat_map(|space| &space.by_start);
        let cutoff = median(all.map(|(&start, segment)| worth(start, segment)));
        self.spaces.retain(|_, space| {
            let kept = std::mem::take(&mut space.by_start).into_iter();
            space.by_start =
                kept.filter(|(start, segment)| Some(worth(*start, segment)) > cutoff).collect();
            !space.by_start.is_empty()
        });
        self.segments = self.spaces.values().map(|space| space.by_start.len()).sum();
        self.overflowed = true;
    }

    /// Each process's bouncing ranges, the one that moved most bytes first.
    pub(super) fn finish(self) -> BTreeMap<ProcessId, Vec<Bounce>> {
        // Summed over GPUs.
        let mut buffers: BTreeMap<_, (Option<Arc<str>>, Changes)> = BTreeMap::new();
        for ((process, _, buffer), space) in self.spaces {
            for (start, segment) in
                space.by_start.into_iter().filter(|(_, segment)| segment.most_moves().all > 1)
            {
                let (_, changes) = buffers
                    .entry((process, buffer))
                    .or_insert_with(|| (space.name.clone(), Changes::new()));
                for (address, sign) in [(start, 1), (segment.end, -1)] {
                    let (change, moves) =
                        (changes.entry(address).or_default(), segment.most_moves());
                    for (sum, count) in change.iter_mut().zip([
                        moves.all / 2,
                        moves.by_faults,
                        moves.prefetches_to_gpu,
                    ]) {
                        *sum += sign * i128::from(count);
                    }
                }
            }
        }
        let mut found: BTreeMap<ProcessId, Vec<Bounce>> = BTreeMap::new();
        for ((process, _), (name, changes)) in buffers {
            let ranges = ranges(&changes, name.as_deref());
            found.entry(process).or_default().extend(if name.is_some() {
                joined(ranges)
            } else {
                ranges
            });
        }
        for bounces in found.values_mut() {
            bounces.sort_by_key(|bounce| (std::cmp::Reverse(bounce.bytes_moved()), bounce.address));
        }
        found
    }
}

/// Makes one row of a named buffer's pieces, with their total size and their mean of round trips.
/// Pieces that call for a finding are kept apart from those that do not, so that none is hidden.
fn joined(pieces: Vec<Bounce>) -> Vec<Bounce> {
    let join = |pieces: Vec<Bounce>| {
        let trips = |piece: &Bounce| u128::from(piece.size_bytes) * u128::from(piece.round_trips);
        let size_bytes: u64 = pieces.iter().map(|piece| piece.size_bytes).sum();
        let mean = pieces.iter().map(trips).sum::<u128>().checked_div(size_bytes.into())?;
        let by_page_faults = pieces.iter().all(|piece| piece.by_page_faults);
        let first = pieces.into_iter().next()?;
        Some(Bounce { size_bytes, round_trips: mean as u64, by_page_faults, ..first })
    };
    let (findings, others) = pieces.into_iter().partition(Bounce::is_ping_pong);
    [findings, others].into_iter().filter_map(join).collect()
}

fn ranges(changes: &Changes, name: Option<&str>) -> Vec<Bounce> {
    let (mut bounces, mut trips, mut faulted, mut prefetched) = (Vec::<Bounce>::new(), 0, 0, 0);
    let mut fewest = 0;
    for ((&start, change), &end) in changes.iter().zip(changes.keys().skip(1)) {
        (trips, faulted, prefetched) =
            (trips + change[0], faulted + change[1], prefetched + change[2]);
        let (round_trips, size_bytes) = (trips as u64, end - start);
        let follows = |last: &Bounce| {
            AddressRange { start: last.address, size: last.size_bytes }.end() == start
        };
        match bounces.last_mut() {
            _ if round_trips < FEWEST_TRIPS => {}
            // The input can end while only some pieces of a range are back.
            Some(last)
                if follows(last)
                    && last.round_trips.max(round_trips) - round_trips.min(fewest) <= 1 =>
            {
                (last.size_bytes, last.is_one_piece) = (last.size_bytes + size_bytes, false);
                last.round_trips = last.round_trips.max(round_trips);
                fewest = fewest.min(round_trips);
            }
            _ => {
                fewest = round_trips;
                let (by_page_faults, name) = (faulted >= trips, name.map(str::to_owned));
                bounces.push(Bounce {
                    address: start,
                    size_bytes,
                    round_trips,
                    name,
                    by_page_faults,
                    is_one_piece: true,
                    is_prefetched: 2 * prefetched > trips,
                });
            }
        }
    }
    bounces
}
