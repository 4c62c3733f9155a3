//! `tabella put`, `get`, `delete` and `scan`.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Result, ensure};
use bytes::Bytes;
use clap::builder::{OsStringValueParser, TypedValueParser};
use futures::TryStreamExt;
use indicatif::ProgressBar;
use tabella_client::{Client, Filter, Mutation, Table};

use super::{ClientCommand, bytes, wrong_usage};
use crate::output::{self, Format, JsonBytes};

#[derive(clap::Args)]
struct OneRow {
    /// The table
    table: String,
    /// The row's key
    #[arg(value_parser = bytes(), allow_negative_numbers = true)]
    row: Bytes,
}

#[derive(clap::Args)]
pub(super) struct Put {
    #[command(flatten)]
    target: OneRow,
    /// The cells: family, qualifier and value
    #[arg(value_name = "F:Q=VALUE", required = true, value_parser = OsStringValueParser::new().try_map(cell))]
    cells: Vec<(String, Bytes, Bytes)>,
}

fn cell(argument: OsString) -> Result<(String, Bytes, Bytes), &'static str> {
    let mut rest = Bytes::from(argument.into_vec());
    let mut up_to = |separator| {
        let end = rest
            .iter()
            .position(|&byte| byte == separator)
            .ok_or("write it as FAMILY:QUALIFIER=VALUE")?;
        Ok::<_, &str>(rest.split_to(end + 1).slice(..end))
    };
    Ok((String::from_utf8_lossy(&up_to(b':')?).into_owned(), up_to(b'=')?, rest))
}

impl ClientCommand for Put {
    async fn run(self, client: Client) -> Result<()> {
        let set = |row: Mutation, (family, qualifier, value): (String, _, _)| {
            row.set(&family, qualifier, value)
        };
        let mutation = self.cells.into_iter().fold(Mutation::new(self.target.row), set);
        Ok(client.table(&self.target.table).write(mutation).await?)
    }
}

#[derive(clap::Args)]
pub(super) struct Delete {
    #[command(flatten)]
    target: OneRow,
}

impl ClientCommand for Delete {
    async fn run(self, client: Client) -> Result<()> {
        Ok(client
            .table(&self.target.table)
            .write(Mutation::new(self.target.row).delete_row())
            .await?)
    }
}

#[derive(clap::Args)]
struct Printing {
    /// How to print rows
    #[arg(long, env = "TABELLA_FORMAT", default_value = "table")]
    format: Format,
    /// Print only the newest N versions of each cell [default: all]
    #[arg(long, env = "TABELLA_VERSIONS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    versions: Option<u32>,
}

impl Printing {
    /// Returns how many rows there were.
    async fn print(&self, table: &Table, scan: tabella_client::Scan) -> Result<u64> {
        let mut rows = table.scan(
            self.versions.map(Filter::latest).into_iter().fold(scan, tabella_client::Scan::filter),
        );
        let count = match std::io::stdout().is_terminal() {
            true => ProgressBar::hidden(),
            false => output::progress(None, "{spinner} {human_pos} rows"),
        };
        let (mut out, mut next) = (output::stdout(), rows.try_next().await?);
        self.format.begin(&mut out)?;
        while let Some(row) = next {
            self.format.write(&mut out, &row)?;
            count.inc(1);
            next = rows.try_next().await?;
        }
        out.flush()?;
        Ok(count.position())
    }
}

#[derive(clap::Args)]
pub(super) struct Get {
    #[command(flatten)]
    target: OneRow,
    #[command(flatten)]
    printing: Printing,
}

impl ClientCommand for Get {
    async fn run(self, client: Client) -> Result<()> {
        let OneRow { table, row } = self.target;
        let found =
            self.printing.print(&client.table(&table), tabella_client::Scan::keys([&row])).await?;
        ensure!(found > 0, "table {table} has no row \"{}\"", output::printable(&row));
        Ok(())
    }
}

#[derive(clap::Args)]
pub(super) struct Scan {
    /// The table
    table: String,
    /// The first key
    #[arg(long, env = "TABELLA_START", value_name = "K", value_parser = bytes(), allow_hyphen_values = true)]
    start: Option<Bytes>,
    /// The key to stop before
    #[arg(long, env = "TABELLA_END", value_name = "K", value_parser = bytes(), allow_hyphen_values = true)]
    end: Option<Bytes>,
    /// Only keys that begin with this
    #[arg(long, env = "TABELLA_PREFIX", value_name = "P", value_parser = bytes(), allow_hyphen_values = true)]
    prefix: Option<Bytes>,
    /// Only the keys of this line from `tabella splits`
    #[arg(long, env = "TABELLA_SPLIT", value_name = "LINE", value_parser = split, conflicts_with_all = ["start", "end"])]
    split: Option<(Bytes, Bytes)>,
    /// Stop after this many rows
    #[arg(long, env = "TABELLA_LIMIT", value_name = "N")]
    limit: Option<u64>,
    /// Go from the highest key down
    #[arg(long, env = "TABELLA_REVERSE", value_parser = super::switch())]
    reverse: bool,
    #[command(flatten)]
    printing: Printing,
}

fn split(line: &str) -> Result<(Bytes, Bytes)> {
    #[derive(serde::Deserialize)]
    struct Bounds<'a> {
        start: JsonBytes<'a>,
        end: JsonBytes<'a>,
    }
    let Bounds { start, end } = serde_json::from_str(line)?;
    Ok((start.into_bytes()?, end.into_bytes()?))
}

impl ClientCommand for Scan {
    async fn run(self, client: Client) -> Result<()> {
        let (start, end) =
            self.split.unwrap_or((self.start.unwrap_or_default(), self.end.unwrap_or_default()));
        let mut scan =
            tabella_client::Scan::prefix(self.prefix.unwrap_or_default()).within(&start[..]..);
        if !end.is_empty() {
            if start > end {
                wrong_usage("--start lies above --end; give them low to high, also with --reverse");
            }
            scan = scan.within(..&end[..]);
        }
        if self.reverse {
            scan = scan.reversed();
        }
        if let Some(limit) = self.limit {
            scan = scan.limit(limit);
        }
        self.printing.print(&client.table(&self.table), scan).await.map(drop)
    }
}
