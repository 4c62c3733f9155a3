//! Checks mutations against Bigtable's rules and a table's schema.

use std::cmp::Reverse;

use tabella_proto::data::mutation::{AddToCell, MergeToCell, Mutation as Wire};
use tabella_proto::data::value::Kind as ValueKind;
use tabella_proto::data::{
    Idempotency, Mutation, RowMutation, SERVER_TIME, TimestampOrigin, TimestampRange, Value,
};
use tabella_proto::schema::{Aggregator, Family, Table};
use tabella_proto::{Error, ErrorKind, Result, limits};

use crate::Batch;
use crate::entry::{Entry, Key, Kind};

const MIN_TOKEN_BYTES: usize = 8;

/// A mutation that has been checked.
pub(super) enum Step<'a> {
    Write(Entry<'a>),
    /// The key of the tombstone, and its value.
    DeleteCells(Key<'a>, [u8; 8]),
    Fold {
        column: Key<'a>,
        timestamp: i64,
        aggregator: Aggregator,
        input: i64,
    },
    Nothing,
}

impl Step<'_> {
    /// The entry to write, if that does not depend on the row.
    pub(super) fn entry(&self) -> Option<Entry<'_>> {
        match self {
            Self::Write(entry) => Some(*entry),
            Self::DeleteCells(key, first) => Some(Entry { key: *key, value: first }),
            Self::Fold { .. } | Self::Nothing => None,
        }
    }
}

/// What writes are checked against.
#[derive(Clone, Copy)]
pub struct WriteRules<'a> {
    /// The table's schema.
    pub schema: &'a Table,
    /// The server's time, in microseconds since the Unix epoch.
    pub now: i64,
}

impl WriteRules<'_> {
    /// Whether `row` can be written without reading it.
    pub fn is_blind(row: &RowMutation) -> bool {
        let folds =
            |it: &Mutation| matches!(it.mutation, Some(Wire::AddToCell(_) | Wire::MergeToCell(_)));
        row.idempotency.is_none() && !row.mutations.iter().any(folds)
    }

    /// Adds a blind write to `batch`, or leaves that as it was.
    pub fn add_blind(&self, row: &RowMutation, batch: &mut Batch) -> Result<()> {
        check_row_key(&row.row_key)?;
        check_count(row.mutations.len(), 1, "mutations")?;
        let start = batch.len();
        let added = row.mutations.iter().try_for_each(|mutation| {
            if let Some(entry) = self.step(&row.row_key, mutation)?.entry() {
                batch.push(entry);
            }
            check_write_size(batch.len() - start)
        });
        added.inspect_err(|_| batch.truncate(start))
    }

    pub(super) fn step<'m>(&self, row: &'m [u8], mutation: &'m Mutation) -> Result<Step<'m>> {
        let tombstone = |key| Step::Write(Entry { key, value: &[] });
        let origin = mutation.timestamp_origin();
        let Some(mutation) = &mutation.mutation else {
            return Err(Error::invalid("A mutation is empty, or of an unknown kind"));
        };
        Ok(match mutation {
            Wire::SetCell(set) => {
                let column =
                    column(row, self.plain_family(&set.family_name)?, &set.column_qualifier)?;
                let timestamp = match set.timestamp_micros {
                    SERVER_TIME => self.server_time(),
                    given => self.timestamp(given, origin)?,
                };
                check_value_size(set.value.len())?;
                Step::Write(Entry::cell(column, timestamp, &set.value))
            }
            Wire::AddToCell(AddToCell { family_name, column_qualifier, timestamp, input })
            | Wire::MergeToCell(MergeToCell { family_name, column_qualifier, timestamp, input }) => {
                let family = self.schema.family(family_name)?;
                let aggregator = family.aggregator();
                if aggregator == Aggregator::None {
                    return Err(Error::invalid(format!(
                        "{family_name} is not an aggregate family"
                    )));
                }
                let column = column(row, family, raw_qualifier(column_qualifier)?)?;
                let timestamp = self.timestamp(raw_timestamp(timestamp)?, origin)?;
                match fold_input(input, matches!(mutation, Wire::MergeToCell(_)))? {
                    Some(input) => Step::Fold { column, timestamp, aggregator, input },
                    None => Step::Nothing,
                }
            }
            Wire::DeleteFromColumn(delete) => {
                let family = self.schema.family(&delete.family_name)?;
                let column = column(row, family, &delete.column_qualifier)?;
                let (first, last) = self.deleted_times(delete.time_range.unwrap_or_default())?;
                let key = Key { kind: Kind::DeleteCells, timestamp: Reverse(last), ..column };
                Step::DeleteCells(key, first.to_le_bytes())
            }
            Wire::DeleteFromFamily(delete) => {
                let family = column(row, self.schema.family(&delete.family_name)?, &[])?;
                tombstone(Key { kind: Kind::DeleteFamily, ..family })
            }
            Wire::DeleteFromRow(_) => tombstone(Key::row_start(row)),
        })
    }

    /// A family whose cells may hold any bytes.
    pub(super) fn plain_family(&self, name: &str) -> Result<&Family> {
        let family = self.schema.family(name)?;
        if family.aggregator() != Aggregator::None {
            let message = format!("{name} is an aggregate family: use AddToCell or MergeToCell");
            return Err(Error::invalid(message));
        }
        Ok(family)
    }

    pub(super) fn server_time(&self) -> i64 {
        self.now - self.now % self.schema.granularity().step()
    }

    /// The token, if the write can still be told from a repeat of itself.
    pub(super) fn token<'t>(&self, idempotency: &'t Idempotency) -> Result<&'t [u8]> {
        let most = limits::QUALIFIER_BYTES;
        if !(MIN_TOKEN_BYTES..=most).contains(&idempotency.token.len()) {
            let message =
                format!("An idempotency token must have {MIN_TOKEN_BYTES} to {most} bytes");
            return Err(Error::invalid(message));
        }
        let oldest_second = (self.now - limits::IDEMPOTENCY_WINDOW_MICROS) / 1_000_000;
        if idempotency.start_time.is_some_and(|start| start.seconds < oldest_second) {
            return Err(ErrorKind::FailedPrecondition.because(
                "The write's first attempt is over 15 minutes old, so it might be applied twice",
            ));
        }
        Ok(&idempotency.token)
    }

    fn timestamp(&self, micros: i64, origin: TimestampOrigin) -> Result<i64> {
        let step = self.schema.granularity().step();
        if micros < 0 {
            Err(Error::invalid(format!("Timestamp {micros} is negative")))
        } else if micros % step == 0 || origin == TimestampOrigin::ClientAutoGenerated {
            Ok(micros - micros % step)
        } else {
            Err(Error::invalid(format!(
                "Timestamp granularity mismatch. Expected a multiple of {step} (millisecond \
                 granularity), but got {micros}"
            )))
        }
    }

    /// The first and last timestamps in a range.
    fn deleted_times(&self, range: TimestampRange) -> Result<(i64, i64)> {
        let start = self.timestamp(range.start_timestamp_micros, TimestampOrigin::UserSpecified)?;
        match self.timestamp(range.end_timestamp_micros, TimestampOrigin::UserSpecified)? {
            0 => Ok((start, i64::MAX)),
            end if start < end => Ok((start, end - 1)),
            end => Err(Error::invalid(format!("The time range [{start}, {end}) is empty"))),
        }
    }
}

