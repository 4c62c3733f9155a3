//! `tabella splits`.

use std::io::Write;

use anyhow::Result;
use serde_json::json;
use tabella_client::{Client, Scan};

use crate::commands::ClientCommand;
use crate::output::{self, JsonBytes};

#[derive(clap::Args)]
pub(crate) struct Splits {
    /// The table
    table: String,
}

impl ClientCommand for Splits {
    async fn run(self, client: Client) -> Result<()> {
        let mut out = output::stdout();
        for split in client.table(&self.table).splits(&Scan::all()).await? {
            let (start, end) = (JsonBytes::new(&split.start), JsonBytes::new(&split.end));
            let line =
                json!({ "start": start, "end": end, "server": split.server, "bytes": split.bytes });
            output::write_json(&mut out, &line)?;
        }
        Ok(out.flush()?)
    }
}
