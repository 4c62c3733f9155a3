//! Sessions, locks, small files and watches, and the catalog typed over them.
//!
//! This is the part of Tabella that Chubby plays in Bigtable.

pub mod catalog;
mod service;
mod session;

pub use service::{
    Change, Condition, Error, Event, File, Listing, LockService, MAX_CHANGES, MAX_WRITE_BYTES,
    Result, Revision, SessionId, Transaction, Update,
};
pub use session::Session;