fn raw_qualifier(value: &Option<Value>) -> Result<&[u8]> {
    match value.as_ref().and_then(|value| value.kind.as_ref()) {
        Some(ValueKind::RawValue(qualifier)) => Ok(qualifier),
        _ => Err(Error::invalid("column_qualifier must be a raw_value")),
    }
}

fn raw_timestamp(value: &Option<Value>) -> Result<i64> {
    match value.as_ref().and_then(|value| value.kind.as_ref()) {
        Some(ValueKind::RawTimestampMicros(micros)) => Ok(*micros),
        _ => Err(Error::invalid("timestamp must be a raw_timestamp_micros")),
    }
}

/// The integer to fold in. Merging NULL changes nothing.
fn fold_input(value: &Option<Value>, merging: bool) -> Result<Option<i64>> {
    let wrong = || Error::invalid("input must be an int_value, or 8 big-endian bytes");
    match value.as_ref().and_then(|value| value.kind.as_ref()) {
        Some(ValueKind::IntValue(input)) => Ok(Some(*input)),
        Some(ValueKind::RawValue(bytes) | ValueKind::BytesValue(bytes)) => {
            integer(bytes).map(Some).ok_or_else(wrong)
        }
        None if merging => Ok(None),
        _ => Err(wrong()),
    }
}

pub(super) fn integer(bytes: &[u8]) -> Option<i64> {
    bytes.try_into().ok().map(i64::from_be_bytes)
}

pub(super) fn column<'a>(row: &'a [u8], family: &Family, qualifier: &'a [u8]) -> Result<Key<'a>> {
    check_size("A column qualifier", qualifier.len(), limits::QUALIFIER_BYTES)?;
    Ok(Key::column_start(row, family.id, qualifier))
}

pub(super) fn check_row_key(row: &[u8]) -> Result<()> {
    if row.is_empty() {
        return Err(Error::invalid("Row keys must be non-empty"));
    }
    check_size("A row key", row.len(), limits::ROW_KEY_BYTES)
}

pub(super) fn check_value_size(bytes: usize) -> Result<()> {
    check_size("A cell value", bytes, limits::VALUE_BYTES)
}

pub(super) fn check_write_size(bytes: usize) -> Result<()> {
    check_size("A write to one row", bytes, limits::ROW_WRITE_BYTES)
}

pub(super) fn check_count(count: usize, least: usize, what: &str) -> Result<()> {
    if count < least {
        Err(Error::invalid(format!("No {what} provided")))
    } else if count > limits::MUTATIONS {
        Err(Error::invalid(format!(
            "There are {count} {what}, and the limit is {}",
            limits::MUTATIONS
        )))
    } else {
        Ok(())
    }
}

fn check_size(what: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit {
        return Err(Error::invalid(format!("{what} has {bytes} bytes, and the limit is {limit}")));
    }
    Ok(())
}
