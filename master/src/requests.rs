//! Answers the schema requests that nodes put in the catalog.

use bytes::Bytes;
use tabella_lockservice::catalog::{Edit, RequestRecord, TabletRecord, Versioned};
use tabella_proto::schema::{Change, SchemaChange, Table};
use tabella_proto::transactions::ORACLE_TABLE;
use tabella_proto::{Error, ErrorKind, Id, KeyRange, Result, limits, names};

use crate::assign::TABLETS_PER_EDIT;
use crate::{Master, schema};

impl Master {
    pub(crate) async fn answer_requests(&self) -> Result<()> {
        let requests: Vec<_> = self.catalog.view().requests.values().cloned().collect();
        for request in requests {
            let Some(change) = &request.change else { continue };
            let applied = async {
                let (table, edit) = self.prepare(change).await?;
                self.answer(&request, edit, Ok(table)).await
            };
            match applied.await {
                // The request is still there, unless it was withdrawn, and gets another turn.
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                Err(error) => self.answer(&request, Edit::default(), Err(error)).await?,
                Ok(()) => {}
            }
        }
        Ok(())
    }

    /// The answer and the change are one edit, so a request is applied exactly once.
    async fn answer(
        &self,
        request: &Versioned<RequestRecord>,
        edit: Edit,
        outcome: Result<Table>,
    ) -> Result<()> {
        let (table, error) = (outcome.clone().ok(), outcome.err());
        let answer = RequestRecord { id: request.id, change: None, table, error };
        self.commit(edit.if_unchanged(request).put_bound(&answer, request.session)).await
    }

    /// The table as the change leaves it, and the edit that makes it so.
    async fn prepare(&self, change: &SchemaChange) -> Result<(Table, Edit)> {
        let name = &change.table;
        let current = self.catalog.view().tables.get(name).cloned();
        let version = current.as_ref().map_or(0, |table| table.version);
        let edit = Edit::default().if_version::<Table>(name, version);
        let change = change.change.as_ref().ok_or_else(|| {
            ErrorKind::Unimplemented.because("The master does not know this kind of schema change")
        })?;
        let table = match (change, current) {
            (Change::Create(new), None) => {
                self.check_room_for(name, new.versioned)?;
                let table = schema::create(self.session.new_id(), name, new)?;
                let edit = self.create_tablets(edit, table.id, schema::splits(new)?).await?;
                return Ok((table.clone(), edit.put(&table)));
            }
            (Change::Create(_), Some(_)) => {
                return Err(
                    ErrorKind::AlreadyExists.because(format!("Table already exists: {name}"))
                );
            }
            (_, None) => return Err(names::table_not_found(name)),
            // Its tablets are orphans now, which their servers or the master remove.
            (Change::Delete(()), Some(table)) => {
                schema::check_unprotected(&table)?;
                return Ok((table.record.clone(), edit.delete::<Table>(name)));
            }
            (Change::ModifyFamilies(steps), Some(table)) => schema::modify(&table, &steps.steps)?,
            (&Change::Protect(deletion_protection), Some(table)) => {
                Table { deletion_protection, ..table.record.clone() }
            }
        };
        Ok((table.clone(), edit.put(&table)))
    }

    fn check_room_for(&self, name: &str, is_versioned: bool) -> Result<(), Error> {
        let prefix = match is_versioned {
            true if name == ORACLE_TABLE => return Ok(()),
            true => format!("projects/{}/databases/", names::split_database(name)?.0),
            false => format!("{}/tables/", names::split_table(name)?.0),
        };
        let view = self.catalog.view();
        let siblings =
            view.tables.range(prefix.clone()..).take_while(|(it, _)| it.starts_with(&prefix));
        if siblings.count() >= limits::TABLES_PER_INSTANCE {
            let message =
                format!("At most {} names can begin with {prefix}", limits::TABLES_PER_INSTANCE);
            return Err(ErrorKind::ResourceExhausted.because(message));
        }
        Ok(())
    }

    /// Adds the last of a new table's tablets to `edit`, after committing those that do not fit.
    /// Until the table itself is committed they are orphans, so a crash leaves nothing behind.
    async fn create_tablets(&self, edit: Edit, table: Id, splits: Vec<Bytes>) -> Result<Edit> {
        let starts = std::iter::once(Bytes::new()).chain(splits.iter().cloned());
        let ends = splits.iter().cloned().chain([Bytes::new()]);
        let tablet = |(start, end)| {
            let (id, range) = (self.session.new_id(), KeyRange { start, end });
            TabletRecord { id, table, range, ..TabletRecord::default() }
        };
        let tablets: Vec<_> = starts.zip(ends).map(tablet).collect();
        let mut batches = tablets.chunks(TABLETS_PER_EDIT);
        let last = batches.next_back().unwrap_or_default();
        for batch in batches {
            self.commit(batch.iter().fold(Edit::default(), Edit::put)).await?;
        }
        Ok(last.iter().fold(edit, Edit::put))
    }
}
