//! How much of something a run had, and when.

/// The certain amount in one execution of a run, over time.
#[derive(Debug, Clone, Default)]
pub(super) struct Series {
    /// The seconds and the amount of each part, in order.
    parts: Vec<(f64, f64)>,
}

impl Series {
    /// Shares `amount` out over equal parts of `seconds`, in the proportions of `shape`.
    pub(super) fn new(seconds: f64, amount: f64, shape: &[u64]) -> Self {
        let sum: f64 = shape.iter().map(|&part| part as f64).sum();
        if sum == 0.0 || amount == 0.0 {
            return Self { parts: vec![(seconds, amount)] };
        }
        let part = |&part: &u64| (seconds / shape.len() as f64, amount * part as f64 / sum);
        Self { parts: shape.iter().map(part).collect() }
    }

    pub(super) fn then(mut self, next: Self) -> Self {
        self.parts.extend(next.parts);
        self
    }

    pub(super) fn seconds(&self) -> f64 {
        self.parts.iter().map(|part| part.0).sum()
    }

    /// Each part with its start.
    fn timed(&self) -> impl Iterator<Item = (f64, f64, f64)> {
        self.parts.iter().scan(0.0, |time, &(seconds, amount)| {
            Some((std::mem::replace(time, *time + seconds), seconds, amount))
        })
    }

    pub(super) fn between(&self, since: f64, until: f64) -> f64 {
        let inside = |(start, seconds, amount): (f64, f64, f64)| {
            let overlap = until.min(start + seconds) - since.max(start);
            if overlap > 0.0 { amount * overlap / seconds } else { 0.0 }
        };
        self.timed().map(inside).sum()
    }

    /// How long it takes until there is any.
    pub(super) fn quiet_seconds(&self) -> f64 {
        self.timed().find(|part| part.2 > 0.0).map_or(f64::INFINITY, |part| part.0)
    }

    /// The longest part that has any. Nothing is known of when, within a part, that was.
    pub(super) fn resolution(&self) -> f64 {
        self.parts.iter().filter(|part| part.1 > 0.0).map(|part| part.0).fold(0.0, f64::max)
    }
}

/// All executions of one run together.
#[derive(Debug, Clone, Default)]
pub(super) struct Sample {
    /// In how many separate occurrences.
    pub(super) count: u64,
    pub(super) certain: f64,
    pub(super) possible: f64,
    /// The time in which they could occur.
    pub(super) seconds: f64,
    /// The sizes of the largest occurrences, in any order.
    pub(super) largest: Vec<f64>,
    /// Whether it was noticed, however small a share of the time it took.
    pub(super) is_felt: bool,
    pub(super) executions: Vec<Series>,
}

impl Sample {
    pub(super) fn plus(mut self, other: Self) -> Self {
        self.count = self.count.saturating_add(other.count);
        self.certain += other.certain;
        self.possible += other.possible;
        self.seconds += other.seconds;
        self.largest.extend(other.largest);
        self.is_felt |= other.is_felt;
        self.executions.extend(other.executions);
        self
    }

    pub(super) fn rate(&self) -> f64 {
        if self.seconds > 0.0 { self.certain / self.seconds } else { 0.0 }
    }

    pub(super) fn possible_rate(&self) -> f64 {
        if self.seconds > 0.0 { self.possible / self.seconds } else { f64::INFINITY }
    }

    /// The certain rate between two times from the start of each execution.
    pub(super) fn rate_between(&self, since: f64, until: f64) -> f64 {
        let amount: f64 = self.executions.iter().map(|series| series.between(since, until)).sum();
        if amount > 0.0 { amount / (until - since) / self.executions.len() as f64 } else { 0.0 }
    }
}
