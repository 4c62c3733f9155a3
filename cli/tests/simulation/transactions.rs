//! Transactions stay strictly serializable, and indexes right, through every fault (I7).

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::{join_all, try_join_all};
use tabella_datastore::server::{check_indexes, parse_index_yaml};
use tabella_datastore::{
    Datastore, Entity, ErrorKind, Filter, Key, Query, Result, Transaction, Value,
};
use tabella_proto::schema::{Change, Family, Granularity, NewTable, SchemaChange};
use tokio::time::{Instant, sleep};

use crate::world::{Cluster, Disk, Single, for_seeds, simulate};

const DATABASE: &str = "projects/local/databases/(default)";
const NODES: usize = 3;
const ACCOUNTS: i64 = 6;
const HAVOC: Duration = Duration::from_secs(15);

fn number(entity: &Entity, name: &str) -> i64 {
    let Some(Value::Integer(number)) = entity.get(name) else { panic!("{entity:?}") };
    number
}

fn account(id: i64, balance: i64) -> Entity {
    Entity::new(Key::new("Account", id)).with("balance", balance).with("bank", "only")
}

/// Leaves a receipt, which must exist just if the transfer happened.
async fn transfer(transaction: Transaction, ids: [i64; 2], receipt: i64) -> Result<()> {
    for (id, change) in ids.into_iter().zip([-1, 1]) {
        let old = transaction.get(&Key::new("Account", id)).await?.unwrap();
        transaction.put(account(id, number(&old, "balance") + change));
    }
    transaction
        .insert(Entity::new(Key::new("Receipt", receipt)).with("from", ids[0]).with("to", ids[1]));
    Ok(())
}

/// Under write skew, both doctors would leave.
async fn change_shift(transaction: Transaction, doctor: i64) -> Result<()> {
    let keys = [1, 2].map(|id| Key::new("Away", id));
    match transaction.get_all(&keys).await?.iter().flatten().count() {
        0 => transaction.put(Entity::new(Key::new("Away", doctor))),
        1 => keys.into_iter().for_each(|key| transaction.delete(key)),
        _ => panic!("write skew"),
    }
    Ok(())
}

/// With a phantom, a room would be booked twice.
async fn book(transaction: Transaction, room: i64) -> Result<()> {
    let bookings: Vec<_> = transaction
        .query(Query::new("Booking").filter(Filter::equal("room", room)))
        .try_collect()
        .await?;
    assert!(bookings.len() <= 1, "a phantom");
    if bookings.is_empty() {
        transaction.put(Entity::new(Key::incomplete("Booking")).with("room", room));
    }
    Ok(())
}

/// Checks one snapshot, and returns its receipts.
async fn audit(transaction: Transaction) -> Result<BTreeSet<Option<String>>> {
    let all = |query| transaction.query(query).try_collect::<Vec<_>>();
    let accounts =
        all(Query::new("Account").filter(Filter::equal("bank", "only")).order_by("balance"))
            .await?;
    let (receipts, rooms) =
        (all(Query::new("Receipt")).await?, all(Query::new("Booking").order_by("room")).await?);
    assert!(
        accounts.len() == ACCOUNTS as usize
            && accounts.is_sorted_by_key(|it| number(it, "balance"))
    );
    assert!(rooms.is_sorted_by(|a, b| number(a, "room") < number(b, "room")), "a phantom");
    for id in 1..=ACCOUNTS {
        let count = |side| receipts.iter().filter(|it| number(it, side) == id).count() as i64;
        assert!(accounts.iter().any(|it| it.key() == Some(Key::new("Account", id))
            && number(it, "balance") == count("to") - count("from")));
    }
    Ok(receipts.iter().map(|it| it.key().map(|key| key.to_string())).collect())
}

