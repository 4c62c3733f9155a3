//! Writes many rows in batches.

use prost::Message;
use tabella_proto::ErrorKind;
use tabella_proto::data::RowMutation;
use tabella_proto::tablets::RowFailure;
use tokio::task::JoinHandle;

use crate::routing::TableRoute;
use crate::{Error, Mutation};

const BATCH_BYTES: usize = 2 << 20;
const BATCH_ROWS: usize = 10_000;

/// Fills one batch while the one before is being written, and makes its caller wait when that is
/// not done yet. Writes to one row are applied in the order given.
///
/// ```
/// # use tabella_client::{Client, Mutation};
/// # tabella::example(async |address| {
/// # let table = Client::connect(address).await?.create_table("squares", ["cf"]).await?;
/// let mut writer = table.writer();
/// for n in 0..1_000_u64 {
///     writer.write(Mutation::new(format!("{n:04}")).set("cf", "square", (n * n).to_string())).await?;
/// }
/// writer.flush().await?;
/// assert_eq!(table.get("0012").await?.unwrap().value("cf", "square").unwrap(), "144");
/// # Ok(()) });
/// ```
#[must_use = "rows that have not been flushed are lost when a writer is dropped"]
pub struct Writer {
    table: TableRoute,
    batch: Vec<RowMutation>,
    batch_bytes: usize,
    /// The batch that is being written, and its number of rows.
    sending: Option<(JoinHandle<Vec<RowFailure>>, u64)>,
    /// The rows whose outcome is known, and those of them that were written.
    settled: u64,
    written: u64,
}

/// Some rows of a batch were not written. The others were, and the writer can go on.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct WriteError {
    /// Why the first of them failed.
    pub error: Error,
    /// Their positions among all rows given to the writer, from 0 and in order. Never empty.
    pub rows: Vec<u64>,
}

impl Writer {
    #[doc(hidden)]
    pub fn new(table: TableRoute) -> Self {
        Self { table, batch: Vec::new(), batch_bytes: 0, sending: None, settled: 0, written: 0 }
    }

    /// Adds a row to the batch. An error concerns earlier rows, and this one is still taken.
    pub async fn write(&mut self, mutation: Mutation) -> Result<(), WriteError> {
        self.batch_bytes += mutation.0.encoded_len();
        self.batch.push(mutation.0);
        if self.batch_bytes >= BATCH_BYTES || self.batch.len() >= BATCH_ROWS {
            self.send().await?;
        }
        Ok(())
    }

    /// Waits until every row so far is durable.
    pub async fn flush(&mut self) -> Result<(), WriteError> {
        self.send().await?;
        self.settle().await
    }

    /// How many rows are known to be durable.
    pub fn written(&self) -> u64 {
        self.written
    }

    async fn send(&mut self) -> Result<(), WriteError> {
        self.settle().await?;
        let (table, batch) = (self.table.clone(), std::mem::take(&mut self.batch));
        let rows = batch.len() as u64;
        self.sending = Some((tokio::spawn(async move { table.mutate_rows(batch).await }), rows));
        self.batch_bytes = 0;
        Ok(())
    }

    async fn settle(&mut self) -> Result<(), WriteError> {
        let Some((task, rows)) = &mut self.sending else { return Ok(()) };
        let failures = task.await.unwrap_or_else(|cause| {
            let error = ErrorKind::UnknownOutcome.because(cause);
            (0..*rows as u32).map(|index| RowFailure { index, error: error.clone() }).collect()
        });
        let failed =
            failures.iter().map(|failure| self.settled + u64::from(failure.index)).collect();
        self.written += *rows - failures.len() as u64;
        self.settled += *rows;
        self.sending = None;
        let first = failures.into_iter().next();
        first.map_or(Ok(()), |first| Err(WriteError { error: first.error.into(), rows: failed }))
    }
}
