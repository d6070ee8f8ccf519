//! Tells a change from chance.
//!
//! Stalls come in bursts, so their number says little of how much two runs differ by chance. What shows that
//! is how the difference itself varies: from one part of the runs to the next, or from one repeat to the next.

use super::sample::{Sample, Series};

/// The verdict of a [`Comparison`](crate::analysis::Comparison).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
pub enum Effect {
    /// The second run cost less, by more than chance explains.
    Better,
    /// It cost more.
    Worse,
    /// There is enough to tell by, and no change shows.
    Same,
    /// The runs cannot tell.
    Unproved,
}

/// An effect, and the words for it.
pub(super) type Judgement = (Effect, String);

/// Fewer occurrences than this prove nothing, whatever their size.
pub(super) const FEWEST: u64 = 5;

/// The length that two runs share is cut into this many blocks.
const BLOCKS: usize = 8;

/// From this many executions of each run on, those are compared in place of blocks.
const FEWEST_REPEATS: usize = 3;

/// A share of time also matters if the rest of the time, in which the job runs, changes by this factor.
const LEAST_RUNNING_RATIO: f64 = 1.05;

/// What counts as a change of one measure.
#[derive(Debug, Clone, Copy)]
pub(super) struct Scale {
    /// A rate below this costs nothing that a user would notice.
    pub(super) negligible: f64,
    /// The higher rate has to be this many times the lower.
    pub(super) least_ratio: f64,
    /// Whether the rate is a share of time.
    pub(super) is_share: bool,
}

impl Scale {
    /// A smaller share of the time is no change.
    pub(super) fn least_share(self) -> f64 {
        self.negligible / 10.0
    }

    fn matters(self, high: f64, low: f64) -> bool {
        let is_large = high >= low * self.least_ratio;
        match self.is_share {
            true => {
                high - low >= self.least_share()
                    && (is_large || 1.0 - low >= (1.0 - high) * LEAST_RUNNING_RATIO)
            }
            false => is_large && high >= self.negligible,
        }
    }

    /// The smallest rise from `rate` that matters.
    pub(super) fn least_change(self, rate: f64) -> f64 {
        let of_running = (1.0 - rate) * (1.0 - 1.0 / LEAST_RUNNING_RATIO);
        (rate * (self.least_ratio - 1.0)).min(if self.is_share {
            of_running
        } else {
            f64::INFINITY
        })
    }

    /// Whether `most` is too little above `least` to call them different.
    fn is_alike(self, most: f64, least: f64) -> bool {
        let runs_alike = !self.is_share || 1.0 - least <= (1.0 - most) * self.least_ratio;
        most <= least * self.least_ratio && runs_alike
    }
}

/// The length that every execution of both runs has.
pub(super) fn shared_seconds(samples: [&Sample; 2]) -> f64 {
    executions(samples).map(Series::seconds).fold(f64::INFINITY, f64::min)
}

fn executions(samples: [&Sample; 2]) -> impl Iterator<Item = &Series> {
    samples.into_iter().flat_map(|sample| &sample.executions)
}

/// The mean of some values, and the square of its standard error.
fn mean_and_variance(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    (mean, values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count * (count - 1.0)))
}

/// How much higher one run's rate is than the other's, over the length that they share.
#[derive(Debug, Clone, Copy)]
pub(super) struct Difference {
    mean: f64,
    pub(super) standard_error: f64,
    /// Whether it is higher in all repeats, or in all blocks but one.
    is_throughout: bool,
    /// Whether it is higher in all blocks but two, on more than one occasion, while the other run has next to nothing.
    is_nearly_all_gone: bool,
}

impl Difference {
    pub(super) fn new(high: &Sample, low: &Sample) -> Self {
        match high.executions.len().min(low.executions.len()) >= FEWEST_REPEATS {
            true => Self::between_repeats(high, low),
            false => Self::between_blocks(high, low),
        }
    }

    fn between_repeats(high: &Sample, low: &Sample) -> Self {
        let shared = shared_seconds([high, low]);
        let [highs, lows] = [high, low].map(|sample| {
            Vec::from_iter(
                sample.executions.iter().map(|series| series.between(0.0, shared) / shared),
            )
        });
        let [of_high, of_low] = [&highs, &lows].map(|rates| mean_and_variance(rates));
        let is_above_the_rest = |high: &&f64| lows.iter().all(|low| **high > *low);
        Self {
            mean: of_high.0 - of_low.0,
            standard_error: (of_high.1 + of_low.1).sqrt(),
            // Among many repeats, one in five may stray.
            is_throughout: highs.iter().filter(is_above_the_rest).count()
                >= highs.len() - highs.len() / 5,
            is_nearly_all_gone: false,
        }
    }

