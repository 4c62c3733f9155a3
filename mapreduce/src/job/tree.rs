//! A B+-tree that is built once, from the bottom up. Its leaves are in memory or spilled.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::leaf::{CAPACITY, Keys, Leaf};
use super::spill::Spill;
use crate::{Result, Value, parallel};

pub(crate) struct Tree<V> {
    pub leaves: Vec<Slot<V>>,
    /// The inner nodes, from the leaves' parents up to the root.
    pub(super) levels: Vec<Vec<Inner>>,
    spill: Arc<Spill>,
}

/// Its children lie side by side in the level below.
pub(super) struct Inner {
    pub first_child: usize,
    /// Each child's lowest key.
    pub keys: Keys,
}

/// A leaf, wherever it is.
pub(crate) struct Slot<V> {
    pub(super) first_key: Box<[u8]>,
    pub(super) entries: usize,
    place: Result<Leaf<V>, Range<u64>>,
}

impl<V: Value> Slot<V> {
    #[inline]
    fn load(&self, spill: &Spill) -> Result<Cow<'_, Leaf<V>>> {
        self.place
            .as_ref()
            .map_or_else(|place| spill.read(place).map(Cow::Owned), |leaf| Ok(Cow::Borrowed(leaf)))
    }
}

/// Cuts sorted entries into leaves.
pub(super) struct Leaves<'a, V> {
    full: Vec<Slot<V>>,
    open: Leaf<V>,
    /// Where they go, unless they stay in memory.
    spill: Option<&'a Spill>,
}

impl<'a, V: Value> Leaves<'a, V> {
    pub(super) fn new(spill: Option<&'a Spill>) -> Self {
        Self { full: Vec::new(), open: Leaf::new(), spill }
    }

    #[inline]
    pub(super) fn push(&mut self, key: &[u8], value: V) -> Result<()> {
        if self.open.values.len() == CAPACITY {
            self.close()?;
        }
        self.open.keys.push(key);
        self.open.values.push(value);
        Ok(())
    }

    /// The value of the last entry, if it has this key.
    #[inline]
    pub(super) fn last_if(&mut self, key: &[u8]) -> Option<&mut V> {
        let last = self.open.values.len().checked_sub(1)?;
        (self.open.keys.get(last) == key).then(|| &mut self.open.values[last])
    }

    fn close(&mut self) -> Result<()> {
        if !self.open.values.is_empty() {
            // A copy has no spare room.
            let place = self.spill.map_or_else(
                || Ok(Ok(self.open.clone())),
                |spill| spill.write(&self.open).map(Err),
            )?;
            self.full.push(Slot {
                first_key: self.open.keys.get(0).into(),
                entries: self.open.values.len(),
                place,
            });
            self.open.clear();
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Vec<Slot<V>>> {
        self.close().map(|()| self.full)
    }
}

impl<V: Value> Tree<V> {
    /// Makes a valid tree of sorted leaves, of which some may be less than half full.
    pub(super) fn reorganize(
        uneven: Vec<Slot<V>>,
        threads: usize,
        spill: Arc<Spill>,
    ) -> Result<Self> {
        let mut leaves: Vec<Slot<V>> = Vec::with_capacity(uneven.len());
        for slot in uneven {
            let Some(previous) =
                leaves.pop_if(|previous| previous.entries.min(slot.entries) < CAPACITY / 2)
            else {
                leaves.push(slot);
                continue;
            };
            let (mut even, total) = (Leaves::new(None), previous.entries + slot.entries);
            for (index, (key, value)) in
                previous.load(&spill)?.entries().chain(slot.load(&spill)?.entries()).enumerate()
            {
                if total > CAPACITY && index == total / 2 {
                    even.close()?;
                }
                even.push(key, value.clone())?;
            }
            leaves.extend(even.finish()?);
        }
        let mut levels = vec![parents(leaves.len(), threads, |leaf| &leaves[leaf].first_key)?];
        while let Some(level) = levels.last().filter(|level| level.len() > 1) {
            levels.push(parents(level.len(), threads, |node| level[node].keys.get(0))?);
        }
        Ok(Self { leaves, levels, spill })
    }

    pub(crate) fn leaf(&self, index: usize) -> Result<Cow<'_, Leaf<V>>> {
        self.leaves[index].load(&self.spill)
    }

    /// The first entry at or after `key`.
    pub(super) fn seek(&self, key: &[u8]) -> Result<Option<Cursor<'_, V>>> {
        if self.leaves.is_empty() {
            return Ok(None);
        }
        let child = |node: &Inner| {
            node.first_child + node.keys.partition_point(|first| first <= key).saturating_sub(1)
        };
        let number = self.levels.iter().rev().fold(0, |node, level| child(&level[node]));
        let leaf = self.leaf(number)?;
        let mut cursor = Cursor {
            tree: self,
            number,
            entry: leaf.keys.partition_point(|other| other < key),
            leaf,
        };
        Ok(cursor.settle()?.then_some(cursor))
    }
}

/// The level above `count` nodes, which share them evenly.
fn parents<'k>(
    count: usize,
    threads: usize,
    first_key: impl Fn(usize) -> &'k [u8] + Sync,
) -> Result<Vec<Inner>> {
    let nodes = count.div_ceil(CAPACITY);
    parallel::map(threads, nodes, |node| {
        let (first_child, mut keys) = (node * count / nodes, Keys::default());
        (first_child..(node + 1) * count / nodes).for_each(|child| keys.push(first_key(child)));
        Ok(Inner { first_child, keys })
    })
}

pub(super) struct Cursor<'a, V: Clone> {
    tree: &'a Tree<V>,
    number: usize,
    leaf: Cow<'a, Leaf<V>>,
    entry: usize,
}

impl<V: Value> Cursor<'_, V> {
    #[inline]
    pub(super) fn key(&self) -> &[u8] {
        self.leaf.keys.get(self.entry)
    }

    pub(super) fn value(&self) -> &V {
        &self.leaf.values[self.entry]
    }

    /// Returns whether there is another entry.
    #[inline]
    pub(super) fn advance(&mut self) -> Result<bool> {
        self.entry += 1;
        self.settle()
    }

    #[inline]
    fn settle(&mut self) -> Result<bool> {
        if self.entry == self.leaf.values.len() && self.number + 1 < self.tree.leaves.len() {
            (self.number, self.entry) = (self.number + 1, 0);
            self.leaf = self.tree.leaf(self.number)?;
        }
        Ok(self.entry < self.leaf.values.len())
    }
}
