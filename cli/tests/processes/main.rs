//! The `tabella` binary and real servers, as processes on loopback.
//!
//! The ignored tests need `etcd` and `minio` on the path: see `scripts/install-servers`.

#![allow(clippy::unwrap_used)]

mod backups;
mod chunk_stores;
mod cluster;
mod commands;
mod datastore;
mod durability;
mod import;
mod jobs;
mod load;
mod lock_services;
mod security;
mod support;
