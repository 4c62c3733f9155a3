//! Picks cells out of rows, on the server.

use std::ops::{Bound, Range, RangeBounds};

use bytes::Bytes;
use tabella_proto::data::column_range::{EndQualifier, StartQualifier};
use tabella_proto::data::row_filter::{Condition, Filter as Wire, Members};
use tabella_proto::data::value_range::{EndValue, StartValue};
use tabella_proto::data::{ColumnRange, RowFilter, TimestampRange, ValueRange};

/// One of Bigtable's row filters. A row that is left with no cell is not returned.
///
/// Patterns are RE2, over bytes, and must match the whole key, name or value.
///
/// ```
/// use tabella_client::Filter;
///
/// let newest_links = Filter::family("anchor").then(Filter::latest(1));
/// let with_the_title = newest_links.or(Filter::column("contents", "title"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Filter(pub(crate) RowFilter);

impl Filter {
    /// The cells of one family.
    pub fn family(family: &str) -> Self {
        Self::columns::<&[u8]>(family, ..)
    }

    /// The cells of one column.
    pub fn column(family: &str, qualifier: impl AsRef<[u8]>) -> Self {
        Self::columns(family, qualifier.as_ref()..=qualifier.as_ref())
    }

    /// The cells of a family whose qualifiers lie in a range.
    pub fn columns<Q: AsRef<[u8]>>(family: &str, qualifiers: impl RangeBounds<Q>) -> Self {
        use {EndQualifier::*, StartQualifier::*};
        Self::of(Wire::ColumnRange(ColumnRange {
            family_name: family.into(),
            start_qualifier: bound(
                qualifiers.start_bound(),
                StartQualifierClosed,
                StartQualifierOpen,
            ),
            end_qualifier: bound(qualifiers.end_bound(), EndQualifierClosed, EndQualifierOpen),
        }))
    }

    /// The cells whose values lie in a range, compared as bytes.
    pub fn values<V: AsRef<[u8]>>(values: impl RangeBounds<V>) -> Self {
        use {EndValue::*, StartValue::*};
        Self::of(Wire::ValueRange(ValueRange {
            start_value: bound(values.start_bound(), StartValueClosed, StartValueOpen),
            end_value: bound(values.end_bound(), EndValueClosed, EndValueOpen),
        }))
    }

    /// The cells with exactly this value.
    pub fn value(value: impl AsRef<[u8]>) -> Self {
        Self::values(value.as_ref()..=value.as_ref())
    }

    /// The cells whose timestamps, in microseconds, lie in a range.
    pub fn timestamps(micros: Range<i64>) -> Self {
        // On the wire an end of 0 means no end.
        if micros.end <= 0 {
            return Self::of(Wire::BlockAll(true));
        }
        let (start_timestamp_micros, end_timestamp_micros) = (micros.start, micros.end);
        Self::of(Wire::TimestampRange(TimestampRange {
            start_timestamp_micros,
            end_timestamp_micros,
        }))
    }

    /// The rows whose keys match.
    pub fn key_matches(pattern: impl AsRef<[u8]>) -> Self {
        Self::of(Wire::RowKeyRegex(Bytes::copy_from_slice(pattern.as_ref())))
    }

    /// The cells whose qualifiers match.
    pub fn qualifier_matches(pattern: impl AsRef<[u8]>) -> Self {
        Self::of(Wire::ColumnQualifierRegex(Bytes::copy_from_slice(pattern.as_ref())))
    }

    /// The cells whose values match.
    pub fn value_matches(pattern: impl AsRef<[u8]>) -> Self {
        Self::of(Wire::ValueRegex(Bytes::copy_from_slice(pattern.as_ref())))
    }

    /// The newest `versions` cells of each column.
    pub fn latest(versions: u32) -> Self {
        Self::of(Wire::CellsPerColumnLimit(count(versions)))
    }

    /// The first `cells` cells of each row.
    pub fn first_cells(cells: u32) -> Self {
        Self::of(Wire::CellsPerRowLimit(count(cells)))
    }

    /// All but the first `cells` cells of each row.
    pub fn skip_cells(cells: u32) -> Self {
        Self::of(Wire::CellsPerRowOffset(count(cells)))
    }

    /// Each row with this probability.
    pub fn sample(probability: f64) -> Self {
        Self::of(Wire::RowSample(probability))
    }

    /// Every cell, with an empty value.
    pub fn strip_values() -> Self {
        Self::of(Wire::StripValue(true))
    }

    /// The whole of each row in which `predicate` finds a cell.
    pub fn rows_with(predicate: Self) -> Self {
        Self::of(Wire::Condition(Box::new(Condition {
            predicate_filter: Some(predicate.0),
            true_filter: Some(Wire::PassAll(true).into()),
            false_filter: None,
        })))
    }

    /// What `next` makes of this filter's output.
    pub fn then(self, next: Self) -> Self {
        let mut filters = match self.0.filter {
            Some(Wire::Chain(members)) => members.filters,
            _ => vec![self.0],
        };
        filters.push(next.0);
        Self::of(Wire::Chain(Members { filters }))
    }

    /// The outputs of both filters. A cell that both let through appears twice.
    pub fn or(self, other: Self) -> Self {
        let mut filters = match self.0.filter {
            Some(Wire::Interleave(members)) => members.filters,
            _ => vec![self.0],
        };
        filters.push(other.0);
        Self::of(Wire::Interleave(Members { filters }))
    }

    fn of(filter: Wire) -> Self {
        Self(filter.into())
    }
}

fn count(count: u32) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

fn bound<B>(
    bound: Bound<&impl AsRef<[u8]>>,
    closed: fn(Bytes) -> B,
    open: fn(Bytes) -> B,
) -> Option<B> {
    match bound.map(|bytes| Bytes::copy_from_slice(bytes.as_ref())) {
        Bound::Included(bytes) => Some(closed(bytes)),
        Bound::Excluded(bytes) => Some(open(bytes)),
        Bound::Unbounded => None,
    }
}
