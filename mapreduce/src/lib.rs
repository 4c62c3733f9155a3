//! MapReduce over Tabella's tables, on the cores of one machine.
//!
//! A [`Job`] maps an [`Input`] to keys and values, which an [`Aggregator`] combines. There is no
//! shuffle: each thread builds a B+-tree, and the trees are merged range by range, with no lock.
//!
//! ```
//! use tabella_client::{Client, Mutation, Row, Scan};
//! use tabella_mapreduce::{Fragments, Job, Max, Rows};
//!
//! # tabella::example(async |address| {
//! let client = Client::connect(address).await?;
//! let readings = client.create_table("readings", ["f"]).await?;
//! for (key, degrees) in [("oslo/1", "4"), ("oslo/2", "9"), ("rome/1", "21")] {
//!     readings.write(Mutation::new(key).set("f", "degrees", degrees)).await?;
//! }
//!
//! let input = Rows::new(&readings, Scan::all()).await?;
//! let warmest = Job::new(Max::new()).run(input, |row: &Row, out| {
//!     let degrees = row.value("f", "degrees").and_then(|it| str::from_utf8(it).ok()?.parse().ok());
//!     out.emit(&row.key[..4], degrees.unwrap_or(i64::MIN));
//! });
//! warmest.await?.store(&client, "warmest").await?;
//!
//! let stored = Fragments::<i64>::open(&client, "warmest").await?;
//! assert_eq!(stored.get(b"oslo").await?, Some(9));
//! # Ok(()) });
//! ```
//!
//! [`tree`] cuts trees into fragments, and computes over them in parallel.

mod aggregators;
mod error;
mod fragments;
mod input;
mod job;
mod output;
mod parallel;
mod publication;
pub mod tree;

pub use aggregators::{Aggregator, Max, Min, Sum, TopK, Value};
pub use error::{Error, Result};
pub use fragments::Fragments;
pub use input::{Entities, Files, Input, Rows};
pub use job::{Emitter, Job, Merged, Phases};
pub use output::Output;
