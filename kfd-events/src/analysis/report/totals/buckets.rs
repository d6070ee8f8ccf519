//! Amounts over time, in fixed memory.

use crate::event::units::BootTime;

const COUNT: u64 = 256;

/// Buckets are aligned to boot and double in width as the span grows, so their contents do not
/// depend on the order of additions.
#[derive(Debug, Clone, Default)]
pub(crate) struct Buckets {
    /// A ring, indexed by bucket number. Empty until the first addition.
    amounts: Vec<u64>,
    width_log2: u32,
    first: u64,
    last: u64,
}

impl Buckets {
    pub(super) fn add(&mut self, time: BootTime, amount: u64) {
        let time = time.as_nanos();
        if self.amounts.is_empty() || !(self.first..=self.last).contains(&(time >> self.width_log2))
        {
            self.extend_to(time);
        }
        let bucket = &mut self.amounts[((time >> self.width_log2) % COUNT) as usize];
        *bucket = bucket.saturating_add(amount);
    }

    /// Adds each nanosecond of the span to its bucket, and at least one.
    pub(super) fn add_span(&mut self, start: BootTime, end: BootTime) {
        let mut time = start.as_nanos();
        let end = end.as_nanos().max(time.saturating_add(1));
        self.add(start, 0);
        self.add(BootTime::from_nanos(end - 1), 0);
        while time < end {
            let next = (time | ((1 << self.width_log2) - 1)).saturating_add(1).min(end);
            self.add(BootTime::from_nanos(time), next - time);
            time = next;
        }
    }

    #[inline(never)]
    fn extend_to(&mut self, time: u64) {
        if self.amounts.is_empty() {
            *self =
                Self { amounts: vec![0; COUNT as usize], width_log2: 0, first: time, last: time };
        }
        let number = time >> self.width_log2;
        let (first, last) = (self.first.min(number), self.last.max(number));
        let doublings =
            (0..u64::BITS).find(|shift| (last >> shift) - (first >> shift) < COUNT).unwrap_or(0);
        if doublings > 0 {
            let mut wider = vec![0u64; COUNT as usize];
            for number in self.first..=self.last {
                let bucket = &mut wider[((number >> doublings) % COUNT) as usize];
                *bucket = bucket.saturating_add(self.amounts[(number % COUNT) as usize]);
            }
            self.amounts = wider;
        }
        self.width_log2 += doublings;
        (self.first, self.last) = (first >> doublings, last >> doublings);
    }

    /// The first and last nanosecond and the amount of each bucket that is not empty.
    fn filled(&self) -> impl Iterator<Item = (u64, u64, u64)> {
        (self.first..=self.last).filter_map(|number| {
            let amount =
                *self.amounts.get((number % COUNT) as usize).filter(|&&amount| amount > 0)?;
            let first = number << self.width_log2;
            Some((first, first | ((1 << self.width_log2) - 1), amount))
        })
    }

    /// The sum of the buckets that a span touches.
    pub(crate) fn most_between(&self, since: BootTime, until: BootTime) -> u64 {
        let touched = self
            .filled()
            .filter(|&(first, last, _)| first <= until.as_nanos() && since.as_nanos() <= last);
        touched.map(|bucket| bucket.2).fold(0, u64::saturating_add)
    }

    /// Like [`columns`](Self::columns), for spans of time. A bucket is shared out among the parts
    /// that it touches, so that a steady stall gives level columns.
    pub(crate) fn spread(&self, start: i128, end: i128, columns: usize) -> Vec<u64> {
        let (length, count) = ((end - start).max(1), columns as i128);
        let mut amounts = vec![0u64; columns];
        for (first, last, amount) in self.filled() {
            let first = (i128::from(first) - start).clamp(0, length - 1);
            let width = (i128::from(last) + 1 - start).clamp(first + 1, length) - first;
            let share_until = |column: i128| {
                let part = ((column * length + count - 1) / count - first).clamp(0, width);
                ((part as u128).saturating_mul(amount.into()) / width as u128) as u64
            };
            for column in first * count / length..=(first + width - 1) * count / length {
                let total = &mut amounts[column as usize];
                *total = total.saturating_add(share_until(column + 1) - share_until(column));
            }
        }
        amounts
    }

    /// The amounts in `columns` equal parts of `start..=end`; each bucket goes where its middle is.
    pub(crate) fn columns(&self, start: BootTime, end: BootTime, columns: usize) -> Vec<u64> {
        let length = u128::from(end.nanos_since(start)) + 1;
        let mut amounts = vec![0u64; columns];
        for (first, last, amount) in self.filled() {
            let offset = u128::from(first.midpoint(last).saturating_sub(start.as_nanos()));
            let column = (offset * columns as u128 / length).min(columns as u128 - 1) as usize;
            amounts[column] = amounts[column].saturating_add(amount);
        }
        amounts
    }
}
