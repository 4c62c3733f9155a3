//! Checks a `RowFilter` as Bigtable does, and turns it into a tree of nodes.

use std::ops::Bound;

use prost::Message;
use tabella_proto::data::column_range::{EndQualifier, StartQualifier};
use tabella_proto::data::row_filter::{Condition, Filter as Wire};
use tabella_proto::data::value_range::{EndValue, StartValue};
use tabella_proto::data::{ColumnRange, RowFilter, ValueRange};
use tabella_proto::schema::Table;
use tabella_proto::{Error, ErrorKind, Result, limits};

use super::node::{Counter, Node, Tolerance};
use super::select::{ByteRange, KeyTest, Pattern, RowTest, ValueTest};
use super::{Filter, Flow};

const LABEL_CHARS: usize = 15;

pub(super) fn compile(filter: &RowFilter, schema: &Table, seed: u64) -> Result<Filter> {
    let mut compiler =
        Compiler { schema, seed, labels: Vec::new(), conditions: 0, sinks: 0, row_counters: 0 };
    let size = filter.encoded_len();
    require(size <= limits::FILTER_BYTES, || {
        format!("The filter takes {size} bytes, and the limit is {}", limits::FILTER_BYTES)
    })?;
    let root = compiler.node(filter, 0)?;
    let flow = Flow { answers: vec![None; compiler.conditions], ..Flow::default() };
    Ok(Filter { root: Some(root), labels: compiler.labels, flow })
}

/// The counts tell what a subtree contains: they are compared before and after compiling it.
struct Compiler<'a> {
    schema: &'a Table,
    seed: u64,
    labels: Vec<String>,
    conditions: usize,
    sinks: usize,
    row_counters: usize,
}

impl Compiler<'_> {
    fn node(&mut self, filter: &RowFilter, depth: usize) -> Result<Node> {
        require(depth <= limits::FILTER_DEPTH, || {
            format!("Filters may be nested at most {} deep", limits::FILTER_DEPTH)
        })?;
        if let Some(field) = filter.unknown_kind {
            let message = format!("The kind of filter in RowFilter field {field} is not supported");
            return Err(ErrorKind::Unimplemented.because(message));
        }
        let Some(filter) = &filter.filter else { return Ok(Node::Pass) };
        Ok(match filter {
            Wire::Chain(members) => self.chain(&members.filters, depth + 1)?,
            Wire::Interleave(members) => {
                let branches = &members.filters;
                require(branches.len() >= 2, || "Interleave must contain at least two RowFilters")?;
                let branches = branches.iter().map(|branch| self.node(branch, depth + 1));
                Node::Interleave(branches.collect::<Result<_>>()?)
            }
            Wire::Condition(condition) => self.condition(condition, depth + 1)?,
            Wire::Sink(set) => {
                self.sinks += 1;
                flag(*set, "sink", Node::Sink)?
            }
            Wire::PassAll(set) => flag(*set, "pass_all_filter", Node::Pass)?,
            Wire::BlockAll(set) => flag(*set, "block_all_filter", Node::Block)?,
            Wire::StripValue(set) => flag(*set, "strip_value_transformer", Node::Strip)?,
            Wire::RowKeyRegex(pattern) => {
                require(!pattern.is_empty(), || "row_key_regex_filter must not be empty")?;
                Node::Row(RowTest::Key(Pattern::compile(pattern)?), 0)
            }
            &Wire::RowSample(probability) => {
                let valid = 0.0 < probability && probability < 1.0;
                require(valid, || "row_sample_filter must be above 0 and below 1")?;
                self.seed = self.seed.wrapping_add(1);
                Node::Row(RowTest::Sample { probability, seed: self.seed }, 0)
            }
            Wire::FamilyNameRegex(pattern) => {
                require(
                    !pattern.contains(':'),
                    || "family_name_regex_filter must not contain ':'",
                )?;
                let pattern = Pattern::compile(pattern.as_bytes())?;
                let families = self.schema.families.iter();
                let matching = families.filter(|family| pattern.matches(family.name.as_bytes()));
                Node::Key(KeyTest::Families(matching.map(|family| family.id).collect()))
            }
            Wire::ColumnQualifierRegex(pattern) => {
                Node::Key(KeyTest::Qualifier(Pattern::compile(pattern)?))
            }
            Wire::ColumnRange(range) => {
                let family = self.schema.family(&range.family_name)?;
                Node::Key(KeyTest::Columns(family.id, qualifiers(range)))
            }
            Wire::TimestampRange(range) => {
                Node::Key(KeyTest::Times(range.start_timestamp_micros, range.end_timestamp_micros))
            }
            Wire::ValueRegex(pattern) => {
                Node::Value(ValueTest::Pattern(Pattern::compile(pattern)?))
            }
            Wire::ValueRange(range) => Node::Value(ValueTest::Range(values(range))),
            Wire::ValueBitmask(bitmask) => Node::Value(ValueTest::Bitmask(bitmask.mask.clone())),
            Wire::CellsPerRowOffset(offset) => {
                self.row_counters += 1;
                Node::RowOffset(counter(*offset, 0, "cells_per_row_offset_filter")?)
            }
            Wire::CellsPerRowLimit(limit) => {
                self.row_counters += 1;
                Node::RowLimit(counter(*limit, 1, "cells_per_row_limit_filter")?)
            }
            Wire::CellsPerColumnLimit(limit) => {
                Node::ColumnLimit(counter(*limit, 1, "cells_per_column_limit_filter")?)
            }
            Wire::ApplyLabel(label) => self.label(label)?,
        })
    }

    fn chain(&mut self, members: &[RowFilter], depth: usize) -> Result<Node> {
        require(members.len() >= 2, || "Chain must contain at least two RowFilters")?;
        let (needy, counting) = (self.sinks + self.conditions, self.row_counters);
        let mut stages = Vec::with_capacity(members.len());
        let mut labelling_members = 0;
        for member in members {
            let earlier = if self.sinks + self.conditions > needy {
                Tolerance::NoSkip
            } else if self.row_counters > counting {
                Tolerance::EndOfRowOnly
            } else {
                Tolerance::AnySkip
            };
            let labels = self.labels.len();
            stages.push((self.node(member, depth)?, earlier));
            labelling_members += usize::from(self.labels.len() > labels);
        }
        require(labelling_members <= 1, || "Only one member of a Chain may apply a label")?;
        Ok(Node::Chain(stages))
    }

    fn condition(&mut self, condition: &Condition, depth: usize) -> Result<Node> {
        let sinks = self.sinks;
        let predicate = self.node_or(&condition.predicate_filter, Node::Pass, depth)?;
        let number = self.conditions;
        self.conditions += 1;
        let branches = [
            self.node_or(&condition.false_filter, Node::Block, depth)?,
            self.node_or(&condition.true_filter, Node::Block, depth)?,
        ];
        require(self.sinks == sinks, || "A sink cannot be used within a Condition")?;
        Ok(Node::Condition { number, predicate: predicate.into(), branches: branches.into() })
    }

    fn node_or(&mut self, filter: &Option<RowFilter>, absent: Node, depth: usize) -> Result<Node> {
        filter.as_ref().map_or(Ok(absent), |filter| self.node(filter, depth))
    }

    fn label(&mut self, label: &str) -> Result<Node> {
        let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        require((1..=LABEL_CHARS).contains(&label.len()) && label.bytes().all(allowed), || {
            format!("apply_label_transformer must match [a-z0-9-]{{1,{LABEL_CHARS}}}")
        })?;
        self.labels.push(label.to_owned());
        // The limit on a filter's size keeps this far below 65,536.
        Ok(Node::Label((self.labels.len() - 1) as u16))
    }
}

