//! Storage engines in this process, with equal cache, memtables, compression and syncing.

mod fjall;
mod rocksdb;
mod tablets;

use std::time::Instant;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::bigtable::BATCH_ROWS;
use crate::data;
use crate::report::{self, Target, number};
use crate::server::Process;

const ROWS: u64 = 2_000_000;
const READS: u64 = 500_000;
const CACHE_BYTES: u64 = 256 << 20;
const MEMTABLE_BYTES: u64 = 256 << 20;

/// Each uses LZ4, checksums and bloom filters.
trait Engine: Sized {
    fn open(folder: &std::path::Path) -> Result<Self>;

    /// Writes these rows to the log, and syncs that once.
    fn write(&self, rows: impl Iterator<Item = u64>) -> Result<()>;

    /// Reads a row, and checks it.
    fn read(&self, row: u64) -> Result<()>;

    /// Shows `visit` every value, in order.
    fn scan(&self, visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()>;
}

/// Rows a second for a random fill, random reads and a scan, each from one thread.
fn measure<E: Engine>() -> Result<[f64; 3]> {
    let folder = TempDir::new()?;
    let engine = E::open(folder.path())?;
    let rate = |rows: u64, work: &dyn Fn() -> Result<()>| {
        let began = Instant::now();
        work()?;
        let rate = rows as f64 / began.elapsed().as_secs_f64();
        let timers = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        timers.block_on(Process(rustix::process::getpid()).settle()).map(|()| rate)
    };
    let fill = || {
        (0..ROWS).step_by(BATCH_ROWS as usize).try_for_each(|first| {
            engine.write((first..first + BATCH_ROWS).map(|place| data::shuffled(place, ROWS)))
        })
    };
    let read = || (0..READS).try_for_each(|_| engine.read(data::uniform(ROWS)));
    let scan = || {
        let mut rows = 0;
        engine.scan(|value| data::check(rows, value).map(|()| rows += 1))?;
        ensure!(rows == ROWS, "the scan returned {rows} rows");
        Ok(())
    };
    Ok([rate(ROWS, &fill)?, rate(READS, &read)?, rate(ROWS, &scan)?])
}

pub(crate) fn run() -> Result<()> {
    let ours = measure::<tablets::Tablets>()?;
    let (fjall, rocksdb) = (measure::<fjall::Fjall>()?, measure::<rocksdb::RocksDb>()?);
    let columns = ["Rows a second", "Tabella", "fjall", "RocksDB", "Times the better", "Target"];
    report::table("The engine alone", &columns);
    for (place, work) in ["Random fill", "Random read", "Scan"].into_iter().enumerate() {
        let ratio = ours[place] / fjall[place].max(rocksdb[place]);
        let [ours, fjall, rocksdb] = [ours, fjall, rocksdb].map(|rates| number(rates[place]));
        let verdict = Target::AtLeast(1.0).judge(ratio);
        report::row(&[&work, &ours, &fjall, &rocksdb, &number(ratio), &verdict]);
    }
    Ok(())
}
