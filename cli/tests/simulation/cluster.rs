//! Rows stay linearizable and whole through crashes, pauses, partitions, splits and moves.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use tabella_client::{ErrorKind, Family, Filter, Mutation, Row, Scan};
use tokio::time::{Instant, sleep};

use crate::history::{self, Operation, Outcome, numbers};
use crate::world::{Cluster, for_seeds, simulate};

const NODES: usize = 3;
const ROWS: u32 = 24;
const HAVOC: Duration = Duration::from_secs(20);

struct Run {
    cluster: Cluster,
    operations: RefCell<BTreeMap<String, Vec<Operation>>>,
    /// Each row's acknowledged blind writes.
    marks: RefCell<Vec<(String, u32)>>,
    next_number: Cell<u32>,
}

fn key(row: u32) -> String {
    format!("row{row:02}")
}

fn list(rows: &[Row], key: &str) -> Vec<u32> {
    let value = rows.iter().find(|row| row.key == key).and_then(|row| row.value("f", "list"));
    value.map(|value| numbers(value)).unwrap_or_default()
}

impl Run {
    fn record(&self, key: String, began: Instant, appended: Option<u32>, outcome: Outcome) {
        let operation = Operation { began, ended: Instant::now(), appended, outcome };
        self.operations.borrow_mut().entry(key).or_default().push(operation);
    }

    async fn scan(&self, scan: Scan) -> Option<Vec<Row>> {
        let scan = scan.filter(Filter::latest(1));
        let rows =
            self.cluster.on_any_node(|client| client.table("t").scan(scan).try_collect()).await?;
        rows.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}")).ok()
    }

    async fn work(&self, until: Instant) {
        let mut random = self.cluster.random();
        while Instant::now() < until {
            sleep(Duration::from_millis(random.u64(..150))).await;
            let (row, began) = (key(random.u32(..ROWS)), Instant::now());
            let (number, name) =
                (self.next_number.replace(self.next_number.get() + 1), row.clone());
            match random.u8(..10) {
                0..4 => {
                    let appended = self.cluster.on_any_node(|client| async move {
                        client
                            .table("t")
                            .append(name, "f", "list", number.to_be_bytes().to_vec())
                            .await
                    });
                    let outcome = match appended.await {
                        Some(Ok(value)) => Outcome::Saw(numbers(&value)),
                        None => Outcome::Unknown,
                        Some(Err(error)) => match error.kind() {
                            ErrorKind::UnknownOutcome => Outcome::Unknown,
                            ErrorKind::Unavailable => Outcome::NotApplied,
                            _ => panic!("{error:?}"),
                        },
                    };
                    self.record(row, began, Some(number), outcome);
                }
                4..7 => {
                    let mark = Mutation::new(name).set("f", number.to_string(), vec![7; 700]);
                    let written = self
                        .cluster
                        .on_any_node(|client| async move { client.table("t").write(mark).await });
                    if let Some(Ok(())) = written.await {
                        self.marks.borrow_mut().push((row, number));
                    }
                }
                7..9 => {
                    if let Some(rows) = self.scan(Scan::keys([&row])).await {
                        self.record(name, began, None, Outcome::Saw(list(&rows, &row)));
                    }
                }
                _ => {
                    let reversed = random.bool();
                    let scan = if reversed { Scan::all().reversed() } else { Scan::all() };
                    let Some(rows) = self.scan(scan).await else { continue };
                    assert!(
                        rows.is_sorted_by(|a, b| a.key != b.key && (a.key > b.key) == reversed)
                    );
                    for row in (0..ROWS).map(key) {
                        self.record(row.clone(), began, None, Outcome::Saw(list(&rows, &row)));
                    }
                }
            }
        }
    }

    async fn check(&self) -> Result<(), String> {
        let rows = self.scan(Scan::all()).await.ok_or("no service after the faults")?;
        for (key, operations) in &*self.operations.borrow() {
            history::check(operations, &list(&rows, key))?;
        }
        for (key, number) in &*self.marks.borrow() {
            let mark = rows
                .iter()
                .find(|row| row.key == key)
                .and_then(|row| row.value("f", number.to_string()));
            mark.ok_or("a lost write")?;
        }
        for row in (0..ROWS).map(key) {
            let write = Mutation::new(row).delete_row();
            let written = self
                .cluster
                .on_any_node(|client| async move { client.table("t").write(write).await });
            written.await.ok_or("a crash after the faults")?.map_err(|error| error.to_string())?;
        }
        Ok(())
    }
}

/// The run's fingerprint, or what went wrong.
async fn run(seed: u64, drops_seals: bool) -> Result<u64, String> {
    let cluster = Cluster::start(seed, NODES).await;
    cluster.outside.drops_seals.store(drops_seals, Relaxed);
    let created = cluster.on_any_node(|client| async move {
        client.create_table("t", [Family::new("f").max_versions(1)]).await
    });
    created.await.unwrap().unwrap();
    let (operations, marks, next_number) = Default::default();
    let (run, until) = (Run { cluster, operations, marks, next_number }, Instant::now() + HAVOC);
    let test = async {
        tokio::join!(biased; run.cluster.wreak_havoc(NODES, HAVOC), join_all((0..6).map(|_| run.work(until))));
        run.check().await
    };
    tokio::select! {
        biased;
        () = run.cluster.watch_tablets() => unreachable!(),
        outcome = test => outcome.map(|()| run.cluster.fingerprint()),
    }
}

#[test]
fn rows_survive_faults() {
    for_seeds(0..200, async |seed| _ = run(seed, false).await.unwrap());
}

/// In these runs a server splits a tablet before its view shows that it has opened it.
#[test]
fn a_lagging_view_does_not_open_a_tablet_twice() {
    for seed in [591, 6_384] {
        simulate(run(seed, false)).unwrap();
    }
}

#[test]
fn a_seed_gives_one_run() {
    let fingerprints =
        |seeds: std::ops::Range<u64>| Vec::from_iter(seeds.map(|seed| simulate(run(seed, false))));
    assert_eq!(fingerprints(0..4), fingerprints(0..4));
    assert_ne!(fingerprints(0..1), fingerprints(1..2));
}

#[test]
fn without_the_seal_a_write_is_lost() {
    let loses_a_write = |seed| {
        let outcome = std::panic::catch_unwind(|| simulate(run(seed, true)));
        matches!(outcome, Ok(Err(fault)) if fault.starts_with("a lost write"))
    };
    assert!((0..200).any(loses_a_write));
}
