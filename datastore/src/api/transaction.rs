//! Transactions that are run again until they get through.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tabella_proto::datastore::mutation::Operation;
use tabella_proto::datastore::read_options::ConsistencyType;
use tabella_proto::datastore::transaction_options::{Mode, ReadWrite};
use tabella_proto::datastore::{BeginTransactionRequest, RollbackRequest, TransactionOptions};

use crate::{Datastore, Entities, Entity, Error, ErrorKind, Key, Query, Result};

/// A transaction keeps its age over its attempts, so it seldom needs more than a few.
const MAX_ATTEMPTS: usize = 50;

/// Reads that see one snapshot, and writes that are applied together at the end. The reads do not
/// see the transaction's own writes.
pub struct Transaction {
    store: Datastore,
    id: Bytes,
    writes: Arc<Mutex<Vec<Operation>>>,
}

impl Transaction {
    /// One entity, if it exists.
    pub async fn get(&self, key: &Key) -> Result<Option<Entity>> {
        Ok(self.get_all(std::slice::from_ref(key)).await?.pop().flatten())
    }

    /// An answer for each key, in order.
    pub async fn get_all(&self, keys: &[Key]) -> Result<Vec<Option<Entity>>> {
        self.store.look_up(keys, Some(ConsistencyType::Transaction(self.id.clone()))).await
    }

    /// A stream of a query's results. The transaction commits only if they are still the same.
    pub fn query(&self, query: Query) -> Entities {
        Entities::new(
            self.store.clone(),
            query,
            Some(ConsistencyType::Transaction(self.id.clone())),
        )
    }

    /// Creates or replaces an entity.
    pub fn put(&self, entity: Entity) {
        self.writes.lock().push(Operation::Upsert(entity.0));
    }

    /// Creates an entity. If it exists, the transaction fails with [`ErrorKind::AlreadyExists`].
    pub fn insert(&self, entity: Entity) {
        self.writes.lock().push(Operation::Insert(entity.0));
    }

    /// Deletes an entity, if it exists.
    pub fn delete(&self, key: Key) {
        self.writes.lock().push(Operation::Delete(key.0));
    }
}

impl Datastore {
    /// Runs `body` as a serializable transaction over any entities, again if another got in its
    /// way. If `body` fails, nothing is written.
    ///
    /// ```
    /// # use tabella_datastore::{Datastore, Entity, Key, Value};
    /// # tabella::example(async |address| {
    /// # let store = Datastore::connect(address).await?;
    /// let key = &Key::new("Counter", "visits");
    /// let visit = || store.transaction(|transaction| async move {
    ///     let counter = transaction.get(key).await?.and_then(|counter| counter.get("n"));
    ///     let n = if let Some(Value::Integer(n)) = counter { n + 1 } else { 1 };
    ///     transaction.put(Entity::new(key.clone()).with("n", n));
    ///     Ok(n)
    /// });
    /// let (first, second) = futures::try_join!(visit(), visit())?;
    /// assert_eq!(first + second, 3);
    /// # Ok(()) });
    /// ```
    pub async fn transaction<T, F: Future<Output = Result<T>>>(
        &self,
        mut body: impl FnMut(Transaction) -> F,
    ) -> Result<T> {
        let (mut id, mut attempts) = (Bytes::new(), 0);
        loop {
            let options = TransactionOptions {
                mode: Some(Mode::ReadWrite(ReadWrite { previous_transaction: id })),
            };
            id = self
                .call(BeginTransactionRequest {
                    transaction_options: Some(options),
                    ..Default::default()
                })
                .await?
                .transaction;
            let writes = Arc::<Mutex<Vec<Operation>>>::default();
            let outcome: Result<T, Error> = match body(Transaction {
                store: self.clone(),
                id: id.clone(),
                writes: writes.clone(),
            })
            .await
            {
                Ok(result) => {
                    let writes = std::mem::take(&mut *writes.lock());
                    self.commit(writes, Some(id.clone())).await.map(|_| result)
                }
                Err(error) => {
                    // If this fails, the transaction expires.
                    let _ = self
                        .call(RollbackRequest { transaction: id.clone(), ..Default::default() })
                        .await;
                    Err(error)
                }
            };
            attempts += 1;
            if attempts == MAX_ATTEMPTS
                || !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Aborted)
            {
                return outcome;
            }
        }
    }
}
