//! Chooses the index ranges in which to look for each branch of a query.

use bytes::Bytes;
use tabella_client::routing::Snapshot;
use tabella_proto::datastore::property_filter::Operator;
use tabella_proto::{KeyRange, Result};

use super::Shape;
use super::filter::Branch;
use super::source::Source;
use crate::index::{Column, Definition, KEY, Phase, States};
use crate::validate::is_reserved;
use crate::{order, rows};

/// There are no statistics. A source with fewer candidates than this is read whole and sorted.
const FEW: usize = 1_000;

pub(crate) struct Plan {
    pub(super) sources: Vec<Source>,
    /// For each branch, the index that serves it or would, and in words how it is read.
    pub steps: Vec<(Definition, String)>,
    /// The first composite index that Google's service would insist on, and that is not there.
    pub missing: Option<Definition>,
}

impl Plan {
    pub(crate) async fn new(shape: &Shape, snapshot: &mut Snapshot<'_>) -> Result<Self> {
        // What planning reads has no bearing on the results, so a transaction need not validate it.
        let snapshot = &mut Snapshot::new(snapshot.table, snapshot.at);
        let mut plan = Self { sources: Vec::new(), steps: Vec::new(), missing: None };
        for branch in
            shape.branches.iter().filter(|_| !shape.kind.as_deref().is_some_and(is_reserved))
        {
            let planner = Planner::new(shape, branch);
            let (source, method) = match planner.built_in() {
                Some(served) => served,
                None => match planner
                    .composite(&States::read(snapshot).await?.0.in_phases(&[Phase::Serving]))
                {
                    Some(served) => served,
                    None => {
                        plan.missing.get_or_insert_with(|| planner.ideal_index());
                        planner.makeshift(snapshot).await?
                    }
                },
            };
            plan.sources.push(source);
            plan.steps.push((planner.ideal_index(), method));
        }
        Ok(plan)
    }
}

type Choice = (Source, String);

struct Planner<'a> {
    shape: &'a Shape,
    branch: &'a Branch,
    kind: &'a str,
    /// The columns that an index must be sorted by. Every index ends with the ascending key.
    sorted: Vec<Column>,
}

impl<'a> Planner<'a> {
    fn new(shape: &'a Shape, branch: &'a Branch) -> Self {
        let mut sorted = Vec::from_iter(
            shape.columns.iter().filter(|it| shape.fixed(branch, it).is_none()).cloned(),
        );
        sorted.pop_if(|last| last.property == KEY && !last.descending);
        Self { shape, branch, kind: shape.kind.as_deref().unwrap_or_default(), sorted }
    }

    fn ideal_index(&self) -> Definition {
        let mut columns = Vec::from_iter(
            self.branch
                .equalities
                .iter()
                .map(|(property, _)| Column { property: property.clone(), descending: false }),
        );
        columns.dedup();
        columns.extend(self.sorted.iter().cloned());
        Definition {
            kind: self.kind.into(),
            ancestor: self.shape.ancestor().is_some() && !self.sorted.is_empty(),
            columns,
        }
    }

    fn built_in(&self) -> Option<Choice> {
        let is_unfiltered = self.branch.equalities.is_empty() && self.shape.ancestor().is_none();
        match &self.sorted[..] {
            [] => {
                let (mut source, method) = self.by_key();
                source.is_exact = true;
                Some((self.following(source, usize::MAX), method))
            }
            _ if self.branch.key_operand(Operator::Equal).is_some() => Some(self.by_key()),
            [only] if is_unfiltered && only.property != KEY => {
                let (source, method) = self.by_property(only);
                Some((self.following(source, usize::MAX), method))
            }
            _ => None,
        }
    }

    /// The entities that pass the equalities and the conditions on the key, in key order.
    fn by_key(&self) -> Choice {
        let namespace = &self.shape.namespace;
        let equal = |(property, value): &(String, Bytes)| {
            [&rows::property_index(namespace, self.kind, property, false), &value[..]].concat()
        };
        let (prefixes, method) = match (&self.shape.kind, &self.branch.equalities[..]) {
            (None, _) => {
                (vec![rows::prefix(rows::ENTITIES, &[namespace])], "scan of the entities".into())
            }
            (Some(kind), []) => {
                (vec![rows::kind_index(namespace, kind)], "scan of the kind index".into())
            }
            (_, [only]) => (vec![equal(only)], format!("range scan of the index on {}", only.0)),
            (_, several) => (
                several.iter().map(equal).collect(),
                format!("zigzag merge of {} single-property indexes", several.len()),
            ),
        };
        (Source::new(prefixes, &self.branch.ranges(KEY, false), Vec::new()), method)
    }

