//! The transactions that are open on this node, and the outcomes of those that have ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use tabella_proto::datastore::transaction_options::Mode;
use tabella_proto::datastore::*;
use tabella_proto::transactions::{Intent, OracleRequest};
use tabella_proto::{Error, ErrorKind, KeyRange, Result};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::Call;
use crate::validate::{Scope, require};

const LIFE: Duration = Duration::from_secs(270);
const IDLE_LIFE: Duration = Duration::from_secs(60);
const SWEEP_PERIOD: Duration = Duration::from_secs(1);
/// For all transactions' read sets and outcomes together.
const MEMORY_BYTES: usize = 128 << 20;
const TRANSACTION_BYTES: usize = 1 << 10;

#[derive(Message)]
struct TransactionId {
    /// The node on which it began.
    #[prost(string, tag = "1")]
    address: String,
    /// When it began, which no other transaction shares.
    #[prost(int64, tag = "2")]
    began: i64,
    /// When its first attempt began.
    #[prost(int64, tag = "3")]
    born: i64,
}

pub(super) fn owner(id: &[u8]) -> Option<String> {
    TransactionId::decode(id).ok().filter(|_| !id.is_empty()).map(|id| id.address)
}

pub(super) struct Transaction {
    pub began: i64,
    pub born: i64,
    pub is_read_only: bool,
    /// Everything that it has read was true at this time.
    pub at: i64,
    pub reads: Vec<KeyRange>,
    /// What its commit returned, or an error if it ended in another way.
    pub outcome: Option<Result<CommitResponse>>,
    scope: Scope,
    opened: Instant,
    used: Instant,
    memory: OwnedSemaphorePermit,
}

type ById = BTreeMap<Bytes, Arc<AsyncMutex<Transaction>>>;

pub(super) struct Transactions {
    all: Mutex<(ById, Instant)>,
    memory: Arc<Semaphore>,
}

impl Default for Transactions {
    fn default() -> Self {
        Self {
            all: Mutex::new((BTreeMap::new(), Instant::now())),
            memory: Arc::new(Semaphore::new(MEMORY_BYTES)),
        }
    }
}

impl Transaction {
    fn has_expired(&self) -> bool {
        self.used.elapsed() > IDLE_LIFE || (self.outcome.is_none() && self.opened.elapsed() > LIFE)
    }

    pub(super) fn check_open(&self) -> Result<()> {
        match &self.outcome {
            None => Ok(()),
            Some(Err(error)) if error.kind() == ErrorKind::Aborted => Err(error.clone()),
            Some(_) => Err(expired()),
        }
    }

    pub(super) fn request(&self, intent: Intent, rows: Vec<u64>) -> OracleRequest {
        OracleRequest {
            transaction: self.began,
            born: self.born,
            intent: intent.into(),
            rows,
            ..Default::default()
        }
    }
}

fn expired() -> Error {
    Error::invalid("The transaction has expired or is no longer valid")
}

impl Transactions {
    /// Outcomes go early if the memory is needed. A repeated commit is then refused, not applied.
    pub(super) fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let (all, swept) = &mut *self.all.lock();
        let is_short = self.memory.available_permits() < bytes;
        if swept.elapsed() > if is_short { SWEEP_PERIOD / 10 } else { SWEEP_PERIOD } {
            let is_done = |it: &Transaction| it.has_expired() || (is_short && it.outcome.is_some());
            all.retain(|_, transaction| !transaction.try_lock().is_ok_and(|it| is_done(&it)));
            *swept = Instant::now();
        }
        let permit = u32::try_from(bytes)
            .ok()
            .and_then(|bytes| self.memory.clone().try_acquire_many_owned(bytes).ok());
        permit.ok_or_else(|| {
            ErrorKind::Unavailable.because("Too many transactions are open: try again")
        })
    }
}

impl Call {
    pub(crate) async fn begin_transaction(
        self,
        request: BeginTransactionRequest,
    ) -> Result<BeginTransactionResponse> {
        Ok(BeginTransactionResponse {
            transaction: self.begin(request.transaction_options.unwrap_or_default()).await?,
        })
    }

