//! Reads rows as they were at one time.

use tabella_proto::transactions::{Version, VersionPage, VersionRequest};
use tabella_proto::{ErrorKind, KeyRange, Result, key_after};
use tokio::time::Instant;

use crate::routing::{Effect, TableRoute, Tries};

const RANGES_PER_PAGE: usize = 1_024;

/// A versioned table at one time. A table that does not exist is empty.
pub struct Snapshot<'a> {
    /// The table.
    pub table: &'a TableRoute,
    /// The time, which the oracle has reached.
    pub at: i64,
    /// The last time at which anything that has been read changed.
    pub newest: i64,
    /// If this is set, it collects the ranges that have been read.
    pub read: Option<Vec<KeyRange>>,
}

impl<'a> Snapshot<'a> {
    /// Nothing has been read yet.
    pub fn new(table: &'a TableRoute, at: i64) -> Self {
        Self { table, at, newest: 0, read: None }
    }

    /// Up to `limit` of the first rows in `ranges`, which it takes off them. There may be none even
    /// if some are left. The ranges are disjoint and ascending.
    pub async fn next_page(
        &mut self,
        ranges: &mut Vec<KeyRange>,
        limit: u32,
    ) -> Result<Vec<Version>> {
        let mut request = VersionRequest { at: self.at, limit, ..VersionRequest::default() };
        let page = self.table.fetch(ranges, &mut request).await?;
        self.newest = self.newest.max(page.newest);
        if let Some(read) = &mut self.read {
            read.append(&mut request.ranges);
        }
        Ok(page.rows)
    }

    /// The last version, which may be a deletion, of each of these rows that has one, in order.
    pub async fn get(
        &mut self,
        keys: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<Vec<Version>> {
        let mut ranges =
            KeyRange::union(keys.into_iter().map(|key| KeyRange::single(key.as_ref())).collect());
        let mut rows = Vec::new();
        while !ranges.is_empty() {
            rows.append(&mut self.next_page(&mut ranges, u32::MAX).await?);
        }
        Ok(rows)
    }
}

/// How ranges have fared since they were read.
#[derive(PartialEq)]
pub(super) enum Verdict {
    Unchanged,
    Changed,
    /// It depends on a commit that is under way.
    Locked,
}

impl TableRoute {
    /// Whether `ranges` are the same at `at` as they were at `since`.
    pub async fn is_unchanged(&self, ranges: Vec<KeyRange>, since: i64, at: i64) -> Result<bool> {
        Ok(self.validate(KeyRange::union(ranges), since, at, None).await? == Verdict::Unchanged)
    }

    pub(super) async fn validate(
        &self,
        mut ranges: Vec<KeyRange>,
        since: i64,
        at: i64,
        committer: Option<i64>,
    ) -> Result<Verdict> {
        let mut request = VersionRequest { at, committer, ..VersionRequest::default() };
        while !ranges.is_empty() {
            let page = self.fetch(&mut ranges, &mut request).await?;
            if page.newest > since {
                return Ok(Verdict::Changed);
            } else if !page.locks.is_empty() {
                return Ok(Verdict::Locked);
            }
        }
        Ok(Verdict::Unchanged)
    }

    /// Reads a page, and moves the ranges that it covers from `ranges` to `request`.
    /// Only a committer gets a page with locks, since it holds some itself and must not wait.
    async fn fetch(
        &self,
        ranges: &mut Vec<KeyRange>,
        request: &mut VersionRequest,
    ) -> Result<VersionPage> {
        let (mut tries, began) = (Tries::new(self, Effect::None), Instant::now());
        let page = loop {
            let Some(first) = ranges.first() else { return Ok(VersionPage::default()) };
            let route = match tries.route(&first.start, false).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    request.ranges = std::mem::take(ranges);
                    return Ok(VersionPage::default());
                }
                route => route?,
            };
            let parts = ranges.iter().map_while(|range| range.intersection(&route.location.range));
            (request.tablet, request.ranges) =
                (route.location.tablet, parts.take(RANGES_PER_PAGE).collect());
            match tries.attempt(&route, route.service.read_versions(request)).await? {
                Some(page) if page.locks.is_empty() || request.committer.is_some() => break page,
                Some(page) if Box::pin(self.clear_dead_locks(&page, began.elapsed())).await? => {}
                Some(_) => {
                    tries
                        .recover(ErrorKind::Unavailable.because("The rows are locked by a commit"))
                        .await?
                }
                None => {}
            }
        };
        if let Some(last) = &page.resume_after {
            let covered = KeyRange::new("", key_after(last));
            request.ranges =
                request.ranges.iter().map_while(|range| range.intersection(&covered)).collect();
        }
        match request.ranges.last().filter(|last| !last.end.is_empty()) {
            Some(last) => KeyRange::skip_to(ranges, &last.end),
            None => ranges.clear(),
        }
        Ok(page)
    }
}
