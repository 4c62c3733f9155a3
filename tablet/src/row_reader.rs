//! Walks the live cells of rows, and seeks past those that its caller has no use for.

use std::cmp::Reverse;

use bytes::Bytes;
use tabella_proto::schema::Table;
use tabella_proto::{Result, compare_keys};

use crate::Layers;
use crate::cursor::Cursor;
use crate::entry::{Entry, Key, Kind, Sequence};
use crate::filter::{Cell, Copy, Filter};
use crate::merge::MergeCursor;
use crate::shadows::{Shadows, Verdict};
use crate::sstable::Caching;

/// A page ends after this much work, however little a filter lets through, so that one scan
/// does not hold up other requests.
const PAGE_ENTRIES_SEEN: u64 = 20_000;
const PAGE_BYTES_SEEN: u64 = 8 << 20;
/// A page cannot end within a row, so this many entries, or one this large, count against the
/// task's turn as a wait for the disk would.
const ENTRIES_PER_TURN_UNIT: u64 = 16;
const BYTES_PER_TURN_UNIT: usize = 16 << 10;

/// How much of a row is of no use after the current cell. A later variant skips more.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Skip {
    Nothing,
    /// To this earlier timestamp of the same column.
    ToTimestamp(Reverse<i64>),
    Column,
    /// To this later column of the same family.
    ToQualifier(Bytes),
    /// To this later family.
    ToFamily(u32),
    Row,
}

/// Receives what a filter makes of a row.
pub(crate) trait RowSink: Send {
    /// Takes one cell. Returns whether more are wanted.
    fn cell(&mut self, cell: &Cell<'_>, copy: Copy, label: Option<&str>) -> Result<bool>;

    /// Forgets the row's cells so far, because the filter has to go over it again.
    fn restart_row(&mut self);
}

pub(crate) struct RowReader<'a> {
    pub cursor: MergeCursor<'a>,
    shadows: Shadows,
    /// The entries that it has stepped over, live or not, and their size.
    entries_seen: u64,
    bytes_seen: u64,
}

impl<'a> RowReader<'a> {
    pub(crate) async fn open(layers: &'a Layers, visible: Sequence) -> Result<Self> {
        let (cursor, shadows) = layers.open(visible, Caching::Fill).await?;
        Ok(Self { cursor, shadows, entries_seen: 0, bytes_seen: 0 })
    }

    /// Whether it has done as much work as one page should take.
    pub(crate) fn is_tired(&self) -> bool {
        self.entries_seen >= PAGE_ENTRIES_SEEN || self.bytes_seen >= PAGE_BYTES_SEEN
    }

    /// Shows `visit` the live cells of `row`, each with the number of its column. The cursor must
    /// be at the start of the row, and ends after it.
    pub(crate) async fn walk(
        &mut self,
        row: &[u8],
        mut visit: impl FnMut(Entry<'_>, u64) -> Result<Skip> + Send,
    ) -> Result<()> {
        let Self { cursor, shadows, .. } = self;
        shadows.begin_row(row);
        while let Some(entry) = cursor.entry().filter(|at| compare_keys(at.key.row, row).is_eq()) {
            self.entries_seen += 1;
            self.bytes_seen += entry.bytes() as u64;
            if self.entries_seen.is_multiple_of(ENTRIES_PER_TURN_UNIT)
                || entry.bytes() >= BYTES_PER_TURN_UNIT
            {
                tokio::task::consume_budget().await;
            }
            let family = entry.key.family;
            let skip = match shadows.judge(entry) {
                Verdict::Live => visit(entry, shadows.column)?,
                Verdict::Tombstone | Verdict::Hidden => Skip::Nothing,
                Verdict::Overwritten => {
                    cursor.next().await?;
                    cursor.skip_to(shadows.after_overwritten(row)).await?;
                    continue;
                }
            };
            cursor.next().await?;
            let target = match &skip {
                Skip::Nothing => continue,
                &Skip::ToTimestamp(timestamp) => {
                    Key { kind: Kind::Cell, timestamp, ..shadows.column_end(row) }
                }
                Skip::Column => shadows.column_end(row),
                Skip::ToQualifier(qualifier) => Key::column_start(row, family, qualifier),
                Skip::ToFamily(family) => Key::column_start(row, *family, &[]),
                Skip::Row => Key::row_end(row),
            };
            cursor.skip_to(target).await?;
        }
        Ok(())
    }

    /// Passes `row` through `filter` into `sink`, with the cursor placed as for `walk`.
    /// Returns how many of its cells the filter saw.
    pub(crate) async fn filter_row(
        &mut self,
        row: &[u8],
        schema: &Table,
        filter: &mut Filter,
        sink: &mut impl RowSink,
    ) -> Result<u64> {
        filter.begin_row();
        loop {
            let mut seen = 0;
            let visit = |entry: Entry<'_>, column| {
                let Some(family) = schema.family_by_id(entry.key.family) else {
                    return Ok(Skip::ToFamily(entry.key.family.saturating_add(1)));
                };
                seen += 1;
                filter.offer(&Cell { entry, family, column }, sink)
            };
            self.walk(row, visit).await?;
            if filter.end_pass() {
                return Ok(seen);
            }
            sink.restart_row();
            self.cursor.seek(Key::row_start(row)).await?;
        }
    }

    /// The timestamp and value of the column's cell at `timestamp`, or else of its newest cell.
    pub(crate) async fn find(
        &mut self,
        column: Key<'_>,
        timestamp: Option<i64>,
    ) -> Result<Option<(i64, Vec<u8>)>> {
        let mut found = None;
        let visit = |Entry { key, value }: Entry<'_>, _| {
            Ok(if key.family < column.family {
                Skip::ToFamily(column.family)
            } else if key.family == column.family && key.qualifier < column.qualifier {
                Skip::ToQualifier(Bytes::copy_from_slice(column.qualifier))
            } else if (key.family, key.qualifier) != (column.family, column.qualifier) {
                Skip::Row
            } else if let Some(wanted) = timestamp.filter(|&wanted| key.timestamp.0 > wanted) {
                Skip::ToTimestamp(Reverse(wanted))
            } else {
                let wanted = timestamp.is_none_or(|wanted| key.timestamp.0 == wanted);
                found = wanted.then(|| (key.timestamp.0, value.to_vec()));
                Skip::Row
            })
        };
        self.cursor.seek_row(column.row).await?;
        self.walk(column.row, visit).await?;
        Ok(found)
    }
}
