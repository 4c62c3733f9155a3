//! Deletes the chunks and log frames that nothing can need any more (I6).
//!
//! The store is listed first, and judged by a later view of the catalog. A server enters the
//! catalog before it writes to the store, so whatever is listed has a known writer or a dead one.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use tabella_chunkstore::{ChunkId, LogId};
use tabella_lockservice::catalog::{Edit, LogRecord, View};
use tabella_proto::{Id, Result};
use tokio::time::sleep;

use crate::Master;

const PARALLEL_DELETIONS: usize = 8;

#[derive(Default, PartialEq)]
struct Garbage {
    chunks: Vec<ChunkId>,
    /// Each log, with the first frame to keep.
    frames: Vec<(LogId, u64)>,
    log_records: Vec<LogId>,
}

impl Master {
    pub(crate) async fn keep_collecting(&self) {
        let mut trimmed = BTreeMap::new();
        loop {
            sleep(self.collection_period).await;
            let seen = self.catalog.view().revision;
            match self.collect(&mut trimmed).await {
                // Garbage comes only of a change to the catalog, so an idle cluster lists nothing.
                Ok(()) => self.catalog.reach(seen + 1).await,
                Err(error) => self.pause_after(&error).await,
            }
        }
    }

    async fn collect(&self, trimmed: &mut BTreeMap<LogId, u64>) -> Result<()> {
        let (chunks, logs) = (self.store.list_chunks().await?, self.store.list_logs().await?);
        trimmed.retain(|log, _| logs.contains(log));
        let judge = || find_garbage(&self.catalog.view(), &chunks, &logs, trimmed);
        // This view may be older than the listing, so it can only tell that there is no hurry.
        if judge() == Garbage::default() {
            return Ok(());
        }
        self.raise_generation().await?;
        let garbage = judge();
        let deletions = garbage.chunks.into_iter().map(|chunk| self.store.delete_chunk(chunk));
        let deletions =
            stream::iter(Vec::from_iter(deletions)).buffer_unordered(PARALLEL_DELETIONS);
        deletions.try_collect::<()>().await?;
        for (log, keep_from) in garbage.frames {
            self.store.trim_log(log, keep_from).await?;
            trimmed.insert(log, keep_from);
        }
        for log in garbage.log_records {
            let Some(record) = self.catalog.view().logs.get(&log).cloned() else { continue };
            self.commit(Edit::default().if_unchanged(&record).delete::<LogRecord>(&log)).await?;
        }
        Ok(())
    }
}

fn find_garbage(
    view: &View,
    chunks: &[ChunkId],
    logs: &[LogId],
    trimmed: &BTreeMap<LogId, u64>,
) -> Garbage {
    let listed: BTreeSet<Id> = view.tablets.values().flat_map(|tablet| tablet.chunks()).collect();
    let is_needed = |&ChunkId { incarnation, counter }: &ChunkId| {
        listed.contains(&Id { incarnation, counter })
            || view
                .servers
                .get(&incarnation)
                .is_some_and(|writer| counter >= writer.unfinished_from)
    };
    let named: BTreeSet<LogId> = view.tablets.values().filter_map(|tablet| tablet.log).collect();
    let is_dead = |log: &LogId| !view.servers.contains_key(log) && !named.contains(log);
    let unneeded_frames = |&log: &LogId| {
        if is_dead(&log) {
            return Some((log, u64::MAX));
        }
        let keep_from = view.logs.get(&log)?.replay_from;
        (keep_from > trimmed.get(&log).copied().unwrap_or(0)).then_some((log, keep_from))
    };
    Garbage {
        chunks: chunks.iter().filter(|chunk| !is_needed(chunk)).copied().collect(),
        frames: logs.iter().filter_map(unneeded_frames).collect(),
        log_records: view.logs.keys().copied().filter(is_dead).collect(),
    }
}
