//! Sessions, locks, small files and watches, and the catalog typed over them.
//!
//! This is the part of Tabella that Chubby plays in Bigtable. A cluster gets it from etcd, and a
//! single node from an [`EmbeddedLockService`].

pub mod catalog;
mod directory;
mod embedded;
mod etcd;
mod service;
mod session;

pub use directory::CatalogDirectory;
pub use embedded::{EmbeddedLockService, Leases};
pub use etcd::EtcdLockService;
pub use service::{
    Change, Condition, Error, Event, File, Listing, LockService, MAX_CHANGES, MAX_WRITE_BYTES,
    Result, Revision, SessionId, Transaction, Update,
};
pub use session::Session;
