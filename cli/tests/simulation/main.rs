//! The real master, tablet server and client, in one thread on a virtual clock, with seeded faults.
//!
//! `SEEDS=0..10000` runs other seeds than the usual ones.

#![allow(clippy::unwrap_used)]

mod cluster;
mod disk_faults;
mod history;
mod model;
mod queries;
mod rules;
mod scale;
mod tables;
mod transactions;
mod world;
