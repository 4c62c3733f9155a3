//! The chunk store, and one server's cache of parsed blocks in front of it.

use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tabella_chunkstore::{ChunkId, ChunkStore};

use super::block::Block;

const TYPICAL_BLOCK_BYTES: u64 = 8 << 10;
/// What the cache's own tables and the allocator add to each block.
const OVERHEAD_BYTES: u64 = 256;

/// Where SSTables are read from and written to. All tablets of a server share one.
pub struct BlockStore {
    pub(super) chunks: Arc<dyn ChunkStore>,
    /// By chunk and offset. Chunk names are never reused, so nothing here goes stale.
    pub(super) cache: Cache<(ChunkId, u64), Arc<Block>, ByMemory, SameEveryRun>,
}

/// Keys are not the user's to choose, and a simulation must evict alike on every run.
type SameEveryRun = foldhash::quality::FixedState;

impl BlockStore {
    /// Keeps up to `cache_bytes` of blocks in memory.
    pub fn new(chunks: Arc<dyn ChunkStore>, cache_bytes: u64) -> Arc<Self> {
        let blocks = (cache_bytes / TYPICAL_BLOCK_BYTES).max(1) as usize;
        let cache =
            Cache::with(blocks, cache_bytes, ByMemory, SameEveryRun::default(), Default::default());
        Arc::new(Self { chunks, cache })
    }

    /// Changes how much the cache may hold, evicting blocks if need be.
    pub fn set_cache_bytes(&self, cache_bytes: u64) {
        if self.cache.capacity() != cache_bytes {
            self.cache.set_capacity(cache_bytes);
        }
    }
}

#[derive(Clone)]
pub(super) struct ByMemory;

impl Weighter<(ChunkId, u64), Arc<Block>> for ByMemory {
    fn weight(&self, _: &(ChunkId, u64), block: &Arc<Block>) -> u64 {
        block.memory() as u64 + OVERHEAD_BYTES
    }
}
