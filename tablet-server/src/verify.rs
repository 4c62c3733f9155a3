//! Checks a tablet's chunks against its record in the catalog.

use std::sync::Arc;

use tabella_proto::{ErrorKind, Result};
use tabella_tablet::{BlockStore, Sstable};

use crate::incarnation::{Incarnation, chunk_id};
use crate::tablet::Tablet;

impl Incarnation {
    /// What is wrong with them. Every cache is passed by, since it could hide damage.
    pub(crate) async fn verify(&self, tablet: &Tablet) -> Result<Vec<String>> {
        let store = self.around.store.clone();
        let blocks = BlockStore::new(store.uncached().unwrap_or(store), 1 << 20);
        // The layers keep their chunks from being collected.
        let (listed, _layers) = {
            let record = tablet.record.lock().await;
            (record.sstables.clone(), tablet.layers())
        };
        let mut faults = Vec::new();
        for sstable in listed {
            let fresh =
                Arc::new(Sstable::new(blocks.clone(), chunk_id(sstable.chunk), sstable.length));
            match self.around.host.spawn_background(async move { fresh.verify().await }).await {
                Err(error) if error.kind() == ErrorKind::DataLoss => faults.push(error.message),
                outcome => outcome?,
            }
        }
        // A tablet that has left no longer keeps its chunks.
        tablet.unless_closed(Some(faults))
    }
}
