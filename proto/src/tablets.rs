//! What a tablet server does for a client. Every call concerns one tablet.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use prost::Message;

use crate::data::{Mutation, ReadIterationStats, ReadModifyWriteRule, Row, RowFilter, RowMutation};
use crate::directory::Server;
use crate::transactions::{Grant, OracleRequest, StepRequest, VersionPage, VersionRequest};
use crate::{Error, Id, KeyRange, Result};

/// Reads and writes the tablets of one server, which validates keys, mutations and filters.
///
/// A server keeps nothing between calls. A scan is a series of [`TabletService::read`] calls, so
/// a slow reader pins no memory, and a scan goes on wherever the tablet has moved.
#[async_trait]
pub trait TabletService: Send + Sync + 'static {
    /// Reads one page of rows.
    async fn read(&self, request: &ReadRequest) -> Result<Page>;

    /// Writes rows, each atomically, in order. An `Err` holds for every row. Once a row has
    /// failed for a passing reason so do all later ones, so a retry keeps the order.
    async fn mutate(&self, request: &MutateRequest) -> Result<MutateReply>;

    /// Tests a row and writes it in one step. Returns whether the predicate yielded a cell.
    async fn check_and_mutate(&self, request: &CheckRequest) -> Result<bool>;

    /// Appends to and increments cells in one step. Returns the cells that it wrote.
    async fn read_modify_write(&self, request: &ModifyRequest) -> Result<Row>;

    /// Deletes the rows in the range.
    async fn drop_range(&self, request: &RangeRequest) -> Result<()>;

    /// Estimates the bytes in the range, those not yet flushed included.
    async fn measure(&self, request: &RangeRequest) -> Result<u64>;

    /// Rewrites the whole tablet, applying its GC rules. This can take minutes.
    async fn compact(&self, request: &RangeRequest) -> Result<()>;

    /// Reads every byte of the tablet's chunks from the store itself, and says what is wrong.
    async fn verify(&self, request: &RangeRequest) -> Result<Faults>;

    /// Reads one page of a versioned table's rows, as they were at some time.
    async fn read_versions(&self, request: &VersionRequest) -> Result<VersionPage>;

    /// Takes one step of a commit. This alone may concern several tablets.
    async fn step(&self, request: &StepRequest) -> Result<()>;

    /// Asks the oracle, whose tablet the server has.
    async fn consult(&self, request: &OracleRequest) -> Result<Grant>;
}

/// Reaches tablet servers.
pub trait Transport: Send + Sync + 'static {
    /// The service of `server`. A call that cannot have reached it fails as `Unavailable`, and
    /// one that may have as `UnknownOutcome`.
    fn connect(&self, server: &Server) -> Arc<dyn TabletService>;
}

/// Asks for a page of rows.
#[derive(Clone, PartialEq, Message)]
pub struct ReadRequest {
    /// The tablet.
    #[prost(message, required, tag = "1")]
    pub tablet: Id,
    /// Disjoint, not empty, within the tablet, and in the order in which they are read.
    #[prost(message, repeated, tag = "2")]
    pub ranges: Vec<KeyRange>,
    /// Which cells to return.
    #[prost(message, optional, tag = "3")]
    pub filter: Option<RowFilter>,
    /// Reads rows from the highest key down.
    #[prost(bool, tag = "4")]
    pub reversed: bool,
    /// The most rows to return, or 0 for no limit.
    #[prost(uint64, tag = "5")]
    pub limit: u64,
    /// The page ends with the row that takes it to this size. 0 asks for a full one.
    #[prost(uint32, tag = "6")]
    pub page_bytes: u32,
}

/// The size of a full page.
pub const PAGE_BYTES: u32 = 1 << 20;

impl ReadRequest {
    /// The size at which the page ends.
    pub fn page_size(&self) -> usize {
        (if self.page_bytes == 0 { PAGE_BYTES } else { self.page_bytes.min(PAGE_BYTES) }) as usize
    }
}

/// Whole rows, and where to go on from. A page may hold no row if a filter rejected all it saw.
#[derive(Clone, PartialEq, Message)]
pub struct Page {
    /// The rows, as an encoded `ReadRowsResponse` with one chunk for each cell.
    #[prost(bytes = "bytes", tag = "1")]
    pub chunks: Bytes,
    /// The last key examined, if the page filled up before the ranges or the limit ran out.
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub resume_after: Option<Bytes>,
    /// The rows and cells that were seen and returned.
    #[prost(message, required, tag = "3")]
    pub stats: ReadIterationStats,
}

/// Writes rows of one tablet.
#[derive(Clone, PartialEq, Message)]
pub struct MutateRequest {
    /// The tablet.
    #[prost(message, required, tag = "1")]
    pub tablet: Id,
    /// The rows. A key may repeat.
    #[prost(message, repeated, tag = "2")]
    pub rows: Vec<RowMutation>,
}

/// The outcome of a [`MutateRequest`].
#[derive(Clone, PartialEq, Message)]
pub struct MutateReply {
    /// The rows that failed, in order. All others are durable.
    #[prost(message, repeated, tag = "1")]
    pub failures: Vec<RowFailure>,
}

/// One row that failed.
#[derive(Clone, PartialEq, Message)]
pub struct RowFailure {
    /// Its position in the request.
    #[prost(uint32, tag = "1")]
    pub index: u32,
    /// Why it failed.
    #[prost(message, required, tag = "2")]
    pub error: Error,
}

/// A conditional write.
#[derive(Clone, PartialEq, Message)]
pub struct CheckRequest {
    /// The tablet.
    #[prost(message, required, tag = "1")]
    pub tablet: Id,
    /// The row.
    #[prost(bytes = "bytes", tag = "2")]
    pub row_key: Bytes,
    /// Holds if it yields a cell. Without one, the test is whether the row exists.
    #[prost(message, optional, tag = "3")]
    pub predicate: Option<RowFilter>,
    /// Applied if the predicate holds.
    #[prost(message, repeated, tag = "4")]
    pub if_true: Vec<Mutation>,
    /// Applied if it does not.
    #[prost(message, repeated, tag = "5")]
    pub if_false: Vec<Mutation>,
}

/// Appends and increments.
#[derive(Clone, PartialEq, Message)]
pub struct ModifyRequest {
    /// The tablet.
    #[prost(message, required, tag = "1")]
    pub tablet: Id,
    /// The row.
    #[prost(bytes = "bytes", tag = "2")]
    pub row_key: Bytes,
    /// Applied in order.
    #[prost(message, repeated, tag = "3")]
    pub rules: Vec<ReadModifyWriteRule>,
}

/// Names a part of a tablet.
#[derive(Clone, PartialEq, Message)]
pub struct RangeRequest {
    /// The tablet.
    #[prost(message, required, tag = "1")]
    pub tablet: Id,
    /// The part. Keys outside the tablet are ignored.
    #[prost(message, required, tag = "2")]
    pub range: KeyRange,
}

/// The reply to [`TabletService::measure`].
#[derive(Clone, PartialEq, Message)]
pub struct Size {
    /// Bytes before compression.
    #[prost(uint64, tag = "1")]
    pub bytes: u64,
}

/// The reply to [`TabletService::verify`].
#[derive(Clone, PartialEq, Message)]
pub struct Faults {
    /// One for each chunk that is damaged or missing, which it names.
    #[prost(string, repeated, tag = "1")]
    pub messages: Vec<String>,
}
