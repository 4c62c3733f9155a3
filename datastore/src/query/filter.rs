//! A filter as an OR of ANDs of simple conditions.

use std::collections::BTreeMap;

use bytes::Bytes;
use tabella_proto::datastore::filter::FilterType;
use tabella_proto::datastore::property_filter::Operator;
use tabella_proto::datastore::value::ValueType;
use tabella_proto::datastore::{Filter, PropertyFilter, Value, composite_filter};
use tabella_proto::names::quoted;
use tabella_proto::{Error, ErrorKind, KeyRange, Result, key_after};

use crate::index::KEY;
use crate::validate::{NESTING, Scope, check_name, require};
use crate::{order, rows};

const MAX_BRANCHES: usize = 30;
const MAX_NOT_IN_VALUES: usize = 10;
const MAX_FILTERS: usize = 100;

/// Conditions that must all hold. Operands are encoded values, or for the key, paths.
#[derive(Clone, Debug, Default)]
pub(super) struct Branch {
    /// Each may be met by another element of an array.
    pub equalities: Vec<(String, Bytes)>,
    /// One element must meet all that concern its property. Every condition on the key is here.
    pub bounds: BTreeMap<String, Vec<(Operator, Bytes)>>,
}

impl Branch {
    fn and(mut self, other: &Self) -> Self {
        self.equalities.extend(other.equalities.iter().cloned());
        self.equalities.sort();
        self.equalities.dedup();
        for (property, bounds) in &other.bounds {
            self.bounds.entry(property.clone()).or_default().extend(bounds.iter().cloned());
        }
        self
    }

    pub(super) fn key_operand(&self, wanted: Operator) -> Option<&Bytes> {
        self.bounds.get(KEY)?.iter().find(|(operator, _)| *operator == wanted).map(|(_, path)| path)
    }

    /// The encodings that pass a property's bounds, in an index of this direction.
    pub(super) fn ranges(&self, property: &str, descending: bool) -> Vec<KeyRange> {
        let mut ranges = vec![KeyRange::default()];
        for (operator, operand) in self.bounds.get(property).into_iter().flatten() {
            let at = Bytes::from(order::directed(operand, descending));
            // What begins with a path is a descendant, but what begins with a value has that value.
            let after = if property == KEY { key_after(&at) } else { KeyRange::prefix(&at).end };
            let (below, above) = (KeyRange::new("", at.clone()), KeyRange::new(after.clone(), ""));
            let passing = match (operator, descending) {
                (Operator::LessThan, false) | (Operator::GreaterThan, true) => vec![below],
                (Operator::GreaterThan, false) | (Operator::LessThan, true) => vec![above],
                (Operator::LessThanOrEqual, false) | (Operator::GreaterThanOrEqual, true) => {
                    vec![KeyRange::new("", after)]
                }
                (Operator::GreaterThanOrEqual, false) | (Operator::LessThanOrEqual, true) => {
                    vec![KeyRange::new(at, "")]
                }
                (Operator::Equal, _) => vec![KeyRange::new(at, after)],
                (Operator::HasAncestor, _) => vec![KeyRange::prefix(&at)],
                _ => vec![below, above],
            };
            ranges = ranges
                .iter()
                .flat_map(|range| passing.iter().filter_map(|it| range.intersection(it)))
                .collect();
        }
        ranges
    }

    pub(super) fn passes(&self, property: &str, encoded: &[u8]) -> bool {
        self.bounds.get(property).into_iter().flatten().all(|(operator, operand)| match operator {
            Operator::LessThan => encoded < operand,
            Operator::LessThanOrEqual => encoded <= operand,
            Operator::GreaterThan => encoded > operand,
            Operator::GreaterThanOrEqual => encoded >= operand,
            Operator::Equal => encoded == operand,
            Operator::HasAncestor => encoded.starts_with(operand),
            _ => encoded != operand,
        })
    }
}

/// The branches of a filter. Without one, there is a single branch with no condition.
pub(super) fn branches(
    filter: Option<&Filter>,
    scope: &Scope,
    namespace: &str,
) -> Result<Vec<Branch>> {
    let mut expander = Expander { scope, namespace, operators: Vec::new(), has_or: false };
    let branches =
        filter.map_or(Ok(vec![Branch::default()]), |filter| expander.expand(filter, 0))?;
    let count = |operator| expander.operators.iter().filter(|it| **it == operator).count();
    require(
        count(Operator::NotEqual) + count(Operator::NotIn) <= 1,
        || "A query may have only one != or NOT_IN filter",
    )?;
    require(
        count(Operator::NotIn) == 0 || (!expander.has_or && count(Operator::In) == 0),
        || "NOT_IN cannot be combined with OR or IN",
    )?;
    let ancestor = branches[0].key_operand(Operator::HasAncestor);
    require(
        branches.iter().all(|it| it.key_operand(Operator::HasAncestor) == ancestor),
        || "Every branch of an OR must have the same ancestor",
    )?;
    Ok(branches)
}

