//! `tabella status`.

use std::io::Write;

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::json;
use tabella_client::Client;
use tabella_proto::directory::{ClusterStatus, Server};

use super::ClientCommand;
use crate::output::{self, JsonBytes, printable};

#[derive(clap::Args)]
pub(super) struct Status {
    /// Print JSON
    #[arg(long, env = "TABELLA_JSON", value_parser = super::switch())]
    json: bool,
}

fn address(server: &Option<Server>) -> Option<&str> {
    server.as_ref().map(|server| server.address.as_str())
}

impl ClientCommand for Status {
    async fn run(self, client: Client) -> Result<()> {
        let (status, mut out) = (client.router().directory().status().await?, output::stdout());
        if self.json {
            let servers = status.servers.iter().map(|server| json!({ "address": server.address }));
            let tablets = status.tablets.iter().map(|tablet| {
                json!({
                    "table": tablet.table,
                    "start": JsonBytes::new(&tablet.range.start),
                    "end": JsonBytes::new(&tablet.range.end),
                    "server": address(&tablet.server),
                    "bytes": tablet.bytes,
                })
            });
            let (servers, tablets) = (Vec::from_iter(servers), Vec::from_iter(tablets));
            let status = json!({ "master": address(&status.master), "servers": servers, "tablets": tablets });
            output::write_json(&mut out, &status)?;
        } else {
            write_for_people(&mut out, &status)?;
        }
        Ok(out.flush()?)
    }
}

fn write_for_people(out: &mut impl Write, status: &ClusterStatus) -> Result<()> {
    writeln!(out, "master  {}", address(&status.master).unwrap_or("none"))?;
    for server in &status.servers {
        let own = || status.tablets.iter().filter(|tablet| tablet.server.as_ref() == Some(server));
        let bytes = ByteSize(own().map(|tablet| tablet.bytes).sum());
        writeln!(out, "server  {}  tablets: {}  {bytes}", server.address, own().count())?;
    }
    for tablets in status.tablets.chunk_by(|a, b| a.table == b.table) {
        writeln!(out, "\n{}", tablets[0].table)?;
        for tablet in tablets {
            let (server, bytes) =
                (address(&tablet.server).unwrap_or("unassigned"), ByteSize(tablet.bytes));
            let (start, end) = (printable(&tablet.range.start), printable(&tablet.range.end));
            writeln!(out, "  {server}  {bytes:>10}  [{start} .. {end})")?;
        }
    }
    Ok(())
}
