//! The insert phase of one thread: a hash table that becomes a B+-tree.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::MAX_KEY_BYTES;
use super::merge::merge_range;
use super::spill::Spill;
use super::tree::{Leaves, Tree};
use crate::{Aggregator, Error, Result};

const HEAD_BYTES: usize = 8;
/// This many spilled runs are merged into one, since a merge holds a leaf of each.
const MAX_RUNS: usize = 64;
/// Offsets have 32 bits.
const MAX_ARENA_BYTES: usize = 1 << 31;

/// Takes the keys and values that a map function emits.
pub struct Emitter<A: Aggregator> {
    aggregator: Arc<A>,
    table: HashTable<Entry<A::Value>>,
    hasher: RandomState,
    /// The table's keys, end to end.
    arena: Vec<u8>,
    heap_bytes: usize,
    budget: usize,
    runs: Vec<Tree<A::Value>>,
    spill: Arc<Spill>,
    failure: Option<Error>,
}

struct Entry<V> {
    /// The key's first bytes. Most comparisons need no more, and so spare a cache miss.
    head: u64,
    offset: u32,
    length: u32,
    value: V,
}

impl<V> Entry<V> {
    #[inline]
    fn key<'a>(&self, arena: &'a [u8]) -> &'a [u8] {
        &arena[self.offset as usize..][..self.length as usize]
    }
}

/// Sorts as the bytes do, except that it cannot tell missing ones from zeros.
#[inline]
fn head(key: &[u8]) -> u64 {
    let length = key.len();
    // Reads that overlap cover a short key without a loop.
    match (key.first_chunk(), key.first_chunk().zip(key.last_chunk())) {
        (Some(head), _) => u64::from_be_bytes(*head),
        (None, Some((first, last))) => {
            let [first, last] = [first, last].map(|half| u64::from(u32::from_be_bytes(*half)));
            first << 32 | last << (64 - 8 * length)
        }
        (None, None) if length == 0 => 0,
        (None, None) => [0, length / 2, length - 1]
            .into_iter()
            .fold(0, |head, at| head | u64::from(key[at]) << (56 - 8 * at)),
    }
}

impl<A: Aggregator> Emitter<A> {
    pub(super) fn new(aggregator: Arc<A>, budget: usize, spill: Arc<Spill>) -> Self {
        let (table, hasher, arena, runs) = Default::default();
        Self { aggregator, table, hasher, arena, heap_bytes: 0, budget, runs, spill, failure: None }
    }

    /// Adds a value to a key's total. A key of over 1 MiB fails the job.
    #[inline]
    pub fn emit(&mut self, key: &[u8], value: A::Value) {
        let (hash, head, arena) = (self.hasher.hash_one(key), head(key), &self.arena);
        let is_it = |entry: &Entry<A::Value>| {
            entry.head == head
                && entry.length as usize == key.len()
                && (key.len() <= HEAD_BYTES || entry.key(arena) == key)
        };
        match self.table.find_mut(hash, is_it) {
            Some(entry) => {
                let before = self.aggregator.heap_bytes(&entry.value);
                self.aggregator.combine(&mut entry.value, value);
                let after = self.aggregator.heap_bytes(&entry.value);
                self.heap_bytes = self.heap_bytes + after - before;
                if after > before && self.failure.is_none() && self.is_full() {
                    self.failure = self.end_run(true).err();
                }
            }
            None if self.failure.is_some() => {}
            None => self.failure = self.insert(hash, key, value).err(),
        }
    }

    fn insert(&mut self, hash: u64, key: &[u8], value: A::Value) -> Result<()> {
        if key.len() > MAX_KEY_BYTES {
            return Err(Error::Input(format!(
                "a key has {} bytes, and the limit is 1 MiB",
                key.len()
            )));
        } else if self.is_full() {
            self.end_run(true)?;
        }
        self.heap_bytes += self.aggregator.heap_bytes(&value);
        let entry = Entry {
            head: head(key),
            offset: self.arena.len() as u32,
            length: key.len() as u32,
            value,
        };
        self.arena.extend_from_slice(key);
        self.table.insert_unique(hash, entry, |entry| self.hasher.hash_one(entry.key(&self.arena)));
        Ok(())
    }

    /// Counts what is needed at the peak: while the table doubles, or while it becomes a tree.
    fn is_full(&self) -> bool {
        let (table, entries) =
            (self.table.allocation_size(), self.table.len() * size_of::<Entry<A::Value>>());
        let growing = if self.table.len() == self.table.capacity() { 2 * table } else { 0 };
        let peak = table + entries.max(growing) + 2 * (self.arena.len() + self.heap_bytes);
        !self.table.is_empty() && (peak > self.budget || self.arena.len() > MAX_ARENA_BYTES)
    }

    #[inline]
    pub(super) fn check(&mut self) -> Result<()> {
        if self.failure.is_none() { Ok(()) } else { self.failure.take().map_or(Ok(()), Err) }
    }

    pub(super) fn finish(mut self) -> Result<Vec<Tree<A::Value>>> {
        self.end_run(self.spill.bytes() > 0).map(|()| self.runs)
    }

    fn end_run(&mut self, spills: bool) -> Result<()> {
        let mut entries = Vec::from_iter(std::mem::take(&mut self.table));
        sort(&mut entries, &self.arena);
        let mut leaves = Leaves::new(spills.then_some(&*self.spill));
        entries
            .into_iter()
            .try_for_each(|entry| leaves.push(entry.key(&self.arena), entry.value))?;
        self.runs.push(Tree::reorganize(leaves.finish()?, 1, self.spill.clone())?);
        self.arena.clear();
        self.heap_bytes = 0;
        if self.runs.len() == MAX_RUNS {
            // The smaller half, so that a key is merged only a few times over.
            self.runs.sort_by_key(|run| std::cmp::Reverse(run.leaves.len()));
            let leaves = merge_range(
                &self.runs.split_off(MAX_RUNS / 2),
                &*self.aggregator,
                &[],
                None,
                Some(&self.spill),
            )?;
            self.runs.push(Tree::reorganize(leaves, 1, self.spill.clone())?);
        }
        Ok(())
    }
}

/// Sorts by eight bytes of the keys at a time, so that each key is fetched only a few times.
fn sort<V>(entries: &mut [Entry<V>], arena: &[u8]) {
    let mut unsorted = vec![(entries, 0)];
    while let Some((entries, depth)) = unsorted.pop() {
        let next = depth + HEAD_BYTES as u32;
        let rank = |entry: &Entry<V>| (entry.head, entry.length.min(next + 1));
        entries.sort_unstable_by_key(rank);
        for tied in entries.chunk_by_mut(|a, b| rank(a) == rank(b)).filter(|tied| tied.len() > 1) {
            tied.iter_mut().for_each(|entry| entry.head = head(&entry.key(arena)[next as usize..]));
            unsorted.push((tied, next));
        }
    }
}
