//! Tabella, which syncs every write, against Google's emulators, which keep nothing.

use anyhow::Result;

use crate::bigtable::Bigtable;
use crate::datastore::Kind;
use crate::load::{self, Cost, IN_FLIGHT, Until};
use crate::report::{self, Target, number};
use crate::server::Server;
use crate::{chart, data, floor};

const ROWS: u64 = 200_000;
const ENTITIES: u64 = 20_000;
const SOME_SECONDS: Until = Until::Seconds(3);
/// The machine's speed drifts, so the systems take turns, and the median round counts.
const ROUNDS: usize = 3;
const FLOOR_ROUNDS: usize = 7;
/// Each with how many times less CPU it should take.
const WORK: [(&str, f64); 8] = [
    ("Bulk write, a 1 KB row", 2.0),
    ("Single-row write, 64 in flight", 2.0),
    ("Read of 100 keys, a row", 5.0),
    ("100 rows of 200,000, by start and limit", 300.0),
    ("100 rows of 200,000, by start and end", 300.0),
    ("Full scan, a row", 8.0),
    ("Entity write, 250 a commit, an entity", 8.0),
    ("Query with limit 20, in 20,000 entities", 300.0),
];

pub(crate) async fn run() -> Result<()> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push(round().await?);
    }

    let columns =
        ["Work", "CPU, µs", "Emulator's", "Times less", "Target", "A second", "Emulator's"];
    report::table("Against Google's emulators", &columns);
    let mut bars = Vec::new();
    for (place, (work, target)) in WORK.into_iter().enumerate() {
        let costs = rounds.iter().map(|round| round[place]).collect();
        let (ours, theirs) = median(costs, |cost| cost.cpu_micros);
        let ratio = theirs.cpu_micros / ours.cpu_micros;
        report::row(&[
            &work,
            &number(ours.cpu_micros),
            &number(theirs.cpu_micros),
            &number(ratio),
            &Target::AtLeast(target).judge(ratio),
            &number(ours.per_second),
            &number(theirs.per_second),
        ]);
        bars.push((work, ratio, target));
    }
    let title = "Times less server CPU than Google's emulators (black marks are the targets)";
    std::fs::write("docs/speed.svg", chart::svg(title, &bars))?;
    against_the_floor().await
}

/// The pair whose ratio is the median.
fn median<T: Copy>(mut pairs: Vec<(T, T)>, figure: impl Fn(T) -> f64) -> (T, T) {
    let ratio = |&(ours, theirs): &(T, T)| figure(ours) / figure(theirs);
    pairs.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
    pairs[pairs.len() / 2]
}

/// Tabella's cost and the better emulator's, for each of `WORK`.
async fn round() -> Result<Vec<(Cost, Cost)>> {
    let mut ours = rows(Server::tabella(&[])?).await?;
    let mut theirs = rows(Server::bigtable_emulator()?).await?;
    let older = entities(Server::datastore_emulator()?).await?;
    ours.extend(entities(Server::tabella(&[])?).await?);
    let newer = entities(Server::firestore_emulator()?).await?;
    let better = |(a, b): (Cost, Cost)| if a.cpu_micros < b.cpu_micros { a } else { b };
    theirs.extend(older.into_iter().zip(newer).map(better));
    Ok(ours.into_iter().zip(theirs).collect())
}

async fn rows(server: Server) -> Result<Vec<Cost>> {
    let (table, process) = (Bigtable::create(&server.address, "t", &[]).await?, [server.process]);
    let fill = table.fill(server.process, ROWS, |place| data::shuffled(place, ROWS)).await?;
    // Reads are measured with warm caches.
    let warm = async |first| table.read_all((first * 100..).take(100).collect()).await;
    load::closed_loop(Until::Calls(ROWS / 100), 8, warm).await?;
    let keys = async |_| table.read_all((0..100).map(|_| data::uniform(ROWS)).collect()).await;
    let some_rows = || {
        let first = data::uniform(ROWS - 100);
        first..first + 100
    };
    let limited = async |_| table.scan_with_limit(some_rows()).await.map(|_| 1);
    let range = async |_| table.scan(some_rows()).await.map(|_| 1);
    let keys = load::cost(&process, SOME_SECONDS, 8, keys).await?;
    let limited = load::cost(&process, SOME_SECONDS, 8, limited).await?;
    let range = load::cost(&process, SOME_SECONDS, 8, range).await?;
    let scan = load::cost(&process, SOME_SECONDS, 1, async |_| table.scan(0..ROWS).await).await?;
    let write = async |place| table.write(ROWS + data::shuffled(place, ROWS)).await;
    let write = load::cost(&process, Until::Calls(ROWS), IN_FLIGHT, write).await?;
    Ok(vec![fill, write, keys, limited, range, scan])
}

async fn entities(server: Server) -> Result<[Cost; 2]> {
    let measure = async |project| {
        let kind = Kind::open(&server.address, project, ENTITIES).await?;
        let fill = kind.fill(server.process).await?;
        let query = async |_| kind.query().await;
        Ok([fill, load::cost(&[server.process], SOME_SECONDS, 8, query).await?])
    };
    // A JVM compiles as it runs.
    measure("warm-up").await?;
    measure("measured").await
}

async fn against_the_floor() -> Result<()> {
    let (tabella, bare) = (Server::tabella(&[])?, Server::floor()?);
    let ours = Bigtable::create(&tabella.address, "t", &[]).await?;
    let floor = Bigtable::open(&bare.address, "t").await?;
    ours.fill(tabella.process, ROWS, |place| data::shuffled(place, ROWS)).await?;
    ours.scan(0..ROWS).await?;
    load::closed_loop(Until::Calls(ROWS), IN_FLIGHT, async |row| ours.read(row).await).await?;

    let (mut reads, mut writes) = (Vec::new(), Vec::new());
    for _ in 0..FLOOR_ROUNDS {
        let read = async |server: &Server, table: &Bigtable, rows| {
            let read = async |_| table.read(data::uniform(rows)).await;
            load::cost(&[server.process], Until::Seconds(2), IN_FLIGHT, read).await
        };
        let (read, call) = (read(&tabella, &ours, ROWS).await?, read(&bare, &floor, 1).await?);
        reads.push((read.cpu_micros, call.cpu_micros));
    }
    for _ in 0..FLOOR_ROUNDS {
        let write = load::one_by_one(3_000, async |row| ours.write(row).await).await?;
        let call = load::one_by_one(3_000, async |row| floor.write(row).await).await?;
        writes.push((write.micros(0.5), call.micros(0.5) + floor::syncs(3_000).await?.micros(0.5)));
    }
    report::table("Against the floor", &["Work", "µs", "Floor's", "Ratio", "Target"]);
    for (work, rounds) in [
        ("Cached point read, CPU; the floor is a bare call", reads),
        ("One writer's median latency; a bare call and a sync", writes),
    ] {
        let (ours, floor) = median(rounds, |micros| micros);
        let verdict = Target::AtMost(1.5).judge(ours / floor);
        report::row(&[&work, &number(ours), &number(floor), &number(ours / floor), &verdict]);
    }
    Ok(())
}
