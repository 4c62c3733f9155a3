//! Conditions on properties.

use std::ops::{Bound, RangeBounds};

use tabella_proto::datastore::filter::FilterType;
use tabella_proto::datastore::property_filter::Operator;
use tabella_proto::datastore::{
    self as wire, CompositeFilter, PropertyFilter, PropertyReference, composite_filter,
};

use crate::Value;

/// Which entities a query finds. One that lacks the property, or has it unindexed, never matches.
/// The property `__key__` stands for the entity's key.
#[derive(Clone, Debug)]
#[must_use]
pub struct Filter(pub(crate) wire::Filter);

impl Filter {
    /// The property has this value.
    pub fn equal(property: &str, value: impl Into<Value>) -> Self {
        Self::of(property, Operator::Equal, value)
    }

    /// The property has another value.
    pub fn not_equal(property: &str, value: impl Into<Value>) -> Self {
        Self::of(property, Operator::NotEqual, value)
    }

    /// The property has a lower value.
    pub fn less(property: &str, value: impl Into<Value>) -> Self {
        Self::of(property, Operator::LessThan, value)
    }

    /// The property has a higher value.
    pub fn greater(property: &str, value: impl Into<Value>) -> Self {
        Self::of(property, Operator::GreaterThan, value)
    }

    /// The property has a value in a range, such as `25..=35` or `"m"..`.
    pub fn range<V: Clone + Into<Value>>(property: &str, values: impl RangeBounds<V>) -> Self {
        let bound = |bound: Bound<&V>, closed, open| match bound.cloned() {
            Bound::Included(value) => Some(Self::of(property, closed, value)),
            Bound::Excluded(value) => Some(Self::of(property, open, value)),
            Bound::Unbounded => None,
        };
        let start =
            bound(values.start_bound(), Operator::GreaterThanOrEqual, Operator::GreaterThan);
        let end = bound(values.end_bound(), Operator::LessThanOrEqual, Operator::LessThan);
        start
            .into_iter()
            .chain(end)
            .reduce(Self::and)
            .unwrap_or_else(|| Self::of(property, Operator::GreaterThanOrEqual, Value::Null))
    }

    /// The property has one of up to 30 values.
    pub fn one_of(property: &str, values: impl IntoIterator<Item: Into<Value>>) -> Self {
        Self::of(property, Operator::In, Vec::from_iter(values))
    }

    /// The property has a value that is none of up to 10.
    pub fn none_of(property: &str, values: impl IntoIterator<Item: Into<Value>>) -> Self {
        Self::of(property, Operator::NotIn, Vec::from_iter(values))
    }

    /// Both hold.
    pub fn and(self, other: Self) -> Self {
        self.join(composite_filter::Operator::And, other)
    }

    /// Either holds.
    pub fn or(self, other: Self) -> Self {
        self.join(composite_filter::Operator::Or, other)
    }

    pub(crate) fn new(property: &str, operator: Operator, value: wire::Value) -> Self {
        let filter = PropertyFilter {
            property: Some(PropertyReference { name: property.into() }),
            op: operator.into(),
            value: Some(value),
        };
        Self(wire::Filter { filter_type: Some(FilterType::PropertyFilter(filter)) })
    }

    pub(super) fn of(property: &str, operator: Operator, value: impl Into<Value>) -> Self {
        Self::new(property, operator, value.into().into_wire())
    }

    fn join(self, operator: composite_filter::Operator, other: Self) -> Self {
        let mut filters = match self.0.filter_type {
            Some(FilterType::CompositeFilter(same)) if same.op() == operator => same.filters,
            filter_type => vec![wire::Filter { filter_type }],
        };
        filters.push(other.0);
        Self(wire::Filter {
            filter_type: Some(FilterType::CompositeFilter(CompositeFilter {
                op: operator.into(),
                filters,
            })),
        })
    }
}
