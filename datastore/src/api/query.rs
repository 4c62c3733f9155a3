//! Builds queries, and streams their results.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use tabella_proto::datastore::property_filter::Operator;
use tabella_proto::datastore::property_order::Direction;
use tabella_proto::datastore::query_result_batch::MoreResultsType;
use tabella_proto::datastore::read_options::ConsistencyType;
use tabella_proto::datastore::{
    self as wire, EntityResult, PropertyReference, run_query_request::QueryType,
};

use crate::index::KEY;
use crate::{Datastore, Entity, Filter, Key, Result};

/// Which entities of one kind to find, and in what order.
#[derive(Clone, Debug)]
#[must_use]
pub struct Query {
    pub(crate) query: wire::Query,
    namespace: String,
}

fn reference(name: impl AsRef<str>) -> PropertyReference {
    PropertyReference { name: name.as_ref().into() }
}

impl Query {
    /// Every entity of a kind, in the default namespace.
    pub fn new(kind: &str) -> Self {
        Self::from_wire(wire::Query {
            kind: vec![wire::KindExpression { name: kind.into() }],
            ..Default::default()
        })
    }

    #[doc(hidden)]
    pub fn from_wire(query: wire::Query) -> Self {
        Self { query, namespace: String::new() }
    }

    /// Looks in another namespace.
    pub fn namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// Finds only what passes this, and any filter that was given before.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.query.filter = self
            .query
            .filter
            .map(Filter)
            .into_iter()
            .chain([filter])
            .reduce(Filter::and)
            .map(|it| it.0);
        self
    }

    /// Finds only this entity and its descendants, in its namespace.
    pub fn ancestor(self, key: Key) -> Self {
        self.namespace(key.namespace()).filter(Filter::of(KEY, Operator::HasAncestor, key))
    }

    /// Sorts upwards by a property, after any order that was given before.
    pub fn order_by(self, property: &str) -> Self {
        self.order(property, Direction::Ascending)
    }

    /// Sorts downwards by a property, after any order that was given before.
    pub fn order_by_descending(self, property: &str) -> Self {
        self.order(property, Direction::Descending)
    }

    /// Returns only these indexed properties: a result for each combination of their elements.
    pub fn project(mut self, properties: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.query.projection = properties
            .into_iter()
            .map(|name| wire::Projection { property: Some(reference(name)) })
            .collect();
        self
    }

    /// Returns entities with nothing but their keys.
    pub fn keys_only(self) -> Self {
        self.project([KEY])
    }

    /// Returns only the first result for each combination of these properties' values.
    pub fn distinct_on(mut self, properties: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.query.distinct_on = properties.into_iter().map(reference).collect();
        self
    }

    /// Stops after this many results.
    pub fn limit(mut self, results: u32) -> Self {
        self.query.limit = Some(results.try_into().unwrap_or(i32::MAX));
        self
    }

    /// Passes over this many results first.
    pub fn offset(mut self, results: u32) -> Self {
        self.query.offset = results.try_into().unwrap_or(i32::MAX);
        self
    }

    /// Goes on from an [`Entities::cursor`] of the same query.
    pub fn start_at(mut self, cursor: impl Into<Bytes>) -> Self {
        self.query.start_cursor = cursor.into();
        self
    }

    fn order(mut self, property: &str, direction: Direction) -> Self {
        self.query.order.push(wire::PropertyOrder {
            property: Some(reference(property)),
            direction: direction.into(),
        });
        self
    }

    pub(super) fn partition(&self) -> Option<wire::PartitionId> {
        Some(wire::PartitionId { namespace_id: self.namespace.clone(), ..Default::default() })
    }
}

/// The results of a query, all from one snapshot, fetched a batch at a time.
#[must_use]
pub struct Entities {
    results: BoxStream<'static, Result<EntityResult>>,
    cursor: Bytes,
}

impl Entities {
    pub(super) fn new(
        store: Datastore,
        query: Query,
        consistency: Option<ConsistencyType>,
    ) -> Self {
        let cursor = query.query.start_cursor.clone();
        let batches = stream::try_unfold(Some((store, query, consistency)), |state| async move {
            let Some((store, mut query, consistency)) = state else { return Result::<_>::Ok(None) };
            let request = wire::RunQueryRequest {
                partition_id: query.partition(),
                read_options: Some(wire::ReadOptions { consistency_type: consistency.clone() }),
                query_type: Some(QueryType::Query(query.query.clone())),
                ..Default::default()
            };
            let batch = store.call(request).await?.batch.unwrap_or_default();
            let is_unfinished = batch.more_results() == MoreResultsType::NotFinished;
            query.query.offset -= batch.skipped_results;
            query.query.limit =
                query.query.limit.map(|limit| limit - batch.entity_results.len() as i32);
            let rest = (
                store,
                query.start_at(batch.end_cursor),
                consistency.or(batch.read_time.map(ConsistencyType::ReadTime)),
            );
            Ok(Some((stream::iter(batch.entity_results).map(Ok), is_unfinished.then_some(rest))))
        });
        Self { results: batches.try_flatten().boxed(), cursor }
    }

    /// The place just after the last result that was taken, for [`Query::start_at`].
    pub fn cursor(&self) -> Bytes {
        self.cursor.clone()
    }
}

impl Stream for Entities {
    type Item = Result<Entity>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = ready!(self.results.poll_next_unpin(context)).transpose()?;
        Poll::Ready(next.map(|result| {
            self.cursor = result.cursor;
            Ok(Entity(result.entity.unwrap_or_default()))
        }))
    }
}
