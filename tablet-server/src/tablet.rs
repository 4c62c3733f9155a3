//! A tablet while it is being served: its layers, its sequence numbers and its gates.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard, RwLock};
use tabella_lockservice::catalog::{TabletRecord, Versioned};
use tabella_proto::{Error, ErrorKind, Id, KeyRange, Result};
use tabella_tablet::{Layers, Memtable, Sequence, Sstable};
use tokio::sync::{Mutex as AsyncMutex, RwLock as Gate, RwLockReadGuard as Pass, watch};

use crate::commit_log::{CommitLog, Position};
use crate::log_record::Write;
use crate::transactions::Oracle;

/// How long a write waits at a closed gate before it is sent back to look for the tablet again.
const GATE_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Tablet {
    pub id: Id,
    pub table: Id,
    pub range: KeyRange,
    layers: RwLock<Arc<Layers>>,
    /// Every write up to this sequence number is durable, and readers see no later one.
    visible: Arc<AtomicU64>,
    staging: Mutex<Staging>,
    /// Requests hold these for reading. Whoever must drain them takes them for writing.
    pub write_gate: Gate<()>,
    pub read_gate: Gate<()>,
    /// Set, with both gates held, once the tablet has been split, handed over or removed.
    pub closed: watch::Sender<bool>,
    /// As the catalog has it. Held while it is being changed there.
    pub record: AsyncMutex<Versioned<TabletRecord>>,
    /// The SSTables in `record.retired`, which can go once no reader has them.
    pub retired: Mutex<Vec<(Id, Weak<Sstable>)>>,
    pub flushing: AsyncMutex<()>,
    pub compacting: AsyncMutex<()>,
    /// Why its compactions are failing, if they are.
    pub compaction_trouble: Mutex<Option<Error>>,
    /// Rows read and written since the last report.
    pub rows_served: AtomicU64,
    /// Used only in the oracle's tablet.
    pub oracle: Oracle,
    /// The memory in all memtables of the server.
    memtable_memory: Arc<AtomicU64>,
}

/// What writers share. Holding it puts a write in the same order in memtable and log.
pub(crate) struct Staging {
    memtable: Arc<Memtable>,
    next_sequence: Sequence,
    /// Where the first write of `memtable` is, and the last write of all.
    first: Option<Position>,
    pub last: Option<Position>,
    frozen: Option<Frozen>,
    /// The rows that a write is reading, each with the queue of those who want it next.
    pub locked_rows: BTreeMap<Bytes, Arc<AsyncMutex<()>>>,
}

/// A memtable that takes no more writes, and waits to be flushed.
#[derive(Clone)]
pub(crate) struct Frozen {
    pub memtable: Arc<Memtable>,
    pub last_sequence: Sequence,
    pub first: Position,
    pub last: Position,
}

impl Tablet {
    pub(crate) fn new(
        record: Versioned<TabletRecord>,
        sstables: Vec<Arc<Sstable>>,
        memtable_memory: Arc<AtomicU64>,
    ) -> Self {
        let memtable = Arc::new(Memtable::default());
        Self {
            id: record.id,
            table: record.table,
            range: record.range.clone(),
            layers: RwLock::new(Arc::new(Layers { memtables: vec![memtable.clone()], sstables })),
            visible: Arc::new(AtomicU64::new(record.flushed_sequence)),
            staging: Mutex::new(Staging {
                memtable,
                next_sequence: record.flushed_sequence + 1,
                first: None,
                last: None,
                frozen: None,
                locked_rows: BTreeMap::new(),
            }),
            write_gate: Gate::new(()),
            read_gate: Gate::new(()),
            closed: watch::Sender::new(false),
            record: AsyncMutex::new(record),
            retired: Mutex::default(),
            flushing: AsyncMutex::new(()),
            compacting: AsyncMutex::new(()),
            compaction_trouble: Mutex::default(),
            rows_served: AtomicU64::new(0),
            oracle: Oracle::default(),
            memtable_memory,
        }
    }

    pub(crate) fn layers(&self) -> Arc<Layers> {
        self.layers.read().clone()
    }

    /// What a reader sees. The layers are taken first: a flush may drop a version that is hidden
    /// by one above an earlier reading of `visible`, but never by one above a later reading.
    pub(crate) fn snapshot(&self) -> (Arc<Layers>, Sequence) {
        let layers = self.layers();
        (layers, self.visible.load(Ordering::Acquire))
    }

