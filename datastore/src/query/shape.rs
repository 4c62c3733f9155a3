//! What a query asks for, checked and with its order spelled out.

use std::collections::BTreeSet;

use bytes::Bytes;
use tabella_proto::datastore::property_filter::Operator;
use tabella_proto::datastore::property_order::Direction;
use tabella_proto::datastore::{Entity, PropertyReference, Query, Value};
use tabella_proto::names::quoted;
use tabella_proto::{Error, ErrorKind, Result};

use super::filter::{Branch, branches};
use super::position::{Coordinate, Position};
use crate::index::{Column, Indexed, KEY, MAX_ENTRIES, indexed_values};
use crate::order;
use crate::validate::{Scope, check_name, is_reserved, require};

const MAX_INEQUALITIES: usize = 10;
const MAX_COLUMNS: usize = 100;

pub(crate) struct Shape {
    pub namespace: String,
    pub kind: Option<String>,
    pub(super) branches: Vec<Branch>,
    /// The whole order, implied columns too. The key is always one of them.
    pub columns: Vec<Column>,
    /// The properties of which every element of an array makes a result of its own.
    pub projected: Vec<String>,
    pub is_keys_only: bool,
    /// Of the results that agree in this many columns, only the first counts.
    pub(super) distinct_columns: usize,
    /// Tells the query from others, apart from its directions.
    pub(super) fingerprint: u64,
}

fn name(property: Option<&PropertyReference>) -> Result<String> {
    let name = property.map_or("", |it| &it.name);
    check_name("property name", name).map(|()| name.to_owned())
}

impl Shape {
    /// `aggregated` are the properties that an aggregation over the query needs, if there is one.
    pub(crate) fn new(
        query: &Query,
        scope: &Scope,
        namespace: &str,
        aggregated: Option<Vec<String>>,
    ) -> Result<Self> {
        if query.find_nearest.is_some() {
            return Err(ErrorKind::Unimplemented.because("Tabella does not support find_nearest"));
        }
        require(query.kind.len() <= 1, || "A query may name only one kind")?;
        require(
            query.offset >= 0 && query.limit.unwrap_or(0) >= 0,
            || "A limit or an offset must not be negative",
        )?;
        require(
            query.order.len() + query.projection.len() + query.distinct_on.len() <= MAX_COLUMNS,
            || format!("A query is limited to {MAX_COLUMNS} orders and projected properties"),
        )?;
        let kind = query
            .kind
            .first()
            .map(|kind| check_name("kind", &kind.name).map(|()| kind.name.clone()))
            .transpose()?;
        let branches = branches(query.filter.as_ref(), scope, namespace)?;

        let mut projected = query
            .projection
            .iter()
            .map(|it| name(it.property.as_ref()))
            .collect::<Result<Vec<_>>>()?;
        let is_keys_only = projected == [KEY] || aggregated.is_some();
        for (index, property) in projected.iter().enumerate() {
            require(!projected[..index].contains(property), || {
                format!("{} is projected twice", quoted(property))
            })?;
            let is_fixed =
                branches.len() == 1 && branches[0].equalities.iter().any(|(it, _)| it == property);
            require(!is_fixed, || {
                format!("{} cannot be projected, since it has an equality filter", quoted(property))
            })?;
        }
        projected.retain(|property| property != KEY);
        let distinct =
            query.distinct_on.iter().map(|it| name(Some(it))).collect::<Result<BTreeSet<_>>>()?;
        let unequal = BTreeSet::from_iter(
            branches.iter().flat_map(|it| it.bounds.keys()).filter(|it| *it != KEY).cloned(),
        );
        require(unequal.len() <= MAX_INEQUALITIES, || {
            format!("A query is limited to inequalities on {MAX_INEQUALITIES} properties")
        })?;
        if let Some(aggregated) = aggregated {
            projected.extend(aggregated.into_iter().chain(unequal.iter().cloned()));
        }

        let mut columns: Vec<Column> = Vec::new();
        let mut add = |property: String, descending| {
            if columns.iter().all(|column| column.property != property) {
                columns.push(Column { property, descending });
            }
        };
        // An order on a property that is the same in every result says nothing.
        let fixed = |branch: &Branch, property: &str| {
            Vec::from_iter(
                branch
                    .equalities
                    .iter()
                    .filter(|(it, _)| it == property && !unequal.contains(it))
                    .map(|it| it.1.clone()),
            )
        };
        for order in &query.order {
            let direction = Direction::try_from(order.direction).map_err(Error::invalid)?;
            let (property, descending) =
                (name(order.property.as_ref())?, direction == Direction::Descending);
            let values = fixed(&branches[0], &property);
            if values.is_empty()
                || distinct.contains(&property)
                || branches.iter().any(|branch| fixed(branch, &property) != values)
            {
                add(property.clone(), descending);
            }
            if property == KEY {
                break;
            }
        }
        let implied =
            distinct.iter().chain(&unequal).chain(&projected).cloned().chain([KEY.into()]);
        implied.for_each(|property| add(property, false));
        require(
            columns[..distinct.len()].iter().all(|column| distinct.contains(&column.property)),
            || "The distinct_on properties must come first in the order",
        )?;

        if kind.as_deref().is_none_or(is_reserved) {
            let is_by_key = matches!(&columns[..], [only] if !only.descending)
                && branches.iter().all(|it| it.equalities.is_empty());
            require(
                is_by_key,
                || "A query with no kind, or of metadata, can only filter by key and go in ascending key order",
            )?;
        }
        let mut identity = Vec::new();
        for branch in &branches {
            identity.extend([branch.equalities.len(), branch.bounds.len()].map(|it| it as u8));
        }
        let conditions = branches.iter().flat_map(|branch| {
            let bounds = branch.bounds.iter().flat_map(|(name, it)| {
                it.iter().map(move |(operator, operand)| (name, *operator, operand))
            });
            branch
                .equalities
                .iter()
                .map(|(name, operand)| (name, Operator::Equal, operand))
                .chain(bounds)
        });
        for (property, operator, operand) in conditions {
            [property.as_bytes(), &[operator as u8], operand]
                .iter()
                .for_each(|part| order::put_string(&mut identity, part));
        }
        let names = [namespace, kind.as_deref().unwrap_or_default()]
            .into_iter()
            .chain(columns.iter().map(|it| &it.property[..]));
        names.for_each(|name| order::put_string(&mut identity, name));
        let fingerprint = xxhash_rust::xxh3::xxh3_64(&identity);
        Ok(Self {
            namespace: namespace.into(),
            kind,
            branches,
            columns,
            projected,
            is_keys_only,
            distinct_columns: distinct.len(),
            fingerprint,
        })
    }

