//! Tabella's tablets under their real log, flushes, compactions and splits, with no network.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use tabella::node::{Node, Settings, Storage};
use tabella_client::{Options, Scan, Table};
use tokio::runtime::Runtime;

use super::{CACHE_BYTES, Engine, MEMTABLE_BYTES};
use crate::bigtable::{FAMILY, mutation};
use crate::data;

pub(super) struct Tablets {
    table: Table,
    node: Option<Node>,
    runtime: Runtime,
}

impl Engine for Tablets {
    fn open(folder: &Path) -> Result<Self> {
        let runtime = Runtime::new()?;
        let (storage, memory) = (Storage::Folder(folder.into()), CACHE_BYTES + MEMTABLE_BYTES);
        let node = Node::start(Settings { storage, memory, ..Settings::ephemeral() });
        let node = runtime.block_on(node)?;
        let table =
            runtime.block_on(node.client(Options::default()).create_table("t", [FAMILY]))?;
        Ok(Self { table, node: Some(node), runtime })
    }

    fn write(&self, rows: impl Iterator<Item = u64>) -> Result<()> {
        let write = self.table.route().mutate_rows(rows.map(mutation).collect());
        let failures = self.runtime.block_on(write);
        ensure!(failures.is_empty(), "{:?}", failures.first());
        Ok(())
    }

    fn read(&self, row: u64) -> Result<()> {
        let found = self.runtime.block_on(self.table.get(data::key(row)))?;
        data::check(row, &found.context("a row is missing")?.cells[0].value)
    }

    fn scan(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.runtime.block_on(async {
            let mut rows = self.table.scan(Scan::all());
            while let Some(row) = rows.try_next().await? {
                visit(&row.cells[0].value)?;
            }
            Ok(())
        })
    }
}

impl Drop for Tablets {
    fn drop(&mut self) {
        self.node.take().map(|node| self.runtime.block_on(node.stop()));
    }
}
