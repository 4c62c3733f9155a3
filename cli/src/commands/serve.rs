//! `tabella serve`: from flags to a running node, and its shutdown.

use std::io::stderr;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Context, Result};
use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};
use rustix::process::{Resource, getrlimit, setrlimit};
use tabella_client::routing::Credentials;
use tabella_datastore::server::parse_index_yaml;
use tabella_gateway::{Access, Tls};
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::connection::{read, read_secret};
use super::wrong_usage;
use crate::node::{Node, Roles, Settings, Storage};

#[cfg(target_os = "linux")]
const UPKEEP_NICENESS: i32 = 5;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Role {
    Master,
    TabletServer,
}

#[derive(clap::Parser)]
pub(super) struct Serve {
    /// All state of a single node; only the cache of a cluster node
    #[arg(long, env = "TABELLA_DATA", value_name = "DIR", default_value = "./tabella-data")]
    data: PathBuf,
    /// Keep nothing: for tests
    #[arg(long, env = "TABELLA_EPHEMERAL", value_parser = super::switch(), conflicts_with_all = ["data", "etcd"])]
    ephemeral: bool,
    /// The one port, for gRPC and HTTP
    #[arg(long, env = "TABELLA_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8086")]
    listen: String,
    /// The budget for memtables and caches
    #[arg(long, env = "TABELLA_MEMORY", value_name = "SIZE", default_value = "1GiB", value_parser = super::size::<{ 8 << 20 }>)]
    memory: u64,
    /// A larger tablet is split
    #[arg(long, env = "TABELLA_TABLET_SIZE", value_name = "SIZE", default_value = "256MiB", value_parser = super::size::<1_000_000>)]
    tablet_size: u64,
    /// The composite indexes of every database; without this, they stay as they are
    #[arg(long, env = "TABELLA_INDEXES", value_name = "index.yaml")]
    indexes: Option<PathBuf>,
    /// Refuse a query that lacks its composite index, as Google's service does
    #[arg(long, env = "TABELLA_REQUIRE_INDEXES", value_parser = super::switch())]
    require_indexes: bool,
    /// The least important messages to log
    #[arg(long, env = "TABELLA_LOG", value_name = "LEVEL", default_value = "info")]
    log: Level,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    security: Security,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
struct Cluster {
    /// etcd's client URLs
    #[arg(
        long,
        env = "TABELLA_ETCD",
        value_name = "URL",
        value_delimiter = ',',
        requires = "store"
    )]
    etcd: Vec<String>,
    /// s3://BUCKET/PREFIX; the endpoint and keys come from the AWS_* variables
    #[arg(long, env = "TABELLA_STORE", value_name = "URL", requires = "etcd")]
    store: Option<String>,
    /// What this node does besides running a gateway [default: both]
    #[arg(long, env = "TABELLA_ROLES", value_delimiter = ',', requires = "etcd")]
    roles: Vec<Role>,
    /// Where other nodes and Rust clients reach this one [default: --listen]
    #[arg(long, env = "TABELLA_ADVERTISE", value_name = "ADDR")]
    advertise: Option<String>,
    /// The size of the cache of the store in the data folder
    #[arg(long, env = "TABELLA_DISK_CACHE", value_name = "SIZE", default_value = "4GiB", value_parser = super::size::<1_000_000>)]
    disk_cache: u64,
    /// Connect to etcd with TLS, trusting the PEM certificates in this file
    #[arg(long, env = "TABELLA_ETCD_CA", value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,
    /// The certificate to show to etcd
    #[arg(long, env = "TABELLA_ETCD_CERT", value_name = "FILE", requires_all = ["etcd_ca", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "TABELLA_ETCD_KEY", value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// The user to log in to etcd as
    #[arg(long, env = "TABELLA_ETCD_USER", value_name = "NAME", requires_all = ["etcd", "etcd_password_file"])]
    etcd_user: Option<String>,
    /// A file with that user's password
    #[arg(long, env = "TABELLA_ETCD_PASSWORD_FILE", value_name = "FILE", requires = "etcd_user")]
    etcd_password_file: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
struct Security {
    /// A file with the token that every caller must send
    #[arg(long, env = "TABELLA_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Serve TLS with this PEM certificate chain
    #[arg(long, env = "TABELLA_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "TABELLA_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The PEM certificates by which to trust other nodes [default: --tls-cert]
    #[arg(long, env = "TABELLA_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Listen beyond loopback without a token
    #[arg(long, env = "TABELLA_INSECURE", value_parser = super::switch())]
    insecure: bool,
}

