//! A connection to one database.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tabella_client::routing::{Peers, Router, TableRoute};
use tabella_proto::datastore::aggregation_query::{Aggregation, QueryType, aggregation};
use tabella_proto::datastore::commit_request::{Mode, TransactionSelector};
use tabella_proto::datastore::mutation::Operation;
use tabella_proto::datastore::read_options::ConsistencyType;
use tabella_proto::datastore::{self as wire, run_aggregation_query_request};
use tabella_proto::{ErrorKind, Result as WireResult};
use tokio::time::{Instant, sleep};

use crate::engine::Engine;
use crate::{Entities, Entity, Key, Options, Query, Result, Rpc, Value};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const KEYS_PER_LOOKUP: usize = 1_000;

/// The entities of one database. Clones share connections.
#[derive(Clone)]
pub struct Datastore {
    way: Way,
    router: Arc<Router>,
    project: String,
    database: String,
    pub(super) timeout: Duration,
}

#[derive(Clone)]
enum Way {
    Local(Arc<Engine>),
    Remote(Arc<Peers>, Arc<[String]>),
}

impl Datastore {
    /// Connects to the default database of the project `local`, at `HOST:PORT`. Several addresses,
    /// with commas between them, keep it working when one of those nodes is down.
    pub async fn connect(address: &str) -> Result<Self> {
        Self::connect_with(address, Options::default()).await
    }

    /// The same, with settings.
    pub async fn connect_with(address: &str, options: Options) -> Result<Self> {
        Ok(Self::beside(&tabella_client::Client::connect_with(address, options).await?)?)
    }

    #[doc(hidden)]
    pub fn beside(client: &tabella_client::Client) -> WireResult<Self> {
        let (addresses, credentials, timeout) = client.settings();
        let way = Way::Remote(
            Peers::new(credentials.clone())?,
            addresses.split(',').map(|it| it.trim().into()).collect(),
        );
        Ok(Self {
            way,
            router: client.router().clone(),
            project: client.project().into(),
            database: String::new(),
            timeout,
        })
    }

    #[doc(hidden)]
    pub fn over(engine: Arc<Engine>, project: &str) -> Self {
        Self {
            router: engine.router().clone(),
            way: Way::Local(engine),
            project: project.into(),
            database: String::new(),
            timeout: Duration::from_secs(15),
        }
    }

    /// Another database of the project. Any name can be used without being created.
    #[must_use]
    pub fn database(&self, name: &str) -> Self {
        Self { database: name.into(), ..self.clone() }
    }

    /// One entity, if it exists.
    pub async fn get(&self, key: &Key) -> Result<Option<Entity>> {
        Ok(self.get_all(std::slice::from_ref(key)).await?.pop().flatten())
    }

    /// An answer for each key, in order, all from one snapshot.
    pub async fn get_all(&self, keys: &[Key]) -> Result<Vec<Option<Entity>>> {
        self.look_up(keys, None).await
    }

    /// Creates or replaces an entity. Returns its key, with an id if that had none.
    pub async fn put(&self, entity: Entity) -> Result<Key> {
        let key = entity.0.key.clone().unwrap_or_default();
        Ok(self.put_all([entity]).await?.pop().unwrap_or(Key(key)))
    }

    /// The same for several entities, which are stored all or not at all.
    pub async fn put_all(&self, entities: impl IntoIterator<Item = Entity>) -> Result<Vec<Key>> {
        let (keys, operations): (Vec<_>, _) =
            entities.into_iter().map(|it| (it.0.key.clone(), Operation::Upsert(it.0))).unzip();
        let results = self.commit(operations, None).await?.mutation_results;
        Ok(results
            .into_iter()
            .zip(keys)
            .filter_map(|(result, key)| result.key.or(key).map(Key))
            .collect())
    }

    /// Deletes an entity, if it exists.
    pub async fn delete(&self, key: Key) -> Result<()> {
        self.commit(vec![Operation::Delete(key.0)], None).await.map(drop)
    }

    /// Completes a key with an id that nothing else gets.
    pub async fn allocate_id(&self, key: Key) -> Result<Key> {
        let mut reply =
            self.call(wire::AllocateIdsRequest { keys: vec![key.0], ..Default::default() }).await?;
        Ok(Key(reply.keys.pop().unwrap_or_default()))
    }

    /// A stream of a query's results.
    pub fn query(&self, query: Query) -> Entities {
        Entities::new(self.clone(), query, None)
    }

    /// How many results a query has.
    pub async fn count(&self, query: Query) -> Result<u64> {
        let count = self.aggregate(query, aggregation::Operator::Count(Default::default())).await?;
        Ok(if let Value::Integer(count) = count { count.unsigned_abs() } else { 0 })
    }

