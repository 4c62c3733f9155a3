//! Splits CSV into lines of fields.
//!
//! This drives `csv-core` itself, since the `csv` crate bounds no record, takes the rest of a file
//! for the value of an unclosed quote, and counts lines wrongly after CRLF.

use std::io::BufRead;

use anyhow::{Result, anyhow, bail, ensure};
use csv_core::{ReadFieldResult, Reader, ReaderBuilder};
use tabella_proto::limits;

use super::MAX_RECORD_BYTES;

/// The fields of one record, and the line on which it begins.
pub(super) struct Line {
    pub number: u64,
    pub fields: Vec<String>,
}

pub(super) struct Fields<R> {
    input: R,
    parser: Reader,
    line: u64,
    after_carriage_return: bool,
    /// The fields of the record so far.
    buffer: Vec<u8>,
}

impl<R: BufRead> Fields<R> {
    pub(super) fn new(input: R, delimiter: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(delimiter).build();
        Self { input, parser, line: 1, after_carriage_return: false, buffer: vec![0; 4 << 10] }
    }

    /// The next record that has anything in it.
    pub(super) fn next(&mut self) -> Result<Option<Line>> {
        loop {
            match self.input.fill_buf()?.first() {
                None => return Ok(None),
                Some(b'\r' | b'\n') => self.consume(1)?,
                Some(_) => {
                    let line = self.read_record()?;
                    if line.fields.iter().any(|field| !field.trim().is_empty()) {
                        return Ok(Some(line));
                    }
                }
            }
        }
    }

    fn read_record(&mut self) -> Result<Line> {
        let (number, mut fields) = (self.line, Vec::new());
        let (mut start, mut end) = (0, 0);
        loop {
            let input = self.input.fill_buf()?;
            // A final line end completes any record but one that is inside quotes.
            let is_at_end = input.is_empty();
            let input = if is_at_end { b"\n" } else { input };
            let (result, read, written) = self.parser.read_field(input, &mut self.buffer[end..]);
            end += written;
            if !is_at_end {
                self.consume(read)?;
            }
            match result {
                ReadFieldResult::Field { record_end } => {
                    let field = str::from_utf8(&self.buffer[start..end]).map_err(|_| {
                        anyhow!("line {number} is not UTF-8: save the file with the encoding UTF-8")
                    })?;
                    ensure!(
                        fields.len() <= limits::MUTATIONS,
                        "line {number} has over {} fields",
                        limits::MUTATIONS
                    );
                    fields.push(field.to_owned());
                    start = end;
                    if record_end {
                        return Ok(Line { number, fields });
                    }
                }
                ReadFieldResult::OutputFull if end < MAX_RECORD_BYTES => {
                    self.buffer.resize(2 * end, 0)
                }
                ReadFieldResult::OutputFull => {
                    bail!("line {number} is too long for a row: is a quote left open?")
                }
                ReadFieldResult::InputEmpty if !is_at_end => {}
                ReadFieldResult::InputEmpty | ReadFieldResult::End => {
                    bail!("line {number} has a quote that is never closed")
                }
            }
        }
    }

    fn consume(&mut self, count: usize) -> Result<()> {
        for &byte in &self.input.fill_buf()?[..count] {
            self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_carriage_return));
            self.after_carriage_return = byte == b'\r';
        }
        self.input.consume(count);
        Ok(())
    }
}

/// The delimiter that cuts the header into the most fields. If names contain another, the one
/// that cuts the next record into as many fields wins.
pub(super) fn find_delimiter(head: &[u8]) -> Result<u8> {
    let counts = [b'\t', b';', b','].map(|delimiter| {
        let mut lines = Fields::new(head, delimiter);
        let mut count = || lines.next().ok().flatten().map_or(0, |line| line.fields.len());
        (count(), count(), delimiter)
    });
    let best = counts
        .iter()
        .filter(|it| it.0 > 1)
        .max_by_key(|(header, next, _)| (header == next, *header));
    match best {
        Some(&(.., delimiter)) => Ok(delimiter),
        None if counts.iter().all(|(header, next, _)| *header == 0 || *next <= 1) => Ok(b','),
        None => bail!(
            "the first line has one field, but the next has more. If it is a title above the \
             header, remove it; if there is only one column, give --delimiter"
        ),
    }
}
