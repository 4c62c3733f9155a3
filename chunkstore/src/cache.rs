//! A bounded, checksummed copy on a local disk of the chunk bytes that were last read or written.
//!
//! The cache is one file used as a ring, so the oldest bytes go first. Its index is in memory, and
//! it starts empty. Whatever is wrong with the file only makes a miss.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use parking_lot::Mutex;

use crate::file_system::{self, File, FileSystem};
use crate::{ChunkId, ChunkStore, ChunkWriter, Error, LogId, LogWriter, Result, checksum};

const FILE: &str = "cache";
/// Bytes are stored and checked in pieces, so a hit reads little more than it needs.
const PIECE_BYTES: usize = 32 << 10;
/// A piece takes up at least this much of the ring, which bounds the size of the index.
const LEAST_PIECE_BYTES: u64 = 4 << 10;
/// Longer reads belong to a compaction or a long scan, and would push hot bytes out.
const MAX_CACHED_READ_BYTES: usize = 128 << 10;

/// Another store, with a cache of its chunks in front.
pub struct CachedStore {
    store: Arc<dyn ChunkStore>,
    ring: Arc<Ring>,
}

impl CachedStore {
    /// Caches up to `capacity` bytes of `store`'s chunks in `files`.
    pub fn new(
        store: Arc<dyn ChunkStore>,
        files: Arc<dyn FileSystem>,
        capacity: u64,
    ) -> Result<Self> {
        let file = files.create(FILE).map_err(|error| Error::failed(FILE, error))?;
        let capacity = capacity.max(PIECE_BYTES as u64);
        Ok(Self { store, ring: Arc::new(Ring { files, file, capacity, index: Mutex::default() }) })
    }
}

struct Ring {
    files: Arc<dyn FileSystem>,
    file: Arc<dyn File>,
    capacity: u64,
    index: Mutex<Index>,
}

/// A chunk, and an offset in it.
type Address = (ChunkId, u64);

#[derive(Default)]
struct Index {
    pieces: BTreeMap<Address, Piece>,
    oldest_first: VecDeque<(Address, u64)>,
    /// Where the next piece goes. Positions keep rising, and wrap only in the file.
    head: u64,
}

#[derive(Clone, Copy)]
struct Piece {
    position: u64,
    length: u64,
    checksum: u32,
}

impl Ring {
    async fn read(&self, chunk: ChunkId, range: Range<u64>) -> Option<Bytes> {
        let mut bytes = Vec::new();
        for (start, piece) in self.find(chunk, &range)? {
            let offset = piece.position % self.capacity;
            let (file, extent) = (self.file.clone(), offset..offset + piece.length);
            let stored = match file.read_at_once(extent.clone()) {
                Some(stored) => stored,
                None => file_system::run(&*self.files, move || file.read(extent)).await.ok()?,
            };
            let is_current = piece.position + self.capacity >= self.index.lock().head;
            (is_current && checksum(&stored) == piece.checksum).then_some(())?;
            let from = range.start + bytes.len() as u64 - start;
            bytes.extend_from_slice(
                &stored[from as usize..piece.length.min(range.end - start) as usize],
            );
        }
        Some(bytes.into())
    }

    /// The pieces that cover `range` from its start, each with its offset in the chunk.
    fn find(&self, chunk: ChunkId, range: &Range<u64>) -> Option<Vec<(u64, Piece)>> {
        let index = self.index.lock();
        let (mut covered, mut pieces) = (range.start, Vec::new());
        while covered < range.end {
            let (&(_, start), &piece) =
                index.pieces.range((chunk, 0)..=(chunk, covered)).next_back()?;
            covered = Some(start + piece.length).filter(|end| *end > covered)?;
            pieces.push((start, piece));
        }
        Some(pieces)
    }

