//! A chunk store in an object store: an object for each chunk, and one for each log frame.

mod connect;
mod log;

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use object_store::path::Path;
use object_store::{
    Error as ObjectError, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode,
    PutPayload,
};

use crate::{ChunkId, ChunkStore, ChunkWriter, Error, LogId, LogWriter, Result};

/// A larger chunk is uploaded in parts. S3 takes none below 5 MiB but the last.
const PART_BYTES: usize = 8 << 20;
const LABEL: &str = "label";

/// A chunk store that any number of servers can share.
#[derive(Clone)]
pub struct BucketStore {
    objects: Arc<dyn ObjectStore>,
}

impl BucketStore {
    /// The store that `objects` holds, which must honour create-if-absent.
    pub fn new(objects: Arc<dyn ObjectStore>) -> Self {
        Self { objects }
    }

    /// An empty store that keeps everything in this process's memory.
    pub fn in_memory() -> Self {
        Self::new(Arc::new(object_store::memory::InMemory::new()))
    }

    /// Writes an object unless there is one. If there is, returns its contents.
    async fn create(&self, path: &Path, contents: PutPayload) -> Result<Option<Bytes>> {
        match self.objects.put_opts(path, contents, PutMode::Create.into()).await {
            Ok(_) => Ok(None),
            // S3 also reports a conflict with a write that is still under way, and may yet fail.
            Err(ObjectError::AlreadyExists { .. }) => match self.get(path).await? {
                None => Err(unreachable(path, "another write to it is under way")),
                existing => Ok(existing),
            },
            Err(error) => Err(unreachable(path, error)),
        }
    }

    async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        match async { self.objects.get(path).await?.bytes().await }.await {
            Ok(contents) => Ok(Some(contents)),
            Err(ObjectError::NotFound { .. }) => Ok(None),
            Err(error) => Err(unreachable(path, error)),
        }
    }

    async fn list(&self, folder: &Path) -> Result<Vec<ObjectMeta>> {
        let listing = self.objects.list(Some(folder)).try_collect().await;
        listing.map_err(|error| unreachable(folder, error))
    }
}

fn unreachable(name: impl ToString, problem: impl ToString) -> Error {
    Error::Unreachable { name: name.to_string(), problem: problem.to_string() }
}

fn chunk_path(chunk: ChunkId) -> Path {
    chunk.to_string().into()
}

#[async_trait]
impl ChunkStore for BucketStore {
    async fn create_chunk(&self, chunk: ChunkId) -> Result<Box<dyn ChunkWriter>> {
        let (objects, path) = (self.objects.clone(), chunk_path(chunk));
        Ok(Box::new(Upload { objects, path, pending: Vec::new(), parts: None }))
    }

    async fn read_chunk(&self, chunk: ChunkId, range: Range<u64>) -> Result<Bytes> {
        let path = chunk_path(chunk);
        let too_short = || Error::damaged(chunk, "it is too short");
        match self.objects.get_range(&path, range.clone()).await {
            Ok(bytes) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
            Ok(_) => Err(too_short()),
            Err(ObjectError::NotFound { .. }) => Err(Error::damaged(chunk, "it is missing")),
            // A range that begins past the end has no error of its own.
            Err(error) => match self.objects.head(&path).await {
                Ok(object) if object.size < range.end => Err(too_short()),
                _ => Err(unreachable(chunk, error)),
            },
        }
    }

    async fn list_chunks(&self) -> Result<Vec<ChunkId>> {
        let objects = self.list(&"chunks".into()).await?;
        Ok(objects.iter().filter_map(|it| ChunkId::from_name(it.location.filename()?)).collect())
    }

    async fn delete_chunk(&self, chunk: ChunkId) -> Result<()> {
        match self.objects.delete(&chunk_path(chunk)).await {
            Ok(()) | Err(ObjectError::NotFound { .. }) => Ok(()),
            Err(error) => Err(unreachable(chunk, error)),
        }
    }

    async fn create_log(&self, log: LogId) -> Result<Box<dyn LogWriter>> {
        Ok(Box::new(log::Writer { store: self.clone(), log, next_frame: 0 }))
    }

    async fn seal_log(&self, log: LogId, from: u64) -> Result<u64> {
        log::seal(self, log, from).await
    }

    fn read_log(&self, log: LogId, frames: Range<u64>) -> BoxStream<'_, Result<Bytes>> {
        log::read(self, log, frames)
    }

    async fn list_logs(&self) -> Result<Vec<LogId>> {
        log::list(self).await
    }

    async fn trim_log(&self, log: LogId, keep_from: u64) -> Result<()> {
        log::trim(self, log, keep_from).await
    }

    async fn read_label(&self) -> Result<Option<Bytes>> {
        self.get(&LABEL.into()).await
    }

    async fn create_label(&self, label: Bytes) -> Result<Bytes> {
        Ok(self.create(&LABEL.into(), label.clone().into()).await?.unwrap_or(label))
    }

    async fn replace_label(&self, label: Bytes) -> Result<()> {
        let written = self.objects.put(&LABEL.into(), label.into()).await;
        written.map(drop).map_err(|error| unreachable(LABEL, error))
    }
}

struct Upload {
    objects: Arc<dyn ObjectStore>,
    path: Path,
    pending: Vec<Bytes>,
    parts: Option<Box<dyn MultipartUpload>>,
}

impl Upload {
    async fn send_part(&mut self) -> Result<(), ObjectError> {
        let parts = match &mut self.parts {
            Some(parts) => parts,
            None => self.parts.insert(self.objects.put_multipart(&self.path).await?),
        };
        parts.put_part(self.pending.drain(..).collect()).await
    }

    async fn complete(&mut self) -> Result<(), ObjectError> {
        if self.parts.is_some() && !self.pending.is_empty() {
            self.send_part().await?;
        }
        match &mut self.parts {
            Some(parts) => parts.complete().await?,
            None => self.objects.put(&self.path, self.pending.drain(..).collect()).await?,
        };
        Ok(())
    }

    /// Parts that were sent take up room until their upload is aborted.
    async fn abandon_on_error(&mut self, outcome: Result<(), ObjectError>) -> Result<()> {
        let Err(error) = outcome else { return Ok(()) };
        if let Some(parts) = &mut self.parts {
            let _ = parts.abort().await;
        }
        Err(unreachable(&self.path, error))
    }
}

#[async_trait]
impl ChunkWriter for Upload {
    async fn append(&mut self, bytes: Bytes) -> Result<()> {
        self.pending.push(bytes);
        if self.pending.iter().map(Bytes::len).sum::<usize>() < PART_BYTES {
            return Ok(());
        }
        let sent = self.send_part().await;
        self.abandon_on_error(sent).await
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        let completed = self.complete().await;
        self.abandon_on_error(completed).await
    }
}
