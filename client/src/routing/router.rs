//! Remembers where tablets are.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::RwLock;
use tabella_proto::Result;
use tabella_proto::directory::{ClusterStatus, Directory, LocateRequest, Location, TabletStatus};
use tabella_proto::tablets::{RangeRequest, TabletService, Transport};
use tokio::time::{Instant, timeout_at};

/// The cache starts afresh past this many tables, so that dropped ones do not pile up.
const MAX_TABLES: usize = 10_000;
const MEASURE_PATIENCE: Duration = Duration::from_secs(1);
const PARALLEL_MEASURES: usize = 64;

/// A tablet, and the way to its server.
pub struct Route {
    /// The tablet.
    pub location: Location,
    /// Its server.
    pub service: Arc<dyn TabletService>,
}

/// A cache of routes. A stale one does no harm: its server refuses the call.
pub struct Router {
    directory: Arc<dyn Directory>,
    transport: Arc<dyn Transport>,
    /// By table, then by first key. A table's routes do not overlap.
    routes: RwLock<BTreeMap<String, BTreeMap<Bytes, Arc<Route>>>>,
}

impl Router {
    /// A router that knows no route yet.
    pub fn new(directory: Arc<dyn Directory>, transport: Arc<dyn Transport>) -> Arc<Self> {
        Arc::new(Self { directory, transport, routes: RwLock::default() })
    }

    /// Where it gets its routes.
    pub fn directory(&self) -> &Arc<dyn Directory> {
        &self.directory
    }

    /// The catalog's status, with unflushed bytes too from every server that answers at once.
    pub async fn status(&self) -> Result<ClusterStatus> {
        let mut status = self.directory.status().await?;
        let deadline = Instant::now() + MEASURE_PATIENCE;
        let measure = async |tablet: &mut TabletStatus| {
            let service = self.transport.connect(tablet.server.as_ref()?);
            let request = RangeRequest { tablet: tablet.tablet, range: tablet.range.clone() };
            tablet.bytes = timeout_at(deadline, service.measure(&request)).await.ok()?.ok()?;
            Some(())
        };
        let measures = Vec::from_iter(status.tablets.iter_mut().map(&measure));
        stream::iter(measures).buffer_unordered(PARALLEL_MEASURES).count().await;
        Ok(status)
    }

    /// The route that [`Directory::locate`] would give, if it is known.
    pub(super) fn cached(&self, table: &str, key: &[u8], below: bool) -> Option<Arc<Route>> {
        let routes = self.routes.read();
        let bound = match (below, key.is_empty()) {
            (false, _) => Included(key),
            (true, false) => Excluded(key),
            (true, true) => Unbounded,
        };
        let (_, route) = routes.get(table)?.range::<[u8], _>((Unbounded, bound)).next_back()?;
        let range = &route.location.range;
        let holds = (below && range.end == key) || (range.ends_after(key) && bound != Unbounded);
        (holds && !self.directory.is_outdated(&route.location)).then(|| route.clone())
    }

    pub(super) async fn locate(&self, table: &str, key: &[u8], below: bool) -> Result<Arc<Route>> {
        let request =
            LocateRequest { table: table.into(), key: Bytes::copy_from_slice(key), below };
        let location = self.directory.locate(&request).await?;
        let route = Arc::new(Route { service: self.transport.connect(&location.server), location });
        let range = &route.location.range;
        let mut tables = self.routes.write();
        if tables.len() >= MAX_TABLES {
            tables.clear();
        }
        let routes = tables.entry(request.table).or_default();
        let below_end = if range.end.is_empty() { Unbounded } else { Excluded(&range.end) };
        let overlapping: Vec<Bytes> = (routes.range::<Bytes, _>((Unbounded, below_end)).rev())
            .take_while(|(_, old)| old.location.range.ends_after(&range.start))
            .map(|(start, _)| start.clone())
            .collect();
        overlapping.iter().for_each(|start| drop(routes.remove(start)));
        routes.insert(range.start.clone(), route.clone());
        Ok(route)
    }

    pub(super) fn forget(&self, table: &str, route: &Arc<Route>) {
        let start = &route.location.range.start;
        if let Some(routes) = self.routes.write().get_mut(table)
            && routes.get(start).is_some_and(|cached| Arc::ptr_eq(cached, route))
        {
            routes.remove(start);
        }
    }
}
