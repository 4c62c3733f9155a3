//! `tabella table`.

use std::io::Write;

use anyhow::Result;
use tabella_client::{Client, Family};

use super::ClientCommand;
use crate::output;

#[derive(clap::Args)]
pub(super) struct Tables {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a table
    Create {
        /// The table
        name: String,
        /// Its column families
        #[arg(long, env = "TABELLA_FAMILY", value_name = "F", num_args = 1.., value_delimiter = ',', required = true)]
        family: Vec<String>,
        /// Let compaction discard all but this many versions of each cell [default: keep all]
        #[arg(long, env = "TABELLA_MAX_VERSIONS", value_name = "N")]
        max_versions: Option<u32>,
    },
    /// Print the names of the tables
    List,
    /// Delete a table and its rows
    Drop {
        /// The table
        name: String,
    },
    /// Rewrite a table, applying its garbage collection rules
    Compact {
        /// The table
        name: String,
    },
}

impl ClientCommand for Tables {
    async fn run(self, client: Client) -> Result<()> {
        match self.action {
            Action::Create { name, family, max_versions } => {
                let family = family
                    .iter()
                    .map(|it| max_versions.into_iter().fold(Family::new(it), Family::max_versions));
                client.create_table(&name, family).await?;
            }
            Action::List => {
                let mut out = output::stdout();
                client.list_tables().await?.iter().try_for_each(|name| writeln!(out, "{name}"))?;
                out.flush()?;
            }
            Action::Drop { name } => client.delete_table(&name).await?,
            Action::Compact { name } => {
                let _spinner = output::progress(None, "{spinner} compacting for {elapsed}");
                client.table(&name).compact().await?;
            }
        }
        Ok(())
    }
}
