//! Decides which entries count, given the tombstones and newer versions that came before them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use tabella_proto::compare_keys;

use crate::entry::{Entry, Key, Kind, ROW_FAMILY, RangeTombstone, Sequence, TOKEN_FAMILY};

/// What an entry means to a reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// A cell of the row.
    Live,
    /// A tombstone that no other makes redundant.
    Tombstone,
    /// Deleted, redundant, or too new for this reader.
    Hidden,
    /// Replaced by the previous entry, as is every other up to [`Shadows::after_overwritten`].
    Overwritten,
}

/// Judges the entries of one row after another, in order, keeping only the tombstones in force.
///
/// A reader may skip cells, the rest of a family or a row, and whole columns and families.
pub(crate) struct Shadows {
    /// Later entries are not there yet, as far as this reader is concerned.
    visible: Sequence,
    pub range_tombstones: Vec<RangeTombstone>,
    family: u32,
    qualifier: Vec<u8>,
    /// Counts columns, so that others can tell when a new one begins without comparing names.
    pub column: u64,
    /// Entries below these sequence numbers are deleted.
    row_floor: Sequence,
    family_floor: Sequence,
    /// The column's tombstones whose ranges lie below the current timestamp, as (last, first,
    /// sequence), and those that have been reached, as (sequence, first).
    waiting: VecDeque<(i64, i64, Sequence)>,
    reached: BinaryHeap<(Sequence, i64)>,
    /// The last entry's kind and timestamp, if it replaces older entries that have the same.
    replacing: Option<(Kind, i64)>,
}

impl Shadows {
    pub(crate) fn new(visible: Sequence, mut range_tombstones: Vec<RangeTombstone>) -> Self {
        range_tombstones.retain(|tombstone| tombstone.sequence <= visible);
        Self {
            visible,
            range_tombstones,
            family: ROW_FAMILY,
            qualifier: Vec::new(),
            column: 0,
            row_floor: 0,
            family_floor: 0,
            waiting: VecDeque::new(),
            reached: BinaryHeap::new(),
            replacing: None,
        }
    }

    pub(crate) fn begin_row(&mut self, row: &[u8]) {
        let covering = self.range_tombstones.iter().filter(|dropped| dropped.range.contains(row));
        self.row_floor = covering.map(|dropped| dropped.sequence).max().unwrap_or(0);
        self.family_floor = self.row_floor;
        self.family = ROW_FAMILY;
        self.begin_column(&[]);
    }

    #[inline]
    pub(crate) fn judge(&mut self, entry: Entry<'_>) -> Verdict {
        let Key { family, qualifier, kind, .. } = entry.key;
        let (Reverse(timestamp), Reverse(sequence)) = (entry.key.timestamp, entry.key.sequence);
        if sequence > self.visible {
            return Verdict::Hidden;
        }
        if family != self.family {
            self.family = family;
            // Deleting a row must not let a repeated write apply again.
            self.family_floor = if family == TOKEN_FAMILY { 0 } else { self.row_floor };
            self.begin_column(qualifier);
        } else if compare_keys(qualifier, &self.qualifier).is_ne() {
            self.begin_column(qualifier);
        }
        if self.replacing == Some((kind, timestamp)) {
            return Verdict::Overwritten;
        }
        let partial = kind == Kind::DeleteCells && entry.first_deleted() > 0;
        self.replacing = (!partial).then_some((kind, timestamp));
        if sequence < self.family_floor {
            return Verdict::Hidden;
        }
        match kind {
            Kind::Cell if sequence < self.column_floor(timestamp) => return Verdict::Hidden,
            Kind::Cell => return Verdict::Live,
            Kind::DeleteCells => {
                self.waiting.push_back((timestamp, entry.first_deleted(), sequence));
            }
            Kind::DeleteFamily => self.family_floor = sequence,
            Kind::DeleteRow => self.row_floor = sequence,
            Kind::DeleteRows => return Verdict::Hidden,
        }
        Verdict::Tombstone
    }

    /// The key after the column of the last entry that counted.
    pub(crate) fn column_end<'a>(&'a self, row: &'a [u8]) -> Key<'a> {
        Key::column_end(row, self.family, &self.qualifier)
    }

    /// The key after the entries that an `Overwritten` one stands for.
    pub(crate) fn after_overwritten<'a>(&'a self, row: &'a [u8]) -> Key<'a> {
        let end = self.column_end(row);
        let (kind, timestamp) = self.replacing.unwrap_or((end.kind, i64::MAX));
        Key { kind, timestamp: Reverse(timestamp), sequence: Reverse(0), ..end }
    }

    fn begin_column(&mut self, qualifier: &[u8]) {
        qualifier.clone_into(&mut self.qualifier);
        self.column += 1;
        self.waiting.clear();
        self.reached.clear();
        self.replacing = None;
    }

    /// The newest of the column's tombstones that cover `timestamp`. Timestamps only fall, so
    /// each tombstone is reached once and dropped once.
    fn column_floor(&mut self, timestamp: i64) -> Sequence {
        while let Some((_, first, sequence)) = self.waiting.pop_front_if(|t| t.0 >= timestamp) {
            self.reached.push((sequence, first));
        }
        while self.reached.peek().is_some_and(|&(_, first)| first > timestamp) {
            self.reached.pop();
        }
        self.reached.peek().map_or(0, |&(sequence, _)| sequence)
    }
}
