//! A chunk store in a local folder: a file for each chunk, and a few for each log.

mod log;
mod place;
mod recovery;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use quick_cache::sync::Cache;

use crate::file_system::{File, FileSystem};
use crate::{ChunkId, ChunkStore, ChunkWriter, LogId, LogWriter, Result};
use place::Place;

/// Well below the usual limit on a process's open files, which connections count against too.
const OPEN_CHUNKS: usize = 512;
/// A chunk is synced as it grows, or its one last sync would hold up the commit log's.
const SYNC_EVERY_BYTES: u64 = 8 << 20;
const LABEL: &str = "label";

/// A chunk store for one process.
pub struct FolderStore {
    place: Arc<Place>,
    open_chunks: Cache<ChunkId, Arc<dyn File>>,
}

impl FolderStore {
    /// The store in `folder`, which is created if need be.
    pub async fn open(files: Arc<dyn FileSystem>, folder: &str) -> Result<Arc<Self>> {
        let place = Arc::new(Place::new(files, folder));
        place
            .run(|place| ["chunks", "logs"].iter().try_for_each(|it| place.create_folder(it)))
            .await?;
        Ok(Arc::new(Self { place, open_chunks: Cache::new(OPEN_CHUNKS) }))
    }
}

#[async_trait]
impl ChunkStore for FolderStore {
    /// An open file would still be readable after its name has gone.
    fn uncached(&self) -> Option<Arc<dyn ChunkStore>> {
        Some(Arc::new(Self { place: self.place.clone(), open_chunks: Cache::new(1) }))
    }

    async fn create_chunk(&self, chunk: ChunkId) -> Result<Box<dyn ChunkWriter>> {
        let file = self.place.run(move |place| place.create(&chunk.to_string())).await?;
        Ok(Box::new(ChunkFile { place: self.place.clone(), chunk, file, length: 0 }))
    }

    async fn read_chunk(&self, chunk: ChunkId, range: Range<u64>) -> Result<Bytes> {
        let file = match self.open_chunks.get(&chunk) {
            Some(file) => file,
            None => {
                let file = self.place.run(move |place| place.open(&chunk.to_string())).await?;
                self.open_chunks.insert(chunk, file.clone());
                file
            }
        };
        if let Some(bytes) = file.read_at_once(range.clone()) {
            return Ok(bytes);
        }
        self.place.run(move |place| place.check(chunk, file.read(range))).await
    }

    async fn list_chunks(&self) -> Result<Vec<ChunkId>> {
        let names = self.place.run(|place| place.list("chunks")).await?;
        Ok(names.iter().filter_map(|name| ChunkId::from_name(name)).collect())
    }

    async fn delete_chunk(&self, chunk: ChunkId) -> Result<()> {
        let open = self.open_chunks.remove(&chunk);
        // Closing the last handle frees the file's blocks, which takes time too.
        self.place.run(move |place| place.remove(&chunk.to_string()).inspect(|()| drop(open))).await
    }

    async fn create_log(&self, log: LogId) -> Result<Box<dyn LogWriter>> {
        Ok(Box::new(log::Writer::create(self.place.clone(), log).await?))
    }

    async fn seal_log(&self, log: LogId, from: u64) -> Result<u64> {
        self.place.run(move |place| recovery::seal(place, log, from)).await
    }

    fn read_log(&self, log: LogId, frames: Range<u64>) -> BoxStream<'_, Result<Bytes>> {
        recovery::read(&self.place, log, frames)
    }

    async fn list_logs(&self) -> Result<Vec<LogId>> {
        let segments = self.place.run(log::all_segments).await?;
        Ok(Vec::from_iter(segments.iter().map(|segment| segment.log).collect::<BTreeSet<_>>()))
    }

    async fn trim_log(&self, log: LogId, keep_from: u64) -> Result<()> {
        self.place.run(move |place| log::trim(place, log, keep_from)).await
    }

    async fn read_label(&self) -> Result<Option<Bytes>> {
        self.place.run(|place| place.read_if_present(LABEL)).await
    }

    async fn create_label(&self, label: Bytes) -> Result<Bytes> {
        let create = move |place: &Place| {
            let _only_writer = place.label_writer.lock();
            match place.read_if_present(LABEL)? {
                Some(existing) => Ok(existing),
                None => place.replace(LABEL, &label).map(|()| label),
            }
        };
        self.place.run(create).await
    }

    async fn replace_label(&self, label: Bytes) -> Result<()> {
        let replace = move |place: &Place| {
            let _only_writer = place.label_writer.lock();
            place.replace(LABEL, &label)
        };
        self.place.run(replace).await
    }
}

/// A chunk needs no temporary name: nothing refers to it until it is finished.
struct ChunkFile {
    place: Arc<Place>,
    chunk: ChunkId,
    file: Arc<dyn File>,
    length: u64,
}

#[async_trait]
impl ChunkWriter for ChunkFile {
    async fn append(&mut self, bytes: Bytes) -> Result<()> {
        let (chunk, file, offset) = (self.chunk, self.file.clone(), self.length);
        self.length += bytes.len() as u64;
        let sync = self.length / SYNC_EVERY_BYTES > offset / SYNC_EVERY_BYTES;
        let append = move |place: &Place| {
            place.check(chunk, file.write(offset, &bytes))?;
            if sync { place.check(chunk, file.sync()) } else { Ok(()) }
        };
        self.place.run(append).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        let Self { place, chunk, file, .. } = *self;
        let finish = move |place: &Place| {
            place.check(chunk, file.sync())?;
            place.sync_folder("chunks")
        };
        place.run(finish).await
    }
}
