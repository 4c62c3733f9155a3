//! The composite indexes that one database has, which it records in a row of its own.
//!
//! Every commit reads that row and every query sees it at its snapshot. So a commit built from a
//! stale set fails its validation, and an index serves no snapshot from before it was whole.

use prost::{Enumeration, Message};
use tabella_client::routing::{Snapshot, TableRoute};
use tabella_proto::Result;
use tabella_proto::transactions::Version;

use super::Definition;
use super::definition::Definitions;
use crate::rows::{self, INDEX_STATES};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(crate) enum Phase {
    /// Commits maintain it, but older entities may be missing from it.
    Building = 0,
    Serving = 1,
    /// Nothing uses it, and its rows are being deleted.
    Dropping = 2,
    /// An entity would have too many rows in it. Nothing uses it.
    Failed = 3,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct State {
    #[prost(message, required, tag = "1")]
    pub definition: Definition,
    #[prost(enumeration = "Phase", tag = "2")]
    pub phase: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct States {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<State>,
}

pub(super) async fn wanted(table: &TableRoute) -> Result<Vec<Definition>> {
    let encoded = table.router.directory().indexes().await?;
    Ok(Definitions::decode(encoded).map_err(|_| rows::damaged(b"catalog/indexes"))?.all)
}

impl States {
    /// The states, and whether they are stored. A database without them is empty, so every index
    /// that it should have is whole already. Its first commit stores that.
    pub(crate) async fn read(snapshot: &mut Snapshot<'_>) -> Result<(Self, bool)> {
        if let Some(row) = snapshot.get([INDEX_STATES]).await?.first() {
            return Ok((rows::decode(row)?, true));
        }
        let serving = |definition| State { definition, phase: Phase::Serving.into() };
        Ok((Self { all: wanted(snapshot.table).await?.into_iter().map(serving).collect() }, false))
    }

    pub(crate) fn write(&self) -> Version {
        Version { key: INDEX_STATES.into(), value: rows::encode(self), time: 0 }
    }

    pub(crate) fn in_phases(&self, phases: &[Phase]) -> Vec<&Definition> {
        self.all
            .iter()
            .filter(|state| phases.contains(&state.phase()))
            .map(|state| &state.definition)
            .collect()
    }

    /// Those that commits keep up to date.
    pub(crate) fn maintained(&self) -> Vec<&Definition> {
        self.in_phases(&[Phase::Building, Phase::Serving])
    }
}
