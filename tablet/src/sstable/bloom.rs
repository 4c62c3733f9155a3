//! A bloom filter of row keys, which lets a point read pass over SSTables that lack its row.
//!
//! All of a key's bits lie in one 64-byte line, so a test touches memory once.

use xxhash_rust::xxh3::xxh3_64;

const LINE_BYTES: usize = 64;
/// With these, about one absent row in a hundred passes.
const BITS_PER_ROW: usize = 10;
const PROBES: usize = 6;

pub(crate) fn hash(row: &[u8]) -> u64 {
    xxh3_64(row)
}

pub(super) fn build(hashes: &[u64]) -> Vec<u8> {
    let lines = (hashes.len() * BITS_PER_ROW).div_ceil(LINE_BYTES * 8);
    let mut filter = vec![0; lines * LINE_BYTES];
    for (byte, mask) in hashes.iter().flat_map(|&hash| probes(hash, lines)) {
        filter[byte] |= mask;
    }
    filter
}

pub(super) fn may_contain(filter: &[u8], hash: u64) -> bool {
    probes(hash, filter.len() / LINE_BYTES)
        .all(|(byte, mask)| filter.get(byte).is_some_and(|bits| bits & mask != 0))
}

/// The high half of the hash picks the line, and a remix of it gives nine bits for each probe.
fn probes(hash: u64, lines: usize) -> impl Iterator<Item = (usize, u8)> {
    let line = (((hash >> 32) * lines as u64) >> 32) as usize;
    let bits = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (0..PROBES).map(move |probe| {
        let bit = (bits >> (55 - 9 * probe)) as usize % (LINE_BYTES * 8);
        (line * LINE_BYTES + bit / 8, 1 << (bit % 8))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_row_and_few_others() {
        let hashes = |rows: std::ops::Range<u32>| rows.map(|row| hash(&row.to_be_bytes()));
        let filter = build(&hashes(0..10_000).collect::<Vec<_>>());
        assert!(hashes(0..10_000).all(|hash| may_contain(&filter, hash)));
        assert!(hashes(10_000..20_000).filter(|&hash| may_contain(&filter, hash)).count() < 150);
        assert!(!may_contain(&build(&[]), hash(b"row")));
    }
}
