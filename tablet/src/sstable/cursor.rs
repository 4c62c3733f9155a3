//! A cursor over one SSTable, which reads further ahead the longer it runs.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tabella_proto::Result;

use super::block::Block;
use super::format::Pointer;
use super::{Sstable, bloom};
use crate::cursor::Cursor;
use crate::entry::{Entry, Key};

/// A block this close to the last read continues a scan. Sections lie between data blocks.
const NEARBY_BYTES: u64 = 32 << 10;
const MAX_READ_AHEAD_BYTES: u64 = 1 << 20;
/// Blocks that come in longer reads belong to a long scan, and would push hot ones out.
const MAX_CACHED_READ_BYTES: usize = 128 << 10;

/// Whether the data blocks that a cursor reads are worth keeping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caching {
    Fill,
    Bypass,
}

struct Loaded {
    pointer: Pointer,
    block: Arc<Block>,
}

/// An entry, by its index in the summary, in that section and in that data block.
#[derive(Clone, Copy, Default)]
struct Path {
    section: usize,
    block: usize,
    entry: usize,
}

pub(crate) struct SstableCursor<'a> {
    sstable: &'a Sstable,
    summary: &'a Block,
    caching: Caching,
    path: Path,
    on_entry: bool,
    /// Set by `seek_row`: the cursor ends with a block that ends a row.
    one_row: bool,
    section: Option<Loaded>,
    data: Option<Loaded>,
    /// A reverse scan goes back and forth across the boundary between two blocks.
    previous_data: Option<Loaded>,
    /// The stored bytes that were read last, and their offset.
    window: Bytes,
    window_offset: u64,
}

impl<'a> SstableCursor<'a> {
    pub(super) fn new(sstable: &'a Sstable, summary: &'a Block, caching: Caching) -> Self {
        Self {
            sstable,
            summary,
            caching,
            path: Path::default(),
            on_entry: false,
            one_row: false,
            section: None,
            data: None,
            previous_data: None,
            window: Bytes::new(),
            window_offset: 0,
        }
    }

    /// Moves to the first entry at or after `key`, unless a bloom filter rules out `row_hash`.
    async fn descend(&mut self, key: Key<'_>, row_hash: Option<u64>) -> Result<()> {
        self.on_entry = false;
        let index = self.summary.search(key);
        if index == self.summary.len() {
            return Ok(());
        }
        let section = self.enter_section(index).await?;
        if row_hash.is_some_and(|hash| !bloom::may_contain(section.attachment(), hash)) {
            return Ok(());
        }
        let index = section.search(key);
        self.path.entry = self.enter_block(index).await?.search(key);
        self.on_entry = true;
        Ok(())
    }

    async fn next_block(&mut self) -> Result<()> {
        self.on_entry = false;
        if self.one_row && self.data.as_ref().is_some_and(|data| data.pointer.ends_row) {
            return Ok(());
        }
        let mut block = self.path.block + 1;
        if block == self.blocks_in_section() {
            if self.path.section + 1 == self.summary.len() {
                return Ok(());
            }
            self.enter_section(self.path.section + 1).await?;
            block = 0;
        }
        self.enter_block(block).await?;
        (self.path.entry, self.on_entry) = (0, true);
        Ok(())
    }

    /// Moves to the entry before `path`, in which an index of 0 need not have been entered.
    async fn step_back(&mut self, Path { section, mut block, mut entry }: Path) -> Result<()> {
        self.on_entry = false;
        if entry == 0 {
            if block == 0 {
                let Some(section) = section.checked_sub(1) else { return Ok(()) };
                block = self.enter_section(section).await?.len();
            }
            entry = self.enter_block(block.saturating_sub(1)).await?.len();
        }
        (self.path.entry, self.on_entry) = (entry.saturating_sub(1), true);
        Ok(())
    }

    fn blocks_in_section(&self) -> usize {
        self.section.as_ref().map_or(0, |section| section.block.len())
    }

    async fn enter_section(&mut self, index: usize) -> Result<&Block> {
        let section = match self.section.take().filter(|_| self.path.section == index) {
            Some(section) => section,
            None => {
                let pointer = self.sstable.pointer(self.summary, index)?;
                Loaded { pointer, block: self.sstable.section(pointer).await? }
            }
        };
        self.path.section = index;
        Ok(&self.section.insert(section).block)
    }

