//! Automatic ids. Each is a time from the oracle with its bits shuffled, so no id is given out
//! twice, ids are scattered, and there is no counter to store.

use tabella_client::routing::Snapshot;
use tabella_proto::Result;
use tabella_proto::datastore::key::path_element::IdType;
use tabella_proto::datastore::{
    AllocateIdsRequest, AllocateIdsResponse, Key, ReserveIdsRequest, ReserveIdsResponse,
};
use tabella_proto::transactions::{OracleRequest, Version};

use super::Call;
use super::commit::MAX_MUTATIONS;
use crate::rows::{self, PRESENT};
use crate::validate::{is_complete, require};

/// Ids have 16 digits, and JavaScript holds them exactly.
const FIRST_ID: i64 = 1 << 52;

/// Each step can be undone, so no two times below 2^52, in the year 2112, give the same id.
fn scatter(time: i64) -> i64 {
    let mix = |bits: i64, odd: i64| (bits ^ (bits >> 26)).wrapping_mul(odd) & (FIRST_ID - 1);
    FIRST_ID + [0x9_E377_9B97_F4A7, 0x5_851F_42D4_C957].into_iter().fold(time & (FIRST_ID - 1), mix)
}

impl Call {
    pub(crate) async fn allocate_ids(
        self,
        mut request: AllocateIdsRequest,
    ) -> Result<AllocateIdsResponse> {
        require(request.keys.len() <= MAX_MUTATIONS, || {
            format!("At most {MAX_MUTATIONS} ids can be allocated at once")
        })?;
        for key in &mut request.keys {
            self.scope.writable_key(key, true)?;
            require(!is_complete(key), || "An id can be allocated only for an incomplete key")?;
        }
        self.complete(request.keys.iter_mut().collect()).await?;
        Ok(AllocateIdsResponse { keys: request.keys })
    }

    pub(crate) async fn reserve_ids(
        self,
        mut request: ReserveIdsRequest,
    ) -> Result<ReserveIdsResponse> {
        request.keys.iter_mut().try_for_each(|key| self.scope.writable_key(key, false))?;
        let ids = request.keys.iter().filter_map(|key| match key.path.last()?.id_type {
            Some(IdType::Id(id)) if (FIRST_ID..2 * FIRST_ID).contains(&id) => Some(id),
            _ => None,
        });
        let reserve = |id| Version { key: rows::reserved_id(id), value: PRESENT, time: 0 };
        let writes =
            Vec::from_iter(std::collections::BTreeSet::from_iter(ids).into_iter().map(reserve));
        if !writes.is_empty() {
            self.table.commit(Vec::new(), 0, writes).await?;
        }
        Ok(ReserveIdsResponse {})
    }

    /// Gives each key an id that is neither reserved nor in use.
    pub(super) async fn complete(&self, mut keys: Vec<&mut Key>) -> Result<()> {
        while !keys.is_empty() {
            let first = self
                .table
                .consult(OracleRequest { more: keys.len() as u32, ..Default::default() })
                .await?
                .time;
            let mut obstacles = Vec::new();
            for (key, id) in keys.iter_mut().zip((first..).map(scatter)) {
                key.path
                    .last_mut()
                    .into_iter()
                    .for_each(|last| last.id_type = Some(IdType::Id(id)));
                obstacles.extend([rows::reserved_id(id), rows::entity_of(key)]);
            }
            if Snapshot::new(&self.table, first).get(obstacles).await?.is_empty() {
                break;
            }
        }
        Ok(())
    }
}

#[test]
fn ids_are_distinct_and_spread_out() {
    let ids = std::collections::BTreeSet::from_iter(
        (0..100_000).map(|micros| scatter(1_800_000_000_000_000 + micros)),
    );
    assert_eq!(ids.len(), 100_000);
    for tenth in 0..10 {
        let start = FIRST_ID + tenth * (FIRST_ID / 10);
        assert!((9_000..11_000).contains(&ids.range(start..start + FIRST_ID / 10).count()));
    }
}
