//! A single node that is killed, stopped, or out of room.

use std::process::Command;

use rustix::process::Signal;
use tabella_client::Mutation;

use crate::load::Load;
use crate::support::{Server, run, tabella};

#[tokio::test(flavor = "multi_thread")]
async fn kill_9_loses_no_acknowledged_write() {
    let mut server = Server::start(&["--memory=8MiB", "--tablet-size=1MiB"]);
    let client = server.client().await;
    client.create_table("t", ["f"]).await.unwrap();
    let (load, mut random) = (Load::start(&client), fastrand::Rng::with_seed(1));
    for _ in 0..10 {
        load.progress(random.u64(1..80));
        server.kill();
        server.restart();
    }
    load.finish().await;
    assert!(server.status()["tablets"].as_array().unwrap().len() > 1);
}

#[test]
fn sigterm_leaves_nothing_to_replay_and_a_folder_has_one_server() {
    let mut server = Server::start(&[]);
    server.feed("import t -", "k,v\na,1\n").ok();
    let second =
        run(tabella().current_dir(&server.folder).args(["serve", "--listen=127.0.0.1:0"]), b"");
    second.fails(1, "another server is using it");
    assert!(server.process.end(Signal::TERM).success());
    server.restart();
    server.run("get t a").ok();
    assert!(!server.process.log().contains("replayed"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_fails_writes_and_a_restart_with_room_recovers() {
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -f 2048 && exec \"$0\" serve", env!("CARGO_BIN_EXE_tabella")]);
    let server = Server::start_in(tempfile::tempdir().unwrap(), limited);
    let table = server.client().await.create_table("t", ["f"]).await.unwrap();
    let mut written = 0;
    while written < 100
        && table
            .write(Mutation::new(written.to_string()).set("f", "q", vec![1; 100_000]))
            .await
            .is_ok()
    {
        written += 1;
    }
    assert!((1..100).contains(&written));
    server.run("put t late f:q=v").fails(1, "too large");
    server.run("get t 0").ok();
    let server = server.restart_with(&[]);
    (0..written).for_each(|row| _ = server.run(&format!("get t {row}")).ok());
    server.run("get t late").fails(1, "no row");
    server.run("put t late f:q=v").ok();
}
