//! The contract of a chunk store.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

use crate::Result;

/// Names a chunk: the server incarnation that wrote it, and that one's counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChunkId {
    /// The writer.
    pub incarnation: u64,
    /// Never reused by that writer.
    pub counter: u64,
}

/// Shows the chunk's path within its store.
impl fmt::Display for ChunkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "chunks/{}-{}", self.incarnation, self.counter)
    }
}

impl ChunkId {
    /// The chunk that a file or object in `chunks/` holds, unless it is not one of ours.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        let (incarnation, counter) = name.split_once('-')?;
        Some(Self { incarnation: incarnation.parse().ok()?, counter: counter.parse().ok()? })
    }
}

/// Names a log: the server incarnation that writes it.
pub type LogId = u64;

/// The checksum of every stored format: CRC-32C.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// Durable storage that every server of a cluster can reach.
///
/// Any future here may be dropped before it ends. Deleting what is not there succeeds.
#[async_trait]
pub trait ChunkStore: Send + Sync + 'static {
    /// The store behind this one, if this one is a cache.
    fn uncached(&self) -> Option<Arc<dyn ChunkStore>> {
        None
    }

    /// Starts a chunk. Its reader checks its contents, which the store does not look at.
    async fn create_chunk(&self, chunk: ChunkId) -> Result<Box<dyn ChunkWriter>>;

    /// Exactly these bytes of a finished chunk. A missing or shorter chunk is `Damaged`.
    async fn read_chunk(&self, chunk: ChunkId, range: Range<u64>) -> Result<Bytes>;

    /// Every finished chunk, and every unfinished one that takes up room.
    async fn list_chunks(&self) -> Result<Vec<ChunkId>>;

    /// Deletes a chunk.
    async fn delete_chunk(&self, chunk: ChunkId) -> Result<()>;

    /// Starts a log. Its frames are numbered from 0.
    async fn create_log(&self, log: LogId) -> Result<Box<dyn LogWriter>>;

    /// Fences the log's writer, and returns the number of the first frame that it never wrote.
    ///
    /// Frames below `from` are known to have been written, and may be trimmed. Once this returns,
    /// every acknowledged frame is below the result and durable, and no other can be added.
    /// Sealing again gives the same result. A torn final frame is dropped with a warning; a bad
    /// or missing frame with a valid successor is `Damaged`, here or in [`Self::read_log`].
    async fn seal_log(&self, log: LogId, from: u64) -> Result<u64>;

    /// The payloads of these frames of a sealed log, checked and in order, in bounded memory.
    fn read_log(&self, log: LogId, frames: Range<u64>) -> BoxStream<'_, Result<Bytes>>;

    /// The logs that still have frames.
    async fn list_logs(&self) -> Result<Vec<LogId>>;

    /// Lets go of the frames below `keep_from`, which no one will read again. `u64::MAX` lets go
    /// of a dead writer's whole log. A seal is never deleted.
    async fn trim_log(&self, log: LogId, keep_from: u64) -> Result<()>;

    /// The store's label: a few bytes that tie it to one catalog.
    async fn read_label(&self) -> Result<Option<Bytes>>;

    /// Writes the label unless there is one, and returns the one that the store has now.
    async fn create_label(&self, label: Bytes) -> Result<Bytes>;

    /// Replaces the label, atomically and durably.
    async fn replace_label(&self, label: Bytes) -> Result<()>;
}

/// Writes one chunk. After any error the chunk is abandoned.
#[async_trait]
pub trait ChunkWriter: Send {
    /// Adds bytes to the end.
    async fn append(&mut self, bytes: Bytes) -> Result<()>;

    /// Makes the chunk durable and readable.
    async fn finish(self: Box<Self>) -> Result<()>;
}

/// Writes one log.
#[async_trait]
pub trait LogWriter: Send {
    /// Writes the next frame, whose payload is these parts joined and is not empty. It is durable,
    /// whole, once this returns. After `Unreachable`, the only valid call is the same one again.
    async fn append(&mut self, payload: &[Bytes]) -> Result<()>;
}
