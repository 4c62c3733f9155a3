//! Rows of a versioned table: a cell for each commit, and one for each lock.
//!
//! A version's timestamp is its commit time, and an empty value is a deletion. A lock has a column
//! of its own, named after its commit, and holds the value that the commit will write.

use bytes::Bytes;
use tabella_proto::Result;
use tabella_proto::schema::FIRST_FAMILY_ID;
use tabella_proto::tablets::PAGE_BYTES;
use tabella_proto::transactions::{HISTORY_MICROS, Version, VersionPage, VersionRequest};

use crate::cursor::Cursor;
use crate::entry::{Entry, Key, Kind, Sequence};
use crate::row_reader::{RowReader, Skip};
use crate::{Batch, Layers};

/// Locks sort before versions, so a reader has seen them all when it finds its version.
const LOCK: u8 = b'l';
const VERSIONS: &[u8] = b"v";
/// Versions outlive the oldest snapshot by this much, in case the clocks of two servers differ.
const MARGIN_MICROS: i64 = 10 * 60 * 1_000_000;
const LOCKS_PER_PAGE: usize = 1_000;

fn lock_qualifier(commit: i64) -> [u8; 9] {
    let mut qualifier = [LOCK; 9];
    qualifier[1..].copy_from_slice(&commit.to_be_bytes());
    qualifier
}

fn column<'a>(row: &'a [u8], qualifier: &'a [u8]) -> Key<'a> {
    Key::column_start(row, FIRST_FAMILY_ID, qualifier)
}

impl Batch {
    /// Adds the version of a row that was committed at `time`.
    pub fn put_version(&mut self, row: &[u8], time: i64, value: &[u8]) {
        self.push(Entry::cell(column(row, VERSIONS), time, value));
    }

    /// Adds a commit's lock on a row.
    pub fn put_lock(&mut self, row: &[u8], commit: i64, value: &[u8]) {
        self.push(Entry::cell(column(row, &lock_qualifier(commit)), commit, value));
    }

    /// Removes those of a commit's locks on `rows` that are still there. Unless `time` is 0, each
    /// becomes a version.
    pub async fn finish_locks(
        &mut self,
        layers: &Layers,
        visible: Sequence,
        rows: &[Version],
        commit: i64,
        time: i64,
    ) -> Result<()> {
        let (mut reader, qualifier) =
            (RowReader::open(layers, visible).await?, lock_qualifier(commit));
        for row in rows {
            let lock = column(&row.key, &qualifier);
            if let Some((_, value)) = reader.find(lock, None).await? {
                self.push(Entry { key: Key { kind: Kind::DeleteCells, ..lock }, value: &[] });
                if time != 0 {
                    self.put_version(&row.key, time, &value);
                }
            }
        }
        Ok(())
    }
}

/// Whether compaction may have discarded what a snapshot at `time` needs.
pub fn is_forgotten(time: i64, now: i64) -> bool {
    time < now - HISTORY_MICROS - MARGIN_MICROS / 2
}

/// Reads the first page of `request` as of sequence number `visible`.
pub async fn read_versions(
    layers: &Layers,
    visible: Sequence,
    request: &VersionRequest,
) -> Result<VersionPage> {
    let mut reader = RowReader::open(layers, visible).await?;
    let (mut page, mut row) = (VersionPage::default(), Vec::new());
    // Keys and values share one buffer, which is cut up at the end.
    let (mut buffer, mut lengths) = (Vec::new(), Vec::new());
    'ranges: for range in &request.ranges {
        let single = range.is_single();
        match single {
            true => reader.cursor.seek_row(&range.start).await?,
            false => reader.cursor.seek(Key::row_start(&range.start)).await?,
        }
        while let Some(entry) = reader.cursor.entry().filter(|at| range.contains(at.key.row)) {
            let has_enough = request.limit > 0 && lengths.len() == request.limit as usize;
            if has_enough
                || buffer.len() >= PAGE_BYTES as usize
                || reader.is_tired()
                || page.locks.len() >= LOCKS_PER_PAGE
            {
                page.resume_after = Some(row.into());
                break 'ranges;
            }
            entry.key.row.clone_into(&mut row);
            let visit = |Entry { key, value }: Entry<'_>, _| {
                let time = key.timestamp.0;
                if time > request.at {
                    return Ok(Skip::Nothing);
                } else if key.qualifier != VERSIONS {
                    if key.qualifier.first() == Some(&LOCK) && Some(time) != request.committer {
                        page.locks.push(Version {
                            key: key.row.to_vec().into(),
                            time,
                            value: Bytes::new(),
                        });
                    }
                    return Ok(Skip::Column);
                }
                page.newest = page.newest.max(time);
                if request.limit > 0 && (single || !value.is_empty()) {
                    buffer.extend_from_slice(key.row);
                    buffer.extend_from_slice(value);
                    lengths.push((key.row.len(), value.len(), time));
                }
                Ok(Skip::Row)
            };
            reader.walk(&row, visit).await?;
        }
    }
    let mut buffer = Bytes::from(buffer);
    let cut = |(key, value, time)| Version {
        key: buffer.split_to(key),
        value: buffer.split_to(value),
        time,
    };
    page.rows = lengths.into_iter().map(cut).collect();
    Ok(page)
}

/// Decides which cells of a row a major compaction keeps. It sees them in order.
#[derive(Default)]
pub(crate) struct Retention {
    /// The lock may become a version below a deletion, which must then still be there.
    is_locked: bool,
    has_passed_horizon: bool,
}

impl Retention {
    /// Keeps recent versions, and the newest one before them unless that is a deletion.
    pub(crate) fn keeps(&mut self, cell: Entry<'_>, now: i64) -> bool {
        self.is_locked |= cell.key.qualifier.first() == Some(&LOCK);
        self.is_locked
            || cell.key.qualifier != VERSIONS
            || cell.key.timestamp.0 > now - HISTORY_MICROS - MARGIN_MICROS
            || !(std::mem::replace(&mut self.has_passed_horizon, true) || cell.value.is_empty())
    }
}
