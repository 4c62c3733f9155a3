//! Google's gRPC and HTTP services over `tabella-client`, and the cluster's own, on one port.
//!
//! A gateway keeps nothing. It checks and translates a request, and the client's router takes it
//! to the tablets, in this process or in another.

mod bigtable;
mod budget;
mod console;
mod datastore;
mod deadline;
mod front;
mod guard;
mod http;
mod listener;
mod metrics;
mod peer;

use std::sync::Arc;

use tabella_client::routing::Router;
use tabella_datastore::server::Engine;
use tabella_proto::tablets::TabletService;
use tokio::sync::Notify;

pub use guard::Access;
pub use listener::{Tls, serve};

/// The node that a gateway stands in front of.
pub struct Backend {
    /// Reaches every tablet.
    pub router: Arc<Router>,
    /// The node's own tablets, for other nodes and for Rust clients.
    pub tablets: Arc<dyn TabletService>,
    /// The `HOST:PORT` under which the catalog lists the node.
    pub address: String,
    /// Whether requests can be served.
    pub is_ready: Box<dyn Fn() -> bool + Send + Sync>,
    /// The node's memory budget, from which the limits on requests follow.
    pub memory: u64,
    /// Its Datastore.
    pub datastore: Arc<Engine>,
    /// Only for a node that keeps nothing, which then has `/reset` and `/shutdown`.
    pub shutdown: Option<Arc<Notify>>,
}
