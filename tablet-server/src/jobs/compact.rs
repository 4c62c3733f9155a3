//! Merges a tablet's SSTables, and lets go of those that a merge has replaced.

use std::sync::Arc;

use prost::Message;
use tabella_chunkstore::checksum;
use tabella_lockservice::catalog::{Edit, SstableRef, TabletRecord, Versioned};
use tabella_proto::Result;
use tabella_proto::schema::{FIRST_FAMILY_ID, Table};
use tabella_tablet::{Layers, Rewrite, policy};

use crate::incarnation::Incarnation;
use crate::tablet::{Tablet, not_serving};

/// Changes whenever a major compaction would discard other cells than before. It is 0 while there
/// is nothing to discard.
pub(crate) fn rules_checksum(schema: &Table) -> u32 {
    let families_ever = schema.next_family_id.saturating_sub(FIRST_FAMILY_ID) as usize;
    let mut rules = vec![
        0;
        usize::from(schema.versioned)
            + families_ever.saturating_sub(schema.families.len()).min(1 << 16)
    ];
    for family in schema.families.iter().filter(|it| it.gc_rule.iter().any(|gc| gc.rule.is_some()))
    {
        rules.extend(family.encode_to_vec());
    }
    checksum(&rules)
}

impl Incarnation {
    /// Merges the SSTables that the policy picks, if any.
    pub(crate) async fn compact(&self, tablet: &Tablet) -> Result<()> {
        let _only_compaction = tablet.compacting.lock().await;
        let schema = self.schema(tablet)?;
        let (record, layers) = sstables_now(tablet).await;
        let sizes: Vec<u64> = record.sstables.iter().map(|sstable| sstable.bytes).collect();
        match policy::sstables_to_merge(&sizes) {
            None => Ok(()),
            Some(count) if count == sizes.len() && rules_checksum(&schema) != 0 => {
                self.merge_all(tablet, &schema).await
            }
            Some(count) => self.merge(tablet, &schema, record, layers, count).await,
        }
    }

    /// Rewrites the whole tablet, applying its GC rules: Bigtable's major compaction.
    pub(crate) async fn compact_fully(&self, tablet: &Tablet) -> Result<()> {
        let _only_compaction = tablet.compacting.lock().await;
        self.merge_all(tablet, &*self.schema(tablet)?).await
    }

    async fn merge_all(&self, tablet: &Tablet, schema: &Versioned<Table>) -> Result<()> {
        // A delete that is still in memory may be why an older version is the one to keep.
        self.flush(tablet).await?;
        let (record, layers) = sstables_now(tablet).await;
        match record.sstables.len() {
            0 => Ok(()),
            count => self.merge(tablet, schema, record, layers, count).await,
        }
    }

    /// Merges the newest `count` SSTables of `before`. Flushes may add newer ones meanwhile.
    async fn merge(
        &self,
        tablet: &Tablet,
        schema: &Versioned<Table>,
        before: TabletRecord,
        mut layers: Layers,
        count: usize,
    ) -> Result<()> {
        layers.sstables.truncate(count);
        let (chunk, now) = (self.new_chunk(), self.around.host.wall_micros());
        let is_major = count == before.sstables.len();
        let rewrite = Rewrite { layers: &layers, range: &tablet.range, is_major, schema, now };
        let mut closed = tablet.closed.subscribe();
        let merged = tokio::select! {
            biased;
            _ = closed.wait_for(|closed| *closed) => Err(not_serving(tablet.id)),
            merged = self.write_sstable(rewrite, &chunk) => merged,
        }?;

        let mut record = tablet.unless_closed(Some(tablet.record.lock().await))?;
        let newer = record.sstables.len() - before.sstables.len();
        let replaced = newer..newer + count;
        let inputs = || before.sstables[..count].iter().map(|sstable: &SstableRef| sstable.chunk);
        // Under another schema, the merge might have dropped cells that should stay.
        let edit = Edit::default().if_unchanged(schema);
        self.update_record(&mut record, edit, |record| {
            record.sstables.splice(replaced.clone(), merged.clone());
            record.retired = tablet.retired_in_use().into_iter().chain(inputs()).collect();
            if is_major && record.compacted_at == before.compacted_at {
                (record.compacted_at, record.compacted_rules) = (now, rules_checksum(schema));
            }
        })
        .await?;
        tablet.retired.lock().extend(inputs().zip(layers.sstables.iter().map(Arc::downgrade)));
        let merged = merged.map(|sstable| self.sstable(&sstable));
        tablet.change_layers(|layers| drop(layers.sstables.splice(replaced, merged)));
        Ok(())
    }

    /// Tells the catalog which replaced SSTables no reader has any more (I6).
    pub(crate) async fn release_retired(&self, tablet: &Tablet) -> Result<()> {
        let mut record = tablet.unless_closed(Some(tablet.record.lock().await))?;
        let still_read = tablet.retired_in_use();
        if still_read == record.retired {
            return Ok(());
        }
        self.update_record(&mut record, Edit::default(), |record| record.retired = still_read).await
    }
}

/// The tablet's record, and the SSTables that it lists.
async fn sstables_now(tablet: &Tablet) -> (TabletRecord, Layers) {
    let record = tablet.record.lock().await;
    let sstables = tablet.layers().sstables.clone();
    (record.record.clone(), Layers { memtables: Vec::new(), sstables })
}
