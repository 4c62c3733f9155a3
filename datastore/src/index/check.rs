//! Compares a database's indexes with its entities, at one snapshot (I7).

use std::collections::BTreeSet;

use bytes::Bytes;
use tabella_client::routing::{Snapshot, TableRoute};
use tabella_proto::{KeyRange, Result};

use super::{Definition, Phase, States, entries};
use crate::order::{decode_path, take_string, take_value};
use crate::rows::{self, BY_PROPERTY, COMPOSITE_INDEXES, ENTITIES, SINGLE_INDEXES};

const ROWS_PER_PAGE: u32 = 200;
const MAX_FAULTS: usize = 1_000;

/// The index rows that are missing, and those that should not be there.
pub async fn check_indexes(table: &TableRoute) -> Result<Vec<String>> {
    let mut snapshot = Snapshot::new(table, table.now().await?);
    let (states, mut faults) = (States::read(&mut snapshot).await?.0, Vec::new());
    let shown = |row: &[u8]| format!("\"{:.300}\"", row.escape_ascii().to_string());

    let mut rest = vec![KeyRange::prefix(&[ENTITIES])];
    while !rest.is_empty() && faults.len() < MAX_FAULTS {
        for entity in snapshot.next_page(&mut rest, ROWS_PER_PAGE).await? {
            let expected =
                entries(&rows::decode_bare_entity(&entity)?, &states.in_phases(&[Phase::Serving]))?;
            let found =
                snapshot.get(&expected).await?.into_iter().filter(|row| !row.value.is_empty());
            let found = BTreeSet::from_iter(found.map(|row| row.key));
            let missing = expected.iter().filter(|row| !found.contains(&row[..]));
            faults.extend(missing.map(|row| {
                format!("the index row {} of {} is missing", shown(row), name(&entity.key))
            }));
        }
    }

    let unused = Vec::from_iter(
        states.in_phases(&[Phase::Dropping, Phase::Failed]).into_iter().map(Definition::prefix),
    );
    let maintained = states.maintained();
    rest = vec![KeyRange::prefix(&[COMPOSITE_INDEXES]), KeyRange::prefix(&[SINGLE_INDEXES])];
    while !rest.is_empty() && faults.len() < MAX_FAULTS {
        let mut page = snapshot.next_page(&mut rest, ROWS_PER_PAGE).await?;
        page.retain(|row| !unused.iter().any(|prefix| row.key.starts_with(prefix)));
        let mut owned = Vec::from_iter(
            page.iter().map(|row| (owner(&row.key, &maintained).unwrap_or_default(), &row.key)),
        );
        owned.sort();
        for group in owned.chunk_by(|a, b| a.0 == b.0) {
            let entity =
                snapshot.get([&group[0].0]).await?.pop().filter(|row| !row.value.is_empty());
            let expected = entity
                .map(|row| entries(&rows::decode_bare_entity(&row)?, &maintained))
                .transpose()?
                .unwrap_or_default();
            let wrong = group
                .iter()
                .filter(|(_, row)| expected.binary_search_by(|it| it[..].cmp(row)).is_err());
            faults.extend(wrong.map(|(owner, row)| {
                format!("the index row {} does not match {}", shown(row), name(owner))
            }));
        }
    }
    Ok(faults)
}

/// The row of the entity that an index row stands for.
fn owner(row: &[u8], composites: &[&Definition]) -> Option<Bytes> {
    let composite =
        composites.iter().find_map(|index| Some((index, row.strip_prefix(&index.prefix()[..])?)));
    let mut rest = composite.map_or(row.strip_prefix(&[SINGLE_INDEXES]), |(_, rest)| Some(rest))?;
    let namespace = take_string(&mut rest)?;
    if let Some((index, _)) = composite {
        let directions = index
            .ancestor
            .then_some(false)
            .into_iter()
            .chain(index.columns.iter().map(|it| it.descending));
        directions
            .map(|descending| take_value(&mut rest, descending))
            .collect::<Option<Vec<_>>>()?;
    } else if take_string(&mut rest).and(rest.split_off_first())? == &BY_PROPERTY {
        let descending = take_string(&mut rest).and(rest.split_off_first())? == &1;
        take_value(&mut rest, descending)?;
    }
    Some(rows::entity(&namespace, rest))
}

fn name(entity_row: &[u8]) -> String {
    let mut rest = entity_row.get(1..).unwrap_or_default();
    let key = take_string(&mut rest).and_then(|namespace| {
        Some(
            crate::Key(tabella_proto::datastore::Key {
                partition_id: None,
                path: decode_path(rest)?,
            })
            .in_namespace(&namespace),
        )
    });
    key.map_or("any entity".into(), |key| key.to_string())
}
