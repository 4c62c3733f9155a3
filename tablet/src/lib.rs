//! One sorted map from row, column and timestamp to bytes: the storage engine of a tablet.
//!
//! A tablet is a stack of [`Layers`]: [`Memtable`]s over [`Sstable`]s. A write is checked by
//! [`WriteRules`] and becomes a [`Batch`] of entries in the top memtable. [`read_page`] merges the
//! layers, resolves tombstones and runs a filter. A [`Rewrite`] merges layers into one SSTable.
//! There is no network here, no log and no locking: `tabella-tablet-server` adds those.

mod batch;
mod coding;
mod cursor;
#[cfg(test)]
mod cursor_contract;
mod entry;
mod filter;
mod layers;
mod memtable;
mod merge;
mod page;
pub mod policy;
mod re2;
mod rewrite;
mod row_reader;
mod row_set;
mod scan;
mod shadows;
mod sstable;
mod versions;
mod write;

pub use batch::Batch;
pub use entry::Sequence;
pub use layers::Layers;
pub use memtable::Memtable;
pub use rewrite::Rewrite;
pub use scan::read_page;
pub use sstable::{BlockStore, Sstable, Written};
pub use versions::{is_forgotten, read_versions};
pub use write::{RowDraft, WriteRules};
