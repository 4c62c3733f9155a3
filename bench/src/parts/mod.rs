//! The benchmarks that drive servers. Each prints one or two tables.

pub(crate) mod cluster;
pub(crate) mod entities;
pub(crate) mod large;
pub(crate) mod peers;
pub(crate) mod sustained;
pub(crate) mod workloads;
