//! The commands for batch jobs.

mod splits;
mod trees;
mod wordcount;

use anyhow::Result;

use super::Connected;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print a table's input splits, one on each line
    Splits(Connected<splits::Splits>),
    /// Count the words in files, and store the counts as fragments
    Wordcount(Connected<wordcount::WordCount>),
    /// Print those counts
    Fragments(Connected<wordcount::Counts>),
    /// Cut, store and compute over trees
    Tree(Connected<trees::Trees>),
}

impl Command {
    pub(super) fn run(self) -> Result<()> {
        match self {
            Self::Splits(command) => command.run(),
            Self::Wordcount(command) => command.run(),
            Self::Fragments(command) => command.run(),
            Self::Tree(command) => command.run_or_generate(),
        }
    }
}
