//! Many servers and many tablets.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tabella_lockservice::catalog::View;
use tabella_proto::schema::{Change, NewTable};
use tokio::time::{sleep, timeout};

use crate::world::{Cluster, simulate};

fn is_settled(view: &View, servers: usize, tablets: usize) -> bool {
    let is_fair = |server: &u64| {
        view.tablets_owned_by(*server).count().abs_diff(tablets / servers)
            <= 1 + tablets / servers / 5
    };
    (view.servers.len(), view.tablets.len(), view.moves.len()) == (servers, tablets, 0)
        && view
            .tablets
            .values()
            .all(|it| it.log == Some(it.owner) && view.servers.contains_key(&it.owner))
        && view.servers.keys().all(is_fair)
}

async fn settle(cluster: &Cluster, servers: usize, tablets: usize) {
    let settled = async {
        while !is_settled(&cluster.outside.catalog.view(), servers, tablets) {
            sleep(Duration::from_millis(500)).await;
        }
    };
    timeout(Duration::from_secs(60), settled).await.expect("the cluster does not settle");
}

/// Spreads a table, replaces a server, and returns the catalog traffic of one move.
async fn traffic_of_a_move(servers: usize, tablets: usize) -> usize {
    let cluster = Cluster::start(1, servers).await;
    let splits = (1..tablets).map(|key| format!("{key:06}").into()).collect();
    let create = Change::Create(NewTable { splits, ..NewTable::default() });
    cluster
        .on_any_node(|client| async move { client.change("t", create).await })
        .await
        .unwrap()
        .unwrap();
    settle(&cluster, servers, tablets).await;
    cluster.crash(1);
    settle(&cluster, servers - 1, tablets).await;
    cluster.restart(1);
    settle(&cluster, servers, tablets).await;
    sleep(Duration::from_secs(5)).await;
    cluster.outside.catalog_traffic.store(0, Relaxed);
    cluster.move_a_tablet().await;
    sleep(Duration::from_millis(100)).await;
    cluster.outside.catalog_traffic.load(Relaxed)
}

fn compare(servers: usize, few: usize, many: usize) {
    let [few, many] = [few, many].map(|tablets| simulate(traffic_of_a_move(servers, tablets)));
    println!(
        "catalog files written or sent for one move: {few} with few tablets, {many} with many"
    );
    assert!(few > 0 && many <= 2 * few, "{few} and {many}");
}

#[test]
fn a_change_costs_the_same_with_more_tablets() {
    compare(5, 50, 1_000);
}

#[test]
#[ignore = "slow"]
fn a_hundred_servers_settle() {
    compare(100, 1_000, 10_000);
}
