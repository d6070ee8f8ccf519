//! Adds up how much of each named buffer moved, and in which regions.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::names::RangeNames;
use super::regions::{OTHER_NAMES as OTHER_REGIONS, Regions, share};
use crate::analysis::report::buffers::{BufferInRegion, BufferReport};
use crate::model::event::Migration;
use crate::model::units::BootTime;

const MAX_BUFFERS: usize = 4096;
/// How many pairs of a buffer and a region are kept apart.
const MAX_PAIRS: usize = 65_536;
const OTHER_BUFFERS: &str = "(other buffers)";

/// Bytes to a GPU, and bytes to the host.
type Moved = [u64; 2];

#[derive(Debug, Clone, Default)]
struct Total {
    moved: Moved,
    by_region: BTreeMap<Arc<str>, Moved>,
    is_lower_bound: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct BufferMoves {
    by_name: BTreeMap<Arc<str>, Total>,
    pairs: usize,
}

fn entry<'a, T: Default>(
    map: &'a mut BTreeMap<Arc<str>, T>,
    name: &Arc<str>,
    has_room: bool,
    other: &str,
) -> &'a mut T {
    let is_kept = has_room || map.contains_key(name);
    map.entry(if is_kept { Arc::clone(name) } else { other.into() }).or_default()
}

impl BufferMoves {
    /// Takes a migration that has moved `bytes`. Without a start it cannot be placed in a region.
    #[inline(never)]
    pub(super) fn add(
        &mut self,
        (names, regions): (&RangeNames, &Regions),
        (start, end): (Option<BootTime>, BootTime),
        migration: &Migration,
        bytes: u64,
    ) {
        let (range, direction) = (migration.range, usize::from(!migration.is_to_gpu()));
        let add =
            |moved: &mut Moved, bytes| moved[direction] = moved[direction].saturating_add(bytes);
        for buffer in names.at(end, range) {
            let inside = buffer.range.end().min(range.end()) - buffer.range.start.max(range.start);
            // A prefetch can find some pages in place. Count only what must have been this buffer's.
            let certain = inside.saturating_sub(range.size.saturating_sub(bytes));
            let has_room = self.by_name.len() < MAX_BUFFERS;
            let total = entry(&mut self.by_name, &buffer.name, has_room, OTHER_BUFFERS);
            add(&mut total.moved, certain);
            total.is_lower_bound |= certain < inside.min(bytes);
            let Some(start) = start else { continue };
            total.is_lower_bound |= regions.has_summed_after(start);
            for (region, edges) in regions.since(start) {
                if let part @ 1.. = share((start, end), edges, certain) {
                    let (before, has_room) = (total.by_region.len(), self.pairs < MAX_PAIRS);
                    add(entry(&mut total.by_region, region, has_room, OTHER_REGIONS), part);
                    self.pairs += total.by_region.len() - before;
                }
            }
        }
    }

    /// The buffers that moved, in the order of their names.
    pub(super) fn finish(self, saw_every_move: bool) -> Vec<BufferReport> {
        let in_region = |(name, [bytes_to_gpu, bytes_to_system]): (Arc<str>, Moved)| {
            BufferInRegion { name: name.to_string(), bytes_to_gpu, bytes_to_system }
        };
        let report = |(name, total): (Arc<str>, Total)| {
            let mut regions: Vec<_> = total.by_region.into_iter().map(in_region).collect();
            regions.sort_by_key(|region| {
                Reverse(region.bytes_to_gpu.saturating_add(region.bytes_to_system))
            });
            BufferReport {
                source: 0,
                name: name.to_string(),
                bytes_to_gpu: total.moved[0],
                bytes_to_system: total.moved[1],
                complete: saw_every_move && !total.is_lower_bound,
                regions,
            }
        };
        self.by_name.into_iter().map(report).collect()
    }
}
