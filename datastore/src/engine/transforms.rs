//! Changes that the server computes: times, arithmetic, and additions to and removals from arrays.

use std::cmp::Ordering;

use tabella_proto::datastore::property_transform::{ServerValue, TransformType};
use tabella_proto::datastore::value::ValueType::{
    self, ArrayValue, DoubleValue, EntityValue, IntegerValue,
};
use tabella_proto::datastore::{self as wire, Entity, PropertyTransform, Value};
use tabella_proto::names::quoted;
use tabella_proto::{Error, Result};

use super::masks::Path;
use crate::order;
use crate::validate::{Scope, require};

/// Appending and removing compare every pair of elements.
const MAX_COMPARISONS: usize = 20_000_000;

pub(super) struct Transform {
    path: Path,
    operation: TransformType,
}

impl Transform {
    pub(super) fn parse(transform: PropertyTransform, scope: &Scope) -> Result<Self> {
        let wrong = |problem: &str| {
            Error::invalid(format!("The transform of {}: {problem}", quoted(&transform.property)))
        };
        let mut operation =
            transform.transform_type.ok_or_else(|| wrong("it is empty, or of an unknown kind"))?;
        match &mut operation {
            TransformType::SetToServerValue(it) => {
                require(*it == ServerValue::RequestTime as i32, || wrong("unknown server value"))?
            }
            TransformType::Increment(it)
            | TransformType::Maximum(it)
            | TransformType::Minimum(it) => {
                require(number(it).is_some(), || {
                    wrong("its operand must be an integer or a double")
                })?;
            }
            TransformType::AppendMissingElements(array)
            | TransformType::RemoveAllFromArray(array) => {
                array.values.iter_mut().try_for_each(|element| {
                    scope.value(element, false, Default::default()).map(drop)
                })?;
            }
        }
        Ok(Self { path: Path::parse(&transform.property)?, operation })
    }

    /// Returns the transform's result.
    pub(super) fn apply(&self, entity: &mut Entity, now: i64) -> Result<Value> {
        let old = self.path.get(entity);
        let old_number = old.filter(|old| number(old).is_some());
        let extreme = |operand: &Value, wanted| match old_number {
            Some(old)
                if is_nan(old) || !(is_nan(operand) || compare(operand, old) == Some(wanted)) =>
            {
                old.clone()
            }
            _ => operand.clone(),
        };
        let elements = |given: &wire::ArrayValue| {
            let old = match old.and_then(|old| old.value_type.as_ref()) {
                Some(ArrayValue(array)) => array.values.clone(),
                _ => Vec::new(),
            };
            require(
                (old.len() + given.values.len()) * given.values.len() <= MAX_COMPARISONS,
                || "The arrays are too long for a transform",
            )
            .map(|()| old)
        };
        let mut new = match &self.operation {
            TransformType::SetToServerValue(_) => {
                plain(ValueType::TimestampValue(order::timestamp(now - now % 1_000)))
            }
            TransformType::Increment(operand) => {
                old_number.map_or(operand.clone(), |old| sum(old, operand))
            }
            TransformType::Maximum(operand) => extreme(operand, Ordering::Greater),
            TransformType::Minimum(operand) => extreme(operand, Ordering::Less),
            TransformType::AppendMissingElements(given) => {
                let mut values = elements(given)?;
                for element in &given.values {
                    if !values.iter().any(|it| is_same(it, element)) {
                        values.push(element.clone());
                    }
                }
                plain(ArrayValue(wire::ArrayValue { values }))
            }
            TransformType::RemoveAllFromArray(given) => {
                let mut values = elements(given)?;
                values.retain(|it| !given.values.iter().any(|element| is_same(it, element)));
                plain(ArrayValue(wire::ArrayValue { values }))
            }
        };
        let is_array = matches!(new.value_type, Some(ArrayValue(_)));
        new.exclude_from_indexes |= !is_array && old.is_some_and(|old| old.exclude_from_indexes);
        let result =
            plain(new.value_type.clone().filter(|_| !is_array).unwrap_or(ValueType::NullValue(0)));
        self.path.set(entity, Some(new), &Entity::default());
        Ok(result)
    }
}

pub(crate) fn plain(value: ValueType) -> Value {
    Value { value_type: Some(value), ..Value::default() }
}

fn number(value: &Value) -> Option<f64> {
    match value.value_type {
        Some(IntegerValue(integer)) => Some(integer as f64),
        Some(DoubleValue(double)) => Some(double),
        _ => None,
    }
}

fn is_nan(value: &Value) -> bool {
    number(value).is_some_and(f64::is_nan)
}

fn sum(a: &Value, b: &Value) -> Value {
    plain(match (&a.value_type, &b.value_type) {
        (Some(IntegerValue(a)), Some(IntegerValue(b))) => IntegerValue(a.saturating_add(*b)),
        _ => DoubleValue([a, b].into_iter().filter_map(number).sum()),
    })
}

/// Compares two numbers exactly, though a double cannot hold every integer.
fn compare(a: &Value, b: &Value) -> Option<Ordering> {
    let whole = |value: &Value| match value.value_type {
        Some(IntegerValue(integer)) => Some(i128::from(integer)),
        _ => number(value).map(|double| double as i128),
    };
    Some(number(a)?.partial_cmp(&number(b)?)?.then(whole(a).cmp(&whole(b))))
}

/// Unlike in a query, 3 and 3.0 are the same.
fn is_same(a: &Value, b: &Value) -> bool {
    match (&a.value_type, &b.value_type) {
        (Some(ArrayValue(a)), Some(ArrayValue(b))) => {
            a.values.len() == b.values.len()
                && a.values.iter().zip(&b.values).all(|(a, b)| is_same(a, b))
        }
        (Some(EntityValue(a)), Some(EntityValue(b))) => {
            a.key == b.key
                && a.properties.keys().eq(b.properties.keys())
                && a.properties.values().zip(b.properties.values()).all(|(a, b)| is_same(a, b))
        }
        _ => {
            compare(a, b) == Some(Ordering::Equal)
                || (is_nan(a) && is_nan(b))
                || a.value_type == b.value_type
        }
    }
}
