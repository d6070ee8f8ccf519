//! Tells a change from chance.
//!
//! Stalls are taken to come independently of each other. The variance of their sum is then about
//! the sum of their squares, so a few long stalls prove less than many short ones.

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

/// Fewer occurrences than this prove nothing, whatever their size.
pub(super) const FEWEST: u64 = 5;

/// How much of something one run had.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Sample {
    /// In how many separate occurrences.
    pub(super) count: u64,
    pub(super) certain: f64,
    pub(super) possible: f64,
    /// The sum of the squares of their sizes.
    pub(super) squares: f64,
    /// The time in which they could occur.
    pub(super) seconds: f64,
}

/// What counts as a change of one measure.
#[derive(Debug, Clone, Copy)]
pub(super) struct Scale {
    /// A rate below this costs nothing that a user would notice.
    pub(super) negligible: f64,
    /// The higher rate has to be this many times the lower.
    pub(super) least_ratio: f64,
    /// Whether the rate is a share of time, which varies less as it nears the whole.
    pub(super) is_share: bool,
}

impl Sample {
    /// For occurrences whose sizes are not known one by one.
    pub(super) fn chance_for_equal_parts(count: u64, amount: u64, seconds: f64) -> Self {
        let (amount, parts) = (amount as f64, count.max(1) as f64);
        Self { count, certain: amount, possible: amount, squares: amount * amount / parts, seconds }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_add(other.count),
            certain: self.certain + other.certain,
            possible: self.possible + other.possible,
            squares: self.squares + other.squares,
            seconds: self.seconds + other.seconds,
        }
    }

    pub(super) fn rate(&self) -> f64 {
        if self.seconds > 0.0 { self.certain / self.seconds } else { 0.0 }
    }

    pub(super) fn possible_rate(&self) -> f64 {
        if self.seconds > 0.0 { self.possible / self.seconds } else { f64::INFINITY }
    }
}

/// The standard deviation of the difference in rate, if both runs were alike.
pub(super) fn deviation([before, after]: [Sample; 2], scale: Scale) -> f64 {
    let both = before.plus(after);
    let variance = both.squares / (before.seconds * after.seconds);
    variance.sqrt() * if scale.is_share { (1.0 - both.rate()).max(0.25) } else { 1.0 }
}

/// A change has to exceed this many `deviations`, even with the least favourable bounds.
pub(super) fn effect(samples: [Sample; 2], scale: Scale, deviations: f64) -> Effect {
    let [before, after] = samples;
    let margin = (deviations * deviation(samples, scale)).max(scale.negligible / 10.0);
    let exceeds = |high: Sample, low: Sample| {
        high.count >= FEWEST
            && high.rate() >= low.possible_rate() * scale.least_ratio
            && high.rate() - low.possible_rate() >= margin
            && (scale.is_share || high.rate() >= scale.negligible)
    };
    let is_within = |one: Sample, other: Sample| {
        one.count >= FEWEST && one.possible_rate() < other.rate() * scale.least_ratio
    };
    if exceeds(before, after) {
        Effect::Better
    } else if exceeds(after, before) {
        Effect::Worse
    } else if is_within(before, after) && is_within(after, before)
        || samples.iter().all(|sample| sample.possible_rate() < scale.negligible)
    {
        Effect::Same
    } else {
        Effect::Unproved
    }
}
