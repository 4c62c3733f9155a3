//! One temporary file for the leaves that do not fit in memory. Threads write to it side by side.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::leaf::Leaf;
use crate::{Error, Result, Value};

#[derive(Default)]
pub(super) struct Spill {
    /// It has no name, so it goes with the process.
    file: OnceLock<io::Result<File>>,
    length: AtomicU64,
}

impl Spill {
    pub(super) fn bytes(&self) -> u64 {
        self.length.load(Relaxed)
    }

    pub(super) fn write<V: Value>(&self, leaf: &Leaf<V>) -> Result<Range<u64>> {
        let bytes = postcard::to_stdvec(leaf)?;
        let start = self.length.fetch_add(bytes.len() as u64, Relaxed);
        self.file()?.write_all_at(&bytes, start).map_err(Error::Spill)?;
        Ok(start..start + bytes.len() as u64)
    }

    pub(super) fn read<V: Value>(&self, place: &Range<u64>) -> Result<Leaf<V>> {
        let mut bytes = vec![0; (place.end - place.start) as usize];
        self.file()?.read_exact_at(&mut bytes, place.start).map_err(Error::Spill)?;
        Ok(postcard::from_bytes(&bytes)?)
    }

    fn file(&self) -> Result<&File> {
        self.file
            .get_or_init(tempfile::tempfile)
            .as_ref()
            .map_err(|error| Error::Spill(io::Error::new(error.kind(), error.to_string())))
    }
}
