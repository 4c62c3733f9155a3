//! Stand-ins for everything outside a node.

mod cluster;
mod disk;
mod host;
mod network;
mod services;
mod single;

use std::ops::Range;

pub use cluster::Cluster;
pub use disk::{Disk, Fault};
pub use host::SimulatedHost;
pub use single::Single;

/// Runs `test` on a clock that jumps ahead whenever every task waits.
pub fn simulate<T>(test: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    #[cfg(tokio_unstable)]
    runtime.rng_seed(tokio::runtime::RngSeed::from_bytes(b"tabella"));
    #[cfg(tokio_unstable)]
    runtime.unhandled_panic(tokio::runtime::UnhandledPanic::ShutdownRuntime);
    let limited =
        async { tokio::time::timeout(std::time::Duration::from_secs(100_000), test).await };
    runtime.enable_all().start_paused(true).build().unwrap().block_on(limited).expect("it hangs")
}

/// Runs `test` for each seed, and names the one that fails.
pub fn for_seeds(usual: Range<u64>, test: impl AsyncFn(u64)) {
    let seeds = std::env::var("SEEDS").map_or(usual, |seeds| {
        let (start, end) = seeds.split_once("..").expect("SEEDS is START..END");
        start.parse().unwrap()..end.parse().unwrap()
    });
    for seed in seeds {
        let run = std::panic::AssertUnwindSafe(|| simulate(test(seed)));
        assert!(std::panic::catch_unwind(run).is_ok(), "repeat with SEEDS={seed}..{}", seed + 1);
    }
}
