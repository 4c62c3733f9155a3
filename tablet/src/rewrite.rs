//! Merges layers into one SSTable. A flush and a compaction are both this.

use std::sync::Arc;

use tabella_chunkstore::ChunkId;
use tabella_proto::admin::{GcRule, gc_rule::Rule};
use tabella_proto::schema::Table;
use tabella_proto::{KeyRange, Result, limits};

use crate::cursor::Cursor;
use crate::entry::{Entry, Key, ROW_FAMILY, RangeTombstone, Sequence, TOKEN_FAMILY};
use crate::shadows::Verdict;
use crate::sstable::{Caching, SstableWriter};
use crate::versions::Retention;
use crate::{BlockStore, Layers, Written};

/// Tokens outlive their window by this much, in case the clocks of two servers differ.
const TOKEN_MARGIN_MICROS: i64 = 5 * 60 * 1_000_000;
/// A rewrite lets other tasks run after this many entries.
const ENTRIES_PER_TURN: u64 = 4_096;

/// A merge of layers that are next to each other in age.
pub struct Rewrite<'a> {
    /// The layers. Nobody may be adding to their memtables.
    pub layers: &'a Layers,
    /// The tablet's rows. Others, left from before a split, are dropped.
    pub range: &'a KeyRange,
    /// The tablet has no older layer, so tombstones have done their work and GC rules apply.
    /// Above an older layer they cannot: a dropped cell would uncover the one that it replaced.
    pub is_major: bool,
    /// The table's schema. It must be as new as every entry, since unknown families are dropped.
    pub schema: &'a Table,
    /// The time by which cells expire, in microseconds since the Unix epoch.
    pub now: i64,
}

impl Rewrite<'_> {
    /// Writes the result to a new chunk, unless nothing is left.
    pub async fn write(&self, store: &Arc<BlockStore>, chunk: ChunkId) -> Result<Option<Written>> {
        let (mut cursor, mut shadows) = self.layers.open(Sequence::MAX, Caching::Bypass).await?;
        let mut writer = None;
        let (mut row, mut retention) = (Vec::new(), Retention::default());
        let (mut column, mut newer_versions, mut entries) = (0, 0, 0);
        cursor.seek(Key::row_start(&self.range.start)).await?;
        while let Some(entry) = cursor.entry() {
            if entry.key.row != row {
                if !self.range.ends_after(entry.key.row) {
                    break;
                }
                entry.key.row.clone_into(&mut row);
                shadows.begin_row(&row);
                retention = Retention::default();
            }
            let keep = match shadows.judge(entry) {
                Verdict::Live if self.schema.versioned && self.is_major => {
                    retention.keeps(entry, self.now)
                }
                Verdict::Live => {
                    newer_versions = if shadows.column == column { newer_versions + 1 } else { 0 };
                    column = shadows.column;
                    self.keeps_cell(entry, newer_versions)
                }
                Verdict::Tombstone => !self.is_major && self.has_family(entry.key.family),
                Verdict::Hidden | Verdict::Overwritten => false,
            };
            if keep {
                let writer = match &mut writer {
                    Some(writer) => writer,
                    None => writer.insert(SstableWriter::create(store, chunk).await?),
                };
                writer.add(entry).await?;
            }
            cursor.next().await?;
            entries += 1;
            if entries % ENTRIES_PER_TURN == 0 {
                tokio::task::yield_now().await;
            }
        }
        let tombstones = self.kept_range_tombstones(&shadows.range_tombstones);
        let writer = match writer {
            Some(writer) => writer,
            None if tombstones.is_empty() => return Ok(None),
            None => SstableWriter::create(store, chunk).await?,
        };
        writer.finish(&tombstones).await.map(Some)
    }

    fn has_family(&self, family: u32) -> bool {
        family == ROW_FAMILY || self.schema.family_by_id(family).is_some()
    }

    fn keeps_cell(&self, cell: Entry<'_>, newer_versions: u64) -> bool {
        let age = self.now.saturating_sub(cell.key.timestamp.0);
        if cell.key.family == TOKEN_FAMILY {
            return age <= limits::IDEMPOTENCY_WINDOW_MICROS + TOKEN_MARGIN_MICROS;
        }
        self.schema.family_by_id(cell.key.family).is_some_and(|family| {
            let rule = family.gc_rule.as_ref().filter(|_| self.is_major);
            !rule.is_some_and(|rule| collects(rule, newer_versions, age))
        })
    }

    fn kept_range_tombstones(&self, tombstones: &[RangeTombstone]) -> Vec<RangeTombstone> {
        let clipped = |tombstone: &RangeTombstone| {
            let range = tombstone.range.intersection(self.range)?;
            Some(RangeTombstone { range, sequence: tombstone.sequence })
        };
        tombstones.iter().filter(|_| !self.is_major).filter_map(clipped).collect()
    }
}

/// Whether `rule` discards a cell. The limit on a rule's size bounds the recursion.
fn collects(rule: &GcRule, newer_versions: u64, age_micros: i64) -> bool {
    let member = |rule| collects(rule, newer_versions, age_micros);
    match &rule.rule {
        Some(Rule::MaxNumVersions(most)) => *most > 0 && newer_versions >= *most as u64,
        Some(Rule::MaxAge(most)) => {
            let most = i128::from(most.seconds) * 1_000_000 + i128::from(most.nanos / 1_000);
            i128::from(age_micros) > most
        }
        Some(Rule::Union(union)) => union.rules.iter().any(member),
        Some(Rule::Intersection(all)) => !all.rules.is_empty() && all.rules.iter().all(member),
        None => false,
    }
}
