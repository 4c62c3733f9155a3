//! Copies everything while it is in use: databases at one snapshot, and tables row by row.

use std::io::{self, Write};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use prost::Message;
use tabella_client::Client;
use tabella_client::routing::{Pager, Snapshot, TableRoute};
use tabella_datastore::server::portable;
use tabella_proto::transactions::{ORACLE_TABLE, Version, VersionPage};
use tabella_proto::{ErrorKind, KeyRange, limits};

use super::archive::{Archive, Manifest, SavedTable};
use crate::commands::ClientCommand;
use crate::output;

const PART_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
pub(crate) struct Backup {
    /// A new folder, or s3://BUCKET/PREFIX with the AWS_* variables
    url: String,
}

/// The rows of one table, a page at a time. Pages of one kind can be joined.
enum Pages<'a> {
    Table(Box<Pager>),
    Database(Snapshot<'a>, Vec<KeyRange>),
}

impl<'a> Pages<'a> {
    fn new(table: &'a TableRoute, is_database: bool, time: i64) -> Self {
        match is_database {
            true => Self::Database(Snapshot::new(table, time), vec![KeyRange::default()]),
            false => Self::Table(
                Pager::new(table.clone(), vec![KeyRange::default()], None, false, 0).into(),
            ),
        }
    }

    async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        match self {
            Self::Table(pager) => Ok(pager.next().await?.map(|page| page.chunks.into())),
            Self::Database(_, rest) if rest.is_empty() => Ok(None),
            Self::Database(snapshot, rest) => {
                let rows = snapshot.next_page(rest, u32::MAX).await?.into_iter();
                let rows = rows
                    .map(|row| Ok(Version { value: portable(&row)?, key: row.key, time: 0 }))
                    .collect::<Result<_>>()?;
                Ok(Some(VersionPage { rows, ..Default::default() }.encode_to_vec()))
            }
        }
    }
}

impl ClientCommand for Backup {
    async fn run(self, client: Client) -> Result<()> {
        let (mut archive, directory) =
            (Archive::create(&self.url).await?, client.router().directory());
        let has_oracle =
            directory.status().await?.tablets.iter().any(|tablet| tablet.table == ORACLE_TABLE);
        let time = if has_oracle { client.route(ORACLE_TABLE.into()).now().await? } else { 0 };
        let mut manifest =
            Manifest { time, indexes: directory.indexes().await?, tables: Vec::new() };

        // Listed after the snapshot, so that no database is missing from it.
        let tablets = directory.status().await?.tablets;
        let mut tables = Vec::new();
        for tablets in
            tablets.chunk_by(|a, b| a.table == b.table).filter(|it| it[0].table != ORACLE_TABLE)
        {
            let step = tablets.len().div_ceil(limits::INITIAL_SPLITS);
            let splits = tablets
                .iter()
                .skip(1)
                .step_by(step)
                .map(|tablet| tablet.range.start.clone())
                .collect();
            match directory.get_table(&tablets[0].table).await {
                Err(deleted) if deleted.kind() == ErrorKind::NotFound => {}
                schema => tables.push(SavedTable { schema: schema?, splits, parts: Vec::new() }),
            }
        }
        // A snapshot lasts an hour, so databases go first.
        tables.retain(|table| has_oracle || !table.schema.versioned);
        tables.sort_by_key(|table| !table.schema.versioned);

        let bar = output::progress(None, "{spinner} {bytes} saved");
        for mut saved in tables {
            let route = client.route(saved.schema.name.clone());
            let (mut pages, mut part) =
                (Pages::new(&route, saved.schema.versioned, time), Vec::new());
            loop {
                let page =
                    pages.next().await.with_context(|| format!("cannot read {}", route.name))?;
                part.extend_from_slice(page.as_deref().unwrap_or_default());
                if part.len() >= if page.is_some() { PART_BYTES } else { 1 } {
                    bar.inc(part.len() as u64);
                    saved.parts.push(archive.write(std::mem::take(&mut part)).await?);
                }
                if page.is_none() {
                    break;
                }
            }
            // Rows may have come from a family that was added meanwhile.
            let later = directory.get_table(&route.name).await?.families.into_iter();
            let added =
                Vec::from_iter(later.filter(|family| saved.schema.family(&family.name).is_err()));
            saved.schema.families.extend(added);
            manifest.tables.push(saved);
        }
        archive.finish(&manifest).await?;
        bar.finish_and_clear();
        Ok(writeln!(
            io::stdout(),
            "saved tables={} bytes={} ({})",
            manifest.tables.len(),
            bar.position(),
            ByteSize(bar.position())
        )?)
    }
}
