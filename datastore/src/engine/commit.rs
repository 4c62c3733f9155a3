//! `Commit`: entities and their index rows change together, or not at all.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use tabella_client::routing::Snapshot;
use tabella_proto::datastore::commit_request::{Mode, TransactionSelector};
use tabella_proto::datastore::{CommitRequest, CommitResponse, Mutation, transaction_options};
use tabella_proto::transactions::{Intent, OracleRequest, Version};
use tabella_proto::{Error, KeyRange, Result};

use super::Call;
use super::mutation::{Change, Draft};
use super::reading::overtaken;
use super::transactions::Transaction;
use crate::index::States;
use crate::order;
use crate::validate::require;

/// Datastore has no such limit, but the reply must fit in 4 MiB.
pub(super) const MAX_MUTATIONS: usize = 20_000;
/// A commit whose reply the caller could not take would be applied, but its ids never learnt.
const MAX_REPLY_BYTES: usize = 4_000_000;
/// What a result grows by when it gets the commit's time.
const DATING_BYTES: usize = 40;
/// With their index rows, and apart from that the entities that they replace.
const MAX_WRITE_BYTES: usize = 64 << 20;
/// Claims keep rivals apart, so a commit is seldom built twice.
const MAX_BUILDS: usize = 20;

impl Call {
    /// It runs to its end without its caller, so that its locks go and its outcome is recorded.
    pub(crate) async fn commit(self, request: CommitRequest) -> Result<CommitResponse> {
        self.engine
            .around
            .host
            .clone()
            .spawn_to_completion(async move { self.commit_once(request).await })
            .await
    }

    async fn commit_once(&self, request: CommitRequest) -> Result<CommitResponse> {
        let is_transactional =
            Mode::try_from(request.mode).map_err(Error::invalid)? != Mode::NonTransactional;
        require(
            is_transactional == request.transaction_selector.is_some(),
            || "A TRANSACTIONAL commit needs a transaction, and a NON_TRANSACTIONAL one must have none",
        )?;
        let Some(TransactionSelector::Transaction(id)) = &request.transaction_selector else {
            if let Some(TransactionSelector::SingleUseTransaction(options)) =
                &request.transaction_selector
            {
                require(
                    !matches!(options.mode, Some(transaction_options::Mode::ReadOnly(_))),
                    || "A single-use transaction must be read-write",
                )?;
            }
            let mut claimant = OracleRequest::default();
            let outcome =
                self.write(request.mutations, is_transactional, None, &mut claimant).await;
            self.release(claimant.transaction).await;
            return outcome;
        };
        let mut transaction = self.resume(id).await?;
        if let Some(outcome) = &transaction.outcome {
            return outcome.clone();
        }
        let outcome = if request.mutations.is_empty() {
            Ok(CommitResponse {
                commit_time: Some(order::timestamp(transaction.at)),
                ..Default::default()
            })
        } else if transaction.is_read_only {
            Err(Error::invalid("A read-only transaction cannot write"))
        } else {
            self.write(
                request.mutations,
                true,
                Some(&transaction),
                &mut transaction.request(Intent::None, Vec::new()),
            )
            .await
        };
        // After a passing fault nothing has happened, and the same commit may be sent again.
        if !outcome.as_ref().is_err_and(Error::is_passing) {
            self.end(&mut transaction, outcome.clone()).await;
        }
        outcome
    }

