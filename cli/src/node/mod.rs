//! One node: its storage, its roles, and the gateway in front of them.

mod indexes;
mod member;
mod storage;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use tabella_client::routing::{Credentials, Peers};
use tabella_client::{Client, Options};
use tabella_datastore::Datastore;
use tabella_datastore::server::Engine;
use tabella_gateway::{Access, Backend};
use tabella_host::{Host, SystemHost};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;

pub use member::{Member, Profile, Roles};
pub(crate) use storage::environment;
pub use storage::{Opened, Storage};

/// Other nodes need a moment to hear that the tablets have left, and to stop calling.
const LINGER: Duration = Duration::from_millis(300);

/// Everything that can be chosen about a node.
pub struct Settings {
    /// Where its data is.
    pub storage: Storage,
    /// The `HOST:PORT` to listen on.
    pub listen: String,
    /// The `HOST:PORT` at which other nodes reach it, if that is another.
    pub advertise: Option<String>,
    /// What it does besides running a gateway.
    pub roles: Roles,
    /// The budget for memtables and caches, in bytes.
    pub memory: u64,
    /// The size at which tablets split, in bytes.
    pub tablet_size: u64,
    /// The composite indexes that replace the catalog's.
    pub indexes: Option<Bytes>,
    /// Refuses a query that lacks its composite index.
    pub requires_indexes: bool,
    /// What protects it.
    pub access: Access,
    /// What it shows to other nodes.
    pub credentials: Credentials,
    /// Where flushes and compactions run, if not among the requests.
    pub background: Option<Handle>,
}

impl Settings {
    /// A node on a free local port that keeps nothing.
    pub fn ephemeral() -> Self {
        Self {
            storage: Storage::Memory,
            listen: "127.0.0.1:0".into(),
            advertise: None,
            roles: Roles::ALL,
            memory: 256 << 20,
            tablet_size: 256 << 20,
            indexes: None,
            requires_indexes: false,
            access: Access::default(),
            credentials: Credentials::default(),
            background: None,
        }
    }
}

/// A running node.
pub struct Node {
    address: SocketAddr,
    member: Member,
    storage: Opened,
    datastore: Arc<Engine>,
    shutdown: Arc<Notify>,
    stop_gateway: oneshot::Sender<()>,
    gateway: JoinHandle<()>,
}

impl Node {
    /// Opens the storage, joins the cluster and starts to serve.
    pub async fn start(settings: Settings) -> Result<Self> {
        let Settings { listen, roles, memory, tablet_size, .. } = settings;
        let host: Arc<dyn Host> =
            settings.background.map_or_else(SystemHost::current, SystemHost::with_background);
        let (is_ephemeral, shutdown) =
            (matches!(settings.storage, Storage::Memory), Arc::new(Notify::new()));
        let storage = settings.storage.open(&host).await?;
        let listener = TcpListener::bind(&listen)
            .await
            .with_context(|| format!("cannot listen on {listen}"))?;
        let address = listener.local_addr()?;
        let advertised = settings.advertise.unwrap_or_else(|| address.to_string());
        let profile =
            Profile::new(advertised.clone(), roles, memory, tablet_size, storage.is_shared());
        let peers = Peers::new(settings.credentials)?;
        let member = Member::start(
            host,
            storage.locks.clone(),
            storage.chunks.clone(),
            peers.clone(),
            profile,
        )
        .await?;
        if let Some(indexes) = settings.indexes {
            member.router().directory().set_indexes(indexes).await?;
        }
        let datastore = member.datastore(peers, settings.requires_indexes);
        let backend = Backend {
            datastore: datastore.clone(),
            shutdown: is_ephemeral.then(|| shutdown.clone()),
            router: member.router().clone(),
            tablets: member.tablets(),
            address: advertised,
            is_ready: Box::new(member.readiness()),
            memory,
        };
        let (stop_gateway, stopped) = oneshot::channel();
        let gateway =
            tokio::spawn(tabella_gateway::serve(listener, backend, settings.access, stopped));
        Ok(Self { address, member, storage, datastore, shutdown, stop_gateway, gateway })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A client that needs no connection.
    pub fn client(&self, options: Options) -> Client {
        Client::over(self.member.router().clone(), options)
    }

    /// The same for the default database of the project `local`.
    pub fn datastore(&self) -> Datastore {
        Datastore::over(self.datastore.clone(), "local")
    }

    /// Waits for `POST /shutdown`.
    pub async fn asked_to_stop(&self) {
        self.shutdown.notified().await;
    }

    /// Waits until the node cannot go on, and says why.
    pub async fn failure(&self) -> anyhow::Error {
        self.member.failure().await.into()
    }

    /// Hands its tablets over or flushes them, and lets the requests in flight finish.
    pub async fn stop(mut self) -> Result<()> {
        let stop_gateway = async {
            drop(self.stop_gateway);
            self.gateway.await
        };
        // In a cluster the gateway can still serve once the tablets have left. Alone it cannot.
        let left = if self.storage.is_shared() {
            let left = self.member.leave().await;
            tokio::time::sleep(LINGER).await;
            stop_gateway.await?;
            left
        } else {
            stop_gateway.await?;
            self.member.leave().await
        };
        left.context("the next start will recover from the log, since flushing failed")?;
        self.storage.close().await
    }
}
