//! Makes rows of CSV records, by their header: one line of names, or `cbt import`'s two.

use std::collections::BTreeSet;
use std::io::BufRead;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

use super::fields::{Fields, Line};
use super::{Cell, Record, Records};

const TITLE_HINT: &str = "If that line is a title above the header, remove it";

pub(super) struct Csv<R> {
    lines: Fields<R>,
    /// The first record, which was read to see whether it is part of the header.
    first: Option<Line>,
    header_line: u64,
    key: usize,
    /// The family and qualifier of each field. The key's and those with no name have none.
    columns: Vec<Option<(Arc<str>, Bytes)>>,
    skips_blanks: bool,
    has_records: bool,
}

impl<R: BufRead> Csv<R> {
    pub(super) fn new(mut lines: Fields<R>, key: Option<&str>, family: &str) -> Result<Self> {
        let mut header = lines.next()?.context("there is no header row")?;
        ensure!(
            !header.fields.concat().contains('\0'),
            "it is not UTF-8 text: save it with the encoding UTF-8"
        );
        let mut first = lines.next()?;
        // In cbt's layout, neither the families nor the names have anything above the keys.
        let is_cbt = |next: &mut Line| {
            key.is_none() && header.fields[0].is_empty() && next.fields[0].is_empty()
        };
        let families =
            first.take_if(is_cbt).map(|names| std::mem::replace(&mut header, names).fields);
        let names: Vec<&str> = header.fields.iter().map(|name| name.trim()).collect();
        let key = key.map_or(Ok(0), |key| {
            names.iter().position(|name| *name == key.trim()).with_context(|| {
                let hint = if names.iter().skip(1).all(|name| name.is_empty()) {
                    TITLE_HINT
                } else {
                    "Check --key"
                };
                format!(
                    "there is no column {key:?} among {names:.1000?} on line {}. {hint}",
                    header.number
                )
            })
        })?;

        let (mut family, mut seen) = (Arc::<str>::from(family), BTreeSet::new());
        let mut columns = Vec::new();
        for (index, name) in names.iter().enumerate() {
            // A family holds for the columns to its right, up to the next one.
            if let Some(given) =
                families.as_ref().and_then(|it| it.get(index)).filter(|it| !it.trim().is_empty())
            {
                family = given.trim().into();
            }
            let is_new = name.is_empty() || seen.insert((family.clone(), *name));
            ensure!(is_new, "line {}: the column {name:?} is repeated", header.number);
            // A row needs a cell to exist, so a key with nothing beside it is stored as one too.
            let is_stored = !name.is_empty() && (index != key || names.len() == 1);
            columns
                .push(is_stored.then(|| (family.clone(), Bytes::copy_from_slice(name.as_bytes()))));
        }
        let (header_line, skips_blanks) = (header.number, families.is_some());
        Ok(Self { lines, first, header_line, key, columns, skips_blanks, has_records: false })
    }

    fn record(&self, Line { number, fields }: Line) -> Result<Record> {
        let (header, wanted) = (self.header_line, self.columns.len());
        // A title may take several lines, which look like records of one field.
        let may_be_title = !self.has_records || wanted == 1;
        let hint = if may_be_title { format!(". {TITLE_HINT}") } else { String::new() };
        if fields.len() != wanted {
            bail!(
                "line {number} has {} fields, but the header on line {header} has {wanted}{hint}",
                fields.len()
            );
        }
        ensure!(!fields[self.key].is_empty(), "line {number} has an empty key");
        let key = Bytes::copy_from_slice(fields[self.key].as_bytes());
        let mut cells = Vec::with_capacity(wanted);
        for (index, (column, value)) in self.columns.iter().zip(fields).enumerate() {
            if let Some((family, qualifier)) = column.clone() {
                let value = Some(value.into())
                    .filter(|value: &Bytes| !(self.skips_blanks && value.is_empty()));
                cells.push(Cell { family, qualifier, timestamp: None, value });
            } else if index != self.key && !value.is_empty() {
                bail!(
                    "line {number} has a value in column {}, which has no name on line {header}{hint}",
                    index + 1
                );
            }
        }
        Ok(Record { line: number, key, cells })
    }
}

impl<R: BufRead> Records for Csv<R> {
    fn families(&self) -> Vec<Arc<str>> {
        self.columns.iter().flatten().map(|(family, _)| family.clone()).collect()
    }

    fn next(&mut self) -> Result<Option<Record>> {
        let line = self.first.take().map_or_else(|| self.lines.next(), |first| Ok(Some(first)))?;
        let record = line.map(|line| self.record(line)).transpose();
        self.has_records = true;
        record
    }
}
