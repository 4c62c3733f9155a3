//! The contents of a B+-tree's nodes.

use serde::{Deserialize, Serialize};

/// The most entries of a leaf, and children of an inner node. All but the root have half as many.
pub(super) const CAPACITY: usize = 256;

/// Sorted keys, end to end in one buffer.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Keys {
    #[serde(serialize_with = "write_at_once", deserialize_with = "read_at_once")]
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

fn write_at_once<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

fn read_at_once<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    <&[u8]>::deserialize(deserializer).map(Vec::from)
}

impl Keys {
    #[inline]
    pub(super) fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.ends.push(self.bytes.len() as u32);
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |previous| self.ends[previous]) as usize
            ..self.ends[index] as usize]
    }

    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// How many keys at the front are `before`.
    pub(super) fn partition_point(&self, before: impl Fn(&[u8]) -> bool) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if before(self.get(middle)) { (middle + 1, high) } else { (low, middle) };
        }
        low
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Leaf<V> {
    pub(super) keys: Keys,
    pub(super) values: Vec<V>,
}

impl<V> Leaf<V> {
    pub(super) fn new() -> Self {
        Self { keys: Keys::default(), values: Vec::new() }
    }

    pub(super) fn clear(&mut self) {
        self.keys.bytes.clear();
        self.keys.ends.clear();
        self.values.clear();
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (&[u8], &V)> {
        self.keys.iter().zip(&self.values)
    }
}
