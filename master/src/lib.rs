//! Assigns tablets, applies schema changes and collects unused chunks.
//!
//! The master never touches a row, and no request for one reaches it. It keeps no state: it looks
//! at the catalog, edits it, and looks again. So any candidate can take over at any moment, and
//! with no master at all, reads and writes go on.

mod assign;
mod balance;
mod collect;
mod identity;
mod requests;
mod schema;

use std::sync::Arc;
use std::time::Duration;

use tabella_chunkstore::ChunkStore;
use tabella_lockservice::Session;
use tabella_lockservice::catalog::{Catalog, Edit, MasterRecord};
use tabella_proto::directory::Server;
use tabella_proto::{Error, ErrorKind, Result};
use tokio::time::sleep;

pub use identity::join_cluster;

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// The catalog's history is kept this long, for watchers that fall behind.
const HISTORY: Duration = Duration::from_secs(120);

/// One session's candidacy.
///
/// The master's lock is bound to that session, and every edit is conditional on it, so a deposed
/// master changes nothing. What it deletes from the store was garbage, and stays so.
pub struct Master {
    /// The session.
    pub session: Arc<Session>,
    /// The node's view of the catalog.
    pub catalog: Arc<Catalog>,
    /// The chunk store.
    pub store: Arc<dyn ChunkStore>,
    /// The node's `HOST:PORT`.
    pub address: String,
    /// The least time between two listings of the store.
    pub collection_period: Duration,
}

impl Master {
    /// Waits for the master's lock, then leads until this future is dropped.
    pub async fn run(&self) {
        while self.campaign().await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
        tracing::debug!("became the master");
        futures::join!(
            self.keep_order(),
            self.keep_balance(),
            self.keep_collecting(),
            self.trim_history()
        );
    }

    async fn campaign(&self) -> Result<()> {
        self.catalog.wait_for(|view| view.master().is_none().then_some(())).await;
        let server =
            Server { incarnation: self.session.incarnation(), address: self.address.clone() };
        let lock = Edit::default().if_version::<MasterRecord>(&String::new(), 0);
        self.commit(lock.put_bound(&MasterRecord { server }, Some(self.session.id()))).await
    }

    /// Requests and assignments take turns, so that no tablet is taken for an orphan while its
    /// table is being created.
    async fn keep_order(&self) {
        loop {
            let seen = self.catalog.view().revision;
            let assigned = self.assign_tablets().await;
            match self.answer_requests().await.and(assigned) {
                Ok(()) => self.catalog.reach(seen + 1).await,
                Err(error) => self.pause_after(&error).await,
            }
        }
    }

    /// etcd keeps every old version until it is told otherwise.
    async fn trim_history(&self) {
        loop {
            let revision = self.catalog.view().revision;
            sleep(HISTORY).await;
            // The next round makes up for a failure.
            let _ = self.catalog.service().compact_history(revision).await;
            self.catalog.reach(revision + 1).await;
        }
    }

    /// Commits `edit`, and waits until the view shows it. The edit must change a record.
    async fn commit(&self, edit: Edit) -> Result<()> {
        let overtaken = || ErrorKind::Unavailable.because("The catalog changed meanwhile");
        let revision = edit.commit(&self.session).await?.ok_or_else(overtaken)?;
        self.catalog.reach(revision).await;
        Ok(())
    }

    async fn pause_after(&self, error: &Error) {
        if error.kind() == ErrorKind::Unavailable {
            return sleep(RETRY_PAUSE).await;
        }
        tracing::error!(%error, "the master cannot do its work");
        sleep(10 * RETRY_PAUSE).await;
    }
}