    /// Succeeds after a failed commit too, since Google's samples call it then.
    pub(crate) async fn rollback(self, request: RollbackRequest) -> Result<RollbackResponse> {
        let mut transaction = self.resume(&request.transaction).await?;
        match &transaction.outcome {
            None => self.end(&mut transaction, Err(expired())).await,
            Some(outcome) => require(outcome.is_err(), || "The transaction has been committed")?,
        }
        Ok(RollbackResponse {})
    }

    pub(super) async fn begin(&self, options: TransactionOptions) -> Result<Bytes> {
        let (transactions, began) = (&self.engine.transactions, self.table.now().await?);
        let (mut born, mut at) = (began, began);
        match &options.mode {
            Some(Mode::ReadOnly(mode)) => {
                at = mode.read_time.map_or(Ok(at), |time| super::reading::past(time, began))?
            }
            Some(Mode::ReadWrite(mode)) => {
                let previous = TransactionId::decode(&mode.previous_transaction[..]).ok();
                born = previous
                    .map(|it| it.born)
                    .filter(|born| (1..began).contains(born))
                    .unwrap_or(born);
            }
            None => {}
        }
        let transaction = Transaction {
            began,
            born,
            is_read_only: matches!(options.mode, Some(Mode::ReadOnly(_))),
            at,
            reads: Vec::new(),
            outcome: None,
            scope: self.scope.clone(),
            opened: Instant::now(),
            used: Instant::now(),
            memory: transactions.reserve(TRANSACTION_BYTES)?,
        };
        let id = Bytes::from(
            TransactionId { address: self.engine.around.address.clone(), began, born }
                .encode_to_vec(),
        );
        transactions.all.lock().0.insert(id.clone(), Arc::new(AsyncMutex::new(transaction)));
        Ok(id)
    }

    /// A transaction's requests take turns.
    pub(super) async fn resume(&self, id: &Bytes) -> Result<OwnedMutexGuard<Transaction>> {
        let transaction = self.engine.transactions.all.lock().0.get(id).cloned();
        let mut transaction = transaction.ok_or_else(expired)?.lock_owned().await;
        if transaction.has_expired() || transaction.scope != self.scope {
            return Err(expired());
        }
        transaction.used = Instant::now();
        Ok(transaction)
    }

    pub(super) fn add_reads(
        &self,
        transaction: &mut Transaction,
        mut reads: Vec<KeyRange>,
    ) -> Result<()> {
        // A bound may be a slice of a whole page.
        reads
            .iter_mut()
            .for_each(|range| *range = KeyRange::new(range.start.to_vec(), range.end.to_vec()));
        let bytes = reads.iter().map(|range| size_of::<KeyRange>() + range.encoded_len()).sum();
        require(
            transaction.memory.num_permits() + bytes <= MEMORY_BYTES / 8,
            || "The transaction has read too many keys",
        )?;
        transaction.memory.merge(self.engine.transactions.reserve(bytes)?);
        transaction.reads.append(&mut reads);
        Ok(())
    }

    /// Records the outcome for a repeated commit, and frees all else.
    pub(super) async fn end(&self, transaction: &mut Transaction, outcome: Result<CommitResponse>) {
        drop(transaction.memory.split(transaction.memory.num_permits() - TRANSACTION_BYTES));
        let bytes = outcome.as_ref().map_or(0, |reply| {
            reply.encoded_len() + reply.mutation_results.len() * size_of::<MutationResult>()
        });
        transaction.outcome =
            Some(match self.engine.transactions.reserve(bytes) {
                Ok(memory) => {
                    transaction.memory.merge(memory);
                    outcome
                }
                Err(_) => Err(ErrorKind::UnknownOutcome
                    .because("The transaction's outcome is no longer known")),
            });
        (transaction.reads, transaction.used) = (Vec::new(), Instant::now());
        if !transaction.is_read_only {
            self.release(transaction.began).await;
        }
    }

    /// If this fails, the claims lapse.
    pub(super) async fn release(&self, transaction: i64) {
        let table = tabella_client::routing::TableRoute {
            timeout: Duration::from_secs(1),
            ..self.table.clone()
        };
        let _ = table
            .consult(OracleRequest {
                transaction,
                intent: Intent::Release.into(),
                ..Default::default()
            })
            .await;
    }
}
