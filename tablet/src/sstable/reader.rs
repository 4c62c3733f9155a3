//! An SSTable that can be read: its summary, its blocks and its sizes.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tabella_chunkstore::{ChunkId, Error as StoreError};
use tabella_proto::{Error, KeyRange, Result};
use tokio::sync::OnceCell;

use super::block::Block;
use super::format::{self, FOOTER_BYTES, Footer, Pointer};
use super::{BlockStore, Caching, SstableCursor};
use crate::cursor::Cursor;
use crate::entry::{Key, RangeTombstone};

/// The first read of an SSTable takes this much of its end, which usually holds the summary.
const TAIL_BYTES: u64 = 16 << 10;
/// With this many sections in a range, they alone tell well enough how its bytes are spread.
const SECTIONS_ENOUGH_TO_SAMPLE: usize = 16;

/// An SSTable. Nothing is read until it is needed, so a tablet opens at once.
pub struct Sstable {
    store: Arc<BlockStore>,
    chunk: ChunkId,
    pub(super) length: u64,
    summary: OnceCell<Summary>,
}

pub(crate) struct Summary {
    pub(super) sections: Block,
    pub range_tombstones: Vec<RangeTombstone>,
}

impl Sstable {
    /// The SSTable in a chunk of this length.
    pub fn new(store: Arc<BlockStore>, chunk: ChunkId, length: u64) -> Self {
        Self { store, chunk, length, summary: OnceCell::new() }
    }

    /// Its chunk.
    pub fn chunk(&self) -> ChunkId {
        self.chunk
    }

    /// Whether it has any entry or tombstone in `range`.
    pub async fn touches(&self, range: &KeyRange) -> Result<bool> {
        let mut cursor = self.cursor(Caching::Bypass).await?;
        cursor.seek(Key::row_start(&range.start)).await?;
        let tombstones = &self.summary().await?.range_tombstones;
        Ok(cursor.entry().is_some_and(|entry| range.ends_after(entry.key.row))
            || tombstones.iter().any(|tombstone| tombstone.range.intersection(range).is_some()))
    }

