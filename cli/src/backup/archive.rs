//! The stored form of a backup. `docs/formats.md` has the layout.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use prost::Message;
use tabella_chunkstore::file_system::Disk;
use tabella_chunkstore::{BucketStore, ChunkId, ChunkStore, FolderStore, checksum};
use tabella_proto::schema::Table;

const FORMAT_VERSION: u8 = 1;

#[derive(Message)]
pub(super) struct Manifest {
    /// The snapshot of all databases, which the oracle had reached. 0 if there is no oracle.
    #[prost(int64, tag = "1")]
    pub time: i64,
    #[prost(bytes = "bytes", tag = "2")]
    pub indexes: Bytes,
    #[prost(message, repeated, tag = "3")]
    pub tables: Vec<SavedTable>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct SavedTable {
    #[prost(message, required, tag = "1")]
    pub schema: Table,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub splits: Vec<Bytes>,
    #[prost(message, repeated, tag = "3")]
    pub parts: Vec<Part>,
}

/// A chunk: a `ReadRowsResponse`, or for a database a `VersionPage`.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Part {
    #[prost(uint64, tag = "1")]
    number: u64,
    #[prost(uint64, tag = "2")]
    pub length: u64,
    #[prost(fixed32, tag = "3")]
    checksum: u32,
}

pub(super) struct Archive {
    store: Arc<dyn ChunkStore>,
    parts: u64,
}

impl Archive {
    pub(super) async fn create(url: &str) -> Result<Self> {
        let archive = Self::at(url, Disk::claim).await?;
        let is_empty = archive.store.read_label().await?.is_none()
            && archive.store.list_chunks().await?.is_empty();
        ensure!(is_empty, "{url} already holds a backup, or part of one");
        Ok(archive)
    }

    pub(super) async fn open(url: &str) -> Result<(Self, Manifest)> {
        ensure!(
            url.contains("://") || Path::new(url).join("backup").is_dir(),
            "there is no backup in {url}"
        );
        let archive = Self::at(url, |folder| Ok(Disk::read_only(folder))).await?;
        let label = archive
            .store
            .read_label()
            .await?
            .with_context(|| format!("{url} holds no finished backup"))?;
        let checked = label
            .split_last_chunk()
            .filter(|(body, check)| checksum(body) == u32::from_le_bytes(**check));
        let (&version, manifest) = checked
            .and_then(|(body, _)| body.split_first())
            .context("the backup's label is damaged")?;
        ensure!(
            version <= FORMAT_VERSION,
            "the backup has format version {version}, but this release reads up to {FORMAT_VERSION}: upgrade Tabella"
        );
        Ok((archive, Manifest::decode(manifest)?))
    }

    async fn at(url: &str, disk: fn(&Path) -> io::Result<Arc<Disk>>) -> Result<Self> {
        let store: Arc<dyn ChunkStore> = match url.strip_prefix("file://").unwrap_or(url) {
            bucket if bucket.contains("://") => {
                Arc::new(BucketStore::at_url(bucket, crate::node::environment())?)
            }
            folder => {
                FolderStore::open(
                    disk(folder.as_ref()).with_context(|| format!("cannot use {folder}"))?,
                    "backup",
                )
                .await?
            }
        };
        Ok(Self { store, parts: 0 })
    }

    pub(super) async fn write(&mut self, contents: Vec<u8>) -> Result<Part> {
        self.parts += 1;
        let part = Part {
            number: self.parts,
            length: contents.len() as u64,
            checksum: checksum(&contents),
        };
        let mut writer = self.store.create_chunk(part.chunk()).await?;
        writer.append(contents.into()).await?;
        writer.finish().await?;
        Ok(part)
    }

    pub(super) async fn read(&self, part: &Part) -> Result<Bytes> {
        let contents = self.store.read_chunk(part.chunk(), 0..part.length).await?;
        ensure!(checksum(&contents) == part.checksum, "the backup's {} is damaged", part.chunk());
        Ok(contents)
    }

    pub(super) async fn finish(self, manifest: &Manifest) -> Result<()> {
        let mut label = vec![FORMAT_VERSION];
        manifest.encode_raw(&mut label);
        label.extend(checksum(&label).to_le_bytes());
        ensure!(
            self.store.create_label(label.clone().into()).await? == label,
            "another backup was written to the same place"
        );
        Ok(())
    }
}

impl Part {
    fn chunk(&self) -> ChunkId {
        ChunkId { incarnation: 0, counter: self.number }
    }
}
