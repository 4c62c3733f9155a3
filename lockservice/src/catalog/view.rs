//! The whole catalog at one revision, with the indexes that its readers need.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use tabella_proto::schema::Table;
use tabella_proto::{Id, Result};

use super::edit::ROOT;
use super::{
    ClusterRecord, IndexRecord, LogRecord, MasterRecord, MoveRecord, Record, RequestRecord,
    ServerRecord, TabletRecord, Versioned,
};
use crate::{Event, File, Revision};

type Records<R> = BTreeMap<<R as Record>::Key, Arc<Versioned<R>>>;

/// The catalog at one revision.
#[derive(Default)]
pub struct View {
    /// The revision.
    pub revision: Revision,
    /// No table has changed after this revision.
    pub schema_revision: Revision,
    /// The live tablet servers, by incarnation.
    pub servers: Records<ServerRecord>,
    /// The logs that may still be needed.
    pub logs: Records<LogRecord>,
    /// The tables, by name.
    pub tables: Records<Table>,
    /// The tablets.
    pub tablets: Records<TabletRecord>,
    /// The moves under way, by tablet.
    pub moves: Records<MoveRecord>,
    /// The schema changes under way.
    pub requests: Records<RequestRecord>,
    cluster: Records<ClusterRecord>,
    master: Records<MasterRecord>,
    indexes: Records<IndexRecord>,
    tables_by_id: BTreeMap<Id, Arc<Versioned<Table>>>,
    tablets_by_start: BTreeSet<(Id, Bytes, Id)>,
    tablets_by_owner: BTreeSet<(u64, Id)>,
}

impl View {
    /// The cluster's identity.
    pub fn cluster(&self) -> Option<&Arc<Versioned<ClusterRecord>>> {
        self.cluster.values().next()
    }

    /// The composite indexes that every database should have.
    pub fn index_record(&self) -> Option<&Arc<Versioned<IndexRecord>>> {
        self.indexes.values().next()
    }

    /// The leading master.
    pub fn master(&self) -> Option<&Arc<Versioned<MasterRecord>>> {
        self.master.values().next()
    }

    /// The table with this id, unless it has been deleted.
    pub fn table_by_id(&self, id: Id) -> Option<&Arc<Versioned<Table>>> {
        self.tables_by_id.get(&id)
    }

    /// The tablets of a table, in key order.
    pub fn tablets_of(&self, table: Id) -> impl Iterator<Item = &Arc<Versioned<TabletRecord>>> {
        (self.tablets_by_start.range((table, Bytes::new(), Id::default())..))
            .take_while(move |(of, ..)| *of == table)
            .filter_map(|(.., id)| self.tablets.get(id))
    }

    /// The tablets assigned to an incarnation, live or not.
    pub fn tablets_owned_by(
        &self,
        owner: u64,
    ) -> impl Iterator<Item = &Arc<Versioned<TabletRecord>>> {
        (self.tablets_by_owner.range((owner, Id::default())..))
            .take_while(move |(of, _)| *of == owner)
            .filter_map(|(_, id)| self.tablets.get(id))
    }

    /// The tablets whose owner is not a live server. The others cost no time.
    pub fn ownerless_tablets(&self) -> impl Iterator<Item = &Arc<Versioned<TabletRecord>>> {
        let first_from =
            |owner| Some(self.tablets_by_owner.range((owner, Id::default())..).next()?.0);
        std::iter::successors(first_from(0), move |owner| first_from(owner + 1))
            .filter(|owner| !self.servers.contains_key(owner))
            .flat_map(|owner| self.tablets_owned_by(owner))
    }

    /// The tablet that holds `key` or, with `below`, the keys just below it. With `below`, an
    /// empty key stands for the table's end.
    pub fn tablet_at(
        &self,
        table: Id,
        key: &Bytes,
        below: bool,
    ) -> Option<&Arc<Versioned<TabletRecord>>> {
        let last_id = Id { incarnation: u64::MAX, counter: u64::MAX };
        let bound = match below {
            false => (table, key.clone(), last_id),
            true if !key.is_empty() => (table, key.clone(), Id::default()),
            true => (Id { counter: table.counter + 1, ..table }, Bytes::new(), Id::default()),
        };
        let mut before = self.tablets_by_start.range((Bound::Unbounded, Bound::Excluded(bound)));
        let (.., id) = before.next_back().filter(|(of, ..)| *of == table)?;
        self.tablets.get(id)
    }

    /// Applies one event of the update that ends at `self.revision`.
    pub(super) fn apply(&mut self, event: &Event) -> Result<()> {
        let (path, file) = match event {
            Event::Written(file) => (&file.path, Some(file)),
            Event::Deleted(path) => (path, None),
        };
        let Some((folder, name)) = path.strip_prefix(ROOT).and_then(|rest| rest.split_once('/'))
        else {
            return Ok(());
        };
        match folder {
            ClusterRecord::FOLDER => _ = replace(&mut self.cluster, name, file)?,
            MasterRecord::FOLDER => _ = replace(&mut self.master, name, file)?,
            IndexRecord::FOLDER => _ = replace(&mut self.indexes, name, file)?,
            ServerRecord::FOLDER => _ = replace(&mut self.servers, name, file)?,
            LogRecord::FOLDER => _ = replace(&mut self.logs, name, file)?,
            MoveRecord::FOLDER => _ = replace(&mut self.moves, name, file)?,
            RequestRecord::FOLDER => _ = replace(&mut self.requests, name, file)?,
            Table::FOLDER => {
                let [old, new] = replace(&mut self.tables, name, file)?;
                old.and_then(|table| self.tables_by_id.remove(&table.id));
                self.tables_by_id.extend(new.map(|table| (table.id, table)));
                self.schema_revision = self.revision;
            }
            TabletRecord::FOLDER => {
                let [old, new] = replace(&mut self.tablets, name, file)?;
                if let Some(old) = old {
                    self.tablets_by_start.remove(&(old.table, old.range.start.clone(), old.id));
                    self.tablets_by_owner.remove(&(old.owner, old.id));
                }
                if let Some(new) = new {
                    self.tablets_by_start.insert((new.table, new.range.start.clone(), new.id));
                    self.tablets_by_owner.insert((new.owner, new.id));
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// Stores or removes the record called `name`, and returns it as it was and as it is.
fn replace<R: Record>(
    records: &mut Records<R>,
    name: &str,
    file: Option<&File>,
) -> Result<[Option<Arc<Versioned<R>>>; 2]> {
    Ok(match file {
        Some(file) => {
            let new = Arc::new(Versioned::<R>::decode(file)?);
            [records.insert(new.key(), new.clone()), Some(new)]
        }
        None => [name.parse().ok().and_then(|key| records.remove(&key)), None],
    })
}
