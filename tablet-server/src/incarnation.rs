//! What one session of a tablet server owns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};
use tabella_chunkstore::{ChunkId, ChunkStore};
use tabella_host::Host;
use tabella_lockservice::catalog::{Catalog, Edit, SstableRef, TabletRecord, Versioned};
use tabella_lockservice::{Revision, Session};
use tabella_proto::schema::Table;
use tabella_proto::{Error, ErrorKind, Id, KeyRange, Result};
use tabella_tablet::{BlockStore, Layers, Sequence, Sstable};
use tokio::sync::{Mutex as AsyncMutex, Notify};

use crate::Config;
use crate::admission::Admission;
use crate::commit_log::{CommitLog, Position};
use crate::tablet::{Tablet, not_serving};
use crate::transactions::Marks;

/// What outlasts an incarnation.
#[derive(Clone)]
pub(crate) struct Surroundings {
    pub config: Config,
    pub host: Arc<dyn Host>,
    pub catalog: Arc<Catalog>,
    pub store: Arc<dyn ChunkStore>,
    pub blocks: Arc<BlockStore>,
}

/// The state of a tablet that is assigned here.
pub(crate) enum Slot {
    Opening,
    Serving(Arc<Tablet>),
    /// It could not be opened. Requests get this error until a later try succeeds.
    Broken(Error),
}

pub(crate) struct Incarnation {
    pub around: Surroundings,
    pub session: Arc<Session>,
    pub log: CommitLog,
    pub slots: RwLock<BTreeMap<Id, Slot>>,
    pub memtable_memory: Arc<AtomicU64>,
    pub admission: Admission,
    pub marks: Marks,
    /// These wake a loop before its next tick.
    pub upkeep_wanted: Notify,
    pub report_wanted: Notify,
    /// Logs are replayed one at a time, which bounds the memory that recovery takes.
    pub replaying: AsyncMutex<()>,
    pub draining: AtomicBool,
    /// The counters of the chunks that are being written, or whose commit is under way.
    unfinished: Mutex<BTreeSet<u64>>,
}

impl Incarnation {
    pub(crate) fn new(around: Surroundings, session: Arc<Session>) -> Self {
        Self {
            around,
            session,
            log: CommitLog::default(),
            slots: RwLock::default(),
            memtable_memory: Arc::default(),
            admission: Admission::default(),
            marks: Marks::default(),
            upkeep_wanted: Notify::new(),
            report_wanted: Notify::new(),
            replaying: AsyncMutex::new(()),
            draining: AtomicBool::new(false),
            unfinished: Mutex::default(),
        }
    }

    pub(crate) fn number(&self) -> u64 {
        self.session.incarnation()
    }

    pub(crate) fn tablet(&self, id: Id) -> Result<Arc<Tablet>> {
        match self.slots.read().get(&id) {
            Some(Slot::Serving(tablet)) => Ok(tablet.clone()),
            Some(Slot::Broken(error)) => Err(error.clone()),
            Some(Slot::Opening) | None => Err(not_serving(id)),
        }
    }

    pub(crate) fn tablets(&self) -> Vec<Arc<Tablet>> {
        let serving = |slot: &Slot| match slot {
            Slot::Serving(tablet) => Some(tablet.clone()),
            Slot::Opening | Slot::Broken(_) => None,
        };
        self.slots.read().values().filter_map(serving).collect()
    }

    /// The newest schema that this node has heard of. A deleted table's tablets serve nothing.
    pub(crate) fn schema(&self, tablet: &Tablet) -> Result<Arc<Versioned<Table>>> {
        let view = self.around.catalog.view();
        view.table_by_id(tablet.table).cloned().ok_or_else(|| not_serving(tablet.id))
    }

    /// Fails unless no other server can have taken over, so that what was read before is current.
    pub(crate) fn check_session(&self) -> Result<()> {
        let doubt = "The server has lost touch with the lock service";
        if self.session.is_live() { Ok(()) } else { Err(ErrorKind::Unavailable.because(doubt)) }
    }

