//! Answers a client's questions from a node's view of the catalog, and carries its schema changes
//! to the master.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::RwLock;
use tabella_host::Host;
use tabella_proto::directory::{
    ClusterStatus, Directory, LocateRequest, Location, Server, TabletStatus,
};
use tabella_proto::schema::{SchemaChange, Table};
use tabella_proto::{Error, ErrorKind, Result, names};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::catalog::{
    Catalog, Edit, IndexRecord, Record, RequestRecord, ServerRecord, Versioned, View, read,
};
use crate::{Revision, Session};

/// How long a request waits for a master before it is withdrawn, and then for servers to follow.
const PATIENCE: Duration = Duration::from_secs(15);
const CHANGES_IN_FLIGHT: usize = 256;

/// The [`Directory`] of one node.
pub struct CatalogDirectory {
    catalog: Arc<Catalog>,
    host: Arc<dyn Host>,
    session: RwLock<Option<Arc<Session>>>,
    changes: Arc<Semaphore>,
}

impl CatalogDirectory {
    /// A directory that changes no schema until it has a session.
    pub fn new(catalog: Arc<Catalog>, host: Arc<dyn Host>) -> Arc<Self> {
        let changes = Arc::new(Semaphore::new(CHANGES_IN_FLIGHT));
        Arc::new(Self { catalog, host, session: RwLock::default(), changes })
    }

    /// Sets the session under which schema changes are sent.
    pub fn use_session(&self, session: Arc<Session>) {
        *self.session.write() = Some(session);
    }

    /// The node's session, if that is certain to be alive.
    pub fn live_session(&self) -> Option<Arc<Session>> {
        self.session.read().clone().filter(|session| session.is_live())
    }

    async fn current_table(&self, name: &str) -> Result<Versioned<Table>> {
        let table = read(&**self.catalog.service(), &name.to_owned()).await?;
        table.ok_or_else(|| names::table_not_found(name))
    }
}

/// `None` if the view has no such table.
fn locate(view: &View, request: &LocateRequest) -> Option<Result<Location>> {
    let table = view.tables.get(&request.table)?.id;
    let location = view.tablet_at(table, &request.key, request.below).and_then(|tablet| {
        let server = view.servers.get(&tablet.owner)?.server.clone();
        Some(Location { table, tablet: tablet.id, range: tablet.range.clone(), server })
    });
    Some(location.ok_or_else(|| waiting(request)))
}

fn waiting(request: &LocateRequest) -> Error {
    ErrorKind::Unavailable.because(format!("A tablet of {} is waiting for a server", request.table))
}

fn in_doubt(cause: impl std::fmt::Display) -> Error {
    ErrorKind::UnknownOutcome.because(format!("The schema may or may not have changed: {cause}"))
}

/// Puts a request in the catalog, and takes it out again once it is answered or overdue.
async fn ask(
    catalog: &Catalog,
    session: &Session,
    change: SchemaChange,
) -> Result<Versioned<Table>> {
    let id = session.new_id();
    let request = RequestRecord { id, change: Some(change), ..RequestRecord::default() };
    let asked = match Edit::default().put_bound(&request, Some(session.id())).commit(session).await
    {
        Err(error @ crate::Error::Refused(_)) => return Err(error.into()),
        outcome => outcome.map_err(in_doubt)?.unwrap_or_default(),
    };
    let answer =
        || catalog.wait_for(|view| view.requests.get(&id).filter(|it| it.version > asked).cloned());
    let removal = || Edit::default().delete::<RequestRecord>(&id);
    if timeout(PATIENCE, answer()).await.is_err() {
        let withdrawal = removal().if_version::<RequestRecord>(&id, asked);
        if withdrawal.commit(session).await.map_err(in_doubt)?.is_some() {
            return Err(ErrorKind::Unavailable.because("No master is there to change the schema"));
        }
    }
    let answer = timeout(PATIENCE, answer()).await.map_err(|_| in_doubt("the answer was lost"))?;
    // If this fails, the record goes with the session.
    let _ = removal().commit(session).await;
    match (answer.table.clone(), &answer.error) {
        (Some(record), _) => Ok(Versioned { record, version: answer.version, session: None }),
        (None, error) => Err(error.clone().unwrap_or_else(|| in_doubt("the answer is empty"))),
    }
}

