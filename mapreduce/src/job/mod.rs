//! Many-core MapReduce by merging B+-trees, after Amanuma, Takano, Kato and Abe.
//!
//! 1. **Insert.** Each thread combines what it maps in a hash table, and makes a B+-tree of that.
//! 2. **Merge.** The keys of the trees' inner nodes cut the key space into ranges. Each range goes
//!    to one thread, which merges it out of all the trees.
//! 3. **Reorganize.** The leaves where two ranges meet are evened out, and the levels above them
//!    are built from the bottom up.

mod insert;
mod leaf;
mod merge;
mod spill;
#[cfg(test)]
mod tests;
mod tree;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use insert::Emitter;
use spill::Spill;
use tree::Tree;

use crate::{Aggregator, Input, Result, Value, parallel};

pub(crate) const MAX_KEY_BYTES: usize = 1 << 20;
const MAX_THREADS: usize = 1_024;

/// The settings of a job.
#[must_use]
pub struct Job<A> {
    aggregator: A,
    threads: usize,
    memory: usize,
}

/// How long each phase of a job took, and how much it spilled.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Phases {
    /// Reading, mapping, and building each thread's tree.
    pub insert: Duration,
    /// Merging the trees.
    pub merge: Duration,
    /// Making one valid tree of the merged leaves.
    pub reorganize: Duration,
    /// The bytes that were written to the temporary folder.
    pub spilled: u64,
}

/// A job's result: one B+-tree. If the job spilled, its leaves are in a temporary file.
pub struct Merged<V> {
    pub(crate) tree: Tree<V>,
    phases: Phases,
}

impl<A: Aggregator> Job<A> {
    /// A job with a thread for each core, and 1 GiB.
    pub fn new(aggregator: A) -> Self {
        Self { aggregator, threads: parallel::cores(), memory: 1 << 30 }
    }

    /// How many threads work at once, from 1 to 1,024.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: threads.clamp(1, MAX_THREADS), ..self }
    }

    /// The bytes of keys and values to keep in memory. Past that, sorted runs spill to the
    /// system's temporary folder.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Gives each record to `map`, and combines the values that it emits for each key.
    pub async fn run<I: Input>(
        self,
        input: I,
        map: impl Fn(&I::Record, &mut Emitter<A>) + Send + Sync + 'static,
    ) -> Result<Merged<A::Value>> {
        parallel::blocking(move || self.run_here(&input, map)).await
    }

    fn run_here<I: Input>(
        self,
        input: &I,
        map: impl Fn(&I::Record, &mut Emitter<A>) + Sync,
    ) -> Result<Merged<A::Value>> {
        let (threads, memory, aggregator) = (self.threads, self.memory, Arc::new(self.aggregator));
        let (spill, began) = (Arc::new(Spill::default()), Instant::now());
        let trees = parallel::on_threads(threads, input.splits(), |splits| {
            // A third is left for buffers, and for what the allocator has not given back yet.
            let budget = memory / 3 * 2 / threads.min(input.splits());
            let mut emitter = Emitter::new(aggregator.clone(), budget, spill.clone());
            while let Some(split) = splits.take() {
                input.read(split, |record| {
                    map(record, &mut emitter);
                    emitter.check()
                })?;
            }
            emitter.finish()
        })?;
        let (trees, insert) = (Vec::from_iter(trees.into_iter().flatten()), began.elapsed());
        let leaves = merge::merge(&trees, &*aggregator, threads, &spill)?;
        let merge = began.elapsed() - insert;
        drop(trees);
        let tree = Tree::reorganize(leaves, threads, spill.clone())?;
        Ok(Merged {
            tree,
            phases: Phases {
                insert,
                merge,
                reorganize: began.elapsed() - insert - merge,
                spilled: spill.bytes(),
            },
        })
    }
}

impl<V: Value> Merged<V> {
    /// How the job went.
    pub fn phases(&self) -> Phases {
        self.phases
    }

    /// How many keys there are.
    pub fn keys(&self) -> u64 {
        self.tree.leaves.iter().map(|leaf| leaf.entries as u64).sum()
    }

    /// One key's value.
    pub fn get(&self, key: &[u8]) -> Result<Option<V>> {
        let cursor = self.tree.seek(key)?;
        Ok(cursor.filter(|cursor| cursor.key() == key).map(|cursor| cursor.value().clone()))
    }

    /// Shows `visit` every key with its value, in order.
    pub fn for_each(&self, mut visit: impl FnMut(&[u8], &V)) -> Result<()> {
        for leaf in 0..self.tree.leaves.len() {
            self.tree.leaf(leaf)?.entries().for_each(|(key, value)| visit(key, value));
        }
        Ok(())
    }
}
