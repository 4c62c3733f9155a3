//! Entities, queries and transactions on Tabella.
//!
//! ```
//! use futures::TryStreamExt;
//! use serde::{Deserialize, Serialize};
//! use tabella_datastore::{Datastore, Entity, Filter, Key, Query};
//!
//! #[derive(Serialize, Deserialize)]
//! struct Employee {
//!     team: String,
//!     age: u8,
//! }
//!
//! # tabella::example(async |address| {
//! let store = Datastore::connect(address).await?; // such as "127.0.0.1:8086"
//! for age in [22, 28, 35, 41] {
//!     let employee = Employee { team: "storage".into(), age };
//!     store.put(Entity::from_struct(Key::incomplete("Employee"), &employee)?).await?;
//! }
//!
//! // One range scan of the index on `age`.
//! let query = Query::new("Employee").filter(Filter::range("age", 25..=35));
//! let found: Vec<Entity> = store.query(query).try_collect().await?;
//! assert_eq!(found.len(), 2);
//! assert_eq!(found[0].to_struct::<Employee>()?.age, 28);
//! # Ok(()) });
//! ```
//!
//! The server's side is in this crate too. It keeps a database as rows of one table, which it
//! reaches through `tabella-client`.

mod api;
mod engine;
mod gql;
mod index;
mod order;
mod query;
mod rows;
mod rpc;
mod validate;

pub use api::{
    Datastore, Entities, Entity, Filter, GeoPoint, Id, Key, Query, Timestamp, Transaction, Value,
};
pub(crate) use rpc::Rpc;
pub use tabella_client::{Error, ErrorKind, Options, Result};

/// For Tabella's own crates. It is no part of the public API.
#[doc(hidden)]
pub mod server {
    pub use crate::engine::{Engine, Surroundings};
    pub use crate::gql::parse as parse_gql;
    pub use crate::index::{check_indexes, parse_index_yaml, reconcile};
    pub use crate::rows::{INDEX_STATES, portable};
    pub use crate::rpc::{PEER_SERVICE, Rpc};
}
