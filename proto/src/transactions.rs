//! The byte-level steps of snapshots and multi-row commits, in tables that are `versioned`.
//!
//! Every time here comes from the oracle: it is in microseconds, and no two are the same. So the
//! time at which a try at a commit began also names that try.

use bytes::Bytes;
use prost::{Enumeration, Message};

use crate::{Id, KeyRange};

/// The table whose one tablet makes its server the oracle.
pub const ORACLE_TABLE: &str = "system/oracle";
/// The one family of a versioned table.
pub const FAMILY: &str = "d";
/// How far back a snapshot may lie, in microseconds.
pub const HISTORY_MICROS: i64 = 3_600 * 1_000_000;
/// A commit that holds its locks for longer may be taken for dead, in microseconds.
pub const LOCK_MICROS: i64 = 5_000_000;

/// A row's value from some time on.
#[derive(Clone, PartialEq, Message)]
pub struct Version {
    /// The row.
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    /// Empty if the row was deleted.
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
    /// When it was committed. A write has 0.
    #[prost(int64, tag = "3")]
    pub time: i64,
}

/// Asks for a page of rows as they were at some time.
#[derive(Clone, PartialEq, Message)]
pub struct VersionRequest {
    /// The tablet.
    #[prost(message, required, tag = "1")]
    pub tablet: Id,
    /// Disjoint, ascending, and within the tablet.
    #[prost(message, repeated, tag = "2")]
    pub ranges: Vec<KeyRange>,
    /// The time.
    #[prost(int64, tag = "3")]
    pub at: i64,
    /// The most rows to return. With 0 it returns none, and only looks for changes.
    #[prost(uint32, tag = "4")]
    pub limit: u32,
    /// A commit that is validating its reads. It ignores its own locks, and waits for no other's.
    #[prost(int64, optional, tag = "5")]
    pub committer: Option<i64>,
}

/// The reply to a [`VersionRequest`].
#[derive(Clone, PartialEq, Message)]
pub struct VersionPage {
    /// The rows that exist, and the deletion of any that was asked for by its key.
    #[prost(message, repeated, tag = "1")]
    pub rows: Vec<Version>,
    /// The last key examined, if the page filled up.
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub resume_after: Option<Bytes>,
    /// The last time, up to the one asked for, at which an examined row changed.
    #[prost(int64, tag = "3")]
    pub newest: i64,
    /// The locks of commits that may yet change the page, each with its commit as its time.
    /// If there are any, the rest is void. A lock in memory has an empty key.
    #[prost(message, repeated, tag = "4")]
    pub locks: Vec<Version>,
    /// The server's clock, by which to tell a lock's age.
    #[prost(int64, tag = "5")]
    pub now: i64,
}

/// One step of a commit, on one server.
#[derive(Clone, PartialEq, Message)]
pub struct StepRequest {
    /// What to do.
    #[prost(enumeration = "Step", tag = "1")]
    pub step: i32,
    /// The try at a commit.
    #[prost(int64, tag = "2")]
    pub commit: i64,
    /// The time of the commit, or 0 to undo it.
    #[prost(int64, tag = "3")]
    pub time: i64,
    /// The rows, except for [`Step::Apply`].
    #[prost(message, repeated, tag = "4")]
    pub parts: Vec<Part>,
}

/// The writes of a commit to one tablet.
#[derive(Clone, PartialEq, Message)]
pub struct Part {
    /// The tablet.
    #[prost(message, required, tag = "1")]
    pub tablet: Id,
    /// In order of key.
    #[prost(message, repeated, tag = "2")]
    pub writes: Vec<Version>,
}

/// What a [`StepRequest`] does. All but `Apply` may be repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Step {
    /// Locks the rows in memory, and keeps their values there.
    Mark = 0,
    /// Writes what was marked, as one log record, or drops it.
    Apply = 1,
    /// Stores a lock, with the new value, in each row.
    Prewrite = 2,
    /// Turns the locks that are still there into versions, or removes them.
    Finish = 3,
}

/// Asks the oracle for times, once a transaction's turn at some rows has come.
#[derive(Clone, PartialEq, Message)]
pub struct OracleRequest {
    /// The oracle's tablet.
    #[prost(message, required, tag = "1")]
    pub tablet: Id,
    /// How many consecutive times to set aside, besides the first.
    #[prost(uint32, tag = "2")]
    pub more: u32,
    /// They must lie above this one, as after a restore.
    #[prost(int64, tag = "3")]
    pub above: i64,
    /// The transaction. 0 stands for a new one.
    #[prost(int64, tag = "4")]
    pub transaction: i64,
    /// When its first attempt began. 0 stands for now.
    #[prost(int64, tag = "5")]
    pub born: i64,
    /// What it wants with the rows.
    #[prost(enumeration = "Intent", tag = "6")]
    pub intent: i32,
    /// Hashes of the rows.
    #[prost(fixed64, repeated, tag = "7")]
    pub rows: Vec<u64>,
}

/// Why a transaction claims rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Intent {
    /// It only wants a time.
    None = 0,
    /// To read them, beside other readers.
    Read = 1,
    /// To read them alone, since it is likely to write them.
    Update = 2,
    /// To write them now.
    Commit = 3,
    /// It has ended, and gives up all of its claims.
    Release = 4,
}

/// The reply to an [`OracleRequest`].
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Grant {
    /// Above every time that was given out before the request was sent.
    #[prost(int64, tag = "1")]
    pub time: i64,
    /// The transaction that holds the claims.
    #[prost(int64, tag = "2")]
    pub transaction: i64,
}
