//! Which addresses of a process moved when.
//!
//! An address space is nearly empty, so it is drawn as a few bands with the gaps left out. A range
//! that bounces has a band of its own.

use std::cmp::Reverse;

use super::rows::{Measure, Row};
use super::timeline::Group;
use crate::analysis::report::figures::{Bounce, ProcessReport};
use crate::analysis::report::totals::strip::{Cell, Track, Tracks};
use crate::event::words::{Bytes, Count};

const BOUNCING_BANDS: usize = 4;
const OTHER_BANDS: usize = 3;
const MOVES: [(Track, &str, &str, &str); 2] = [
    (Track::RangesToGpu, "to a GPU", "band to-gpu", "move"),
    (Track::RangesToSystem, "to the host", "band to-host", "move"),
];
const FAULTS: [(Track, &str, &str, &str); 1] =
    [(Track::FaultedPages, "page faults", "band", "page fault")];

fn end_of(bounce: &Bounce) -> u64 {
    bounce.address.saturating_add(bounce.size_bytes)
}

/// Cuts the addresses in use at their widest gaps, where those are wider than all that is in use.
fn clusters(mut ranges: Vec<(u64, u64)>) -> Vec<(u64, u64)> {
    ranges.sort_unstable();
    let join_closer_than = |ranges: &mut Vec<(u64, u64)>, widest: u64| {
        ranges.dedup_by(|next, kept| {
            let joins = next.0.saturating_sub(kept.1) <= widest;
            kept.1 = if joins { kept.1.max(next.1) } else { kept.1 };
            joins
        });
    };
    join_closer_than(&mut ranges, 0);
    let used = ranges.iter().map(|(low, high)| high - low).sum::<u64>();
    let mut gaps: Vec<u64> = ranges.windows(2).map(|two| two[1].0 - two[0].1).collect();
    gaps.sort_unstable_by_key(|&gap| Reverse(gap));
    let widest_inside = gaps.get(OTHER_BANDS - 1).map_or(0, |gap| gap.saturating_mul(2));
    join_closer_than(&mut ranges, used.max(widest_inside));
    ranges
}

/// A group for each band, the highest addresses first. It has the ranges that moved, or else the pages that faulted.
pub(super) fn bands(process: &ProcessReport, tracks: &Tracks) -> Vec<Group> {
    let has_moves = MOVES.iter().any(|(track, ..)| tracks.contains_key(track));
    let kinds = if has_moves { &MOVES[..] } else { &FAULTS[..] };
    let strips = Vec::from_iter(kinds.iter().filter_map(|kind| Some((kind, tracks.get(&kind.0)?))));
    let band = |(low, high): (u64, u64), holds: &dyn Fn(&Cell) -> bool| {
        let rows = strips.iter().filter_map(|&(&(_, label, class, noun), strip)| {
            let strip = strip.filtered(holds);
            let count = strip.cells().iter().map(|cell| cell.count).sum();
            // A joined cell can reach into another band, so it cannot be counted for this one.
            let is_exact = strip
                .cells()
                .iter()
                .all(|cell| cell.count == 1 || low <= cell.low && cell.high <= high);
            let figure = if is_exact { Count(count, noun).to_string() } else { String::new() };
            (count > 0).then(|| {
                Row::new(label, figure, class, (Measure::Ranges { noun, low, high }, strip))
            })
        });
        let remark = format!("{} at {low:#x}", Bytes(high - low));
        (low, Group { remark, ..Group::new(&process.title(), rows.collect()) })
    };

    let bounces = &process.ping_pong[..process.ping_pong.len().min(BOUNCING_BANDS)];
    let mut bands = Vec::new();
    for bounce in bounces {
        let (low, high) = (bounce.address, end_of(bounce));
        let (_, mut group) = band((low, high), &|cell| cell.low < high && low < cell.high);
        let name = bounce.name.as_ref().map_or("A range".into(), |name| format!("“{name}”"));
        group.title = format!("{name} bounces");
        group.remark = format!(
            "{}; {} in {}",
            Count(bounce.round_trips, "round trip"),
            group.remark,
            process.title()
        );
        bands.push((low, Group { class: "bouncing", ..group }));
    }
    let is_other = |cell: &Cell| {
        !bounces.iter().any(|one| one.address <= cell.low && cell.high <= end_of(one))
    };
    let others = strips.iter().flat_map(|(_, strip)| strip.cells()).filter(|cell| is_other(cell));
    for (low, high) in clusters(others.map(|cell| (cell.low, cell.high)).collect()) {
        bands.push(band((low, high), &|cell| {
            is_other(cell) && low <= cell.low && cell.high <= high
        }));
    }
    bands.sort_by_key(|(low, _)| Reverse(*low));
    bands.into_iter().map(|(_, group)| group).filter(|group| !group.rows.is_empty()).collect()
}
