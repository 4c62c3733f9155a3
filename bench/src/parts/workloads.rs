//! The workloads of the Bigtable paper and of YCSB, each record being one 1,000-byte value.

use std::cell::Cell;

use anyhow::Result;

use crate::bigtable::Bigtable;
use crate::data::{self, ROW_BYTES};
use crate::load::{self, IN_FLIGHT, Until};
use crate::report::{self, mebibytes, number};
use crate::server::Server;

const MEMORY: &str = "256MiB";
const ARRIVALS_PER_SECOND: u32 = 2_000;
const SCAN_ROWS: u64 = 100;
/// The paper's in-memory reads stay within this many rows.
const HOT_ROWS: u64 = 50_000;

#[derive(Clone, Copy)]
enum Workload {
    SequentialWrites,
    RandomWrites,
    SequentialReads,
    RandomReads,
    HotReads,
    Scans,
    /// Reads, and this share of updates.
    Updates(f64),
    Latest,
    ShortRanges,
    ReadModifyWrite,
}

const WORKLOADS: [(&str, Workload); 12] = [
    ("Sequential reads", Workload::SequentialReads),
    ("Random reads", Workload::RandomReads),
    ("Random reads in memory", Workload::HotReads),
    ("Scans of 100 rows", Workload::Scans),
    ("Sequential writes", Workload::SequentialWrites),
    ("Random writes", Workload::RandomWrites),
    ("YCSB A", Workload::Updates(0.5)),
    ("YCSB B", Workload::Updates(0.05)),
    ("YCSB C", Workload::Updates(0.0)),
    ("YCSB D", Workload::Latest),
    ("YCSB E", Workload::ShortRanges),
    ("YCSB F", Workload::ReadModifyWrite),
];

struct Driver {
    table: Bigtable,
    rows: u64,
    /// The rows that inserts have begun, and those below which all are acknowledged.
    claimed: Cell<u64>,
    inserted: Cell<u64>,
    inserting: tokio::sync::Mutex<()>,
    writes: Cell<u64>,
}

impl Driver {
    async fn call(&self, workload: Workload, number: u64) -> Result<u64> {
        let Self { table, rows, .. } = self;
        let (rows, dice) = (*rows, fastrand::f64());
        let popular = || data::shuffled(data::zipf(rows), rows);
        let scan = async |first: u64, length| table.scan(first..rows.min(first + length)).await;
        match workload {
            Workload::SequentialWrites => self.write(number % rows).await,
            Workload::RandomWrites => self.write(data::uniform(rows)).await,
            Workload::SequentialReads => table.read(number % rows).await,
            Workload::RandomReads => table.read(data::uniform(rows)).await,
            Workload::HotReads => table.read(data::uniform(HOT_ROWS)).await,
            Workload::Scans => scan(data::uniform(rows), SCAN_ROWS).await,
            Workload::Updates(share) if dice < share => self.write(popular()).await,
            Workload::Updates(_) => table.read(popular()).await,
            Workload::Latest | Workload::ShortRanges if dice < 0.05 => self.insert().await,
            Workload::Latest => {
                let known = self.inserted.get();
                table.read(known - 1 - data::zipf(known)).await
            }
            Workload::ShortRanges => scan(popular(), 1 + data::uniform(SCAN_ROWS)).await,
            Workload::ReadModifyWrite => {
                let row = popular();
                table.read(row).await?;
                if dice < 0.5 { self.write(row).await } else { Ok(0) }
            }
        }
        .map(|_| 1)
    }

    async fn write(&self, row: u64) -> Result<u64> {
        self.writes.update(|writes| writes + 1);
        self.table.write(row).await
    }

    async fn insert(&self) -> Result<u64> {
        let row = self.claimed.replace(self.claimed.get() + 1);
        // The lock is fair, so a row counts as inserted only after all those before it.
        let (_in_turn, written) = tokio::join!(biased; self.inserting.lock(), self.write(row));
        self.inserted.set(row + 1);
        written
    }
}

pub(crate) async fn run() -> Result<()> {
    measure("0.1 GB", 100_000).await?;
    measure("2.7 GB", 2_700_000).await
}

async fn measure(size: &str, rows: u64) -> Result<()> {
    let server = Server::tabella(&["--memory", MEMORY])?;
    let (table, process) = (Bigtable::create(&server.address, "t", &[]).await?, server.process);
    let fill = table.fill(process, rows, |place| data::shuffled(place, rows)).await?;
    let columns = ["Workload", "A second", "CPU, µs", "p50, µs", "p99", "p99.9"];
    report::table(&format!("{size} with `--memory {MEMORY}`"), &columns);
    let (per_second, cpu) = (number(fill.per_second), number(fill.cpu_micros));
    report::row(&[&"Random load in batches", &per_second, &cpu, &"", &"", &""]);

    let (claimed, inserted, writes) = (Cell::new(rows), Cell::new(rows), Cell::new(rows));
    let driver = Driver { table, rows, claimed, inserted, inserting: ().into(), writes };
    for (name, workload) in WORKLOADS {
        let call = async |number| driver.call(workload, number).await;
        let cost = load::cost(&[process], Until::Seconds(4), IN_FLIGHT, &call).await?;
        let times = load::at_fixed_rate(ARRIVALS_PER_SECOND, 5, &call).await?;
        let [p50, p99, p999] = [0.5, 0.99, 0.999].map(|quantile| number(times.micros(quantile)));
        report::row(&[
            &name,
            &number(cost.per_second),
            &number(cost.cpu_micros),
            &p50,
            &p99,
            &p999,
        ]);
    }
    let amplification = |bytes: u64, rows: u64| number(bytes as f64 / (rows * ROW_BYTES) as f64);
    println!(
        "\nPeak memory {} MiB; write amplification {}; space amplification {}, with the log.",
        number(mebibytes(process.peak_memory()?)),
        amplification(process.bytes_written()?, driver.writes.get()),
        amplification(server.bytes_stored(), driver.inserted.get()),
    );
    Ok(())
}
