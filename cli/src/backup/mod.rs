//! `tabella backup` and `tabella restore`.
//!
//! A backup is a chunk store of its own. Its chunks hold rows, and its label, which is written
//! last, is the manifest. So a backup that was cut short has none, and cannot pass for whole.

mod archive;
mod restore;
mod save;

pub(crate) use restore::Restore;
pub(crate) use save::Backup;