impl Serve {
    /// Serves until a signal comes. `started` runs once the node is up.
    pub(super) fn run(self, started: impl AsyncFnOnce(&Node) -> Result<()>) -> Result<()> {
        let ours = Targets::new().with_target("tabella", self.log).with_default(Level::WARN);
        let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(stderr);
        tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(ours).init();
        let mut open_files = getrlimit(Resource::Nofile);
        open_files.current = open_files.maximum;
        // Where this is refused, the limit only allows fewer connections.
        let _ = setrlimit(Resource::Nofile, open_files);

        let requests = Builder::new_multi_thread().thread_name("requests").enable_all().build()?;
        let mut upkeep = Builder::new_multi_thread();
        // A request should not wait for a compaction's time slice. Only Linux does this by thread.
        #[cfg(target_os = "linux")]
        upkeep.on_thread_start(|| _ = rustix::process::setpriority_process(None, UPKEEP_NICENESS));
        let upkeep = upkeep.thread_name("upkeep").enable_all().build()?;
        let settings = self.settings(upkeep.handle().clone())?;
        let outcome = requests.block_on(async {
            let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            // Past a limit on file size, a write should fail as on a full disk, and not kill.
            let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
            let node = Node::start(settings).await?;
            tracing::info!("serving on {}", node.address());
            started(&node).await?;
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                () = node.asked_to_stop() => {}
                failure = node.failure() => return Err(failure),
            }
            tracing::info!("shutting down");
            tokio::select! {
                stopped = node.stop() => stopped,
                _ = interrupt.recv() => anyhow::bail!("interrupted; the next start recovers from the log"),
            }
        });
        // Everything is durable by now, and a task must not see the other runtime go first.
        std::mem::forget((requests, upkeep));
        outcome
    }

    fn settings(self, background: Handle) -> Result<Settings> {
        let Self { listen, memory, tablet_size, cluster, security, .. } = self;
        let addresses: Vec<SocketAddr> = match listen.to_socket_addrs() {
            Ok(addresses) => addresses.collect(),
            Err(error) => wrong_usage(format!("--listen {listen} is not a HOST:PORT: {error}")),
        };
        let is_local = addresses.iter().all(|address| address.ip().is_loopback());
        if !is_local && security.token_file.is_none() && !security.insecure {
            wrong_usage(format!(
                "other machines can reach {listen}: give --token-file, or --insecure"
            ));
        }
        let is_wildcard = addresses.iter().any(|address| address.ip().is_unspecified());
        if is_wildcard && cluster.store.is_some() && cluster.advertise.is_none() {
            wrong_usage(format!("other nodes cannot reach this one at {listen}: give --advertise"));
        }
        let has = |role| cluster.roles.is_empty() || cluster.roles.contains(&role);
        let roles = Roles { master: has(Role::Master), tablet_server: has(Role::TabletServer) };
        let storage = match &cluster.store {
            Some(store) => Storage::Cluster {
                etcd: cluster.etcd.clone(),
                etcd_options: cluster.etcd_options()?.into(),
                store: store.clone(),
                cache_folder: self.data,
                cache_bytes: cluster.disk_cache,
            },
            None if self.ephemeral => Storage::Memory,
            None => Storage::Folder(self.data),
        };
        let (access, credentials) = security.load()?;
        let (advertise, background) = (cluster.advertise, Some(background));
        let parse = |file: PathBuf| {
            let parsed = std::fs::read_to_string(&file)
                .map_err(anyhow::Error::from)
                .and_then(|text| Ok(parse_index_yaml(&text)?));
            parsed.with_context(|| format!("cannot use {}", file.display()))
        };
        Ok(Settings {
            indexes: self.indexes.map(parse).transpose()?,
            requires_indexes: self.require_indexes,
            storage,
            listen,
            advertise,
            roles,
            memory,
            tablet_size,
            access,
            credentials,
            background,
        })
    }
}

impl Cluster {
    fn etcd_options(&self) -> Result<ConnectOptions> {
        let mut options = ConnectOptions::new();
        if let Some(trusted) = &self.etcd_ca {
            let mut tls = TlsOptions::new().ca_certificate(Certificate::from_pem(read(trusted)?));
            if let (Some(certificate), Some(key)) = (&self.etcd_cert, &self.etcd_key) {
                tls = tls.identity(Identity::from_pem(read(certificate)?, read(key)?));
            }
            options = options.with_tls(tls);
        }
        if let (Some(user), Some(password)) = (&self.etcd_user, &self.etcd_password_file) {
            options = options.with_user(user, read_secret(password)?);
        }
        Ok(options)
    }
}

impl Security {
    fn load(&self) -> Result<(Access, Credentials)> {
        let token = self.token_file.as_deref().map(read_secret).transpose()?;
        let (mut tls, mut certificates) = (None, None);
        if let (Some(chain), Some(key)) = (&self.tls_cert, &self.tls_key) {
            let loaded = Tls::from_pem(&read(chain)?, &read(key)?);
            tls = Some(loaded.with_context(|| {
                format!("cannot use {} with {}", chain.display(), key.display())
            })?);
            certificates = Some(read(self.tls_ca.as_ref().unwrap_or(chain))?);
        }
        Ok((
            Access { token: token.clone(), tls, any_host: self.insecure },
            Credentials { token, certificates },
        ))
    }
}
