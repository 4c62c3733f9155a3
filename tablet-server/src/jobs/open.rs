//! Opens tablets, recovering what their last owner had only in its log.
//!
//! The log is sealed first, so that its writer can acknowledge nothing more even if it was only
//! paused. What it holds is flushed, and the tablet is tied to this server's log, before the
//! tablet serves. So a tablet never depends on two logs.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tabella_chunkstore::LogId;
use tabella_lockservice::Revision;
use tabella_lockservice::catalog::{Edit, TabletRecord, Versioned};
use tabella_proto::schema::Table;
use tabella_proto::{ErrorKind, Id, Result};
use tabella_tablet::{Memtable, Sequence};

use super::flush::Flushed;
use crate::incarnation::Incarnation;
use crate::log_record::Write;

/// This many records fit in one edit, whatever their keys.
const TABLETS_PER_EDIT: usize = 50;
const PARALLEL_FLUSHES: usize = 8;

/// A tablet on its way to being served.
struct Opening<'a> {
    record: &'a Versioned<TabletRecord>,
    memtable: Arc<Memtable>,
    next_sequence: Sequence,
    /// Oldest first.
    flushed: Vec<Flushed<'a>>,
}

impl Incarnation {
    /// Opens tablets whose records all name `log`, and puts each in its slot.
    pub(crate) async fn open(
        &self,
        log: Option<LogId>,
        records: &[Arc<Versioned<TabletRecord>>],
    ) -> Result<()> {
        let opening = records.iter().map(|record| {
            let next_sequence = record.flushed_sequence + 1;
            (
                record.id,
                Opening { record, memtable: Arc::default(), next_sequence, flushed: Vec::new() },
            )
        });
        let mut tablets: BTreeMap<Id, Opening<'_>> = opening.collect();
        if let Some(log) = log {
            self.replay(log, &mut tablets).await?;
        }
        let tablets: Vec<_> = tablets.into_values().collect();
        let mut last_edit = 0;
        let taken = async {
            for some in tablets.chunks(TABLETS_PER_EDIT) {
                last_edit = self.take_over(some).await?;
            }
            Ok(())
        }
        .await;
        // A tablet may split at once. A view from before the edit would then have it opened again,
        // and the old log, trimmed by then, would pass for lost data.
        self.around.catalog.reach(last_edit).await;
        taken
    }

    async fn replay<'a>(
        &'a self,
        log: LogId,
        tablets: &mut BTreeMap<Id, Opening<'a>>,
    ) -> Result<()> {
        let _only_replay = self.replaying.lock().await;
        let damaged = |problem: &str| ErrorKind::DataLoss.because(format!("log {log} {problem}"));
        let from = self.around.catalog.view().logs.get(&log).map(|record| record.replay_from);
        let from = from.ok_or_else(|| damaged("is missing from the catalog"))?;
        let end = self.around.store.seal_log(log, from).await?;
        let mut frames = self.around.store.read_log(log, from..end);
        let mut memory = 0;
        while let Some(mut frame) = frames.try_next().await? {
            while !frame.is_empty() {
                let write = Write::decode(&mut frame).ok_or_else(|| damaged("is malformed"))?;
                let unflushed =
                    |tablet: &&mut Opening<'_>| write.first > tablet.record.flushed_sequence;
                let Some(tablet) = tablets.get_mut(&write.tablet).filter(unflushed) else {
                    continue;
                };
                if write.first != tablet.next_sequence {
                    return Err(damaged(&format!("lacks writes to tablet {}", write.tablet)));
                }
                // A slice would keep the whole frame, with other tablets' writes, in memory.
                let (batch, before) =
                    (Bytes::copy_from_slice(&write.batch), tablet.memtable.memory());
                tablet.next_sequence = tablet.memtable.insert(&batch, write.first)?;
                memory += tablet.memtable.memory() - before;
            }
            if memory > self.around.config.memtable_limit() {
                self.flush_replayed(tablets).await?;
                memory = 0;
            }
        }
        self.flush_replayed(tablets).await?;
        tracing::info!(
            log,
            tablets = tablets.len(),
            frames = end.saturating_sub(from),
            "replayed a log"
        );
        Ok(())
    }

    async fn flush_replayed<'a>(&'a self, tablets: &mut BTreeMap<Id, Opening<'a>>) -> Result<()> {
        let unflushed = tablets.values_mut().filter(|tablet| !tablet.memtable.is_empty());
        let flushes: Vec<_> = unflushed.map(|tablet| self.flush_opening(tablet)).collect();
        stream::iter(flushes).buffer_unordered(PARALLEL_FLUSHES).try_collect().await
    }

    async fn flush_opening<'a>(&'a self, tablet: &mut Opening<'a>) -> Result<()> {
        // The last owner is gone, and this view is at least as new as that news and so its schema.
        let schema = self.around.catalog.view().table_by_id(tablet.record.table).cloned();
        let deleted = Table::default();
        let schema = schema.as_ref().map_or(&deleted, |schema| &schema.record);
        let (memtable, last) = (std::mem::take(&mut tablet.memtable), tablet.next_sequence - 1);
        tablet
            .flushed
            .push(self.write_memtable(memtable, last, &tablet.record.range, schema).await?);
        Ok(())
    }

    async fn take_over(&self, tablets: &[Opening<'_>]) -> Result<Revision> {
        let mut edit = Edit::default();
        let mut records = Vec::new();
        for tablet in tablets {
            let (log, retired) = (Some(self.number()), Vec::new());
            let mut record = TabletRecord { log, retired, ..tablet.record.record.clone() };
            tablet.flushed.iter().for_each(|flushed| flushed.add_to(&mut record));
            edit = edit.if_unchanged(tablet.record).put(&record);
            records.push(record);
        }
        let version = self.commit(edit).await?;
        let slots = records.into_iter().map(|record| (record.id, self.serving(record, version)));
        self.slots.write().extend(slots);
        Ok(version)
    }
}
