//! Writes a task's rows so that a retry does no harm.

use bytes::Bytes;
use tabella_client::{Mutation, Table, Writer};

use crate::Result;

/// Batched writes of cells that all have the job's timestamp. A task that is run again replaces
/// its own cells, and adds no version.
pub struct Output {
    writer: Writer,
    timestamp: i64,
}

impl Output {
    /// Every attempt of every task must give the same `timestamp`: microseconds, in whole milliseconds.
    pub fn new(table: &Table, timestamp: i64) -> Self {
        Self { writer: table.writer(), timestamp }
    }

    /// Adds a cell to the batch.
    pub async fn put(
        &mut self,
        key: impl Into<Bytes>,
        family: &str,
        qualifier: impl Into<Bytes>,
        value: impl Into<Bytes>,
    ) -> Result<()> {
        Ok(self
            .writer
            .write(Mutation::new(key).set_at(family, qualifier, self.timestamp, value))
            .await?)
    }

    /// Waits until every cell is durable.
    pub async fn finish(mut self) -> Result<()> {
        Ok(self.writer.flush().await?)
    }
}