    pub(crate) fn change_layers(&self, change: impl FnOnce(&mut Layers)) {
        change(Arc::make_mut(&mut self.layers.write()));
    }

    /// The retired chunks that a reader still has.
    pub(crate) fn retired_in_use(&self) -> Vec<Id> {
        let mut retired = self.retired.lock();
        retired.retain(|(_, sstable)| sstable.strong_count() > 0);
        retired.iter().map(|(chunk, _)| *chunk).collect()
    }

    pub(crate) fn begin_read(&self) -> Result<Pass<'_, ()>> {
        self.unless_closed(self.read_gate.try_read().ok())
    }

    pub(crate) async fn begin_write(&self) -> Result<Pass<'_, ()>> {
        self.unless_closed(match self.write_gate.try_read() {
            Ok(pass) => Some(pass),
            Err(_) => tokio::time::timeout(GATE_PATIENCE, self.write_gate.read()).await.ok(),
        })
    }

    pub(crate) fn unless_closed<T>(&self, held: Option<T>) -> Result<T> {
        held.filter(|_| !*self.closed.borrow()).ok_or_else(|| not_serving(self.id))
    }

    pub(crate) fn staging(&self) -> MutexGuard<'_, Staging> {
        self.staging.lock()
    }

    /// The memtable to flush next, and whether it has every write so far that is not flushed.
    pub(crate) fn freeze(&self) -> Option<(Frozen, bool)> {
        let mut staging = self.staging();
        if staging.frozen.is_none() {
            let (first, last) = (staging.first.take()?, staging.last?);
            let memtable = std::mem::take(&mut staging.memtable);
            self.change_layers(|layers| layers.memtables.insert(0, staging.memtable.clone()));
            let last_sequence = staging.next_sequence - 1;
            staging.frozen = Some(Frozen { memtable, last_sequence, first, last });
        }
        Some((staging.frozen.clone()?, staging.first.is_none()))
    }

    /// Replaces the frozen memtable with the SSTable that it became, if any.
    pub(crate) fn finish_flush(&self, sstable: Option<Arc<Sstable>>) {
        let mut staging = self.staging();
        let Some(frozen) = staging.frozen.take() else { return };
        self.change_layers(|layers| {
            layers.memtables.pop();
            layers.sstables.splice(..0, sstable);
        });
        self.memtable_memory.fetch_sub(frozen.memtable.memory(), Ordering::Relaxed);
    }
}

/// Puts batches in their tablets' memtables, and queues them for the log as one record. Readers
/// see them once that is durable.
pub(crate) fn stage_together(
    writes: &mut [(&Tablet, &mut Staging, Bytes)],
    log: &CommitLog,
) -> Result<Position> {
    log.check_open()?;
    let mut record = Vec::with_capacity(writes.len());
    for (tablet, staging, batch) in writes.iter_mut() {
        let (first, memory) = (staging.next_sequence, staging.memtable.memory());
        staging.next_sequence = staging.memtable.insert(batch, first)?;
        tablet.memtable_memory.fetch_add(staging.memtable.memory() - memory, Ordering::Relaxed);
        let write = Write { tablet: tablet.id, first, batch: std::mem::take(batch) };
        record.push((write, tablet.visible.clone(), staging.next_sequence - 1));
    }
    let position = log.append(record);
    for (_, staging, _) in writes {
        staging.first.get_or_insert(position);
        staging.last = Some(position);
    }
    Ok(position)
}

impl Staging {
    /// Where the oldest write that is not flushed is.
    pub(crate) fn oldest(&self) -> Option<Position> {
        self.frozen.as_ref().map(|frozen| frozen.first).or(self.first)
    }

    pub(crate) fn memtable(&self) -> &Memtable {
        &self.memtable
    }

    pub(crate) fn memory(&self) -> u64 {
        self.memtable.memory() + self.frozen.as_ref().map_or(0, |frozen| frozen.memtable.memory())
    }
}

impl Drop for Tablet {
    fn drop(&mut self) {
        self.memtable_memory.fetch_sub(self.staging.get_mut().memory(), Ordering::Relaxed);
    }
}

pub(crate) fn not_serving(tablet: Id) -> Error {
    ErrorKind::NotServing.because(format!("Tablet {tablet} is not being served here now"))
}
