//! One process's stall time by cause, in bounded memory.

use std::collections::BTreeMap;

use crate::analysis::collections::{add, add_under};
use crate::analysis::track::causes::blame::{Blame, CauseBasis};
use crate::analysis::track::span::Stall;
use crate::event::cause::{Callers, Cause, Culprit};

const MAX_STACKS: usize = 8;
const MAX_CALLERS: usize = 16;

#[derive(Debug, Clone, Default)]
pub(crate) struct CauseTotal {
    pub(crate) stalls: u64,
    pub(crate) nanos: u64,
    /// The time that each task cost, as far as there is room.
    pub(crate) by_task: BTreeMap<Blame, u64>,
    /// For stalls with no cause, the time that each cause would fit.
    pub(crate) by_suspect: BTreeMap<Cause, u64>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct CauseTotals {
    pub(crate) totals: BTreeMap<(Cause, CauseBasis), CauseTotal>,
    /// For each cause, how many evictions came with these frames.
    stacks: BTreeMap<Cause, Vec<(Vec<String>, u64)>>,
    /// For each cause, the commonest of the process's own callers, each with its count.
    callers: BTreeMap<Cause, Vec<(Callers, u64)>>,
}

impl CauseTotals {
    pub(super) fn add_stall(&mut self, Stall { blame, .. }: &Stall, nanos: u64) {
        let total = self.totals.entry((blame.cause, blame.basis)).or_default();
        add(&mut total.stalls, 1);
        add(&mut total.nanos, nanos);
        if blame.basis == CauseBasis::Stack {
            add_under(&mut total.by_task, *blame, nanos);
        } else {
            blame.suspects.iter().for_each(|&cause| add_under(&mut total.by_suspect, cause, nanos));
        }
    }

    pub(super) fn add_stack(&mut self, culprit: &Culprit) {
        let stacks = self.stacks.entry(culprit.cause).or_default();
        match stacks.iter().position(|(frames, _)| *frames == culprit.frames) {
            Some(place) => add(&mut stacks[place].1, 1),
            None if stacks.len() < MAX_STACKS => stacks.push((culprit.frames.clone(), 1)),
            None => {}
        }
    }

    /// When there is no room, the rarest makes way and hands on its count. So callers that are common only
    /// late in a run still come out on top.
    pub(super) fn add_callers(&mut self, callers: &Callers) {
        let known = self.callers.entry(callers.cause).or_default();
        match known.iter().position(|(other, _)| other.frames == callers.frames) {
            Some(place) => add(&mut known[place].1, 1),
            None if known.len() < MAX_CALLERS => known.push((callers.clone(), 1)),
            None => {
                if let Some(rarest) = known.iter_mut().min_by_key(|(_, count)| *count) {
                    *rarest = (callers.clone(), rarest.1.saturating_add(1));
                }
            }
        }
    }

    pub(crate) fn commonest_callers(&self, cause: Cause) -> Option<&Callers> {
        Some(&self.callers.get(&cause)?.iter().max_by_key(|(_, count)| *count)?.0)
    }

    pub(crate) fn nanos(&self, cause: Cause) -> u64 {
        let parts = self.totals.iter().filter(|(key, _)| key.0 == cause);
        parts.map(|(_, total)| total.nanos).fold(0, u64::saturating_add)
    }

    /// Whether some stalls with no cause began with a TTM eviction.
    pub(crate) fn has_unexplained_ttm(&self) -> bool {
        let mut suspects = self.totals.values().flat_map(|total| total.by_suspect.keys());
        suspects.any(|cause| matches!(cause, Cause::VramPressure | Cause::ChildProcess))
    }

    pub(crate) fn stacks(&self, cause: Cause) -> &[(Vec<String>, u64)] {
        self.stacks.get(&cause).map_or(&[], Vec::as_slice)
    }

    pub(super) fn absorb(&mut self, other: Self) {
        for (key, part) in other.totals {
            let total = self.totals.entry(key).or_default();
            add(&mut total.stalls, part.stalls);
            add(&mut total.nanos, part.nanos);
        }
    }
}
