//! The files of the catalog, and who may write each.

use bytes::Bytes;
use prost::Message;
use tabella_proto::directory::Server;
use tabella_proto::schema::{SchemaChange, Table};
use tabella_proto::{Error, Id, KeyRange};

use super::Record;

/// Ties the catalog to one chunk store. Any node creates it, and the master updates it.
#[derive(Clone, PartialEq, Message)]
pub struct ClusterRecord {
    /// Random, and also in the store's label.
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    /// Whether the store's label has been written.
    #[prost(bool, tag = "2")]
    pub ready: bool,
    /// Raised, here and then in the store's label, before anything is deleted from the store.
    #[prost(uint64, tag = "3")]
    pub generation: u64,
}

/// The master's lock, bound to its session. Its version is the master's sequencer.
#[derive(Clone, PartialEq, Message)]
pub struct MasterRecord {
    /// Who holds it.
    #[prost(message, required, tag = "1")]
    pub server: Server,
}

/// A live tablet server, bound to its session and written by it alone.
#[derive(Clone, PartialEq, Message)]
pub struct ServerRecord {
    /// Who it is.
    #[prost(message, required, tag = "1")]
    pub server: Server,
    /// It is shutting down, and takes no more tablets.
    #[prost(bool, tag = "2")]
    pub draining: bool,
    /// It follows every schema change up to this revision.
    #[prost(uint64, tag = "3")]
    pub schema_revision: u64,
    /// Its chunks with this counter or a higher one may yet enter the catalog.
    #[prost(uint64, tag = "4")]
    pub unfinished_from: u64,
    /// Its busiest tablets.
    #[prost(message, repeated, tag = "5")]
    pub loads: Vec<TabletLoad>,
}

/// How busy a tablet is.
#[derive(Clone, PartialEq, Message)]
pub struct TabletLoad {
    /// The tablet.
    #[prost(message, required, tag = "1")]
    pub tablet: Id,
    /// Rows read and written in a second, lately.
    #[prost(uint64, tag = "2")]
    pub rows_per_second: u64,
}

/// A commit log. Its server writes this, and the master removes it once no tablet needs the log.
#[derive(Clone, PartialEq, Message)]
pub struct LogRecord {
    /// The incarnation that writes the log.
    #[prost(uint64, tag = "1")]
    pub log: u64,
    /// Every write in an earlier frame is in an SSTable that the catalog lists.
    #[prost(uint64, tag = "2")]
    pub replay_from: u64,
}

/// A tablet. Only its owner writes this while the owner lives; otherwise only the master does.
#[derive(Clone, PartialEq, Message)]
pub struct TabletRecord {
    /// The tablet.
    #[prost(message, required, tag = "1")]
    pub id: Id,
    /// Its table. If no table has this id, the tablet is waiting to be removed.
    #[prost(message, required, tag = "2")]
    pub table: Id,
    /// Its keys, which never change.
    #[prost(message, required, tag = "3")]
    pub range: KeyRange,
    /// The incarnation that should serve it, or 0.
    #[prost(uint64, tag = "4")]
    pub owner: u64,
    /// The log that may hold writes newer than the SSTables, if any.
    #[prost(uint64, optional, tag = "5")]
    pub log: Option<u64>,
    /// The SSTables hold every write up to this sequence number.
    #[prost(uint64, tag = "6")]
    pub flushed_sequence: u64,
    /// Newest first.
    #[prost(message, repeated, tag = "7")]
    pub sstables: Vec<SstableRef>,
    /// Chunks that compaction has replaced, but that a read under way may still need.
    #[prost(message, repeated, tag = "8")]
    pub retired: Vec<Id>,
    /// When compaction last rewrote the whole tablet, in microseconds since the Unix epoch.
    /// 0 asks for it to happen again.
    #[prost(int64, tag = "9")]
    pub compacted_at: i64,
    /// A checksum of the GC rules and dropped families that it applied then.
    #[prost(fixed32, tag = "10")]
    pub compacted_rules: u32,
}

impl TabletRecord {
    /// Its flushed bytes, before compression.
    pub fn bytes(&self) -> u64 {
        self.sstables.iter().map(|sstable| sstable.bytes).sum()
    }

    /// The chunks that must not be deleted.
    pub fn chunks(&self) -> impl Iterator<Item = Id> {
        self.sstables.iter().map(|sstable| sstable.chunk).chain(self.retired.iter().copied())
    }
}

/// One tablet's use of an SSTable.
#[derive(Clone, PartialEq, Message)]
pub struct SstableRef {
    /// The chunk that holds it.
    #[prost(message, required, tag = "1")]
    pub chunk: Id,
    /// The length of that chunk.
    #[prost(uint64, tag = "2")]
    pub length: u64,
    /// Its bytes within the tablet's range, before compression.
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    /// It dates from before a split, and holds rows of other tablets too.
    #[prost(bool, tag = "4")]
    pub shared: bool,
}

/// The master's wish that a tablet's owner hand it over. The owner removes it when it does.
#[derive(Clone, PartialEq, Message)]
pub struct MoveRecord {
    /// The tablet.
    #[prost(message, required, tag = "1")]
    pub tablet: Id,
    /// Its next owner.
    #[prost(uint64, tag = "2")]
    pub to: u64,
}

/// A schema change on its way to the master and back, bound to the session of the node that asks.
/// The master writes the answer in the same transaction as the change.
#[derive(Clone, PartialEq, Message)]
pub struct RequestRecord {
    /// The request.
    #[prost(message, required, tag = "1")]
    pub id: Id,
    /// What is asked, until it is answered.
    #[prost(message, optional, tag = "2")]
    pub change: Option<SchemaChange>,
    /// The answer, if the change was applied.
    #[prost(message, optional, tag = "3")]
    pub table: Option<Table>,
    /// The answer, if it was not.
    #[prost(message, optional, tag = "4")]
    pub error: Option<Error>,
}

/// The composite indexes that every database should have. A node that is given some writes this.
#[derive(Clone, PartialEq, Message)]
pub struct IndexRecord {
    /// As `tabella-datastore` encodes them.
    #[prost(bytes = "bytes", tag = "1")]
    pub definitions: Bytes,
}

macro_rules! records {
    ($($record:ty: $folder:literal, $key:ty = |$it:pat_param| $key_of:expr;)*) => {$(
        impl Record for $record {
            const FOLDER: &str = $folder;
            type Key = $key;

            fn key(&self) -> $key {
                let $it = self;
                $key_of
            }
        }
    )*};
}

records! {
    ClusterRecord: "cluster", String = |_| String::new();
    MasterRecord: "master", String = |_| String::new();
    IndexRecord: "indexes", String = |_| String::new();
    ServerRecord: "servers", u64 = |it| it.server.incarnation;
    LogRecord: "logs", u64 = |it| it.log;
    Table: "tables", String = |it| it.name.clone();
    TabletRecord: "tablets", Id = |it| it.id;
    MoveRecord: "moves", Id = |it| it.tablet;
    RequestRecord: "requests", Id = |it| it.id;
}
