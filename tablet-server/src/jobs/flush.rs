//! Turns a memtable into an SSTable: Bigtable's minor compaction.

use std::sync::Arc;

use tabella_lockservice::catalog::{Edit, SstableRef, TabletRecord};
use tabella_proto::schema::Table;
use tabella_proto::{KeyRange, Result};
use tabella_tablet::{Layers, Memtable, Rewrite, Sequence};

use crate::incarnation::{Incarnation, NewChunk};
use crate::tablet::{Frozen, Tablet};

/// A memtable that is in a chunk, but not yet in the catalog.
pub(super) struct Flushed<'a> {
    sstable: Option<SstableRef>,
    last_sequence: Sequence,
    drops_rows: bool,
    at: i64,
    _chunk: NewChunk<'a>,
}

impl Flushed<'_> {
    pub(super) fn add_to(&self, record: &mut TabletRecord) {
        if self.drops_rows {
            // Reads step over the dropped rows until the whole tablet has been rewritten.
            record.compacted_at = 0;
        } else if record.sstables.is_empty() {
            record.compacted_at = self.at;
        }
        record.sstables.splice(..0, self.sstable.clone());
        record.flushed_sequence = self.last_sequence;
    }
}

impl Incarnation {
    /// Flushes every write that has been staged so far.
    pub(crate) async fn flush(&self, tablet: &Tablet) -> Result<()> {
        let _only_flush = tablet.flushing.lock().await;
        while let Some((frozen, is_all)) = tablet.freeze() {
            self.flush_frozen(tablet, frozen).await?;
            if is_all {
                break;
            }
        }
        Ok(())
    }

    async fn flush_frozen(&self, tablet: &Tablet, frozen: Frozen) -> Result<()> {
        // A write that was reported as not applied must not reach an SSTable.
        if self.log.durable().frame <= frozen.last.frame {
            self.log.check_open()?;
            let waited = self.log.wait(frozen.last).await;
            waited.or_else(|_| self.log.check_open())?;
        }
        let schema = self.schema(tablet)?;
        let flushed = self
            .write_memtable(frozen.memtable, frozen.last_sequence, &tablet.range, &schema)
            .await?;
        let mut record = tablet.unless_closed(Some(tablet.record.lock().await))?;
        self.update_record(&mut record, Edit::default(), |record| flushed.add_to(record)).await?;
        tablet.finish_flush(flushed.sstable.as_ref().map(|sstable| self.sstable(sstable)));
        Ok(())
    }

    pub(super) async fn write_memtable(
        &self,
        memtable: Arc<Memtable>,
        last_sequence: Sequence,
        range: &KeyRange,
        schema: &Table,
    ) -> Result<Flushed<'_>> {
        let (chunk, now) = (self.new_chunk(), self.around.host.wall_micros());
        let drops_rows = memtable.drops_rows();
        let layers = &Layers { memtables: vec![memtable], sstables: Vec::new() };
        let rewrite = Rewrite { layers, range, is_major: false, schema, now };
        let sstable = self.write_sstable(rewrite, &chunk).await?;
        Ok(Flushed { sstable, last_sequence, drops_rows, at: now, _chunk: chunk })
    }
}
