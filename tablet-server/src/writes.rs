//! Applies writes to a tablet, each row atomically and in one order with all other writes to it.
//!
//! A write is staged first, which fixes its place in that order, and is acknowledged once the log
//! has it. A write that reads its row holds the row's lock from reading to staging, but not while
//! it waits for the log, so that even writes to one hot row share a sync.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use prost::Message;
use tabella_proto::data::RowMutation;
use tabella_proto::schema::Table;
use tabella_proto::tablets::{MutateReply, RowFailure};
use tabella_proto::{Error, KeyRange, Result};
use tabella_tablet::{Batch, RowDraft, WriteRules};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use crate::commit_log::Position;
use crate::incarnation::Incarnation;
use crate::tablet::{Staging, Tablet, stage_together};

/// A long request is staged in batches of about this size, so that others get their turn.
const BATCH_BYTES: usize = 1 << 20;

/// The writes of one request to one tablet.
pub(crate) struct Writer<'a> {
    pub server: &'a Incarnation,
    pub tablet: &'a Tablet,
    pub schema: &'a Table,
}

/// The outcome of a write, which may be revealed once the log is durable up to `after`.
pub(crate) struct Staged<T> {
    outcome: Result<T>,
    after: Option<Position>,
}

impl<T> From<Error> for Staged<T> {
    fn from(error: Error) -> Self {
        Self { outcome: Err(error), after: None }
    }
}

impl<'a> Writer<'a> {
    pub(crate) async fn mutate(&self, rows: &[RowMutation]) -> MutateReply {
        let mut failures = Vec::new();
        let mut staged = Vec::new();
        // Later rows share a passing failure, or the client's retry would put them first.
        let mut stage = |start: usize, run: Staged<()>, next: &mut usize| {
            if run.outcome.as_ref().is_err_and(Error::is_passing) {
                *next = rows.len();
            }
            staged.push((start..*next, run));
        };
        // A run of blind writes that met a locked row goes one row at a time.
        let (mut next, mut drafted_until) = (0, 0);
        while next < rows.len() {
            let (start, mut bytes) = (next, 0);
            while start >= drafted_until
                && rows.get(next).is_some_and(WriteRules::is_blind)
                && bytes < BATCH_BYTES
            {
                bytes += rows[next].encoded_len();
                next += 1;
            }
            if let Some(run) =
                self.stage_blind(&rows[start..next], start, bytes, &mut failures).await
            {
                stage(start, run, &mut next);
                continue;
            }
            (drafted_until, next) = (drafted_until.max(next), start + 1);
            let row = &rows[start];
            let write = self.stage_drafted(&row.row_key, row.encoded_len(), |it| it.mutate(row));
            stage(start, Box::pin(write).await, &mut next);
        }
        for (indexes, run) in staged {
            if let Err(error) = self.finish(run).await {
                failures.extend(indexes.map(|index| failure(index, error.clone())));
            }
        }
        // A row that was refused by itself keeps that error, if its whole run failed as well.
        failures.sort_by_key(|failure| failure.index);
        failures.dedup_by_key(|failure| failure.index);
        MutateReply { failures }
    }

    /// Stages the valid ones of these blind writes as one batch, and notes the others in
    /// `failures`. Does nothing and returns `None` if there are none, or a row is locked.
    async fn stage_blind(
        &self,
        rows: &[RowMutation],
        first_index: usize,
        bytes: usize,
        failures: &mut Vec<RowFailure>,
    ) -> Option<Staged<()>> {
        rows.first()?;
        let _pass = match self.enter(bytes).await {
            Ok(pass) => pass,
            Err(error) => return Some(error.into()),
        };
        let (rules, mut batch) = (self.rules(), Batch::with_capacity(bytes));
        let mut refused = Vec::new();
        for (index, row) in (first_index..).zip(rows) {
            let added =
                self.check_in_range(&row.row_key).and_then(|()| rules.add_blind(row, &mut batch));
            refused.extend(added.err().map(|error| failure(index, error)));
        }
        let mut staging = self.tablet.staging();
        if rows.iter().any(|row| staging.locked_rows.contains_key(&row.row_key)) {
            return None;
        }
        failures.append(&mut refused);
        self.tablet.rows_served.fetch_add(rows.len() as u64, Relaxed);
        Some(self.stage(&mut staging, Ok((batch, ()))))
    }

