//! Starts each system, drives it with the same load, checks its answers, and prints ratios.
//! `bench/run` builds and runs this, and `docs/performance.md` has the results.

mod bigtable;
mod chart;
mod data;
mod datastore;
#[cfg(feature = "engines")]
mod engines;
mod floor;
mod load;
mod parts;
mod report;
mod server;

use anyhow::Result;
use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Part {
    /// Against Google's emulators, and against a server that does nothing
    Peers,
    /// The Bigtable paper's workloads and YCSB's, in memory and at ten times that
    Workloads,
    /// Ten minutes of writes, with reads beside them
    Sustained,
    /// Memory and restart time with 5 GB
    Large,
    /// How Datastore scales with entities and with contention
    Entities,
    /// Failover, moves, forwarding and cold reads, on etcd and MinIO
    Cluster,
    /// Without a network, against fjall and RocksDB
    #[cfg(feature = "engines")]
    Engines,
    /// Be the server that does nothing
    #[command(hide = true)]
    Floor { address: std::net::SocketAddr },
}

fn main() -> Result<()> {
    // The load takes one thread, which leaves the other cores to the server.
    let load = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match Part::parse() {
        Part::Peers => load.block_on(parts::peers::run()),
        Part::Workloads => load.block_on(parts::workloads::run()),
        Part::Sustained => load.block_on(parts::sustained::run()),
        Part::Large => load.block_on(parts::large::run()),
        Part::Entities => load.block_on(parts::entities::run()),
        Part::Cluster => load.block_on(parts::cluster::run()),
        #[cfg(feature = "engines")]
        Part::Engines => engines::run(),
        Part::Floor { address } => tokio::runtime::Runtime::new()?.block_on(floor::serve(address)),
    }
}
