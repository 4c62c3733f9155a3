//! Immutable chunks and fenced append-only logs.
//!
//! This is the part of Tabella that GFS plays in Bigtable. A chunk holds one SSTable, and a log
//! holds the commits of one server incarnation. A [`FolderStore`] keeps them on a local disk, and
//! a [`BucketStore`] in an object store, usually behind a [`CachedStore`].

mod bucket;
mod cache;
mod error;
pub mod file_system;
mod folder;
mod frame;
mod store;

pub use bucket::BucketStore;
pub use cache::CachedStore;
pub use error::{Error, Result};
pub use folder::FolderStore;
pub use store::{ChunkId, ChunkStore, ChunkWriter, LogId, LogWriter, checksum};
