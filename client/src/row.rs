//! Rows as a read returns them.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use tabella_proto::data::ReadRowsResponse;
use tabella_proto::data::read_rows_response::cell_chunk::RowStatus;
use tabella_proto::tablets::Page;
use tabella_proto::{ErrorKind, Result};

/// One row, as it was at one instant.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// Its key.
    pub key: Bytes,
    /// Family by family, then in order of qualifier, then newest first. Never empty.
    pub cells: Vec<Cell>,
}

/// One version of one column.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cell {
    /// The column's family.
    pub family: Arc<str>,
    /// The column's name within the family.
    pub qualifier: Bytes,
    /// In microseconds.
    pub timestamp: i64,
    /// The bytes.
    pub value: Bytes,
}

impl Row {
    /// The newest value in a column.
    pub fn value(&self, family: &str, qualifier: impl AsRef<[u8]>) -> Option<&Bytes> {
        let is_wanted =
            |cell: &&Cell| cell.qualifier == qualifier.as_ref() && &*cell.family == family;
        self.cells.iter().find(is_wanted).map(|cell| &cell.value)
    }

    /// The rows of a page. Keys and values point into its buffer.
    #[doc(hidden)]
    pub fn decode_all(page: Page) -> Result<Vec<Self>> {
        let response =
            ReadRowsResponse::decode(page.chunks).map_err(|it| ErrorKind::Internal.because(it))?;
        let mut rows = Vec::new();
        let (mut key, mut cells, mut last) = (Bytes::new(), Vec::new(), Cell::default());
        for chunk in response.chunks {
            if !chunk.row_key.is_empty() {
                key = chunk.row_key;
            }
            if let Some(family) = chunk.family_name.filter(|family| **family != *last.family) {
                last.family = family.into();
            }
            if let Some(qualifier) = chunk.qualifier {
                last.qualifier = qualifier.into();
            }
            cells.push(Cell {
                timestamp: chunk.timestamp_micros,
                value: chunk.value,
                ..last.clone()
            });
            if chunk.row_status == Some(RowStatus::CommitRow(true)) {
                rows.push(Self {
                    key: std::mem::take(&mut key),
                    cells: std::mem::take(&mut cells),
                });
            }
        }
        Ok(rows)
    }
}
