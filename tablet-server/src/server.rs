//! A tablet server's life: joining the cluster, and leaving it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::RwLock;
use tabella_chunkstore::ChunkStore;
use tabella_host::{Host, Task};
use tabella_lockservice::Session;
use tabella_lockservice::catalog::Catalog;
use tabella_proto::{Error, ErrorKind, Result};
use tabella_tablet::BlockStore;
use tokio::time::sleep;

use crate::Config;
use crate::incarnation::{Incarnation, Slot, Surroundings};
use crate::report::Report;

const PARALLEL_HANDOVERS: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Serves the tablets of its current incarnation, and none between incarnations.
pub struct TabletServer {
    around: Surroundings,
    current: RwLock<Option<Arc<Incarnation>>>,
}

/// One incarnation at work. Dropping this is a crash: its tablets are recovered from its log.
pub struct Duty {
    server: Arc<TabletServer>,
    incarnation: Arc<Incarnation>,
    _loops: [Task<()>; 4],
}

impl TabletServer {
    /// A server that has not joined yet.
    pub fn new(
        config: Config,
        host: Arc<dyn Host>,
        catalog: Arc<Catalog>,
        store: Arc<dyn ChunkStore>,
    ) -> Arc<Self> {
        let blocks = BlockStore::new(store.clone(), config.memory);
        let around = Surroundings { config, host, catalog, store, blocks };
        Arc::new(Self { around, current: RwLock::default() })
    }

    /// Enters the catalog under `session`, starts a log, and takes on tablets.
    pub async fn join(self: &Arc<Self>, session: Arc<Session>) -> Result<Duty> {
        let incarnation = Arc::new(Incarnation::new(self.around.clone(), session));
        // The records come first, or the master would take the new log for garbage.
        let mut report = Report::default();
        incarnation.publish(&mut report).await?;
        let writer = self.around.store.create_log(incarnation.number()).await?;
        let (host, logging) = (&self.around.host, incarnation.clone());
        let _loops = [
            host.spawn(async move { logging.log.run(writer).await }),
            host.spawn(incarnation.clone().follow_assignments()),
            host.spawn(incarnation.clone().keep_up()),
            host.spawn(incarnation.clone().keep_reporting(report)),
        ];
        *self.current.write() = Some(incarnation.clone());
        Ok(Duty { server: self.clone(), incarnation, _loops })
    }

    /// Whether every tablet in the catalog is served here, or has failed to open here.
    pub fn has_every_tablet(&self) -> bool {
        let Some(incarnation) = self.current() else { return false };
        let view = self.around.catalog.view();
        let slots = incarnation.slots.read();
        (view.tablets.values())
            .filter(|tablet| view.table_by_id(tablet.table).is_some())
            .all(|tablet| matches!(slots.get(&tablet.id), Some(Slot::Serving(_) | Slot::Broken(_))))
    }

    pub(crate) fn current(&self) -> Option<Arc<Incarnation>> {
        self.current.read().clone()
    }
}

impl Duty {
    /// Waits until the server can take no more writes, and says why. It still serves reads.
    pub async fn log_failure(&self) -> Error {
        self.incarnation.log.stopped().await
    }

    /// Hands every tablet to another server, or leaves it flushed for the next one, and marks the
    /// end of the log. It needs no master. If it fails, recovery still finds every write.
    pub async fn leave(self) -> Result<()> {
        let server = &self.incarnation;
        server.draining.store(true, SeqCst);
        server.report_wanted.notify_one();
        let handed_over = self.hand_over_all().await;
        server.log.stop(leaving());
        let sealed =
            server.around.store.seal_log(server.number(), server.log.durable().frame).await;
        handed_over.and(sealed.map(drop).map_err(Into::into))
    }

    async fn hand_over_all(&self) -> Result<()> {
        let server = &self.incarnation;
        // A split or an open that was under way adds tablets, so one pass may not be enough.
        while server.slots.read().values().any(|slot| !matches!(slot, Slot::Broken(_))) {
            let tablets = server.tablets();
            let handovers: Vec<_> = (tablets.iter().zip(self.successors(tablets.len())))
                .map(|(tablet, to)| server.hand_over(tablet, to))
                .collect();
            let outcomes: Vec<_> =
                stream::iter(handovers).buffer_unordered(PARALLEL_HANDOVERS).collect().await;
            let mut errors = outcomes.into_iter().filter_map(Result::err).peekable();
            if errors.peek().is_some() || tablets.is_empty() {
                errors.find(|error| !server.is_passing(error)).map_or(Ok(()), Err)?;
                sleep(RETRY_PAUSE).await;
            }
        }
        Ok(())
    }

    /// The next owners of `count` tablets: each time, the server that has the fewest, or else 0.
    fn successors(&self, count: usize) -> Vec<u64> {
        let view = self.incarnation.around.catalog.view();
        let mut candidates: BTreeSet<(usize, u64)> = (view.servers.iter())
            .filter(|(number, server)| !server.draining && **number != self.incarnation.number())
            .map(|(&number, _)| (view.tablets_owned_by(number).count(), number))
            .collect();
        let mut next = || {
            let (tablets, number) = candidates.pop_first()?;
            candidates.insert((tablets + 1, number));
            Some(number)
        };
        (0..count).map(|_| next().unwrap_or(0)).collect()
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        self.server.current.write().take_if(|current| Arc::ptr_eq(current, &self.incarnation));
        self.incarnation.log.stop(leaving());
    }
}

fn leaving() -> Error {
    ErrorKind::Unavailable.because("The tablet server has left the cluster")
}
