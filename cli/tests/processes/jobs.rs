//! Word counts, trees and jobs over tables.

use std::fs;

use tabella_client::{Row, Scan};
use tabella_datastore::{Datastore, Entity, Key};
use tabella_mapreduce::{Entities, Input, Job, Output, Rows, Sum};

use crate::support::{Server, run, tabella, wait_until};

#[test]
fn the_worked_example_prints_exactly() {
    let server = Server::start(&["--ephemeral"]);
    let tree = "a b d f -1 g -1 h -1 -1 -1 c e i -1 -1 -1 -1";
    assert_eq!(server.feed("tree load t - --m 3", tree).ok(), "nodes=9 fragments=6 largest=3\n");
    let shown = "0 1 2 -1 3 -1 4 -1 -1 5 -1 -1\n0:a,T -1,F\n1:b,F d,T -1,F -1,F\n2:f,F -1,F\n3:g,F -1,F\n4:h,F -1,F\n5:c,F e,F i,F -1,F -1,F -1,F\n";
    server.feed("tree load t - --m 3", "a b -1").fails(1, "unbalanced");
    server.feed("tree load t - --m 0", tree).fails(2, "--m");
    server.run("tree load t missing.xml --m 3").fails(1, "missing.xml");
    assert_eq!(server.run("tree show t").ok(), shown);

    fs::write(server.folder.path().join("t.xml"), "<a><b/><b><a/></b></a>").unwrap();
    server.run("tree load t t.xml --m 2 --binary").ok();
    assert_eq!(
        ["height t", "size t", "sum t", "count t b"]
            .map(|it| server.run(&format!("tree {it}")).ok())
            .concat(),
        "3\n4\n0\n2\n"
    );
    server.run("tree height other").fails(1, "not found");
    server.run("fragments t").fails(1, "no finished job output");
    assert_eq!(
        run(tabella().args(["tree", "generate", "--nodes=3", "--seed=1", "--shape=star"]), b"")
            .ok()
            .matches("-1")
            .count(),
        3
    );
}

#[test]
fn word_counts_are_stored_and_a_rerun_replaces_them() {
    let server = Server::start(&["--ephemeral"]);
    let file = server.folder.path().join("words");
    fs::write(
        &file,
        String::from_iter((0..200_000).map(|word| format!("{:05}\x0b", word % 100_000))),
    )
    .unwrap();
    server.run("wordcount words --out t --memory 1MB --threads 3").fails(0, "merge");
    assert_eq!(
        server.run("fragments t").ok(),
        String::from_iter((0..100_000).map(|word| format!("{word:05}\t2\n")))
    );
    assert_eq!(server.run("fragments t --key 77777").ok(), "77777\t2\n");
    server.run("fragments t --key 7").fails(1, "not counted");

    fs::write(&file, "one").unwrap();
    server.run("wordcount words missing --out t").fails(1, "missing");
    server.run("wordcount . --out t").ok();
    assert_eq!(server.run("fragments t").ok(), "one\t1\n");
    assert_eq!(server.run("scan t --format jsonl").ok().lines().count(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn splits_cover_tables_and_kinds_and_outlive_their_tablets() {
    let server = Server::start(&["--tablet-size=1MB"]);
    let table = server.client().await.create_table("t", ["f"]).await.unwrap();
    let early = Rows::new(&table, Scan::range("1"..)).await.unwrap();
    for _attempt in 0..2 {
        let mut output = Output::new(&table, 1_000);
        for row in 0..4_000 {
            output.put(row.to_string(), "f", "q", vec![0; 1_000]).await.unwrap();
        }
        output.finish().await.unwrap();
    }
    let splits = wait_until("it splits", || {
        Some(server.run("splits t").ok()).filter(|it| it.lines().count() > 2)
    });
    let scan = |split| {
        run(server.command().args(["scan", "t", "--format=jsonl", "--split", split]), b"")
            .ok()
            .lines()
            .count()
    };
    assert_eq!(splits.lines().map(scan).sum::<usize>(), 4_000);
    for input in [early, Rows::new(&table, Scan::range("1"..)).await.unwrap()] {
        let cells = Job::new(Sum::new())
            .run(input, |row: &Row, out| out.emit(b"", row.cells.len()))
            .await
            .unwrap();
        assert_eq!(cells.get(b"").unwrap(), Some(3_999));
    }

    let store = Datastore::connect(&server.address).await.unwrap();
    store
        .put_all((0..3_000).map(|name| Entity::new(Key::new("K", format!("{name:01000}")))))
        .await
        .unwrap();
    wait_until("it splits", || {
        (server.status()["tablets"].to_string().matches("(default)").count() > 5).then_some(())
    });
    let input = Entities::new(&store, "", "K").await.unwrap();
    assert!(input.splits() > 1);
    assert_eq!(
        Job::new(Sum::new()).run(input, |_, out| out.emit(b"", 1)).await.unwrap().get(b"").unwrap(),
        Some(3_000)
    );
}
