//! The newest entries of a tablet, in memory.
//!
//! Entries are only ever added, so readers take no lock and wait for no writer. They tell what
//! they may see by sequence number.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::ops::Bound;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use crossbeam_skiplist::{SkipSet, set};
use parking_lot::RwLock;
use tabella_proto::{ErrorKind, KeyRange, Result};

use crate::batch::{self, Slot};
use crate::cursor::Cursor;
use crate::entry::{Entry, Key, Kind, RangeTombstone, Sequence};

/// What the skip list and the allocator add to each entry.
const NODE_BYTES: usize = size_of::<Stored>() + 48;

/// A sorted set of entries that point into the batches they came in.
#[derive(Default)]
pub struct Memtable {
    entries: SkipSet<Stored>,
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
        let mut bytes = 0;
        for &slot in &slots {
            bytes += slot.entry(batch, batch).bytes();
            if slot.kind == Kind::DeleteRows {
                let (start, end) = (slot.row.of(batch).to_vec(), slot.value.of(batch).to_vec());
                let range = KeyRange::new(start, end);
                self.range_tombstones
                    .write()
                    .push(RangeTombstone { range, sequence: slot.sequence });
            } else {
                self.entries.insert(Stored { batch: batch.clone(), slot });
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
        let first =
            self.entries.lower_bound(Bound::Included(&Key::row_start(&range.start) as &dyn Keyed));
        std::iter::successors(first, set::Entry::next)
            .take_while(|stored| range.ends_after(stored.key().row))
            .map(|stored| stored.entry().bytes() as u64)
            .sum()
    }

    pub(crate) fn range_tombstones(&self) -> Vec<RangeTombstone> {
        self.range_tombstones.read().clone()
    }

    pub(crate) fn cursor(&self) -> MemtableCursor<'_> {
        MemtableCursor { entries: &self.entries, current: None }
    }
}

pub(crate) struct MemtableCursor<'a> {
    entries: &'a SkipSet<Stored>,
    current: Option<set::Entry<'a, Stored>>,
}

impl Cursor for MemtableCursor<'_> {
    #[inline]
    fn entry(&self) -> Option<Entry<'_>> {
        self.current.as_ref().map(|stored| stored.entry())
    }

    async fn seek(&mut self, key: Key<'_>) -> Result<()> {
        self.current = self.entries.lower_bound(Bound::Included(&key as &dyn Keyed));
        Ok(())
    }

    async fn seek_before(&mut self, key: Option<Key<'_>>) -> Result<()> {
        self.current = match key {
            Some(key) => self.entries.upper_bound(Bound::Excluded(&key as &dyn Keyed)),
            None => self.entries.back(),
        };
        Ok(())
    }

    async fn next(&mut self) -> Result<()> {
        self.current = self.current.as_ref().and_then(set::Entry::next);
        Ok(())
    }
}

struct Stored {
    batch: Bytes,
    slot: Slot,
}

impl Stored {
    #[inline]
    fn entry(&self) -> Entry<'_> {
        self.slot.entry(&self.batch, &self.batch)
    }
}

/// Lets the skip list be searched with a borrowed [`Key`], which `Borrow` alone cannot express.
trait Keyed {
    fn key(&self) -> Key<'_>;
}

impl Keyed for Stored {
    #[inline]
    fn key(&self) -> Key<'_> {
        self.slot.key(&self.batch, &self.batch)
    }
}

impl Keyed for Key<'_> {
    fn key(&self) -> Key<'_> {
        *self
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
                self.key().cmp(&other.key())
            }
        }

        impl PartialOrd for $keyed {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl PartialEq for $keyed {
            fn eq(&self, other: &Self) -> bool {
                self.key() == other.key()
            }
        }

        impl Eq for $keyed {}
    )*};
}

order_by_key!(Stored, dyn Keyed + '_);