    fn by_property(&self, column: &Column) -> Choice {
        let prefix = rows::property_index(
            &self.shape.namespace,
            self.kind,
            &column.property,
            column.descending,
        );
        let source = Source::new(
            vec![prefix],
            &self.branch.ranges(&column.property, column.descending),
            vec![column.clone()],
        );
        (source, format!("range scan of the index on {}", column.property))
    }

    /// Declares that `source` is in the query's order as far as this many of the free columns go.
    fn following(&self, mut source: Source, mut free_columns: usize) -> Source {
        let fixed = self.shape.columns.iter().map(|column| self.shape.fixed(self.branch, column));
        source.followed = Vec::from_iter(fixed.take_while(|fixed| {
            fixed.is_some() || free_columns.checked_sub(1).map(|left| free_columns = left).is_some()
        }));
        source
    }

    /// A merge of indexes that end in the sorted columns, and between them cover the rest.
    fn composite(&self, indexes: &[&Definition]) -> Option<Choice> {
        let (equalities, ancestor) = (&self.branch.equalities, self.shape.ancestor());
        let mut usable = Vec::from_iter(indexes.iter().copied().filter_map(|index| {
            let leading =
                index.columns.strip_suffix(&self.sorted[..]).filter(|_| index.kind == self.kind)?;
            let fits = leading
                .iter()
                .all(|column| equalities.iter().any(|(it, _)| *it == column.property));
            (fits && (ancestor.is_some() || !index.ancestor)).then_some((index, leading))
        }));
        usable.sort_by_key(|(index, leading)| {
            std::cmp::Reverse(leading.len() + usize::from(index.ancestor))
        });

        let (mut uncovered, mut needs_ancestor) = (Vec::from_iter(equalities), ancestor.is_some());
        let mut prefixes = Vec::new();
        while prefixes.is_empty() || needs_ancestor || !uncovered.is_empty() {
            let helps = |(index, leading): &&(&Definition, &[Column])| match uncovered.first() {
                Some((property, _)) => leading.iter().any(|column| column.property == *property),
                None => index.ancestor || !needs_ancestor,
            };
            let (index, leading) = usable.iter().find(helps)?;
            let mut prefix = index.prefix_in(&self.shape.namespace);
            prefix.extend(
                ancestor
                    .filter(|_| index.ancestor)
                    .into_iter()
                    .flat_map(|path| order::wrapped(path)),
            );
            needs_ancestor &= !index.ancestor;
            for column in *leading {
                let is_wanted = |it: &&(String, Bytes)| it.0 == column.property;
                let equality = uncovered.iter().position(is_wanted).map(|at| uncovered.remove(at));
                order::put_directed(
                    &mut prefix,
                    &equality.or_else(|| equalities.iter().find(is_wanted))?.1,
                    column.descending,
                );
            }
            prefixes.push(prefix);
        }
        let first = self.sorted.first()?;
        let ranges = if first.property == KEY {
            vec![KeyRange::default()]
        } else {
            self.branch.ranges(&first.property, first.descending)
        };
        let method = match prefixes.len() {
            1 => "range scan of a composite index".into(),
            count => format!("zigzag merge of {count} composite index ranges"),
        };
        Some((
            self.following(Source::new(prefixes, &ranges, self.sorted.clone()), usize::MAX),
            method,
        ))
    }

    /// The best that the built-in indexes can do: a narrow range if there is one, sorted in memory,
    /// and otherwise the first sorted column, filtered.
    async fn makeshift(&self, snapshot: &mut Snapshot<'_>) -> Result<Choice> {
        let bounded = self.branch.bounds.keys().filter(|property| *property != KEY);
        let mut narrow = Vec::from_iter(
            bounded.map(|it| self.by_property(&Column { property: it.clone(), descending: false })),
        );
        if !self.branch.equalities.is_empty() || self.branch.bounds.contains_key(KEY) {
            narrow.push(self.by_key());
        }
        let (mut fewest, mut best) = (FEW, None);
        for (source, method) in narrow {
            let (mut trial, mut count) = (source.clone(), 0);
            while count < fewest && trial.next(self.shape, snapshot).await?.is_some() {
                count += 1;
            }
            if count < fewest {
                (fewest, best) = (count, Some((source, method)));
            }
        }
        let (source, method) = match (best, &self.sorted[0]) {
            (Some(best), _) => best,
            (None, first) if first.property == KEY && first.descending => self.by_key(),
            (None, first) => {
                let (source, method) =
                    if first.property == KEY { self.by_key() } else { self.by_property(first) };
                (self.following(source, 1), method)
            }
        };
        Ok((source, format!("{method}, then filter and sort (no composite index)")))
    }
}
