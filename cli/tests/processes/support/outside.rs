//! etcd and MinIO.

use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use super::process::{Process, free_address, http, wait_until};

pub struct Etcd {
    pub url: String,
    process: Process,
    command: Command,
    _folder: TempDir,
}

impl Etcd {
    pub fn start() -> Self {
        Self::start_with("http", &[])
    }

    pub fn start_with(scheme: &str, flags: &[&str]) -> Self {
        let (url, peer) =
            (format!("{scheme}://{}", free_address()), format!("http://{}", free_address()));
        let (mut command, _folder) = (Command::new("etcd"), TempDir::new().unwrap());
        command.arg("--data-dir").arg(_folder.path().join("etcd")).args(flags);
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        command.arg(format!("--initial-cluster=default={peer}"));
        Self { url, process: Self::launch(&mut command), command, _folder }
    }

    pub fn kill(&mut self) {
        self.process.end(Signal::KILL);
    }

    pub fn restart(&mut self) {
        self.process = Self::launch(&mut self.command);
    }

    fn launch(command: &mut Command) -> Process {
        let process = Process::start(command);
        wait_until("etcd serves", || {
            process.log().contains("ready to serve client requests").then_some(())
        });
        process
    }
}

pub struct Minio {
    pub process: Process,
    address: String,
    _folder: TempDir,
}

impl Minio {
    /// With the one bucket `tabella`.
    pub fn start() -> Self {
        let (address, _folder) = (free_address(), TempDir::new().unwrap());
        std::fs::create_dir(_folder.path().join("tabella")).unwrap();
        let mut command = Command::new("minio");
        command.args(["server", "--address", &address]).arg(_folder.path());
        command.envs(
            ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")),
        );
        command.envs([("MINIO_ROOT_USER", "tabella"), ("MINIO_ROOT_PASSWORD", "test-secret")]);
        let process = Process::start(&mut command);
        wait_until("MinIO serves", || {
            http(&address, "GET /minio/health/cluster", &[], "").filter(|it| it.0 == 200)
        });
        Self { process, address, _folder }
    }

    pub fn settings(&self) -> Vec<(String, String)> {
        let settings = [
            ("AWS_ENDPOINT", &format!("http://{}", self.address)[..]),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "tabella"),
            ("AWS_SECRET_ACCESS_KEY", "test-secret"),
        ];
        settings.map(|(name, value)| (name.into(), value.into())).into()
    }
}
