//! Infers causes by comparing the moments at which a process was stopped with those between.
//!
//! A sign that is as common while the process runs explains nothing, and one that comes with few
//! of its stalls does not explain the others.

use std::collections::BTreeMap;

use super::blame::Blame;
use super::signs::{SIGNS, Signs, Strength};
use crate::analysis::collections::{Map, median};
use crate::analysis::track::processes::id::ProcessId;
use crate::event::cause::{Cause, clue};
use crate::event::note::Evidence;
use crate::event::units::BootTime;

const MAX_PROCESSES: usize = 2048;
const MAX_COMBINATIONS: usize = 128;
/// The greatest chance that a sign which is believed came with the stalls by accident.
const MAX_P_VALUE: f64 = 0.02;
/// A sign has to be this many times as common at the stalls as chance would make it.
const LIFT: f64 = 3.0;
/// One that comes with less than half of them needs this many, and this much more.
const MINORITY_WINDOWS: u64 = 5;
const MINORITY_LIFT: f64 = 10.0;

/// Windows of one kind: those in which a stall began, or those with no stall.
#[derive(Debug, Clone, Copy, Default)]
struct Windows {
    count: u64,
    nanos: u64,
}

impl Windows {
    fn add(&mut self, nanos: u64) {
        (self.count, self.nanos) = (self.count + 1, self.nanos.saturating_add(nanos));
    }

