//! Writes that read their row: aggregates, tokens, conditions, increments and appends.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use tabella_proto::data::read_modify_write_rule::Rule;
use tabella_proto::data::{self, Mutation, ReadModifyWriteRule, Row, RowFilter, RowMutation};
use tabella_proto::schema::Aggregator;
use tabella_proto::tablets::CheckRequest;
use tabella_proto::{Error, ErrorKind, Result};

use super::WriteRules;
use super::step::{self, Step};
use crate::cursor::Cursor;
use crate::entry::{Entry, Key, Sequence, TOKEN_FAMILY};
use crate::filter::{Cell, Copy, Filter};
use crate::row_reader::{RowReader, RowSink};
use crate::{Batch, Layers, Memtable};

/// Above every real sequence number, so that a draft's entries lie on top of the stored ones.
const FIRST_DRAFT_SEQUENCE: Sequence = 1 << 63;

/// A write to one row in the making. Its later steps see its earlier ones.
///
/// It reads all that the layers hold, durable or not, so that writes to a hot row share a sync.
/// The caller must not reveal the outcome until those earlier writes are durable.
pub struct RowDraft<'a> {
    rules: WriteRules<'a>,
    row: &'a [u8],
    layers: Layers,
    /// The top layer, with a copy of the entries so far.
    own: Arc<Memtable>,
    next_sequence: Sequence,
    batch: Batch,
}

impl<'a> RowDraft<'a> {
    /// Starts a write. Nobody else may write to `row` until its batch is in a memtable.
    pub fn new(mut layers: Layers, rules: WriteRules<'a>, row: &'a [u8]) -> Result<Self> {
        step::check_row_key(row)?;
        let own = Arc::new(Memtable::default());
        layers.memtables.insert(0, own.clone());
        let next_sequence = FIRST_DRAFT_SEQUENCE;
        Ok(Self { rules, row, layers, own, next_sequence, batch: Batch::default() })
    }

    /// The entries of a `MutateRow`: none, if its token shows that it has been applied.
    pub async fn mutate(mut self, request: &RowMutation) -> Result<(Batch, ())> {
        step::check_count(request.mutations.len(), 1, "mutations")?;
        let steps = self.steps(&request.mutations)?;
        if let Some(idempotency) = &request.idempotency {
            let token = Key::column_start(self.row, TOKEN_FAMILY, self.rules.token(idempotency)?);
            if self.find(token, None).await?.is_some() {
                return Ok((self.batch, ()));
            }
            self.batch.push(Entry::cell(token, self.rules.now, &[]));
        }
        Ok((self.apply(&steps).await?, ()))
    }

    /// The entries of a `CheckAndMutateRow`, and whether its predicate held.
    pub async fn check_and_mutate(
        self,
        request: &CheckRequest,
        seed: u64,
    ) -> Result<(Batch, bool)> {
        let (if_true, if_false) = (&request.if_true, &request.if_false);
        step::check_count(if_true.len().max(if_false.len()), 1, "mutations")?;
        let (if_true, if_false) = (self.steps(if_true)?, self.steps(if_false)?);
        let matched = self.yields_cell(request.predicate.as_ref(), seed).await?;
        Ok((self.apply(if matched { &if_true } else { &if_false }).await?, matched))
    }

    /// The entries of a `ReadModifyWriteRow`, and the cells that it leaves.
    pub async fn read_modify_write(
        mut self,
        rules: &[ReadModifyWriteRule],
    ) -> Result<(Batch, Row)> {
        step::check_count(rules.len(), 1, "rules")?;
        let checks = self.rules;
        let mut cells: BTreeMap<(u32, &Bytes), (i64, Vec<u8>)> = BTreeMap::new();
        let mut bytes = 0;
        for rule in rules {
            let family = checks.plain_family(&rule.family_name)?;
            let column = step::column(self.row, family, &rule.column_qualifier)?;
            let place = (family.id, &rule.column_qualifier);
            let old = match cells.remove(&place) {
                Some(cell) => Some(cell).inspect(|(_, value)| bytes -= value.len()),
                None => self.find(column, None).await?,
            };
            let (timestamp, old) = old.unzip();
            let value = modified(old, rule)?;
            bytes += value.len();
            step::check_write_size(bytes)?;
            cells.insert(place, (checks.server_time().max(timestamp.unwrap_or(0)), value));
        }
        let mut row = Row { key: Bytes::copy_from_slice(self.row), families: Vec::new() };
        let mut cells = cells.into_iter().peekable();
        for family in &checks.schema.families {
            let mut columns = Vec::new();
            while let Some(((_, qualifier), cell)) = cells.next_if(|((id, _), _)| *id == family.id)
            {
                let (timestamp_micros, value) = (cell.0, Bytes::from(cell.1));
                let column = Key::column_start(self.row, family.id, qualifier);
                self.batch.push(Entry::cell(column, timestamp_micros, &value));
                let cell = data::Cell { timestamp_micros, value, labels: Vec::new() };
                columns.push(data::Column { qualifier: qualifier.clone(), cells: vec![cell] });
            }
            if !columns.is_empty() {
                row.families.push(data::Family { name: family.name.clone(), columns });
            }
        }
        step::check_write_size(self.batch.len())?;
        Ok((self.batch, row))
    }

