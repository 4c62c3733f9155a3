//! How a chunk store's failures reach a caller.

use tabella_chunkstore::Error as StoreError;
use tabella_proto::{Error, ErrorKind};

/// The error for a call that a store failure stopped before it changed anything.
pub fn store_error(error: StoreError) -> Error {
    let kind = match error {
        StoreError::Damaged { .. } => ErrorKind::DataLoss,
        StoreError::NewerFormat { .. } => ErrorKind::FailedPrecondition,
        StoreError::Sealed(_) | StoreError::Unreachable { .. } => ErrorKind::Unavailable,
        StoreError::Failed { .. } => ErrorKind::Internal,
    };
    kind.because(error)
}
