//! Changes to one row.

use bytes::Bytes;
use tabella_proto::data::mutation::{
    AddToCell, DeleteFromColumn, DeleteFromFamily, DeleteFromRow, Mutation as Wire, SetCell,
};
use tabella_proto::data::value::Kind;
use tabella_proto::data::{Idempotency, RowMutation, SERVER_TIME, Value};

/// Changes to one row, which are applied in order, and all or not at all.
#[derive(Clone, Debug)]
#[must_use]
pub struct Mutation(pub(crate) RowMutation);

impl Mutation {
    /// No change yet to the row with this key.
    pub fn new(key: impl Into<Bytes>) -> Self {
        Self(RowMutation { row_key: key.into(), ..RowMutation::default() })
    }

    /// Adds a cell with the server's time as its timestamp.
    pub fn set(self, family: &str, qualifier: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        self.set_at(family, qualifier, SERVER_TIME, value)
    }

    /// Adds or replaces the cell with this timestamp, in microseconds and a multiple of 1,000.
    pub fn set_at(
        self,
        family: &str,
        qualifier: impl Into<Bytes>,
        timestamp: i64,
        value: impl Into<Bytes>,
    ) -> Self {
        self.and(Wire::SetCell(SetCell {
            family_name: family.into(),
            column_qualifier: qualifier.into(),
            timestamp_micros: timestamp,
            value: value.into(),
        }))
    }

    /// Folds `input` into the cell with this timestamp, in a sum, min or max family.
    pub fn add(
        self,
        family: &str,
        qualifier: impl Into<Bytes>,
        timestamp: i64,
        input: i64,
    ) -> Self {
        let value = |kind| Some(Value { r#type: None, kind: Some(kind) });
        self.and(Wire::AddToCell(AddToCell {
            family_name: family.into(),
            column_qualifier: value(Kind::RawValue(qualifier.into())),
            timestamp: value(Kind::RawTimestampMicros(timestamp)),
            input: value(Kind::IntValue(input)),
        }))
    }

    /// Deletes every cell of a column.
    pub fn delete_column(self, family: &str, qualifier: impl Into<Bytes>) -> Self {
        let (family_name, column_qualifier) = (family.into(), qualifier.into());
        self.and(Wire::DeleteFromColumn(DeleteFromColumn {
            family_name,
            column_qualifier,
            time_range: None,
        }))
    }

    /// Deletes every cell of a family.
    pub fn delete_family(self, family: &str) -> Self {
        self.and(Wire::DeleteFromFamily(DeleteFromFamily { family_name: family.into() }))
    }

    /// Deletes every cell of the row.
    pub fn delete_row(self) -> Self {
        self.and(Wire::DeleteFromRow(DeleteFromRow {}))
    }

    /// Gives the mutation a token, by which the server tells a repeat within 15 minutes. The
    /// client then sends it again if its server fails, instead of reporting an unknown outcome.
    /// The price is a read of the row.
    pub fn idempotent(mut self) -> Self {
        let token = Bytes::copy_from_slice(&fastrand::u128(..).to_le_bytes());
        let start_time = Some(std::time::SystemTime::now().into());
        self.0.idempotency = Some(Idempotency { token, start_time });
        self
    }

    fn and(mut self, step: Wire) -> Self {
        self.0.mutations.push(step.into());
        self
    }
}
