//! The commands for tables and rows.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Server, run, tabella, wait_until};

fn keys(server: &Server, flags: &str) -> Vec<String> {
    let lines = server.run(format!("scan t --format=jsonl {flags}").trim()).ok();
    lines
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["key"].as_str().unwrap().into())
        .collect()
}

#[test]
fn tables_and_rows() {
    let server = Server::start(&["--ephemeral"]);
    server.run("table create t --family f g --max-versions 1").ok();
    server.run("table create t --family f").fails(1, "already exists");
    assert_eq!(server.run("table list").ok(), "t\n");
    assert_eq!(server.run("table list --instance other").ok(), "");
    for key in ["a", "ab", "b", "c"] {
        server.run(&format!("put t {key} f:q=x=y g:=")).ok();
    }
    server.run("delete t c").ok();
    server.run("get t c").fails(1, "no row");
    assert!(server.run("get t a").ok().contains("x=y"));
    assert_eq!(keys(&server, ""), ["a", "ab", "b"]);
    assert_eq!(keys(&server, "--prefix a --reverse"), ["ab", "a"]);
    assert_eq!(keys(&server, "--start ab --end b"), ["ab"]);
    assert_eq!(keys(&server, "--limit 1"), ["a"]);

    server.run("put t a f:q=newer").ok();
    server.run("table compact t").ok();
    assert!(!server.run("get t a").ok().contains("x=y"));
    let status = server.status();
    assert_eq!(
        (&status["master"], &status["servers"]),
        (&json!(server.address), &json!([{"address": server.address}]))
    );
    assert_eq!(status["tablets"][0]["table"], "projects/local/instances/local/tables/t");

    server.run("put t a nope:q=v").fails(1, "nope");
    server.run("put t a nonsense").fails(2, "FAMILY:QUALIFIER=VALUE");
    server.run("table drop t").ok();
    server.run("scan t").fails(1, "not found");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let server = Server::start(&["--ephemeral"]);
    server
        .feed("import t -", (0..5_000).map(|row| format!("{row},{row:0100}\n")).collect::<String>())
        .ok();
    let mut scan = server
        .command()
        .args(["scan", "t"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(scan.stdout.take());
    let output = scan.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn the_demo_shows_its_sample() {
    let mut demo = tabella();
    demo.arg("demo");
    let server = Server::start_in(tempfile::tempdir().unwrap(), demo);
    let tour = wait_until("the tour ends", || {
        Some(server.process.log()).filter(|log| log.contains("try:"))
    });
    assert!(tour.contains("jupiter/europa"), "{tour}");
    assert!(run(tabella().args(["completions", "bash"]), b"").ok().contains("--tablet-size"));
}
