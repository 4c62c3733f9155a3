//! Tabella's benchmarks.

fn main() {}
