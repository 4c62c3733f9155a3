//! What can go wrong in a chunk store.

use tabella_proto::ErrorKind;

/// The result of a call to a chunk store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, sorted by what the caller should do. `name` names the chunk, log or file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    /// Bytes are missing or wrong. Trying again will not help.
    #[error("{name} is damaged: {problem}")]
    Damaged { name: String, problem: String },

    /// A later release wrote this.
    #[error(
        "{name} has format version {found}, but this release reads up to {supported}: upgrade Tabella"
    )]
    NewerFormat { name: String, found: u32, supported: u32 },

    /// Another server has sealed the log, and the frame was not written.
    #[error("log {0} is sealed")]
    Sealed(crate::LogId),

    /// The store could not be reached. The same call, with the same bytes, may be made again.
    #[error("{name} is unreachable: {problem}")]
    Unreachable { name: String, problem: String },

    /// The disk refused, for instance because it is full. The writer that got this is dead, since
    /// a failed sync may have dropped data that a second one would not report.
    #[error("{name}: {problem}")]
    Failed { name: String, problem: String },
}

impl Error {
    pub(crate) fn damaged(name: impl ToString, problem: impl ToString) -> Self {
        Self::Damaged { name: name.to_string(), problem: problem.to_string() }
    }

    pub(crate) fn failed(name: impl ToString, problem: impl ToString) -> Self {
        Self::Failed { name: name.to_string(), problem: problem.to_string() }
    }
}

/// For a call that the failure stopped before it changed anything.
impl From<Error> for tabella_proto::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Damaged { .. } => ErrorKind::DataLoss,
            Error::NewerFormat { .. } => ErrorKind::FailedPrecondition,
            Error::Sealed(_) | Error::Unreachable { .. } => ErrorKind::Unavailable,
            Error::Failed { .. } => ErrorKind::Internal,
        };
        kind.because(error)
    }
}
