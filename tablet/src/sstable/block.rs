//! A few kilobytes of sorted entries: the unit of reading, checking and caching.

use std::cmp::Ordering;
use std::ops::Range;

use bytes::Bytes;
use tabella_proto::compare_keys;

use crate::batch::Slot;
use crate::coding::{Reader, Span, put_number, put_string};
use crate::entry::{Entry, Key, KeyBuffer, Kind, head};

/// Flags in an entry's first byte, which say what differs from the previous entry.
const NEW_ROW: u8 = 0x80;
const NEW_COLUMN: u8 = 0x40;

/// Encodes entries, which must be added in order.
#[derive(Default)]
pub(super) struct BlockBuilder {
    encoded: Vec<u8>,
    last: KeyBuffer,
}

impl BlockBuilder {
    pub(super) fn add(&mut self, Entry { key, value }: Entry<'_>) {
        let out = &mut self.encoded;
        let last = if out.is_empty() { Key::row_end(&[]) } else { self.last.key() };
        let new_row = key.row != last.row;
        let new_column =
            key.family != last.family || compare_keys(key.qualifier, last.qualifier).is_ne();
        let flags = if new_row { NEW_ROW } else { 0 } | if new_column { NEW_COLUMN } else { 0 };
        out.push(key.kind as u8 | flags);
        if new_row {
            let shared = shared_length(key.row, last.row);
            put_number(out, shared as u64);
            put_string(out, &key.row[shared..]);
        }
        if new_column {
            put_number(out, key.family.into());
            put_string(out, key.qualifier);
        }
        put_number(out, key.timestamp.0 as u64);
        put_number(out, key.sequence.0);
        put_string(out, value);
        self.last.set(key);
    }

    pub(super) fn len(&self) -> usize {
        self.encoded.len()
    }

    /// The key that was added last, even if its block has been finished.
    pub(super) fn last_key(&self) -> Key<'_> {
        self.last.key()
    }

    /// Ends the block with `attachment`, hands its bytes to `consume`, and starts the next one.
    pub(super) fn finish<T>(&mut self, attachment: &[u8], consume: impl FnOnce(&[u8]) -> T) -> T {
        self.encoded.extend_from_slice(attachment);
        self.encoded.extend_from_slice(&(attachment.len() as u32).to_le_bytes());
        let result = consume(&self.encoded);
        self.encoded.clear();
        result
    }
}

fn shared_length(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// A block that has been parsed once, so that a cursor can search it and walk it both ways with
/// no further decoding and no way to fail.
pub(super) struct Block {
    encoded: Bytes,
    /// The row keys, with their shared prefixes filled in.
    rows: Vec<u8>,
    slots: Vec<Slot>,
    /// How many bytes all rows begin with, and for each slot the [`head`] of the rest of its row.
    shared: usize,
    heads: Vec<[u64; 1]>,
    attachment: Range<usize>,
}

impl Block {
    /// `None` if the bytes are malformed.
    pub(super) fn parse(encoded: Bytes) -> Option<Self> {
        let (body, length) = encoded.split_last_chunk()?;
        let entries = body.len().checked_sub(u32::from_le_bytes(*length) as usize)?;
        let attachment = entries..body.len();
        let mut reader = Reader::new(&body[..entries]);
        let (mut rows, mut slots) = (Vec::with_capacity(256), Vec::with_capacity(12));
        let (mut row, mut family, mut qualifier) = (Span::default(), 0, Span::default());
        while !reader.is_done() {
            let flags = reader.byte()?;
            if flags & NEW_ROW != 0 {
                let (start, previous) = (rows.len(), row.range());
                let shared = reader.number().filter(|shared: &usize| *shared <= previous.len())?;
                rows.extend_from_within(previous.start..previous.start + shared);
                rows.extend_from_slice(reader.string()?.of(body));
                row = Span::new(start..rows.len())?;
            }
            if flags & NEW_COLUMN != 0 {
                (family, qualifier) = (reader.number()?, reader.string()?);
            }
            slots.push(Slot {
                row,
                family,
                qualifier,
                kind: Kind::from_byte(flags & !(NEW_ROW | NEW_COLUMN))?,
                timestamp: reader.number::<u64>()? as i64,
                sequence: reader.number()?,
                value: reader.string()?,
            });
        }
        let row_of = |slot: &Slot| slot.row.of(&rows);
        let shared = shared_length(slots.first().map_or(&[], row_of), row.of(&rows));
        let heads = slots.iter().map(|slot| head(row_of(slot).get(shared..).unwrap_or_default()));
        Some(Self { heads: heads.collect(), shared, encoded, rows, slots, attachment })
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(super) fn entry(&self, index: usize) -> Option<Entry<'_>> {
        Some(self.slots.get(index)?.entry(&self.rows, &self.encoded))
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.slots.iter().map(|slot| slot.entry(&self.rows, &self.encoded))
    }

    /// The index of the first entry at or after `key`, or the length if there is none.
    pub(super) fn search(&self, key: Key<'_>) -> usize {
        let (start, rest) = key.row.split_at(self.shared.min(key.row.len()));
        let wanted = head(rest);
        let first = match compare_keys(start, &self.rows[..self.shared]) {
            Ordering::Less => return 0,
            Ordering::Equal => self.heads.partition_point(|it| *it < wanted),
            Ordering::Greater => return self.len(),
        };
        let tied = &self.slots[first..][..self.heads[first..].partition_point(|it| *it == wanted)];
        first + tied.partition_point(|slot| slot.key(&self.rows, &self.encoded) < key)
    }

    /// A section's bloom filter, or the summary's range tombstones.
    pub(super) fn attachment(&self) -> &[u8] {
        &self.encoded[self.attachment.clone()]
    }

    pub(super) fn memory(&self) -> usize {
        let slots = self.slots.capacity() * size_of::<Slot>() + size_of_val(&self.heads[..]);
        size_of::<Self>() + self.encoded.len() + self.rows.capacity() + slots
    }
}