    /// Once the session has ended, the chunks that a request was reading may be collected.
    /// That is no damage, and must not be reported as such.
    pub(crate) fn explain(&self, error: Error) -> Error {
        self.check_session().err().unwrap_or(error)
    }

    /// Runs `read`, which is about `ranges`, on the tablet as it is now.
    pub(crate) async fn read_with<T>(
        &self,
        tablet: &Tablet,
        ranges: &[KeyRange],
        read: impl AsyncFnOnce(&Layers, Sequence) -> Result<T>,
    ) -> Result<T> {
        if !ranges.iter().all(|range| tablet.range.covers(range)) {
            return Err(Error::invalid(format!("A range is outside tablet {}", tablet.id)));
        }
        let _pass = tablet.begin_read()?;
        let (layers, visible) = tablet.snapshot();
        self.check_session()?;
        read(&layers, visible).await.map_err(|error| self.explain(error))
    }

    /// Whether a job's error needs no attention: it will pass, or comes of a lost session.
    pub(crate) fn is_passing(&self, error: &Error) -> bool {
        error.is_passing() || !self.session.is_live()
    }

    /// Where recovery would have to start: no write before it is only in the log.
    pub(crate) fn replay_point(&self) -> Position {
        // Taken first, since a write that the search misses is later than this.
        let durable = self.log.durable();
        self.tablets().iter().filter_map(|tablet| tablet.staging().oldest()).fold(durable, Ord::min)
    }

    /// Names a chunk, which the master leaves alone until the name is dropped.
    pub(crate) fn new_chunk(&self) -> NewChunk<'_> {
        let mut unfinished = self.unfinished.lock();
        let id = self.session.new_id();
        unfinished.insert(id.counter);
        NewChunk { id, unfinished: &self.unfinished }
    }

    /// No chunk with a lower counter will enter the catalog any more.
    pub(crate) fn unfinished_from(&self) -> u64 {
        let unfinished = self.unfinished.lock();
        unfinished.first().copied().unwrap_or_else(|| self.session.next_counter())
    }

    pub(crate) fn sstable(&self, sstable: &SstableRef) -> Arc<Sstable> {
        Arc::new(Sstable::new(self.around.blocks.clone(), chunk_id(sstable.chunk), sstable.length))
    }

    /// The slot of a tablet whose record, written at `version`, names this incarnation's log.
    pub(crate) fn serving(&self, record: TabletRecord, version: Revision) -> Slot {
        let sstables = record.sstables.iter().map(|sstable| self.sstable(sstable)).collect();
        let record = Versioned { record, version, session: None };
        Slot::Serving(Arc::new(Tablet::new(record, sstables, self.memtable_memory.clone())))
    }

    /// Changes the catalog. An error means that it has not changed, as far as this process goes.
    pub(crate) async fn commit(&self, edit: Edit) -> Result<Revision> {
        match edit.commit(&self.session).await {
            Ok(Some(revision)) => Ok(revision),
            Ok(None) => Err(ErrorKind::Unavailable.because("The catalog changed meanwhile")),
            Err(error @ tabella_lockservice::Error::Failed(_)) => {
                // The edit may turn up after a restart. Were it a split, later writes to the
                // parent would then belong to no tablet.
                self.log.stop(error.clone().into());
                Err(error.into())
            }
            Err(error) => Err(error.into()),
        }
    }
}

pub(crate) struct NewChunk<'a> {
    pub id: Id,
    unfinished: &'a Mutex<BTreeSet<u64>>,
}

impl Drop for NewChunk<'_> {
    fn drop(&mut self) {
        self.unfinished.lock().remove(&self.id.counter);
    }
}

pub(crate) fn chunk_id(Id { incarnation, counter }: Id) -> ChunkId {
    ChunkId { incarnation, counter }
}
