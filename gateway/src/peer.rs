//! The services that a node offers to other nodes and to Rust clients, and its health.

use std::sync::Arc;

use async_trait::async_trait;
use tabella_proto::data::{CheckAndMutateRowResponse, Row};
use tabella_proto::directory::{
    ClusterStatus, LocateRequest, Location, Presence, ResourceName, Server, TableNames,
};
use tabella_proto::grpc::{directory_server, health_server, tablets_server};
use tabella_proto::schema::{SchemaChange, Table};
use tabella_proto::tablets::{
    CheckRequest, Faults, ModifyRequest, MutateReply, MutateRequest, Page, RangeRequest,
    ReadRequest, Size,
};
use tabella_proto::transactions::{
    Grant, ORACLE_TABLE, OracleRequest, StepRequest, VersionPage, VersionRequest,
};
use tabella_proto::{Blob, Error, Result, health, names};
use tonic::{Request, Response, Status};

use crate::Backend;

pub(crate) struct Peer(pub Arc<Backend>);

type Reply<T> = Result<Response<T>, Status>;

fn reply<T>(result: Result<T>) -> Reply<T> {
    result.map(Response::new).map_err(Error::into_peer_status)
}

#[async_trait]
impl tablets_server::Tablets for Peer {
    async fn read(&self, request: Request<ReadRequest>) -> Reply<Page> {
        reply(self.0.tablets.read(request.get_ref()).await)
    }

    async fn mutate(&self, request: Request<MutateRequest>) -> Reply<MutateReply> {
        reply(self.0.tablets.mutate(request.get_ref()).await)
    }

    async fn check_and_mutate(
        &self,
        request: Request<CheckRequest>,
    ) -> Reply<CheckAndMutateRowResponse> {
        let matched = self.0.tablets.check_and_mutate(request.get_ref()).await;
        reply(matched.map(|predicate_matched| CheckAndMutateRowResponse { predicate_matched }))
    }

    async fn read_modify_write(&self, request: Request<ModifyRequest>) -> Reply<Row> {
        reply(self.0.tablets.read_modify_write(request.get_ref()).await)
    }

    async fn drop_range(&self, request: Request<RangeRequest>) -> Reply<()> {
        reply(self.0.tablets.drop_range(request.get_ref()).await)
    }

    async fn measure(&self, request: Request<RangeRequest>) -> Reply<Size> {
        reply(self.0.tablets.measure(request.get_ref()).await.map(|bytes| Size { bytes }))
    }

    async fn verify(&self, request: Request<RangeRequest>) -> Reply<Faults> {
        reply(self.0.tablets.verify(request.get_ref()).await)
    }

    async fn read_versions(&self, request: Request<VersionRequest>) -> Reply<VersionPage> {
        reply(self.0.tablets.read_versions(request.get_ref()).await)
    }

    async fn step(&self, request: Request<StepRequest>) -> Reply<()> {
        reply(self.0.tablets.step(request.get_ref()).await)
    }

    async fn consult(&self, request: Request<OracleRequest>) -> Reply<Grant> {
        reply(self.0.tablets.consult(request.get_ref()).await)
    }

    async fn compact(&self, request: Request<RangeRequest>) -> Reply<()> {
        reply(self.0.tablets.compact(request.get_ref()).await)
    }
}

#[async_trait]
impl directory_server::Directory for Peer {
    async fn locate(&self, request: Request<LocateRequest>) -> Reply<Location> {
        let located = async {
            let table = &request.get_ref().table;
            if table != ORACLE_TABLE && names::split_database(table).is_err() {
                names::split_table(table)?;
            }
            let mut location = self.0.router.directory().locate(request.get_ref()).await?;
            if location.server.address == self.0.address {
                location.server.address.clear();
            }
            Ok(location)
        };
        reply(located.await)
    }

    async fn presence(&self, request: Request<Server>) -> Reply<Presence> {
        let departed = self.0.router.directory().has_departed(request.get_ref()).await;
        reply(departed.map(|departed| Presence { departed }))
    }

    async fn change_schema(&self, request: Request<SchemaChange>) -> Reply<Table> {
        reply(self.0.router.directory().change_schema(request.get_ref()).await)
    }

    async fn get_table(&self, request: Request<ResourceName>) -> Reply<Table> {
        reply(self.0.router.directory().get_table(&request.get_ref().name).await)
    }

    async fn list_tables(&self, request: Request<ResourceName>) -> Reply<TableNames> {
        let names = self.0.router.directory().list_tables(&request.get_ref().name).await;
        reply(names.map(|names| TableNames { names }))
    }

    async fn get_indexes(&self, _: Request<()>) -> Reply<Blob> {
        reply(self.0.router.directory().indexes().await)
    }

    async fn set_indexes(&self, request: Request<Blob>) -> Reply<()> {
        reply(self.0.router.directory().set_indexes(request.into_inner()).await)
    }

    async fn status(&self, _: Request<()>) -> Reply<ClusterStatus> {
        reply(self.0.router.status().await)
    }
}

#[async_trait]
impl health_server::Health for Peer {
    async fn check(&self, _: Request<health::Question>) -> Reply<health::Answer> {
        reply(Ok(health::Answer { status: if (self.0.is_ready)() { 1 } else { 2 } }))
    }
}
