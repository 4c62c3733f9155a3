//! Serves tablets: commit log, row atomicity, recovery and splits.
//!
//! A [`TabletServer`] answers requests for as long as its process lives, but all that it owns
//! belongs to an incarnation: one session with the lock service, one commit log, and the tablets
//! that the catalog assigns to that session. Three loops look after an incarnation:
//! `assignments` opens and hands over tablets, `upkeep` flushes, compacts and splits them, and
//! `report` tells the master how things stand.

mod admission;
mod assignments;
mod commit_log;
mod config;
mod incarnation;
mod jobs;
mod log_record;
mod report;
mod server;
mod service;
mod tablet;
mod transactions;
mod upkeep;
mod verify;
mod writes;

pub use config::Config;
pub use server::{Duty, TabletServer};
