//! Tables and kinds as input, with a split for each tablet.

use futures::{Stream, TryStreamExt};
use tabella_client::{Row, Scan, Split, Table};
use tabella_datastore::{Datastore, Entity, Query};
use tokio::runtime::Handle;

use crate::{Input, Result};

/// The rows that a scan returns. A split is a range of keys, so it outlives splits and moves.
pub struct Rows {
    table: Table,
    scan: Scan,
    splits: Vec<Split>,
    runtime: Handle,
}

impl Rows {
    /// The scan's keys and filter apply. So does its limit, to each split.
    pub async fn new(table: &Table, scan: Scan) -> Result<Self> {
        let mut splits = table.splits(&scan).await?;
        // The largest go first, so that the threads finish together.
        splits.sort_by_key(|split| std::cmp::Reverse(split.bytes));
        Ok(Self { table: table.clone(), scan, splits, runtime: Handle::current() })
    }
}

impl Input for Rows {
    type Record = Row;

    fn splits(&self) -> usize {
        self.splits.len()
    }

    fn read(&self, split: usize, visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let Split { start, end, .. } = &self.splits[split];
        let scan = self.scan.clone().within(&start[..]..);
        drain(
            &self.runtime,
            self.table.scan(if end.is_empty() { scan } else { scan.within(..&end[..]) }),
            visit,
        )
    }
}

/// The entities of a kind. Each split is read at a snapshot of its own.
pub struct Entities {
    store: Datastore,
    splits: Vec<(Query, String)>,
    runtime: Handle,
}

impl Entities {
    /// The default namespace is the empty one.
    pub async fn new(store: &Datastore, namespace: &str, kind: &str) -> Result<Self> {
        Ok(Self {
            store: store.clone(),
            splits: store.splits(namespace, kind).await?,
            runtime: Handle::current(),
        })
    }
}

impl Input for Entities {
    type Record = Entity;

    fn splits(&self) -> usize {
        self.splits.len()
    }

    fn read(&self, split: usize, visit: impl FnMut(&Entity) -> Result<()>) -> Result<()> {
        drain(&self.runtime, self.store.query(self.splits[split].0.clone()), visit)
    }
}

fn drain<T>(
    runtime: &Handle,
    mut records: impl Stream<Item = tabella_client::Result<T>> + Unpin,
    mut visit: impl FnMut(&T) -> Result<()>,
) -> Result<()> {
    runtime.block_on(async {
        while let Some(record) = records.try_next().await? {
            visit(&record)?;
        }
        Ok(())
    })
}
