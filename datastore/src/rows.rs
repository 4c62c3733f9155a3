//! Where things lie in a database's table. `docs/formats.md` has the layout.

use bytes::Bytes;
use prost::Message;
use tabella_proto::datastore::{Entity, EntityResult, Key};
use tabella_proto::transactions::Version;
use tabella_proto::{Error, ErrorKind, Result};

use crate::order::{self, put_string};

pub(crate) const ENTITIES: u8 = b'e';
pub(crate) const SINGLE_INDEXES: u8 = b's';
pub(crate) const COMPOSITE_INDEXES: u8 = b'c';
/// The row that says which composite indexes the database has.
pub const INDEX_STATES: &[u8] = b"mindexes";
/// Within a kind, what follows the prefix of the single-property indexes.
pub(crate) const BY_KEY: u8 = 0;
pub(crate) const BY_PROPERTY: u8 = 1;
/// The value of every index row. An empty one would be a deletion.
pub(crate) const PRESENT: Bytes = Bytes::from_static(&[1]);
/// The first byte of an entity's row, and of the index states. A protobuf message follows.
const FORMAT_VERSION: u8 = 1;

pub(crate) fn namespace_of(key: &Key) -> &str {
    key.partition_id.as_ref().map_or("", |partition| &partition.namespace_id)
}

pub(crate) fn prefix(table: u8, names: &[&str]) -> Vec<u8> {
    let mut row = Vec::with_capacity(96);
    row.push(table);
    names.iter().for_each(|name| put_string(&mut row, name));
    row
}

pub(crate) fn entity(namespace: &str, path: &[u8]) -> Bytes {
    let mut row = prefix(ENTITIES, &[namespace]);
    row.extend_from_slice(path);
    row.into()
}

pub(crate) fn entity_of(key: &Key) -> Bytes {
    entity(namespace_of(key), &order::path(&key.path))
}

/// A path follows this.
pub(crate) fn kind_index(namespace: &str, kind: &str) -> Vec<u8> {
    let mut row = prefix(SINGLE_INDEXES, &[namespace, kind]);
    row.push(BY_KEY);
    row
}

/// A value and a path follow this.
pub(crate) fn property_index(
    namespace: &str,
    kind: &str,
    property: &str,
    descending: bool,
) -> Vec<u8> {
    let mut row = prefix(SINGLE_INDEXES, &[namespace, kind]);
    row.push(BY_PROPERTY);
    put_string(&mut row, property);
    row.push(descending.into());
    row
}

pub(crate) fn reserved_id(id: i64) -> Bytes {
    [&b"mr"[..], &id.to_be_bytes()].concat().into()
}

pub(crate) fn damaged(row: &[u8]) -> Error {
    ErrorKind::DataLoss
        .because(format!("The row \"{:.300}\" is damaged", row.escape_ascii().to_string()))
}

pub(crate) fn encode(message: &impl Message) -> Bytes {
    let mut value = Vec::with_capacity(1 + message.encoded_len());
    value.push(FORMAT_VERSION);
    message.encode_raw(&mut value);
    value.into()
}

pub(crate) fn decode<M: Message + Default>(row: &Version) -> Result<M> {
    match row.value.first() {
        Some(&FORMAT_VERSION) => M::decode(row.value.slice(1..)).map_err(|_| damaged(&row.key)),
        Some(found) if *found > FORMAT_VERSION => Err(ErrorKind::FailedPrecondition.because(format!(
            "The database has format version {found}, but this release reads up to {FORMAT_VERSION}: upgrade Tabella"
        ))),
        _ => Err(damaged(&row.key)),
    }
}

/// An entity with its version and times. Those that are not stored are the commit's.
pub(crate) fn decode_entity(row: &Version) -> Result<EntityResult> {
    let mut stored: EntityResult = decode(row)?;
    if stored.version == 0 {
        stored.version = row.time;
    }
    stored.update_time = Some(order::timestamp(stored.version));
    stored.create_time = stored.create_time.or(stored.update_time);
    Ok(stored)
}

pub(crate) fn decode_bare_entity(row: &Version) -> Result<Entity> {
    decode::<EntityResult>(row)?.entity.ok_or_else(|| damaged(&row.key))
}

/// A row's value for a backup: committed again later, it still shows its first version and times.
pub fn portable(row: &Version) -> Result<Bytes> {
    match row.key.first() {
        Some(&ENTITIES) => Ok(encode(&EntityResult { update_time: None, ..decode_entity(row)? })),
        _ => Ok(row.value.clone()),
    }
}