struct Expander<'a> {
    scope: &'a Scope,
    namespace: &'a str,
    operators: Vec<Operator>,
    has_or: bool,
}

impl Expander<'_> {
    fn expand(&mut self, filter: &Filter, depth: usize) -> Result<Vec<Branch>> {
        require(depth <= 2 * NESTING, || "The filter is nested too deeply")?;
        let composite = match &filter.filter_type {
            Some(FilterType::CompositeFilter(composite)) => composite,
            Some(FilterType::PropertyFilter(filter)) => return self.simple(filter),
            None => return Err(Error::invalid("A filter is empty, or of an unknown kind")),
        };
        let is_or = composite.op() == composite_filter::Operator::Or;
        require(
            is_or || composite.op() == composite_filter::Operator::And,
            || "A composite filter must be an AND or an OR",
        )?;
        require(
            !composite.filters.is_empty(),
            || "A composite filter must have at least one member",
        )?;
        self.has_or |= is_or;
        let mut branches = Vec::from_iter((!is_or).then(Branch::default));
        for member in &composite.filters {
            let mut more = self.expand(member, depth + 1)?;
            match is_or {
                true => branches.append(&mut more),
                false => {
                    branches = branches
                        .iter()
                        .flat_map(|a| more.iter().map(|b| a.clone().and(b)))
                        .collect()
                }
            }
            require(branches.len() <= MAX_BRANCHES, || {
                format!("A query is limited to {MAX_BRANCHES} disjunctions")
            })?;
        }
        Ok(branches)
    }

    fn simple(&mut self, filter: &PropertyFilter) -> Result<Vec<Branch>> {
        let (property, operator) =
            (filter.property.as_ref().map_or("", |it| &it.name), filter.op());
        let wrong = |problem: &str| {
            Error::invalid(format!("The filter on {}: {problem}", quoted(property)))
        };
        check_name("property name", property)?;
        self.operators.push(operator);
        require(self.operators.len() <= MAX_FILTERS, || {
            format!("A query is limited to {MAX_FILTERS} filters")
        })?;
        let value = filter.value.as_ref().ok_or_else(|| wrong("it has no value"))?;
        let (values, most) = match (operator, &value.value_type) {
            (Operator::Unspecified, _) => return Err(wrong("its operator is missing or unknown")),
            (Operator::HasAncestor, _) if property != KEY => {
                return Err(wrong("only __key__ has ancestors"));
            }
            (Operator::In, Some(ValueType::ArrayValue(array))) => (&array.values[..], MAX_BRANCHES),
            (Operator::NotIn, Some(ValueType::ArrayValue(array))) => {
                (&array.values[..], MAX_NOT_IN_VALUES)
            }
            (Operator::In | Operator::NotIn, _) => {
                return Err(wrong("IN and NOT_IN need an array"));
            }
            _ => (std::slice::from_ref(value), 1),
        };
        require((1..=most).contains(&values.len()), || {
            wrong(&format!("its array must have 1 to {most} values"))
        })?;
        let operands = values
            .iter()
            .map(|value| self.operand(property, value.clone()))
            .collect::<Result<Vec<_>>>();
        let operands =
            operands.map_err(|error| error.kind().because(wrong(&error.message)))?.into_iter();
        let bounded = |bounds| Branch {
            equalities: Vec::new(),
            bounds: [(property.to_owned(), bounds)].into(),
        };
        Ok(match operator {
            Operator::Equal | Operator::In if property == KEY => {
                operands.map(|it| bounded(vec![(Operator::Equal, it)])).collect()
            }
            Operator::Equal | Operator::In => operands
                .map(|it| Branch { equalities: vec![(property.into(), it)], ..Branch::default() })
                .collect(),
            _ => vec![bounded(operands.map(|it| (operator, it)).collect())],
        })
    }

    fn operand(&self, property: &str, mut value: Value) -> Result<Bytes> {
        match &mut value.value_type {
            Some(ValueType::KeyValue(key)) if property == KEY => {
                self.scope.own_key(key, false)?;
                require(
                    rows::namespace_of(key) == self.namespace,
                    || "the key is not in the query's namespace",
                )?;
                Ok(order::path(&key.path).into())
            }
            _ if property == KEY => Err(Error::invalid("its value must be a key")),
            Some(ValueType::EntityValue(_)) => Err(ErrorKind::Unimplemented
                .because("filter on an embedded entity's properties, as in a.b")),
            _ => {
                self.scope.value(&mut value, false, Default::default())?;
                order::value(&value)
                    .map(Bytes::from)
                    .ok_or_else(|| Error::invalid("an array needs IN or NOT_IN"))
            }
        }
    }
}
