//! Whether flushes and compactions ever stall writers or readers.

use std::cell::RefCell;
use std::time::Instant;

use anyhow::Result;

use crate::bigtable::Bigtable;
use crate::data;
use crate::load::{self, IN_FLIGHT, Until};
use crate::report::{self, Target, mebibytes};
use crate::server::Server;

const ROWS: u64 = 2_000_000;
const SECONDS: u32 = 600;
const READS_PER_SECOND: u32 = 500;

pub(crate) async fn run() -> Result<()> {
    let server = Server::tabella(&[])?;
    let table = Bigtable::create(&server.address, "t", &[]).await?;
    table.fill(server.process, ROWS, |place| data::shuffled(place, ROWS)).await?;
    // The reader is another client, with a thread and a connection of its own.
    let reads = |seconds| {
        let address = server.address.clone();
        tokio::task::spawn_blocking(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                let table = Bigtable::open(&address, "t").await?;
                let read = async |_| table.read(data::uniform(ROWS)).await;
                load::at_fixed_rate(READS_PER_SECOND, seconds, read).await
            })
        })
    };
    let idle = reads(20).await??;

    let (began, busy) = (Instant::now(), reads(SECONDS));
    let by_second = RefCell::new(vec![0_u32; SECONDS as usize]);
    let write = async |_| {
        table.write(data::uniform(ROWS)).await?;
        if let Some(writes) = by_second.borrow_mut().get_mut(began.elapsed().as_secs() as usize) {
            *writes += 1;
        }
        Ok(1)
    };
    load::closed_loop(Until::Seconds(SECONDS.into()), IN_FLIGHT, write).await?;
    let (busy, mut by_second) = (busy.await??, by_second.into_inner());
    by_second.sort_unstable();
    let (worst, median) = (f64::from(by_second[0]), f64::from(by_second[by_second.len() / 2]));

    report::figures(&format!("{SECONDS} s of random writes to 2 GB"));
    report::figure("Writes in the median second", median, None);
    report::figure("The worst second, as a share of that", worst / median, Target::AtLeast(0.5));
    report::figure("Reads' p99 when idle, µs", idle.micros(0.99), None);
    let slowdown = busy.micros(0.99) / idle.micros(0.99);
    report::figure("Beside the writes, times that", slowdown, Target::AtMost(5.0));
    report::figure("Peak memory, MiB", mebibytes(server.process.peak_memory()?), None);
    Ok(())
}