fn require<M: ToString>(holds: bool, message: impl FnOnce() -> M) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(message())) }
}

fn flag(set: bool, name: &str, node: Node) -> Result<Node> {
    require(set, || format!("{name} must be true if set")).map(|()| node)
}

fn counter(count: i32, least: i32, name: &str) -> Result<Counter> {
    require(count >= least, || format!("{name} must be at least {least}"))?;
    Ok(Counter::new(count as usize))
}

fn qualifiers(range: &ColumnRange) -> ByteRange {
    let start = range.start_qualifier.clone().map_or(Bound::Unbounded, |start| match start {
        StartQualifier::StartQualifierClosed(bytes) => Bound::Included(bytes),
        StartQualifier::StartQualifierOpen(bytes) => Bound::Excluded(bytes),
    });
    let end = range.end_qualifier.clone().map_or(Bound::Unbounded, |end| match end {
        EndQualifier::EndQualifierClosed(bytes) => Bound::Included(bytes),
        EndQualifier::EndQualifierOpen(bytes) => Bound::Excluded(bytes),
    });
    ByteRange(start, end)
}

fn values(range: &ValueRange) -> ByteRange {
    let start = range.start_value.clone().map_or(Bound::Unbounded, |start| match start {
        StartValue::StartValueClosed(bytes) => Bound::Included(bytes),
        StartValue::StartValueOpen(bytes) => Bound::Excluded(bytes),
    });
    let end = range.end_value.clone().map_or(Bound::Unbounded, |end| match end {
        EndValue::EndValueClosed(bytes) => Bound::Included(bytes),
        EndValue::EndValueOpen(bytes) => Bound::Excluded(bytes),
    });
    ByteRange(start, end)
}
