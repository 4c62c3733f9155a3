//! Files as input: their lines or their words, as bytes.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::job::MAX_KEY_BYTES;
use crate::{Error, Input, Result};

const SPLIT_BYTES: u64 = 4 << 20;
const READ_BYTES: u64 = 256 << 10;

/// Files, and the files in folders and their subfolders. Links within a folder are not followed.
/// Nothing is decoded. Empty records are left out, and one of over 1 MiB is an error.
pub struct Files {
    /// A record belongs to the split in which it begins.
    splits: Vec<(PathBuf, Range<u64>)>,
    is_separator: [bool; 256],
}

impl Files {
    /// Runs of bytes between ASCII white space.
    pub fn words(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self> {
        Self::new(paths, b" \t\n\x0b\x0c\r")
    }

    /// Lines, without their ends.
    pub fn lines(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self> {
        Self::new(paths, b"\n\r")
    }

    fn new(paths: impl IntoIterator<Item: AsRef<Path>>, separators: &[u8]) -> Result<Self> {
        let mut splits = Vec::new();
        for entry in paths.into_iter().flat_map(WalkDir::new) {
            let unreadable = |error: walkdir::Error| {
                Error::File(
                    error.path().unwrap_or(Path::new("")).into(),
                    error.into_io_error().unwrap_or(io::ErrorKind::Other.into()),
                )
            };
            let entry = entry.map_err(unreadable)?;
            if entry.file_type().is_file() || (entry.depth() == 0 && !entry.path().is_dir()) {
                // The last split is open, since a pipe has no length.
                let last = entry.metadata().map_err(unreadable)?.len() / SPLIT_BYTES;
                let range = |split| {
                    split * SPLIT_BYTES..if split == last {
                        u64::MAX
                    } else {
                        (split + 1) * SPLIT_BYTES
                    }
                };
                splits.extend((0..=last).map(|split| (entry.path().to_owned(), range(split))));
            }
        }
        Ok(Self {
            splits,
            is_separator: std::array::from_fn(|byte| separators.contains(&(byte as u8))),
        })
    }

    /// Where records start and end, in turn. They are found 64 bytes at a time, since a branch for
    /// each byte would be mispredicted at every one of them.
    fn edges(&self, text: &[u8]) -> impl Iterator<Item = usize> {
        let mut was_in_record = 0;
        text.chunks(64).zip((0..).step_by(64)).flat_map(move |(bytes, first)| {
            let in_record = bytes.iter().enumerate().fold(0_u64, |bits, (at, byte)| {
                bits | u64::from(!self.is_separator[usize::from(*byte)]) << at
            });
            let mut changes = in_record ^ (in_record << 1 | was_in_record);
            was_in_record = in_record >> 63;
            std::iter::from_fn(move || {
                let at = (changes != 0).then(|| changes.trailing_zeros())?;
                changes &= changes - 1;
                Some(first + at as usize)
            })
        })
    }
}

impl Input for Files {
    type Record = [u8];

    fn splits(&self) -> usize {
        self.splits.len()
    }

    fn read(&self, split: usize, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (path, range) = &self.splits[split];
        let unreadable = |error| Error::File(path.clone(), error);
        let too_long = |offset| {
            Error::Input(format!(
                "{}: the word or line at byte {offset} is longer than 1 MiB",
                path.display()
            ))
        };
        let is_separator = |byte: &u8| self.is_separator[usize::from(*byte)];
        // Reading begins a byte early, and what comes before the first separator is another's.
        let (mut file, mut offset) =
            (File::open(path).map_err(unreadable)?, range.start.saturating_sub(1));
        if offset > 0 {
            file.seek(SeekFrom::Start(offset)).map_err(unreadable)?;
        }
        let mut buffer = Vec::with_capacity(READ_BYTES as usize);
        loop {
            let is_last =
                (&mut file).take(READ_BYTES).read_to_end(&mut buffer).map_err(unreadable)?
                    < READ_BYTES as usize;
            buffer.extend(is_last.then_some(b'\n'));
            let whole = buffer.iter().rposition(is_separator).map_or(0, |last| last + 1);
            let mut edges = self.edges(&buffer[..whole]);
            while let (Some(start), Some(end)) = (edges.next(), edges.next()) {
                let at = offset + start as u64;
                if at >= range.end {
                    return Ok(());
                } else if end - start > MAX_KEY_BYTES {
                    return Err(too_long(at));
                } else if at >= range.start {
                    visit(&buffer[start..end])?;
                }
            }
            drop(edges);
            offset += whole as u64;
            buffer.drain(..whole);
            if is_last || offset >= range.end {
                return Ok(());
            } else if buffer.len() > MAX_KEY_BYTES {
                return Err(too_long(offset));
            }
        }
    }
}