/// A database whose entities and indexes lie on different servers.
async fn open_bank(seed: u64) -> Cluster {
    let cluster = Cluster::start(seed, NODES).await;
    let opened = cluster.on_any_gateway(|client, store| async move {
        let (families, splits) = (
            vec![Family { name: "d".into(), ..Family::default() }],
            ["e", "m", "s", "t"].map(Into::into).into(),
        );
        let table = NewTable {
            families,
            splits,
            versioned: true,
            granularity: Granularity::Micros.into(),
            ..NewTable::default()
        };
        if seed % 4 != 3 {
            client
                .router()
                .directory()
                .change_schema(&SchemaChange {
                    table: DATABASE.into(),
                    change: Some(Change::Create(table)),
                })
                .await?;
        }
        store.put_all((1..=ACCOUNTS).map(|id| account(id, 0))).await
    });
    opened.await.unwrap().unwrap();
    cluster
}

#[derive(Default)]
struct Receipts {
    acknowledged: RefCell<BTreeSet<Option<String>>>,
    refused: RefCell<BTreeSet<Option<String>>>,
}

impl Receipts {
    fn note(&self, receipt: i64, outcome: Option<Result<()>>) {
        let name = Some(Key::new("Receipt", receipt).to_string());
        match outcome.map(|it| it.map_err(|error| error.kind())) {
            Some(Ok(())) => self.acknowledged.borrow_mut().insert(name),
            Some(Err(ErrorKind::Aborted | ErrorKind::Unavailable)) => {
                self.refused.borrow_mut().insert(name)
            }
            None | Some(Err(ErrorKind::UnknownOutcome)) => false,
            Some(Err(other)) => panic!("{other:?}"),
        };
    }

    /// Whatever was acknowledged before an audit began is in it.
    async fn audit(&self, cluster: &Cluster) -> Option<Result<()>> {
        let before = self.acknowledged.borrow().clone();
        let found = cluster
            .on_any_gateway(|_, store| async move { store.transaction(audit).await })
            .await?;
        Some(found.map(|found| {
            assert!(found.is_superset(&before) && found.is_disjoint(&self.refused.borrow()))
        }))
    }

    async fn check_at_the_end(&self, cluster: &Cluster) {
        self.audit(cluster).await.unwrap().unwrap();
        let faults = cluster.on_any_node(|client| async move {
            check_indexes(&client.route(DATABASE.into())).await
        });
        assert_eq!(faults.await, Some(Ok(vec![])));
    }
}

async fn work(cluster: &Cluster, receipts: &Receipts, worker: i64, until: Instant) {
    let mut random = cluster.random();
    for step in (1..).take_while(|_| Instant::now() < until) {
        sleep(Duration::from_millis(random.u64(..200))).await;
        let (from, receipt) = (random.i64(0..ACCOUNTS), worker * 1_000_000 + step);
        let ids = [from + 1, (from + random.i64(1..ACCOUNTS)) % ACCOUNTS + 1];
        let (kind, room) = (random.u8(..10), (until - Instant::now()).as_secs() as i64);
        let body = move |transaction| async move {
            match kind {
                0..4 => transfer(transaction, ids, receipt).await,
                4..6 => change_shift(transaction, from % 2 + 1).await,
                _ => book(transaction, room).await,
            }
        };
        match kind {
            0..8 => {
                let outcome = cluster
                    .on_any_gateway(|_, store| async move { store.transaction(body).await })
                    .await;
                receipts.note(receipt, outcome.filter(|it| kind < 4 || it.is_err()));
            }
            8 => drop(receipts.audit(cluster).await),
            _ => {
                let yaml = [
                    "indexes:",
                    "indexes: [{kind: Account, properties: [{name: bank}, {name: balance}]}]",
                ][random.usize(..3).min(1)];
                cluster
                    .on_any_node(|client| async move {
                        client.router().directory().set_indexes(parse_index_yaml(yaml)?).await
                    })
                    .await;
            }
        }
    }
}

