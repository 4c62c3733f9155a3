//! When SSTables are worth merging.
//!
//! A tablet is small enough to rewrite whole, so it needs no levels. Its SSTables form one stack,
//! and a compaction merges the top of the stack while the next SSTable is no larger than those
//! above it. Sizes then grow geometrically downwards, and a byte is rewritten O(log n) times.

/// Merging fewer would rewrite much to save little.
const LEAST_MERGED: usize = 4;
/// A read looks into at most this many SSTables, as long as compaction keeps up.
pub const MAX_SSTABLES: usize = 8;

/// How many SSTables to merge from the top, given their sizes, newest first.
pub fn sstables_to_merge(sizes: &[u64]) -> Option<usize> {
    let (oldest, newer) = sizes.split_last()?;
    // The newer ones may all be overwrites, so this keeps a tablet within about twice its size.
    if sizes.len() >= LEAST_MERGED && newer.iter().sum::<u64>() >= *oldest {
        return Some(sizes.len());
    }
    let required = (sizes.len() + 1).saturating_sub(MAX_SSTABLES).max(1);
    let mut merged: u64 = sizes[..required].iter().sum();
    let mut count = required;
    while let Some(next) = sizes.get(count).filter(|&&next| next <= merged + merged / 2) {
        merged += next;
        count += 1;
    }
    (count >= LEAST_MERGED || required > 1).then_some(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_reads_space_and_rewriting() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut sizes, mut flushed, mut rewritten) = (Vec::new(), 0, 0);
            for _ in 0..200 {
                let size = random.u64(1..1_000);
                sizes.insert(0, size);
                flushed += size;
                while let Some(count) = sstables_to_merge(&sizes) {
                    let merged = sizes.drain(..count).sum();
                    sizes.insert(0, merged);
                    rewritten += merged;
                }
                assert!(sizes.len() <= MAX_SSTABLES, "{sizes:?}");
                assert!(sizes.len() < LEAST_MERGED || flushed <= 2 * sizes[sizes.len() - 1]);
            }
            assert!(rewritten < 8 * flushed, "{rewritten} for {flushed}");
        }
    }
}
