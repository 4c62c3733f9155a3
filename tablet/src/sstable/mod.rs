//! Immutable sorted files of entries, one to a chunk.
//!
//! An SSTable is a tree of three levels, each made of the same kind of [`block::Block`]:
//!
//! ```text
//! data data … section  data data … section  …  summary  footer
//! ```
//!
//! A section indexes the data blocks before it, and has the bloom filter of the rows that begin in
//! them. The summary indexes the sections. Only the summary stays in memory, so that indexes
//! compete for the cache like data, and memory does not grow with the data.

mod block;
mod bloom;
mod cache;
mod cursor;
mod format;
#[cfg(test)]
mod fuzz;
mod reader;
mod writer;

pub(crate) use bloom::hash as row_hash;
pub use cache::BlockStore;
pub(crate) use cursor::{Caching, SstableCursor};
pub use reader::Sstable;
pub(crate) use writer::SstableWriter;
pub use writer::Written;
