//! A file system that loses or tears what has not been synced, and fails at a chosen step.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tabella_chunkstore::file_system::{File, FileSystem};

const SECTOR_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// This step and all later ones do nothing, as after a power cut.
    Dead,
    /// This step fails. If it is a sync, what it should have written is never written.
    Once,
    /// From this step on, nothing can be created or written.
    Full,
}

#[derive(Clone, Default)]
pub struct Disk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    files: Vec<Contents>,
    steps: u64,
    fault: Option<(u64, Fault)>,
}

#[derive(Default)]
struct Contents {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Range<usize>>,
}

impl Contents {
    fn persist(&mut self, range: Range<usize>) {
        write(&mut self.durable, range.start, &self.visible[range]);
    }
}

fn write(contents: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    let end = offset + bytes.len();
    contents.extend_from_slice(&vec![0; end.saturating_sub(contents.len())]);
    contents[offset..end].copy_from_slice(bytes);
}

impl State {
    fn step(&mut self, needs_room: bool) -> io::Result<()> {
        self.steps += 1;
        match self.fault {
            Some((at, Fault::Dead)) if self.steps >= at => {
                Err(io::Error::other("the disk is dead"))
            }
            Some((at, Fault::Once)) if self.steps == at => {
                Err(io::Error::other("input/output error"))
            }
            Some((at, Fault::Full)) if self.steps >= at && needs_room => {
                Err(ErrorKind::StorageFull.into())
            }
            _ => Ok(()),
        }
    }
}

impl Disk {
    pub fn set_fault(&self, fault: Option<(u64, Fault)>) {
        self.0.lock().fault = fault;
    }

    /// How many changes and syncs there have been.
    pub fn steps(&self) -> u64 {
        self.0.lock().steps
    }

    /// What is left after a power cut: all that was synced, and some sectors and names that were not.
    pub fn after_power_cut(&self, random: &mut fastrand::Rng) -> Self {
        let (mut state, left) = (self.0.lock(), Self::default());
        let mut names = state.durable_names.clone();
        names.retain(|name, _| state.names.contains_key(name) || random.bool());
        names.extend(state.names.clone().into_iter().filter(|_| random.bool()));
        for (name, file) in names {
            let contents = &mut state.files[file];
            for range in std::mem::take(&mut contents.unsynced) {
                for start in range.clone().step_by(SECTOR_BYTES).filter(|_| random.bool()) {
                    contents.persist(start..range.end.min(start + SECTOR_BYTES));
                }
            }
            left.put(&name, contents.durable.clone());
        }
        left
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.0.lock();
        state
            .names
            .iter()
            .map(|(name, file)| (name.clone(), state.files[*file].visible.clone()))
            .collect()
    }

    pub fn put(&self, name: &str, bytes: Vec<u8>) {
        let mut state = self.0.lock();
        let file = state.files.len();
        state.files.push(Contents { visible: bytes.clone(), durable: bytes, unsynced: Vec::new() });
        state.names.insert(name.into(), file);
        state.durable_names.insert(name.into(), file);
    }
}

fn name_in<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    path.rsplit_once('/').filter(|(parent, _)| *parent == folder).map(|(_, name)| name)
}

impl FileSystem for Disk {
    fn create_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        Ok(self
            .0
            .lock()
            .names
            .keys()
            .filter_map(|path| Some(name_in(folder, path)?.into()))
            .collect())
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        let state = &mut *self.0.lock();
        state.step(false)?;
        state.durable_names.retain(|path, _| name_in(folder, path).is_none());
        let names = state.names.clone().into_iter();
        state.durable_names.extend(names.filter(|(path, _)| name_in(folder, path).is_some()));
        Ok(())
    }

    fn create(&self, path: &str) -> io::Result<Arc<dyn File>> {
        let mut state = self.0.lock();
        state.step(true)?;
        let file = state.files.len();
        state.files.push(Contents::default());
        state.names.insert(path.into(), file);
        Ok(Arc::new(Handle(self.clone(), file)))
    }

    fn open(&self, path: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(Handle(
            self.clone(),
            *self.0.lock().names.get(path).ok_or(ErrorKind::NotFound)?,
        )))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.0.lock();
        state.step(false)?;
        let file = state.names.remove(from).ok_or(ErrorKind::NotFound)?;
        state.names.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let mut state = self.0.lock();
        state.step(false)?;
        state.names.remove(path).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn blocks(&self) -> bool {
        false
    }
}

struct Handle(Disk, usize);

impl File for Handle {
    fn length(&self) -> io::Result<u64> {
        Ok(self.0.0.lock().files[self.1].visible.len() as u64)
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let state = self.0.0.lock();
        let bytes = state.files[self.1].visible.get(range.start as usize..range.end as usize);
        bytes.map(Bytes::copy_from_slice).ok_or(ErrorKind::UnexpectedEof.into())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (mut state, offset) = (self.0.0.lock(), offset as usize);
        state.step(true)?;
        write(&mut state.files[self.1].visible, offset, bytes);
        state.files[self.1].unsynced.push(offset..offset + bytes.len());
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.0.0.lock();
        let outcome = state.step(false);
        if outcome.is_ok() || state.fault.is_some_and(|(_, fault)| fault == Fault::Once) {
            let contents = &mut state.files[self.1];
            for range in
                std::mem::take(&mut contents.unsynced).into_iter().filter(|_| outcome.is_ok())
            {
                contents.persist(range);
            }
        }
        outcome
    }
}
