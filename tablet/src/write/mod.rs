//! Turns write requests into batches of entries, or refuses them before anything has changed.
//!
//! Most writes are blind: their entries do not depend on what is stored. The others go through a
//! [`RowDraft`], for which the caller keeps other writers off the row.

mod draft;
mod step;

pub use draft::RowDraft;
pub use step::WriteRules;
