//! Infers causes by comparing the moments at which a process was stopped with those between.
//!
//! A sign that is as common while the process runs explains nothing, and one that comes with few
//! of its stalls does not explain the others.

use super::Blame;
use super::signs::{SIGNS, Signs, Tie};
use crate::analysis::hash::{Map, median};
use crate::analysis::processes::ProcessId;
use crate::model::cause::{Cause, clue};
use crate::model::note::Evidence;
use crate::model::units::BootTime;

const MAX_PROCESSES: usize = 2048;
/// The greatest chance that a sign which is believed came with the stalls by accident.
const ACCIDENT: f64 = 0.02;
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
struct Tally {
    all: Windows,
    with_sign: [Windows; SIGNS.len()],
}

/// All that the clues have shown of one process.
#[derive(Debug, Clone, Default)]
pub(crate) struct Record {
    stalled: Tally,
    quiet: Tally,
    /// The signs that go with its stalls too well for an accident.
    telling: Signs,
    updated: Option<BootTime>,
}

impl Record {
    fn add(&mut self, clues: &Evidence, signs: Signs) {
        let tally = match (clues.get(clue::EVICTIONS), clues.get(clue::STOPPED)) {
            (Some(1..), _) => &mut self.stalled,
            // The restore itself moves counters, so the rest of a stall shows nothing.
            (_, Some(1..)) => return,
            _ => &mut self.quiet,
        };
        let nanos = clues.get(clue::WINDOW_NS).unwrap_or(0);
        tally.all.add(nanos);
        for place in (0..SIGNS.len()).filter(|&place| signs.has(place)) {
            tally.with_sign[place].add(nanos);
        }
        self.telling = Signs::those(|place| self.is_telling(place));
    }

    /// The share of the quiet time in which a sign was there.
    fn quiet_share(&self, place: usize) -> f64 {
        self.quiet.with_sign[place].nanos as f64 / self.quiet.all.nanos.max(1) as f64
    }

    /// The chance that a window with a stall has the sign by accident.
    fn chance(&self, place: usize) -> f64 {
        let lengths = (self.stalled.all.mean_ns() / self.quiet.all.mean_ns()).max(1.0);
        let measured = 1.0 - (1.0 - self.quiet_share(place)).powf(lengths);
        match SIGNS[place].tie {
            Tie::Direct => measured,
            // A few quiet windows cannot show that something is rare.
            _ => measured.max(0.5 / (self.quiet.all.count + 1) as f64),
        }
    }

    fn is_telling(&self, place: usize) -> bool {
        let (hits, all) = (self.stalled.with_sign[place].count, self.stalled.all.count);
        let (share, chance) = (hits as f64 / all.max(1) as f64, self.chance(place));
        let stands_out = match SIGNS[place].tie {
            _ if hits == 0 => false,
            _ if hits * 2 >= all => share >= LIFT * chance,
            Tie::Direct => share >= MINORITY_LIFT * chance,
            _ => hits >= MINORITY_WINDOWS && share >= MINORITY_LIFT * chance,
        };
        stands_out && chance_of_at_least(share, chance, all) <= ACCIDENT
    }

    /// Names the cause if exactly one fits. Otherwise leaves the signs of those that do.
    fn judge(&self, signs: Signs) -> Blame {
        let telling = Signs::those(|place| signs.has(place) && self.telling.has(place));
        let is_side_effect =
            |cause: Cause| telling.iter().any(|by| by.accounts_for.contains(&cause));
        let left = Signs::those(|place| telling.has(place) && !is_side_effect(SIGNS[place].cause));
        match left.iter().next() {
            Some(first)
                if first.tie > Tie::Hint && left.iter().all(|sign| sign.cause == first.cause) =>
            {
                Blame { signs: left, ..Blame::inferred(first.cause) }
            }
            Some(_) => Blame { signs: left, ..Blame::default() },
            None => {
                let weak = Signs::those(|place| signs.has(place) && SIGNS[place].tie > Tie::Hint);
                Blame { signs: weak, ..Blame::default() }
            }
        }
    }

    /// What speaks for a cause, or how little does, in words.
    pub(crate) fn describe(&self, cause: Cause) -> Option<String> {
        let hits = |place: usize| self.stalled.with_sign[place].count;
        let places =
            (0..SIGNS.len()).filter(|&place| SIGNS[place].cause == cause && hits(place) > 0);
        let place = places.rev().max_by_key(|&place| (self.telling.has(place), hits(place)))?;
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
    records: Map<ProcessId, Box<Record>>,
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

    pub(crate) fn of(&self, process: ProcessId) -> Option<&Record> {
        self.records.get(&process).map(Box::as_ref)
    }

    /// The verdict on one stall, by all the clues so far.
    pub(crate) fn judge(&self, process: ProcessId, blame: Blame) -> Blame {
        match blame.signs != Signs::NONE && blame.is_open_question() {
            true => self.of(process).map_or(blame, |record| record.judge(blame.signs)),
            false => blame,
        }
    }
}
