//! How Datastore scales with the number of entities, and with contention.

use anyhow::{Result, ensure};
use tabella_datastore::{Datastore, Entity, Key, Value};

use crate::datastore::Kind;
use crate::load::{self, Until};
use crate::report::{self, Target};
use crate::server::Server;

const INCREMENTS: u64 = 2_000;

pub(crate) async fn run() -> Result<()> {
    let server = Server::tabella(&[])?;
    let query_time = async |project, size| {
        let kind = Kind::open(&server.address, project, size).await?;
        let fill = kind.fill(server.process).await?;
        let times = load::one_by_one(20_000, async |_| kind.query().await).await?;
        anyhow::Ok((fill, times.micros(0.5)))
    };
    let (_, few) = query_time("few", 10_000).await?;
    let (fill, many) = query_time("many", 1_000_000).await?;
    report::figures("Datastore");
    report::figure("Entities written a second, up to 1,000,000", fill.per_second, None);
    report::figure("A query with limit 20 in 10,000 entities, median µs", few, None);
    report::figure("In 1,000,000, times that", many / few, Target::AtMost(2.0));

    let (store, key) = (Datastore::connect(&server.address).await?, &Key::new("Counter", "hot"));
    let count = |counter: Option<Entity>| match counter.and_then(|it| it.get("n")) {
        Some(Value::Integer(n)) => n,
        _ => 0,
    };
    let increment = async |_| {
        let body = |transaction: tabella_datastore::Transaction| async move {
            let n = count(transaction.get(key).await?);
            transaction.put(Entity::new(key.clone()).with("n", n + 1));
            Ok(1)
        };
        Ok(store.transaction(body).await?)
    };
    let cost = load::cost(&[server.process], Until::Calls(INCREMENTS), 100, increment).await?;
    ensure!(count(store.get(key).await?) == INCREMENTS as i64, "increments were lost");
    report::figure("Increments of one entity a second, by 100 clients", cost.per_second, None);
    Ok(())
}
