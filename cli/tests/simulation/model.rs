//! Bigtable's mutations and filters in the plainest terms, and random ones to try.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;
use tabella_proto::data::column_range::{EndQualifier, StartQualifier};
use tabella_proto::data::mutation::*;
use tabella_proto::data::row_filter::{Condition, Filter, Members};
use tabella_proto::data::{ColumnRange, RowFilter, TimestampRange, ValueBitmask};

/// Family, qualifier and timestamp.
pub type Place = (String, Bytes, Reverse<i64>);
pub type Row = BTreeMap<Place, Bytes>;
/// A place, a value and a label.
pub type Cell = (Place, Bytes, Option<String>);

pub const FAMILIES: [&str; 2] = ["a", "b"];

fn family(random: &mut Rng) -> String {
    random.choice(FAMILIES).unwrap().into()
}

fn qualifier(random: &mut Rng) -> Bytes {
    random.choice(["", "p", "q", "r"]).unwrap().into()
}

fn times(random: &mut Rng) -> TimestampRange {
    let start = random.i64(0..4);
    let end = if random.bool() { 0 } else { start + random.i64(1..3) };
    TimestampRange { start_timestamp_micros: start * 1_000, end_timestamp_micros: end * 1_000 }
}

fn within(times: TimestampRange, (.., Reverse(time)): &Place) -> bool {
    *time >= times.start_timestamp_micros
        && (times.end_timestamp_micros == 0 || *time < times.end_timestamp_micros)
}

pub fn random_mutation(random: &mut Rng) -> Mutation {
    let (family_name, column_qualifier) = (family(random), qualifier(random));
    match random.u8(..30) {
        0 => Mutation::DeleteFromRow(DeleteFromRow {}),
        1 => Mutation::DeleteFromFamily(DeleteFromFamily { family_name }),
        2..7 => Mutation::DeleteFromColumn(DeleteFromColumn {
            family_name,
            column_qualifier,
            time_range: Some(times(random)),
        }),
        _ => {
            let length = random.choice([0, 1, 1, 1, 300, 300, 1_500]).unwrap();
            let (timestamp_micros, value) =
                (random.i64(0..5) * 1_000, vec![random.u8(..4); length].into());
            Mutation::SetCell(SetCell { family_name, column_qualifier, timestamp_micros, value })
        }
    }
}

pub fn apply(row: &mut Row, mutation: Mutation) {
    match mutation {
        Mutation::SetCell(set) => {
            _ = row.insert(
                (set.family_name, set.column_qualifier, Reverse(set.timestamp_micros)),
                set.value,
            )
        }
        Mutation::DeleteFromColumn(it) => row.retain(|at, _| {
            (&at.0, &at.1) != (&it.family_name, &it.column_qualifier)
                || !within(it.time_range.unwrap(), at)
        }),
        Mutation::DeleteFromFamily(it) => row.retain(|at, _| at.0 != it.family_name),
        Mutation::DeleteFromRow(_) => row.clear(),
        other => unreachable!("{other:?}"),
    }
}

/// Copies of a cell have no order among themselves, so filters that `transform` come last.
pub fn random_filter(random: &mut Rng, depth: u8, may_sink: bool, transform: bool) -> RowFilter {
    let member = |random: &mut Rng, may_sink, transform| {
        random_filter(random, depth - 1, may_sink, transform)
    };
    RowFilter::from(match random.u8(..if depth == 0 { 13 } else { 26 }) {
        0 => Filter::FamilyNameRegex(family(random)),
        1 => Filter::ColumnQualifierRegex(qualifier(random)),
        2 => Filter::ColumnQualifierRegex("[pr]".into()),
        3 => Filter::ColumnRange(ColumnRange {
            family_name: family(random),
            start_qualifier: Some(StartQualifier::StartQualifierOpen(qualifier(random))),
            end_qualifier: Some(EndQualifier::EndQualifierClosed(qualifier(random))),
        }),
        4 => Filter::TimestampRange(times(random)),
        5 => Filter::CellsPerRowOffset(random.i32(0..4)),
        6 => Filter::CellsPerRowLimit(random.i32(1..5)),
        7 => Filter::CellsPerColumnLimit(random.i32(1..3)),
        8 => Filter::ValueBitmask(ValueBitmask { mask: vec![1].into() }),
        9 => Filter::RowKeyRegex(".*[0-4]".into()),
        10 if may_sink => Filter::Sink(true),
        11 if transform => Filter::StripValue(true),
        12 if transform => Filter::ApplyLabel("label".into()),
        10..13 => Filter::PassAll(true),
        13..19 => Filter::Chain(Members {
            filters: vec![member(random, may_sink, false), member(random, may_sink, transform)],
        }),
        19..23 => Filter::Interleave(Members {
            filters: vec![member(random, may_sink, transform), member(random, may_sink, transform)],
        }),
        _ => Filter::Condition(Box::new(Condition {
            predicate_filter: Some(member(random, false, false)),
            true_filter: Some(member(random, false, transform)),
            false_filter: random.bool().then(|| member(random, false, transform)),
        })),
    })
}

