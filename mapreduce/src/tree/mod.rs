//! Trees cut by m-bridge, after Kawamura and Matsuzaki, and computations over their fragments.
//!
//! Nothing here recurses, so a tree may be as deep or as wide as it is large.
//!
//! ```
//! use tabella_mapreduce::tree::{Form, Height, StoredTree, Tree};
//!
//! # tabella::example(async |address| {
//! # let client = tabella_client::Client::connect(address).await?;
//! let tree = Tree::from_text("a b d f -1 g -1 h -1 -1 -1 c e i -1 -1 -1 -1".as_bytes())?;
//! let cut = tree.store(&client, "example", 3, Form::Rose).await?;
//! assert_eq!(cut.fragments, 6);
//! assert_eq!(StoredTree::open(&client, "example").await?.reduce(Height).await?, 4);
//! # Ok(()) });
//! ```

mod cut;
mod fragment;
mod generate;
mod library;
mod parse;
mod reduction;
mod show;
mod stored;
#[cfg(test)]
mod tests;

pub use cut::{Cut, Form};
pub use generate::{Shape, generate};
pub use library::{Count, Height, Size, Sum};
pub use parse::Tree;
pub use reduction::Reduction;
pub use stored::StoredTree;
#[doc(hidden)]
pub use {reduction::Reducer, show::Printer};
