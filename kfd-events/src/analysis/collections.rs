//! What the bounded tables of the analysis share.

use std::collections::BTreeMap;

/// The standard hash would cost more than decoding the event. Every one of these maps has a cap on
/// its size, which also caps what a crafted file can cost.
pub(crate) type Map<K, V> = rustc_hash::FxHashMap<K, V>;

/// The key at or below which lies the smaller half. A table that is full drops that half.
pub(crate) fn median<T: Ord + Copy>(keys: impl Iterator<Item = T>) -> Option<T> {
    let mut keys: Vec<T> = keys.collect();
    let middle = keys.len().checked_sub(1)? / 2;
    Some(*keys.select_nth_unstable(middle).1)
}

/// A damaged file can hold any number, so totals saturate.
pub(crate) fn add(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}

/// Adds to a total for a code, such as a trigger or an errno. A damaged file could supply those
/// without end, so only the first few are kept.
pub(crate) fn add_under<K: Ord>(totals: &mut BTreeMap<K, u64>, key: K, amount: u64) {
    const MAX_CODES: usize = 32;
    if totals.len() < MAX_CODES || totals.contains_key(&key) {
        add(totals.entry(key).or_default(), amount);
    }
}

/// The value that several things have in common, if they all have the same.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub(crate) enum Common<T> {
    #[default]
    Nothing,
    One(T),
    Several,
}

impl<T: PartialEq> Common<T> {
    pub(crate) fn add(&mut self, value: T) {
        match self {
            Self::Nothing => *self = Self::One(value),
            Self::One(known) if *known != value => *self = Self::Several,
            _ => {}
        }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        if let Self::One(value) = self { Some(value) } else { None }
    }
}
