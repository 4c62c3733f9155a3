//! The lock service and chunk store that a node runs on. This is all that differs between a
//! single node and one of a cluster.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use etcd_client::ConnectOptions;
use tabella_chunkstore::file_system::{Disk, FileSystem};
use tabella_chunkstore::{BucketStore, CachedStore, ChunkStore, FolderStore};
use tabella_host::Host;
use tabella_lockservice::{EmbeddedLockService, EtcdLockService, Leases, LockService};

/// Where a node's data is.
pub enum Storage {
    /// Nowhere but in the process.
    Memory,
    /// In this folder.
    Folder(PathBuf),
    /// With the cluster.
    Cluster {
        /// etcd's client URLs.
        etcd: Vec<String>,
        /// etcd's TLS and login.
        etcd_options: Box<ConnectOptions>,
        /// `s3://BUCKET/PREFIX`.
        store: String,
        /// The folder of the node's cache.
        cache_folder: PathBuf,
        /// The size of that cache, in bytes.
        cache_bytes: u64,
    },
}

/// Storage that is ready for use.
pub struct Opened {
    /// The lock service.
    pub locks: Arc<dyn LockService>,
    /// The chunk store.
    pub chunks: Arc<dyn ChunkStore>,
    embedded: Option<Arc<EmbeddedLockService>>,
}

impl Storage {
    pub(super) async fn open(self, host: &Arc<dyn Host>) -> Result<Opened> {
        match self {
            Self::Memory => {
                let locks = EmbeddedLockService::in_memory(host.clone(), Leases::LastForever);
                Ok(Opened::embedded(locks, Arc::new(BucketStore::in_memory())))
            }
            Self::Folder(folder) => {
                let opened = Opened::in_files(host, claim(&folder)?).await;
                opened.with_context(|| format!("cannot open the data in {}", folder.display()))
            }
            Self::Cluster { etcd, etcd_options, store: url, cache_folder, cache_bytes } => {
                let files = claim(&cache_folder)?;
                let store = BucketStore::at_url(&url, environment())?;
                store.verify(host.random()).await.with_context(|| format!("cannot use {url}"))?;
                let connect = async {
                    let locks = EtcdLockService::connect(&etcd, *etcd_options).await?;
                    locks.read("").await.map(|_| Arc::new(locks))
                };
                let locks = connect
                    .await
                    .with_context(|| format!("cannot use etcd at {}", etcd.join(",")))?;
                let chunks = Arc::new(CachedStore::new(Arc::new(store), files, cache_bytes)?);
                Ok(Opened { locks, chunks, embedded: None })
            }
        }
    }
}

/// The process's variables, among which are a bucket's settings.
pub(crate) fn environment() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}

fn claim(folder: &Path) -> Result<Arc<Disk>> {
    Disk::claim(folder).with_context(|| format!("cannot use the data folder {}", folder.display()))
}

impl Opened {
    /// The storage of a single node, in the folders `catalog` and `store`.
    pub async fn in_files(
        host: &Arc<dyn Host>,
        files: Arc<dyn FileSystem>,
    ) -> tabella_chunkstore::Result<Self> {
        let journal = FolderStore::open(files.clone(), "catalog").await?;
        let locks = EmbeddedLockService::open(host.clone(), journal).await?;
        Ok(Self::embedded(locks, FolderStore::open(files, "store").await?))
    }

    fn embedded(locks: Arc<EmbeddedLockService>, chunks: Arc<dyn ChunkStore>) -> Self {
        Self { locks: locks.clone(), chunks, embedded: Some(locks) }
    }

    pub(super) fn is_shared(&self) -> bool {
        self.embedded.is_none()
    }

    /// Marks a clean shutdown.
    pub async fn close(&self) -> Result<()> {
        match &self.embedded {
            Some(locks) => Ok(locks.close().await?),
            None => Ok(()),
        }
    }
}