    pub(super) fn ancestor(&self) -> Option<&Bytes> {
        self.branches[0].key_operand(Operator::HasAncestor)
    }

    /// The value that a column has for all of a branch's results, if its equalities settle that.
    pub(super) fn fixed(&self, branch: &Branch, column: &Column) -> Option<Coordinate> {
        let is_free = branch.bounds.contains_key(&column.property)
            || self.projected.contains(&column.property);
        let values = branch
            .equalities
            .iter()
            .filter(|(property, _)| *property == column.property && !is_free);
        values.map(|(_, value)| Coordinate::new(value.clone(), column.descending)).min()
    }

    /// The results that an entity gives, each with the values of `projected`. An entity counts once,
    /// or once for each combination of projected values, at the first position that it has.
    pub(super) fn results<'e>(
        &self,
        entity: &'e Entity,
        path: &Bytes,
    ) -> Result<Vec<(Position, Vec<&'e Value>)>> {
        let needs_values =
            self.columns.len() > 1 || self.branches.iter().any(|it| !it.equalities.is_empty());
        let indexed = if needs_values { indexed_values(entity)? } else { Vec::new() };
        let values_of = |property: &str| {
            let first = indexed.partition_point(|it| &*it.property < property);
            &indexed[first..first + indexed[first..].partition_point(|it| it.property == property)]
        };
        let mut results: Vec<(Position, Vec<Option<&Indexed<'e>>>)> = Vec::new();
        for branch in &self.branches {
            let is_equal = |(property, value): &(String, Bytes)| {
                values_of(property).iter().any(|it| it.encoded == *value)
            };
            if !branch.passes(KEY, path) || !branch.equalities.iter().all(is_equal) {
                continue;
            }
            let mut partial = vec![(Position::new(), vec![None; self.projected.len()])];
            for column in &self.columns {
                let settled = if column.property == KEY {
                    Some(Coordinate::new(path.clone(), column.descending))
                } else {
                    self.fixed(branch, column)
                };
                let mut passing = values_of(&column.property)
                    .iter()
                    .filter(|it| branch.passes(&column.property, &it.encoded));
                let coordinate =
                    |it: &Indexed<'_>| Coordinate::new(it.encoded.clone(), column.descending);
                if self.projected.contains(&column.property) {
                    let equal = branch.equalities.iter().filter(|(it, _)| {
                        *it == column.property && !branch.bounds.contains_key(it)
                    });
                    let equal = Vec::from_iter(equal.map(|(_, value)| &value[..]));
                    let passing = Vec::from_iter(
                        passing.filter(|it| equal.is_empty() || equal.contains(&&it.encoded[..])),
                    );
                    require(partial.len() * passing.len() <= MAX_ENTRIES, || {
                        format!("An entity gives over {MAX_ENTRIES} projected results")
                    })?;
                    let combinations = partial.iter().flat_map(|result| {
                        passing.iter().map(move |value| (result.clone(), *value))
                    });
                    partial =
                        Vec::from_iter(combinations.map(|((mut position, mut chosen), value)| {
                            position.push(coordinate(value));
                            let slots = chosen
                                .iter_mut()
                                .zip(&self.projected)
                                .filter(|(_, it)| **it == column.property);
                            slots.for_each(|(slot, _)| *slot = Some(value));
                            (position, chosen)
                        }));
                } else if let Some(first) = settled.or_else(|| {
                    if column.descending { passing.next_back() } else { passing.next() }
                        .map(coordinate)
                }) {
                    partial.iter_mut().for_each(|(position, _)| position.push(first.clone()));
                } else {
                    partial.clear();
                }
            }
            results.append(&mut partial);
        }
        if self.branches.len() > 1 {
            results.sort_by(|a, b| a.0.cmp(&b.0));
            let mut seen = BTreeSet::new();
            results.retain(|(_, chosen)| {
                seen.insert(Vec::from_iter(chosen.iter().flatten().map(|it| &it.encoded)))
            });
        }
        Ok(results
            .into_iter()
            .map(|(position, chosen)| {
                (position, chosen.into_iter().flatten().map(|it| it.value).collect())
            })
            .collect())
    }
}
