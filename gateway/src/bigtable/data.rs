//! `google.bigtable.v2.Bigtable`.

use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tabella_client::routing::{Router, TableRoute};
use tabella_proto::data::mutate_rows_response::Entry;
use tabella_proto::data::{
    CheckAndMutateRowRequest, CheckAndMutateRowResponse, EncodedReadRowsResponse, MutateRowRequest,
    MutateRowResponse, MutateRowsRequest, MutateRowsResponse, PingAndWarmRequest,
    PingAndWarmResponse, ReadModifyWriteRowRequest, ReadModifyWriteRowResponse, ReadRowsRequest,
    RowMutation, SampleRowKeysRequest, SampleRowKeysResponse,
};
use tabella_proto::grpc::bigtable_server::Bigtable;
use tabella_proto::tablets::{CheckRequest, ModifyRequest, RowFailure};
use tabella_proto::{Error, Result, limits, names, rpc};
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status};

use super::{read, unsupported};
use crate::budget::Budget;
use crate::deadline::patience;

/// With the longest error messages, this many still make a reply that every client accepts.
const ENTRIES_PER_REPLY: usize = 2_000;

pub(crate) struct Data {
    pub router: Arc<Router>,
    pub scans: Arc<Budget>,
}

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

impl Data {
    fn table(&self, metadata: &MetadataMap, name: String, views: &[&str]) -> Result<TableRoute> {
        if views.iter().any(|view| !view.is_empty()) {
            return Err(unsupported("authorized or materialized views"));
        }
        names::split_table(&name)?;
        Ok(TableRoute { router: self.router.clone(), name, timeout: patience(metadata) })
    }
}

#[async_trait]
impl Bigtable for Data {
    type ReadRowsStream = Replies<EncodedReadRowsResponse>;
    type SampleRowKeysStream = Replies<SampleRowKeysResponse>;
    type MutateRowsStream = Replies<MutateRowsResponse>;

    async fn read_rows(&self, request: Request<ReadRowsRequest>) -> Reply<Self::ReadRowsStream> {
        let (metadata, _, mut request) = request.into_parts();
        let views = [&*request.authorized_view_name, &request.materialized_view_name];
        let table = self.table(&metadata, std::mem::take(&mut request.table_name), &views)?;
        Ok(read::read_rows(table, &metadata, request, &self.scans).await?)
    }

    async fn sample_row_keys(
        &self,
        request: Request<SampleRowKeysRequest>,
    ) -> Reply<Self::SampleRowKeysStream> {
        let (metadata, _, request) = request.into_parts();
        let views = [&*request.authorized_view_name, &request.materialized_view_name];
        let table = self.table(&metadata, request.table_name, &views)?;
        let samples = read::sample_row_keys(&table, request.row_range.unwrap_or_default()).await?;
        Ok(Response::new(stream::iter(samples).map(Ok).boxed()))
    }

    async fn mutate_row(&self, request: Request<MutateRowRequest>) -> Reply<MutateRowResponse> {
        let (metadata, _, request) = request.into_parts();
        let table = self.table(&metadata, request.table_name, &[&request.authorized_view_name])?;
        let MutateRowRequest { row_key, mutations, idempotency, .. } = request;
        table.mutate_row(RowMutation { row_key, mutations, idempotency }).await?;
        Ok(Response::new(MutateRowResponse {}))
    }

    async fn mutate_rows(
        &self,
        request: Request<MutateRowsRequest>,
    ) -> Reply<Self::MutateRowsStream> {
        let (metadata, _, request) = request.into_parts();
        let table = self.table(&metadata, request.table_name, &[&request.authorized_view_name])?;
        let rows = request.entries.len();
        let mutations: usize = request.entries.iter().map(|row| row.mutations.len().max(1)).sum();
        if rows == 0 {
            return Err(Error::invalid("No mutations provided").into());
        } else if mutations > limits::MUTATIONS {
            let message =
                format!("There are {mutations} mutations, and the limit is {}", limits::MUTATIONS);
            return Err(Error::invalid(message).into());
        }
        let failures = table.mutate_rows(request.entries).await;
        if failures.len() == rows {
            let missing = names::table_not_found(&table.name);
            if failures.iter().all(|failure| failure.error == missing) {
                return Err(missing.into());
            }
        }
        Ok(Response::new(report(rows, failures)))
    }

    async fn check_and_mutate_row(
        &self,
        request: Request<CheckAndMutateRowRequest>,
    ) -> Reply<CheckAndMutateRowResponse> {
        let (metadata, _, request) = request.into_parts();
        let table = self.table(&metadata, request.table_name, &[&request.authorized_view_name])?;
        let check = CheckRequest {
            row_key: request.row_key,
            predicate: request.predicate_filter,
            if_true: request.true_mutations,
            if_false: request.false_mutations,
            ..CheckRequest::default()
        };
        let predicate_matched = table.check_and_mutate(check).await?;
        Ok(Response::new(CheckAndMutateRowResponse { predicate_matched }))
    }

    async fn read_modify_write_row(
        &self,
        request: Request<ReadModifyWriteRowRequest>,
    ) -> Reply<ReadModifyWriteRowResponse> {
        let (metadata, _, request) = request.into_parts();
        let table = self.table(&metadata, request.table_name, &[&request.authorized_view_name])?;
        let modify =
            ModifyRequest { row_key: request.row_key, rules: request.rules, ..Default::default() };
        Ok(Response::new(ReadModifyWriteRowResponse {
            row: Some(table.read_modify_write(modify).await?),
        }))
    }

    async fn ping_and_warm(
        &self,
        request: Request<PingAndWarmRequest>,
    ) -> Reply<PingAndWarmResponse> {
        names::check_instance(&request.get_ref().name)?;
        Ok(Response::new(PingAndWarmResponse {}))
    }
}

/// Every index once, each with a status, even if that is OK.
fn report(rows: usize, failures: Vec<RowFailure>) -> Replies<MutateRowsResponse> {
    let mut failures = failures.into_iter().peekable();
    let entries = (0..rows as u32).map(move |index| {
        let status = failures.next_if(|failure| failure.index == index).map(
            |RowFailure { error, .. }| rpc::Status {
                code: error.kind().code().into(),
                message: error.message,
                details: Vec::new(),
            },
        );
        Entry { index: index.into(), status: Some(status.unwrap_or_default()) }
    });
    let reply = |entries| Ok(MutateRowsResponse { entries, rate_limit_info: None });
    stream::iter(entries).chunks(ENTRIES_PER_REPLY.min(rows)).map(reply).boxed()
}
