//! Tables and their families, as the catalog stores them, and the requests that change them.

use bytes::Bytes;
use prost::{Enumeration, Message, Oneof};

use crate::admin::GcRule;
use crate::{ErrorKind, Id, Result};

/// The id of a table's first family. A tablet keeps its own markers below it.
pub const FIRST_FAMILY_ID: u32 = 1;

/// A table's schema.
#[derive(Clone, PartialEq, Message)]
pub struct Table {
    /// Tells this table from earlier and later ones of the same name.
    #[prost(message, required, tag = "1")]
    pub id: Id,
    /// The full resource name, `projects/P/instances/I/tables/T`.
    #[prost(string, tag = "2")]
    pub name: String,
    /// In order of id, which is their order within a row.
    #[prost(message, repeated, tag = "3")]
    pub families: Vec<Family>,
    /// The id that the next new family gets.
    #[prost(uint32, tag = "4")]
    pub next_family_id: u32,
    /// What timestamps must be a multiple of.
    #[prost(enumeration = "Granularity", tag = "5")]
    pub granularity: i32,
    /// Forbids deleting the table or a family.
    #[prost(bool, tag = "6")]
    pub deletion_protection: bool,
    /// Its timestamps are commit times: see [`crate::transactions`].
    #[prost(bool, tag = "7")]
    pub versioned: bool,
}

impl Table {
    /// The family called `name`, or NOT_FOUND.
    pub fn family(&self, name: &str) -> Result<&Family> {
        self.families.iter().find(|family| family.name == name).ok_or_else(|| {
            let (name, table) = (crate::names::quoted(name), &self.name);
            ErrorKind::NotFound
                .because(format!("Requested column family not found: {name} in {table}"))
        })
    }

    /// The family with this id, unless it has been dropped.
    pub fn family_by_id(&self, id: u32) -> Option<&Family> {
        let index = self.families.binary_search_by_key(&id, |family| family.id).ok()?;
        self.families.get(index)
    }
}

/// A column family.
#[derive(Clone, PartialEq, Message)]
pub struct Family {
    /// Stands for the family in stored keys. Never reused, so a family created again is empty.
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// The name that requests use.
    #[prost(string, tag = "2")]
    pub name: String,
    /// Which cells compaction discards. Without a rule, none.
    #[prost(message, optional, tag = "3")]
    pub gc_rule: Option<GcRule>,
    /// How the family folds inputs into its cells.
    #[prost(enumeration = "Aggregator", tag = "4")]
    pub aggregator: i32,
}

/// How a family folds 64-bit integers into a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Aggregator {
    /// An ordinary family, whose cells hold any bytes.
    None = 0,
    /// Keeps the sum, wrapping on overflow.
    Sum = 1,
    /// Keeps the least input.
    Min = 2,
    /// Keeps the greatest input.
    Max = 3,
}

/// The resolution of a table's timestamps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Granularity {
    /// Multiples of 1,000 microseconds.
    Millis = 0,
    /// Any microsecond.
    Micros = 1,
}

impl Granularity {
    /// The step between two valid timestamps, in microseconds.
    pub fn step(self) -> i64 {
        match self {
            Self::Millis => 1_000,
            Self::Micros => 1,
        }
    }
}

/// A request to the master, applied whole or not at all.
#[derive(Clone, PartialEq, Message)]
pub struct SchemaChange {
    /// The table's full resource name.
    #[prost(string, tag = "1")]
    pub table: String,
    /// What to do to it.
    #[prost(oneof = "Change", tags = "2, 3, 4, 5")]
    pub change: Option<Change>,
}

/// What a [`SchemaChange`] does.
#[derive(Clone, PartialEq, Oneof)]
pub enum Change {
    /// Creates the table.
    #[prost(message, tag = "2")]
    Create(NewTable),
    /// Deletes the table and its rows.
    #[prost(message, tag = "3")]
    Delete(()),
    /// Creates, updates and drops families.
    #[prost(message, tag = "4")]
    ModifyFamilies(FamilySteps),
    /// Turns deletion protection on or off.
    #[prost(bool, tag = "5")]
    Protect(bool),
}

/// A table to create.
#[derive(Clone, PartialEq, Message)]
pub struct NewTable {
    /// Its families. The master gives them their ids.
    #[prost(message, repeated, tag = "1")]
    pub families: Vec<Family>,
    /// The keys at which its first tablets meet, in any order.
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub splits: Vec<Bytes>,
    /// See [`Table::granularity`].
    #[prost(enumeration = "Granularity", tag = "3")]
    pub granularity: i32,
    /// See [`Table::deletion_protection`].
    #[prost(bool, tag = "4")]
    pub deletion_protection: bool,
    /// See [`Table::versioned`].
    #[prost(bool, tag = "5")]
    pub versioned: bool,
}

/// Changes to families.
#[derive(Clone, PartialEq, Message)]
pub struct FamilySteps {
    /// Applied in order.
    #[prost(message, repeated, tag = "1")]
    pub steps: Vec<FamilyStep>,
}

/// One change to one family.
#[derive(Clone, PartialEq, Message)]
pub struct FamilyStep {
    /// What to do.
    #[prost(enumeration = "FamilyAction", tag = "1")]
    pub action: i32,
    /// The family's name, and the settings that the action needs.
    #[prost(message, required, tag = "2")]
    pub family: Family,
}

/// What a [`FamilyStep`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum FamilyAction {
    /// Adds the family.
    Create = 0,
    /// Replaces its GC rule. An aggregator, if given, must be the one that it has.
    Update = 1,
    /// Removes the family and its cells.
    Drop = 2,
}
