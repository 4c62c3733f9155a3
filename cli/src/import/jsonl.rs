//! Reads the output of `scan --format jsonl`.

use std::io::{BufRead, Read};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use super::{Cell, MAX_RECORD_BYTES, Record, Records};
use crate::output::{JsonCell, JsonRow};

pub(super) struct JsonLines<R> {
    input: R,
    line: u64,
    text: Vec<u8>,
}

impl<R: BufRead> JsonLines<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, line: 0, text: Vec::new() }
    }

    fn parse(&self) -> Result<Record> {
        ensure!(self.text.len() < MAX_RECORD_BYTES, "it is too long for a row");
        let row: JsonRow<'_> = serde_json::from_slice(self.text.trim_ascii_end())
            .map_err(|error| anyhow!(error.to_string().replace(" at line 1 ", " at ")))?;
        let cell = |JsonCell { family, qualifier, timestamp, value }| {
            let (qualifier, value) = (qualifier.into_bytes()?, Some(value.into_bytes()?));
            Ok(Cell { family: family.into(), qualifier, timestamp, value })
        };
        let cells = row.cells.into_iter().map(cell).collect::<Result<_>>()?;
        Ok(Record { line: self.line, key: row.key.into_bytes()?, cells })
    }
}

impl<R: BufRead> Records for JsonLines<R> {
    fn families(&self) -> Vec<Arc<str>> {
        Vec::new()
    }

    fn next(&mut self) -> Result<Option<Record>> {
        loop {
            self.text.clear();
            self.line += 1;
            if (&mut self.input).take(MAX_RECORD_BYTES as u64).read_until(b'\n', &mut self.text)?
                == 0
            {
                return Ok(None);
            }
            if !self.text.trim_ascii().is_empty() {
                return self.parse().map(Some).with_context(|| format!("line {}", self.line));
            }
        }
    }
}
