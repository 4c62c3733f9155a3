//! The commands for batch jobs.

mod splits;

use anyhow::Result;

use super::Connected;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print a table's input splits, one on each line
    Splits(Connected<splits::Splits>),
}

impl Command {
    pub(super) fn run(self) -> Result<()> {
        match self {
            Self::Splits(command) => command.run(),
        }
    }
}