    /// Block is set against block, so that phases which both runs have cancel out.
    fn between_blocks(high: &Sample, low: &Sample) -> Self {
        let shared = shared_seconds([high, low]);
        // A job takes a while to get to its GPU work.
        let lead = executions([high, low]).map(Series::quiet_seconds).fold(shared / 4.0, f64::min);
        let width = (shared - lead) / BLOCKS as f64;
        let differences: [f64; BLOCKS] = std::array::from_fn(|block| {
            let since = lead + width * block as f64;
            high.rate_between(since, since + width) - low.rate_between(since, since + width)
        });
        let (mean, variance) = mean_and_variance(&differences);
        // A run that is far longer than the other is known too coarsely, and would look steady.
        let is_resolved = executions([high, low]).all(|series| series.resolution() <= width);
        // One long burst can fill most of a run, so a few blocks prove more if there is a pause between them.
        let comes_again = differences
            .split(|&difference| difference <= 0.0)
            .filter(|blocks| !blocks.is_empty())
            .count()
            > 1;
        let higher =
            differences.iter().filter(|&&difference| is_resolved && difference > 0.0).count();
        Self {
            mean: mean * (shared - lead) / shared,
            standard_error: variance.sqrt() * (shared - lead) / shared,
            is_throughout: higher >= BLOCKS - 1,
            is_nearly_all_gone: higher >= BLOCKS - 2
                && comes_again
                && low.possible_rate() < high.rate() / 50.0,
        }
    }
}

/// How readily a change is believed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Scrutiny {
    Usual,
    /// Among many processes, one differs by chance.
    OneOfMany,
}

impl Scrutiny {
    pub(super) fn standard_errors(self) -> f64 {
        if self == Self::Usual { 3.5 } else { 6.0 }
    }
}

/// Whether `high` has more than `low`, even with the least favourable bounds.
fn exceeds(high: &Sample, low: &Sample, scale: Scale, scrutiny: Scrutiny) -> bool {
    let (shared, difference) = (shared_seconds([high, low]), Difference::new(high, low));
    let uncertain = low.possible_rate() - low.rate();
    let (mean, [of_high, of_low]) =
        (difference.mean - uncertain, [high, low].map(|sample| sample.rate_between(0.0, shared)));
    let mut largest = high.largest.clone();
    largest.sort_by(|one, other| other.total_cmp(one));
    let few: f64 = largest.iter().take(FEWEST as usize - 1).sum();
    let is_repeated = high.executions.len().min(low.executions.len()) >= FEWEST_REPEATS;
    let is_more_than_a_few =
        high.count >= FEWEST && mean * shared * high.executions.len() as f64 > few;
    let is_significant = (difference.is_throughout
        && mean >= scrutiny.standard_errors() * difference.standard_error)
        || (difference.is_nearly_all_gone && scrutiny == Scrutiny::Usual);
    scale.matters(high.rate(), low.possible_rate())
        && scale.matters(of_high, of_low + uncertain)
        && (is_repeated || is_more_than_a_few)
        && is_significant
}

pub(super) fn effect(samples: [&Sample; 2], scale: Scale, scrutiny: Scrutiny) -> Effect {
    let ([before, after], shared) = (samples, shared_seconds(samples));
    let is_within = |one: &Sample, other: &Sample| {
        let [of_one, of_other] = [one, other].map(|sample| sample.rate_between(0.0, shared));
        one.count >= FEWEST
            && scale.is_alike(one.possible_rate(), other.rate())
            && scale.is_alike(of_one, of_other)
    };
    let is_negligible =
        |sample: &Sample| sample.possible_rate() < scale.negligible && !sample.is_felt;
    if exceeds(before, after, scale, scrutiny) {
        Effect::Better
    } else if exceeds(after, before, scale, scrutiny) {
        Effect::Worse
    } else if is_within(before, after) && is_within(after, before)
        || samples.into_iter().all(is_negligible)
    {
        Effect::Same
    } else {
        Effect::Unproved
    }
}
