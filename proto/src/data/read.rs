//! Read requests, and a reply that is already encoded.

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

use super::read_rows_request::RequestStatsView;
use super::read_rows_response::CellChunk;
use super::{RequestStats, RowFilter, RowRange, RowSet};

#[derive(Clone, PartialEq, Message)]
pub struct ReadRowsRequest {
    #[prost(string, tag = "1")]
    pub table_name: String,
    #[prost(message, optional, tag = "2")]
    pub rows: Option<RowSet>,
    #[prost(message, optional, tag = "3")]
    pub filter: Option<RowFilter>,
    #[prost(int64, tag = "4")]
    pub rows_limit: i64,
    #[prost(string, tag = "5")]
    pub app_profile_id: String,
    #[prost(enumeration = "RequestStatsView", tag = "6")]
    pub request_stats_view: i32,
    #[prost(bool, tag = "7")]
    pub reversed: bool,
    #[prost(string, tag = "9")]
    pub authorized_view_name: String,
    #[prost(string, tag = "11")]
    pub materialized_view_name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct SampleRowKeysRequest {
    #[prost(string, tag = "1")]
    pub table_name: String,
    #[prost(string, tag = "2")]
    pub app_profile_id: String,
    #[prost(string, tag = "4")]
    pub authorized_view_name: String,
    #[prost(string, tag = "5")]
    pub materialized_view_name: String,
    #[prost(message, optional, tag = "6")]
    pub row_range: Option<RowRange>,
}

/// A `ReadRowsResponse` whose chunks a tablet has encoded, and a gateway passes through.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EncodedReadRowsResponse {
    /// The `chunks` field, tags included.
    pub chunks: Bytes,
    pub last_scanned_row_key: Bytes,
    pub request_stats: Option<RequestStats>,
}

impl Message for EncodedReadRowsResponse {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.chunks);
        if !self.last_scanned_row_key.is_empty() {
            encoding::bytes::encode(2, &self.last_scanned_row_key, buffer);
        }
        if let Some(stats) = &self.request_stats {
            encoding::message::encode(3, stats, buffer);
        }
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        match tag {
            1 => {
                let mut chunk = CellChunk::default();
                encoding::message::merge(wire_type, &mut chunk, buffer, context)?;
                let mut chunks = Vec::from(std::mem::take(&mut self.chunks));
                encoding::message::encode(1, &chunk, &mut chunks);
                self.chunks = chunks.into();
                Ok(())
            }
            2 => encoding::bytes::merge(wire_type, &mut self.last_scanned_row_key, buffer, context),
            3 => {
                let stats = self.request_stats.get_or_insert_default();
                encoding::message::merge(wire_type, stats, buffer, context)
            }
            _ => encoding::skip_field(wire_type, tag, buffer, context),
        }
    }

    fn encoded_len(&self) -> usize {
        let key = Some(&self.last_scanned_row_key).filter(|key| !key.is_empty());
        self.chunks.len()
            + key.map_or(0, |key| encoding::bytes::encoded_len(2, key))
            + self.request_stats.as_ref().map_or(0, |s| encoding::message::encoded_len(3, s))
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}
