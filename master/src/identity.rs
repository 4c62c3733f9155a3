//! Ties a catalog to its chunk store.
//!
//! To a new or restored catalog, live chunks look like garbage. So both sides carry the cluster's
//! id, and the store also carries the generation of the last catalog that deleted from it.

use bytes::{Buf, BufMut, Bytes};
use tabella_chunkstore::{ChunkStore, Error as StoreError, checksum};
use tabella_lockservice::LockService;
use tabella_lockservice::catalog::{ClusterRecord, Edit, read};
use tabella_proto::{ErrorKind, Result};

use crate::Master;

const LABEL_VERSION: u32 = 1;

fn encode_label(cluster: &ClusterRecord) -> Bytes {
    let mut label = LABEL_VERSION.to_le_bytes().to_vec();
    label.put_u64_le(cluster.id);
    label.put_u64_le(cluster.generation);
    label.put_u32_le(checksum(&label));
    label.into()
}

fn decode_label(label: &[u8]) -> Result<ClusterRecord, StoreError> {
    let name = || "the store's label".to_owned();
    let damaged = || StoreError::Damaged { name: name(), problem: "it fails its checksum".into() };
    let (mut fields, _) = (label.split_last_chunk())
        .filter(|(fields, check)| checksum(fields) == u32::from_le_bytes(**check))
        .ok_or_else(damaged)?;
    let found = fields.try_get_u32_le().map_err(|_| damaged())?;
    if found > LABEL_VERSION {
        return Err(StoreError::NewerFormat { name: name(), found, supported: LABEL_VERSION });
    }
    let mut number = || fields.try_get_u64_le().map_err(|_| damaged());
    Ok(ClusterRecord { id: number()?, generation: number()?, ready: true })
}

/// Checks that the catalog and the store belong together, and marries them if both are new.
/// Any node may finish what another began. `new_id` must be random.
pub async fn join_cluster(
    service: &dyn LockService,
    store: &dyn ChunkStore,
    new_id: u64,
) -> Result<()> {
    let refuse = |problem: String| Err(ErrorKind::FailedPrecondition.because(problem));
    let key = String::new();
    loop {
        // The label is read first, since the catalog is always written first.
        let label = store.read_label().await?.as_deref().map(decode_label).transpose()?;
        let edit = match (read::<ClusterRecord>(service, &key).await?, label) {
            (None, None) if store.list_chunks().await?.is_empty() => {
                let cluster = ClusterRecord { id: new_id, ready: false, generation: 0 };
                Edit::default().if_version::<ClusterRecord>(&key, 0).put(&cluster)
            }
            (None, _) => {
                return refuse(
                    "The store holds another cluster's data, but the catalog is new".into(),
                );
            }
            (Some(ours), Some(theirs)) if ours.id != theirs.id => {
                let ids =
                    format!("{:016x} in the catalog, {:016x} in the store", ours.id, theirs.id);
                return refuse(format!("The cluster ids do not match: {ids}"));
            }
            (Some(ours), Some(theirs)) if ours.generation < theirs.generation => {
                return refuse(format!(
                    "The catalog is older than the store (generation {}, not {}), and may list \
                     chunks that have been deleted since",
                    ours.generation, theirs.generation
                ));
            }
            (Some(ours), Some(_)) if ours.ready => return Ok(()),
            (Some(ours), Some(_)) => Edit::default()
                .if_unchanged(&ours)
                .put(&ClusterRecord { ready: true, ..ours.record }),
            (Some(ours), None) if !ours.ready => {
                store.create_label(encode_label(&ours)).await?;
                continue;
            }
            (Some(_), None) if store.read_label().await?.is_some() => continue,
            (Some(ours), None) => {
                let id = ours.id;
                return refuse(format!(
                    "The catalog's cluster id is {id:016x}, but the store has none"
                ));
            }
        };
        service.write(&edit.into()).await?;
    }
}

impl Master {
    /// Makes the store refuse every older copy of the catalog. Afterwards the view is newer than
    /// anything that was seen before the call.
    pub(crate) async fn raise_generation(&self) -> Result<()> {
        let cluster = self.catalog.wait_for(|view| view.cluster().cloned()).await;
        let raised = ClusterRecord { generation: cluster.generation + 1, ..cluster.record };
        self.commit(Edit::default().if_unchanged(&cluster).put(&raised)).await?;
        Ok(self.store.replace_label(encode_label(&raised)).await?)
    }
}
