//! The rows. A row's value follows from its number, so every answer can be checked.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use bytes::Bytes;

pub(crate) const VALUE_BYTES: usize = 1_000;
/// With its key.
pub(crate) const ROW_BYTES: u64 = VALUE_BYTES as u64 + 16;
/// Values are slices of this much noise, so they do not compress.
const NOISE_BYTES: usize = 8 << 20;
/// Greater than any number of rows, and so coprime to it.
const PRIME: u64 = 2_654_435_761;
const ZIPF_EXPONENT: f64 = 0.99;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; NOISE_BYTES + VALUE_BYTES];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise
});

pub(crate) fn key(row: u64) -> Bytes {
    format!("user{row:012}").into()
}

pub(crate) fn value(row: u64) -> Bytes {
    Bytes::from_static(&NOISE[shuffled(row, NOISE_BYTES as u64) as usize..][..VALUE_BYTES])
}

pub(crate) fn check(row: u64, found: &[u8]) -> Result<()> {
    ensure!(value(row) == found, "row {row} has a wrong value");
    Ok(())
}

/// Takes each of the numbers below `rows` once, in no useful order.
pub(crate) fn shuffled(index: u64, rows: u64) -> u64 {
    index % rows * PRIME % rows
}

pub(crate) fn uniform(rows: u64) -> u64 {
    fastrand::u64(..rows)
}

/// A rank below `rows`, from the continuous form of Zipf's distribution with YCSB's exponent.
pub(crate) fn zipf(rows: u64) -> u64 {
    let power = 1.0 - ZIPF_EXPONENT;
    let rank = ((((rows + 1) as f64).powf(power) - 1.0) * fastrand::f64() + 1.0).powf(1.0 / power);
    (rank as u64).clamp(1, rows) - 1
}
