//! Tokens, TLS, other sites' pages, and too much load.

use std::process::Command;

use futures::TryStreamExt;
use tabella_client::Scan;
use tabella_proto::data::mutation::{Mutation, SetCell};
use tabella_proto::data::{MutateRowsRequest, ReadRowsRequest, RowMutation};
use tabella_proto::grpc::bigtable_client::BigtableClient;
use tempfile::TempDir;
use tonic::Code;

use crate::cluster::node;
use crate::support::{Etcd, Minio, Server, http, run, tabella};

const TOKEN: &str = "open-sesame";

/// With `token`, `ca.pem`, `server.pem` and `server.key`.
fn secrets() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/make-certificates");
    run(Command::new(script).arg(folder.path()).arg("127.0.0.1"), b"").ok();
    std::fs::write(folder.path().join("token"), format!("{TOKEN}\n")).unwrap();
    folder
}

#[test]
fn the_token_covers_every_route_but_health() {
    let mut command = tabella();
    command.args(["serve", "--ephemeral", "--token-file=token", "--log=trace"]);
    let server = Server::start_in(secrets(), command);
    let status = |request, headers: &[&str]| http(&server.address, request, headers, "").unwrap().0;
    let right = format!("Authorization: Bearer {TOKEN}");
    for request in [
        "GET /",
        "GET /metrics",
        "GET /console",
        "GET /console/status",
        "POST /reset",
        "POST /v1/projects/p:lookup",
    ] {
        assert_eq!(
            [status(request, &[]), status(request, &["Authorization: Bearer open"])],
            [401; 2],
            "{request}"
        );
        assert_eq!(status(request, &[&right, "Content-Type: application/json"]), 200, "{request}");
    }
    assert_eq!(status("GET /healthz", &[]), 200);
    assert_eq!(status("GET /console", &["Authorization: Basic Om9wZW4tc2VzYW1l"]), 200);
    server.run("table list").fails(1, "token");
    server.run("table list --token-file token").ok();
    let metrics = http(&server.address, "GET /metrics", &[&right], "").unwrap().1;
    assert!(metrics.contains("tabella_request_seconds_count{method=\"Lookup\"} 1\n"), "{metrics}");
    assert!(!server.process.log().contains(TOKEN));
    run(tabella().args(["serve", "--ephemeral", "--listen=0.0.0.0:0"]), b"")
        .fails(2, "--token-file");
}

#[test]
fn a_page_of_another_site_can_neither_read_nor_write() {
    let server = Server::start(&[]);
    let status = |request, header| http(&server.address, request, &[header], "{}").unwrap().0;
    for header in ["Origin: http://other.example", "Origin: null", "Host: rebound.example"] {
        assert_eq!(
            [status("GET /console/status", header), status("POST /v1/projects/p:commit", header)],
            [403; 2]
        );
    }
    assert_eq!(status("POST /v1/projects/p:lookup", "Content-Type: text/plain"), 400);
    assert_eq!(
        ["POST /reset", "POST /shutdown"].map(|request| status(request, "Accept: */*")),
        [404; 2]
    );
}

