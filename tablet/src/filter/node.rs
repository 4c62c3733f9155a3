//! The tree of a compiled filter, and how one cell flows through it.

use tabella_proto::{Error, Result};

use super::select::{KeyTest, RowTest, ValueTest};
use super::{Cell, Copy, Flow};
use crate::row_reader::Skip;

/// Each interleave in a chain can double a cell, so a small filter could ask for billions.
const MAX_COPIES: usize = 16_384;

pub(super) enum Node {
    /// Each stage, and which of its skips the stages before it can bear.
    Chain(Vec<(Node, Tolerance)>),
    Interleave(Vec<Node>),
    Condition {
        number: usize,
        predicate: Box<Node>,
        branches: Box<[Node; 2]>,
    },
    Sink,
    Pass,
    Block,
    /// With the last pass in which the row passed.
    Row(RowTest, u64),
    Key(KeyTest),
    Value(ValueTest),
    RowOffset(Counter),
    RowLimit(Counter),
    ColumnLimit(Counter),
    Strip,
    Label(u16),
}

/// Which cells a stage can do without when a later stage has no use for them.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tolerance {
    #[default]
    AnySkip,
    /// It counts the row's cells, and would miscount after a skip.
    EndOfRowOnly,
    /// It has a sink or a predicate, which needs cells whatever comes after it.
    NoSkip,
}

/// Counts up to a limit, afresh in each pass or column.
pub(super) struct Counter {
    limit: usize,
    left: usize,
    scope: u64,
}

impl Counter {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, left: limit, scope: 0 }
    }

    /// How many of `wanted` more copies are within the limit.
    fn take(&mut self, scope: u64, wanted: usize) -> usize {
        if self.scope != scope {
            (self.scope, self.left) = (scope, self.limit);
        }
        let taken = wanted.min(self.left);
        self.left -= taken;
        taken
    }
}

impl Node {
    /// Replaces `flow.copies[input..]`, which is not empty, with this node's output. Returns how
    /// much of the row after this cell can give no output and change no state that matters.
    pub(super) fn apply(&mut self, cell: &Cell<'_>, input: usize, flow: &mut Flow) -> Result<Skip> {
        let count = flow.copies.len() - input;
        let (kept, skip) = match self {
            Self::Chain(stages) => return chain(stages, cell, input, flow),
            Self::Interleave(branches) => return interleave(branches, cell, input, flow),
            Self::Condition { number, predicate, branches } => {
                return match flow.answers[*number] {
                    Some(answer) => branches[usize::from(answer)].apply(cell, input, flow),
                    None => probe(*number, predicate, cell, input, flow),
                };
            }
            Self::Sink => {
                flow.sunk.extend(&flow.copies[input..]);
                check_copies(flow.sunk.len())?;
                (0, Skip::Nothing)
            }
            Self::Pass => (count, Skip::Nothing),
            Self::Block => (0, Skip::Row),
            Self::Row(test, passed) if *passed == flow.pass || test.passes(cell.entry.key.row) => {
                *passed = flow.pass;
                (count, Skip::Nothing)
            }
            Self::Row(..) => (0, Skip::Row),
            Self::Key(test) => {
                test.reject(cell.entry.key).map_or((count, Skip::Nothing), |s| (0, s))
            }
            Self::Value(test) => {
                // However many copies there are, they have only two values: whole and stripped.
                let mut verdicts = [None; 2];
                let fails = |copy: &mut Copy| {
                    let verdict = &mut verdicts[usize::from(copy.stripped)];
                    !*verdict.get_or_insert_with(|| test.passes(cell.value(*copy)))
                };
                (count - flow.copies.extract_if(input.., fails).count(), Skip::Nothing)
            }
            Self::RowOffset(counter) => {
                let dropped = counter.take(flow.pass, count);
                flow.copies.drain(input..input + dropped);
                (count - dropped, Skip::Nothing)
            }
            Self::RowLimit(counter) => {
                let kept = counter.take(flow.pass, count);
                (kept, if counter.left == 0 { Skip::Row } else { Skip::Nothing })
            }
            Self::ColumnLimit(counter) => {
                let kept = counter.take(cell.column, count);
                (kept, if counter.left == 0 { Skip::Column } else { Skip::Nothing })
            }
            Self::Strip => {
                flow.copies[input..].iter_mut().for_each(|copy| copy.stripped = true);
                (count, Skip::Nothing)
            }
            Self::Label(label) => {
                flow.copies[input..].iter_mut().for_each(|copy| copy.label = Some(*label));
                (count, Skip::Nothing)
            }
        };
        flow.copies.truncate(input + kept);
        Ok(skip)
    }
}

/// A chain can skip as far as any one stage can.
fn chain(
    stages: &mut [(Node, Tolerance)],
    cell: &Cell<'_>,
    input: usize,
    flow: &mut Flow,
) -> Result<Skip> {
    let mut furthest = Skip::Nothing;
    for (stage, earlier) in stages {
        let skip = stage.apply(cell, input, flow)?;
        if *earlier == Tolerance::AnySkip
            || (*earlier, &skip) == (Tolerance::EndOfRowOnly, &Skip::Row)
        {
            furthest = furthest.max(skip);
        }
        if flow.copies.len() == input {
            break;
        }
    }
    Ok(furthest)
}

/// An interleave can skip only as far as every branch can.
fn interleave(
    branches: &mut [Node],
    cell: &Cell<'_>,
    input: usize,
    flow: &mut Flow,
) -> Result<Skip> {
    let original = input..flow.copies.len();
    let mut nearest = Skip::Row;
    for branch in branches {
        let start = flow.copies.len();
        flow.copies.extend_from_within(original.clone());
        check_copies(flow.copies.len())?;
        nearest = nearest.min(branch.apply(cell, start, flow)?);
    }
    flow.copies.drain(original);
    Ok(nearest)
}

/// Feeds the predicate of a condition that has no answer yet, and outputs nothing.
fn probe(
    number: usize,
    predicate: &mut Node,
    cell: &Cell<'_>,
    input: usize,
    flow: &mut Flow,
) -> Result<Skip> {
    let skip = predicate.apply(cell, input, flow)?;
    let yielded = flow.copies.len() > input;
    flow.copies.truncate(input);
    match &mut flow.probe {
        Some((first, _)) if *first < number => return Ok(skip),
        Some((first, answer)) if *first == number => *answer |= yielded,
        probe => *probe = Some((number, yielded)),
    }
    Ok(if yielded { Skip::Row } else { skip })
}

fn check_copies(copies: usize) -> Result<()> {
    if copies > MAX_COPIES {
        return Err(Error::invalid(format!("The filter makes over {MAX_COPIES} copies of a cell")));
    }
    Ok(())
}
