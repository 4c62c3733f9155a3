//! The few things that Tabella asks of a file system, so that a test can supply one that fails.

use std::fs::{self, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

/// Files in folders under one root. Nothing is durable until it has been synced: a file's bytes
/// by [`File::sync`], and its name by [`FileSystem::sync_folder`].
pub trait FileSystem: Send + Sync + 'static {
    /// Creates a folder and its parents, durably, unless it exists.
    fn create_folder(&self, path: &str) -> io::Result<()>;

    /// The names in a folder, in any order.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;

    /// Makes the creations, renamings and removals in a folder durable.
    fn sync_folder(&self, folder: &str) -> io::Result<()>;

    /// Creates an empty file, in place of any that has the name.
    fn create(&self, path: &str) -> io::Result<Arc<dyn File>>;

    /// Opens a file for reading and writing.
    fn open(&self, path: &str) -> io::Result<Arc<dyn File>>;

    /// Renames a file within its folder, in place of any that has the new name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, path: &str) -> io::Result<()>;

    /// Whether calls can wait for a device, and so need threads of their own.
    fn blocks(&self) -> bool;
}

/// An open file.
pub trait File: Send + Sync + 'static {
    /// Its length in bytes.
    fn length(&self) -> io::Result<u64>;

    /// Exactly these bytes, or `UnexpectedEof`.
    fn read(&self, range: Range<u64>) -> io::Result<Bytes>;

    /// The same, if that can be done without waiting for a device.
    fn read_at_once(&self, _range: Range<u64>) -> Option<Bytes> {
        None
    }

    /// Writes all of `bytes` at `offset`.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Makes the file's bytes and length durable.
    fn sync(&self) -> io::Result<()>;
}

/// Runs `work`, on a thread that may block if the file system needs one. Work that has begun runs
/// to its end even if this future is dropped.
pub(crate) async fn run<T: Send + 'static>(
    files: &dyn FileSystem,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if !files.blocks() {
        return work();
    }
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this future.
        Err(_) => std::future::pending().await,
    }
}

/// A folder on a real disk, in which no other process writes.
pub struct Disk {
    root: PathBuf,
    /// Without it, the folder is only read.
    lock: Option<fs::File>,
}

impl Disk {
    /// Creates the folder if need be, and locks it until this is dropped or the process ends.
    pub fn claim(root: &Path) -> io::Result<Arc<Self>> {
        let root = std::path::absolute(root)?;
        create_durably(&root)?;
        let lock = fs::File::create(root.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => io::Error::other("another server is using it"),
            fs::TryLockError::Error(error) => error,
        })?;
        Ok(Arc::new(Self { root, lock: Some(lock) }))
    }

    /// For a folder that is finished, and may be on a medium that cannot be written.
    pub fn read_only(root: &Path) -> Arc<Self> {
        Arc::new(Self { root: root.into(), lock: None })
    }
}

fn create_durably(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|it| !it.exists()).count();
    fs::create_dir_all(folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(|it| fs::File::open(it)?.sync_all())
}

impl FileSystem for Disk {
    fn create_folder(&self, path: &str) -> io::Result<()> {
        if self.lock.is_some() { create_durably(&self.root.join(path)) } else { Ok(()) }
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.root.join(folder))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        fs::File::open(self.root.join(folder))?.sync_all()
    }

    fn create(&self, path: &str) -> io::Result<Arc<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(true);
        Ok(Arc::new(options.open(self.root.join(path))?))
    }

    fn open(&self, path: &str) -> io::Result<Arc<dyn File>> {
        let path = self.root.join(path);
        Ok(Arc::new(OpenOptions::new().read(true).write(self.lock.is_some()).open(path)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.root.join(to))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        fs::remove_file(self.root.join(path))
    }

    fn blocks(&self) -> bool {
        true
    }
}

impl File for fs::File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes.into())
    }

    /// Most reads find their bytes in the page cache, and a change of thread would cost more.
    #[cfg(target_os = "linux")]
    fn read_at_once(&self, range: Range<u64>) -> Option<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let buffers = &mut [io::IoSliceMut::new(&mut bytes)];
        let flags = rustix::io::ReadWriteFlags::NOWAIT;
        let read = rustix::io::preadv2(self, buffers, range.start, flags).ok()?;
        (read == bytes.len()).then(|| bytes.into())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