    /// The sum of a property over a query's results: an integer if it can be, or else a double.
    pub async fn sum(&self, query: Query, property: &str) -> Result<Value> {
        let property = Some(wire::PropertyReference { name: property.into() });
        self.aggregate(query, aggregation::Operator::Sum(aggregation::Sum { property })).await
    }

    /// The mean of a property over a query's results, if any has a number there.
    pub async fn average(&self, query: Query, property: &str) -> Result<Option<f64>> {
        let property = Some(wire::PropertyReference { name: property.into() });
        let mean = self
            .aggregate(query, aggregation::Operator::Avg(aggregation::Avg { property }))
            .await?;
        Ok(if let Value::Double(mean) = mean { Some(mean) } else { None })
    }

    pub(super) fn table(&self) -> WireResult<TableRoute> {
        Ok(TableRoute {
            router: self.router.clone(),
            name: tabella_proto::names::database_table(&self.project, &self.database)?,
            timeout: self.timeout,
        })
    }

    async fn aggregate(&self, query: Query, operator: aggregation::Operator) -> Result<Value> {
        let (partition_id, aggregations) = (
            query.partition(),
            vec![Aggregation { alias: String::new(), operator: Some(operator) }],
        );
        let query = wire::AggregationQuery {
            aggregations,
            query_type: Some(QueryType::NestedQuery(query.query)),
        };
        let query_type = Some(run_aggregation_query_request::QueryType::AggregationQuery(query));
        let reply = self
            .call(wire::RunAggregationQueryRequest {
                partition_id,
                query_type,
                ..Default::default()
            })
            .await?;
        let result = reply.batch.and_then(|mut batch| {
            batch.aggregation_results.pop()?.aggregate_properties.pop_first()
        });
        Ok(result.map_or(Value::Null, |(_, value)| Value::from_wire(value)))
    }

    pub(super) async fn look_up(
        &self,
        keys: &[Key],
        mut consistency: Option<ConsistencyType>,
    ) -> Result<Vec<Option<Entity>>> {
        let (mut wanted, mut found) =
            (Vec::from_iter(keys.iter().map(|key| key.0.clone())), HashMap::new());
        while !wanted.is_empty() {
            let keys = wanted.split_off(wanted.len().saturating_sub(KEYS_PER_LOOKUP));
            let read_options = Some(wire::ReadOptions { consistency_type: consistency.clone() });
            let reply =
                self.call(wire::LookupRequest { keys, read_options, ..Default::default() }).await?;
            found.extend(
                reply
                    .found
                    .into_iter()
                    .filter_map(|it| it.entity.map(Entity))
                    .map(|it| (it.key(), it)),
            );
            wanted.extend(reply.deferred);
            consistency = consistency.or(reply.read_time.map(ConsistencyType::ReadTime));
        }
        Ok(keys.iter().map(|key| found.get(&Some(key.clone())).cloned()).collect())
    }

    pub(super) async fn commit(
        &self,
        operations: Vec<Operation>,
        transaction: Option<bytes::Bytes>,
    ) -> Result<wire::CommitResponse> {
        let mutations = operations
            .into_iter()
            .map(|it| wire::Mutation { operation: Some(it), ..Default::default() })
            .collect();
        let selector = transaction.map_or(
            TransactionSelector::SingleUseTransaction(Default::default()),
            TransactionSelector::Transaction,
        );
        self.call(wire::CommitRequest {
            mode: Mode::Transactional.into(),
            mutations,
            transaction_selector: Some(selector),
            ..Default::default()
        })
        .await
    }

    /// Sends a request to one node after another, for as long as that is safe.
    #[doc(hidden)]
    pub async fn call<R: Rpc>(&self, mut request: R) -> Result<R::Reply> {
        let [project, database] = request.scope();
        (*project, *database) = (self.project.clone(), self.database.clone());
        let (peers, addresses) = match &self.way {
            Way::Local(engine) => return Ok(engine.call(request, self.timeout).await?),
            Way::Remote(peers, addresses) => (peers, addresses),
        };
        let (deadline, mut tries) = (Instant::now() + self.timeout, 0);
        loop {
            let error = match peers
                .call(
                    &addresses[tries % addresses.len()],
                    &R::path(),
                    request.clone(),
                    self.timeout,
                )
                .await
            {
                Err(error) if error.kind() == ErrorKind::UnknownOutcome && !R::WRITES => {
                    ErrorKind::Unavailable.because(error)
                }
                Err(error) => error,
                Ok(reply) => return Ok(reply),
            };
            tries += 1;
            if !error.is_passing() || Instant::now() >= deadline {
                return Err(error.into());
            } else if tries % addresses.len() == 0 {
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}
