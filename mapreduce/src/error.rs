//! What a job can fail with.

use std::io;
use std::path::PathBuf;

/// The result of a job, or of a step of one.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with its cause in words.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A call to Tabella failed.
    #[error(transparent)]
    Tabella(#[from] tabella_client::Error),
    /// An input file cannot be read.
    #[error("cannot read {}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    /// The temporary file for what does not fit in memory cannot be used.
    #[error("cannot spill to the temporary folder: {0}")]
    Spill(io::Error),
    /// The input is malformed, or over a limit.
    #[error("{0}")]
    Input(String),
    /// The table does not hold the output that was expected, or no longer does.
    #[error("{0}")]
    Output(String),
}

impl From<tabella_proto::Error> for Error {
    fn from(error: tabella_proto::Error) -> Self {
        Self::Tabella(error.into())
    }
}

impl From<tabella_client::WriteError> for Error {
    fn from(failure: tabella_client::WriteError) -> Self {
        Self::Tabella(failure.error)
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Self {
        Self::Output(format!("the fragments are not of the expected type: {error}"))
    }
}
