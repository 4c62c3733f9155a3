//! The error that crosses every role, sorted by what the caller should do.

use prost::Message;
use tonic::{Code, Status};

/// The result of a call between roles.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. A write that fails with any kind but `UnknownOutcome` was not applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum ErrorKind {
    /// A write may or may not have been applied. Only an idempotent one may be sent again.
    UnknownOutcome = 0,
    /// The request is wrong, whatever the state of the table.
    InvalidArgument = 1,
    /// The table or family does not exist.
    NotFound = 2,
    /// The table or family exists already.
    AlreadyExists = 3,
    /// The state of the table or row rules the request out.
    FailedPrecondition = 4,
    /// Tabella does not support the request in full.
    Unimplemented = 5,
    /// A quota is used up.
    ResourceExhausted = 6,
    /// Stored bytes are damaged or missing. The message names the chunk or log.
    DataLoss = 7,
    /// The server's storage has failed, and trying again will not help until it is restarted.
    Internal = 8,
    /// A passing fault: try again.
    Unavailable = 9,
    /// This server does not serve the tablet now: locate it again, then try again.
    NotServing = 10,
    /// The caller lacks the server's token.
    Unauthenticated = 11,
    /// Another transaction got in the way: run the whole transaction again.
    Aborted = 12,
}

/// A failure and its cause, in words for the user.
#[derive(Clone, PartialEq, Eq, Message, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What the caller should do about it.
    #[prost(enumeration = "ErrorKind", tag = "1")]
    pub kind: i32,
    /// The cause.
    #[prost(string, tag = "2")]
    pub message: String,
}

impl ErrorKind {
    /// An error of this kind.
    pub fn because(self, message: impl ToString) -> Error {
        Error { kind: self.into(), message: message.to_string() }
    }

    /// The status code that Google's clients get. They retry neither UNKNOWN nor INTERNAL.
    pub fn code(self) -> Code {
        match self {
            Self::UnknownOutcome => Code::Unknown,
            Self::InvalidArgument => Code::InvalidArgument,
            Self::NotFound => Code::NotFound,
            Self::AlreadyExists => Code::AlreadyExists,
            Self::FailedPrecondition => Code::FailedPrecondition,
            Self::Unimplemented => Code::Unimplemented,
            Self::ResourceExhausted => Code::ResourceExhausted,
            Self::DataLoss => Code::DataLoss,
            Self::Internal => Code::Internal,
            Self::Unauthenticated => Code::Unauthenticated,
            Self::Aborted => Code::Aborted,
            Self::Unavailable | Self::NotServing => Code::Unavailable,
        }
    }
}

impl Error {
    /// The request is wrong, whatever the state of the table.
    pub fn invalid(message: impl ToString) -> Self {
        ErrorKind::InvalidArgument.because(message)
    }

    /// Whether nothing has happened, and the same call may succeed soon.
    pub fn is_passing(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::NotServing)
    }

    /// A status for a Tabella peer, which [`Error::from_peer_status`] tells from a network fault.
    pub fn into_peer_status(self) -> Status {
        Status::with_details(self.kind().code(), &self.message, self.encode_to_vec().into())
    }

    /// The error that a peer sent, or `None` if the status came from the network or from gRPC.
    pub fn from_peer_status(status: &Status) -> Option<Self> {
        Self::decode(status.details()).ok().filter(|error| !error.message.is_empty())
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Self::new(error.kind().code(), error.message)
    }
}
