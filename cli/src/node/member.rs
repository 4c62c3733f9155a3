//! A node without its network: one incarnation after another of its master and tablet server.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tabella_chunkstore::ChunkStore;
use tabella_client::routing::{Peers, Router};
use tabella_datastore::server::{Engine, Surroundings};
use tabella_host::{Host, Task};
use tabella_lockservice::catalog::Catalog;
use tabella_lockservice::{CatalogDirectory, LockService, Session};
use tabella_master::{Master, join_cluster};
use tabella_proto::directory::Server;
use tabella_proto::tablets::{TabletService, Transport};
use tabella_proto::{Error, ErrorKind, Result};
use tabella_tablet_server::{Config, Duty, TabletServer};
use tokio::sync::{Notify, SetOnce};
use tokio::time::{sleep, timeout};

use super::indexes::keep_indexes;

/// A dead server is noticed after this long. etcd's shortest lease is 2 s.
const SESSION_TTL: Duration = Duration::from_secs(3);
const REJOIN_PAUSE: Duration = Duration::from_millis(200);
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(25);

/// What a node does besides running a gateway.
#[derive(Clone, Copy)]
pub struct Roles {
    /// It stands for election as the master.
    pub master: bool,
    /// It serves tablets.
    pub tablet_server: bool,
}

impl Roles {
    /// Both.
    pub const ALL: Self = Self { master: true, tablet_server: true };
}

/// A member's settings.
#[derive(Clone)]
pub struct Profile {
    /// Its tablet server's settings.
    pub config: Config,
    /// Its roles.
    pub roles: Roles,
    /// There may be other members.
    pub is_clustered: bool,
    /// The least time between two searches for garbage.
    pub collection_period: Duration,
}

impl Profile {
    /// In a cluster each log frame is an object to fetch, and each listing costs money.
    pub fn new(
        address: String,
        roles: Roles,
        memory: u64,
        tablet_size: u64,
        is_clustered: bool,
    ) -> Self {
        let (log_frames, seconds) = if is_clustered { (1_000, 10) } else { (200_000, 1) };
        let config = Config { address, memory, tablet_size, log_frames };
        Self { config, roles, is_clustered, collection_period: Duration::from_secs(seconds) }
    }
}

/// A member of a cluster, which may be its only one. Dropping it is a crash.
pub struct Member {
    parts: Arc<Parts>,
    life: Option<Task<Result<()>>>,
}

struct Parts {
    router: Arc<Router>,
    host: Arc<dyn Host>,
    catalog: Arc<Catalog>,
    store: Arc<dyn ChunkStore>,
    directory: Arc<CatalogDirectory>,
    tablets: Arc<TabletServer>,
    profile: Profile,
    is_serving: AtomicBool,
    leaving: Notify,
    failure: SetOnce<Error>,
}

/// One incarnation.
struct Term {
    session: Arc<Session>,
    duty: Option<Duty>,
}

impl Member {
    /// Joins the cluster that `locks` and `store` hold, founding it if they are new.
    pub async fn start(
        host: Arc<dyn Host>,
        locks: Arc<dyn LockService>,
        store: Arc<dyn ChunkStore>,
        peers: Arc<dyn Transport>,
        profile: Profile,
    ) -> Result<Self> {
        let catalog = Catalog::follow(locks, &host).await?;
        let tablets =
            TabletServer::new(profile.config.clone(), host.clone(), catalog.clone(), store.clone());
        let directory = CatalogDirectory::new(catalog.clone(), host.clone());
        let shortcut =
            Shortcut { address: profile.config.address.clone(), tablets: tablets.clone(), peers };
        let router = Router::new(directory.clone(), Arc::new(shortcut));
        let (is_serving, leaving, failure) = Default::default();
        let parts = Arc::new(Parts {
            router,
            host,
            catalog,
            store,
            directory,
            tablets,
            profile,
            is_serving,
            leaving,
            failure,
        });
        let life = parts.host.spawn(parts.clone().live(parts.join().await?));
        Ok(Self { parts, life: Some(life) })
    }

    /// Reaches every tablet of the cluster.
    pub fn router(&self) -> &Arc<Router> {
        &self.parts.router
    }

    /// A Datastore over the cluster. `peers` reaches the nodes on which other transactions began.
    pub fn datastore(&self, peers: Arc<Peers>, requires_indexes: bool) -> Arc<Engine> {
        let Parts { router, host, catalog, profile, .. } = &*self.parts;
        let catalog = catalog.clone();
        let is_member = Box::new(move |address: &str| {
            let view = catalog.view();
            view.servers
                .values()
                .map(|it| &it.server)
                .chain(view.master().map(|it| &it.server))
                .any(|it| it.address == address)
        });
        let (router, host, address) =
            (router.clone(), host.clone(), profile.config.address.clone());
        Engine::new(Surroundings { router, host, peers, address, is_member, requires_indexes })
    }

