//! A tablet server's settings, and the thresholds that follow from them.

/// More than this in memtables would make recovery slow, whatever the memory budget.
const MAX_MEMTABLE_BYTES: u64 = 320 << 20;
const MAX_FLUSH_BYTES: u64 = 64 << 20;

/// The settings of a tablet server.
#[derive(Clone, Debug)]
pub struct Config {
    /// The `HOST:PORT` at which others reach it.
    pub address: String,
    /// The budget for memtables and the block cache together, in bytes.
    pub memory: u64,
    /// A tablet with more bytes than this, before compression, is split.
    pub tablet_size: u64,
    /// Tablets are flushed so that recovery has about this many log frames to fetch at most.
    pub log_frames: u64,
}

impl Config {
    /// Writers stop at this much in memtables, and flushes start at half of it.
    pub(crate) fn memtable_limit(&self) -> u64 {
        (self.memory / 2).min(MAX_MEMTABLE_BYTES)
    }

    /// A memtable of this size is flushed even if there is memory to spare.
    pub(crate) fn flush_bytes(&self) -> u64 {
        (self.tablet_size / 2).min(self.memtable_limit() / 2).min(MAX_FLUSH_BYTES)
    }

    /// Tablets are flushed so that recovery has about this much log to replay at most.
    pub(crate) fn log_bytes(&self) -> u64 {
        self.memtable_limit()
    }
}
