//! Runs a plan, and hands out results in order, in bounded memory.

use std::collections::BTreeMap;

use bytes::Bytes;
use tabella_client::routing::Snapshot;
use tabella_proto::datastore::{EntityResult, Value};
use tabella_proto::transactions::Version;
use tabella_proto::{ErrorKind, KeyRange, Result};

use super::position::{Gap, Position};
use super::source::{Candidate, Source};
use super::{Plan, Shape, metadata};
use crate::rows;
use crate::validate::is_reserved;

/// Results that wait for their turn take this much at most. Those that do not fit are found again
/// by another pass.
const WAITING_BYTES: usize = 16 << 20;
const MOST_FETCHED: usize = 256;

pub(crate) struct Hit {
    pub path: Bytes,
    /// The entity, unless the query wants only keys or some properties.
    pub stored: Option<EntityResult>,
    /// The values of the shape's projected properties.
    pub values: Vec<Value>,
    bytes: usize,
}

pub(crate) struct Results<'a> {
    shape: &'a Shape,
    plan: &'a Plan,
    /// Just after the last result.
    pub gap: Gap,
    end: Option<Gap>,
    /// This pass's sources, each with its next candidate. Empty between passes.
    sources: Vec<(Source, Option<Candidate>)>,
    waiting: BTreeMap<Position, Hit>,
    waiting_bytes: usize,
    /// Results from here on have been dropped, and need another pass.
    horizon: Option<Position>,
    needs_pass: bool,
    /// How many entities to fetch at once.
    appetite: usize,
    pub has_met_end: bool,
    pub entities_read: u64,
    pub index_rows_read: u64,
}

impl<'a> Results<'a> {
    /// The results between two gaps, of which about `expected` will be taken.
    pub(crate) fn new(
        shape: &'a Shape,
        plan: &'a Plan,
        start: Option<Gap>,
        end: Option<Gap>,
        expected: usize,
    ) -> Self {
        Self {
            shape,
            plan,
            gap: start.unwrap_or_default(),
            end,
            sources: Vec::new(),
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            horizon: None,
            needs_pass: true,
            appetite: expected.clamp(1, MOST_FETCHED),
            has_met_end: false,
            entities_read: 0,
            index_rows_read: 0,
        }
    }

    pub(crate) async fn next(&mut self, snapshot: &mut Snapshot<'_>) -> Result<Option<Hit>> {
        loop {
            if std::mem::take(&mut self.needs_pass) {
                self.begin_pass(snapshot).await?;
            }
            let frontier =
                self.sources.iter().filter_map(|(_, next)| Some(&next.as_ref()?.bound)).min();
            let is_final = |first: &Position| frontier.is_none_or(|frontier| first <= frontier);
            if let Some((mut position, hit)) = self
                .waiting
                .first_entry()
                .filter(|it| is_final(it.key()))
                .map(|it| it.remove_entry())
            {
                self.waiting_bytes -= hit.bytes;
                if !self.gap.precedes(&position) {
                    continue;
                }
                self.has_met_end = self.end.as_ref().is_some_and(|end| end.precedes(&position));
                if self.has_met_end {
                    return Ok(None);
                } else if self.shape.distinct_columns > 0 {
                    position.truncate(self.shape.distinct_columns);
                }
                self.gap = Gap { columns: position, is_after: true };
                return Ok(Some(hit));
            } else if self.waiting.is_empty() && self.horizon.as_ref().is_some_and(is_final) {
                self.needs_pass = true;
            } else if frontier.is_none() {
                return Ok(None);
            } else {
                self.examine_candidates(snapshot).await?;
            }
        }
    }

    async fn begin_pass(&mut self, snapshot: &mut Snapshot<'_>) -> Result<()> {
        (self.horizon, self.sources) = (None, Vec::new());
        for mut source in self.plan.sources.iter().cloned() {
            source.expect(self.appetite + 2);
            self.sources.push((source, None));
            self.advance(self.sources.len() - 1, snapshot, true).await?;
        }
        if self.shape.kind.as_deref().is_some_and(is_reserved) {
            for row in metadata::entities(self.shape, snapshot).await? {
                self.offer(&row)?;
            }
        }
        Ok(())
    }

