//! The steps that change a tablet's record in the catalog.
//!
//! Each follows one pattern: write any new chunks, commit one edit, then change the tablet in
//! memory. A crash before the edit leaves only garbage, and after it the catalog is the truth.
//! A job may be dropped midway only together with its incarnation.

mod close;
mod compact;
mod flush;
mod open;

use tabella_lockservice::catalog::{Edit, SstableRef, TabletRecord, Versioned};
use tabella_proto::Result;
use tabella_tablet::Rewrite;

use crate::incarnation::{Incarnation, NewChunk, chunk_id};

pub(crate) use compact::rules_checksum;

impl Incarnation {
    async fn write_sstable(
        &self,
        rewrite: Rewrite<'_>,
        chunk: &NewChunk<'_>,
    ) -> Result<Option<SstableRef>> {
        let written = rewrite.write(&self.around.blocks, chunk_id(chunk.id)).await?;
        Ok(written.map(|sizes| SstableRef {
            chunk: chunk.id,
            length: sizes.length,
            bytes: sizes.bytes,
            shared: false,
        }))
    }

    /// Commits `edit` together with a change to a tablet's record, and updates `record` to match.
    async fn update_record(
        &self,
        record: &mut Versioned<TabletRecord>,
        edit: Edit,
        change: impl FnOnce(&mut TabletRecord),
    ) -> Result<()> {
        let mut changed = record.record.clone();
        change(&mut changed);
        record.version = self.commit(edit.if_unchanged(record).put(&changed)).await?;
        record.record = changed;
        Ok(())
    }
}
