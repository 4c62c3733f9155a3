//! Wire types, and the traits between Tabella's roles.
//!
//! [`tablets::TabletService`], [`directory::Directory`] and [`tablets::Transport`] are the seams
//! of a cluster. Within one process they are function calls; between processes, [`grpc`] carries
//! them. This crate is internal: programs use `tabella-client`.

pub mod codec;
pub mod data;
pub mod directory;
mod error;
pub mod health;
mod id;
pub mod limits;
pub mod names;
mod range;
pub mod schema;
pub mod tablets;
pub mod transactions;

pub use error::{Error, ErrorKind, Result};
pub use googleapis_tonic_google_bigtable_admin_v2::google::bigtable::admin::v2 as admin;
pub use googleapis_tonic_google_datastore_v1::google::datastore::v1 as datastore;
pub use googleapis_tonic_google_datastore_v1::google::r#type::LatLng;
pub use googleapis_tonic_google_longrunning::google::longrunning;
pub use googleapis_tonic_google_rpc::google::rpc;
pub use id::Id;
pub use range::{KeyRange, compare_keys, key_after};

/// `google.protobuf.Empty`.
pub type Empty = ();

/// `google.protobuf.BytesValue`.
pub type Blob = bytes::Bytes;

/// Generated gRPC clients and servers.
#[allow(missing_docs, clippy::unwrap_used)]
pub mod grpc {
    include!(concat!(env!("OUT_DIR"), "/google.bigtable.v2.Bigtable.rs"));
    include!(concat!(env!("OUT_DIR"), "/google.bigtable.admin.v2.BigtableTableAdmin.rs"));
    include!(concat!(env!("OUT_DIR"), "/grpc.health.v1.Health.rs"));
    include!(concat!(env!("OUT_DIR"), "/tabella.v1.Tablets.rs"));
    include!(concat!(env!("OUT_DIR"), "/tabella.v1.Directory.rs"));
}
