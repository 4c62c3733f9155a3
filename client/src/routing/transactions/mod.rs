//! Snapshots of a versioned table, and serializable commits to any of its rows (I7).
//!
//! A commit goes in this order: **lock the writes, take a time, validate the reads, decide.**
//! It then takes effect at that time, at which its reads were still true.

mod commit;
mod locks;
mod snapshot;

use tabella_proto::schema::{Change, Family, Granularity, NewTable, SchemaChange};
use tabella_proto::transactions::{FAMILY, Grant, ORACLE_TABLE, OracleRequest};
use tabella_proto::{ErrorKind, Result};

use super::{Effect, TableRoute, Tries};
pub use snapshot::Snapshot;

impl TableRoute {
    /// Creates the table as a versioned one, unless it exists.
    pub async fn create_versioned(&self) -> Result<()> {
        let families = vec![Family { name: FAMILY.into(), ..Family::default() }];
        let table = NewTable {
            families,
            versioned: true,
            granularity: Granularity::Micros.into(),
            ..NewTable::default()
        };
        let change = SchemaChange { table: self.name.clone(), change: Some(Change::Create(table)) };
        let mut tries = Tries::new(self, Effect::None);
        loop {
            match self.router.directory().change_schema(&change).await {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                    tries.recover(error).await?
                }
                _ => return Ok(()),
            }
        }
    }

    /// Asks the oracle, which the first question of all brings into being.
    pub async fn consult(&self, mut request: OracleRequest) -> Result<Grant> {
        let oracle =
            Self { name: ORACLE_TABLE.into(), router: self.router.clone(), timeout: self.timeout };
        let mut tries = Tries::new(&oracle, Effect::None);
        loop {
            match tries.route(&[], false).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    Box::pin(oracle.create_versioned()).await?
                }
                route => {
                    let route = route?;
                    request.tablet = route.location.tablet;
                    if let Some(grant) =
                        tries.attempt(&route, route.service.consult(&request)).await?
                    {
                        return Ok(grant);
                    }
                }
            }
        }
    }

    /// A time after every commit that has returned.
    pub async fn now(&self) -> Result<i64> {
        Ok(self.consult(OracleRequest::default()).await?.time)
    }
}
