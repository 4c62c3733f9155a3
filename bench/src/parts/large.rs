//! Memory and start-up time with ten times more data than memory.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tabella_client::Client;

use crate::bigtable::{BATCH_ROWS, Bigtable};
use crate::data;
use crate::report::{self, Target, mebibytes};
use crate::server::Server;

const ROWS: u64 = 5_000_000;
const SLOW_READS: usize = 100;

pub(crate) async fn run() -> Result<()> {
    report::figures("5 GB with `--memory 512MiB`");
    let began = Instant::now();
    let mut server = Server::tabella(&["--memory", "512MiB"])?;
    Client::connect(&server.address).await?.list_tables().await?;
    let start = began.elapsed().as_secs_f64() * 1e3;
    report::figure("An empty server's start, ms", start, Target::AtMost(100.0));

    let table = Bigtable::create(&server.address, "t", &[]).await?;
    let fill = table.fill(server.process, ROWS, |place| data::shuffled(place, ROWS)).await?;
    report::figure("Rows loaded a second, in random order", fill.per_second, None);
    let mut slow = table.open_scan(0..ROWS).await?;
    let mut rows = 0;
    for pause in std::iter::repeat_n(100, SLOW_READS).chain(std::iter::repeat(0)) {
        let Some(reply) = slow.message().await? else { break };
        rows += reply.chunks.len() as u64;
        std::thread::sleep(Duration::from_millis(pause));
    }
    ensure!(rows == ROWS, "the scan returned {rows} rows");
    let peak = mebibytes(server.process.peak_memory()?);
    report::figure("Peak memory, with a scan to a slow reader, MiB", peak, Target::AtMost(1_024.0));

    // The kill comes amid writes, when there is most to replay.
    for batch in 0..500 {
        let places = batch * BATCH_ROWS..(batch + 1) * BATCH_ROWS;
        table.write_all(places.map(|place| data::shuffled(place, ROWS))).await?;
    }
    server.kill()?;
    let began = Instant::now();
    server.restart()?;
    let table = Bigtable::open(&server.address, "t").await?;
    table.read_all((0..ROWS).step_by(ROWS as usize / 200).collect()).await?;
    let restart = began.elapsed().as_secs_f64();
    report::figure("From `kill -9` until every tablet is read, s", restart, Target::AtMost(2.0));
    table.scan(0..ROWS).await.map(drop)
}
