//! The only copy of the truth about tables, tablets and servers, typed over the lock service.
//!
//! Every node follows the catalog through a [`Catalog`], and changes it with an [`Edit`] that its
//! [`crate::Session`] commits, whole or not at all.

mod edit;
mod mirror;
mod records;
mod view;

pub use edit::{Edit, Record, Versioned, read};
pub use mirror::Catalog;
pub use records::{
    ClusterRecord, IndexRecord, LogRecord, MasterRecord, MoveRecord, RequestRecord, ServerRecord,
    SstableRef, TabletLoad, TabletRecord,
};
pub use view::View;
