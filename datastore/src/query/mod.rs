//! Queries.
//!
//! A query's [`Shape`] says what its results are: each matching entity has a position in the
//! query's order. Its [`Plan`] only says where to look, with one source of candidates for each
//! branch of the filter. [`Results`] judges every candidate by the shape, and hands a result out
//! once no source can bring an earlier one. So a perfect index, a partial one and none at all give
//! the same answer through the same code, and differ only in how soon they give it.

mod aggregate;
mod filter;
mod metadata;
mod plan;
mod position;
mod results;
mod shape;
mod source;

pub(crate) use aggregate::Aggregates;
pub(crate) use plan::Plan;
pub(crate) use position::Gap;
pub(crate) use results::{Hit, Results};
pub(crate) use shape::Shape;