async fn wait_for_servers(catalog: &Catalog, revision: Revision) -> Result<()> {
    let all_follow = |view: &View| view.servers.values().all(|it| it.schema_revision >= revision);
    let followed = timeout(PATIENCE, catalog.wait_for(|view| all_follow(view).then_some(()))).await;
    followed
        .map_err(|_| ErrorKind::UnknownOutcome.because("The schema has changed, but a server lags"))
}

#[async_trait]
impl Directory for CatalogDirectory {
    async fn locate(&self, request: &LocateRequest) -> Result<Location> {
        if let Some(location) = locate(&self.catalog.view(), request) {
            return location;
        }
        self.current_table(&request.table).await?;
        // The view is behind. The caller tries again, as for any tablet that has no server yet.
        Err(waiting(request))
    }

    fn is_outdated(&self, location: &Location) -> bool {
        let (view, owner) = (self.catalog.view(), location.server.incarnation);
        view.tablets.get(&location.tablet).is_none_or(|tablet| tablet.owner != owner)
            || !view.servers.contains_key(&owner)
    }

    async fn has_departed(&self, server: &Server) -> Result<bool> {
        let is_listed = self.catalog.view().servers.contains_key(&server.incarnation);
        // The caller may have heard of the server from a node whose view is newer.
        let service = &**self.catalog.service();
        Ok(!is_listed && read::<ServerRecord>(service, &server.incarnation).await?.is_none())
    }

    async fn change_schema(&self, change: &SchemaChange) -> Result<Table> {
        let refuse = |cause| ErrorKind::Unavailable.because(cause);
        let session =
            self.live_session().ok_or_else(|| refuse("The lock service is out of reach"))?;
        let turn = self.changes.clone().try_acquire_owned();
        let turn = turn.map_err(|_| refuse("Too many schema changes are under way"))?;
        let (catalog, change) = (self.catalog.clone(), change.clone());
        let answer = self.host.spawn_to_completion(async move {
            let _turn = turn;
            ask(&catalog, &session, change).await
        });
        let table =
            timeout(3 * PATIENCE, answer).await.map_err(|_| in_doubt("no answer came"))??;
        wait_for_servers(&self.catalog, table.version).await.map(|()| table.record)
    }

    async fn get_table(&self, name: &str) -> Result<Table> {
        Ok(self.current_table(name).await?.record)
    }

    async fn list_tables(&self, instance: &str) -> Result<Vec<String>> {
        let folder = Table::path(&String::new());
        let listing = self.catalog.service().list(&format!("{folder}{instance}/tables/")).await?;
        Ok(listing.files.into_iter().map(|mut file| file.path.split_off(folder.len())).collect())
    }

    async fn indexes(&self) -> Result<Bytes> {
        Ok(self.catalog.view().index_record().map(|it| it.definitions.clone()).unwrap_or_default())
    }

    async fn set_indexes(&self, definitions: Bytes) -> Result<()> {
        let session = self
            .live_session()
            .ok_or_else(|| ErrorKind::Unavailable.because("The lock service is out of reach"))?;
        let revision = Edit::default().put(&IndexRecord { definitions }).commit(&session).await?;
        self.catalog.reach(revision.unwrap_or_default()).await;
        Ok(())
    }

    async fn status(&self) -> Result<ClusterStatus> {
        let view = self.catalog.view();
        let mut tablets = Vec::new();
        for table in view.tables.values() {
            tablets.extend(view.tablets_of(table.id).map(|tablet| {
                TabletStatus {
                    table: table.name.clone(),
                    tablet: tablet.id,
                    range: tablet.range.clone(),
                    server: view.servers.get(&tablet.owner).map(|owner| owner.server.clone()),
                    bytes: tablet.bytes(),
                    rows_per_second: view
                        .servers
                        .get(&tablet.owner)
                        .and_then(|owner| owner.loads.iter().find(|load| load.tablet == tablet.id))
                        .map_or(0, |load| load.rows_per_second),
                }
            }));
        }
        Ok(ClusterStatus {
            master: view.master().map(|master| master.server.clone()),
            servers: view.servers.values().map(|record| record.server.clone()).collect(),
            tablets,
        })
    }
}
