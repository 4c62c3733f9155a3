//! The kinds `__namespace__`, `__kind__` and `__property__`, found by leaping through the indexes.

use tabella_client::routing::Snapshot;
use tabella_proto::datastore::EntityResult;
use tabella_proto::transactions::Version;
use tabella_proto::{KeyRange, Result};

use super::Shape;
use crate::order::{put_string, tag, take_string};
use crate::rows::{self, BY_PROPERTY, ENTITIES, SINGLE_INDEXES};
use crate::validate::require;
use crate::{Entity, Key};

const MAX_ENTITIES: usize = 100_000;

/// Their rows, as if they were stored. Other reserved kinds, such as statistics, have none.
pub(super) async fn entities(shape: &Shape, snapshot: &mut Snapshot<'_>) -> Result<Vec<Version>> {
    let (namespace, mut found) = (&shape.namespace[..], Vec::new());
    let kinds = rows::prefix(SINGLE_INDEXES, &[namespace]);
    match shape.kind.as_deref().unwrap_or_default() {
        kind @ "__namespace__" => {
            let key = |name: String| {
                if name.is_empty() { Key::new(kind, 1) } else { Key::new(kind, name) }
            };
            found.extend(names(snapshot, &[ENTITIES]).await?.into_iter().map(key).map(Entity::new));
        }
        kind @ "__kind__" => found.extend(
            names(snapshot, &kinds)
                .await?
                .into_iter()
                .map(|name| Entity::new(Key::new(kind, name))),
        ),
        "__property__" => {
            for kind in names(snapshot, &kinds).await? {
                let properties =
                    [rows::prefix(SINGLE_INDEXES, &[namespace, &kind]), vec![BY_PROPERTY]].concat();
                for property in names(snapshot, &properties).await? {
                    let types = representations(
                        snapshot,
                        &rows::property_index(namespace, &kind, &property, false),
                    )
                    .await?;
                    let key = Key::new("__kind__", kind.clone()).child("__property__", property);
                    found.push(Entity::new(key).with("property_representation", types));
                    check_count(found.len())?;
                }
            }
        }
        _ => {}
    }
    let (project_id, database_id) = tabella_proto::names::split_database(&snapshot.table.name)?;
    let partition = tabella_proto::datastore::PartitionId {
        project_id: project_id.into(),
        database_id: database_id.into(),
        namespace_id: namespace.into(),
    };
    let row = |Entity(mut entity)| {
        let key = entity.key.get_or_insert_default();
        key.partition_id = Some(partition.clone());
        Version {
            key: rows::entity_of(key),
            value: rows::encode(&EntityResult { entity: Some(entity), ..Default::default() }),
            time: snapshot.at,
        }
    };
    Ok(found.into_iter().map(row).collect())
}

fn check_count(count: usize) -> Result<()> {
    require(count <= MAX_ENTITIES, || {
        format!("Metadata queries are limited to {MAX_ENTITIES} entities")
    })
}

/// The distinct names that follow `prefix` in any row.
async fn names(snapshot: &mut Snapshot<'_>, prefix: &[u8]) -> Result<Vec<String>> {
    let (mut rest, mut names) = (vec![KeyRange::prefix(prefix)], Vec::new());
    while !rest.is_empty() {
        let Some(row) = snapshot.next_page(&mut rest, 1).await?.pop() else { continue };
        let (name, mut passed) = (
            take_string(&mut &row.key[prefix.len()..]).ok_or_else(|| rows::damaged(&row.key))?,
            prefix.to_vec(),
        );
        put_string(&mut passed, &name);
        KeyRange::skip_to(&mut rest, &KeyRange::prefix(&passed).end);
        names.push(name);
        check_count(names.len())?;
    }
    Ok(names)
}

async fn representations(snapshot: &mut Snapshot<'_>, prefix: &[u8]) -> Result<Vec<&'static str>> {
    let (mut rest, mut names) = (vec![KeyRange::prefix(prefix)], Vec::new());
    while !rest.is_empty() {
        let Some(row) = snapshot.next_page(&mut rest, 1).await?.pop() else { continue };
        let tagged = row.key.get(..=prefix.len()).ok_or_else(|| rows::damaged(&row.key))?;
        KeyRange::skip_to(&mut rest, &KeyRange::prefix(tagged).end);
        names.push(match tagged[prefix.len()] {
            tag::NULL => "NULL",
            tag::INTEGER => "INT64",
            tag::BOOLEAN => "BOOLEAN",
            tag::BLOB | tag::STRING => "STRING",
            tag::DOUBLE => "DOUBLE",
            tag::POINT => "POINT",
            _ => "REFERENCE",
        });
    }
    names.dedup();
    Ok(names)
}
