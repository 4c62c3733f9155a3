//! `tabella check`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use tabella_client::Client;
use tabella_datastore::server::check_indexes;
use tabella_proto::names;

use super::ClientCommand;
use crate::output::{self, printable};

#[derive(clap::Args)]
pub(super) struct Check {}

impl ClientCommand for Check {
    async fn run(self, client: Client) -> Result<()> {
        let all = client.router().directory().status().await?.tablets;
        let (bar, mut count) =
            (output::progress(Some(all.len() as u64), "{wide_bar} {pos}/{len} tablets"), 0);
        for tablets in all.chunk_by(|a, b| a.table == b.table) {
            let table = client.route(tablets[0].table.clone());
            let starts = tablets.iter().map(|tablet| &tablet.range.start[..]).chain([&b""[..]]);
            let mut faults = match starts.eq([&b""[..]]
                .into_iter()
                .chain(tablets.iter().map(|tablet| &tablet.range.end[..])))
            {
                true => table.verify().await.unwrap_or_else(|error| vec![error.message]),
                false => vec!["its tablets leave a gap, or overlap".into()],
            };
            // The halves of a split share their chunks.
            faults.sort();
            faults.dedup();
            if faults.is_empty() && names::split_database(&table.name).is_ok() {
                faults = check_indexes(&table).await.unwrap_or_else(|error| vec![error.message]);
            }
            for fault in &faults {
                bar.suspend(|| {
                    writeln!(io::stdout(), "{}: {}", table.name, printable(fault.as_bytes()))
                })?;
            }
            count += faults.len();
            bar.inc(tablets.len() as u64);
        }
        bar.finish_and_clear();
        ensure!(count == 0, "faults found: {count}");
        Ok(writeln!(io::stdout(), "ok: checked tablets={}", all.len())?)
    }
}
