//! The library for Rust programs.

mod datastore;
mod entity;
mod filter;
mod key;
mod query;
mod splits;
mod structs;
mod transaction;
mod value;

pub use datastore::Datastore;
pub use entity::Entity;
pub use filter::Filter;
pub use key::{Id, Key};
pub use query::{Entities, Query};
pub use transaction::Transaction;
pub use value::{GeoPoint, Timestamp, Value};
