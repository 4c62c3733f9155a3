//! Places in a query's order, and the cursors that name them.

use std::cmp::{Ordering, Reverse};

use bytes::Bytes;
use prost::Message;
use tabella_proto::{Error, Result};

use super::Shape;

/// One column of a position: an encoded value, or for the key, a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Coordinate {
    Ascending(Bytes),
    Descending(Reverse<Bytes>),
}

impl Coordinate {
    pub(super) fn new(encoded: impl Into<Bytes>, descending: bool) -> Self {
        if descending {
            Self::Descending(Reverse(encoded.into()))
        } else {
            Self::Ascending(encoded.into())
        }
    }

    pub(super) fn encoded(&self) -> &Bytes {
        let (Self::Ascending(encoded) | Self::Descending(Reverse(encoded))) = self;
        encoded
    }
}

/// A result's place. Its first few columns alone sort at or before every position that has them.
pub(crate) type Position = Vec<Coordinate>;

/// The place just before, or just after, all positions that begin with some columns.
#[derive(Clone, Debug, Default)]
pub(crate) struct Gap {
    pub columns: Position,
    pub is_after: bool,
}

#[derive(Message)]
struct Cursor {
    #[prost(fixed64, tag = "1")]
    query: u64,
    #[prost(bool, repeated, tag = "2")]
    descending: Vec<bool>,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    columns: Vec<Bytes>,
    #[prost(bool, tag = "4")]
    is_after: bool,
}

/// The first byte of a cursor. A protobuf message and a checksum follow.
const CURSOR_VERSION: u8 = 1;

fn checksum(bytes: &[u8]) -> [u8; 4] {
    (xxhash_rust::xxh3::xxh3_64(bytes) as u32).to_le_bytes()
}

impl Gap {
    pub(crate) fn precedes(&self, position: &[Coordinate]) -> bool {
        match position[..self.columns.len().min(position.len())].cmp(&self.columns) {
            Ordering::Equal => !self.is_after,
            ordering => ordering.is_gt(),
        }
    }

    pub(crate) fn encode(&self, shape: &Shape) -> Bytes {
        let columns = self.columns.iter().map(|column| column.encoded().clone()).collect();
        let descending = shape.columns.iter().map(|column| column.descending).collect();
        let mut cursor = vec![CURSOR_VERSION];
        Cursor { query: shape.fingerprint, descending, columns, is_after: self.is_after }
            .encode_raw(&mut cursor);
        cursor.extend(checksum(&cursor));
        cursor.into()
    }

    /// A cursor fits its own query, and the one that has every order reversed.
    pub(crate) fn decode(cursor: &Bytes, shape: &Shape) -> Result<Option<Self>> {
        if cursor.is_empty() {
            return Ok(None);
        }
        let checked = cursor.split_last_chunk().filter(|(body, check)| checksum(body) == **check);
        let cursor = checked
            .and_then(|(body, _)| Cursor::decode(body.strip_prefix(&[CURSOR_VERSION])?).ok());
        let cursor = cursor.ok_or_else(|| Error::invalid("The cursor is damaged"))?;
        let directions = || shape.columns.iter().map(|column| column.descending);
        let is_reversed =
            directions().map(|descending| !descending).eq(cursor.descending.iter().copied());
        if cursor.query != shape.fingerprint || !(is_reversed || directions().eq(cursor.descending))
        {
            return Err(Error::invalid("The cursor belongs to another query"));
        }
        let columns = cursor
            .columns
            .into_iter()
            .zip(directions())
            .map(|(encoded, descending)| Coordinate::new(encoded, descending));
        Ok(Some(Self { columns: columns.collect(), is_after: cursor.is_after != is_reversed }))
    }
}
