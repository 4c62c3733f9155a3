//! A tablet at one moment: its memtables on top of its SSTables.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use tabella_proto::{KeyRange, Result};

use crate::cursor::LayerCursor;
use crate::entry::Sequence;
use crate::merge::MergeCursor;
use crate::shadows::Shadows;
use crate::sstable::Caching;
use crate::{Memtable, Sstable};

/// The places that hold a tablet's entries. A flush or a compaction makes a new set, and readers
/// keep the one that they began with.
#[derive(Clone, Default)]
pub struct Layers {
    /// Newest first.
    pub memtables: Vec<Arc<Memtable>>,
    /// Newest first, and all older than the memtables.
    pub sstables: Vec<Arc<Sstable>>,
}

impl Layers {
    /// A cursor over every layer, and the judge of its entries for a reader at `visible`.
    pub(crate) async fn open(
        &self,
        visible: Sequence,
        caching: Caching,
    ) -> Result<(MergeCursor<'_>, Shadows)> {
        if !self.sstables.iter().all(|sstable| sstable.is_open()) {
            Box::pin(try_join_all(self.sstables.iter().map(|sstable| sstable.summary()))).await?;
        }
        let mut cursors = Vec::with_capacity(self.memtables.len() + self.sstables.len());
        let mut tombstones = Vec::new();
        for memtable in &self.memtables {
            cursors.push(LayerCursor::Memtable(memtable.cursor()));
            tombstones.extend(memtable.range_tombstones());
        }
        for sstable in &self.sstables {
            cursors.push(LayerCursor::Sstable(sstable.cursor(caching).await?));
            tombstones.extend_from_slice(&sstable.summary().await?.range_tombstones);
        }
        Ok((MergeCursor::new(cursors), Shadows::new(visible, tombstones)))
    }

    /// About how many bytes lie in `range`, before compression.
    pub async fn bytes_in(&self, range: &KeyRange) -> Result<u64> {
        let mut bytes = self.memtables.iter().map(|memtable| memtable.bytes_in(range)).sum();
        for sstable in &self.sstables {
            bytes += sstable.bytes_in(range).await?;
        }
        Ok(bytes)
    }

    /// A row that cuts the SSTables' part of `range` about in half, with rows on both sides.
    /// There is none if one row is nearly all of it.
    pub async fn middle_row(&self, range: &KeyRange) -> Result<Option<Bytes>> {
        let samples = try_join_all(self.sstables.iter().map(|sstable| sstable.samples(range)));
        let mut samples = samples.await?.concat();
        samples.sort();
        let total: u64 = samples.iter().map(|(_, bytes)| bytes).sum();
        let mut before = 0;
        let cuts = samples.windows(2).filter_map(|pair| {
            before += pair[0].1;
            (pair[0].0 != pair[1].0).then(|| (before.abs_diff(total / 2), &pair[1].0))
        });
        Ok(cuts.min().map(|(_, row)| row.clone()))
    }
}
