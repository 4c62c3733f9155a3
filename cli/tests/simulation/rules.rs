//! Bigtable's rules for aggregates, increments, garbage collection and bad requests.

use std::time::Duration;

use futures::future::try_join_all;
use tabella_client::{ErrorKind, Family, Filter, Mutation, Scan, Table};
use tabella_proto::schema::{Change, FamilyAction, FamilyStep, FamilySteps};
use tokio::time::{Instant, sleep};

use crate::world::{Disk, Single, simulate};

fn with_table(families: Vec<Family>, test: impl AsyncFnOnce(&Single, Table)) {
    simulate(async {
        let node = Single::start(&Disk::default(), Instant::now()).await.unwrap();
        test(&node, node.client.create_table("t", families).await.unwrap()).await;
    });
}

async fn timestamps(table: &Table) -> Vec<i64> {
    table
        .get("r")
        .await
        .unwrap()
        .iter()
        .flat_map(|row| &row.cells)
        .map(|cell| cell.timestamp)
        .collect()
}

#[test]
fn aggregates_fold_and_a_token_applies_once() {
    with_table(
        vec![Family::sum("sum"), Family::min("min"), Family::max("max")],
        async |_, table| {
            let add = |input| {
                ["sum", "min", "max"]
                    .iter()
                    .fold(Mutation::new("r"), |row, family| row.add(family, "q", 0, input))
            };
            let once = add(5).idempotent();
            for mutation in [add(-2), once.clone(), once.clone(), add(3)] {
                table.write(mutation).await.unwrap();
            }
            table.compact().await.unwrap();
            table.write(once).await.unwrap();
            let cells = table.get("r").await.unwrap().unwrap().cells;
            let values =
                cells.iter().map(|cell| i64::from_be_bytes(cell.value[..].try_into().unwrap()));
            assert_eq!(Vec::from_iter(values), [6, -2, 5]);
        },
    );
}

#[test]
fn concurrent_increments_each_see_their_own_sum() {
    with_table(vec!["f".into()], async |_, table| {
        let mut sums =
            try_join_all((0..200).map(|_| table.increment("r", "f", "n", 1))).await.unwrap();
        sums.sort();
        assert_eq!(sums, Vec::from_iter(1..=200));
    });
}

#[test]
fn expired_cells_show_until_compaction_which_visits_idle_tablets() {
    with_table(
        vec![Family::new("f").max_versions(2), Family::new("g").max_age(Duration::from_secs(60))],
        async |_, table| {
            let cells = (1..=3)
                .fold(Mutation::new("r"), |row, time| row.set_at("f", "q", time * 1_000, ""));
            table.write(cells.set_at("g", "q", 0, "")).await.unwrap();
            assert_eq!(timestamps(&table).await, [3_000, 2_000, 1_000, 0]);
            sleep(Duration::from_secs(40)).await;
            assert_eq!(timestamps(&table).await, [3_000, 2_000]);
        },
    );
}

#[test]
fn a_family_or_table_created_again_is_empty() {
    with_table(vec!["f".into()], async |node, table| {
        table.write(Mutation::new("r").set("f", "q", "")).await.unwrap();
        let family = tabella_proto::schema::Family { name: "f".into(), ..Default::default() };
        let steps = [FamilyAction::Drop, FamilyAction::Create]
            .map(|it| FamilyStep { action: it.into(), family: family.clone() });
        node.client
            .change("t", Change::ModifyFamilies(FamilySteps { steps: steps.into() }))
            .await
            .unwrap();
        assert_eq!(table.get("r").await, Ok(None));
        table.write(Mutation::new("r").set("f", "q", "")).await.unwrap();
        node.client.delete_table("t").await.unwrap();
        assert_eq!(table.get("r").await.unwrap_err().kind(), ErrorKind::NotFound);
        node.client.create_table("t", ["f"]).await.unwrap();
        assert_eq!(table.get("r").await, Ok(None));
    });
}

#[test]
fn a_bad_request_names_its_cause_and_changes_nothing() {
    use ErrorKind::{InvalidArgument, NotFound};
    with_table(vec!["f".into(), Family::sum("sum")], async |node, table| {
        let good = || Mutation::new("r").set("f", "q", "v");
        let cases = [
            (good().set("nope", "q", ""), NotFound, "nope"),
            (good().set_at("f", "q", 1, ""), InvalidArgument, "granularity"),
            (good().set_at("f", "q", -2, ""), InvalidArgument, "negative"),
            (good().set("sum", "q", ""), InvalidArgument, "aggregate"),
            (good().add("f", "q", 0, 1), InvalidArgument, "aggregate"),
            (good().set("f", vec![0; 16_385], ""), InvalidArgument, "qualifier"),
            (Mutation::new("").delete_row(), InvalidArgument, "non-empty"),
            (Mutation::new(vec![1; 4_097]).delete_row(), InvalidArgument, "row key"),
            (Mutation::new("r"), InvalidArgument, "No mutations"),
        ];
        for (mutation, kind, cause) in cases {
            let error = table.write(mutation).await.unwrap_err();
            assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
        }
        assert_eq!(table.get("r").await, Ok(None));
        for filter in [Filter::latest(0), Filter::key_matches("("), Filter::sample(1.0)] {
            let first =
                futures::TryStreamExt::try_next(&mut table.scan(Scan::all().filter(filter))).await;
            assert_eq!(first.unwrap_err().kind(), InvalidArgument);
        }
        table.write(good()).await.unwrap();
        assert_eq!(
            table.increment("r", "f", "q", 1).await.unwrap_err().kind(),
            ErrorKind::FailedPrecondition
        );
        node.client.change("t", Change::Protect(true)).await.unwrap();
        assert_eq!(
            node.client.delete_table("t").await.unwrap_err().kind(),
            ErrorKind::FailedPrecondition
        );
    });
}

#[test]
fn buckets_fold_in_any_order_around_deleted_ones() {
    with_table(vec![Family::sum("sum")], async |_, table| {
        let add = |row: Mutation, bucket: i64| row.add("sum", "q", bucket * 1_000, bucket);
        let newest_first = || (1..=2_000).rev().fold(Mutation::new("r"), add);
        table.write(newest_first()).await.unwrap();
        table
            .write((500..900).fold(Mutation::new("r").delete_column("sum", "q"), add))
            .await
            .unwrap();
        table.write(newest_first()).await.unwrap();
        let cells = table.get("r").await.unwrap().unwrap().cells;
        let sums = cells.iter().map(|cell| i64::from_be_bytes(cell.value[..].try_into().unwrap()));
        assert!(sums.eq((1..=2_000).rev().map(|it| if (500..900).contains(&it) {
            2 * it
        } else {
            it
        })));
    });
}
