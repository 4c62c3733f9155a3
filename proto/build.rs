//! Generates the gRPC stubs. The messages are Rust types, so no `protoc` is needed.
//!
//! An RPC that is not listed here is answered with UNIMPLEMENTED.

use tonic_build::manual::{Builder, Method, Service};

/// An RPC's name, request type and reply type. `stream ` before the reply makes it a stream.
type Rpc = (&'static str, &'static str, &'static str);

const BIGTABLE: &[Rpc] = &[
    ("ReadRows", "data::ReadRowsRequest", "stream data::EncodedReadRowsResponse"),
    ("SampleRowKeys", "data::SampleRowKeysRequest", "stream data::SampleRowKeysResponse"),
    ("MutateRow", "data::MutateRowRequest", "data::MutateRowResponse"),
    ("MutateRows", "data::MutateRowsRequest", "stream data::MutateRowsResponse"),
    ("CheckAndMutateRow", "data::CheckAndMutateRowRequest", "data::CheckAndMutateRowResponse"),
    ("ReadModifyWriteRow", "data::ReadModifyWriteRowRequest", "data::ReadModifyWriteRowResponse"),
    ("PingAndWarm", "data::PingAndWarmRequest", "data::PingAndWarmResponse"),
];

const TABLE_ADMIN: &[Rpc] = &[
    ("CreateTable", "admin::CreateTableRequest", "admin::Table"),
    ("ListTables", "admin::ListTablesRequest", "admin::ListTablesResponse"),
    ("GetTable", "admin::GetTableRequest", "admin::Table"),
    ("UpdateTable", "admin::UpdateTableRequest", "longrunning::Operation"),
    ("DeleteTable", "admin::DeleteTableRequest", "Empty"),
    ("ModifyColumnFamilies", "admin::ModifyColumnFamiliesRequest", "admin::Table"),
    ("DropRowRange", "admin::DropRowRangeRequest", "Empty"),
    (
        "GenerateConsistencyToken",
        "admin::GenerateConsistencyTokenRequest",
        "admin::GenerateConsistencyTokenResponse",
    ),
    ("CheckConsistency", "admin::CheckConsistencyRequest", "admin::CheckConsistencyResponse"),
];

const TABLETS: &[Rpc] = &[
    ("Read", "tablets::ReadRequest", "tablets::Page"),
    ("Mutate", "tablets::MutateRequest", "tablets::MutateReply"),
    ("CheckAndMutate", "tablets::CheckRequest", "data::CheckAndMutateRowResponse"),
    ("ReadModifyWrite", "tablets::ModifyRequest", "data::Row"),
    ("DropRange", "tablets::RangeRequest", "Empty"),
    ("Measure", "tablets::RangeRequest", "tablets::Size"),
    ("Compact", "tablets::RangeRequest", "Empty"),
    ("ReadVersions", "transactions::VersionRequest", "transactions::VersionPage"),
    ("Step", "transactions::StepRequest", "Empty"),
    ("Consult", "transactions::OracleRequest", "transactions::Grant"),
    ("Verify", "tablets::RangeRequest", "tablets::Faults"),
];

const DIRECTORY: &[Rpc] = &[
    ("Locate", "directory::LocateRequest", "directory::Location"),
    ("Presence", "directory::Server", "directory::Presence"),
    ("ChangeSchema", "schema::SchemaChange", "schema::Table"),
    ("GetTable", "directory::ResourceName", "schema::Table"),
    ("ListTables", "directory::ResourceName", "directory::TableNames"),
    ("GetIndexes", "Empty", "Blob"),
    ("SetIndexes", "Blob", "Empty"),
    ("Status", "Empty", "directory::ClusterStatus"),
];

const HEALTH: &[Rpc] = &[("Check", "health::Question", "health::Answer")];

fn main() {
    Builder::new().build_transport(false).compile(&[
        service("google.bigtable.v2", "Bigtable", BIGTABLE),
        service("google.bigtable.admin.v2", "BigtableTableAdmin", TABLE_ADMIN),
        service("grpc.health.v1", "Health", HEALTH),
        service("tabella.v1", "Tablets", TABLETS),
        service("tabella.v1", "Directory", DIRECTORY),
    ]);
}

fn service(package: &str, name: &str, rpcs: &[Rpc]) -> Service {
    let service = Service::builder().package(package).name(name);
    rpcs.iter().fold(service, |service, rpc| service.method(method(rpc))).build()
}

fn method(&(route, request, reply): &Rpc) -> Method {
    let method = Method::builder()
        .name(snake_case(route))
        .route_name(route)
        .codec_path("crate::codec::Codec")
        .input_type(format!("crate::{request}"));
    match reply.strip_prefix("stream ") {
        Some(item) => method.output_type(format!("crate::{item}")).server_streaming().build(),
        None => method.output_type(format!("crate::{reply}")).build(),
    }
}

fn snake_case(name: &str) -> String {
    let mut words = String::new();
    for letter in name.chars() {
        if letter.is_uppercase() && !words.is_empty() {
            words.push('_');
        }
        words.push(letter.to_ascii_lowercase());
    }
    words
}
