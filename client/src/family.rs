//! The settings of a new column family.

use std::time::Duration;

use tabella_proto::admin::GcRule;
use tabella_proto::admin::gc_rule::{Rule, Union};
use tabella_proto::schema::{self, Aggregator};

/// A column family. A plain name makes one that keeps every version of every cell.
#[derive(Clone, Debug)]
#[must_use]
pub struct Family(pub(crate) schema::Family);

impl<S: AsRef<str>> From<S> for Family {
    fn from(name: S) -> Self {
        Self::new(name.as_ref())
    }
}

impl Family {
    /// A family whose cells hold any bytes.
    pub fn new(name: &str) -> Self {
        Self::aggregating(name, Aggregator::None)
    }

    /// A family whose cells each hold the sum of what [`crate::Mutation::add`] gives them.
    pub fn sum(name: &str) -> Self {
        Self::aggregating(name, Aggregator::Sum)
    }

    /// A family whose cells each hold the least of their inputs.
    pub fn min(name: &str) -> Self {
        Self::aggregating(name, Aggregator::Min)
    }

    /// A family whose cells each hold the greatest of their inputs.
    pub fn max(name: &str) -> Self {
        Self::aggregating(name, Aggregator::Max)
    }

    /// Lets compaction discard all but a column's newest `versions`. Until then reads show them.
    pub fn max_versions(self, versions: u32) -> Self {
        self.or_collect(Rule::MaxNumVersions(versions.try_into().unwrap_or(i32::MAX)))
    }

    /// Lets compaction discard cells with an older timestamp. Until then reads show them.
    pub fn max_age(self, age: Duration) -> Self {
        self.or_collect(Rule::MaxAge(
            age.min(Duration::from_secs(1 << 40)).try_into().unwrap_or_default(),
        ))
    }

    fn aggregating(name: &str, aggregator: Aggregator) -> Self {
        Self(schema::Family {
            name: name.into(),
            aggregator: aggregator.into(),
            ..Default::default()
        })
    }

    fn or_collect(mut self, rule: Rule) -> Self {
        let rule = GcRule { rule: Some(rule) };
        self.0.gc_rule = Some(match self.0.gc_rule.take() {
            Some(earlier) => {
                GcRule { rule: Some(Rule::Union(Union { rules: vec![earlier, rule] })) }
            }
            None => rule,
        });
        self
    }
}
