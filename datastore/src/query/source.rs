//! Finds candidates in index ranges: in one, or by zigzag merge in several that must all agree.

use std::collections::VecDeque;

use bytes::Bytes;
use tabella_client::routing::Snapshot;
use tabella_proto::{KeyRange, Result, key_after};

use super::Shape;
use super::position::{Coordinate, Gap, Position};
use crate::index::{Column, KEY};
use crate::{order, rows};

const SMALLEST_PAGE: u32 = 8;
const LARGEST_PAGE: u32 = 2_048;

/// The rows under one prefix of an index. What follows the prefix is the row's suffix.
#[derive(Clone)]
struct Leg {
    prefix: Bytes,
    unread: Vec<KeyRange>,
    suffixes: VecDeque<Bytes>,
    page: u32,
}

impl Leg {
    /// The first suffix at or after `target`.
    async fn seek(
        &mut self,
        snapshot: &mut Snapshot<'_>,
        target: &[u8],
        scanned: &mut u64,
    ) -> Result<Option<&Bytes>> {
        loop {
            let passed = self.suffixes.partition_point(|suffix| &suffix[..] < target);
            self.suffixes.drain(..passed);
            if !self.suffixes.is_empty() || self.unread.is_empty() {
                return Ok(self.suffixes.front());
            }
            // Reading ahead pays in a steady scan, but not when each step leaps over a page.
            if passed > SMALLEST_PAGE as usize {
                self.page = SMALLEST_PAGE;
            }
            KeyRange::skip_to(&mut self.unread, &[&self.prefix, target].concat().into());
            let rows = snapshot.next_page(&mut self.unread, self.page).await?;
            *scanned += rows.len() as u64;
            self.suffixes.extend(
                rows.into_iter()
                    .filter(|row| !row.value.is_empty())
                    .map(|row| row.key.slice(self.prefix.len()..)),
            );
            self.page = LARGEST_PAGE.min(2 * self.page);
        }
    }
}

/// An entity that may give results, none of which this source will reveal before `bound`.
pub(super) struct Candidate {
    pub bound: Position,
    pub path: Bytes,
}

/// The entities that may match one branch of a filter.
#[derive(Clone)]
pub(super) struct Source {
    legs: Vec<Leg>,
    /// The columns that a suffix has before its path.
    columns: Vec<Column>,
    /// One entry for each leading column of the query's order that the source follows: its value,
    /// if the branch fixes that.
    pub followed: Vec<Option<Coordinate>>,
    /// Every candidate is a result, and its bound is its position.
    pub is_exact: bool,
    /// The next suffix lies at or after this. `None` at the end.
    target: Option<Bytes>,
    pub rows_scanned: u64,
}

impl Source {
    /// The suffixes within `ranges` that occur under every one of `prefixes`.
    pub(super) fn new(prefixes: Vec<Vec<u8>>, ranges: &[KeyRange], columns: Vec<Column>) -> Self {
        let leg = |prefix: Vec<u8>| {
            let whole = KeyRange::prefix(&prefix);
            let end = |end: &[u8]| {
                if end.is_empty() { whole.end.clone() } else { [&prefix, end].concat().into() }
            };
            let unread = ranges
                .iter()
                .map(|range| KeyRange::new([&prefix, &range.start[..]].concat(), end(&range.end)))
                .collect();
            Leg {
                prefix: whole.start.clone(),
                unread,
                suffixes: VecDeque::new(),
                page: SMALLEST_PAGE,
            }
        };
        let legs = prefixes.into_iter().map(leg).collect();
        Self {
            legs,
            columns,
            followed: Vec::new(),
            is_exact: false,
            target: Some(Bytes::new()),
            rows_scanned: 0,
        }
    }

    /// Sizes the next read for about this many candidates.
    pub(super) fn expect(&mut self, candidates: usize) {
        self.legs.iter_mut().for_each(|leg| {
            leg.page = (candidates.min(LARGEST_PAGE as usize) as u32).max(SMALLEST_PAGE)
        });
    }

    /// Passes over candidates whose bounds show that they reveal nothing after `gap`.
    pub(super) fn skip_to(&mut self, shape: &Shape, gap: &Gap) {
        let (mut target, mut encoded_columns) = (Vec::new(), self.columns.iter());
        let mut is_after = gap.is_after && gap.columns.len() <= self.followed.len();
        for ((wanted, fixed), column) in gap.columns.iter().zip(&self.followed).zip(&shape.columns)
        {
            match fixed {
                Some(fixed) if fixed == wanted => {}
                Some(fixed) => {
                    is_after = fixed < wanted;
                    break;
                }
                None if encoded_columns.next().is_none() => {
                    // Only the path is left, and the columns after it may be on either side.
                    target.extend_from_slice(wanted.encoded());
                    self.target = self.target.take().map(|it| it.max(target.into()));
                    return;
                }
                None if column.property == KEY => order::put_directed(
                    &mut target,
                    &order::wrapped(wanted.encoded()),
                    column.descending,
                ),
                None => order::put_directed(&mut target, wanted.encoded(), column.descending),
            }
        }
        let target = if is_after {
            Some(KeyRange::prefix(&target).end).filter(|end| !end.is_empty())
        } else {
            Some(target.into())
        };
        self.target = self.target.take().zip(target).map(|(old, new)| old.max(new));
    }

    pub(super) async fn next(
        &mut self,
        shape: &Shape,
        snapshot: &mut Snapshot<'_>,
    ) -> Result<Option<Candidate>> {
        let Some(mut target) = self.target.take() else { return Ok(None) };
        let (mut agreeing, mut leg) = (0, 0);
        while agreeing < self.legs.len() {
            let Some(found) =
                self.legs[leg].seek(snapshot, &target, &mut self.rows_scanned).await?
            else {
                return Ok(None);
            };
            agreeing = if *found == target { agreeing + 1 } else { 1 };
            (target, leg) = (found.clone(), (leg + 1) % self.legs.len());
        }
        self.target = Some(key_after(&target));

        let mut rest = &target[..];
        let values: Option<Vec<_>> = self
            .columns
            .iter()
            .map(|column| order::take_value(&mut rest, column.descending))
            .collect();
        let mut values = values.ok_or_else(|| rows::damaged(&target))?.into_iter();
        let path = Bytes::copy_from_slice(rest);
        let coordinate = |(fixed, column): (&Option<Coordinate>, &Column)| {
            fixed.clone().unwrap_or_else(|| {
                let value = values.next().filter(|_| column.property != KEY);
                Coordinate::new(value.map_or(path.clone(), Bytes::from), column.descending)
            })
        };
        Ok(Some(Candidate {
            bound: self.followed.iter().zip(&shape.columns).map(coordinate).collect(),
            path,
        }))
    }
}
