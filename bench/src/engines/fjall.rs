//! fjall. Its defaults have bloom filters and checksums.

use std::path::Path;

use anyhow::{Context, Result};
use fjall::config::CompressionPolicy;
use fjall::{CompressionType, Database, Keyspace, KeyspaceCreateOptions, PersistMode};

use super::{CACHE_BYTES, Engine, MEMTABLE_BYTES};
use crate::data;

pub(super) struct Fjall {
    rows: Keyspace,
    database: Database,
}

impl Engine for Fjall {
    fn open(folder: &Path) -> Result<Self> {
        let database = Database::builder(folder).cache_size(CACHE_BYTES).open()?;
        // One memtable fills while another is flushed.
        let options = KeyspaceCreateOptions::default()
            .max_memtable_size(MEMTABLE_BYTES / 2)
            .data_block_compression_policy(CompressionPolicy::all(CompressionType::Lz4));
        Ok(Self { rows: database.keyspace("t", || options)?, database })
    }

    fn write(&self, rows: impl Iterator<Item = u64>) -> Result<()> {
        let mut batch = self.database.batch().durability(Some(PersistMode::SyncData));
        rows.for_each(|row| batch.insert(&self.rows, &data::key(row)[..], &data::value(row)[..]));
        Ok(batch.commit()?)
    }

    fn read(&self, row: u64) -> Result<()> {
        data::check(row, &self.rows.get(data::key(row))?.context("a row is missing")?)
    }

    fn scan(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.rows.iter().try_for_each(|row| visit(&row.value()?))
    }
}
