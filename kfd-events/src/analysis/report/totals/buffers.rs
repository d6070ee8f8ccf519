//! Adds up how much of each named buffer moved, and in which regions.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::regions::{OTHER_NAMES as OTHER_REGIONS, READ_TOO_LATE, Regions, share};
use crate::analysis::collections::add;
use crate::analysis::report::figures::{BufferInRegion, BufferReport};
use crate::analysis::track::moves::{ByteBounds, Moves};
use crate::analysis::track::update::Context;

const MAX_BUFFERS: usize = 4096;
/// How many pairs of a buffer and a region are kept apart.
const MAX_PAIRS: usize = 65_536;
const OTHER_BUFFERS: &str = "(other buffers)";

/// Bytes to a GPU, and bytes to the host.
type Moved = [ByteBounds; 2];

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

/// The bytes that some migrations asked to move of one buffer, in all and in each region.
#[derive(Default)]
struct Asked {
    bytes: u64,
    by_region: BTreeMap<Arc<str>, u64>,
    is_lower_bound: bool,
}

impl BufferMoves {
    /// A migration without a start cannot be placed in a region.
    pub(super) fn add(&mut self, context: &Context, regions: &Regions, moves: &Moves) {
        let mut by_buffer: BTreeMap<&Arc<str>, Asked> = BTreeMap::new();
        for one in moves.migrations.iter().filter(|one| one.asked > 0) {
            let range = one.migration.range;
            for buffer in context.buffers.at(one.end, range) {
                let inside =
                    buffer.range.end().min(range.end()) - buffer.range.start.max(range.start);
                let asked = by_buffer.entry(&buffer.name).or_default();
                add(&mut asked.bytes, inside);
                let Some(start) = one.start else { continue };
                asked.is_lower_bound |= regions.has_summed_after(start);
                for (region, edges) in regions.since(start, &context.regions) {
                    if let part @ 1.. = share((start, one.end), edges, inside) {
                        add(asked.by_region.entry(Arc::clone(region)).or_default(), part);
                    }
                }
            }
        }
        let direction = usize::from(!moves.is_to_gpu);
        for (name, asked) in
            by_buffer.into_iter().filter(|(_, asked)| moves.part(asked.bytes).possible > 0)
        {
            let has_room = self.by_name.len() < MAX_BUFFERS;
            let total = entry(&mut self.by_name, name, has_room, OTHER_BUFFERS);
            total.moved[direction].add(moves.part(asked.bytes));
            total.is_lower_bound |= asked.is_lower_bound;
            for (region, bytes) in asked.by_region {
                let (before, has_room) = (total.by_region.len(), self.pairs < MAX_PAIRS);
                entry(&mut total.by_region, &region, has_room, OTHER_REGIONS)[direction]
                    .add(moves.part(bytes));
                self.pairs += total.by_region.len() - before;
            }
        }
    }

    /// The buffers that moved, in the order of their names.
    pub(super) fn finish(self, why_moves_are_missing: Option<&str>) -> Vec<BufferReport> {
        self.by_name
            .into_iter()
            .map(|(name, total)| describe_buffer(&name, total, why_moves_are_missing))
            .collect()
    }
}

fn describe_buffer(name: &str, total: Total, why_moves_are_missing: Option<&str>) -> BufferReport {
    let mut regions: Vec<_> = total.by_region.into_iter().map(in_region).collect();
    regions
        .sort_by_key(|region| Reverse(region.bytes_to_gpu.saturating_add(region.bytes_to_system)));
    let [to_gpu, to_system] = total.moved;
    let why_incomplete = why_moves_are_missing.or(total.is_lower_bound.then_some(READ_TOO_LATE));
    BufferReport {
        source: 0,
        name: name.to_string(),
        bytes_to_gpu: to_gpu.possible,
        bytes_to_system: to_system.possible,
        certain_bytes_to_gpu: to_gpu.certain,
        certain_bytes_to_system: to_system.certain,
        complete: why_incomplete.is_none(),
        why_incomplete: why_incomplete.map(str::to_owned),
        regions,
    }
}

fn in_region((name, [to_gpu, to_system]): (Arc<str>, Moved)) -> BufferInRegion {
    BufferInRegion {
        name: name.to_string(),
        bytes_to_gpu: to_gpu.possible,
        bytes_to_system: to_system.possible,
        certain_bytes_to_gpu: to_gpu.certain,
        certain_bytes_to_system: to_system.certain,
    }
}