    async fn write(
        &self,
        mutations: Vec<Mutation>,
        is_transactional: bool,
        transaction: Option<&Transaction>,
        claimant: &mut OracleRequest,
    ) -> Result<CommitResponse> {
        require(mutations.len() <= MAX_MUTATIONS, || {
            format!("A commit is limited to {MAX_MUTATIONS} mutations")
        })?;
        let mut changes = mutations
            .into_iter()
            .map(|it| Change::parse(it, &self.scope))
            .collect::<Result<Vec<_>>>()?;
        self.complete(
            changes.iter_mut().filter(|it| it.is_allocated).map(|it| &mut it.key).collect(),
        )
        .await?;
        let rows = Vec::from_iter(changes.iter().map(|change| crate::rows::entity_of(&change.key)));
        let mut last_changes = BTreeMap::new();
        for (row, change) in rows.iter().zip(&changes) {
            last_changes
                .insert(row, change)
                .map_or(Ok(()), |earlier| change.check_follows(earlier, is_transactional))?;
        }
        (claimant.intent, claimant.rows) =
            (Intent::Commit.into(), self.claims(last_changes.keys()));
        let entities = Vec::from_iter(last_changes.keys().map(|row| KeyRange::single(row)));

        for _ in 0..MAX_BUILDS {
            let grant = self.table.consult(claimant.clone()).await?;
            claimant.transaction = grant.transaction;
            let mut reads = transaction.map_or(Vec::new(), |it| it.reads.clone());
            if !self
                .table
                .is_unchanged(reads.clone(), transaction.map_or(0, |it| it.at), grant.time)
                .await?
            {
                return Err(overtaken());
            }
            let mut snapshot =
                Snapshot { read: Some(Vec::new()), ..Snapshot::new(&self.table, grant.time) };
            let (mut reply, writes) =
                self.build(&mut snapshot, entities.clone(), &rows, &changes).await?;
            reads.extend(snapshot.read.unwrap_or_default());
            let time = if writes.is_empty() {
                Some(grant.time)
            } else {
                self.table.commit(reads, grant.time, writes).await?
            };
            if let Some(time) = time {
                reply
                    .mutation_results
                    .iter_mut()
                    .for_each(|result| super::mutation::date(result, time));
                reply.commit_time = is_transactional.then(|| order::timestamp(time));
                return Ok(reply);
            }
        }
        Err(overtaken())
    }

    /// Applies `changes` to the entities as the snapshot has them, and returns the rows that differ.
    async fn build(
        &self,
        snapshot: &mut Snapshot<'_>,
        mut entities: Vec<KeyRange>,
        rows: &[Bytes],
        changes: &[Change],
    ) -> Result<(CommitResponse, Vec<Version>)> {
        let too_large =
            || "The commit is too large: with their index rows, its entities are limited to 64 MiB";
        let (states, are_stored) = States::read(snapshot).await?;
        let (mut drafts, mut bytes) = (BTreeMap::new(), 0);
        while !entities.is_empty() {
            for row in snapshot.next_page(&mut entities, u32::MAX).await? {
                bytes += row.value.len();
                require(bytes <= MAX_WRITE_BYTES, too_large)?;
                drafts.insert(row.key.clone(), Draft::of(&row)?);
            }
        }
        let (mut reply, mut bytes) = (CommitResponse::default(), 0);
        for (row, change) in rows.iter().zip(changes) {
            let draft = drafts.entry(row.clone()).or_default();
            let result = draft.apply(change, &self.scope, snapshot.at)?;
            bytes += result.encoded_len() + DATING_BYTES;
            require(
                bytes <= MAX_REPLY_BYTES,
                || "The commit is too large: its reply, with the new keys, is limited to 4 MB",
            )?;
            reply.mutation_results.push(result);
        }
        let (composites, mut writes, mut bytes) =
            (states.maintained(), Vec::with_capacity(8 * drafts.len()), 0);
        for (row, draft) in drafts {
            let before = writes.len();
            draft.add_writes(row, &composites, &mut writes)?;
            reply.index_updates += (writes.len() - before).saturating_sub(1) as i32;
            bytes += writes[before..].iter().map(Message::encoded_len).sum::<usize>();
            require(bytes <= MAX_WRITE_BYTES, too_large)?;
        }
        writes.extend((!are_stored && !writes.is_empty()).then(|| states.write()));
        Ok((reply, writes))
    }
}
