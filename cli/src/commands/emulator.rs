//! `tabella emulator`: `serve`, under the flags of Google's emulators.

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};

use super::Serve;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Service {
    Bigtable,
    Datastore,
}

#[derive(clap::Args)]
pub(super) struct Emulator {
    /// The emulator to stand in for; both services are there either way
    service: Service,
    #[arg(value_parser = ["start"], hide = true)]
    start: Option<String>,
    /// Where to listen [default: localhost:8086 for Bigtable, localhost:8081 for Datastore]
    #[arg(long, env = "TABELLA_HOST_PORT", value_name = "ADDR")]
    host_port: Option<String>,
    /// The project to print; any can be used
    #[arg(long, env = "TABELLA_PROJECT")]
    project: Option<String>,
    /// Where data is kept [default: nowhere for Bigtable, ./tabella-data for Datastore]
    #[arg(long, env = "TABELLA_DATA_DIR", value_name = "DIR")]
    data_dir: Option<OsString>,
    /// Keep nothing, and serve POST /reset and POST /shutdown
    #[arg(long, env = "TABELLA_NO_STORE_ON_DISK", value_parser = super::switch())]
    no_store_on_disk: bool,
    /// Keep data, also for Bigtable
    #[arg(long, env = "TABELLA_STORE_ON_DISK", value_parser = super::switch(), conflicts_with = "no_store_on_disk")]
    store_on_disk: bool,
    /// Has no effect: reads are always strongly consistent
    #[arg(long, env = "TABELLA_CONSISTENCY", value_name = "SHARE")]
    consistency: Option<f64>,
    /// Has no effect: it never asks a question
    #[arg(long, short, env = "TABELLA_QUIET", value_parser = super::switch())]
    quiet: bool,
    /// Listen beyond loopback without a token
    #[arg(long, env = "TABELLA_INSECURE", value_parser = super::switch())]
    insecure: bool,
    /// More flags for `serve`
    #[arg(last = true)]
    more: Vec<OsString>,
}

impl Emulator {
    pub(super) fn run(self) -> Result<()> {
        let (variable, port, ready) = match self.service {
            Service::Bigtable => {
                ("BIGTABLE_EMULATOR_HOST", 8086, "Cloud Bigtable emulator running on")
            }
            Service::Datastore => {
                ("DATASTORE_EMULATOR_HOST", 8081, "Dev App Server is now running on")
            }
        };
        let listen = self
            .host_port
            .unwrap_or(format!("localhost:{port}"))
            .replace("localhost:", "127.0.0.1:");
        let mut flags: Vec<OsString> = vec!["serve".into(), "--listen".into(), listen.into()];
        match self.data_dir.filter(|_| !self.no_store_on_disk) {
            Some(folder) => flags.extend(["--data".into(), folder]),
            None if self.store_on_disk
                || (self.service == Service::Datastore && !self.no_store_on_disk) => {}
            None => flags.push("--ephemeral".into()),
        }
        flags.extend(self.insecure.then(|| "--insecure".into()).into_iter().chain(self.more));
        // The flags above have settled where data goes, whatever the environment says for `serve`.
        let serve = Serve::command().mut_arg("data", |data| data.env(None));
        Serve::from_arg_matches(&serve.get_matches_from(flags))?.run(async |node| {
            let mut lines = format!("export {variable}={}\n", node.address());
            if let Some(project) = self.project.filter(|it| {
                it.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
            }) {
                lines += &format!(
                    "export {}={project}\n",
                    if self.service == Service::Datastore {
                        "DATASTORE_PROJECT_ID"
                    } else {
                        "GOOGLE_CLOUD_PROJECT"
                    }
                );
            }
            writeln!(io::stdout(), "{lines}# {ready} {}", node.address())?;
            // Some launchers read one stream, and some the other.
            crate::output::note(format_args!("{ready} {}", node.address()));
            Ok(())
        })
    }
}
