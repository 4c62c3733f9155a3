//! The flags of every command that talks to a server.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tabella_client::{Client, ErrorKind, Options};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct Connection {
    /// The server; or several, with commas between them
    #[arg(
        long,
        global = true,
        env = "TABELLA_SERVER",
        value_name = "ADDR",
        default_value = "127.0.0.1:8086"
    )]
    server: String,
    /// The project
    #[arg(long, global = true, env = "TABELLA_PROJECT", default_value = "local")]
    project: String,
    /// The instance
    #[arg(long, global = true, env = "TABELLA_INSTANCE", default_value = "local")]
    instance: String,
    /// A file with the server's token
    #[arg(long, global = true, env = "TABELLA_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Connect with TLS, trusting the PEM certificates in this file
    #[arg(long, global = true, env = "TABELLA_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

impl Connection {
    pub(super) async fn open(self) -> Result<Client> {
        ensure!(!self.server.contains("://"), "--server takes HOST:PORT, not a URL");
        let mut options = Options::default().project(self.project).instance(self.instance);
        if let Some(file) = &self.token_file {
            options = options.token(read_secret(file)?);
        }
        if let Some(file) = &self.tls_ca {
            options = options.tls_ca(read(file)?);
        }
        match Client::connect_with(&self.server, options).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                anyhow::bail!(
                    "{error}\nIs `tabella serve` running there? If it uses TLS, give --tls-ca."
                )
            }
            connected => Ok(connected?),
        }
    }
}

pub(super) fn read(file: &Path) -> Result<Vec<u8>> {
    std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))
}

/// A token or a password: one line, without its end.
pub(super) fn read_secret(file: &Path) -> Result<String> {
    let text =
        std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let secret = text.trim_end_matches(['\r', '\n']);
    let is_one_line = !secret.trim().is_empty() && !secret.contains(char::is_control);
    ensure!(is_one_line, "{} must hold one line that is not empty", file.display());
    Ok(secret.to_owned())
}