    fn steps<'m>(&self, mutations: &'m [Mutation]) -> Result<Vec<Step<'m>>>
    where
        'a: 'm,
    {
        mutations.iter().map(|mutation| self.rules.step(self.row, mutation)).collect()
    }

    async fn apply(mut self, steps: &[Step<'_>]) -> Result<Batch> {
        let last_fold = steps.iter().rposition(|step| matches!(step, Step::Fold { .. }));
        for (index, step) in steps.iter().enumerate() {
            let is_read_later = last_fold.is_some_and(|last| index < last);
            if let Step::Fold { column, timestamp, aggregator, input } = *step {
                let state = self.find(column, Some(timestamp)).await?;
                let state = state.and_then(|(_, value)| step::integer(&value));
                let folded = state.map_or(input, |state| fold(aggregator, state, input));
                self.push(Entry::cell(column, timestamp, &folded.to_be_bytes()), is_read_later)?;
            } else if let Some(entry) = step.entry() {
                self.push(entry, is_read_later)?;
            }
        }
        Ok(self.batch)
    }

    fn push(&mut self, entry: Entry<'_>, is_read_later: bool) -> Result<()> {
        self.batch.push(entry);
        if is_read_later {
            let mut copy = Batch::default();
            copy.push(entry);
            self.next_sequence = self.own.insert(&copy.finish(), self.next_sequence)?;
        }
        step::check_write_size(self.batch.len())
    }

    async fn find(
        &self,
        column: Key<'_>,
        timestamp: Option<i64>,
    ) -> Result<Option<(i64, Vec<u8>)>> {
        // One request may have 100,000 steps.
        tokio::task::consume_budget().await;
        RowReader::open(&self.layers, Sequence::MAX).await?.find(column, timestamp).await
    }

    async fn yields_cell(&self, predicate: Option<&RowFilter>, seed: u64) -> Result<bool> {
        let mut filter = Filter::compile(predicate, self.rules.schema, seed)?;
        let mut reader = RowReader::open(&self.layers, Sequence::MAX).await?;
        let mut found = AnyCell(false);
        reader.cursor.seek_row(self.row).await?;
        reader.filter_row(self.row, self.rules.schema, &mut filter, &mut found).await?;
        Ok(found.0)
    }
}

fn fold(aggregator: Aggregator, state: i64, input: i64) -> i64 {
    match aggregator {
        Aggregator::Sum => state.wrapping_add(input),
        Aggregator::Min => state.min(input),
        Aggregator::Max => state.max(input),
        Aggregator::None => input,
    }
}

fn modified(old: Option<Vec<u8>>, rule: &ReadModifyWriteRule) -> Result<Vec<u8>> {
    match &rule.rule {
        Some(Rule::AppendValue(suffix)) => {
            let mut value = old.unwrap_or_default();
            step::check_value_size(value.len() + suffix.len())?;
            value.extend_from_slice(suffix);
            Ok(value)
        }
        Some(Rule::IncrementAmount(amount)) => {
            let old = old.map_or(Some(0), |value| step::integer(&value)).ok_or_else(|| {
                ErrorKind::FailedPrecondition.because(format!(
                    "Cannot increment {}:{:.80}, whose value is not an 8-byte big-endian integer",
                    rule.family_name,
                    rule.column_qualifier.escape_ascii().to_string()
                ))
            })?;
            Ok(old.wrapping_add(*amount).to_be_bytes().to_vec())
        }
        None => Err(Error::invalid("A rule is empty, or of an unknown kind")),
    }
}

struct AnyCell(bool);

impl RowSink for AnyCell {
    fn cell(&mut self, _: &Cell<'_>, _: Copy, _: Option<&str>) -> Result<bool> {
        self.0 = true;
        Ok(false)
    }

    fn restart_row(&mut self) {
        self.0 = false;
    }
}
