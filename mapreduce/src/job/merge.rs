//! The merge phase. No two threads touch the same range of keys, so nothing is locked.

use super::spill::Spill;
use super::tree::{Cursor, Leaves, Slot, Tree};
use crate::{Aggregator, Result, parallel};

/// With many more ranges than threads, one that takes long holds nobody up.
const RANGES_PER_THREAD: usize = 32;

/// The leaves of all of `trees` merged, in order.
pub(super) fn merge<A: Aggregator>(
    trees: &[Tree<A::Value>],
    aggregator: &A,
    threads: usize,
    spill: &Spill,
) -> Result<Vec<Slot<A::Value>>> {
    let cuts = cuts(trees, threads * RANGES_PER_THREAD);
    let spill = (spill.bytes() > 0).then_some(spill);
    let ranges = parallel::map(threads, cuts.len(), |range| {
        merge_range(trees, aggregator, cuts[range], cuts.get(range + 1).copied(), spill)
    })?;
    Ok(ranges.into_iter().flatten().collect())
}

/// Where ranges begin. The paper takes them from one tree, which misleads when the trees differ.
/// These come from the lowest inner nodes of all, so that each range has about as many leaves.
fn cuts<V>(trees: &[Tree<V>], ranges: usize) -> Vec<&[u8]> {
    let mut keys = Vec::from_iter(
        trees.iter().flat_map(|tree| &tree.levels[0]).flat_map(|node| node.keys.iter()),
    );
    keys.sort();
    let mut cuts = Vec::from_iter(
        keys.iter().step_by(keys.len().div_ceil(ranges).max(trees.len()).max(1)).copied(),
    );
    cuts.dedup();
    cuts
}

pub(super) fn merge_range<A: Aggregator>(
    trees: &[Tree<A::Value>],
    aggregator: &A,
    start: &[u8],
    end: Option<&[u8]>,
    spill: Option<&Spill>,
) -> Result<Vec<Slot<A::Value>>> {
    let mut cursors: Vec<Cursor<'_, A::Value>> =
        trees.iter().filter_map(|tree| tree.seek(start).transpose()).collect::<Result<_>>()?;
    // The cursors that have entries left, from the highest key down.
    let mut order = Vec::from_iter(0..cursors.len());
    order.sort_by(|a, b| cursors[*b].key().cmp(cursors[*a].key()));
    let mut leaves = Leaves::new(spill);
    while let Some(lowest) =
        order.pop().filter(|lowest| end.is_none_or(|end| cursors[*lowest].key() < end))
    {
        let (key, value) = (cursors[lowest].key(), cursors[lowest].value().clone());
        match leaves.last_if(key) {
            Some(total) => aggregator.combine(total, value),
            None => leaves.push(key, value)?,
        }
        if cursors[lowest].advance()? {
            let key = cursors[lowest].key();
            order.insert(order.partition_point(|other| cursors[*other].key() > key), lowest);
        }
    }
    leaves.finish()
}
