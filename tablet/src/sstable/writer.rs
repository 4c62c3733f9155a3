//! Writes an SSTable as a stream, in memory that does not grow with it.

use std::mem::take;

use tabella_chunkstore::{ChunkId, ChunkWriter};
use tabella_proto::Result;

use super::block::BlockBuilder;
use super::format::{self, Footer, Pointer};
use super::{BlockStore, bloom};
use crate::entry::{Entry, RangeTombstone};

/// A block ends with the first row that takes it past this size, so most rows are one read.
const BLOCK_BYTES: usize = 8 << 10;
/// A longer row goes on in the next block, so a seek into it does not read all of it.
const LONG_BLOCK_BYTES: usize = 32 << 10;
const BLOCKS_PER_SECTION: usize = 128;
const WRITE_BYTES: usize = 1 << 20;

/// The sizes of a finished SSTable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Written {
    /// The length of its chunk.
    pub length: u64,
    /// The size of its entries, before compression.
    pub bytes: u64,
}

/// A level of the tree, and the size of the entries that came before its open block.
#[derive(Default)]
struct Level {
    block: BlockBuilder,
    bytes_before: u64,
}

struct Output {
    chunk: ChunkId,
    /// Stored bytes that the chunk does not have yet, and the length that it has.
    pending: Vec<u8>,
    written: u64,
    scratch: Vec<u8>,
    bytes: u64,
}

pub(crate) struct SstableWriter {
    chunk: Box<dyn ChunkWriter>,
    output: Output,
    data: Level,
    section: Level,
    summary: Level,
    blocks_in_section: usize,
    row_hashes: Vec<u64>,
}

impl SstableWriter {
    pub(crate) async fn create(store: &BlockStore, chunk: ChunkId) -> Result<Self> {
        Ok(Self {
            chunk: store.chunks.create_chunk(chunk).await?,
            output: Output {
                chunk,
                pending: Vec::new(),
                written: 0,
                scratch: Vec::new(),
                bytes: 0,
            },
            data: Level::default(),
            section: Level::default(),
            summary: Level::default(),
            blocks_in_section: 0,
            row_hashes: Vec::new(),
        })
    }

    /// Adds an entry, which must sort after the previous one.
    pub(crate) async fn add(&mut self, entry: Entry<'_>) -> Result<()> {
        let new_row = entry.key.row != self.data.block.last_key().row;
        let full = if new_row { BLOCK_BYTES } else { LONG_BLOCK_BYTES };
        if self.data.block.len() >= full {
            self.end_data_block(new_row);
            if self.blocks_in_section == BLOCKS_PER_SECTION {
                self.end_section(new_row);
            }
            if self.output.pending.len() >= WRITE_BYTES {
                self.write_pending().await?;
            }
        }
        if new_row {
            self.row_hashes.push(bloom::hash(entry.key.row));
        }
        self.data.block.add(entry);
        self.output.bytes += entry.bytes() as u64;
        Ok(())
    }

    /// Makes the SSTable durable.
    pub(crate) async fn finish(mut self, tombstones: &[RangeTombstone]) -> Result<Written> {
        if self.data.block.len() > 0 {
            self.end_data_block(true);
            self.end_section(true);
        }
        let tombstones = format::encode_range_tombstones(tombstones);
        let summary = self.output.store(&mut self.summary, &tombstones, true);
        let footer = Footer { summary_offset: summary.offset, version: format::VERSION };
        self.output.pending.extend(footer.encode());
        self.write_pending().await?;
        self.chunk.finish().await?;
        Ok(Written { length: self.output.written, bytes: self.output.bytes })
    }

    fn end_data_block(&mut self, ends_row: bool) {
        let pointer = self.output.store(&mut self.data, &[], ends_row).encode();
        self.section.block.add(Entry { key: self.data.block.last_key(), value: &pointer });
        self.blocks_in_section += 1;
    }

    fn end_section(&mut self, ends_row: bool) {
        let filter = bloom::build(&self.row_hashes);
        let pointer = self.output.store(&mut self.section, &filter, ends_row).encode();
        self.summary.block.add(Entry { key: self.section.block.last_key(), value: &pointer });
        self.row_hashes.clear();
        self.blocks_in_section = 0;
    }

    async fn write_pending(&mut self) -> Result<()> {
        let pending = take(&mut self.output.pending);
        self.output.written += pending.len() as u64;
        self.chunk.append(pending.into()).await?;
        self.output.pending.reserve(WRITE_BYTES + 2 * LONG_BLOCK_BYTES);
        Ok(())
    }
}

impl Output {
    /// Ends the level's open block, and says where it is.
    fn store(&mut self, level: &mut Level, attachment: &[u8], ends_row: bool) -> Pointer {
        let start = self.pending.len();
        let offset = self.written + start as u64;
        let (place, Self { scratch, pending, .. }) = ((self.chunk, offset), &mut *self);
        level.block.finish(attachment, |block| format::wrap(block, place, scratch, pending));
        let bytes_before = std::mem::replace(&mut level.bytes_before, self.bytes);
        let length = (self.pending.len() - start) as u32;
        Pointer { offset, length, bytes_before, bytes: self.bytes - bytes_before, ends_row }
    }
}
