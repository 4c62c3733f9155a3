//! Keeps an embedded lock service's lasting files in a log, so they get a log's guarantees.
//!
//! A log's first frame holds every file, and each later frame one change. The store's label names
//! the current log, and is replaced only once a new log has its first frame.
//!
//! An empty change follows each real one. Damage to a log's last frame passes for a torn write, and
//! losing one change can lose far more: the commit log that it names, say.

use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use parking_lot::Mutex;
use prost::Message;
use tabella_chunkstore::{ChunkStore, Error, LogId, LogWriter, Result};

use super::state::State;
use crate::{Event, File, Revision, Update};

const FORMAT_VERSION: u32 = 1;
/// A new log begins when the changes outweigh the first frame by this much.
const SLACK_BYTES: usize = 4 << 20;

#[derive(Message)]
struct Entry {
    #[prost(uint32, tag = "1")]
    format_version: u32,
    #[prost(uint64, tag = "2")]
    revision: Revision,
    #[prost(message, repeated, tag = "3")]
    written: Vec<StoredFile>,
    #[prost(string, repeated, tag = "4")]
    deleted: Vec<String>,
}

#[derive(Message)]
struct StoredFile {
    #[prost(string, tag = "1")]
    path: String,
    #[prost(bytes = "bytes", tag = "2")]
    contents: Bytes,
    #[prost(uint64, tag = "3")]
    version: Revision,
}

impl Entry {
    fn new<'a>(revision: Revision, files: impl Iterator<Item = &'a File>) -> Self {
        let stored = |File { path, contents, version, .. }| StoredFile { path, contents, version };
        let written = files.filter(|file| file.session.is_none()).cloned().map(stored).collect();
        Self { format_version: FORMAT_VERSION, revision, written, deleted: Vec::new() }
    }

    fn snapshot(state: &State) -> Self {
        Self::new(state.revision, state.files.values())
    }

    /// What `update` does to the lasting files, if anything.
    fn change(state: &State, update: &Update) -> Option<Self> {
        let files = update.events.iter().filter_map(|event| match event {
            Event::Written(file) => Some(file),
            Event::Deleted(_) => None,
        });
        let mut entry = Self::new(update.revision, files);
        let replaced = update.events.iter().filter_map(|event| state.files.get(event.path()));
        entry.deleted =
            (replaced.filter(|file| file.session.is_none()).map(|file| file.path.clone()))
                .filter(|path| entry.written.iter().all(|file| file.path != *path))
                .collect();
        Some(entry).filter(|entry| entry.written.len() + entry.deleted.len() > 0)
    }

    fn replay(frame: Bytes, state: &mut State) -> Result<()> {
        let entry = Self::decode(frame).map_err(damaged)?;
        if entry.format_version > FORMAT_VERSION {
            let (name, found) = ("the catalog".into(), entry.format_version);
            return Err(Error::NewerFormat { name, found, supported: FORMAT_VERSION });
        }
        entry.deleted.iter().for_each(|path| drop(state.files.remove(path)));
        for StoredFile { path, contents, version } in entry.written {
            state.files.insert(path.clone(), File { path, contents, version, session: None });
        }
        state.revision = entry.revision;
        Ok(())
    }
}

fn damaged(problem: impl ToString) -> Error {
    Error::Damaged { name: "the catalog".into(), problem: problem.to_string() }
}

pub(super) struct Journal {
    store: Arc<dyn ChunkStore>,
    log: LogId,
    writer: Box<dyn LogWriter>,
    /// How many more bytes of changes this log takes.
    room: usize,
    /// After a failure it is not known which log the label names, or what that log holds.
    failure: Option<Error>,
}

impl Journal {
    pub(super) async fn open(store: Arc<dyn ChunkStore>) -> Result<(Self, State)> {
        let mut state = State::default();
        let label = store.read_label().await?;
        // Without a label there has been no change yet, so no log has a second frame.
        for log in store.list_logs().await?.into_iter().filter(|_| label.is_none()) {
            if store.seal_log(log, 0).await? > 1 {
                return Err(damaged("its label is missing"));
            }
        }
        if let Some(label) = label {
            let log = String::from_utf8_lossy(&label)
                .parse()
                .map_err(|_| damaged("its label is wrong"))?;
            let mut frames = store.read_log(log, 0..store.seal_log(log, 1).await?);
            while let Some(frame) = frames.try_next().await? {
                Entry::replay(frame, &mut state)?;
            }
        }
        Ok((Self::begin(store, Entry::snapshot(&state)).await?, state))
    }

    /// Makes `update` durable. One that only concerns sessions' files costs nothing.
    pub(super) async fn record(&mut self, state: &Mutex<State>, update: &Update) -> Result<()> {
        let Some(entry) = Entry::change(&state.lock(), update) else { return Ok(()) };
        if self.failure.is_none() {
            self.failure = self.append(state, entry).await.err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub(super) async fn close(&mut self) -> Result<()> {
        self.store.seal_log(self.log, 1).await.map(drop)
    }

    async fn append(&mut self, state: &Mutex<State>, entry: Entry) -> Result<()> {
        if self.room == 0 {
            let snapshot = Entry::snapshot(&state.lock());
            *self = Self::begin(self.store.clone(), snapshot).await?;
        }
        self.room = self.room.saturating_sub(entry.encoded_len());
        self.writer.append(&[entry.encode_to_vec().into()]).await?;
        let nothing = Entry::new(entry.revision, std::iter::empty());
        self.writer.append(&[nothing.encode_to_vec().into()]).await
    }

    async fn begin(store: Arc<dyn ChunkStore>, snapshot: Entry) -> Result<Self> {
        let older = store.list_logs().await?;
        let log = older.iter().max().map_or(1, |last| last + 1);
        let mut writer = store.create_log(log).await?;
        writer.append(&[snapshot.encode_to_vec().into()]).await?;
        store.replace_label(log.to_string().into()).await?;
        for log in older {
            store.trim_log(log, u64::MAX).await?;
        }
        Ok(Self { store, log, writer, room: snapshot.encoded_len() + SLACK_BYTES, failure: None })
    }
}
