//! Entries on their way into a tablet. One buffer serves both the commit log and the memtable.

use std::cmp::Reverse;

use bytes::Bytes;
use tabella_proto::KeyRange;

use crate::coding::{Reader, Span, put_number, put_string};
use crate::entry::{Entry, Key, Kind, Sequence};

/// Set in an entry's first byte when a row key follows. Otherwise the row is the previous one.
const NEW_ROW: u8 = 0x80;

/// Entries in the order in which they apply. They get consecutive sequence numbers.
#[derive(Debug, Default)]
pub struct Batch {
    encoded: Vec<u8>,
    last_row: Option<Span>,
}

impl Batch {
    /// An empty batch with room for this many bytes.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { encoded: Vec::with_capacity(bytes), last_row: None }
    }

    /// The batch that deletes every row in `range`.
    pub fn dropping(range: &KeyRange) -> Self {
        let mut batch = Self::default();
        let key = Key { kind: Kind::DeleteRows, ..Key::row_start(&range.start) };
        batch.push(Entry { key, value: &range.end });
        batch
    }

    /// The length of the encoding.
    pub fn len(&self) -> usize {
        self.encoded.len()
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.encoded.is_empty()
    }

    /// The encoding, without spare room, since a memtable keeps it.
    pub fn finish(self) -> Bytes {
        self.encoded.into_boxed_slice().into()
    }

    pub(crate) fn push(&mut self, Entry { key, value }: Entry<'_>) {
        let out = &mut self.encoded;
        if self.last_row.is_some_and(|row| row.of(out) == key.row) {
            out.push(key.kind as u8);
        } else {
            out.push(key.kind as u8 | NEW_ROW);
            put_string(out, key.row);
            self.last_row = Span::new(out.len() - key.row.len()..out.len());
        }
        put_number(out, key.family.into());
        put_string(out, key.qualifier);
        put_number(out, key.timestamp.0 as u64);
        put_string(out, value);
    }

    /// Takes back what was pushed since the batch had this length.
    pub(crate) fn truncate(&mut self, length: usize) {
        self.encoded.truncate(length);
        self.last_row = None;
    }
}

/// Where an entry's parts lie in the buffers that hold it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub row: Span,
    pub family: u32,
    pub qualifier: Span,
    pub kind: Kind,
    pub timestamp: i64,
    pub sequence: Sequence,
    pub value: Span,
}

impl Slot {
    #[inline]
    pub(crate) fn key<'a>(&self, rows: &'a [u8], rest: &'a [u8]) -> Key<'a> {
        Key {
            row: self.row.of(rows),
            family: self.family,
            qualifier: self.qualifier.of(rest),
            kind: self.kind,
            timestamp: Reverse(self.timestamp),
            sequence: Reverse(self.sequence),
        }
    }

    #[inline]
    pub(crate) fn entry<'a>(&self, rows: &'a [u8], rest: &'a [u8]) -> Entry<'a> {
        Entry { key: self.key(rows, rest), value: self.value.of(rest) }
    }
}

/// The entries of an encoded batch, numbered from `first`, or `None` if it is malformed.
pub(crate) fn decode(encoded: &[u8], first: Sequence) -> Option<Vec<Slot>> {
    let mut reader = Reader::new(encoded);
    let mut slots: Vec<Slot> = Vec::new();
    while !reader.is_done() {
        let head = reader.byte()?;
        slots.push(Slot {
            row: if head & NEW_ROW != 0 { reader.string()? } else { slots.last()?.row },
            family: reader.number()?,
            qualifier: reader.string()?,
            kind: Kind::from_byte(head & !NEW_ROW)?,
            timestamp: reader.number::<u64>()? as i64,
            sequence: first.checked_add(slots.len() as u64)?,
            value: reader.string()?,
        });
    }
    Some(slots)
}
