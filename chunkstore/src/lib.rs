//! Immutable chunks and fenced append-only logs.
//!
//! This is the part of Tabella that GFS plays in Bigtable. A chunk holds one SSTable, and a log
//! holds the commits of one server incarnation.

mod error;
mod store;

pub use error::{Error, Result};
pub use store::{ChunkId, ChunkStore, ChunkWriter, LogId, LogWriter, checksum};
