//! The `tabella` command: wires the roles together, and has the commands.
//!
//! This library exists for the project's own tests and examples. Programs use `tabella-client`.

#![doc(hidden)]

mod backup;
mod commands;
mod import;
pub mod node;
mod output;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;

/// Runs the command that the process was started with.
pub fn run() -> ExitCode {
    let command = commands::Arguments::parse();
    let is_closed_pipe = |error: &anyhow::Error| {
        error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    };
    match command.run() {
        Err(error) if !is_closed_pipe(&error) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Runs an example from the documentation against a server of its own, given as `HOST:PORT`.
///
/// # Panics
///
/// If the example fails.
pub fn example(example: impl AsyncFnOnce(&str) -> anyhow::Result<()>) {
    let run = || {
        tokio::runtime::Runtime::new()?.block_on(async {
            let node = node::Node::start(node::Settings::ephemeral()).await?;
            example(&node.address().to_string()).await?;
            node.stop().await
        })
    };
    run().expect("the example failed");
}
