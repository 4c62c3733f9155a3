//! What a job reads, cut into splits that threads take one after another.

mod files;
mod tables;

pub use files::Files;
pub use tables::{Entities, Rows};

use crate::Result;

/// Records, in splits that can be read at the same time.
pub trait Input: Send + Sync + 'static {
    /// What the map function gets.
    type Record: ?Sized;

    /// How many splits there are.
    fn splits(&self) -> usize;

    /// Shows `visit` every record of one split, until it fails. This may block.
    fn read(&self, split: usize, visit: impl FnMut(&Self::Record) -> Result<()>) -> Result<()>;
}
