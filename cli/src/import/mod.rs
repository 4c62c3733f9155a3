//! `tabella import`: reads a file's records, and writes them as rows.

mod fields;
mod jsonl;
mod layout;
mod loader;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use tabella_client::Client;
use tabella_proto::limits;

use crate::commands::ClientCommand;
use crate::output;
use loader::Loader;

/// Escapes and base64 can make the largest row about this long.
const MAX_RECORD_BYTES: usize = 2 * limits::ROW_WRITE_BYTES;
/// The format and the delimiter are told from this much of the start.
const HEAD_BYTES: u64 = 256 << 10;

#[derive(clap::Args)]
pub(crate) struct Import {
    /// The table, which is created if need be
    table: String,
    /// The file, or - for standard input
    file: PathBuf,
    /// The CSV column that holds the row keys [default: the first]
    #[arg(long, env = "TABELLA_KEY", value_name = "COLUMN")]
    key: Option<String>,
    /// The family for CSV columns
    #[arg(long, env = "TABELLA_FAMILY", value_name = "F", default_value = "cf")]
    family: String,
    /// The CSV delimiter [default: the header's comma, semicolon or tab]
    #[arg(long, env = "TABELLA_DELIMITER", value_name = "C", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// Let a repeated key add its cells to the row, and not replace it
    #[arg(long, env = "TABELLA_MERGE", value_parser = crate::commands::switch())]
    merge: bool,
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("it must be one ASCII character, or `tab`"),
    }
}

/// One row, as a file gives it.
struct Record {
    line: u64,
    key: Bytes,
    cells: Vec<Cell>,
}

struct Cell {
    family: Arc<str>,
    qualifier: Bytes,
    timestamp: Option<i64>,
    /// `None` for a blank in `cbt`'s layout, which means that there is no cell.
    value: Option<Bytes>,
}

/// The records of a file, in one of its formats.
trait Records {
    /// The families that are known before any record is.
    fn families(&self) -> Vec<Arc<str>>;

    fn next(&mut self) -> Result<Option<Record>>;
}

impl ClientCommand for Import {
    async fn run(self, client: Client) -> Result<()> {
        let is_stdin = self.file.as_os_str() == "-";
        let name = if is_stdin { "standard input".into() } else { self.file.display().to_string() };
        let (input, length): (Box<dyn Read>, _) = if is_stdin {
            (Box::new(io::stdin()), None)
        } else {
            let file = File::open(&self.file).with_context(|| format!("cannot read {name}"))?;
            let length = file.metadata()?.len();
            (Box::new(file), Some(length).filter(|length| *length > 0))
        };
        let template = if length.is_some() {
            "{wide_bar} {bytes}/{total_bytes} {eta}"
        } else {
            "{spinner} {bytes}"
        };
        let bar = output::progress(length, template);

        let mut loader = Loader::new(client, self.table.clone(), self.merge, bar.clone());
        let loaded = async { loader.load(&mut *self.records(bar.wrap_read(input))?).await }.await;
        bar.finish_and_clear();
        loader.warn_of_repeats();
        match loaded {
            Ok(()) => {
                Ok(writeln!(io::stdout(), "imported {} into {}", loader.summary(), self.table)?)
            }
            Err(error) => bail!("{name}: {error:#}\n{} written", loader.summary()),
        }
    }
}

impl Import {
    fn records(&self, mut input: impl Read + 'static) -> Result<Box<dyn Records>> {
        let mut head = Vec::new();
        (&mut input).take(HEAD_BYTES).read_to_end(&mut head)?;
        let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head);
        let input: Box<dyn BufRead> =
            Box::new(BufReader::new(Cursor::new(head.to_vec()).chain(input)));
        let marks = Vec::from_iter(head.iter().filter(|it| !it.is_ascii_whitespace()).take(2));
        ensure!(marks != [&b'[', &b'{'], "it is a JSON array: give one object on each line");
        // An empty input is what `scan` makes of an empty table.
        if marks == [&b'{', &b'"'] || head.is_empty() {
            return Ok(Box::new(jsonl::JsonLines::new(input)));
        }
        let delimiter = self.delimiter.map_or_else(|| fields::find_delimiter(head), Ok)?;
        let fields = fields::Fields::new(input, delimiter);
        Ok(Box::new(layout::Csv::new(fields, self.key.as_deref(), &self.family)?))
    }
}
