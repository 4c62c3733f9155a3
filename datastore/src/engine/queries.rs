//! `RunQuery` and `RunAggregationQuery`: batches, cursors and explanations.

use prost::Message;
use tabella_client::routing::Snapshot;
use tabella_proto::datastore::entity_result::ResultType;
use tabella_proto::datastore::query_result_batch::MoreResultsType;
use tabella_proto::datastore::value::ValueType;
use tabella_proto::datastore::*;
use tabella_proto::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::masks::Mask;
use super::{Call, REPLY_BYTES, explain};
use crate::query::{Aggregates, Gap, Hit, Plan, Results, Shape};
use crate::validate::{INDEX_VALUE, require};
use crate::{gql, order, rows};

const RESULTS_PER_BATCH: usize = 500;
const MAX_SUGGESTIONS: usize = 1_000;

impl Call {
    pub(crate) async fn run_query(self, request: RunQueryRequest) -> Result<RunQueryResponse> {
        let (partition, began) = (self.partition(request.partition_id)?, Instant::now());
        let mut reply = RunQueryResponse::default();
        let query = match request.query_type.ok_or_else(no_query)? {
            run_query_request::QueryType::Query(query) => query,
            run_query_request::QueryType::GqlQuery(text) => {
                let (query, aggregations) = gql::parse(&text, &partition)?;
                require(
                    aggregations.is_empty(),
                    || "An aggregation must be sent to RunAggregationQuery",
                )?;
                reply.query.insert(query).clone()
            }
        };
        let shape = Shape::new(&query, &self.scope, &partition.namespace_id, None)?;
        let mask = request.property_mask.map(Mask::parse).transpose()?;
        require(
            mask.is_none() || query.projection.is_empty(),
            || "A projection cannot have a property mask",
        )?;
        let (start, end) =
            (Gap::decode(&query.start_cursor, &shape)?, Gap::decode(&query.end_cursor, &shape)?);
        let mut reading = self.begin_read(request.read_options, Vec::new()).await?;
        let plan = self.plan(&shape, &mut reading.snapshot).await?;

        // Python drops its end cursor after the first batch, so such a query gets all that fits.
        let most = if end.is_some() { usize::MAX } else { RESULTS_PER_BATCH };
        let limit = query.limit.map_or(usize::MAX, |limit| limit as usize);
        let mut results = Results::new(
            &shape,
            &plan,
            start,
            end,
            limit.saturating_add(query.offset as usize + 1),
        );
        let mut batch = QueryResultBatch {
            snapshot_version: reading.snapshot.at,
            read_time: Some(order::timestamp(reading.snapshot.at)),
            ..Default::default()
        };
        batch.set_entity_result_type(match &query.projection[..] {
            [] => ResultType::Full,
            _ if shape.is_keys_only => ResultType::KeyOnly,
            _ => ResultType::Projection,
        });
        batch.set_more_results(MoreResultsType::NoMoreResults);
        let runs = request.explain_options.is_none_or(|options| options.analyze);
        while runs
            && batch.skipped_results < query.offset
            && results.next(&mut reading.snapshot).await?.is_some()
        {
            batch.skipped_results += 1;
        }
        batch.end_cursor = results.gap.encode(&shape);
        if batch.skipped_results > 0 {
            batch.skipped_cursor = batch.end_cursor.clone();
        }
        let mut bytes = 0;
        while runs
            && !results.has_met_end
            && let Some(hit) = results.next(&mut reading.snapshot).await?
        {
            let count = batch.entity_results.len();
            if count == limit || count == most || bytes >= REPLY_BYTES {
                batch.set_more_results(if count == limit {
                    MoreResultsType::MoreResultsAfterLimit
                } else {
                    MoreResultsType::NotFinished
                });
                break;
            }
            batch.end_cursor = results.gap.encode(&shape);
            let mut result = EntityResult {
                cursor: batch.end_cursor.clone(),
                ..result(hit, &shape, &partition)?
            };
            mask.iter().zip(&mut result.entity).for_each(|(mask, entity)| mask.keep_in(entity));
            bytes += result.encoded_len();
            batch.entity_results.push(result);
        }
        if results.has_met_end {
            batch.set_more_results(MoreResultsType::MoreResultsAfterCursor);
        }
        let keys =
            batch.entity_results.iter().filter_map(|result| result.entity.as_ref()?.key.as_ref());
        reply.transaction = reading.finish(|| self.claims(keys.map(rows::entity_of))).await?;
        reply.explain_metrics = request.explain_options.map(|_| {
            explain::metrics(&plan, runs.then_some((&results, batch.entity_results.len(), began)))
        });
        reply.batch = Some(batch);
        Ok(reply)
    }

