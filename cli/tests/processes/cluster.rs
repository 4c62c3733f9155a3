//! Three nodes on etcd and MinIO, under load.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use tabella_client::{Client, ErrorKind, Options};
use tabella_proto::schema::{Change, Family, NewTable};

use crate::load::{Load, WRITERS};
use crate::support::{Etcd, Minio, Server, run, tabella, wait_until};

pub struct Cluster {
    pub nodes: Vec<Server>,
    etcd: Etcd,
    pub minio: Minio,
}

pub fn node(etcd: &Etcd, minio: &Minio, store: &str) -> Command {
    let mut command = tabella();
    command.args([
        "serve",
        "--memory=16MiB",
        "--tablet-size=1MiB",
        "--etcd",
        &etcd.url,
        "--store",
        store,
    ]);
    command.envs(minio.settings());
    command
}

impl Cluster {
    pub fn start() -> Self {
        let (etcd, minio) = (Etcd::start(), Minio::start());
        let start = |_| {
            Server::start_in(tempfile::tempdir().unwrap(), node(&etcd, &minio, "s3://tabella/a"))
        };
        Self { nodes: (0..3).map(start).collect(), etcd, minio }
    }

    async fn load(&self) -> Load {
        let addresses = Vec::from_iter(self.nodes.iter().map(|node| &node.address[..])).join(",");
        let client = Client::connect(&addresses).await.unwrap();
        let families = vec![Family { name: "f".into(), ..Family::default() }];
        let splits = (1..WRITERS).map(|writer| writer.to_string().into()).collect();
        client
            .change("t", Change::Create(NewTable { families, splits, ..NewTable::default() }))
            .await
            .unwrap();
        let load = Load::start(&client);
        load.progress(20);
        load
    }

    /// Waits until every node has tablets, and returns the master.
    fn settle(&self) -> usize {
        wait_until("the tablets are spread", || {
            let status = self.nodes[0].status();
            let owners =
                status["tablets"].as_array()?.iter().map(|tablet| tablet["server"].as_str());
            (owners.collect::<Option<BTreeSet<_>>>()?.len() == 3).then_some(())?;
            self.nodes.iter().position(|node| status["master"] == node.address)
        })
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd and MinIO"]
async fn faults_lose_nothing() {
    let mut cluster = Cluster::start();
    let load = cluster.load().await;
    for from_master in [1, 0] {
        let victim = (cluster.settle() + from_master) % 3;
        cluster.nodes[victim].kill();
        load.progress(20);
        std::fs::remove_dir_all(cluster.nodes[victim].folder.path().join("tabella-data")).unwrap();
        cluster.nodes[victim].restart();
    }

    println!("a server dies while it recovers another");
    cluster.settle();
    cluster.nodes[1].kill();
    wait_until("it is missed", || {
        (cluster.nodes[0].status()["servers"].as_array()?.len() == 2).then_some(())
    });
    cluster.nodes[2].kill();
    load.progress(20);
    cluster.nodes[1..].iter_mut().for_each(Server::restart);

    println!("a server is paused past its session");
    cluster.settle();
    cluster.nodes[1].process.signal(Signal::STOP);
    load.progress(20);
    cluster.nodes[1].process.signal(Signal::CONT);
    cluster.settle();
    assert!(cluster.nodes[1].process.log().contains("rejoined"));

    println!("etcd restarts, and the store stalls");
    cluster.etcd.kill();
    tokio::time::sleep(Duration::from_secs(4)).await;
    let hasty = Client::connect_with(
        &cluster.nodes[0].address,
        Options::default().timeout(Duration::from_secs(1)),
    )
    .await;
    let read = async { hasty?.table("t").get("0/count").await };
    assert_eq!(read.await.unwrap_err().kind(), ErrorKind::Unavailable);
    cluster.etcd.restart();
    load.progress(20);
    cluster.minio.process.signal(Signal::STOP);
    tokio::time::sleep(Duration::from_secs(2)).await;
    cluster.minio.process.signal(Signal::CONT);
    load.progress(20);
    for error in load.finish().await {
        assert!(
            matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::UnknownOutcome),
            "{error}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd and MinIO"]
async fn a_rolling_restart_fails_no_request() {
    let mut cluster = Cluster::start();
    let load = cluster.load().await;
    for number in 0..3 {
        cluster.settle();
        assert!(cluster.nodes[number].process.end(Signal::TERM).success());
        load.progress(10);
        cluster.nodes[number].restart();
    }
    assert_eq!(load.finish().await, []);
}

#[test]
#[ignore = "needs etcd and MinIO"]
fn a_wrong_setup_stops_a_node_and_says_why() {
    let Cluster { etcd, minio, nodes: _nodes } = Cluster::start();
    let start = |command: &mut Command| {
        let folder = tempfile::tempdir().unwrap();
        run(command.current_dir(&folder).arg("--listen=127.0.0.1:0"), b"")
    };
    start(&mut node(&etcd, &minio, "s3://missing")).fails(1, "the bucket does not exist");
    start(node(&etcd, &minio, "s3://tabella/a").env("AWS_SECRET_ACCESS_KEY", "wrong"))
        .fails(1, "credentials");
    start(node(&etcd, &minio, "s3://tabella/a").env("AWS_CONDITIONAL_PUT", "disabled"))
        .fails(1, "create-if-absent");
    start(&mut node(&etcd, &minio, "s3://tabella/b")).fails(1, "cluster id");
    let other = Etcd::start();
    start(&mut node(&other, &minio, "s3://tabella/a")).fails(1, "another cluster's data");
    let _founder =
        Server::start_in(tempfile::tempdir().unwrap(), node(&other, &minio, "s3://tabella/b"));
    start(&mut node(&other, &minio, "s3://tabella/a")).fails(1, "cluster ids do not match");
}
