//! The contract of a lock service.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

/// The most conditions, and the most changes, in one transaction. etcd's default is the limit.
pub const MAX_CHANGES: usize = 128;
/// The most bytes of paths and contents in one transaction, safely below etcd's 1.5 MiB.
pub const MAX_WRITE_BYTES: usize = 1_400_000;

/// Counts the writes to a lock service. It rises with each one, and starts above 0.
pub type Revision = u64;

/// The result of a call to a lock service.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, sorted by what the caller should do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// No answer came. A write may have been applied, or may yet be.
    #[error("the lock service is unreachable: {0}")]
    Unreachable(String),
    /// The session has ended, and its files are gone. A write was not applied.
    #[error("the session with the lock service has ended")]
    SessionEnded,
    /// The watch asked for history that is no longer kept: list the files again.
    #[error("the lock service no longer has the history that a watch needs")]
    Compacted,
    /// The request was not applied, and would fail again, because it is too large.
    #[error("the lock service refused: {0}")]
    Refused(String),
    /// The service's own storage has failed. A write may show up after a restart.
    #[error("the catalog's storage has failed: {0}")]
    Failed(String),
}

/// A lease. Files bound to it vanish, at one revision, when it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub i64);

/// A small file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    /// Its name.
    pub path: String,
    /// Its bytes.
    pub contents: Bytes,
    /// The revision that last wrote it.
    pub version: Revision,
    /// The session that it vanishes with, if any.
    pub session: Option<SessionId>,
}

/// The files under a prefix, all at one revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// The service's revision when it answered.
    pub revision: Revision,
    /// In order of path.
    pub files: Vec<File>,
}

/// Holds while a file has this version. For a lock's file, this is Chubby's sequencer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// The file.
    pub path: String,
    /// Its version, or 0 if it must not exist.
    pub version: Revision,
}

/// A change to one file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Change {
    /// Creates or replaces a file. If `session` has ended, the whole transaction fails.
    Put { path: String, contents: Bytes, session: Option<SessionId> },
    /// Removes a file, if it exists.
    Delete { path: String },
}

/// Changes that happen together, and only if every condition holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transaction {
    /// What must hold.
    pub conditions: Vec<Condition>,
    /// What to change. No path appears twice.
    pub changes: Vec<Change>,
}

impl Transaction {
    /// Refuses a transaction that is over a limit.
    pub(crate) fn check_size(&self) -> Result<()> {
        let size = |change: &Change| match change {
            Change::Put { path, contents, .. } => path.len() + contents.len(),
            Change::Delete { path } => path.len(),
        };
        let bytes: usize = self.changes.iter().map(size).sum();
        if self.changes.len().max(self.conditions.len()) > MAX_CHANGES || bytes > MAX_WRITE_BYTES {
            let limits = format!("{MAX_CHANGES} changes and {MAX_WRITE_BYTES} bytes");
            return Err(Error::Refused(format!("one write is limited to {limits}")));
        }
        Ok(())
    }
}

/// What happened to one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// It was created or replaced.
    Written(File),
    /// The file with this path was removed.
    Deleted(String),
}

impl Event {
    /// The file's path.
    pub fn path(&self) -> &str {
        match self {
            Self::Written(file) => &file.path,
            Self::Deleted(path) => path,
        }
    }
}

/// The events of one or more whole revisions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Update {
    /// The last of those revisions.
    pub revision: Revision,
    /// In order, and never empty.
    pub events: Vec<Event>,
}

/// A small, strongly consistent file store with leases. Every call is linearizable, and ends in
/// bounded time.
#[async_trait]
pub trait LockService: Send + Sync + 'static {
    /// Starts a session that lasts at least `ttl` from this call, and from each keep-alive.
    async fn open_session(&self, ttl: Duration) -> Result<SessionId>;

    /// Renews a session.
    async fn keep_alive(&self, session: SessionId) -> Result<()>;

    /// Ends a session now. Ending it twice succeeds.
    async fn close_session(&self, session: SessionId) -> Result<()>;

    /// One file.
    async fn read(&self, path: &str) -> Result<Option<File>>;

    /// The files whose paths begin with `prefix`.
    async fn list(&self, prefix: &str) -> Result<Listing>;

    /// Applies a transaction and returns its revision, or `None` if a condition did not hold.
    async fn write(&self, transaction: &Transaction) -> Result<Option<Revision>>;

    /// Every change under `prefix` after revision `after`, once and in order. The stream ends
    /// with an error; watching again from the last update loses nothing.
    fn watch(&self, prefix: &str, after: Revision) -> BoxStream<'static, Result<Update>>;

    /// Lets the service forget its history below `revision`.
    async fn compact_history(&self, revision: Revision) -> Result<()>;
}