pub fn filtered(filter: Option<&RowFilter>, key: &[u8], row: &Row) -> Vec<Cell> {
    let mut cells = row.iter().map(|(place, value)| (place.clone(), value.clone(), None)).collect();
    let mut sunk = Vec::new();
    if let Some(filter) = filter {
        cells = run(filter, key, cells, &mut sunk);
    }
    cells.extend(sunk);
    cells.sort();
    cells
}

fn run(filter: &RowFilter, key: &[u8], mut cells: Vec<Cell>, sunk: &mut Vec<Cell>) -> Vec<Cell> {
    match filter.filter.as_ref().unwrap() {
        Filter::Chain(it) => {
            return it.filters.iter().fold(cells, |cells, next| run(next, key, cells, sunk));
        }
        Filter::Interleave(it) => {
            cells = it
                .filters
                .iter()
                .flat_map(|branch| run(branch, key, cells.clone(), sunk))
                .collect();
            cells.sort();
        }
        Filter::Condition(it) => {
            let holds =
                !run(it.predicate_filter.as_ref().unwrap(), key, cells.clone(), sunk).is_empty();
            let branch = if holds { &it.true_filter } else { &it.false_filter };
            return branch.as_ref().map_or(Vec::new(), |branch| run(branch, key, cells, sunk));
        }
        Filter::Sink(_) => sunk.append(&mut cells),
        Filter::FamilyNameRegex(name) => cells.retain(|(at, ..)| at.0 == *name),
        Filter::ColumnQualifierRegex(set) if set == "[pr]" => {
            cells.retain(|(at, ..)| at.1 == "p" || at.1 == "r")
        }
        Filter::ColumnQualifierRegex(name) => cells.retain(|(at, ..)| at.1 == name),
        Filter::ColumnRange(ColumnRange {
            family_name,
            start_qualifier: Some(StartQualifier::StartQualifierOpen(start)),
            end_qualifier: Some(EndQualifier::EndQualifierClosed(end)),
        }) => cells.retain(|(at, ..)| at.0 == *family_name && at.1 > start && at.1 <= end),
        Filter::TimestampRange(times) => cells.retain(|(at, ..)| within(*times, at)),
        Filter::CellsPerRowOffset(count) => drop(cells.drain(..cells.len().min(*count as usize))),
        Filter::CellsPerRowLimit(count) => cells.truncate(*count as usize),
        Filter::CellsPerColumnLimit(count) => {
            let columns = cells.chunk_by(|(a, ..), (b, ..)| (&a.0, &a.1) == (&b.0, &b.1));
            return columns
                .flat_map(|column| column.iter().take(*count as usize))
                .cloned()
                .collect();
        }
        Filter::ValueBitmask(_) => cells.retain(|(_, value, _)| matches!(value[..], [1 | 3])),
        Filter::RowKeyRegex(_) => cells.retain(|_| key.last() < Some(&b'5')),
        Filter::StripValue(_) => cells.iter_mut().for_each(|cell| cell.1.clear()),
        Filter::ApplyLabel(label) => cells.iter_mut().for_each(|cell| cell.2 = Some(label.clone())),
        Filter::PassAll(_) => {}
        other => unreachable!("{other:?}"),
    }
    cells
}