    pub(crate) async fn run_aggregation_query(
        self,
        request: RunAggregationQueryRequest,
    ) -> Result<RunAggregationQueryResponse> {
        let (partition, began) = (self.partition(request.partition_id)?, Instant::now());
        let mut reply = RunAggregationQueryResponse::default();
        let AggregationQuery { aggregations, query_type } =
            match request.query_type.ok_or_else(no_query)? {
                run_aggregation_query_request::QueryType::AggregationQuery(query) => query,
                run_aggregation_query_request::QueryType::GqlQuery(text) => {
                    let (query, aggregations) = gql::parse(&text, &partition)?;
                    let query_type = Some(aggregation_query::QueryType::NestedQuery(query));
                    reply.query.insert(AggregationQuery { aggregations, query_type }).clone()
                }
            };
        let aggregation_query::QueryType::NestedQuery(query) = query_type.ok_or_else(no_query)?;
        let mut aggregates = Aggregates::new(&aggregations)?;
        let shape = Shape::new(
            &query,
            &self.scope,
            &partition.namespace_id,
            Some(aggregates.properties()),
        )?;
        let (start, end) =
            (Gap::decode(&query.start_cursor, &shape)?, Gap::decode(&query.end_cursor, &shape)?);
        let mut reading = self.begin_read(request.read_options, Vec::new()).await?;
        let plan = self.plan(&shape, &mut reading.snapshot).await?;

        let runs = request.explain_options.is_none_or(|options| options.analyze);
        let last = query.limit.map_or(usize::MAX, |limit| query.offset as usize + limit as usize);
        let mut results = Results::new(&shape, &plan, start, end, last);
        for index in (0..last).take_while(|_| runs) {
            let Some(hit) =
                results.next(&mut reading.snapshot).await?.filter(|_| aggregates.want_more())
            else {
                break;
            };
            if index >= query.offset as usize {
                aggregates.add(&shape, &hit);
            }
        }
        reply.batch = Some(AggregationResultBatch {
            aggregation_results: Vec::from_iter(
                runs.then(|| AggregationResult { aggregate_properties: aggregates.finish() }),
            ),
            more_results: MoreResultsType::NoMoreResults.into(),
            read_time: Some(order::timestamp(reading.snapshot.at)),
        });
        reply.explain_metrics = request
            .explain_options
            .map(|_| explain::metrics(&plan, runs.then_some((&results, 1, began))));
        reply.transaction = reading.finish(Vec::new).await?;
        Ok(reply)
    }

    fn partition(&self, partition: Option<PartitionId>) -> Result<PartitionId> {
        let mut partition = partition.unwrap_or_default();
        self.scope.own_partition(&mut partition).map(|()| partition)
    }

    async fn plan(&self, shape: &Shape, snapshot: &mut Snapshot<'_>) -> Result<Plan> {
        let plan = Plan::new(shape, snapshot).await?;
        if let Some(index) = &plan.missing {
            if self.engine.around.requires_indexes {
                return Err(ErrorKind::FailedPrecondition
                    .because(format!("no matching index found. recommended index is:\n{index}")));
            }
            let mut suggested = self.engine.suggested.lock();
            if suggested.len() < MAX_SUGGESTIONS && suggested.insert(index.clone()) {
                tracing::warn!("a query would be faster with this entry in index.yaml:\n{index}");
            }
        }
        Ok(plan)
    }
}

fn no_query() -> Error {
    Error::invalid("The request has no query")
}

fn result(hit: Hit, shape: &Shape, partition: &PartitionId) -> Result<EntityResult> {
    if let Some(stored) = hit.stored {
        return Ok(stored);
    }
    let key = Key {
        partition_id: Some(partition.clone()),
        path: order::decode_path(&hit.path).ok_or_else(|| rows::damaged(&hit.path))?,
    };
    let as_in_index = |value: Value| match value.value_type {
        Some(ValueType::TimestampValue(time)) => Value {
            meaning: INDEX_VALUE,
            ..super::plain(ValueType::IntegerValue(order::micros(time)))
        },
        _ => value,
    };
    let properties =
        shape.projected.iter().cloned().zip(hit.values.into_iter().map(as_in_index)).collect();
    Ok(EntityResult { entity: Some(Entity { key: Some(key), properties }), ..Default::default() })
}
