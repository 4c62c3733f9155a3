use std::collections::BTreeMap;

use fastrand::Rng;

use super::leaf::CAPACITY;
use super::*;
use crate::{Files, Min, Sum, TopK};

/// Each split has keys of its own, besides those that all share.
struct Skewed(Vec<Vec<Vec<u8>>>);

impl Skewed {
    fn new(random: &mut Rng, keys: usize) -> Self {
        let mut key = |split: u8| {
            let stem = random
                .choice([&b""[..], b"\0", b"a long stem that many share", &[split; 9]])
                .unwrap()
                .to_vec();
            [stem, (0..random.u8(..6)).map(|_| random.u8(..12)).collect()].concat()
        };
        Self(
            (0..20)
                .map(|split| (0..keys / (1 + split as usize)).map(|_| key(split)).collect())
                .collect(),
        )
    }
}

impl Input for Skewed {
    type Record = [u8];

    fn splits(&self) -> usize {
        self.0.len()
    }

    fn read(&self, split: usize, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.0[split].iter().try_for_each(|key| visit(key))
    }
}

fn check_invariants<V: Value>(tree: &Tree<V>) {
    let is_filled = |size: usize, siblings: usize| {
        size <= CAPACITY && size >= if siblings > 1 { CAPACITY / 2 } else { 1 }
    };
    let mut below = Vec::new();
    for (number, slot) in tree.leaves.iter().enumerate() {
        let leaf = tree.leaf(number).unwrap();
        assert!(
            is_filled(leaf.values.len(), tree.leaves.len()) && leaf.values.len() == slot.entries
        );
        below.push(leaf.keys.get(0).to_vec());
    }
    for level in &tree.levels {
        let mut next_child = 0;
        for node in level {
            assert!(node.first_child == next_child && is_filled(node.keys.len(), level.len()));
            next_child += node.keys.len();
        }
        assert!(level.iter().flat_map(|node| node.keys.iter()).eq(&below));
        below = level.iter().map(|node| node.keys.get(0).to_vec()).collect();
    }
    assert!(below.len() <= 1);
}

fn entries<V: Value>(merged: &Merged<V>) -> Vec<(Vec<u8>, V)> {
    check_invariants(&merged.tree);
    let mut entries = Vec::new();
    merged.for_each(|key, value| entries.push((key.to_vec(), value.clone()))).unwrap();
    entries
}

fn count<I: Input<Record = [u8]>>(input: &I, threads: usize, memory: usize) -> Result<Merged<u64>> {
    Job::new(Sum::new())
        .threads(threads)
        .memory(memory)
        .run_here(input, |word, out| out.emit(word, 1))
}

fn tally<'a>(words: impl Iterator<Item = &'a [u8]>) -> Vec<(Vec<u8>, u64)> {
    let mut counts = BTreeMap::new();
    words.for_each(|word| *counts.entry(word.to_vec()).or_default() += 1);
    counts.into_iter().collect()
}

#[test]
fn counts_agree_with_a_map_for_any_threads_and_budget() {
    let sizes = [(0, 1 << 30), (2_000, 1 << 30), (300, 1), (3_000, 100_000)];
    for (threads, (keys, memory)) in (1..=16)
        .flat_map(|threads| sizes.map(|size| (threads, size)))
        .chain([(3, (70_000, 1 << 30))])
    {
        let input = Skewed::new(&mut Rng::with_seed(threads as u64), keys);
        let (merged, expected) = (
            count(&input, threads, memory).unwrap(),
            tally(input.0.iter().flatten().map(|key| &key[..])),
        );
        assert!(entries(&merged) == expected, "{threads} threads, {keys} keys, {memory} bytes");
        assert_eq!(merged.phases().spilled > 0, memory < 1 << 30);
        assert_eq!(merged.tree.levels.len(), if keys == 70_000 { 2 } else { 1 });
        expected
            .iter()
            .step_by(97)
            .for_each(|(key, count)| assert_eq!(merged.get(key).unwrap(), Some(*count)));
        assert_eq!(merged.get(b"\xff").unwrap(), None);
    }
}

#[test]
fn the_ready_made_aggregators() {
    let input = Skewed(vec![vec![vec![3], vec![9]], vec![vec![1], vec![7]]]);
    let top =
        Job::new(TopK::new(3)).memory(1).run_here(&input, |item, out| out.emit(b"", vec![item[0]]));
    assert_eq!(entries(&top.unwrap()), [(vec![], vec![9, 7, 3])]);
    let least = Job::new(Min::new()).run_here(&input, |item, out| out.emit(b"", item[0]));
    assert_eq!(entries(&least.unwrap()), [(vec![], 1)]);
}

#[test]
fn words_are_counted_once_wherever_a_file_is_split() {
    let folder = tempfile::tempdir().unwrap();
    for (name, padding) in [("a", 0), ("b", 1), ("c", 2), ("d", 3)] {
        std::fs::write(
            folder.path().join(name),
            [&vec![b' '; (4 << 20) - padding], &b"\xff\xfe\x0bz"[..]].concat(),
        )
        .unwrap();
    }
    let words = Files::words([folder.path()]).unwrap();
    assert_eq!(
        entries(&count(&words, 2, 1 << 20).unwrap()),
        [(b"z".to_vec(), 4), (b"\xff\xfe".to_vec(), 4)]
    );
    let error = count(&Files::lines([folder.path()]).unwrap(), 2, 1 << 20).err().unwrap();
    assert!(error.to_string().contains("longer than 1 MiB"), "{error}");
}

#[test]
fn a_value_that_grows_under_one_key_spills() {
    let (input, job) = (Skewed(vec![vec![vec![1]; 5_000]]), Job::new(TopK::new(5_000)));
    let job = job.threads(1).memory(20_000);
    let merged = job.run_here(&input, |word, out| out.emit(b"", vec![u64::from(word[0])])).unwrap();
    assert!(merged.phases().spilled > 0 && merged.get(b"").unwrap().unwrap().len() == 5_000);
}
