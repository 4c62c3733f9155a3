//! What any node knows from the catalog: tables, tablets and servers.

use async_trait::async_trait;
use bytes::Bytes;
use prost::Message;

use crate::schema::{SchemaChange, Table};
use crate::{Id, KeyRange, Result};

/// Finds tablets, and reads and changes schemas.
#[async_trait]
pub trait Directory: Send + Sync + 'static {
    /// Where a tablet is. The answer may be out of date, which its server then reports as
    /// `NotServing`. `NotFound` is never out of date. A tablet with no server is `Unavailable`.
    async fn locate(&self, request: &LocateRequest) -> Result<Location>;

    /// Whether an earlier answer is known to be out of date, if that can be told without asking.
    fn is_outdated(&self, _location: &Location) -> bool {
        false
    }

    /// Whether the server's session has ended, so that it will acknowledge nothing more.
    async fn has_departed(&self, server: &Server) -> Result<bool>;

    /// Applies a change, and returns once every server of the table follows it.
    /// The result is the new schema, or the last one of a deleted table.
    async fn change_schema(&self, change: &SchemaChange) -> Result<Table>;

    /// The current schema of the table with this full resource name.
    async fn get_table(&self, name: &str) -> Result<Table>;

    /// The full names of the tables of `projects/P/instances/I`, in order.
    async fn list_tables(&self, instance: &str) -> Result<Vec<String>>;

    /// The composite indexes that every database should have, as `tabella-datastore` encodes them.
    async fn indexes(&self) -> Result<Bytes>;

    /// Replaces them.
    async fn set_indexes(&self, definitions: Bytes) -> Result<()>;

    /// The master, the servers and every tablet.
    async fn status(&self) -> Result<ClusterStatus>;
}

/// Asks for the tablet that holds a key.
#[derive(Clone, PartialEq, Message)]
pub struct LocateRequest {
    /// The table's full resource name.
    #[prost(string, tag = "1")]
    pub table: String,
    /// The key. Empty means the table's start or, with `below`, its end.
    #[prost(bytes = "bytes", tag = "2")]
    pub key: Bytes,
    /// Asks instead for the tablet that holds the keys just below `key`, as a reverse scan does.
    #[prost(bool, tag = "3")]
    pub below: bool,
}

/// A tablet and its server.
#[derive(Clone, PartialEq, Message)]
pub struct Location {
    /// The table that has the name now.
    #[prost(message, required, tag = "1")]
    pub table: Id,
    /// The tablet. Its range never changes: a split makes two new tablets.
    #[prost(message, required, tag = "2")]
    pub tablet: Id,
    /// The tablet's keys.
    #[prost(message, required, tag = "3")]
    pub range: KeyRange,
    /// Its server.
    #[prost(message, required, tag = "4")]
    pub server: Server,
}

/// One incarnation of a node.
#[derive(Clone, PartialEq, Eq, Message)]
pub struct Server {
    /// Changes whenever the node starts a new session.
    #[prost(uint64, tag = "1")]
    pub incarnation: u64,
    /// `HOST:PORT`. In a [`Location`], empty means the node that answered, so that a node behind
    /// a port mapping needs no address of its own.
    #[prost(string, tag = "2")]
    pub address: String,
}

/// The reply to [`Directory::has_departed`].
#[derive(Clone, PartialEq, Message)]
pub struct Presence {
    /// Whether the session has ended.
    #[prost(bool, tag = "1")]
    pub departed: bool,
}

/// Names a table or an instance.
#[derive(Clone, PartialEq, Message)]
pub struct ResourceName {
    /// The full resource name.
    #[prost(string, tag = "1")]
    pub name: String,
}

/// The reply to [`Directory::list_tables`].
#[derive(Clone, PartialEq, Message)]
pub struct TableNames {
    /// Full resource names, in order.
    #[prost(string, repeated, tag = "1")]
    pub names: Vec<String>,
}

/// The cluster as the catalog shows it.
#[derive(Clone, PartialEq, Message)]
pub struct ClusterStatus {
    /// The leading master, if there is one.
    #[prost(message, optional, tag = "1")]
    pub master: Option<Server>,
    /// The live tablet servers.
    #[prost(message, repeated, tag = "2")]
    pub servers: Vec<Server>,
    /// By table name, then by key.
    #[prost(message, repeated, tag = "3")]
    pub tablets: Vec<TabletStatus>,
}

/// One tablet in a [`ClusterStatus`].
#[derive(Clone, PartialEq, Message)]
pub struct TabletStatus {
    /// Its table's full resource name.
    #[prost(string, tag = "1")]
    pub table: String,
    /// The tablet.
    #[prost(message, required, tag = "2")]
    pub tablet: Id,
    /// Its keys.
    #[prost(message, required, tag = "3")]
    pub range: KeyRange,
    /// Its server, unless it waits for one.
    #[prost(message, optional, tag = "4")]
    pub server: Option<Server>,
    /// Its flushed bytes, before compression. Only its server knows what is still in memory.
    #[prost(uint64, tag = "5")]
    pub bytes: u64,
    /// Rows read and written lately, if it is among its server's busiest.
    #[prost(uint64, tag = "6")]
    pub rows_per_second: u64,
}
