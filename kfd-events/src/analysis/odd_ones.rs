//! Finds the workers whose GPU work stands otherwise than that of the rest of their job. When all others
//! wait in a collective, those are the ones that they wait for.

use std::collections::{BTreeMap, BTreeSet};

use crate::event::progress::{QueueHead, WorkState};

/// What two workers that are at the same point have in common.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Signature {
    pub(crate) state: WorkState,
    /// The kernels that its work waits at.
    kernels: BTreeSet<String>,
}

impl Signature {
    /// `None` if the worker's state is not known.
    pub(crate) fn new(state: WorkState, queues: &[QueueHead]) -> Option<Self> {
        let waiting =
            queues.iter().filter(|queue| state == WorkState::NoProgress && queue.waiting > 0);
        let kernels =
            waiting.filter_map(|it| it.kernel.clone().or(it.previous_kernel.clone())).collect();
        (state != WorkState::Unknown).then_some(Self { state, kernels })
    }
}

/// The places of those that differ from a majority. Of two workers, neither is the odd one.
pub(crate) fn odd_ones(workers: &[Option<Signature>]) -> Vec<usize> {
    let mut counts: BTreeMap<&Signature, usize> = BTreeMap::new();
    workers.iter().flatten().for_each(|signature| *counts.entry(signature).or_default() += 1);
    let Some((usual, _)) = counts.into_iter().find(|(_, count)| 2 * count > workers.len()) else {
        return Vec::new();
    };
    (0..workers.len())
        .filter(|&place| workers[place].as_ref().is_some_and(|it| it != usual))
        .collect()
}
