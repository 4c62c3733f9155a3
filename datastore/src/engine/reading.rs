//! Chooses the snapshot of a read, and keeps a transaction's reads consistent with each other.

use bytes::Bytes;
use prost_types::Timestamp;
use tabella_client::routing::Snapshot;
use tabella_proto::datastore::ReadOptions;
use tabella_proto::datastore::read_options::ConsistencyType;
use tabella_proto::transactions::{HISTORY_MICROS, Intent};
use tabella_proto::{Error, ErrorKind, Result};
use tokio::sync::OwnedMutexGuard;

use super::Call;
use super::transactions::Transaction;
use crate::order;

/// One read under way.
pub(super) struct Reading<'a> {
    call: &'a Call,
    pub snapshot: Snapshot<'a>,
    /// The read-write transaction that it belongs to.
    writer: Option<OwnedMutexGuard<Transaction>>,
    /// The transaction that it has begun, if any.
    new_transaction: Bytes,
}

pub(super) fn past(time: Timestamp, now: i64) -> Result<i64> {
    match order::micros(time) {
        future if future > now => Err(Error::invalid("read_time is in the future")),
        old if old < now - HISTORY_MICROS => {
            Err(ErrorKind::FailedPrecondition.because("read_time is more than an hour ago"))
        }
        time => Ok(time),
    }
}

pub(super) fn overtaken() -> Error {
    ErrorKind::Aborted.because("Another transaction has changed what this one read: try again")
}

impl Call {
    /// `claims` stand for the entities that will be read, as far as they are known.
    pub(super) async fn begin_read(
        &self,
        options: Option<ReadOptions>,
        claims: Vec<u64>,
    ) -> Result<Reading<'_>> {
        let mut reading = Reading {
            call: self,
            snapshot: Snapshot::new(&self.table, 0),
            writer: None,
            new_transaction: Bytes::new(),
        };
        let id = match options.and_then(|options| options.consistency_type) {
            Some(ConsistencyType::Transaction(id)) => id,
            Some(ConsistencyType::NewTransaction(options)) => {
                reading.new_transaction = self.begin(options).await?;
                reading.new_transaction.clone()
            }
            other => {
                let now = self.table.now().await?;
                reading.snapshot.at = if let Some(ConsistencyType::ReadTime(time)) = other {
                    past(time, now)?
                } else {
                    now
                };
                return Ok(reading);
            }
        };
        let transaction = self.resume(&id).await?;
        transaction.check_open()?;
        reading.snapshot.at = transaction.at;
        if !transaction.is_read_only {
            // One that has lost before queues up for its entities, or all would lose again but one.
            let intent =
                if transaction.born < transaction.began { Intent::Update } else { Intent::Read };
            reading.snapshot.at =
                self.table.consult(transaction.request(intent, claims)).await?.time;
            (reading.snapshot.read, reading.writer) = (Some(Vec::new()), Some(transaction));
        }
        Ok(reading)
    }
}

impl Reading<'_> {
    /// Returns the id of the transaction that the read has begun, if any. `claims` stand for the
    /// entities that it has found.
    ///
    /// A writer reads what is newest, so that its locks protect something. If that is newer than
    /// its snapshot, the snapshot moves up, provided that its earlier reads still hold there.
    pub(super) async fn finish(self, claims: impl FnOnce() -> Vec<u64>) -> Result<Bytes> {
        let Self { call, snapshot, writer, new_transaction } = self;
        let Some(mut transaction) = writer else { return Ok(new_transaction) };
        if snapshot.newest > transaction.at {
            if !call
                .table
                .is_unchanged(transaction.reads.clone(), transaction.at, snapshot.at)
                .await?
            {
                call.end(&mut transaction, Err(overtaken())).await;
                return Err(overtaken());
            }
            transaction.at = snapshot.at;
        }
        call.add_reads(&mut transaction, snapshot.read.unwrap_or_default())?;
        if let Some(claims) = Some(claims()).filter(|claims| !claims.is_empty()) {
            call.table.consult(transaction.request(Intent::Read, claims)).await?;
        }
        Ok(new_transaction)
    }
}