    /// Reads and checks every block.
    pub async fn verify(&self) -> Result<()> {
        let mut cursor = self.cursor(Caching::Bypass).await?;
        cursor.seek(Key::row_start(&[])).await?;
        while cursor.entry().is_some() {
            cursor.next().await?;
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    /// The size of its entries in `range`, to within a block at each end.
    pub async fn bytes_in(&self, range: &KeyRange) -> Result<u64> {
        let end = Some(&range.end[..]).filter(|end| !end.is_empty());
        let before_start = self.bytes_before(Some(&range.start)).await?;
        Ok(self.bytes_before(end).await?.saturating_sub(before_start))
    }

    async fn bytes_before(&self, row: Option<&[u8]>) -> Result<u64> {
        let sections = &self.summary().await?.sections;
        let key = row.map(Key::row_start);
        let index = key.map_or(sections.len(), |key| sections.search(key));
        if let Some(key) = key.filter(|_| index < sections.len()) {
            let section = self.section(self.pointer(sections, index)?).await?;
            return Ok(self.pointer(&section, section.search(key))?.bytes_before);
        }
        let last = index.checked_sub(1).map(|last| self.pointer(sections, last)).transpose()?;
        Ok(last.map_or(0, |last| last.bytes_before + last.bytes))
    }

    /// Rows in `range`, each with the size of the stretch of entries that ends in it.
    pub(crate) async fn samples(&self, range: &KeyRange) -> Result<Vec<(Bytes, u64)>> {
        let sections = &self.summary().await?.sections;
        let mut samples = self.samples_of(sections, range)?;
        if samples.len() < SECTIONS_ENOUGH_TO_SAMPLE {
            let first = sections.search(Key::row_start(&range.start));
            let overlapping = first..sections.len().min(first + samples.len() + 1);
            samples.clear();
            for index in overlapping {
                let section = self.section(self.pointer(sections, index)?).await?;
                samples.extend(self.samples_of(&section, range)?);
            }
        }
        Ok(samples)
    }

    fn samples_of(&self, index: &Block, range: &KeyRange) -> Result<Vec<(Bytes, u64)>> {
        (index.entries().enumerate())
            .filter(|(_, entry)| range.contains(entry.key.row))
            .map(|(at, entry)| Ok((entry.key.row.to_vec().into(), self.pointer(index, at)?.bytes)))
            .collect()
    }

    pub(crate) async fn cursor(&self, caching: Caching) -> Result<SstableCursor<'_>> {
        Ok(SstableCursor::new(self, &self.summary().await?.sections, caching))
    }

    pub(crate) fn is_open(&self) -> bool {
        self.summary.initialized()
    }

    pub(crate) async fn summary(&self) -> Result<&Summary> {
        match self.summary.get() {
            Some(summary) => Ok(summary),
            None => Box::pin(self.summary.get_or_try_init(|| self.read_summary())).await,
        }
    }

    async fn read_summary(&self) -> Result<Summary> {
        let tail_offset = self.length.saturating_sub(TAIL_BYTES);
        let tail = self.read(tail_offset..self.length).await?;
        let footer = Footer::decode(&tail).ok_or_else(|| self.damaged("its footer is wrong"))?;
        if footer.version > format::VERSION {
            let (name, found) = (self.chunk.to_string(), footer.version);
            let supported = format::VERSION;
            return Err(StoreError::NewerFormat { name, found, supported }.into());
        }
        let (start, end) = (footer.summary_offset, self.length - FOOTER_BYTES as u64);
        let stored = match start.checked_sub(tail_offset) {
            Some(skip) => {
                let summary = tail.get(skip as usize..tail.len() - FOOTER_BYTES);
                Bytes::copy_from_slice(summary.unwrap_or_default())
            }
            None => self.read(start..end).await?,
        };
        let sections = self.parse(&stored, start)?;
        let range_tombstones = format::decode_range_tombstones(sections.attachment())
            .ok_or_else(|| self.damaged("its summary is malformed"))?;
        Ok(Summary { sections, range_tombstones })
    }

    pub(super) async fn section(&self, pointer: Pointer) -> Result<Arc<Block>> {
        if let Some(section) = self.cached(pointer) {
            return Ok(section);
        }
        let section = Arc::new(self.parse(&self.read(pointer.extent()).await?, pointer.offset)?);
        self.cache(pointer, &section);
        Ok(section)
    }

    /// Where entry `index` of a section or of the summary points.
    pub(super) fn pointer(&self, block: &Block, index: usize) -> Result<Pointer> {
        (block.entry(index).and_then(|entry| Pointer::decode(entry.value)))
            .filter(|pointer| pointer.length > 0 && pointer.extent().end <= self.length)
            .ok_or_else(|| self.damaged("its index is malformed"))
    }

    pub(super) fn cached(&self, pointer: Pointer) -> Option<Arc<Block>> {
        self.store.cache.get(&(self.chunk, pointer.offset))
    }

    pub(super) fn cache(&self, pointer: Pointer, block: &Arc<Block>) {
        self.store.cache.insert((self.chunk, pointer.offset), block.clone());
    }

    pub(super) async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.store.chunks.read_chunk(self.chunk, range).await.map_err(Into::into)
    }

    pub(super) fn parse(&self, stored: &Bytes, offset: u64) -> Result<Block> {
        (format::unwrap(stored, (self.chunk, offset)).and_then(Block::parse))
            .ok_or_else(|| self.damaged(format!("the block at byte {offset} fails its checksum")))
    }

    fn damaged(&self, problem: impl Into<String>) -> Error {
        StoreError::Damaged { name: self.chunk.to_string(), problem: problem.into() }.into()
    }
}
