//! Datastore's eight RPCs, carried out on tables. Every node's gateway has one [`Engine`].

mod commit;
mod explain;
mod ids;
mod lookup;
mod masks;
mod mutation;
mod queries;
mod reading;
mod transactions;
mod transforms;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tabella_client::routing::{Peers, Router, TableRoute};
use tabella_host::Host;
use tabella_proto::{ErrorKind, Result, names};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Rpc;
use crate::index::Definition;
use crate::validate::Scope;
use transactions::Transactions;
pub(crate) use transforms::plain;

/// A reply takes no more entities once it has this many bytes. One more still fits in the 4 MiB
/// that clients accept.
const REPLY_BYTES: usize = 2 << 20;

/// What an engine needs from its node.
pub struct Surroundings {
    /// Reaches the tablets.
    pub router: Arc<Router>,
    /// Runs commits.
    pub host: Arc<dyn Host>,
    /// Reaches the nodes on which other transactions began.
    pub peers: Arc<Peers>,
    /// The node's own `HOST:PORT`.
    pub address: String,
    /// Whether an address is that of a node of this cluster.
    pub is_member: Box<dyn Fn(&str) -> bool + Send + Sync>,
    /// Refuses a query that lacks its composite index, as Google's service does.
    pub requires_indexes: bool,
}

/// One node's Datastore. All that it keeps is the transactions that began on it.
pub struct Engine {
    around: Surroundings,
    transactions: Transactions,
    /// The missing indexes that have been logged.
    suggested: Mutex<BTreeSet<Definition>>,
}

/// One request to one database.
pub struct Call {
    engine: Arc<Engine>,
    scope: Scope,
    table: TableRoute,
}

impl Engine {
    /// An engine with no transaction yet.
    pub fn new(around: Surroundings) -> Arc<Self> {
        Arc::new(Self {
            around,
            transactions: Transactions::default(),
            suggested: Mutex::default(),
        })
    }

    pub(crate) fn router(&self) -> &Arc<Router> {
        &self.around.router
    }

    /// Answers a request, here or on the node where its transaction began. `timeout` bounds each
    /// wait for a tablet.
    pub async fn call<R: Rpc>(
        self: &Arc<Self>,
        mut request: R,
        timeout: Duration,
    ) -> Result<R::Reply> {
        let Surroundings { router, peers, address, is_member, .. } = &self.around;
        if let Some(owner) =
            transactions::owner(request.transaction()).filter(|it| it != address && is_member(it))
        {
            return peers.call(&owner, &R::path(), request, 4 * timeout).await.map_err(|error| {
                match error.kind() {
                    ErrorKind::Unavailable | ErrorKind::UnknownOutcome if !R::WRITES => {
                        ErrorKind::Aborted.because(error)
                    }
                    _ => error,
                }
            });
        }
        let [project, database] = request.scope().map(std::mem::take);
        let table = TableRoute {
            router: router.clone(),
            name: names::database_table(&project, &database)?,
            timeout,
        };
        request.run(Call { engine: self.clone(), scope: Scope { project, database }, table }).await
    }
}

impl Call {
    /// What stands for entities' rows when a transaction claims them.
    fn claims(&self, rows: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u64> {
        let database = xxh3_64(self.table.name.as_bytes());
        rows.into_iter().map(|row| xxh3_64_with_seed(row.as_ref(), database)).collect()
    }
}
