//! Count, sum and average.

use std::collections::BTreeMap;

use tabella_proto::datastore::Value;
use tabella_proto::datastore::aggregation_query::{Aggregation, aggregation::Operator};
use tabella_proto::datastore::value::ValueType;
use tabella_proto::names::quoted;
use tabella_proto::{Error, Result};

use super::{Hit, Shape};
use crate::engine::plain;
use crate::order;
use crate::validate::{check_writable_name, require};

const MAX_AGGREGATIONS: usize = 5;

enum Function {
    Count { up_to: i64 },
    Sum(String),
    Average(String),
}

#[derive(Default)]
struct Total {
    inputs: i64,
    integers: i128,
    doubles: Option<f64>,
}

/// The aggregations of one query, by alias.
pub(crate) struct Aggregates(BTreeMap<String, (Function, Total)>);

impl Aggregates {
    pub(crate) fn new(aggregations: &[Aggregation]) -> Result<Self> {
        require((1..=MAX_AGGREGATIONS).contains(&aggregations.len()), || {
            format!("A query must have 1 to {MAX_AGGREGATIONS} aggregations")
        })?;
        let (mut all, mut unnamed) = (BTreeMap::new(), 0);
        for Aggregation { alias, operator } in aggregations {
            let name = |property: &Option<tabella_proto::datastore::PropertyReference>| {
                let name = property.clone().unwrap_or_default().name;
                check_writable_name("aggregated property", &name).map(|()| name)
            };
            let function = match operator
                .as_ref()
                .ok_or_else(|| Error::invalid("An aggregation is empty, or of an unknown kind"))?
            {
                Operator::Count(count) if count.up_to.is_some_and(i64::is_negative) => {
                    return Err(Error::invalid("up_to must not be negative"));
                }
                Operator::Count(count) => {
                    Function::Count { up_to: count.up_to.unwrap_or(i64::MAX) }
                }
                Operator::Sum(sum) => Function::Sum(name(&sum.property)?),
                Operator::Avg(average) => Function::Average(name(&average.property)?),
            };
            unnamed += usize::from(alias.is_empty());
            let alias =
                if alias.is_empty() { format!("property_{unnamed}") } else { alias.clone() };
            check_writable_name("alias", &alias)?;
            require(all.insert(alias.clone(), (function, Total::default())).is_none(), || {
                format!("The alias {} is used twice", quoted(&alias))
            })?;
        }
        Ok(Self(all))
    }

    pub(crate) fn properties(&self) -> Vec<String> {
        let property = |(function, _): &(Function, Total)| match function {
            Function::Sum(property) | Function::Average(property) => Some(property.clone()),
            Function::Count { .. } => None,
        };
        self.0.values().filter_map(property).collect()
    }

    /// Whether another result could change anything.
    pub(crate) fn want_more(&self) -> bool {
        self.0.values().any(|(function, total)| !matches!(function, Function::Count { up_to } if total.inputs >= *up_to))
    }

    pub(crate) fn add(&mut self, shape: &Shape, hit: &Hit) {
        for (function, total) in self.0.values_mut() {
            let value = match function {
                Function::Count { .. } => Some(&ValueType::IntegerValue(0)),
                Function::Sum(property) | Function::Average(property) => shape
                    .projected
                    .iter()
                    .zip(&hit.values)
                    .find(|(it, _)| *it == property)
                    .and_then(|(_, value)| value.value_type.as_ref()),
            };
            match value {
                Some(ValueType::IntegerValue(integer)) => total.integers += i128::from(*integer),
                Some(ValueType::TimestampValue(time)) => {
                    total.integers += i128::from(order::micros(*time))
                }
                Some(ValueType::DoubleValue(double)) => *total.doubles.get_or_insert(0.0) += double,
                _ => continue,
            }
            total.inputs += 1;
        }
    }

    pub(crate) fn finish(self) -> BTreeMap<String, Value> {
        let result = |function, Total { inputs, integers, doubles }| {
            let sum = integers as f64 + doubles.unwrap_or(0.0);
            match function {
                Function::Count { up_to } => ValueType::IntegerValue(inputs.min(up_to)),
                Function::Sum(_) => i64::try_from(integers)
                    .ok()
                    .filter(|_| doubles.is_none())
                    .map_or(ValueType::DoubleValue(sum), ValueType::IntegerValue),
                Function::Average(_) if inputs == 0 => ValueType::NullValue(0),
                Function::Average(_) => ValueType::DoubleValue(sum / inputs as f64),
            }
        };
        self.0
            .into_iter()
            .map(|(alias, (function, total))| (alias, plain(result(function, total))))
            .collect()
    }
}
