//! Google's Datastore API, as any server is driven through it. Every answer is checked.

use anyhow::{Context, Result, ensure};
use prost::Message;
use tabella_proto::datastore::key::{PathElement, path_element::IdType};
use tabella_proto::datastore::value::ValueType;
use tabella_proto::datastore::{
    CommitRequest, CommitResponse, Entity, Filter, Key, KindExpression, Mutation, PartitionId,
    PropertyFilter, PropertyReference, Query, RunQueryRequest, RunQueryResponse, Value,
    commit_request, filter, mutation, property_filter, run_query_request,
};
use tonic::transport::Channel;

use crate::bigtable::{call, connect};
use crate::data;
use crate::load::{self, Cost, Until};
use crate::server::Process;

const COMMIT_ENTITIES: u64 = 250;
const LIMIT: u64 = 20;
/// The property that queries filter on. Each number below a kind's size occurs once.
const RANK: &str = "rank";

/// The entities of one kind, in a project of its own.
pub(crate) struct Kind {
    channel: Channel,
    project: String,
    size: u64,
}

impl Kind {
    pub(crate) async fn open(address: &str, project: &str, size: u64) -> Result<Self> {
        Ok(Self { channel: connect(address).await?, project: project.into(), size })
    }

    pub(crate) async fn fill(&self, server: Process) -> Result<Cost> {
        let commit = async |number| self.commit(number * COMMIT_ENTITIES).await;
        load::cost(&[server], Until::Calls(self.size / COMMIT_ENTITIES), 2, commit).await
    }

    /// Reads the 20 entities from a random rank on.
    pub(crate) async fn query(&self) -> Result<u64> {
        let first = data::uniform(self.size - LIMIT) as i64;
        let condition = PropertyFilter {
            property: Some(PropertyReference { name: RANK.into() }),
            op: property_filter::Operator::GreaterThanOrEqual.into(),
            value: Some(value(ValueType::IntegerValue(first))),
        };
        let query = Query {
            kind: vec![KindExpression { name: "Employee".into() }],
            filter: Some(Filter {
                filter_type: Some(filter::FilterType::PropertyFilter(condition)),
            }),
            limit: Some(LIMIT as i32),
            ..Query::default()
        };
        let request = RunQueryRequest {
            project_id: self.project.clone(),
            query_type: Some(run_query_request::QueryType::Query(query)),
            ..RunQueryRequest::default()
        };
        let reply: RunQueryResponse =
            self.ask("/google.datastore.v1.Datastore/RunQuery", request).await?;
        let results = reply.batch.unwrap_or_default().entity_results.into_iter();
        let ranks = results.map(|it| it.entity?.properties.remove(RANK)?.value_type);
        let expected = (first..first + LIMIT as i64).map(|it| Some(ValueType::IntegerValue(it)));
        ensure!(ranks.eq(expected), "the entities from rank {first} on are wrong");
        Ok(1)
    }

    async fn commit(&self, first: u64) -> Result<u64> {
        let upsert = |number| Mutation {
            operation: Some(mutation::Operation::Upsert(self.entity(number))),
            ..Mutation::default()
        };
        let request = CommitRequest {
            project_id: self.project.clone(),
            mode: commit_request::Mode::NonTransactional.into(),
            mutations: (first..first + COMMIT_ENTITIES).map(upsert).collect(),
            ..CommitRequest::default()
        };
        let reply: CommitResponse =
            self.ask("/google.datastore.v1.Datastore/Commit", request).await?;
        ensure!(reply.mutation_results.len() as u64 == COMMIT_ENTITIES, "results are missing");
        Ok(COMMIT_ENTITIES)
    }

    fn entity(&self, number: u64) -> Entity {
        let rank = data::shuffled(number, self.size) as i64;
        let key = Key {
            partition_id: Some(PartitionId {
                project_id: self.project.clone(),
                ..PartitionId::default()
            }),
            path: vec![PathElement {
                kind: "Employee".into(),
                id_type: Some(IdType::Id(number as i64 + 1)),
            }],
        };
        let properties = [
            (RANK, ValueType::IntegerValue(rank)),
            ("age", ValueType::IntegerValue(20 + rank % 45)),
            ("team", ValueType::StringValue(format!("team {}", number % 100))),
        ];
        let properties = properties.map(|(name, it)| (name.into(), value(it))).into();
        Entity { key: Some(key), properties }
    }

    async fn ask<Reply: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: impl Message + 'static,
    ) -> Result<Reply> {
        let mut replies = call(&self.channel, path, request).await?;
        let reply = replies.message().await?.context("no reply")?;
        replies.trailers().await?;
        Ok(reply)
    }
}

fn value(of_type: ValueType) -> Value {
    Value { value_type: Some(of_type), ..Value::default() }
}
