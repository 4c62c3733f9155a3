//! Writes records as rows, creating the table and families that they need.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::ProgressBar;
use tabella_client::{Client, ErrorKind, Mutation, WriteError, Writer};
use tabella_proto::limits;
use tabella_proto::schema::{Change, Granularity, NewTable};
use xxhash_rust::xxh3::xxh3_128;

use super::{Record, Records};
use crate::output::{self, printable};

/// Repeats are looked for among this many keys, which takes about 300 MB.
const MAX_REMEMBERED_KEYS: usize = 7_000_000;
const REPEATS_NAMED: u64 = 10;

pub(super) struct Loader {
    client: Client,
    table: String,
    writer: Writer,
    bar: ProgressBar,
    families: BTreeSet<Arc<str>>,
    is_new_table: bool,
    merges: bool,
    /// One timestamp for the whole file, so that a repeated key replaces cells and adds no version.
    now: i64,
    keys: HashSet<u128>,
    repeats: u64,
    /// The lines of the rows whose outcome is not known yet, and how many rows came before them.
    lines: VecDeque<u64>,
    rows_before: u64,
}

impl Loader {
    pub(super) fn new(client: Client, table: String, merges: bool, bar: ProgressBar) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()
            as i64
            * 1_000;
        let (writer, (families, keys, lines)) = (client.table(&table).writer(), Default::default());
        Self {
            client,
            table,
            writer,
            bar,
            families,
            is_new_table: false,
            merges,
            now,
            keys,
            repeats: 0,
            lines,
            rows_before: 0,
        }
    }

    /// Writes every record up to the first bad one.
    pub(super) async fn load(&mut self, records: &mut dyn Records) -> Result<()> {
        let mut next = records.next();
        if let Ok(first) = &next {
            self.prepare_table(first.as_ref()).await?;
            for family in records.families() {
                self.prepare_family(&family).await?;
            }
        }
        let stop = loop {
            let mutation = match next {
                Ok(Some(record)) => self.mutation(record).await,
                stop => break stop.map(drop),
            };
            match mutation {
                Ok(Some(mutation)) => {
                    self.writer.write(mutation).await.map_err(|error| self.locate(&error))?
                }
                Ok(None) => {}
                Err(error) => break Err(error),
            }
            while self.rows_before < self.writer.written() && self.lines.pop_front().is_some() {
                self.rows_before += 1;
            }
            next = records.next();
        };
        self.writer.flush().await.map_err(|error| self.locate(&error))?;
        stop
    }

    pub(super) fn summary(&self) -> String {
        match self.writer.written() {
            1 => "1 row".into(),
            rows => format!("{rows} rows"),
        }
    }

    pub(super) fn warn_of_repeats(&self) {
        if self.repeats > 0 {
            output::note(format_args!(
                "warning: {} of the rows replaced one with the same key",
                self.repeats
            ));
        }
        if self.keys.len() == MAX_REMEMBERED_KEYS {
            output::note(format_args!(
                "warning: only the first {MAX_REMEMBERED_KEYS} keys were checked for repeats"
            ));
        }
    }

    async fn prepare_table(&mut self, first: Option<&Record>) -> Result<()> {
        let mut timestamps =
            first.iter().flat_map(|record| &record.cells).filter_map(|cell| cell.timestamp);
        let granularity = if timestamps.any(|it| it % 1_000 != 0) {
            Granularity::Micros
        } else {
            Granularity::Millis
        };
        let create =
            Change::Create(NewTable { granularity: granularity.into(), ..NewTable::default() });
        self.is_new_table = is_created(self.client.change(&self.table, create).await)?;
        self.families =
            self.client.table(&self.table).families().await?.into_iter().map(Arc::from).collect();
        Ok(())
    }

    async fn prepare_family(&mut self, family: &Arc<str>) -> Result<()> {
        if !self.families.contains(family) {
            is_created(self.client.add_family(&self.table, family).await)?;
            self.families.insert(family.clone());
        }
        Ok(())
    }

    /// `None` if the record has nothing to write.
    async fn mutation(&mut self, Record { line, key, cells }: Record) -> Result<Option<Mutation>> {
        // The server checks this too, but by then it has later rows of the same batch.
        let most = limits::ROW_KEY_BYTES;
        ensure!((1..=most).contains(&key.len()), "line {line}: a key must have 1 to {most} bytes");
        let hash = xxh3_128(&key);
        let is_repeat = match self.keys.len() {
            _ if self.merges => false,
            MAX_REMEMBERED_KEYS => self.keys.contains(&hash),
            _ => !self.keys.insert(hash),
        };
        let mut mutation = Mutation::new(key.clone());
        if is_repeat {
            self.repeats += 1;
            if self.repeats <= REPEATS_NAMED {
                let warning = format!(
                    "warning: line {line} repeats the key \"{}\": the last record wins",
                    printable(&key)
                );
                self.bar.suspend(|| output::note(warning));
            }
            // In an older table, the row may have other columns that are not this file's.
            mutation = match self.is_new_table {
                true => mutation.delete_row(),
                false => cells
                    .iter()
                    .fold(mutation, |row, it| row.delete_column(&it.family, it.qualifier.clone())),
            };
        } else if cells.iter().all(|cell| cell.value.is_none()) {
            return Ok(None);
        }
        for cell in cells {
            self.prepare_family(&cell.family).await.with_context(|| format!("line {line}"))?;
            if let Some(value) = cell.value {
                mutation = mutation.set_at(
                    &cell.family,
                    cell.qualifier,
                    cell.timestamp.unwrap_or(self.now),
                    value,
                );
            }
        }
        self.lines.push_back(line);
        Ok(Some(mutation))
    }

    fn locate(&self, failure: &WriteError) -> anyhow::Error {
        let line = self.lines.get((failure.rows[0] - self.rows_before) as usize);
        anyhow!("line {}: {failure}", line.copied().unwrap_or_default())
    }
}

/// Several imports into one table may run at once.
fn is_created(outcome: tabella_client::Result<()>) -> Result<bool> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        outcome => Ok(outcome.map(|()| true)?),
    }
}