    /// Its own tablets.
    pub fn tablets(&self) -> Arc<dyn TabletService> {
        self.parts.tablets.clone()
    }

    /// Its view of the catalog.
    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.parts.catalog
    }

    /// Tells whether requests can be served. A single node must have recovered its tablets first.
    pub fn readiness(&self) -> impl Fn() -> bool + use<> {
        let (parts, has_recovered) =
            (self.parts.clone(), AtomicBool::new(self.parts.profile.is_clustered));
        move || {
            has_recovered
                .store(has_recovered.load(Relaxed) || parts.tablets.has_every_tablet(), Relaxed);
            has_recovered.load(Relaxed)
                && parts.is_serving.load(Relaxed)
                && parts.directory.live_session().is_some()
        }
    }

    /// Waits until the member cannot go on, and says why.
    pub async fn failure(&self) -> Error {
        tokio::select! {
            biased;
            error = self.parts.failure.wait() => error.clone(),
            error = self.parts.catalog.failure() => error,
        }
    }

    /// Hands its tablets over and ends its session. Its router goes on working.
    pub async fn leave(&mut self) -> Result<()> {
        self.parts.leaving.notify_one();
        match self.life.take() {
            Some(life) => life.await,
            None => Ok(()),
        }
    }
}

impl Parts {
    async fn join(&self) -> Result<Term> {
        let (locks, known) = (self.catalog.service(), self.catalog.view().revision);
        join_cluster(&**locks, &*self.store, self.host.random()).await?;
        let session = Session::open(locks.clone(), self.host.clone(), SESSION_TTL).await?;
        if session.incarnation() <= known {
            return Err(
                ErrorKind::FailedPrecondition.because("The lock service has gone back in time")
            );
        }
        let duty = match self.profile.roles.tablet_server {
            true => Some(self.tablets.join(session.clone()).await?),
            false => None,
        };
        self.directory.use_session(session.clone());
        self.is_serving.store(true, Relaxed);
        Ok(Term { session, duty })
    }

    async fn live(self: Arc<Self>, mut term: Term) -> Result<()> {
        loop {
            let is_leaving = tokio::select! {
                biased;
                () = self.leaving.notified() => true,
                () = self.serve(&term) => false,
            };
            self.is_serving.store(false, Relaxed);
            if is_leaving {
                return term.leave().await;
            }
            tracing::warn!(
                incarnation = term.session.incarnation(),
                "lost the session, and will rejoin"
            );
            drop(term.duty);
            term.session.close().await;
            term = tokio::select! {
                biased;
                () = self.leaving.notified() => return Ok(()),
                term = self.rejoin() => term,
            };
        }
    }

    /// Returns when the incarnation is over.
    async fn serve(&self, term: &Term) {
        let master = Master {
            session: term.session.clone(),
            catalog: self.catalog.clone(),
            store: self.store.clone(),
            address: self.profile.config.address.clone(),
            collection_period: self.profile.collection_period,
        };
        let log_failure = async {
            term.duty.as_ref()?.log_failure().await;
            self.is_serving.store(false, Relaxed);
            // A single node's disk has failed. It serves reads until someone has seen to that.
            self.profile.is_clustered.then_some(())
        };
        tokio::select! {
                    biased;
                    () = term.session.ended() => {}
                    Some(()) = log_failure => {}
                    () = master.run(), if self.profile.roles.master => {}
        () = keep_indexes(&self.catalog, &self.router, term.session.incarnation()) => {}
                }
    }

    async fn rejoin(&self) -> Term {
        loop {
            match self.join().await {
                Ok(term) => {
                    tracing::info!(
                        incarnation = term.session.incarnation(),
                        "rejoined the cluster"
                    );
                    return term;
                }
                Err(error) if error.is_passing() => sleep(REJOIN_PAUSE).await,
                Err(error) => {
                    let _ = self.failure.set(error);
                    return pending().await;
                }
            }
        }
    }
}

impl Term {
    async fn leave(self) -> Result<()> {
        let too_slow =
            |_| Err(ErrorKind::Unavailable.because("The tablets could not be handed over in time"));
        let left = match self.duty {
            Some(duty) => tokio::select! {
                biased;
                left = timeout(HANDOVER_TIMEOUT, duty.leave()) => left.unwrap_or_else(too_slow),
                // Others are recovering the tablets already.
                () = self.session.ended() => Ok(()),
            },
            None => Ok(()),
        };
        self.session.close().await;
        left
    }
}

/// Makes a call to the node's own tablets a function call.
struct Shortcut {
    address: String,
    tablets: Arc<TabletServer>,
    peers: Arc<dyn Transport>,
}

impl Transport for Shortcut {
    fn connect(&self, server: &Server) -> Arc<dyn TabletService> {
        if server.address == self.address {
            self.tablets.clone()
        } else {
            self.peers.connect(server)
        }
    }
}
