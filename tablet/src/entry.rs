//! What a tablet stores, and the one order in which it is stored.

use std::cmp::{Ordering, Reverse};

use tabella_proto::{KeyRange, compare_keys};

/// The family of a row's own tombstones, which sorts before every real one.
pub(crate) const ROW_FAMILY: u32 = 0;
/// The hidden family of idempotency tokens, which sorts after every real one.
pub(crate) const TOKEN_FAMILY: u32 = u32::MAX - 1;

/// Orders the writes to a tablet. A cell's timestamp is the user's data, and orders nothing.
pub type Sequence = u64;

/// What an entry does. A tombstone hides the cells in its scope that have a lower sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    DeleteRow = 0,
    DeleteFamily = 1,
    /// Its timestamp is the last one that it covers, and its value the first.
    DeleteCells = 2,
    Cell = 3,
    /// Covers the rows from its own up to its value. It occurs only in a batch, and is stored
    /// apart as a [`RangeTombstone`].
    DeleteRows = 4,
}

impl Kind {
    pub(crate) fn from_byte(byte: u8) -> Option<Self> {
        use Kind::{Cell, DeleteCells, DeleteFamily, DeleteRow, DeleteRows};
        [DeleteRow, DeleteFamily, DeleteCells, Cell, DeleteRows].get(usize::from(byte)).copied()
    }
}

/// The position of an entry. Fields compare in this order, so every tombstone comes before the
/// cells that it may hide, and the newest version of a cell comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key<'a> {
    pub row: &'a [u8],
    pub family: u32,
    pub qualifier: &'a [u8],
    pub kind: Kind,
    pub timestamp: Reverse<i64>,
    pub sequence: Reverse<Sequence>,
}

impl Ord for Key<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let version = |key: &Self| (key.kind, key.timestamp, key.sequence);
        compare_keys(self.row, other.row).then_with(|| {
            (self.family.cmp(&other.family))
                .then_with(|| compare_keys(self.qualifier, other.qualifier))
                .then_with(|| version(self).cmp(&version(other)))
        })
    }
}

impl PartialOrd for Key<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The first bytes of a key as numbers, which sort as keys do except that they may tie. A search
/// that keeps these at hand seldom has to fetch a key, which is a cache miss.
#[inline]
pub(crate) fn head<const WORDS: usize>(key: &[u8]) -> [u64; WORDS] {
    std::array::from_fn(|word| {
        let rest = key.get(8 * word..).unwrap_or_default();
        let padded = || std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
        u64::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(padded))
    })
}

impl<'a> Key<'a> {
    /// At or before every entry of the column, and of its family if `qualifier` is empty.
    pub(crate) fn column_start(row: &'a [u8], family: u32, qualifier: &'a [u8]) -> Self {
        let (timestamp, sequence) = (Reverse(i64::MAX), Reverse(Sequence::MAX));
        Self { row, family, qualifier, kind: Kind::DeleteRow, timestamp, sequence }
    }

    /// After every entry of the column.
    pub(crate) fn column_end(row: &'a [u8], family: u32, qualifier: &'a [u8]) -> Self {
        Self { kind: Kind::DeleteRows, ..Self::column_start(row, family, qualifier) }
    }

    /// At or before every entry of the row.
    pub(crate) fn row_start(row: &'a [u8]) -> Self {
        Self::column_start(row, ROW_FAMILY, &[])
    }

    /// After every entry of the row.
    pub(crate) fn row_end(row: &'a [u8]) -> Self {
        Self::column_start(row, u32::MAX, &[])
    }
}

/// A cell or a tombstone, borrowed from wherever it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry<'a> {
    pub key: Key<'a>,
    pub value: &'a [u8],
}

impl<'a> Entry<'a> {
    /// A cell that has no sequence number yet.
    pub(crate) fn cell(column: Key<'a>, timestamp: i64, value: &'a [u8]) -> Self {
        Self { key: Key { kind: Kind::Cell, timestamp: Reverse(timestamp), ..column }, value }
    }

    /// The first timestamp that a `DeleteCells` covers.
    pub(crate) fn first_deleted(&self) -> i64 {
        self.value.try_into().map_or(0, i64::from_le_bytes)
    }

    /// The size by which tablets are measured.
    pub(crate) fn bytes(&self) -> usize {
        self.key.row.len() + self.key.qualifier.len() + self.value.len() + size_of::<i64>()
    }
}

/// Hides what was written to a range of rows before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RangeTombstone {
    pub range: KeyRange,
    pub sequence: Sequence,
}

/// A copy of a key, in buffers that are used again.
#[derive(Clone, Debug)]
pub(crate) struct KeyBuffer {
    row: Vec<u8>,
    qualifier: Vec<u8>,
    rest: Key<'static>,
}

impl Default for KeyBuffer {
    fn default() -> Self {
        Self { row: Vec::new(), qualifier: Vec::new(), rest: Key::row_start(&[]) }
    }
}

impl KeyBuffer {
    pub(crate) fn set(&mut self, key: Key<'_>) {
        key.row.clone_into(&mut self.row);
        key.qualifier.clone_into(&mut self.qualifier);
        let Key { family, kind, timestamp, sequence, .. } = key;
        self.rest = Key { row: &[], family, qualifier: &[], kind, timestamp, sequence };
    }

    pub(crate) fn key(&self) -> Key<'_> {
        Key { row: &self.row, qualifier: &self.qualifier, ..self.rest }
    }
}
