//! Random operations give what the model gives, through flushes, compactions, splits and restarts.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use prost::Message;
use tabella_client::routing::{Pager, TableRoute};
use tabella_proto::KeyRange;
use tabella_proto::data::{ReadRowsResponse, RowMutation};
use tabella_proto::tablets::CheckRequest;
use tokio::time::{Instant, sleep};

use crate::model::{self, Cell, Row, random_filter, random_mutation};
use crate::world::{Disk, Single, for_seeds};

fn key(random: &mut Rng) -> Bytes {
    random.u8(..60).to_string().into()
}

async fn read(mut pager: Pager) -> Vec<(Bytes, Vec<Cell>)> {
    let mut rows: Vec<(Bytes, Vec<Cell>)> = Vec::new();
    let (mut family, mut qualifier) = Default::default();
    while let Some(page) = pager.next().await.unwrap() {
        for mut chunk in ReadRowsResponse::decode(page.chunks).unwrap().chunks {
            rows.extend((!chunk.row_key.is_empty()).then(|| (chunk.row_key, Vec::new())));
            family = chunk.family_name.unwrap_or(family);
            qualifier = chunk.qualifier.map_or(qualifier, Bytes::from);
            let place = (family.clone(), qualifier.clone(), Reverse(chunk.timestamp_micros));
            rows.last_mut().unwrap().1.push((place, chunk.value, chunk.labels.pop()));
        }
    }
    for (_, cells) in &mut rows {
        assert!(cells.is_sorted_by_key(|(place, ..)| place));
        cells.sort();
    }
    rows
}

async fn compare_a_scan(table: TableRoute, rows: &BTreeMap<Bytes, Row>, random: &mut Rng) {
    let range = |random: &mut Rng| match random.u8(..4) {
        0 => KeyRange::default(),
        1 => KeyRange::single(&key(random)),
        _ => KeyRange::new(key(random), key(random)),
    };
    let ranges = Vec::from_iter((0..random.u8(1..4)).map(|_| range(random)));
    let filter = (random.u8(..4) > 0).then(|| random_filter(random, 3, true, true));
    let (reversed, limit) = (random.bool(), random.choice([0, 0, 1, 7]).unwrap());
    let mut expected: Vec<_> =
        (rows.iter().filter(|(key, _)| ranges.iter().any(|range| range.contains(key))))
            .map(|(key, row)| (key.clone(), model::filtered(filter.as_ref(), key, row)))
            .filter(|(_, cells)| !cells.is_empty())
            .collect();
    if reversed {
        expected.reverse();
    }
    expected.truncate(if limit == 0 { usize::MAX } else { limit });
    let found =
        read(Pager::new(table, ranges.clone(), filter.clone(), reversed, limit as u64)).await;
    assert!(found == expected, "{ranges:?} {filter:?} reversed={reversed} limit={limit}");
}

#[test]
fn random_operations_agree_with_the_model() {
    for_seeds(0..20, async |seed| {
        let (mut random, mut disk, epoch) = (Rng::with_seed(seed), Disk::default(), Instant::now());
        let mut node = Single::start(&disk, epoch).await.unwrap();
        node.client.create_table("t", model::FAMILIES).await.unwrap();
        let mut rows: BTreeMap<Bytes, Row> = BTreeMap::new();
        for _ in 0..600 {
            let table = node.client.route("projects/local/instances/local/tables/t".into());
            let (row_key, count) = (key(&mut random), random.u8(1..8));
            let steps = Vec::from_iter((0..count).map(|_| random_mutation(&mut random)));
            let mutations = Vec::from_iter(steps.iter().cloned().map(Into::into));
            let row = rows.entry(row_key.clone()).or_default();
            match random.u8(..100) {
                0 => {
                    drop(node);
                    disk = disk.after_power_cut(&mut random);
                    node = Single::start(&disk, epoch).await.unwrap();
                }
                1 => {
                    node.stop().await;
                    node = Single::start(&disk, epoch).await.unwrap();
                }
                2 => table.compact().await.unwrap(),
                3 => {
                    table.drop_range(KeyRange::prefix(&row_key)).await.unwrap();
                    rows.retain(|key, _| !key.starts_with(&row_key));
                }
                4..14 => sleep(Duration::from_millis(600)).await,
                14..20 => {
                    let predicate = Some(random_filter(&mut random, 2, false, false));
                    let holds = !model::filtered(predicate.as_ref(), &row_key, row).is_empty();
                    let request = CheckRequest {
                        row_key,
                        predicate,
                        if_true: mutations,
                        ..Default::default()
                    };
                    assert_eq!(table.check_and_mutate(request).await, Ok(holds));
                    steps.into_iter().filter(|_| holds).for_each(|step| model::apply(row, step));
                }
                20..70 => {
                    table
                        .mutate_row(RowMutation { row_key, mutations, idempotency: None })
                        .await
                        .unwrap();
                    steps.into_iter().for_each(|step| model::apply(row, step));
                }
                _ => compare_a_scan(table, &rows, &mut random).await,
            }
        }
        assert!(node.tablets() > 2);
    });
}
