//! Starts processes, and ends them when a test does.

mod outside;
mod process;
mod server;

pub use outside::{Etcd, Minio};
pub use process::{Process, http, wait_until};
pub use server::{Output, Server, run, tabella};
