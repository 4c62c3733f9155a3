//! Cloud Bigtable's data and table admin APIs.

mod admin;
mod data;
mod read;
mod schema;

pub(crate) use admin::Admin;
pub(crate) use data::Data;

use tabella_proto::{Error, ErrorKind};

fn unsupported(what: &str) -> Error {
    ErrorKind::Unimplemented.because(format!("Tabella does not support {what}"))
}
