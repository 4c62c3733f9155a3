//! Which rows to read, and the stream of them.

use std::ops::{Bound, RangeBounds};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use tabella_proto::{KeyRange, key_after};

use crate::routing::{Pager, TableRoute};
use crate::{Filter, Result, Row};

/// Which rows [`crate::Table::scan`] returns, in order of key and each once.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    ranges: Vec<KeyRange>,
    filter: Option<Filter>,
    reversed: bool,
    limit: Option<u64>,
}

impl Scan {
    /// Every row.
    pub fn all() -> Self {
        Self::of([KeyRange::default()])
    }

    /// The rows whose keys lie in a range, such as `"a".."m"` or `"m"..`.
    pub fn range<K: AsRef<[u8]>>(keys: impl RangeBounds<K>) -> Self {
        Self::of(key_range(keys))
    }

    /// The rows whose keys begin with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        Self::of([KeyRange::prefix(prefix.as_ref())])
    }

    /// Those of these rows that exist.
    pub fn keys(keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        Self::of(keys.into_iter().map(|key| KeyRange::single(key.as_ref())))
    }

    /// Leaves out the rows that lie outside a range.
    pub fn within<K: AsRef<[u8]>>(mut self, keys: impl RangeBounds<K>) -> Self {
        let bounds = key_range(keys);
        self.ranges =
            self.ranges.iter().filter_map(|it| it.intersection(bounds.as_ref()?)).collect();
        self
    }

    /// Returns only what `filter` lets through, after any filter that was given before.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.filter = Some(match self.filter {
            Some(earlier) => earlier.then(filter),
            None => filter,
        });
        self
    }

    /// Goes from the highest key down. The order within a row stays.
    pub fn reversed(self) -> Self {
        Self { reversed: true, ..self }
    }

    /// Stops after this many rows.
    pub fn limit(self, rows: u64) -> Self {
        Self { limit: Some(rows), ..self }
    }

    pub(crate) fn of(ranges: impl IntoIterator<Item = KeyRange>) -> Self {
        Self { ranges: ranges.into_iter().collect(), filter: None, reversed: false, limit: None }
    }

    /// The smallest range that holds all of the scan's keys.
    pub(crate) fn span(&self) -> Option<KeyRange> {
        let ranges = || self.ranges.iter().filter(|range| !range.is_empty());
        let end = ranges().max_by_key(|range| (range.end.is_empty(), &range.end))?.end.clone();
        Some(KeyRange { start: ranges().map(|range| &range.start).min()?.clone(), end })
    }

    pub(crate) fn pager(self, table: TableRoute) -> Pager {
        let ranges = if self.limit == Some(0) { Vec::new() } else { self.ranges };
        Pager::new(
            table,
            ranges,
            self.filter.map(|it| it.0),
            self.reversed,
            self.limit.unwrap_or(0),
        )
    }
}

fn key_range<K: AsRef<[u8]>>(keys: impl RangeBounds<K>) -> Option<KeyRange> {
    let start = match keys.start_bound() {
        Bound::Included(key) => Bytes::copy_from_slice(key.as_ref()),
        Bound::Excluded(key) => key_after(key.as_ref()),
        Bound::Unbounded => Bytes::new(),
    };
    let end = match keys.end_bound() {
        Bound::Included(key) => key_after(key.as_ref()),
        Bound::Excluded(key) if key.as_ref().is_empty() => return None,
        Bound::Excluded(key) => Bytes::copy_from_slice(key.as_ref()),
        Bound::Unbounded => Bytes::new(),
    };
    Some(KeyRange { start, end })
}

/// The rows of a scan. It holds one page of up to 1 MiB at a time and nothing on the server, so
/// it can be read at any pace. It ends after an error.
#[must_use]
pub struct Rows(BoxStream<'static, Result<Row>>);

impl Rows {
    pub(crate) fn new(pager: Pager) -> Self {
        let pages = stream::try_unfold(pager, |mut pager| async move {
            let rows = pager.next().await?.map(Row::decode_all).transpose()?;
            Result::<_>::Ok(rows.map(|rows| (stream::iter(rows).map(Ok), pager)))
        });
        Self(pages.try_flatten().boxed())
    }
}

impl Stream for Rows {
    type Item = Result<Row>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}
