//! Runs a scan as a series of pages (I4).
//!
//! All that it keeps is the ranges still to be read. So it can go on wherever the tablets have
//! gone meanwhile, and never sees a row twice.

use std::collections::VecDeque;

use tabella_proto::data::RowFilter;
use tabella_proto::tablets::{PAGE_BYTES, Page, ReadRequest};
use tabella_proto::{Id, KeyRange, Result, key_after, names};

use super::{Effect, TableRoute, Tries};

/// A page seldom gets further than this, and the rest would only be sent again.
const RANGES_PER_PAGE: usize = 1_024;
/// A scan of unknown length starts with a small page, and each is half as large again as the one
/// before. Its first rows then come soon, and a reader who stops early has wasted little.
const FIRST_PAGE_BYTES: u32 = 16 << 10;

/// A scan under way.
pub struct Pager {
    table: TableRoute,
    /// The table that the scan began on. A new one of the same name is another.
    table_id: Option<Id>,
    /// Disjoint, and in the order in which they are read.
    ranges: VecDeque<KeyRange>,
    request: ReadRequest,
    is_done: bool,
}

impl Pager {
    /// A scan of the union of `ranges`. A `limit` of 0 is none.
    pub fn new(
        table: TableRoute,
        ranges: Vec<KeyRange>,
        filter: Option<RowFilter>,
        reversed: bool,
        limit: u64,
    ) -> Self {
        let mut ranges = KeyRange::union(ranges);
        if reversed {
            ranges.reverse();
        }
        let has_known_length = limit != 0 || ranges.iter().all(KeyRange::is_single);
        let page_bytes = if has_known_length { PAGE_BYTES } else { FIRST_PAGE_BYTES };
        let request = ReadRequest { filter, reversed, limit, page_bytes, ..ReadRequest::default() };
        Self { table, table_id: None, ranges: ranges.into(), request, is_done: false }
    }

    /// Whether the last page has been read.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// The next page, which may be empty. A scan of nothing has one too, so that a missing table
    /// or a wrong filter is reported.
    pub async fn next(&mut self) -> Result<Option<Page>> {
        if self.is_done {
            return Ok(None);
        }
        let page = self.fetch().await.inspect_err(|_| self.is_done = true)?;
        self.advance(&page);
        let (limit, returned) = (self.request.limit, page.stats.rows_returned_count as u64);
        self.request.limit = limit.saturating_sub(returned);
        self.request.page_bytes = (self.request.page_bytes * 3 / 2).min(PAGE_BYTES);
        self.is_done = self.ranges.is_empty() || (limit != 0 && returned >= limit);
        Ok(Some(page))
    }

    async fn fetch(&mut self) -> Result<Page> {
        let Self { table, table_id, ranges, request, .. } = self;
        let mut tries = Tries::new(table, Effect::None);
        loop {
            let from =
                ranges.front().map(|it| if request.reversed { &it.end[..] } else { &it.start[..] });
            let route = tries.route(from.unwrap_or_default(), request.reversed).await?;
            let location = &route.location;
            if table_id.is_some_and(|id| id != location.table) {
                return Err(names::table_not_found(&table.name));
            }
            let parts = ranges.iter().map_while(|range| range.intersection(&location.range));
            request.tablet = location.tablet;
            request.ranges = parts.take(RANGES_PER_PAGE).collect();
            if let Some(page) = tries.attempt(&route, route.service.read(request)).await? {
                *table_id = Some(location.table);
                return Ok(page);
            }
        }
    }

    /// Takes what the page has dealt with off the ranges.
    fn advance(&mut self, page: &Page) {
        let Some(last) = self.request.ranges.last() else { return };
        let rest = match (&page.resume_after, self.request.reversed) {
            (Some(key), false) => Some(KeyRange::new(key_after(key), "")),
            (Some(key), true) => Some(KeyRange::new("", key.clone())),
            (None, false) => (!last.end.is_empty()).then(|| KeyRange::new(last.end.clone(), "")),
            (None, true) => (!last.start.is_empty()).then(|| KeyRange::new("", last.start.clone())),
        };
        while let Some(range) = self.ranges.pop_front() {
            if let Some(left) = rest.as_ref().and_then(|rest| range.intersection(rest)) {
                return self.ranges.push_front(left);
            }
        }
    }
}
