//! `backup`, `restore`, `check`, and data from the first release.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use tabella_client::{Family, Mutation};
use tabella_proto::transactions::Version;

use crate::cluster::Cluster;
use crate::datastore::{call, gql, key, upsert};
use crate::load::Load;
use crate::support::{Server, run, tabella, wait_until};

const DATABASE: &str = "projects/local/databases/(default)";

async fn fill(server: &Server) {
    let table = server
        .client()
        .await
        .create_table("kept", [Family::new("f"), Family::sum("sum")])
        .await
        .unwrap();
    table
        .write(
            Mutation::new(&b"\xff"[..])
                .set_at("f", "q", 0, "old")
                .set("f", "q", "new")
                .add("sum", "n", 0, 7),
        )
        .await
        .unwrap();
    upsert(server, "a", json!({"n": {"integerValue": "1"}}));
}

fn contents(server: &Server) -> (String, serde_json::Value, String) {
    let found = call(server, "lookup", json!({"keys": [key("a")]}))["found"].clone();
    (
        server.run("scan kept --format=jsonl").ok(),
        found,
        gql(server, &["SELECT * FROM K WHERE n = 1"]).ok(),
    )
}

fn chunks(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder.join("chunks")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn flip_a_byte(file: &Path) {
    let mut bytes = fs::read(file).unwrap();
    bytes[3] ^= 1;
    fs::write(file, bytes).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_under_load_restores_and_a_broken_one_does_not() {
    let (source, target) = (Server::start(&[]), Server::start(&[]));
    fill(&source).await;
    let client = source.client().await;
    client.create_table("t", ["f"]).await.unwrap();
    let (load, folder) = (Load::start(&client), source.folder.path().join("saved"));
    load.progress(20);
    source.run("backup saved").ok();
    load.finish().await;
    source.run("backup saved").fails(1, "already holds a backup");
    source.run("restore saved").fails(1, "must be empty");

    let (restore, label) = (format!("restore {}", folder.display()), folder.join("backup/label"));
    fs::rename(&label, folder.join("aside")).unwrap();
    target.run(&restore).fails(1, "no finished backup");
    fs::rename(folder.join("aside"), &label).unwrap();
    let chunk = &chunks(&folder.join("backup"))[0];
    flip_a_byte(chunk);
    target.run(&restore).fails(1, "is damaged");
    flip_a_byte(chunk);
    target.run(&restore).ok();
    assert_eq!(contents(&target), contents(&source));
    target.run("get t 7/00000019").ok();
    target.run("check").ok();
}

#[test]
fn a_restore_leaves_the_backup_alone_and_keeps_the_servers_indexes() {
    let (source, mut target) = (Server::start(&[]), Server::start(&[]));
    upsert(&source, "a", json!({"x": {"integerValue": "1"}, "y": {"integerValue": "2"}}));
    source.run("backup saved").ok();
    let folder = source.folder.path().join("saved");
    fs::remove_file(folder.join("lock")).unwrap();
    let indexes = "indexes:\n- kind: K\n  properties: [name: x, name: y]";
    fs::write(target.folder.path().join("index.yaml"), indexes).unwrap();
    target = target.restart_with(&["--require-indexes", "--indexes=index.yaml"]);
    target.run(&format!("restore {}", folder.display())).ok();
    assert!(!folder.join("lock").exists());
    let query = "SELECT * FROM K WHERE x = 1 ORDER BY y";
    wait_until("the index serves", || gql(&target, &[query]).out.contains("'a'").then_some(()));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd and MinIO"]
async fn a_node_grows_into_a_cluster_through_a_bucket() {
    let (source, cluster) = (Server::start(&[]), Cluster::start());
    fill(&source).await;
    for (server, command) in [(&source, "backup"), (&cluster.nodes[1], "restore")] {
        run(
            server.command().args([command, "s3://tabella/saved"]).envs(cluster.minio.settings()),
            b"",
        )
        .ok();
    }
    assert_eq!(contents(&cluster.nodes[2]), contents(&source));
    cluster.nodes[0].run("check").ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn check_names_a_wrong_index_row_a_flipped_byte_and_a_missing_chunk() {
    let server = Server::start(&[]);
    fill(&server).await;
    server.run("table compact kept").ok();
    server.run("check").ok();
    let found = |cause: &str| {
        let output = server.run("check");
        assert!(output.code == 1 && output.out.contains(cause), "{output:?}");
    };
    let chunk = chunks(&server.folder.path().join("tabella-data/store"))
        .into_iter()
        .max_by_key(|it| it.metadata().unwrap().modified().unwrap())
        .unwrap();
    let name = chunk.file_name().unwrap().display();
    flip_a_byte(&chunk);
    found(&format!("chunks/{name} is damaged: the block at byte 0"));
    fs::remove_file(&chunk).unwrap();
    found(&format!("chunks/{name} is damaged: it is missing"));

    let row = |kind: &str, value: &'static [u8]| Version {
        key: format!("s\0\x01{kind}\0\x01\0K\0\x01\x02a\0\x01").into(),
        value: value.into(),
        time: 0,
    };
    server
        .client()
        .await
        .route(DATABASE.into())
        .commit(Vec::new(), 0, vec![row("K", b""), row("Other", b"\x01")])
        .await
        .unwrap();
    found("of KEY('K', 'a') is missing");
    found("does not match KEY('K', 'a')");
}

/// The fixtures are never made again. See `fixtures/README.md`.
#[test]
fn data_of_format_version_1_opens() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    for has_folder in [true, false] {
        let (folder, mut serve) = (tempfile::tempdir().unwrap(), tabella());
        run(
            Command::new("tar")
                .arg("-xzf")
                .arg(fixtures.join("version-1.tar.gz"))
                .current_dir(&folder),
            b"",
        )
        .ok();
        serve.args([
            "serve",
            "--require-indexes",
            if has_folder { "--data=data" } else { "--ephemeral" },
        ]);
        let server = Server::start_in(folder, serve);
        if !has_folder {
            server.run("restore saved").ok();
        }
        let query = "SELECT * FROM Moon WHERE discovered = 1610 ORDER BY radius_km DESC";
        let found = server.run("scan moons --format=jsonl").ok()
            + &gql(&server, &[query, "--format=jsonl"]).ok()
            + &server.run("tree height tree").ok()
            + &server.run("fragments words").ok();
        assert_eq!(found, fs::read_to_string(fixtures.join("version-1.txt")).unwrap());
        server.run("check").ok();
    }
}
