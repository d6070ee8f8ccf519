//! What each cause leaves behind in the counters that anyone may read.

use crate::event::cause::Cause::{self, *};
use crate::event::cause::clue::*;
use crate::event::note::Evidence;

/// The kernel's count of a process's resident pages can be off by less than this.
const RESIDENT_NOISE_KB: u64 = 256;
/// A busy host compacts or scans a few pages all the time. This many in one window is a burst.
const BURST_PAGES: u64 = 2000;
/// Logs and file systems write a few pages all the time too.
const WRITTEN_PAGES: u64 = 64;

/// How closely a sign ties its cause to the process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Strength {
    /// It only keeps the kernel's own work from being named.
    Hint,
    /// It happened, perhaps to other memory.
    Timing,
    /// The same, on a scale that seldom comes by accident.
    Burst,
    /// The kernel did it to this process's memory.
    Direct,
}

pub(crate) struct Sign {
    pub(crate) cause: Cause,
    pub(crate) strength: Strength,
    /// The least growth of each of these readings.
    needs: &'static [(&'static str, u64)],
    /// The causes whose signs this one brings with it.
    accounts_for: &'static [Cause],
    pub(crate) words: &'static str,
}

impl Sign {
    /// Whether its counter rises before the eviction.
    pub(super) fn rises_before_eviction(&self) -> bool {
        self.needs.iter().any(|(name, _)| [COMPACTING, SCANNING, COLLAPSING].contains(name))
    }
}

const fn sign(
    cause: Cause,
    strength: Strength,
    needs: &'static [(&'static str, u64)],
    accounts_for: &'static [Cause],
    words: &'static str,
) -> Sign {
    Sign { cause, strength, needs, accounts_for, words }
}

/// Reclaim lowers a process's resident size, writes pages out and wakes compaction.
const WITH_RECLAIM: &[Cause] = &[Madvise, Writeback, Compaction];

#[rustfmt::skip]
pub(crate) const SIGNS: [Sign; 18] = [
    sign(CgroupLimit, Strength::Direct, &[(LIMIT_HITS, 1), (SWAP_CHANGE_KB, 1)], WITH_RECLAIM, "its control group was at its limit, and it was swapped"),
    sign(CgroupLimit, Strength::Timing, &[(LIMIT_HITS, 1)], &[Writeback], "its control group was at its limit"),
    sign(Reclaim, Strength::Direct, &[(SCANNED, 1), (SWAP_CHANGE_KB, 1)], WITH_RECLAIM, "the host reclaimed memory, and it was swapped"),
    sign(Reclaim, Strength::Timing, &[(SCANNED, 1), (REFAULTED, 1)], &[Writeback], "the host reclaimed memory, and pages had to be brought back"),
    sign(Reclaim, Strength::Burst, &[(SCANNED, BURST_PAGES)], &[Writeback], "the host reclaimed much memory"),
    sign(Reclaim, Strength::Timing, &[(SCANNING, 1)], &[Writeback], "the host reclaimed memory"),
    sign(Compaction, Strength::Burst, &[(COMPACTED, BURST_PAGES)], &[], "the host compacted much memory"),
    sign(Compaction, Strength::Timing, &[(COMPACTING, 1)], &[], "the host compacted memory"),
    sign(NumaBalancing, Strength::Direct, &[(NUMA_MARKED, 1), (NUMA_SCANS, 1)], &[], "NUMA balancing scanned its memory"),
    sign(NumaBalancing, Strength::Timing, &[(NUMA_MARKED, 1)], &[], "NUMA balancing marked pages"),
    sign(ThpCollapse, Strength::Timing, &[(COLLAPSING, 1)], &[], "the host collapsed huge pages"),
    sign(Ksm, Strength::Direct, &[(MERGED, 1)], &[], "its pages were merged"),
    sign(Writeback, Strength::Timing, &[(WRITTEN, WRITTEN_PAGES)], &[], "the host wrote back pages while it had a file mapped for writing"),
    // A child that shares its parent's memory, as with `posix_spawn`, makes the parent take no faults.
    sign(Fork, Strength::Timing, &[(CHILDREN, 1), (FAULTS, 1)], &[], "it started a child and then took page faults"),
    sign(Munmap, Strength::Timing, &[(UNMAPPED_KB, 1)], &[Madvise], "its address space shrank"),
    sign(Madvise, Strength::Timing, &[(DISCARDED_KB, RESIDENT_NOISE_KB)], &[], "its resident memory fell"),
    sign(Mprotect, Strength::Timing, &[(PROTECTED_KB, 1)], &[], "part of its memory became read-only"),
    // Many calls leave no trace, but a process has to run to make any call.
    sign(Mprotect, Strength::Hint, &[(SWITCHES, 1)], &[], "it was running"),
];

/// A set of [`SIGNS`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(crate) struct Signs(u32);

static_assertions::const_assert!(SIGNS.len() <= u32::BITS as usize);

impl Signs {
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn in_clues(clues: &Evidence) -> Self {
        let holds = |&(name, least): &(&str, u64)| clues.get(name) >= Some(least);
        Self::those(|place| SIGNS[place].needs.iter().all(holds))
    }

    pub(super) fn those(is_in: impl Fn(usize) -> bool) -> Self {
        Self((0..SIGNS.len()).filter(|&place| is_in(place)).map(|place| 1 << place).sum())
    }

    pub(super) fn keep(self, is_kept: impl Fn(&Sign) -> bool) -> Self {
        Self::those(|place| self.has(place) && is_kept(&SIGNS[place]))
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(crate) fn point_to(self, cause: Cause) -> bool {
        self.iter().any(|sign| sign.cause == cause)
    }

    /// Leaves out the signs that others of these bring with them.
    pub(super) fn without_side_effects(self) -> Self {
        let has_a_call =
            self.iter().any(|sign| sign.strength > Strength::Hint && sign.cause.is_a_call());
        self.keep(|sign| match sign.strength {
            Strength::Hint => !has_a_call,
            _ => !self.iter().any(|other| other.accounts_for.contains(&sign.cause)),
        })
    }

    /// The cause, if all of them point to the same one.
    pub(super) fn only_cause(self) -> Option<Cause> {
        let first = self.iter().next().filter(|first| first.strength > Strength::Hint)?;
        self.iter().all(|sign| sign.cause == first.cause).then_some(first.cause)
    }

    pub(super) fn has(self, place: usize) -> bool {
        self.0 >> place & 1 != 0
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = &'static Sign> {
        SIGNS.iter().enumerate().filter(move |(place, _)| self.has(*place)).map(|(_, sign)| sign)
    }
}