    async fn write(self: &Arc<Self>, (chunk, start): Address, bytes: Bytes) {
        let ring = self.clone();
        let write = move || {
            for (offset, piece) in (start..).step_by(PIECE_BYTES).zip(bytes.chunks(PIECE_BYTES)) {
                let position = ring.allot((chunk, offset), piece);
                // Until the bytes are there, and for good if this fails, the checksum is wrong.
                let _ = ring.file.write(position % ring.capacity, piece);
            }
        };
        file_system::run(&*self.files, write).await;
    }

    fn allot(&self, address: Address, bytes: &[u8]) -> u64 {
        let (length, checksum) = (bytes.len() as u64, checksum(bytes));
        let Index { pieces, oldest_first, head } = &mut *self.index.lock();
        if *head % self.capacity + length > self.capacity {
            *head = head.next_multiple_of(self.capacity);
        }
        let position = *head;
        *head += length.max(LEAST_PIECE_BYTES);
        while let Some((old, at)) = oldest_first.pop_front_if(|(_, at)| *at + self.capacity < *head)
        {
            if pieces.get(&old).is_some_and(|piece| piece.position == at) {
                pieces.remove(&old);
            }
        }
        pieces.insert(address, Piece { position, length, checksum });
        oldest_first.push_back((address, position));
        position
    }
}

#[async_trait]
impl ChunkStore for CachedStore {
    fn uncached(&self) -> Option<Arc<dyn ChunkStore>> {
        Some(self.store.clone())
    }

    async fn create_chunk(&self, chunk: ChunkId) -> Result<Box<dyn ChunkWriter>> {
        let writer = self.store.create_chunk(chunk).await?;
        Ok(Box::new(WriteThrough { writer, ring: self.ring.clone(), next: (chunk, 0) }))
    }

    async fn read_chunk(&self, chunk: ChunkId, range: Range<u64>) -> Result<Bytes> {
        if let Some(bytes) = self.ring.read(chunk, range.clone()).await {
            return Ok(bytes);
        }
        let bytes = self.store.read_chunk(chunk, range.clone()).await?;
        if bytes.len() <= MAX_CACHED_READ_BYTES {
            self.ring.write((chunk, range.start), bytes.clone()).await;
        }
        Ok(bytes)
    }

    async fn list_chunks(&self) -> Result<Vec<ChunkId>> {
        self.store.list_chunks().await
    }

    async fn delete_chunk(&self, chunk: ChunkId) -> Result<()> {
        self.store.delete_chunk(chunk).await
    }

    async fn create_log(&self, log: LogId) -> Result<Box<dyn LogWriter>> {
        self.store.create_log(log).await
    }

    async fn seal_log(&self, log: LogId, from: u64) -> Result<u64> {
        self.store.seal_log(log, from).await
    }

    fn read_log(&self, log: LogId, frames: Range<u64>) -> BoxStream<'_, Result<Bytes>> {
        self.store.read_log(log, frames)
    }

    async fn list_logs(&self) -> Result<Vec<LogId>> {
        self.store.list_logs().await
    }

    async fn trim_log(&self, log: LogId, keep_from: u64) -> Result<()> {
        self.store.trim_log(log, keep_from).await
    }

    async fn read_label(&self) -> Result<Option<Bytes>> {
        self.store.read_label().await
    }

    async fn create_label(&self, label: Bytes) -> Result<Bytes> {
        self.store.create_label(label).await
    }

    async fn replace_label(&self, label: Bytes) -> Result<()> {
        self.store.replace_label(label).await
    }
}

/// What a flush has just written is likely to be read soon, by requests and by compaction.
struct WriteThrough {
    writer: Box<dyn ChunkWriter>,
    ring: Arc<Ring>,
    next: Address,
}

#[async_trait]
impl ChunkWriter for WriteThrough {
    async fn append(&mut self, bytes: Bytes) -> Result<()> {
        self.ring.write(self.next, bytes.clone()).await;
        self.next.1 += bytes.len() as u64;
        self.writer.append(bytes).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        self.writer.finish().await
    }
}
