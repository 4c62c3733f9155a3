//! What a call can fail with.

use tabella_proto::ErrorKind as Wire;

/// The result of a call to Tabella.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with its cause in words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct Error(tabella_proto::Error);

/// What went wrong. A write that fails with any kind but `UnknownOutcome` was not applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A write may or may not have been applied, because its server failed meanwhile.
    UnknownOutcome,
    /// The request is wrong, whatever the state of the table.
    InvalidArgument,
    /// The table, family or entity does not exist.
    NotFound,
    /// The table, family or entity exists already.
    AlreadyExists,
    /// The state of the table or row rules the request out.
    FailedPrecondition,
    /// The server does not support the request.
    Unimplemented,
    /// A quota is used up.
    ResourceExhausted,
    /// Stored bytes are damaged or missing. The message names the chunk or log.
    DataLoss,
    /// The server's storage has failed.
    Internal,
    /// No server could take the call within the timeout. It is safe to make it again.
    Unavailable,
    /// The token is missing or wrong.
    Unauthenticated,
    /// Another transaction got in the way.
    Aborted,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        match self.0.kind() {
            Wire::UnknownOutcome => ErrorKind::UnknownOutcome,
            Wire::InvalidArgument => ErrorKind::InvalidArgument,
            Wire::NotFound => ErrorKind::NotFound,
            Wire::AlreadyExists => ErrorKind::AlreadyExists,
            Wire::FailedPrecondition => ErrorKind::FailedPrecondition,
            Wire::Unimplemented => ErrorKind::Unimplemented,
            Wire::ResourceExhausted => ErrorKind::ResourceExhausted,
            Wire::DataLoss => ErrorKind::DataLoss,
            Wire::Internal => ErrorKind::Internal,
            Wire::Unavailable | Wire::NotServing => ErrorKind::Unavailable,
            Wire::Unauthenticated => ErrorKind::Unauthenticated,
            Wire::Aborted => ErrorKind::Aborted,
        }
    }
}

#[doc(hidden)]
impl From<tabella_proto::Error> for Error {
    fn from(error: tabella_proto::Error) -> Self {
        Self(error)
    }
}
