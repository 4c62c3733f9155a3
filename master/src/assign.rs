//! Finds servers for the tablets that have none.

use tabella_lockservice::catalog::{Edit, MoveRecord, TabletRecord, View};
use tabella_proto::Result;

use crate::Master;

/// This many tablets fit in one edit with two changes each, whatever their keys.
pub(crate) const TABLETS_PER_EDIT: usize = 60;

impl Master {
    pub(crate) async fn assign_tablets(&self) -> Result<()> {
        let edits = assignments(&self.catalog.view());
        for edit in edits {
            self.commit(edit).await?;
        }
        Ok(())
    }
}

/// Deals the tablets out in key order, starting with the server that has the fewest. That spreads
/// a new table over all servers, and lets all of them share in recovering a dead one.
fn assignments(view: &View) -> Vec<Edit> {
    let mut tablets: Vec<_> = view.ownerless_tablets().collect();
    if tablets.is_empty() {
        return Vec::new();
    }
    tablets.sort_by_key(|tablet| (tablet.table, tablet.range.start.clone()));
    let mut servers: Vec<u64> =
        view.servers.iter().filter(|(_, server)| !server.draining).map(|(id, _)| *id).collect();
    servers.sort_by_cached_key(|server| view.tablets_owned_by(*server).count());
    let is_orphan = |tablet: &TabletRecord| view.table_by_id(tablet.table).is_none();
    tablets.retain(|tablet| !servers.is_empty() || is_orphan(tablet));

    let mut owners = servers.into_iter().cycle();
    let mut edits = Vec::new();
    for some in tablets.chunks(TABLETS_PER_EDIT) {
        edits.push(some.iter().fold(Edit::default(), |edit, tablet| {
            let edit = edit.if_unchanged(tablet).delete::<MoveRecord>(&tablet.id);
            if is_orphan(tablet) {
                return edit.delete::<TabletRecord>(&tablet.id);
            }
            let owner = owners.next().unwrap_or_default();
            // The last owner's readers have lost their session, and so their claim to old chunks.
            edit.put(&TabletRecord { owner, retired: Vec::new(), ..tablet.record.clone() })
        }));
    }
    edits
}
