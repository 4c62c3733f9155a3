//! Encodes cells straight from their blocks into the bytes of a `ReadRowsResponse`.

use prost::encoding::{encode_varint, encoded_len_varint};
use tabella_proto::{ErrorKind, Result, limits};

use crate::coding::{put_number, put_string};
use crate::filter::{Cell, Copy};
use crate::row_reader::RowSink;

/// The protobuf tags of `ReadRowsResponse.chunks`, of `CellChunk`'s fields, and of a wrapper's.
const CHUNK: u8 = 1 << 3 | 2;
const ROW_KEY: u8 = 1 << 3 | 2;
const FAMILY: u8 = 2 << 3 | 2;
const QUALIFIER: u8 = 3 << 3 | 2;
const TIMESTAMP: u8 = 4 << 3;
const LABEL: u8 = 5 << 3 | 2;
const VALUE: u8 = 6 << 3 | 2;
const COMMIT_ROW: [u8; 2] = [9 << 3, 1];
const WRAPPED: u8 = 1 << 3 | 2;

#[derive(Default)]
pub(crate) struct PageWriter {
    pub encoded: Vec<u8>,
    row_start: usize,
    cells_in_row: u64,
    /// The family and column number of the last cell, which the next one need not repeat.
    last_column: Option<(u32, u64)>,
    /// Where the last chunk's length is, and that length.
    last_chunk: (usize, usize),
}

impl PageWriter {
    pub(crate) fn begin_row(&mut self) {
        self.row_start = self.encoded.len();
        self.restart_row();
    }

    /// Marks the row's last cell as such, and returns how many cells the row has.
    pub(crate) fn commit_row(&mut self) -> u64 {
        if self.cells_in_row > 0 {
            let (at, length) = self.last_chunk;
            let longer = (length + COMMIT_ROW.len()) as u64;
            if encoded_len_varint(longer) > encoded_len_varint(length as u64) {
                self.encoded.insert(at, 0);
            }
            encode_varint(longer, &mut &mut self.encoded[at..]);
            self.encoded.extend_from_slice(&COMMIT_ROW);
        }
        self.cells_in_row
    }
}

impl RowSink for PageWriter {
    #[inline]
    fn cell(&mut self, cell: &Cell<'_>, copy: Copy, label: Option<&str>) -> Result<bool> {
        let key = cell.entry.key;
        let last = self.last_column.replace((key.family, cell.column));
        let row = last.is_none().then_some(key.row);
        let family = last.is_none_or(|(family, _)| family != key.family);
        let family = family.then_some(cell.family.name.as_bytes());
        let qualifier =
            last.is_none_or(|(_, column)| column != cell.column).then_some(key.qualifier);
        let (label, value) = (label.map(str::as_bytes), cell.value(copy));
        let timestamp = key.timestamp.0 as u64;

        let plain = |field: Option<&[u8]>| field.map_or(0, |bytes| field_length(bytes.len()));
        let wrapped =
            |field: Option<&[u8]>| field.map_or(0, |bytes| field_length(field_length(bytes.len())));
        let length = plain(row)
            + wrapped(family)
            + wrapped(qualifier)
            + plain(label)
            + (1 + encoded_len_varint(timestamp))
            + field_length(value.len());
        if self.encoded.len() - self.row_start + length > limits::ROW_READ_BYTES {
            return Err(ErrorKind::FailedPrecondition.because(format!(
                "Row \"{}\" is larger than {} MiB and cannot be read whole: use a filter",
                key.row.escape_ascii(),
                limits::ROW_READ_BYTES >> 20
            )));
        }

        let out = &mut self.encoded;
        out.reserve(field_length(length) + 2 * COMMIT_ROW.len());
        out.push(CHUNK);
        self.last_chunk = (out.len(), length);
        put_number(out, length as u64);
        put_field(out, ROW_KEY, row);
        put_wrapped(out, FAMILY, family);
        put_wrapped(out, QUALIFIER, qualifier);
        out.push(TIMESTAMP);
        put_number(out, timestamp);
        put_field(out, LABEL, label);
        put_field(out, VALUE, Some(value));
        self.cells_in_row += 1;
        Ok(true)
    }

    fn restart_row(&mut self) {
        self.encoded.truncate(self.row_start);
        self.cells_in_row = 0;
        self.last_column = None;
    }
}

fn field_length(content: usize) -> usize {
    1 + encoded_len_varint(content as u64) + content
}

fn put_field(out: &mut Vec<u8>, tag: u8, field: Option<&[u8]>) {
    if let Some(bytes) = field {
        out.push(tag);
        put_string(out, bytes);
    }
}

fn put_wrapped(out: &mut Vec<u8>, tag: u8, field: Option<&[u8]>) {
    if let Some(bytes) = field {
        out.push(tag);
        put_number(out, field_length(bytes.len()) as u64);
        put_field(out, WRAPPED, field);
    }
}
