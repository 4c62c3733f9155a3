//! The command line. `docs/commands.md` is its manual.

mod check;
mod connection;
mod demo;
mod emulator;
mod jobs;
mod query;
mod rows;
mod serve;
mod status;
mod tables;

use std::io::Write;
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use bytes::Bytes;
use bytesize::ByteSize;
use clap::builder::{BoolishValueParser, OsStringValueParser, TypedValueParser};
use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::Builder;

use crate::backup::{Backup, Restore};
use crate::import::Import;
use crate::output;
use connection::Connection;
use serve::Serve;

/// A Bigtable and a Datastore that you run yourself.
#[derive(Parser)]
#[command(name = "tabella", version, arg_required_else_help = true)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a server: alone with a data folder, or in a cluster
    Serve(Serve),
    /// Run a server with a small sample, and show what to try
    Demo(Serve),
    /// Run a server under the flags of Google's emulators
    Emulator(emulator::Emulator),
    /// Create, list, drop and compact tables
    Table(Connected<tables::Tables>),
    /// Write cells of one row
    Put(Connected<rows::Put>),
    /// Print one row
    Get(Connected<rows::Get>),
    /// Delete one row
    Delete(Connected<rows::Delete>),
    /// Print the rows in a range of keys
    Scan(Connected<rows::Scan>),
    /// Load a CSV file, or the output of `scan --format jsonl`
    Import(Connected<Import>),
    /// Run a GQL query
    Query(Connected<query::Gql>),
    /// Verify checksums, the catalog against the chunk store, and indexes against entities
    Check(Connected<check::Check>),
    /// Copy everything to a folder or a bucket, while it is in use
    Backup(Connected<Backup>),
    /// Copy a backup into an empty server
    Restore(Connected<Restore>),
    /// Show the master, the servers and the tablets
    Status(Connected<status::Status>),
    #[command(flatten)]
    Job(jobs::Command),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// A command that talks to a server.
pub(crate) trait ClientCommand: clap::Args {
    async fn run(self, client: tabella_client::Client) -> Result<()>;
}

#[derive(clap::Args)]
struct Connected<C: ClientCommand> {
    #[command(flatten)]
    command: C,
    #[command(flatten)]
    connection: Connection,
}

impl<C: ClientCommand> Connected<C> {
    fn run(self) -> Result<()> {
        // Reading files and printing block this thread, so connections get one of their own.
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        runtime.block_on(async { self.command.run(self.connection.open().await?).await })
    }
}

impl Arguments {
    pub(crate) fn run(self) -> Result<()> {
        match self.command {
            Command::Serve(serve) => serve.run(async |_| Ok(())),
            Command::Demo(serve) => serve.run(demo::show),
            Command::Table(command) => command.run(),
            Command::Put(command) => command.run(),
            Command::Get(command) => command.run(),
            Command::Delete(command) => command.run(),
            Command::Scan(command) => command.run(),
            Command::Import(command) => command.run(),
            Command::Emulator(command) => command.run(),
            Command::Query(command) => command.run(),
            Command::Check(command) => command.run(),
            Command::Backup(command) => command.run(),
            Command::Restore(command) => command.run(),
            Command::Job(command) => command.run(),
            Command::Status(command) => command.run(),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "tabella", &mut script);
                Ok(output::stdout().write_all(&script)?)
            }
        }
    }
}

/// Parses a size with its unit, such as `64MiB`.
fn size<const LEAST: u64>(text: &str) -> Result<u64, String> {
    const MOST: u64 = 1 << 50;
    let bytes = text.parse::<ByteSize>()?.as_u64();
    let wrong = || format!("it must be from {} to {}", ByteSize(LEAST), ByteSize(MOST));
    (LEAST..=MOST).contains(&bytes).then_some(bytes).ok_or_else(wrong)
}

/// Keys and values are bytes, and need not be UTF-8.
fn bytes() -> impl TypedValueParser<Value = Bytes> {
    OsStringValueParser::new().map(|argument| argument.into_vec().into())
}

/// Lets a switch's variable be `1`, `yes` and the like.
pub(crate) fn switch() -> BoolishValueParser {
    BoolishValueParser::new()
}

/// Ends the process as for any other wrong usage.
fn wrong_usage(message: impl std::fmt::Display) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("{message}\n")).exit()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(command: &clap::Command) {
        for flag in command.get_arguments().filter(|it| it.get_long().is_some()) {
            let variable =
                format!("TABELLA_{}", flag.get_long().unwrap().replace('-', "_").to_uppercase());
            assert_eq!(flag.get_env(), Some(variable.as_ref()), "{}", command.get_name());
        }
        command.get_subcommands().for_each(check);
    }

    #[test]
    fn every_flag_has_a_variable() {
        Arguments::command().debug_assert();
        check(&Arguments::command());
    }
}
