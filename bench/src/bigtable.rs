//! Google's Bigtable API, as any server is driven through it. Every answer is checked.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use prost::Message;
use tabella_proto::admin::create_table_request::Split;
use tabella_proto::admin::{ColumnFamily, CreateTableRequest, Table};
use tabella_proto::codec::Codec;
use tabella_proto::data::mutation::{Mutation as Change, SetCell};
use tabella_proto::data::row_range::{EndKey, StartKey};
use tabella_proto::data::{
    MutateRowRequest, MutateRowsRequest, Mutation, ReadRowsRequest, ReadRowsResponse, RowMutation,
    RowRange, RowSet,
};
use tabella_proto::grpc::bigtable_client::BigtableClient;
use tabella_proto::grpc::bigtable_table_admin_client::BigtableTableAdminClient;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Streaming};

use crate::data;
use crate::load::{self, Cost, Until};
use crate::server::Process;

const INSTANCE: &str = "projects/local/instances/local";
pub(crate) const FAMILY: &str = "f";
pub(crate) const BATCH_ROWS: u64 = 1_000;
pub(crate) const BATCHES_IN_FLIGHT: usize = 4;

pub(crate) async fn connect(address: &str) -> Result<Channel> {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
    let endpoint = endpoint.initial_stream_window_size(4 << 20);
    Ok(endpoint.initial_connection_window_size(32 << 20).connect().await?)
}

/// Makes a call whose replies come as a stream. A unary call's look the same.
pub(crate) async fn call<Reply: Message + Default + 'static>(
    channel: &Channel,
    path: &'static str,
    request: impl Message + 'static,
) -> Result<Streaming<Reply>> {
    let mut grpc = Grpc::new(channel.clone()).max_decoding_message_size(usize::MAX);
    grpc.ready().await?;
    let path = tonic::codegen::http::uri::PathAndQuery::from_static(path);
    Ok(grpc.server_streaming(Request::new(request), path, Codec::default()).await?.into_inner())
}

/// A table on one connection.
pub(crate) struct Bigtable {
    channel: Channel,
    pub name: String,
}

impl Bigtable {
    pub(crate) async fn open(address: &str, table: &str) -> Result<Self> {
        Ok(Self { channel: connect(address).await?, name: format!("{INSTANCE}/tables/{table}") })
    }

    pub(crate) async fn create(address: &str, table: &str, splits: &[u64]) -> Result<Self> {
        let column_families = [(FAMILY.into(), ColumnFamily::default())].into();
        let request = CreateTableRequest {
            parent: INSTANCE.into(),
            table_id: table.into(),
            table: Some(Table { column_families, ..Table::default() }),
            initial_splits: splits.iter().map(|&row| Split { key: data::key(row) }).collect(),
        };
        let table = Self::open(address, table).await?;
        BigtableTableAdminClient::new(table.channel.clone()).create_table(request).await?;
        Ok(table)
    }

    pub(crate) async fn write(&self, row: u64) -> Result<u64> {
        let RowMutation { row_key, mutations, .. } = mutation(row);
        let table_name = self.name.clone();
        let request = MutateRowRequest { table_name, row_key, mutations, ..Default::default() };
        BigtableClient::new(self.channel.clone()).mutate_row(request).await?;
        Ok(1)
    }

    pub(crate) async fn write_all(&self, rows: impl Iterator<Item = u64>) -> Result<u64> {
        let entries = Vec::from_iter(rows.map(mutation));
        let (count, table_name) = (entries.len(), self.name.clone());
        let request = MutateRowsRequest { table_name, entries, ..Default::default() };
        let mut client = BigtableClient::new(self.channel.clone());
        let (mut replies, mut written) = (client.mutate_rows(request).await?.into_inner(), 0);
        while let Some(reply) = replies.message().await? {
            for entry in reply.entries {
                let status = entry.status.unwrap_or_default();
                ensure!(status.code == 0, "a row was not written: {}", status.message);
                written += 1;
            }
        }
        ensure!(written == count, "{written} of {count} rows were acknowledged");
        Ok(count as u64)
    }

    /// Writes `rows` rows in batches. `order` says which row comes at each place.
    pub(crate) async fn fill(
        &self,
        server: Process,
        rows: u64,
        order: impl Fn(u64) -> u64,
    ) -> Result<Cost> {
        let batch = async |number: u64| {
            self.write_all((number * BATCH_ROWS..).take(BATCH_ROWS as usize).map(&order)).await
        };
        load::cost(&[server], Until::Calls(rows / BATCH_ROWS), BATCHES_IN_FLIGHT, batch).await
    }

    pub(crate) async fn read(&self, row: u64) -> Result<u64> {
        self.read_all(vec![row]).await
    }

    pub(crate) async fn read_all(&self, mut rows: Vec<u64>) -> Result<u64> {
        let row_keys = rows.iter().copied().map(data::key).collect();
        rows.sort_unstable();
        rows.dedup();
        check(self.open_read(RowSet { row_keys, ..RowSet::default() }, 0).await?, rows).await
    }

    pub(crate) async fn scan(&self, rows: Range<u64>) -> Result<u64> {
        check(self.open_scan(rows.clone()).await?, rows).await
    }

    pub(crate) async fn open_scan(&self, rows: Range<u64>) -> Result<Streaming<ReadRowsResponse>> {
        let range = RowRange {
            start_key: Some(StartKey::StartKeyClosed(data::key(rows.start))),
            end_key: Some(EndKey::EndKeyOpen(data::key(rows.end))),
        };
        self.open_read(RowSet { row_ranges: vec![range], ..RowSet::default() }, 0).await
    }

    /// The same rows as `scan`, asked for by a start and a limit.
    pub(crate) async fn scan_with_limit(&self, rows: Range<u64>) -> Result<u64> {
        let start_key = Some(StartKey::StartKeyClosed(data::key(rows.start)));
        let row_ranges = vec![RowRange { start_key, end_key: None }];
        let from = RowSet { row_ranges, ..RowSet::default() };
        check(self.open_read(from, rows.end - rows.start).await?, rows).await
    }

    async fn open_read(&self, rows: RowSet, limit: u64) -> Result<Streaming<ReadRowsResponse>> {
        let (table_name, rows, rows_limit) = (self.name.clone(), Some(rows), limit as i64);
        let request = ReadRowsRequest { table_name, rows, rows_limit, ..Default::default() };
        call(&self.channel, "/google.bigtable.v2.Bigtable/ReadRows", request).await
    }
}

/// The timestamp is fixed, so writing a row again replaces it.
pub(crate) fn mutation(row: u64) -> RowMutation {
    let cell =
        SetCell { family_name: FAMILY.into(), value: data::value(row), ..Default::default() };
    let mutations = vec![Mutation::from(Change::SetCell(cell))];
    RowMutation { row_key: data::key(row), mutations, idempotency: None }
}

async fn check(
    mut replies: Streaming<ReadRowsResponse>,
    expected: impl IntoIterator<Item = u64>,
) -> Result<u64> {
    let (mut expected, mut count) = (expected.into_iter(), 0);
    while let Some(reply) = replies.message().await? {
        for chunk in reply.chunks {
            data::check(expected.next().context("a row too many")?, &chunk.value)?;
            count += 1;
        }
    }
    ensure!(expected.next().is_none(), "rows are missing after the first {count}");
    Ok(count)
}
