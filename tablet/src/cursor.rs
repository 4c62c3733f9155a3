//! The one way to read entries, from a memtable, an SSTable or a merge of them.

use tabella_proto::Result;

use crate::entry::{Entry, Key};
use crate::memtable::MemtableCursor;
use crate::sstable::SstableCursor;

/// A position among sorted entries. It starts on none, and after an error it must not be used.
///
/// A reverse scan needs no backward step. Only its rows descend, and their cells do not, so it
/// finds the previous row with `seek_before` and reads that forward.
pub(crate) trait Cursor: Send {
    /// The entry that the cursor is on.
    fn entry(&self) -> Option<Entry<'_>>;

    /// Moves to the first entry at or after `key`.
    fn seek(&mut self, key: Key<'_>) -> impl Future<Output = Result<()>> + Send;

    /// Moves to the last entry before `key`, or to the last of all. Only a seek may follow.
    fn seek_before(&mut self, key: Option<Key<'_>>) -> impl Future<Output = Result<()>> + Send;

    /// Moves to the next entry.
    fn next(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// Moves to the first entry of `row`, for a reader that wants no other row. Until the next
    /// seek the cursor may leave out later rows, which spares it a read.
    fn seek_row(&mut self, row: &[u8]) -> impl Future<Output = Result<()>> + Send {
        self.seek(Key::row_start(row))
    }

    /// Moves forward to the first entry at or after `key`, if it is not there yet.
    fn skip_to(&mut self, key: Key<'_>) -> impl Future<Output = Result<()>> + Send {
        async move {
            // The target is often the very next entry, and a step is cheaper than a seek.
            if self.is_before(key) {
                self.next().await?;
            }
            if self.is_before(key) {
                self.seek(key).await?;
            }
            Ok(())
        }
    }

    /// Whether the cursor is on an entry before `key`.
    fn is_before(&self, key: Key<'_>) -> bool {
        self.entry().is_some_and(|entry| entry.key < key)
    }
}

/// A cursor over one layer of a tablet. An enum, so that a step costs no allocation.
pub(crate) enum LayerCursor<'a> {
    Memtable(MemtableCursor<'a>),
    Sstable(SstableCursor<'a>),
}

macro_rules! either {
    ($layer:expr, $cursor:ident => $call:expr) => {
        match $layer {
            Self::Memtable($cursor) => $call,
            Self::Sstable($cursor) => $call,
        }
    };
}

impl Cursor for LayerCursor<'_> {
    #[inline]
    fn entry(&self) -> Option<Entry<'_>> {
        either!(self, cursor => cursor.entry())
    }

    async fn seek(&mut self, key: Key<'_>) -> Result<()> {
        either!(self, cursor => cursor.seek(key).await)
    }

    async fn seek_before(&mut self, key: Option<Key<'_>>) -> Result<()> {
        either!(self, cursor => cursor.seek_before(key).await)
    }

    async fn next(&mut self) -> Result<()> {
        either!(self, cursor => cursor.next().await)
    }

    async fn seek_row(&mut self, row: &[u8]) -> Result<()> {
        either!(self, cursor => cursor.seek_row(row).await)
    }

    async fn skip_to(&mut self, key: Key<'_>) -> Result<()> {
        either!(self, cursor => cursor.skip_to(key).await)
    }
}
