//! Index tables: which there are, which rows an entity has in them, and their upkeep.

mod backfill;
mod check;
mod definition;
mod entries;
mod states;

pub use backfill::reconcile;
pub use check::check_indexes;
pub use definition::parse_index_yaml;
pub(crate) use definition::{Column, Definition};
pub(crate) use entries::{Indexed, MAX_ENTRIES, entries, indexed_values, stored_entries};
pub(crate) use states::{Phase, States};

/// The name by which filters, orders and indexes refer to an entity's key.
pub(crate) const KEY: &str = "__key__";