#[test]
#[ignore = "needs etcd and MinIO"]
fn a_cluster_with_tls_everywhere_and_a_login() {
    let (secrets, minio) = (secrets(), Minio::start());
    let [ca, certificate, key, token] = ["ca.pem", "server.pem", "server.key", "token"]
        .map(|name| secrets.path().join(name).display().to_string());
    let etcd = Etcd::start_with(
        "https",
        &[
            "--client-cert-auth",
            "--trusted-ca-file",
            &ca,
            "--cert-file",
            &certificate,
            "--key-file",
            &key,
        ],
    );
    for line in [&format!("user add root:{TOKEN}"), "user grant-role root root", "auth enable"] {
        run(
            Command::new("etcdctl")
                .args([
                    "--endpoints",
                    &etcd.url,
                    "--cacert",
                    &ca,
                    "--cert",
                    &certificate,
                    "--key",
                    &key,
                ])
                .args(line.split(' ')),
            b"",
        )
        .ok();
    }
    let secured = |user| {
        let mut command = node(&etcd, &minio, "s3://tabella/a");
        command.args([
            "--etcd-ca",
            &ca,
            "--etcd-cert",
            &certificate,
            "--etcd-key",
            &key,
            "--etcd-user",
            user,
            "--etcd-password-file",
            &token,
        ]);
        command.args([
            "--tls-ca",
            &ca,
            "--tls-cert",
            &certificate,
            "--tls-key",
            &key,
            "--token-file",
            &token,
        ]);
        command
    };
    run(secured("nobody").current_dir(&secrets).arg("--listen=127.0.0.1:0"), b"")
        .fails(1, "authentication failed");
    let nodes = [(); 2].map(|()| Server::start_in(tempfile::tempdir().unwrap(), secured("root")));
    let access = format!("--tls-ca {ca} --token-file {token}");
    nodes[0].feed(&format!("import t - {access}"), "k,v\na,1\n").ok();
    for node in &nodes {
        node.run(&format!("get t a {access}")).ok();
        assert_eq!(
            run(node.command().args(["query", "SELECT * FROM K"]).args(access.split(' ')), b"")
                .ok(),
            ""
        );
        assert_eq!(node.run(&format!("get t a --token-file {token}")).code, 1);
        assert!(!node.process.log().contains(TOKEN));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_writers_beside_stalled_readers_lose_nothing() {
    const TABLE: &str = "projects/local/instances/local/tables/t";
    let server = Server::start(&["--memory=64MiB"]);
    let table = server.client().await.create_table("t", ["f"]).await.unwrap();
    let connect = || async {
        BigtableClient::new(
            tonic::transport::Endpoint::new(format!("http://{}", server.address))
                .unwrap()
                .connect()
                .await
                .unwrap(),
        )
    };
    let value = bytes::Bytes::from(vec![1; 100_000]);
    let write = async |writer: u32| {
        let set = Mutation::SetCell(SetCell {
            family_name: "f".into(),
            value: value.clone(),
            ..Default::default()
        });
        let row = |row| RowMutation {
            row_key: format!("{writer}/{row}").into(),
            mutations: vec![set.clone().into()],
            idempotency: None,
        };
        let request = MutateRowsRequest {
            table_name: TABLE.into(),
            entries: (0..100).map(row).collect(),
            ..Default::default()
        };
        match connect().await.mutate_rows(request).await {
            Ok(replies) => replies
                .into_inner()
                .message()
                .await
                .unwrap()
                .unwrap()
                .entries
                .into_iter()
                .filter(|entry| entry.status.as_ref().unwrap().code == 0)
                .map(|entry| format!("{writer}/{}", entry.index))
                .collect(),
            Err(status) => {
                assert_eq!(status.code(), Code::Unavailable, "{status}");
                Vec::new()
            }
        }
    };
    let mut written = write(1_000).await;
    let mut stalled = Vec::new();
    for _ in 0..100 {
        stalled.push(
            connect()
                .await
                .read_rows(ReadRowsRequest { table_name: TABLE.into(), ..Default::default() })
                .await,
        );
    }
    assert!(
        stalled.iter().any(Result::is_ok)
            && stalled
                .iter()
                .filter_map(|it| it.as_ref().err())
                .all(|it| it.code() == Code::Unavailable)
    );
    written.extend(futures::future::join_all((0..200).map(write)).await.concat());
    let rows: Vec<_> = table
        .scan(Scan::keys(&written).filter(tabella_client::Filter::strip_values()))
        .try_collect()
        .await
        .unwrap();
    assert!(rows.len() == written.len() && rows.len() > 100);
    assert!(server.process.peak_memory() < 768 << 20, "{}", server.process.peak_memory());
}

#[tokio::test(flavor = "multi_thread")]
async fn appends_to_a_large_cell_and_stalled_reads_of_it_stay_within_memory() {
    let server = Server::start(&["--memory=64MiB"]);
    let table = server.client().await.create_table("t", ["f"]).await.unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let value = Vec::from_iter((0..8 << 20).map(|_| random.u8(..)));
    table.write(tabella_client::Mutation::new("r").set("f", "q", value)).await.unwrap();
    let endpoint = tonic::transport::Endpoint::new(format!("http://{}", server.address)).unwrap();
    let mut stalled = Vec::new();
    for _ in 0..80 {
        let table_name = "projects/local/instances/local/tables/t".into();
        let mut client = BigtableClient::new(endpoint.connect().await.unwrap());
        match client.read_rows(ReadRowsRequest { table_name, ..Default::default() }).await {
            Ok(replies) => stalled.push(replies),
            Err(status) => assert_eq!(status.code(), Code::Unavailable),
        }
    }
    assert!((1..10).contains(&stalled.len()), "{}", stalled.len());
    let appends = (0..80).map(|_| async { table.append("r", "f", "q", "x").await.map(drop) });
    assert!(futures::future::join_all(appends).await.iter().any(Result::is_ok));
    assert!(server.process.peak_memory() < 600 << 20, "{}", server.process.peak_memory());
}
