//! The three ways in which a tablet leaves a server: split, handed over, or removed.
//!
//! None of them copies data. The first two flush, so the tablet no longer depends on the log.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::{try_join, try_join_all};
use tabella_lockservice::Revision;
use tabella_lockservice::catalog::{Edit, MoveRecord, SstableRef, TabletRecord, Versioned};
use tabella_proto::{KeyRange, Result, limits};
use tabella_tablet::Sstable;
use tokio::sync::RwLockWriteGuard;

use crate::incarnation::Incarnation;
use crate::tablet::Tablet;

impl Incarnation {
    /// Splits the tablet in two, unless it is nearly all one row. Returns whether it did.
    pub(crate) async fn split(&self, tablet: &Tablet) -> Result<bool> {
        // No compaction may replace the SSTables that are being shared out.
        let _no_compaction = tablet.compacting.lock().await;
        let middle = tablet.layers().middle_row(&tablet.range).await?;
        // A versioned table may have longer keys than the catalog should hold.
        let middle = middle.map(|row| row.slice(..row.len().min(limits::ROW_KEY_BYTES)));
        let Some(middle) = middle.filter(|middle| *middle > tablet.range.start) else {
            return Ok(false);
        };
        let _no_writes = self.drain_writes(tablet).await?;
        let record = tablet.unless_closed(Some(tablet.record.lock().await))?;
        let sstables = &tablet.layers().sstables;
        let KeyRange { start, end } = tablet.range.clone();
        let child = |start: Bytes, end| self.child(&record, sstables, KeyRange { start, end });
        let (low, high) = try_join(child(start, middle.clone()), child(middle, end)).await?;
        let mut children = [low, high];
        mark_shared(&mut children);

        let schema = self.schema(tablet)?;
        let edit = Edit::default().if_unchanged(&schema).delete::<TabletRecord>(&tablet.id);
        let version = self.close(tablet, &record, children.iter().fold(edit, Edit::put)).await?;
        let [low, high] = children.each_ref().map(|child| child.id);
        tracing::info!(table = schema.name, tablet = %tablet.id, %low, %high, "split a tablet");
        self.slots.write().extend(children.map(|child| (child.id, self.serving(child, version))));
        Ok(true)
    }

    /// Gives the tablet to the incarnation `to`, or with 0 to whichever the master picks.
    pub(crate) async fn hand_over(&self, tablet: &Tablet, to: u64) -> Result<()> {
        let _no_writes = self.drain_writes(tablet).await?;
        let record = tablet.unless_closed(Some(tablet.record.lock().await))?;
        let moved =
            TabletRecord { owner: to, log: None, retired: Vec::new(), ..record.record.clone() };
        self.close(tablet, &record, Edit::default().put(&moved)).await?;
        if to != 0 {
            tracing::info!(tablet = %tablet.id, to, "moved a tablet");
        }
        Ok(())
    }

    /// Removes a tablet whose table has been deleted.
    pub(crate) async fn remove(&self, tablet: &Tablet) -> Result<()> {
        let _no_writes = tablet.write_gate.write().await;
        let record = tablet.unless_closed(Some(tablet.record.lock().await))?;
        let edit = Edit::default().delete::<TabletRecord>(&tablet.id);
        self.close(tablet, &record, edit).await.map(drop)
    }

    /// Stops writes with nothing left to flush. Most of the flushing happens before they stop.
    async fn drain_writes<'t>(&self, tablet: &'t Tablet) -> Result<RwLockWriteGuard<'t, ()>> {
        self.flush(tablet).await?;
        let no_writes = tablet.write_gate.write().await;
        self.flush(tablet).await?;
        Ok(no_writes)
    }

    /// Waits for reads to end and commits `edit`. If that fails, the tablet goes on as before.
    async fn close(
        &self,
        tablet: &Tablet,
        record: &Versioned<TabletRecord>,
        edit: Edit,
    ) -> Result<Revision> {
        let _no_reads = tablet.read_gate.write().await;
        let version =
            self.commit(edit.if_unchanged(record).delete::<MoveRecord>(&tablet.id)).await?;
        tablet.closed.send_replace(true);
        self.slots.write().remove(&tablet.id);
        Ok(version)
    }

    /// The part of `parent` in `range`, with those of its SSTables that reach into it.
    async fn child(
        &self,
        parent: &TabletRecord,
        sstables: &[Arc<Sstable>],
        range: KeyRange,
    ) -> Result<TabletRecord> {
        let shares = parent.sstables.iter().zip(sstables).map(|(listed, sstable)| async {
            let bytes = sstable.bytes_in(&range).await?;
            let share =
                sstable.touches(&range).await?.then(|| SstableRef { bytes, ..listed.clone() });
            Result::<_>::Ok(share)
        });
        let sstables = try_join_all(shares).await?.into_iter().flatten().collect();
        let (id, retired) = (self.session.new_id(), Vec::new());
        Ok(TabletRecord { id, range, sstables, retired, ..parent.clone() })
    }
}

fn mark_shared([low, high]: &mut [TabletRecord; 2]) {
    for ours in &mut low.sstables {
        if let Some(theirs) = high.sstables.iter_mut().find(|theirs| theirs.chunk == ours.chunk) {
            (ours.shared, theirs.shared) = (true, true);
        }
    }
}