    /// Stages the write that `draft` makes of the row as it is now.
    pub(crate) async fn stage_drafted<T, F: Future<Output = Result<(Batch, T)>>>(
        &self,
        row: &'a Bytes,
        bytes: usize,
        draft: impl FnOnce(RowDraft<'a>) -> F,
    ) -> Staged<T> {
        let staged = async {
            self.check_in_range(row)?;
            let _pass = self.enter(bytes).await?;
            let _lock = RowLock::acquire(self.tablet, row).await;
            let layers = self.tablet.layers().as_ref().clone();
            let drafted = draft(RowDraft::new(layers, self.rules(), row)?).await;
            self.server.check_session()?;
            // A small append to a large cell writes all of it, which admission could not know.
            if drafted.as_ref().is_ok_and(|(batch, _)| batch.len() > 2 * bytes) {
                self.server.check_room(self.tablet)?;
            }
            self.tablet.rows_served.fetch_add(1, Relaxed);
            Ok(self.stage(&mut self.tablet.staging(), drafted))
        };
        staged.await.unwrap_or_else(|error: Error| error.into())
    }

    /// Stages the deletion of a range of rows. It drains other writes, or one that had read its
    /// row before would bring part of it back.
    pub(crate) async fn stage_drop(&self, range: &KeyRange) -> Result<Staged<()>> {
        self.server.admit(self.tablet, range.encoded_len()).await?;
        let _alone = self.tablet.unless_closed(Some(self.tablet.write_gate.write().await))?;
        let batch = range.intersection(&self.tablet.range).map(|range| Batch::dropping(&range));
        Ok(self.stage(&mut self.tablet.staging(), Ok((batch.unwrap_or_default(), ()))))
    }

    /// Waits until a staged outcome may be revealed.
    pub(crate) async fn finish<T>(&self, staged: Staged<T>) -> Result<T> {
        if let Some(position) = staged.after {
            self.server.log.wait(position).await?;
        }
        staged.outcome
    }

    /// An outcome with nothing to write still waits for earlier writes, since it may rest on them.
    fn stage<T>(&self, staging: &mut Staging, drafted: Result<(Batch, T)>) -> Staged<T> {
        let outcome = drafted.and_then(|(batch, outcome)| {
            if !batch.is_empty() {
                stage_together(&mut [(self.tablet, staging, batch.finish())], &self.server.log)?;
                self.server.note_growth(staging.memtable().memory());
            }
            Ok(outcome)
        });
        match self.server.log.check_open() {
            // Nothing was written, and waiting for a log in trouble would only put that in doubt.
            Err(error) if outcome.is_err() => error.into(),
            _ => Staged { outcome, after: staging.last },
        }
    }

    async fn enter(&self, bytes: usize) -> Result<impl Send + use<'a>> {
        self.server.admit(self.tablet, bytes).await?;
        self.tablet.begin_write().await
    }

    fn rules(&self) -> WriteRules<'a> {
        WriteRules { schema: self.schema, now: self.server.around.host.wall_micros() }
    }

    fn check_in_range(&self, row: &[u8]) -> Result<()> {
        let outside = || Error::invalid(format!("The row is outside tablet {}", self.tablet.id));
        (row.is_empty() || self.tablet.range.contains(row)).then_some(()).ok_or_else(outside)
    }
}

fn failure(index: usize, error: Error) -> RowFailure {
    RowFailure { index: index as u32, error }
}

/// A place in the queue for a row, and then the row itself.
struct RowLock<'a> {
    tablet: &'a Tablet,
    row: &'a Bytes,
    queue: Option<Arc<AsyncMutex<()>>>,
    held: Option<OwnedMutexGuard<()>>,
}

impl<'a> RowLock<'a> {
    async fn acquire(tablet: &'a Tablet, row: &'a Bytes) -> Self {
        let queue = tablet.staging().locked_rows.entry(row.clone()).or_default().clone();
        let mut lock = Self { tablet, row, queue: Some(queue.clone()), held: None };
        lock.held = Some(queue.lock_owned().await);
        lock
    }
}

impl Drop for RowLock<'_> {
    fn drop(&mut self) {
        let mut staging = self.tablet.staging();
        (self.held, self.queue) = (None, None);
        if staging.locked_rows.get(self.row).is_some_and(|queue| Arc::strong_count(queue) == 1) {
            staging.locked_rows.remove(self.row);
        }
    }
}