    fn mean_ns(self) -> f64 {
        self.nanos.max(1) as f64 / self.count.max(1) as f64
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct WindowCounts {
    all: Windows,
    with_sign: [Windows; SIGNS.len()],
}

/// All that the clues have shown of one process.
#[derive(Debug, Clone, Default)]
pub(crate) struct ProcessClues {
    stalled: WindowCounts,
    quiet: WindowCounts,
    /// The same windows, each only up to its last eviction.
    until_eviction: Windows,
    /// How many of those windows had each set of signs.
    combinations: BTreeMap<Signs, u64>,
    /// The signs that go with its stalls too well for an accident.
    significant: Signs,
    updated: Option<BootTime>,
}

impl ProcessClues {
    fn add(&mut self, clues: &Evidence, signs: Signs) {
        let nanos = clues.get(clue::WINDOW_NS).unwrap_or(0);
        let tally = match (clues.get(clue::EVICTIONS), clues.get(clue::STOPPED)) {
            (Some(1..), _) => {
                self.until_eviction.add(clues.get(clue::LEAD_NS).unwrap_or(nanos));
                if self.combinations.len() < MAX_COMBINATIONS
                    || self.combinations.contains_key(&signs)
                {
                    *self.combinations.entry(signs).or_default() += 1;
                }
                &mut self.stalled
            }
            // The restore itself moves counters, so the rest of a stall shows nothing.
            (_, Some(1..)) => return,
            _ => &mut self.quiet,
        };
        tally.all.add(nanos);
        for place in (0..SIGNS.len()).filter(|&place| signs.has(place)) {
            tally.with_sign[place].add(nanos);
        }
        self.significant = Signs::those(|place| self.is_significant(place));
    }

    /// The share of the quiet time in which a sign was there.
    fn quiet_share(&self, place: usize) -> f64 {
        self.quiet.with_sign[place].nanos as f64 / self.quiet.all.nanos.max(1) as f64
    }

    /// The chance that a window with a stall has the sign by accident.
    fn chance(&self, place: usize) -> f64 {
        let stalled = if SIGNS[place].rises_before_eviction() {
            self.until_eviction
        } else {
            self.stalled.all
        };
        let lengths = (stalled.mean_ns() / self.quiet.all.mean_ns()).max(1.0);
        let in_longer_window = |share: f64| 1.0 - (1.0 - share).powf(lengths);
        // A few quiet windows cannot show that something is rare.
        let (measured, unseen) = (self.quiet_share(place), 0.5 / (self.quiet.all.count + 1) as f64);
        match SIGNS[place].strength {
            Strength::Direct => in_longer_window(measured),
            // A hint only ever holds a verdict back, so it is believed more readily.
            Strength::Burst | Strength::Hint => in_longer_window(measured).max(unseen),
            Strength::Timing => in_longer_window(measured.max(unseen)),
        }
    }

    fn is_significant(&self, place: usize) -> bool {
        let (hits, all) = (self.stalled.with_sign[place].count, self.stalled.all.count);
        let (share, chance) = (hits as f64 / all.max(1) as f64, self.chance(place));
        let stands_out = match SIGNS[place].strength {
            _ if hits == 0 => false,
            _ if hits * 2 >= all => share >= LIFT * chance,
            Strength::Direct => share >= MINORITY_LIFT * chance,
            _ => hits >= MINORITY_WINDOWS && share >= MINORITY_LIFT * chance,
        };
        stands_out && chance_of_at_least(share, chance, all) <= MAX_P_VALUE
    }

    /// Whether a cause is the only one to fit in most of the windows that have its sign. If not, it is
    /// confounded with another cause, and a window in which it is alone has only missed that one.
    fn stands_alone(&self, cause: Cause) -> bool {
        let (mut alone, mut all) = (0, 0);
        for (signs, count) in &self.combinations {
            let significant = signs.and(self.significant);
            all += count * u64::from(significant.point_to(cause));
            alone +=
                count * u64::from(significant.without_side_effects().only_cause() == Some(cause));
        }
        alone * 2 > all
    }

    /// Names the cause if exactly one fits. Otherwise leaves the signs of those that do.
    fn judge(&self, signs: Signs) -> Blame {
        let significant = signs.and(self.significant).without_side_effects();
        let cause = significant.only_cause().filter(|&cause| self.stands_alone(cause));
        let weak = || signs.keep(|sign| sign.strength > Strength::Hint).without_side_effects();
        let signs = if significant == Signs::NONE { weak() } else { significant };
        Blame { signs, ..Blame::inferred(cause.unwrap_or_default()) }
    }

    /// What speaks for a cause, or how little does, in words.
    pub(crate) fn describe(&self, cause: Cause) -> Option<String> {
        let hits = |place: usize| self.stalled.with_sign[place].count;
        let places =
            (0..SIGNS.len()).filter(|&place| SIGNS[place].cause == cause && hits(place) > 0);
        let place = places.rev().max_by_key(|&place| (self.significant.has(place), hits(place)))?;
        let between = match self.quiet.all.count {
            0 => "there is no time between them to compare with".into(),
            _ => format!("in {:.0} % of the time between", 100.0 * self.quiet_share(place)),
        };
        let (words, hits, all) = (SIGNS[place].words, hits(place), self.stalled.all.count);
        Some(format!("{words} in {hits} of {all} samples with a stall, and {between}"))
    }
}

/// Chernoff's bound on the chance that `share` or more of the trials succeed.
fn chance_of_at_least(share: f64, chance: f64, trials: u64) -> f64 {
    let term =
        |seen: f64, expected: f64| if seen > 0.0 { seen * (seen / expected).ln() } else { 0.0 };
    (-(trials as f64) * (term(share, chance) + term(1.0 - share, 1.0 - chance))).exp()
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Inference {
    records: Map<ProcessId, Box<ProcessClues>>,
}

impl Inference {
    /// Takes one window, and returns its signs.
    pub(crate) fn add(&mut self, process: ProcessId, clues: &Evidence, time: BootTime) -> Signs {
        if self.records.len() >= MAX_PROCESSES && !self.records.contains_key(&process) {
            let cutoff = median(self.records.values().map(|record| record.updated));
            self.records.retain(|_, record| Some(record.updated) > cutoff);
        }
        let (record, signs) = (self.records.entry(process).or_default(), Signs::in_clues(clues));
        record.updated = Some(time);
        record.add(clues, signs);
        signs
    }

    pub(crate) fn clues_of(&self, process: ProcessId) -> Option<&ProcessClues> {
        self.records.get(&process).map(Box::as_ref)
    }

    /// The verdict on one stall, by all the clues so far.
    pub(crate) fn judge(&self, process: ProcessId, blame: Blame) -> Blame {
        match blame.signs != Signs::NONE && blame.is_unexplained() {
            true => self.clues_of(process).map_or(blame, |record| record.judge(blame.signs)),
            false => blame,
        }
    }
}
