//! Brings a database's composite indexes in line with the catalog's, while it is in use.
//!
//! Every step is a transaction that reads the index states. So it can be cut short anywhere and
//! begun again, even by two nodes at once.

use bytes::Bytes;
use tabella_client::routing::{Snapshot, TableRoute};
use tabella_proto::transactions::Version;
use tabella_proto::{ErrorKind, KeyRange, Result};

use super::states::{State, wanted};
use super::{Definition, Phase, States, entries};
use crate::rows::{self, ENTITIES, PRESENT};

const ROWS_PER_COMMIT: u32 = 500;
const BYTES_PER_COMMIT: usize = 8 << 20;

/// Builds the indexes that the database lacks, and deletes those that it should not have.
pub async fn reconcile(table: &TableRoute) -> Result<()> {
    loop {
        let mut snapshot = begin(table).await?;
        let ((before, is_stored), wanted) =
            (States::read(&mut snapshot).await?, wanted(table).await?);
        let mut states = before.clone();
        for state in states.all.iter_mut().filter(|state| !wanted.contains(&state.definition)) {
            state.set_phase(Phase::Dropping);
        }
        let missing =
            wanted.into_iter().filter(|it| before.all.iter().all(|state| state.definition != *it));
        states
            .all
            .extend(missing.map(|definition| State { definition, phase: Phase::Building.into() }));

        if states == before && is_stored {
            let is_unfinished =
                |state: &State| matches!(state.phase(), Phase::Building | Phase::Dropping);
            let Some(at) = states.all.iter().position(is_unfinished) else { return Ok(()) };
            let index = &before.all[at].definition;
            match work_through(table, &before, &before.all[at]).await {
                Ok(false) => continue,
                Ok(true) if states.all[at].phase() == Phase::Dropping => {
                    drop(states.all.remove(at))
                }
                Ok(true) => states.all[at].set_phase(Phase::Serving),
                Err(error) if error.kind() == ErrorKind::InvalidArgument => {
                    tracing::error!(database = table.name, %error, "cannot build this index: mend the entity, remove the index and add it again\n{index}");
                    states.all[at].set_phase(Phase::Failed);
                }
                Err(error) => return Err(error),
            }
            tracing::info!(database = table.name, kind = index.kind, phase = ?before.all[at].phase(), "finished with an index");
            snapshot = begin(table).await?;
            if States::read(&mut snapshot).await?.0 != before {
                continue;
            }
        }
        table.commit(snapshot.read.unwrap_or_default(), snapshot.at, vec![states.write()]).await?;
    }
}

async fn begin(table: &TableRoute) -> Result<Snapshot<'_>> {
    Ok(Snapshot { read: Some(Vec::new()), ..Snapshot::new(table, table.now().await?) })
}

/// Adds every entity to an index, or deletes its rows. Returns `false` if the states change.
async fn work_through(table: &TableRoute, states: &States, state: &State) -> Result<bool> {
    let is_building = state.phase() == Phase::Building;
    let mut rest = vec![KeyRange::prefix(&if is_building {
        vec![ENTITIES]
    } else {
        state.definition.prefix()
    })];
    let mut limit = ROWS_PER_COMMIT;
    while !rest.is_empty() {
        let (mut snapshot, mut left) = (begin(table).await?, rest.clone());
        if States::read(&mut snapshot).await?.0 != *states {
            return Ok(false);
        }
        let mut reads = snapshot.read.take().unwrap_or_default();
        let (mut writes, mut bytes) = (Vec::new(), 0);
        for row in snapshot.next_page(&mut left, limit).await? {
            if !is_building {
                writes.push(Version { key: row.key, ..Version::default() });
            } else if bytes > BYTES_PER_COMMIT {
                left = vec![KeyRange::new(row.key, rest[0].end.clone())];
                break;
            } else {
                // Newer entities are their commits' business, so only these few must stay the same.
                let entries = rows_in(&state.definition, states, &row)?;
                bytes += entries.iter().map(Bytes::len).sum::<usize>();
                reads.extend((!entries.is_empty()).then(|| KeyRange::single(&row.key)));
                writes.extend(entries.into_iter().map(|key| Version {
                    key,
                    value: PRESENT,
                    time: 0,
                }));
            }
        }
        // Among busy entities, a smaller step is more likely to get through.
        match writes.is_empty() || table.commit(reads, snapshot.at, writes).await?.is_some() {
            true => (rest, limit) = (left, ROWS_PER_COMMIT.min(2 * limit)),
            false => limit = limit.div_ceil(4),
        }
    }
    Ok(true)
}

/// The limits on an entity hold for all of its indexes together. Those that are still to be built
/// do not count, or this one would fail for their sake.
fn rows_in(index: &Definition, states: &States, entity: &Version) -> Result<Vec<Bytes>> {
    let mut counted = states.in_phases(&[Phase::Serving]);
    counted.push(index);
    let (all, prefix) = (entries(&rows::decode_bare_entity(entity)?, &counted)?, index.prefix());
    Ok(all.into_iter().filter(|row| row.starts_with(&prefix)).map(Bytes::from).collect())
}
