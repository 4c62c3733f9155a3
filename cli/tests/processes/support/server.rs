//! `tabella` as a server, and as a command.

use std::io::{Seek, Write};
use std::process::Command;

use rustix::process::Signal;
use tabella_client::Client;
use tempfile::TempDir;

use super::{Process, wait_until};

pub fn tabella() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tabella"));
    command.env_clear();
    command
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}", self.err);
        self.out
    }

    #[track_caller]
    pub fn fails(&self, code: i32, cause: &str) {
        assert!(
            self.code == code && self.err.contains(cause),
            "expected {code} and {cause:?}: {self:?}"
        );
    }
}

pub fn run(command: &mut Command, input: &[u8]) -> Output {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input).and_then(|()| file.rewind()).unwrap();
    let output = command.stdin(file).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output {
        code: output.status.code().unwrap(),
        out: text(&output.stdout),
        err: text(&output.stderr),
    }
}

pub struct Server {
    pub address: String,
    pub process: Process,
    /// Where it and its commands run.
    pub folder: TempDir,
    command: Command,
}

impl Server {
    pub fn start(flags: &[&str]) -> Self {
        let mut command = tabella();
        command.arg("serve").args(flags);
        Self::start_in(TempDir::new().unwrap(), command)
    }

    pub fn start_in(folder: TempDir, mut command: Command) -> Self {
        command.current_dir(&folder).env("TABELLA_LISTEN", "127.0.0.1:0");
        let (process, address) = Self::launch(&mut command);
        command.env("TABELLA_LISTEN", &address);
        Self { address, process, folder, command }
    }

    fn launch(command: &mut Command) -> (Process, String) {
        let process = Process::start(command);
        let address = wait_until("the server serves", || {
            let log = process.log();
            assert!(!log.contains("error: "), "{log}");
            Some(log.split_once("serving on ")?.1.split_once('\n')?.0.to_owned())
        });
        (process, address)
    }

    pub fn kill(&mut self) {
        self.process.end(Signal::KILL);
    }

    pub fn restart(&mut self) {
        self.process = Self::launch(&mut self.command).0;
    }

    /// Kills it, and serves its folder with other flags.
    pub fn restart_with(mut self, flags: &[&str]) -> Self {
        self.kill();
        let mut command = tabella();
        command.arg("serve").args(flags);
        Self::start_in(self.folder, command)
    }

    pub async fn client(&self) -> Client {
        Client::connect(&self.address).await.unwrap()
    }

    pub fn command(&self) -> Command {
        let mut command = tabella();
        command.current_dir(&self.folder).env("TABELLA_SERVER", &self.address);
        command
    }

    /// Runs a command whose arguments have no spaces.
    pub fn run(&self, line: &str) -> Output {
        self.feed(line, "")
    }

    pub fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Output {
        run(self.command().args(line.split(' ')), input.as_ref())
    }

    pub fn status(&self) -> serde_json::Value {
        serde_json::from_str(&self.run("status --json").ok()).unwrap()
    }
}
