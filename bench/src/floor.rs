//! The least that a server could cost: a bare gRPC call, and a sync.

use std::net::SocketAddr;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, Empty, Iter};
use prost::Message;
use tabella_proto::data::read_rows_response::CellChunk;
use tabella_proto::data::*;
use tabella_proto::grpc::bigtable_server::{Bigtable, BigtableServer};
use tonic::{Request, Response, Status};

use crate::data;
use crate::load::{Latencies, one_by_one};

/// Answers every read with row 0, and forgets every write.
pub(crate) async fn serve(address: SocketAddr) -> Result<()> {
    let chunks =
        vec![CellChunk { row_key: data::key(0), value: data::value(0), ..Default::default() }];
    let row = ReadRowsResponse { chunks, ..Default::default() }.encode_to_vec().into();
    Ok(tonic::transport::Server::builder().serve(address, BigtableServer::new(Floor(row))).await?)
}

/// The times that it takes to write a value into a pre-written file, and to sync it.
pub(crate) async fn syncs(count: u64) -> Result<Latencies> {
    let file = tempfile::tempfile()?;
    for row in 0..count {
        file.write_all_at(&[0; data::VALUE_BYTES], row * data::VALUE_BYTES as u64)?;
    }
    file.sync_all()?;
    let sync = async |row| {
        file.write_all_at(&data::value(row), row * data::VALUE_BYTES as u64)?;
        Ok(file.sync_data()?)
    };
    one_by_one(count, sync).await
}

struct Floor(Bytes);

type Reply<T> = Result<Response<T>, Status>;

fn unused<T>() -> Reply<T> {
    Err(Status::unimplemented("the floor has only ReadRows and MutateRow"))
}

#[async_trait]
impl Bigtable for Floor {
    type ReadRowsStream = Iter<std::array::IntoIter<Result<EncodedReadRowsResponse, Status>, 1>>;
    type SampleRowKeysStream = Empty<Result<SampleRowKeysResponse, Status>>;
    type MutateRowsStream = Empty<Result<MutateRowsResponse, Status>>;

    async fn read_rows(&self, _: Request<ReadRowsRequest>) -> Reply<Self::ReadRowsStream> {
        let reply = EncodedReadRowsResponse { chunks: self.0.clone(), ..Default::default() };
        Ok(Response::new(stream::iter([Ok(reply)])))
    }

    async fn mutate_row(&self, _: Request<MutateRowRequest>) -> Reply<MutateRowResponse> {
        Ok(Response::new(MutateRowResponse {}))
    }

    async fn sample_row_keys(
        &self,
        _: Request<SampleRowKeysRequest>,
    ) -> Reply<Self::SampleRowKeysStream> {
        unused()
    }

    async fn mutate_rows(&self, _: Request<MutateRowsRequest>) -> Reply<Self::MutateRowsStream> {
        unused()
    }

    async fn check_and_mutate_row(
        &self,
        _: Request<CheckAndMutateRowRequest>,
    ) -> Reply<CheckAndMutateRowResponse> {
        unused()
    }

    async fn read_modify_write_row(
        &self,
        _: Request<ReadModifyWriteRowRequest>,
    ) -> Reply<ReadModifyWriteRowResponse> {
        unused()
    }

    async fn ping_and_warm(&self, _: Request<PingAndWarmRequest>) -> Reply<PingAndWarmResponse> {
        unused()
    }
}
