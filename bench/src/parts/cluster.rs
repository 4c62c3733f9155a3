//! Three nodes on etcd and MinIO, with default settings.

use std::cell::Cell;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use rustix::process::{Pid, Signal};
use tabella_client::{Client, Scan, Split};
use tabella_proto::KeyRange;
use tokio::time::sleep;

use crate::bigtable::Bigtable;
use crate::data;
use crate::load::{self, IN_FLIGHT, Until};
use crate::report::{self, Target};
use crate::server::{Process, Server};

const PORT: u16 = 8386;
const MINIO_PORT: u16 = PORT + 5;
const ROWS: u64 = 120_000;
const TABLETS: u64 = 12;
/// Cold reads are this many rows apart, so that no two share a block or a piece of the cache.
const COLD_STRIDE: usize = 200;

struct Cluster {
    script: Server,
    table: Bigtable,
}

fn address(node: u16) -> String {
    format!("127.0.0.1:{}", PORT + node)
}

/// A row of each tablet.
fn first_rows() -> Vec<u64> {
    (0..TABLETS).map(|tablet| tablet * ROWS / TABLETS).collect()
}

impl Cluster {
    async fn start() -> Result<Self> {
        let mut command = Command::new(std::fs::canonicalize("scripts/local-cluster")?);
        command.arg(".").env("PORT", PORT.to_string()).env("MINIO_PROMETHEUS_AUTH_TYPE", "public");
        let script = Server::start(command, PORT)?;
        sleep(Duration::from_secs(2)).await;
        let table = Bigtable::create(&address(0), "t", &first_rows()[1..]).await?;
        let cluster = Self { script, table };
        cluster.table.fill(cluster.node(0)?, ROWS, |place| data::shuffled(place, ROWS)).await?;
        Ok(cluster)
    }

    fn node(&self, node: u16) -> Result<Process> {
        let file = self.script.folder.path().join(format!("node{node}.pid"));
        let pid = Pid::from_raw(std::fs::read_to_string(file)?.trim().parse()?);
        Ok(Process(pid.context("no process id")?))
    }

    /// The seconds from the signal until every tablet has been read.
    async fn outage(signal: Signal) -> Result<f64> {
        let cluster = Self::start().await?;
        let (victim, began) = (cluster.node(1)?, Instant::now());
        victim.signal(signal)?;
        let read = try_join_all(first_rows().into_iter().map(|row| cluster.table.read(row))).await;
        let outage = began.elapsed().as_secs_f64();
        if signal == Signal::STOP {
            victim.signal(Signal::CONT)?;
        }
        read?;
        cluster.table.scan(0..ROWS).await.map(|_| outage)
    }

    /// The longest that a write takes, in milliseconds, while a node hands its tablets over.
    async fn longest_pause(&self) -> Result<f64> {
        let (longest, began) = (Cell::new(Duration::ZERO), Instant::now());
        let writer = async |row| {
            while began.elapsed() < Duration::from_secs(4) {
                let time = load::one_by_one(1, async |_| self.table.write(row).await).await?;
                longest.update(|it| it.max(Duration::from_micros(time.micros(1.0) as u64)));
                sleep(Duration::from_millis(10)).await;
            }
            anyhow::Ok(())
        };
        self.node(1)?.signal(Signal::TERM)?;
        try_join_all(first_rows().into_iter().map(writer)).await?;
        Ok(longest.get().as_secs_f64() * 1e3)
    }

    /// The nodes' CPU for a read that is sent to its tablet's server, and to another node.
    async fn local_and_forwarded(&self, client: &Client) -> Result<[f64; 2]> {
        let owner = client.table("t").splits(&Scan::all()).await?.remove(0).server;
        let other = (0..3).map(address).find(|it| *it != owner).context("no other node")?;
        let nodes = (0..3).map(|node| self.node(node)).collect::<Result<Vec<_>>>()?;
        let cost = async |address: &str| {
            let table = Bigtable::open(address, "t").await?;
            let read = async |_| table.read(data::uniform(ROWS / TABLETS)).await;
            load::cost(&nodes, Until::Seconds(4), IN_FLIGHT, read).await.map(|it| it.cpu_micros)
        };
        Ok([cost(&owner).await?, cost(&other).await?])
    }

    /// How many GETs a read takes, of a block that no cache has and whose index is loaded.
    async fn gets_per_cold_read(&self, client: &Client) -> Result<f64> {
        client.table("t").compact().await?;
        // A node caches what it writes, so only tablets that come to it from others are cold.
        let mut tablets = client.table("t").splits(&Scan::all()).await?;
        tablets.retain(|tablet| tablet.server != address(0));
        for node in [1, 2] {
            self.node(node)?.signal(Signal::TERM)?;
            sleep(Duration::from_secs(3)).await;
        }
        let is_cold = |row: &u64| {
            let holds = |it: &Split| KeyRange::new(it.start.clone(), it.end.clone());
            tablets.iter().any(|tablet| holds(tablet).contains(&data::key(*row)))
        };
        let read_from = async |first| {
            let rows = Vec::from_iter((first..ROWS).step_by(COLD_STRIDE).filter(is_cold));
            let read = async |place| self.table.read(rows[place as usize]).await;
            load::closed_loop(Until::Calls(rows.len() as u64), 1, read).await
        };
        read_from(0).await?;
        let before = gets()?;
        let reads = read_from(COLD_STRIDE as u64 / 2).await?;
        Ok((gets()? - before) / reads as f64)
    }
}

fn gets() -> Result<f64> {
    let url = format!("http://127.0.0.1:{MINIO_PORT}/minio/metrics/v3/api/requests");
    let metrics =
        String::from_utf8(Command::new("curl").args(["--silent", &url]).output()?.stdout)?;
    let is_wanted = |line: &&str| line.starts_with("minio_api_requests_total{name=\"GetObject\"");
    let count = metrics.lines().find(is_wanted).and_then(|line| line.rsplit(' ').next());
    Ok(count.context("MinIO's metrics count no GETs")?.parse()?)
}

pub(crate) async fn run() -> Result<()> {
    report::figures("Three nodes on etcd and MinIO");
    for (what, signal) in [("killed", Signal::KILL), ("paused", Signal::STOP)] {
        let what = format!("Until a {what} server's tablets serve again, s");
        report::figure(&what, Cluster::outage(signal).await?, Target::AtMost(5.0));
    }
    let pause = Cluster::start().await?.longest_pause().await?;
    report::figure("The slowest write during a handover, ms", pause, Target::AtMost(500.0));

    let cluster = Cluster::start().await?;
    let client = Client::connect(&address(0)).await?;
    let [local, forwarded] = cluster.local_and_forwarded(&client).await?;
    report::figure("A point read at its tablet's server, CPU µs", local, None);
    report::figure("Forwarded by another node, times that", forwarded / local, Target::AtMost(2.0));
    let writes = load::one_by_one(1_000, async |row| cluster.table.write(row).await).await?;
    report::figure("One writer's median latency, µs", writes.micros(0.5), None);
    let gets = cluster.gets_per_cold_read(&client).await?;
    report::figure("GETs for a cold point read", gets, Target::AtMost(1.0));
    Ok(())
}