    async fn enter_block(&mut self, index: usize) -> Result<&Block> {
        let section = self.section.as_ref().map_or(self.summary, |section| &section.block);
        let pointer = self.sstable.pointer(section, index)?;
        let wanted = |loaded: &mut Loaded| loaded.pointer.offset == pointer.offset;
        let data = match self.data.take_if(wanted).or_else(|| self.previous_data.take_if(wanted)) {
            Some(data) => data,
            None => match self.sstable.cached(pointer) {
                Some(block) => Loaded { pointer, block },
                None => Loaded { pointer, block: self.read_block(pointer).await? },
            },
        };
        if self.data.is_some() {
            self.previous_data = self.data.take();
        }
        self.path.block = index;
        Ok(&self.data.insert(data).block)
    }

    async fn read_block(&mut self, pointer: Pointer) -> Result<Arc<Block>> {
        let extent = pointer.extent();
        let window = self.window_offset..self.window_offset + self.window.len() as u64;
        if extent.start < window.start || window.end < extent.end {
            let range = read_ahead(&window, &extent, self.sstable.length);
            self.window_offset = range.start;
            self.window = self.sstable.read(range).await?;
        }
        let start = (extent.start - self.window_offset) as usize;
        let mut stored = self.window.slice(start..start + pointer.length as usize);
        let keep = self.caching == Caching::Fill && self.window.len() <= MAX_CACHED_READ_BYTES;
        if keep && stored.len() < self.window.len() {
            // A cached slice would hold the whole window in memory, uncounted.
            stored = Bytes::copy_from_slice(&stored);
        }
        let block = Arc::new(self.sstable.parse(&stored, pointer.offset)?);
        if keep {
            self.sstable.cache(pointer, &block);
        }
        Ok(block)
    }
}

/// What to read for `block`: itself after a jump, or twice the last read if a scan is going on.
fn read_ahead(last: &Range<u64>, block: &Range<u64>, length: u64) -> Range<u64> {
    let size = (2 * (last.end - last.start)).min(MAX_READ_AHEAD_BYTES);
    if (last.start..last.end + NEARBY_BYTES).contains(&block.start) {
        block.start..(block.start + size).clamp(block.end, length)
    } else if (block.start..block.end + NEARBY_BYTES).contains(&last.start) {
        block.end.saturating_sub(size).min(block.start)..block.end
    } else {
        block.clone()
    }
}

impl Cursor for SstableCursor<'_> {
    #[inline]
    fn entry(&self) -> Option<Entry<'_>> {
        self.data.as_ref().filter(|_| self.on_entry)?.block.entry(self.path.entry)
    }

    async fn seek(&mut self, key: Key<'_>) -> Result<()> {
        self.one_row = false;
        self.descend(key, None).await
    }

    async fn seek_before(&mut self, key: Option<Key<'_>>) -> Result<()> {
        self.on_entry = false;
        if let Some(key) = key {
            self.seek(key).await?;
        }
        let end = Path { section: self.summary.len(), ..Path::default() };
        self.step_back(if self.on_entry { self.path } else { end }).await
    }

    #[inline]
    async fn next(&mut self) -> Result<()> {
        self.path.entry += 1;
        match &self.data {
            Some(data) if self.on_entry && self.path.entry == data.block.len() => {
                Box::pin(self.next_block()).await
            }
            _ => Ok(()),
        }
    }

    async fn seek_row(&mut self, row: &[u8]) -> Result<()> {
        self.one_row = true;
        self.descend(Key::row_start(row), Some(bloom::hash(row))).await
    }

    async fn skip_to(&mut self, key: Key<'_>) -> Result<()> {
        let Some(data) = self.data.as_ref().filter(|_| self.is_before(key)) else { return Ok(()) };
        self.path.entry = data.block.search(key);
        if self.path.entry < data.block.len() {
            Ok(())
        } else if self.one_row && data.pointer.ends_row {
            self.on_entry = false;
            Ok(())
        } else {
            Box::pin(self.descend(key, None)).await
        }
    }
}
