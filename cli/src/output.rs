//! Shows users' bytes so that they stay data, in a terminal, a spreadsheet or JSON.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, StdoutLock, Write};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use indicatif::{ProgressBar, ProgressStyle};
use serde::{Deserialize, Serialize};
use tabella_client::Row;

pub(crate) fn stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

/// Says something on standard error. A message may quote a file or a server, so it is escaped.
pub(crate) fn note(message: impl Display) {
    for line in message.to_string().lines() {
        let line: String =
            line.chars().map(|it| if is_unprintable(it) { '\u{fffd}' } else { it }).collect();
        // There is nowhere left to report a failure.
        let _ = writeln!(io::stderr(), "{line}");
    }
}

/// A bar on standard error, if that is a terminal. Without a length, it is a spinner.
pub(crate) fn progress(length: Option<u64>, template: &str) -> ProgressBar {
    let bar = length.map_or_else(ProgressBar::new_spinner, ProgressBar::new);
    bar.set_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    );
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar.with_finish(indicatif::ProgressFinish::AndClear)
}

/// Controls, and the marks that reorder text.
fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text that cannot control a terminal. Everything else becomes an escape.
pub(crate) fn printable(bytes: &[u8]) -> String {
    escaped(bytes, is_unprintable)
}

fn escaped(bytes: &[u8], must_escape: impl Fn(char) -> bool) -> String {
    let mut text = String::with_capacity(bytes.len());
    for part in bytes.utf8_chunks() {
        for character in part.valid().chars() {
            // Writing to a string cannot fail.
            let _ = match character {
                _ if !must_escape(character) => text.write_char(character),
                ..'\u{80}' => write!(text, "{}", (character as u8).escape_ascii()),
                _ => write!(text, "{}", character.escape_unicode()),
            };
        }
        text.extend(part.invalid().escape_ascii().map(char::from));
    }
    text
}

/// A CSV field that a spreadsheet will not take for a formula. Numbers stay as they are.
fn inert(bytes: &[u8]) -> String {
    let text = escaped(bytes, |it| is_unprintable(it) && !matches!(it, '\t' | '\n' | '\r'));
    let is_number = text.bytes().skip(1).all(|it| it.is_ascii_digit() || it == b'.')
        && text.parse::<f64>().is_ok();
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula && !is_number { format!("'{text}") } else { text }
}

/// Bytes in JSON: a string if they are UTF-8, and otherwise `{"base64": ...}`.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string or {\"base64\": ...}")]
pub(crate) enum JsonBytes<'a> {
    Text(Cow<'a, str>),
    Binary { base64: String },
}

impl<'a> JsonBytes<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or_else(
            |_| Self::Binary { base64: STANDARD.encode(bytes) },
            |it| Self::Text(it.into()),
        )
    }

    pub(crate) fn into_bytes(self) -> Result<Bytes, base64::DecodeError> {
        match self {
            Self::Text(text) => Ok(text.into_owned().into()),
            Self::Binary { base64 } => Ok(STANDARD.decode(base64)?.into()),
        }
    }
}

/// A line of `scan --format jsonl`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JsonRow<'a> {
    pub key: JsonBytes<'a>,
    pub cells: Vec<JsonCell<'a>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JsonCell<'a> {
    pub family: Cow<'a, str>,
    pub qualifier: JsonBytes<'a>,
    pub timestamp: Option<i64>,
    pub value: JsonBytes<'a>,
}

pub(crate) fn write_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}

/// How rows are printed.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    /// For people
    Table,
    /// One line for each cell
    Csv,
    /// One line for each row; `import` reads it back exactly
    Jsonl,
}

impl Format {
    pub(crate) fn begin(self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Csv => writeln!(out, "key,family,qualifier,timestamp,value"),
            Self::Table | Self::Jsonl => Ok(()),
        }
    }

    pub(crate) fn write(self, out: &mut impl Write, row: &Row) -> io::Result<()> {
        match self {
            Self::Table => write_for_people(out, row),
            Self::Csv => write_csv(out, row),
            Self::Jsonl => {
                let cells = row.cells.iter().map(|cell| JsonCell {
                    family: Cow::Borrowed(&cell.family),
                    qualifier: JsonBytes::new(&cell.qualifier),
                    timestamp: Some(cell.timestamp),
                    value: JsonBytes::new(&cell.value),
                });
                write_json(out, &JsonRow { key: JsonBytes::new(&row.key), cells: cells.collect() })
            }
        }
    }
}

fn write_for_people(out: &mut impl Write, row: &Row) -> io::Result<()> {
    const WIDEST_ALIGNED: usize = 40;
    let columns: Vec<_> =
        row.cells.iter().map(|it| format!("{}:{}", it.family, printable(&it.qualifier))).collect();
    let width =
        columns.iter().map(|column| column.chars().count()).max().unwrap_or(0).min(WIDEST_ALIGNED);
    writeln!(out, "{}", printable(&row.key))?;
    for (column, cell) in columns.iter().zip(&row.cells) {
        writeln!(
            out,
            "  {column:width$}  {:24}  {}",
            time(cell.timestamp),
            printable(&cell.value)
        )?;
    }
    Ok(())
}

/// A timestamp is the user's data, and need not be a date at all.
fn time(micros: i64) -> String {
    const YEARS_1973_TO_9999: std::ops::Range<i64> = 100_000_000_000_000..253_402_300_800_000_000;
    let time = prost_types::Timestamp {
        seconds: micros / 1_000_000,
        nanos: (micros % 1_000_000) as i32 * 1_000,
    };
    if YEARS_1973_TO_9999.contains(&micros) { time.to_string() } else { format!("@{micros}") }
}

fn write_csv(out: &mut impl Write, row: &Row) -> io::Result<()> {
    // Quoting every text keeps it in one cell in spreadsheets that split at semicolons.
    let mut lines =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    for cell in &row.cells {
        let timestamp = cell.timestamp.to_string();
        let fields =
            [&row.key, cell.family.as_bytes(), &cell.qualifier, timestamp.as_bytes(), &cell.value];
        lines.write_record(fields.map(inert))?;
    }
    out.write_all(&lines.into_inner().map_err(|error| error.into_error())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_control_a_terminal() {
        assert_eq!(printable("é\x1b[2J\n\u{9b}\u{202e}".as_bytes()), r"é\x1b[2J\n\u{9b}\u{202e}");
        assert_eq!(printable(b"a\xff"), r"a\xff");
    }

    #[test]
    fn formulas_are_disarmed_and_numbers_are_not() {
        for formula in ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1", "-inf"] {
            assert_eq!(inert(formula.as_bytes()), format!("'{formula}"));
        }
        for plain in ["-12.5", "+3", "a=b", "two\nlines", ""] {
            assert_eq!(inert(plain.as_bytes()), plain);
        }
    }
}
