//! The Rust client for Tabella.
//!
//! It needs the address of one node. From there it finds the tablets, talks straight to their
//! servers, and waits through splits, moves and failovers.
//!
//! ```
//! use futures::TryStreamExt;
//! use tabella_client::{Client, Filter, Mutation, Scan};
//!
//! # tabella::example(async |address| {
//! let client = Client::connect(address).await?; // such as "127.0.0.1:8086"
//! let pages = client.create_table("pages", ["contents", "anchor"]).await?;
//! for url in ["com.example/a", "com.example/b", "org.example/"] {
//!     pages.write(Mutation::new(url).set("contents", "html", "<p>Hello")).await?;
//! }
//!
//! let scan = Scan::prefix("com.example/").reversed().filter(Filter::latest(1));
//! let rows: Vec<_> = pages.scan(scan).try_collect().await?;
//! assert_eq!(rows.len(), 2);
//! assert_eq!(rows[0].key, "com.example/b");
//! assert_eq!(rows[0].value("contents", "html").unwrap(), "<p>Hello");
//! # Ok(()) });
//! ```

mod client;
mod error;
mod family;
mod filter;
mod mutation;
#[doc(hidden)]
pub mod routing;
mod row;
mod scan;
mod table;
mod writer;

pub use client::{Client, Options};
pub use error::{Error, ErrorKind, Result};
pub use family::Family;
pub use filter::Filter;
pub use mutation::Mutation;
pub use row::{Cell, Row};
pub use scan::{Rows, Scan};
pub use table::{Split, Table};
pub use writer::{WriteError, Writer};