#[test]
fn transactions_survive_faults() {
    for_seeds(0..100, async |seed| {
        let (cluster, receipts) = (open_bank(seed).await, Receipts::default());
        let until = Instant::now() + HAVOC;
        tokio::join!(biased; cluster.wreak_havoc(NODES, HAVOC), join_all((0..5).map(|worker| work(&cluster, &receipts, worker, until))));
        receipts.check_at_the_end(&cluster).await;
    });
}

/// Every message takes at least a millisecond, so this comes between every two steps.
#[test]
fn a_crash_at_every_step_of_a_two_phase_commit() {
    let mut outcomes = BTreeSet::new();
    for (victim, millis) in
        (0..NODES).flat_map(|victim| (0..130).map(move |millis| (victim, millis)))
    {
        simulate(async {
            let (cluster, receipts) = (open_bank(0).await, Receipts::default());
            let commit = cluster.on_any_gateway(|_, store| async move {
                store.transaction(|it| transfer(it, [1, 2], 1)).await
            });
            let crash = async {
                sleep(Duration::from_millis(millis)).await;
                cluster.restart(victim);
            };
            let (outcome, ()) = tokio::join!(biased; commit, crash);
            outcomes.insert(outcome.as_ref().map(Result::is_ok));
            receipts.note(1, outcome);
            receipts.check_at_the_end(&cluster).await;
        });
    }
    assert!(outcomes.contains(&None) && outcomes.contains(&Some(true)));
}

async fn increment(store: &Datastore) -> Result<()> {
    let body = |transaction: Transaction| async move {
        let old = transaction.get(&Key::new("Account", 1)).await?;
        transaction.put(account(1, old.map_or(0, |it| number(&it, "balance")) + 1));
        Ok(())
    };
    store.transaction(body).await
}

#[test]
fn a_hundred_increments_of_one_entity_all_finish_with_one_sync_each() {
    simulate(async {
        let disk = Disk::default();
        let node = Single::start(&disk, Instant::now()).await.unwrap();
        increment(&node.store).await.unwrap();
        let before = disk.steps();
        increment(&node.store).await.unwrap();
        assert_eq!(disk.steps() - before, 2, "one write and one sync");
        try_join_all((0..100).map(|_| increment(&node.store))).await.unwrap();
        assert_eq!(node.store.sum(Query::new("Account"), "balance").await, Ok(102.into()));
    });
}

#[test]
fn an_hour_of_history_is_kept_and_no_more() {
    simulate(async {
        let node = Single::start(&Disk::default(), Instant::now()).await.unwrap();
        let (table, key) = (node.client.route(DATABASE.into()), Key::new("Account", 1));
        let size = async || {
            table.compact().await.unwrap();
            table.measure(Default::default()).await.unwrap().iter().map(|it| it.2).sum::<u64>()
        };
        increment(&node.store).await.unwrap();
        let (then, small) = (table.now().await.unwrap(), size().await);
        for _ in 0..20 {
            increment(&node.store).await.unwrap();
        }
        sleep(Duration::from_secs(3_500)).await;
        assert!(size().await > 5 * small);
        let old = tabella_client::routing::Snapshot::new(&table, then)
            .next_page(&mut vec![Default::default()], 100)
            .await
            .unwrap();
        assert!(old.len() == 7 && old.iter().all(|row| row.time <= then));
        sleep(Duration::from_secs(1_000)).await;
        assert!(size().await < small + 50);
        assert_eq!(number(&node.store.get(&key).await.unwrap().unwrap(), "balance"), 21);
    });
}

#[test]
fn an_abandoned_transaction_lets_go_and_expires() {
    simulate(async {
        let node = Single::start(&Disk::default(), Instant::now()).await.unwrap();
        let store = &node.store;
        let idle = store.transaction(|transaction| async move {
            transaction.get(&Key::new("Account", 1)).await?;
            assert_eq!(store.put(account(1, 1)).await.unwrap_err().kind(), ErrorKind::Aborted);
            sleep(Duration::from_secs(61)).await;
            store.put(account(1, 1)).await
        });
        assert!(idle.await.unwrap_err().to_string().contains("expired"));
    });
}
