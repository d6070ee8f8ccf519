//! A hash map for integer keys, where the standard hash would cost more than decoding the event.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

pub(super) type Map<K, V> = HashMap<K, V, BuildHasherDefault<Mixer>>;

/// Every map that uses this has a cap on its size, which also caps what a crafted file can cost.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Mixer(u64);

impl Hasher for Mixer {
    #[inline]
    fn write_u64(&mut self, word: u64) {
        // Folding the product spreads page-aligned addresses into the low bits too.
        let product = u128::from(self.0 ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    #[inline]
    fn write_u32(&mut self, word: u32) {
        self.write_u64(word.into());
    }

    #[inline]
    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

/// The key at or below which lies the smaller half.
pub(super) fn median<T: Ord + Copy>(keys: impl Iterator<Item = T>) -> Option<T> {
    let mut keys: Vec<T> = keys.collect();
    let middle = keys.len().checked_sub(1)? / 2;
    Some(*keys.select_nth_unstable(middle).1)
}
