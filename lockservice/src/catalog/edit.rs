//! How records are stored in files, read and changed.

use std::fmt::Display;
use std::ops::Deref;
use std::str::FromStr;

use prost::Message;
use tabella_proto::{Error, ErrorKind, Result};

use crate::{Change, Condition, File, LockService, Revision, Session, SessionId, Transaction};

/// The paths of all catalog files begin with this.
pub(super) const ROOT: &str = "catalog/";
/// The first byte of every catalog file. A protobuf message follows.
const FORMAT_VERSION: u8 = 1;

/// A kind of catalog file.
pub trait Record: Message + Default {
    /// Where files of this kind are.
    const FOLDER: &str;
    /// A file's name there. It is empty for a kind that has one file.
    type Key: Ord + Display + FromStr;

    /// This record's name.
    fn key(&self) -> Self::Key;

    /// The path of the record with this name.
    fn path(key: &Self::Key) -> String {
        format!("{ROOT}{}/{key}", Self::FOLDER)
    }
}

/// A record as it was at some revision.
#[derive(Clone, Debug, PartialEq)]
pub struct Versioned<R> {
    /// The record.
    pub record: R,
    /// The revision that wrote it.
    pub version: Revision,
    /// The session that it vanishes with, if any.
    pub session: Option<SessionId>,
}

impl<R> Deref for Versioned<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.record
    }
}

impl<R: Record> Versioned<R> {
    pub(super) fn decode(file: &File) -> Result<Self> {
        let path = &file.path;
        let record = match file.contents.first() {
            Some(&FORMAT_VERSION) => R::decode(file.contents.slice(1..)).ok(),
            Some(&found) if found > FORMAT_VERSION => {
                return Err(ErrorKind::FailedPrecondition.because(format!(
                    "{path} has format version {found}, but this release reads up to \
                     {FORMAT_VERSION}: upgrade Tabella"
                )));
            }
            _ => None,
        };
        let record =
            record.ok_or_else(|| ErrorKind::DataLoss.because(format!("{path} is damaged")))?;
        Ok(Self { record, version: file.version, session: file.session })
    }
}

/// Reads one record from the service itself, so that it is never out of date.
pub async fn read<R: Record>(
    service: &dyn LockService,
    key: &R::Key,
) -> Result<Option<Versioned<R>>> {
    service.read(&R::path(key)).await?.as_ref().map(Versioned::decode).transpose()
}

/// Changes to the catalog that happen together.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Edit(Transaction);

impl Edit {
    /// Requires that the record named `key` has this version, or with 0 that there is none.
    pub fn if_version<R: Record>(mut self, key: &R::Key, version: Revision) -> Self {
        self.0.conditions.push(Condition { path: R::path(key), version });
        self
    }

    /// Requires that `seen` is still current.
    pub fn if_unchanged<R: Record>(self, seen: &Versioned<R>) -> Self {
        self.if_version::<R>(&seen.key(), seen.version)
    }

    /// Writes a lasting record.
    pub fn put<R: Record>(self, record: &R) -> Self {
        self.put_bound(record, None)
    }

    /// Writes a record that vanishes with `session`.
    pub fn put_bound<R: Record>(mut self, record: &R, session: Option<SessionId>) -> Self {
        let mut contents = vec![FORMAT_VERSION];
        record.encode_raw(&mut contents);
        let path = R::path(&record.key());
        self.0.changes.push(Change::Put { path, contents: contents.into(), session });
        self
    }

    /// Removes the record named `key`, if there is one.
    pub fn delete<R: Record>(mut self, key: &R::Key) -> Self {
        self.0.changes.push(Change::Delete { path: R::path(key) });
        self
    }

    /// Applies the edit at most once, as [`Session::commit`] does.
    pub async fn commit(self, session: &Session) -> crate::Result<Option<Revision>> {
        session.commit(self.0).await
    }
}

impl From<Edit> for Transaction {
    fn from(edit: Edit) -> Self {
        edit.0
    }
}

/// For calls that change nothing of the user's, or whose outcome is known.
impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        use crate::Error::{Compacted, Failed, Refused, SessionEnded, Unreachable};
        match error {
            Unreachable(_) | SessionEnded | Compacted => ErrorKind::Unavailable.because(error),
            Refused(_) => ErrorKind::ResourceExhausted.because(error),
            Failed(_) => ErrorKind::Internal.because(error),
        }
    }
}
