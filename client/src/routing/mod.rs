//! Finds tablets, sends calls to them, and tries again when that is safe.
//!
//! This works on wire types, for Tabella's own crates. It is no part of the public API.

mod operations;
mod pager;
mod remote;
mod router;
mod transactions;
mod tries;

pub use operations::TableRoute;
pub use pager::Pager;
pub use remote::{Credentials, Peers, RemoteDirectory};
pub use router::{Route, Router};
pub use transactions::Snapshot;
pub use tries::{Effect, Tries};
