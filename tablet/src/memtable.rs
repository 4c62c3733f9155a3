//! The newest entries of a tablet, in memory.
//!
//! Entries are only ever added, so readers take no lock and wait for no writer. They tell what
//! they may see by sequence number.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use crossbeam_skiplist::{SkipSet, set};
use parking_lot::RwLock;
use tabella_proto::{ErrorKind, KeyRange, Result};

use crate::batch::{self, Slot};
use crate::cursor::Cursor;
use crate::entry::{Entry, Key, Kind, RangeTombstone, Sequence, head};
use crate::row_set::RowSet;
use crate::sstable::row_hash;

/// What the skip list and the allocator add to each entry.
const NODE_BYTES: usize = size_of::<Stored>() + 32;

/// Long enough to tell most of Datastore's index rows apart.
type Head = [u64; 6];

/// A sorted set of entries that point into the batches they came in.
#[derive(Default)]
pub struct Memtable {
    entries: SkipSet<Stored>,
    rows: RowSet,
    range_tombstones: RwLock<Vec<RangeTombstone>>,
    memory: AtomicU64,
    bytes: AtomicU64,
}

impl Memtable {
    /// Adds an encoded [`crate::Batch`], numbering its entries from `first`.
    /// Returns the next free sequence number.
    pub fn insert(&self, batch: &Bytes, first: Sequence) -> Result<Sequence> {
        let slots = batch::decode(batch, first)
            .ok_or_else(|| ErrorKind::DataLoss.because("a batch of writes is malformed"))?;
        let (shared, mut bytes, mut last_row) = (Arc::new(batch.clone()), 0, None);
        for &slot in &slots {
            bytes += slot.entry(batch, batch).bytes();
            if slot.kind == Kind::DeleteRows {
                let (start, end) = (slot.row.of(batch).to_vec(), slot.value.of(batch).to_vec());
                let range = KeyRange::new(start, end);
                self.range_tombstones
                    .write()
                    .push(RangeTombstone { range, sequence: slot.sequence });
            } else {
                let row = slot.row.of(batch);
                if last_row.replace(slot.row) != Some(slot.row) {
                    self.rows.add(row_hash(row));
                }
                self.entries.insert(Stored { batch: shared.clone(), slot, head: head(row) });
            }
        }
        self.bytes.fetch_add(bytes as u64, Relaxed);
        self.memory.fetch_add((batch.len() + slots.len() * NODE_BYTES) as u64, Relaxed);
        Ok(first + slots.len() as u64)
    }

    /// About how much memory it takes.
    pub fn memory(&self) -> u64 {
        self.memory.load(Relaxed)
    }

    /// Whether nothing has been added.
    pub fn is_empty(&self) -> bool {
        self.memory() == 0
    }

    /// Whether it deletes a range of rows.
    pub fn drops_rows(&self) -> bool {
        !self.range_tombstones.read().is_empty()
    }

    /// The size of its entries, as an SSTable would count them.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// The same for a range of rows, in time that grows with the range.
    pub(crate) fn bytes_in(&self, range: &KeyRange) -> u64 {
        let first = self.lower_bound(Key::row_start(&range.start));
        std::iter::successors(first, set::Entry::next)
            .take_while(|stored| range.ends_after(stored.key().row))
            .map(|stored| stored.entry().bytes() as u64)
            .sum()
    }

    pub(crate) fn range_tombstones(&self) -> Vec<RangeTombstone> {
        self.range_tombstones.read().clone()
    }

    pub(crate) fn cursor(&self) -> MemtableCursor<'_> {
        MemtableCursor { memtable: self, current: None }
    }

    fn lower_bound(&self, key: Key<'_>) -> Option<set::Entry<'_, Stored>> {
        self.entries.lower_bound(Bound::Included(&(head(key.row), key) as &dyn Keyed))
    }
}

pub(crate) struct MemtableCursor<'a> {
    memtable: &'a Memtable,
    current: Option<set::Entry<'a, Stored>>,
}

impl Cursor for MemtableCursor<'_> {
    #[inline]
    fn entry(&self) -> Option<Entry<'_>> {
        self.current.as_ref().map(|stored| stored.entry())
    }

    async fn seek(&mut self, key: Key<'_>) -> Result<()> {
        self.current = self.memtable.lower_bound(key);
        Ok(())
    }

    async fn seek_before(&mut self, key: Option<Key<'_>>) -> Result<()> {
        let entries = &self.memtable.entries;
        self.current = match key {
            Some(key) => entries.upper_bound(Bound::Excluded(&(head(key.row), key) as &dyn Keyed)),
            None => entries.back(),
        };
        Ok(())
    }

    async fn next(&mut self) -> Result<()> {
        self.current = self.current.as_ref().and_then(set::Entry::next);
        Ok(())
    }

    async fn seek_row(&mut self, row: &[u8]) -> Result<()> {
        let may_have_it = self.memtable.rows.may_contain(row_hash(row));
        self.current =
            may_have_it.then(|| self.memtable.lower_bound(Key::row_start(row))).flatten();
        Ok(())
    }
}

/// The head comes last, next to the node's links, which a search reads with it.
#[repr(C)]
struct Stored {
    batch: Arc<Bytes>,
    slot: Slot,
    head: Head,
}

impl Stored {
    #[inline]
    fn entry(&self) -> Entry<'_> {
        self.slot.entry(&self.batch, &self.batch)
    }
}

/// Lets the skip list be searched with a borrowed [`Key`], which `Borrow` alone cannot express.
trait Keyed {
    fn head(&self) -> &Head;
    fn key(&self) -> Key<'_>;
}

impl Keyed for Stored {
    #[inline]
    fn head(&self) -> &Head {
        &self.head
    }

    #[inline]
    fn key(&self) -> Key<'_> {
        self.slot.key(&self.batch, &self.batch)
    }
}

impl Keyed for (Head, Key<'_>) {
    fn head(&self) -> &Head {
        &self.0
    }

    fn key(&self) -> Key<'_> {
        self.1
    }
}

impl<'a> Borrow<dyn Keyed + 'a> for Stored {
    fn borrow(&self) -> &(dyn Keyed + 'a) {
        self
    }
}

macro_rules! order_by_key {
    ($($keyed:ty),*) => {$(
        impl Ord for $keyed {
            #[inline]
            fn cmp(&self, other: &Self) -> Ordering {
                self.head().cmp(other.head()).then_with(|| self.key().cmp(&other.key()))
            }
        }

        impl PartialOrd for $keyed {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq for $keyed {
            fn eq(&self, other: &Self) -> bool {
                self.cmp(other).is_eq()
            }
        }

        impl Eq for $keyed {}
    )*};
}

order_by_key!(Stored, dyn Keyed + '_);
