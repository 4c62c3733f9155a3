//! A lock service inside the process, for a single node.

mod journal;
mod state;

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use parking_lot::Mutex;
use tabella_chunkstore::ChunkStore;
use tabella_host::Host;
use tokio::sync::{Mutex as AsyncMutex, watch};
use tokio::time::{Instant, sleep};

use crate::{Error, File, Listing, LockService, Result, Revision, SessionId, Transaction, Update};
use journal::Journal;
use state::State;

const EXPIRY_TICK: Duration = Duration::from_millis(100);

/// Whether sessions end by themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leases {
    /// As in etcd.
    Expire,
    /// The only client shares the process, so it is alive for as long as the service is.
    LastForever,
}

/// Keeps its files in memory, and those that outlast sessions in a journal too.
pub struct EmbeddedLockService {
    shared: Arc<Shared>,
    host: Arc<dyn Host>,
}

struct Shared {
    state: Mutex<State>,
    /// Held from checking a change until it is applied, so that changes happen one at a time.
    journal: AsyncMutex<Option<Journal>>,
    changed: watch::Sender<()>,
}

impl EmbeddedLockService {
    /// A service that keeps nothing.
    pub fn in_memory(host: Arc<dyn Host>, leases: Leases) -> Arc<Self> {
        Self::start(host, leases, State::default(), None)
    }

    /// The service whose journal is in `store`, which holds nothing else.
    pub async fn open(
        host: Arc<dyn Host>,
        store: Arc<dyn ChunkStore>,
    ) -> tabella_chunkstore::Result<Arc<Self>> {
        let (journal, state) = Journal::open(store).await?;
        Ok(Self::start(host, Leases::LastForever, state, Some(journal)))
    }

    /// Marks the end of the journal, so that damage to its last entry cannot pass for a crash.
    pub async fn close(&self) -> tabella_chunkstore::Result<()> {
        match &mut *self.shared.journal.lock().await {
            Some(journal) => journal.close().await,
            None => Ok(()),
        }
    }

    fn start(
        host: Arc<dyn Host>,
        leases: Leases,
        state: State,
        journal: Option<Journal>,
    ) -> Arc<Self> {
        let (state, journal) = (Mutex::new(state), AsyncMutex::new(journal));
        let shared = Arc::new(Shared { state, journal, changed: watch::Sender::new(()) });
        if leases == Leases::Expire {
            host.spawn(expire_sessions(Arc::downgrade(&shared))).forget();
        }
        Arc::new(Self { shared, host })
    }
}

impl Shared {
    async fn write(&self, transaction: Transaction) -> Result<Option<Revision>> {
        let mut journal = self.journal.lock().await;
        let Some(update) = self.state.lock().plan(transaction)? else { return Ok(None) };
        if let Some(journal) = &mut *journal {
            let recorded = journal.record(&self.state, &update).await;
            recorded.map_err(|error| Error::Failed(error.to_string()))?;
        }
        let revision = update.revision;
        self.state.lock().apply(update);
        self.changed.send_replace(());
        Ok(Some(revision))
    }

    async fn end_sessions(&self, pick: impl FnOnce(&State) -> Vec<SessionId>) {
        let _one_change = self.journal.lock().await;
        let mut state = self.state.lock();
        for session in pick(&state) {
            state.end_session(session);
            self.changed.send_replace(());
        }
    }
}

async fn expire_sessions(shared: Weak<Shared>) {
    loop {
        sleep(EXPIRY_TICK).await;
        let Some(shared) = shared.upgrade() else { return };
        shared.end_sessions(|state| state.expired_sessions(Instant::now())).await;
    }
}

#[async_trait]
impl LockService for EmbeddedLockService {
    async fn open_session(&self, ttl: Duration) -> Result<SessionId> {
        Ok(self.shared.state.lock().open_session(ttl))
    }

    async fn keep_alive(&self, session: SessionId) -> Result<()> {
        self.shared.state.lock().renew(session)
    }

    async fn close_session(&self, session: SessionId) -> Result<()> {
        self.shared.end_sessions(|_| vec![session]).await;
        Ok(())
    }

    async fn read(&self, path: &str) -> Result<Option<File>> {
        Ok(self.shared.state.lock().files.get(path).cloned())
    }

    async fn list(&self, prefix: &str) -> Result<Listing> {
        Ok(self.shared.state.lock().list(prefix))
    }

    async fn write(&self, transaction: &Transaction) -> Result<Option<Revision>> {
        transaction.check_size()?;
        let (shared, transaction) = (self.shared.clone(), transaction.clone());
        // A write that has reached the journal must reach memory, even if its caller is gone.
        self.host.spawn_to_completion(async move { shared.write(transaction).await }).await
    }

    fn watch(&self, prefix: &str, after: Revision) -> BoxStream<'static, Result<Update>> {
        let watcher = (self.shared.clone(), prefix.to_owned(), after);
        stream::try_unfold(watcher, |(shared, prefix, mut after)| async move {
            let mut changed = shared.changed.subscribe();
            loop {
                let update = shared.state.lock().next_update(&prefix, &mut after)?;
                if let Some(update) = update {
                    return Ok(Some((update, (shared, prefix, after))));
                }
                // `shared` holds the sender, so the wait cannot fail.
                let _ = changed.changed().await;
            }
        })
        .boxed()
    }

    async fn compact_history(&self, revision: Revision) -> Result<()> {
        self.shared.state.lock().forget_before(revision);
        Ok(())
    }
}
