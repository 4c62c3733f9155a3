//! A bloom filter that grows, and that is read while it is written. It spares most point reads
//! the search of a memtable, which is a cache miss at every step.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Each level has eight times the words of the one before. The last takes whatever is left.
const LEVELS: usize = 6;
const FIRST_WORDS: usize = 16;
const ROWS_PER_WORD: usize = 4;

/// Hashes of rows. A reader sees those that were added before it learned its sequence number.
#[derive(Default)]
pub(crate) struct RowSet {
    levels: [OnceLock<Box<[AtomicU64]>>; LEVELS],
    rows: AtomicUsize,
}

impl RowSet {
    pub(crate) fn add(&self, hash: u64) {
        let rows = self.rows.fetch_add(1, Relaxed);
        let words = |level: usize| FIRST_WORDS << (3 * level);
        let level = (0..LEVELS - 1).take_while(|&it| rows >= words(it) * ROWS_PER_WORD).count();
        let new_level = || (0..words(level)).map(|_| AtomicU64::new(0)).collect();
        word(self.levels[level].get_or_init(new_level), hash).fetch_or(bits(hash), Relaxed);
    }

    pub(crate) fn may_contain(&self, hash: u64) -> bool {
        let mut levels = self.levels.iter().filter_map(OnceLock::get);
        levels.any(|level| word(level, hash).load(Relaxed) & bits(hash) == bits(hash))
    }
}

fn word(level: &[AtomicU64], hash: u64) -> &AtomicU64 {
    &level[(hash >> 32) as usize & (level.len() - 1)]
}

fn bits(hash: u64) -> u64 {
    (0..5).fold(0, |bits, probe| bits | 1 << (hash >> (6 * probe) & 63))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sstable::row_hash;

    #[test]
    fn finds_every_row_and_few_others() {
        let hashes = |rows: std::ops::Range<u32>| rows.map(|row| row_hash(&row.to_be_bytes()));
        let set = RowSet::default();
        hashes(0..20_000).for_each(|hash| set.add(hash));
        assert!(hashes(0..20_000).all(|hash| set.may_contain(hash)));
        assert!(hashes(20_000..30_000).filter(|&hash| set.may_contain(hash)).count() < 400);
    }
}
