//! The messages of `google.bigtable.v2`.
//!
//! Most come from the `googleapis-tonic` crate. Those declared here shadow its versions, which
//! lack fields that current clients send or cost a copy on a hot path. Google's API reference
//! documents the fields.

#![allow(missing_docs)]

mod filter;
mod read;
mod write;

pub use filter::{RowFilter, ValueBitmask, row_filter};
pub use googleapis_tonic_google_bigtable_v2::google::bigtable::v2::*;
pub use read::{EncodedReadRowsResponse, ReadRowsRequest, SampleRowKeysRequest};
pub use write::{
    CheckAndMutateRowRequest, MutateRowRequest, MutateRowsRequest, Mutation, RowMutation,
    SERVER_TIME, TimestampOrigin,
};
