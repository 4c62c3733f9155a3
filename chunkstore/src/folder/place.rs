//! A store's folder: file operations on names within it, with errors that name the file.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

use super::log::Tail;
use crate::file_system::{self, File, FileSystem};
use crate::{Error, LogId, Result};

pub(super) struct Place {
    files: Arc<dyn FileSystem>,
    folder: String,
    /// The logs that are being written, so that a seal can stop their writers.
    pub tails: Mutex<BTreeMap<LogId, Weak<Mutex<Tail>>>>,
    pub sealer: Mutex<()>,
    pub label_writer: Mutex<()>,
}

impl Place {
    pub(super) fn new(files: Arc<dyn FileSystem>, folder: &str) -> Self {
        let (tails, sealer, label_writer) = Default::default();
        Self { files, folder: folder.to_owned(), tails, sealer, label_writer }
    }

    /// Runs steps that may block. The other methods are only called from such steps.
    pub(super) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        steps: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let place = self.clone();
        file_system::run(&*self.files, move || steps(&place)).await
    }

    pub(super) fn path(&self, name: impl Display) -> String {
        format!("{}/{name}", self.folder)
    }

    pub(super) fn check<T>(&self, name: impl Display, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::damaged(self.path(name), "it is missing"),
            ErrorKind::UnexpectedEof => Error::damaged(self.path(name), "it is too short"),
            _ => Error::failed(self.path(name), error),
        })
    }

    pub(super) fn create_folder(&self, name: &str) -> Result<()> {
        self.check(name, self.files.create_folder(&self.path(name)))
    }

    pub(super) fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.check(folder, self.files.list(&self.path(folder)))
    }

    pub(super) fn sync_folder(&self, folder: &str) -> Result<()> {
        self.check(folder, self.files.sync_folder(self.path(folder).trim_end_matches('/')))
    }

    pub(super) fn create(&self, name: &str) -> Result<Arc<dyn File>> {
        self.check(name, self.files.create(&self.path(name)))
    }

    pub(super) fn open(&self, name: &str) -> Result<Arc<dyn File>> {
        self.check(name, self.files.open(&self.path(name)))
    }

    pub(super) fn remove(&self, name: &str) -> Result<()> {
        match self.files.remove(&self.path(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => self.check(name, outcome),
        }
    }

    pub(super) fn read(&self, name: &str) -> Result<Bytes> {
        self.check(name, self.read_whole(name))
    }

    pub(super) fn read_if_present(&self, name: &str) -> Result<Option<Bytes>> {
        match self.read_whole(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            outcome => self.check(name, outcome).map(Some),
        }
    }

    /// Gives a small file new contents, atomically and durably.
    pub(super) fn replace(&self, name: &str, contents: &[u8]) -> Result<()> {
        let draft = format!("{name}.new");
        let file = self.create(&draft)?;
        self.check(&draft, file.write(0, contents).and_then(|()| file.sync()))?;
        self.check(name, self.files.rename(&self.path(draft), &self.path(name)))?;
        self.sync_folder(name.rsplit_once('/').map_or("", |(folder, _)| folder))
    }

    fn read_whole(&self, name: &str) -> io::Result<Bytes> {
        let file = self.files.open(&self.path(name))?;
        file.read(0..file.length()?)
    }
}
