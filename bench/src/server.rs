//! Starts servers on loopback, and reads what they cost from `/proc`.

use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::time::sleep;

const START_TIMEOUT: Duration = Duration::from_secs(90);
/// A process that uses under a twentieth of a core for this long has done its background work.
const QUIET: Duration = Duration::from_millis(600);

/// A process whose use of the machine can be read.
#[derive(Clone, Copy)]
pub(crate) struct Process(pub Pid);

impl Process {
    fn file(self, name: &str) -> Result<String> {
        Ok(std::fs::read_to_string(format!("/proc/{}/{name}", self.0))?)
    }

    fn field(self, file: &str, name: &str) -> Result<u64> {
        let text = self.file(file)?;
        let number = text.split_once(name).and_then(|(_, rest)| rest.split_whitespace().next());
        Ok(number.with_context(|| format!("no {name} in {file}"))?.parse()?)
    }

    /// Seconds in user and kernel mode, of all threads.
    pub(crate) fn cpu(self) -> Result<f64> {
        let stat = self.file("stat")?;
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let ticks: Result<u64, _> = fields.skip(11).take(2).map(str::parse::<u64>).sum();
        Ok(ticks? as f64 / rustix::param::clock_ticks_per_second() as f64)
    }

    pub(crate) fn peak_memory(self) -> Result<u64> {
        Ok(self.field("status", "VmHWM:")? << 10)
    }

    pub(crate) fn bytes_written(self) -> Result<u64> {
        self.field("io", "\nwrite_bytes:")
    }

    pub(crate) fn signal(self, signal: Signal) -> Result<()> {
        Ok(kill_process(self.0, signal)?)
    }

    /// Waits until flushes, compactions and garbage collectors are done.
    pub(crate) async fn settle(self) -> Result<()> {
        for _ in 0..START_TIMEOUT.div_duration_f64(QUIET) as u32 {
            let before = self.cpu()?;
            sleep(QUIET).await;
            if self.cpu()? - before < QUIET.as_secs_f64() / 20.0 {
                break;
            }
        }
        Ok(())
    }
}

/// A server in a folder of its own. It is stopped when this is dropped.
pub(crate) struct Server {
    pub address: String,
    pub process: Process,
    pub folder: TempDir,
    child: Child,
    command: Command,
}

impl Server {
    pub(crate) fn tabella(flags: &[&str]) -> Result<Self> {
        let (mut command, port) = (Command::new(variable("TABELLA")?), free_port()?);
        command.args(["serve", "--listen", &format!("127.0.0.1:{port}")]).args(flags);
        Self::start(command, port)
    }

    pub(crate) fn floor() -> Result<Self> {
        let (mut command, port) = (Command::new(std::env::current_exe()?), free_port()?);
        command.args(["floor", &format!("127.0.0.1:{port}")]);
        Self::start(command, port)
    }

    pub(crate) fn bigtable_emulator() -> Result<Self> {
        let mut command = Command::new(emulators().join("bigtable-emulator/cbtemulator"));
        let port = free_port()?;
        command.args(["-host", "127.0.0.1", "-port", &port.to_string()]);
        Self::start(command, port)
    }

    pub(crate) fn datastore_emulator() -> Result<Self> {
        let jar = "cloud-datastore-emulator/CloudDatastore.jar";
        Self::java_emulator(jar, "CloudDatastore", "--testing")
    }

    pub(crate) fn firestore_emulator() -> Result<Self> {
        let jar = "cloud-firestore-emulator/cloud-firestore-emulator.jar";
        Self::java_emulator(jar, "firestore.CloudFirestore", "--database-mode=datastore-mode")
    }

    fn java_emulator(jar: &str, class: &str, flag: &str) -> Result<Self> {
        let (mut command, port) = (Command::new("java"), free_port()?);
        command.arg("-cp").arg(emulators().join(jar));
        command.arg(format!("com.google.cloud.datastore.emulator.{class}"));
        command.args(["start", "--host=127.0.0.1", &format!("--port={port}"), flag]);
        Self::start(command, port)
    }

    /// Returns once the port takes connections.
    pub(crate) fn start(mut command: Command, port: u16) -> Result<Self> {
        let folder = TempDir::new()?;
        command.current_dir(&folder).stdin(Stdio::null());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
        let (address, process) = (format!("127.0.0.1:{port}"), Process(Pid::from_child(&child)));
        let mut server = Self { address, process, folder, child, command };
        server.await_port().map(|()| server)
    }

    pub(crate) fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        Ok(self.child.wait().map(drop)?)
    }

    pub(crate) fn restart(&mut self) -> Result<()> {
        self.child = self.command.spawn()?;
        self.process = Process(Pid::from_child(&self.child));
        self.await_port()
    }

    pub(crate) fn bytes_stored(&self) -> u64 {
        let files = walkdir::WalkDir::new(&self.folder).into_iter().flatten();
        files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    }

    fn await_port(&mut self) -> Result<()> {
        let began = Instant::now();
        while TcpStream::connect(&self.address).is_err() {
            let may_yet = self.child.try_wait()?.is_none() && began.elapsed() < START_TIMEOUT;
            ensure!(may_yet, "{:?} did not start", self.command);
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) && self.process.signal(Signal::TERM).is_ok() {
            let _ = self.child.wait();
        }
    }
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("{name} is not set: use bench/run"))
}

fn emulators() -> PathBuf {
    Path::new(&variable("CLOUD_SDK").unwrap_or("/usr/lib/google-cloud-sdk".into())).join("platform")
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}