    async fn advance(
        &mut self,
        index: usize,
        snapshot: &mut Snapshot<'_>,
        may_skip: bool,
    ) -> Result<Option<Candidate>> {
        let (source, slot) = &mut self.sources[index];
        if may_skip {
            source.skip_to(self.shape, &self.gap);
        }
        let next = source.next(self.shape, snapshot).await?;
        self.index_rows_read += std::mem::take(&mut source.rows_scanned);
        Ok(std::mem::replace(slot, next))
    }

    /// Takes the first few candidates of all sources, and reads their entities together.
    async fn examine_candidates(&mut self, snapshot: &mut Snapshot<'_>) -> Result<()> {
        let mut wanted = Vec::new();
        // After a distinct result, the rest of its group can be passed over unread.
        let is_distinct = self.shape.distinct_columns > 0;
        for _ in 0..if is_distinct { self.appetite.min(8) } else { self.appetite } {
            let bounds = self
                .sources
                .iter()
                .enumerate()
                .filter_map(|(index, (_, next))| Some((&next.as_ref()?.bound, index)));
            let Some((_, index)) = bounds.min() else { break };
            let Some(Candidate { bound, path }) =
                self.advance(index, snapshot, is_distinct).await?
            else {
                break;
            };
            if self.sources[index].0.is_exact
                && self.shape.is_keys_only
                && self.shape.columns.len() == 1
            {
                self.keep(bound, Hit { path, stored: None, values: Vec::new(), bytes: 0 });
            } else {
                wanted.push(KeyRange::single(&rows::entity(&self.shape.namespace, &path)));
            }
        }
        let (mut wanted, mut bytes) = (KeyRange::union(wanted), 0);
        let mut unseen = wanted.len();
        while !wanted.is_empty() {
            for row in snapshot
                .next_page(&mut wanted, u32::MAX)
                .await?
                .iter()
                .filter(|row| !row.value.is_empty())
            {
                (unseen, bytes) = (unseen - 1, bytes + row.value.len());
                self.offer(row)?;
            }
        }
        if unseen > 0 {
            return Err(
                ErrorKind::DataLoss.because("An index row has no entity: run `tabella check`")
            );
        }
        self.appetite = if bytes > WAITING_BYTES / 8 {
            self.appetite.div_ceil(2)
        } else {
            MOST_FETCHED.min(2 * self.appetite)
        };
        Ok(())
    }

    fn offer(&mut self, row: &Version) -> Result<()> {
        self.entities_read += 1;
        // A slice would keep its whole page in memory.
        let row = Version {
            value: Bytes::copy_from_slice(&row.value),
            key: Bytes::copy_from_slice(&row.key),
            time: row.time,
        };
        let stored = rows::decode_entity(&row)?;
        let path = row.key.slice(rows::prefix(rows::ENTITIES, &[&self.shape.namespace]).len()..);
        let mut results = self
            .shape
            .results(stored.entity.as_ref().ok_or_else(|| rows::damaged(&row.key))?, &path)?;
        if self.shape.is_keys_only || !self.shape.projected.is_empty() {
            for (position, values) in results {
                let values = values.into_iter().cloned().collect();
                self.keep(position, Hit { path: path.clone(), stored: None, values, bytes: 0 });
            }
        } else if let Some((position, _)) = results.pop() {
            self.keep(
                position,
                Hit { path, stored: Some(stored), values: Vec::new(), bytes: 3 * row.value.len() },
            );
        }
        Ok(())
    }

    fn keep(&mut self, position: Position, mut hit: Hit) {
        if !self.gap.precedes(&position)
            || self.horizon.as_ref().is_some_and(|horizon| *horizon <= position)
        {
            return;
        }
        hit.bytes += size_of::<Hit>()
            + position.iter().map(|column| 64 + 2 * column.encoded().len()).sum::<usize>();
        self.waiting_bytes += hit.bytes;
        self.waiting_bytes -= self.waiting.insert(position, hit).map_or(0, |same| same.bytes);
        while self.waiting_bytes > WAITING_BYTES && self.waiting.len() > 1 {
            let Some((position, dropped)) = self.waiting.pop_last() else { break };
            self.waiting_bytes -= dropped.bytes;
            self.horizon = Some(position);
        }
    }
}
