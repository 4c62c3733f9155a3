//! Writes a backup's rows into an empty server.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use prost::Message;
use tabella_client::routing::TableRoute;
use tabella_client::{Client, Mutation, Row, Writer};
use tabella_datastore::server::INDEX_STATES;
use tabella_proto::limits;
use tabella_proto::schema::{Aggregator, Change, NewTable, SchemaChange, Table};
use tabella_proto::tablets::Page;
use tabella_proto::transactions::{ORACLE_TABLE, OracleRequest, VersionPage};

use super::archive::{Archive, Manifest, SavedTable};
use crate::commands::ClientCommand;
use crate::output;

const ROWS_PER_COMMIT: usize = 10_000;
/// A table is created by one write to the catalog. Its tablets split further as they fill.
const SPLIT_KEY_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub(crate) struct Restore {
    /// The backup's folder, or s3://BUCKET/PREFIX with the AWS_* variables
    url: String,
}

impl ClientCommand for Restore {
    async fn run(self, client: Client) -> Result<()> {
        let (archive, manifest) = Archive::open(&self.url).await?;
        let tablets = client.router().directory().status().await?.tablets;
        if let Some(tablet) = tablets.iter().find(|tablet| tablet.table != ORACLE_TABLE) {
            bail!("the server must be empty, but it has {}", tablet.table);
        }
        // All of it is checked first, so that damage leaves the server empty.
        let parts = || manifest.tables.iter().flat_map(|table| &table.parts);
        let bar = output::progress(
            Some(2 * parts().map(|part| part.length).sum::<u64>()),
            "{wide_bar} {percent}% {eta}",
        );
        for part in parts() {
            bar.inc(archive.read(part).await?.len() as u64);
        }
        let restored = restore(&client, &archive, &manifest, &bar).await;
        restored.context("the restore is unfinished: start again on an empty server")?;
        bar.finish_and_clear();
        Ok(writeln!(io::stdout(), "restored tables={}", manifest.tables.len())?)
    }
}

async fn restore(
    client: &Client,
    archive: &Archive,
    manifest: &Manifest,
    bar: &indicatif::ProgressBar,
) -> Result<()> {
    let directory = client.router().directory();
    if manifest.time != 0 {
        // Versions and ids are both times, so neither can now repeat one from before.
        client
            .route(ORACLE_TABLE.into())
            .consult(OracleRequest { above: manifest.time, ..Default::default() })
            .await?;
    }
    // A server that has been given composite indexes keeps them.
    let given = Some(directory.indexes().await?).filter(|given| !given.is_empty());
    let indexes = given.unwrap_or_else(|| manifest.indexes.clone());
    directory.set_indexes(indexes.clone()).await?;
    for SavedTable { schema, splits, parts } in &manifest.tables {
        let Table { name, families, granularity, deletion_protection, versioned, .. } =
            schema.clone();
        let step = splits.iter().map(|key| key.len()).sum::<usize>() / SPLIT_KEY_BYTES + 1;
        let new = NewTable {
            families,
            splits: splits.iter().step_by(step).cloned().collect(),
            granularity,
            deletion_protection,
            versioned,
        };
        directory
            .change_schema(&SchemaChange { table: name.clone(), change: Some(Change::Create(new)) })
            .await?;
        let (route, mut index_states) = (client.route(name), Vec::new());
        for part in parts {
            let contents = archive.read(part).await?;
            if versioned {
                let mut rows = VersionPage::decode(contents)?.rows;
                index_states.extend(rows.extract_if(.., |row| row.key == INDEX_STATES));
                for some in rows.chunks(ROWS_PER_COMMIT) {
                    route.commit(Vec::new(), 0, some.to_vec()).await?;
                }
            } else {
                write_rows(
                    &route,
                    schema,
                    Row::decode_all(Page { chunks: contents, ..Page::default() })?,
                )
                .await?;
            }
            bar.inc(part.length);
        }
        // Last, so that an index that was half built is finished from all of the entities.
        if !index_states.is_empty() {
            route.commit(Vec::new(), 0, index_states).await?;
        }
    }
    Ok(directory.set_indexes(indexes).await?)
}

async fn write_rows(table: &TableRoute, schema: &Table, rows: Vec<Row>) -> Result<()> {
    let mut writer = Writer::new(table.clone());
    for Row { key, mut cells, .. } in rows {
        // A family may have come and gone while the table was being saved.
        cells.retain(|cell| schema.family(&cell.family).is_ok());
        if cells.is_empty() {
            continue;
        }
        // A row may have grown larger than one write can be.
        let (mut mutation, mut bytes) = (Mutation::new(key.clone()), 0);
        for (index, cell) in cells.into_iter().enumerate() {
            if bytes > limits::VALUE_BYTES / 2 || (index + 1) % limits::MUTATIONS == 0 {
                writer.write(std::mem::replace(&mut mutation, Mutation::new(key.clone()))).await?;
                bytes = 0;
            }
            bytes += cell.qualifier.len() + cell.value.len();
            mutation = match schema.family(&cell.family)?.aggregator() {
                Aggregator::None => {
                    mutation.set_at(&cell.family, cell.qualifier, cell.timestamp, cell.value)
                }
                _ => mutation.add(
                    &cell.family,
                    cell.qualifier,
                    cell.timestamp,
                    i64::from_be_bytes(cell.value[..].try_into()?),
                ),
            };
        }
        writer.write(mutation).await?;
    }
    Ok(writer.flush().await?)
}
