//! `RowFilter`, with the bitmask filter and a memory of kinds that it does not know.

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

use row_filter::Filter;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RowFilter {
    pub filter: Option<Filter>,
    /// The field number of a kind of filter newer than Tabella. Protobuf would drop it, and an
    /// empty filter passes everything, so it is kept in order to be refused.
    pub unknown_kind: Option<u32>,
}

impl From<Filter> for RowFilter {
    fn from(filter: Filter) -> Self {
        Self { filter: Some(filter), unknown_kind: None }
    }
}

impl Message for RowFilter {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        if let Some(filter) = &self.filter {
            filter.encode(buffer);
        }
        if let Some(tag) = self.unknown_kind {
            encoding::bool::encode(tag, &true, buffer);
        }
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if (1..=20).contains(&tag) {
            return Filter::merge(&mut self.filter, tag, wire_type, buffer, context);
        }
        self.unknown_kind = Some(tag);
        encoding::skip_field(wire_type, tag, buffer, context)
    }

    fn encoded_len(&self) -> usize {
        self.filter.as_ref().map_or(0, Filter::encoded_len)
            + self.unknown_kind.map_or(0, |tag| encoding::bool::encoded_len(tag, &true))
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct ValueBitmask {
    #[prost(bytes = "bytes", tag = "1")]
    pub mask: Bytes,
}

pub mod row_filter {
    use bytes::Bytes;
    use prost::{Message, Oneof};

    use super::{RowFilter, ValueBitmask};
    use crate::data::{ColumnRange, TimestampRange, ValueRange};

    /// The members of a chain or an interleave.
    #[derive(Clone, PartialEq, Message)]
    pub struct Members {
        #[prost(message, repeated, tag = "1")]
        pub filters: Vec<RowFilter>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct Condition {
        #[prost(message, optional, tag = "1")]
        pub predicate_filter: Option<RowFilter>,
        #[prost(message, optional, tag = "2")]
        pub true_filter: Option<RowFilter>,
        #[prost(message, optional, tag = "3")]
        pub false_filter: Option<RowFilter>,
    }

    #[derive(Clone, PartialEq, Oneof)]
    pub enum Filter {
        #[prost(message, tag = "1")]
        Chain(Members),
        #[prost(message, tag = "2")]
        Interleave(Members),
        #[prost(message, tag = "3")]
        Condition(Box<Condition>),
        #[prost(bytes, tag = "4")]
        RowKeyRegex(Bytes),
        #[prost(string, tag = "5")]
        FamilyNameRegex(String),
        #[prost(bytes, tag = "6")]
        ColumnQualifierRegex(Bytes),
        #[prost(message, tag = "7")]
        ColumnRange(ColumnRange),
        #[prost(message, tag = "8")]
        TimestampRange(TimestampRange),
        #[prost(bytes, tag = "9")]
        ValueRegex(Bytes),
        #[prost(int32, tag = "10")]
        CellsPerRowOffset(i32),
        #[prost(int32, tag = "11")]
        CellsPerRowLimit(i32),
        #[prost(int32, tag = "12")]
        CellsPerColumnLimit(i32),
        #[prost(bool, tag = "13")]
        StripValue(bool),
        #[prost(double, tag = "14")]
        RowSample(f64),
        #[prost(message, tag = "15")]
        ValueRange(ValueRange),
        #[prost(bool, tag = "16")]
        Sink(bool),
        #[prost(bool, tag = "17")]
        PassAll(bool),
        #[prost(bool, tag = "18")]
        BlockAll(bool),
        #[prost(string, tag = "19")]
        ApplyLabel(String),
        #[prost(message, tag = "20")]
        ValueBitmask(ValueBitmask),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_kind_survives_decoding_and_forwarding() {
        let mut wire = Vec::new();
        encoding::string::encode(21, &"future".to_owned(), &mut wire);
        let decoded = RowFilter::decode(&wire[..]).unwrap();
        assert_eq!(decoded.unknown_kind, Some(21));
        assert_eq!(RowFilter::decode(&decoded.encode_to_vec()[..]).unwrap(), decoded);
    }
}
