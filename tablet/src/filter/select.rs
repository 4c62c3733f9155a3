//! The filters that keep or drop a cell by looking at it alone.

use std::ops::{Bound, RangeBounds};

use bytes::Bytes;
use regex::bytes::Regex;
use tabella_proto::Result;

use crate::entry::Key;
use crate::re2;
use crate::row_reader::Skip;

/// A range of qualifiers or values.
pub(super) struct ByteRange(pub Bound<Bytes>, pub Bound<Bytes>);

impl ByteRange {
    fn contains(&self, bytes: &[u8]) -> bool {
        let bounds = (self.0.as_ref().map(|b| &b[..]), self.1.as_ref().map(|b| &b[..]));
        RangeBounds::<[u8]>::contains(&bounds, bytes)
    }

    /// `None` if `key`'s qualifier is in the range, or else how far off the range is.
    fn reject_qualifier(&self, key: Key<'_>, past_range: Skip) -> Option<Skip> {
        (!self.contains(key.qualifier)).then(|| match &self.0 {
            Bound::Excluded(start) if key.qualifier == start => Skip::Column,
            Bound::Included(start) | Bound::Excluded(start) if key.qualifier < &start[..] => {
                Skip::ToQualifier(start.clone())
            }
            _ => past_range,
        })
    }
}

/// An RE2 pattern. Most are plain names, which cost nothing to compile and can be sought.
pub(super) enum Pattern {
    Literal(ByteRange),
    Regex(Regex),
}

impl Pattern {
    pub(super) fn compile(pattern: &[u8]) -> Result<Self> {
        if pattern.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-#:/@ ".contains(byte)) {
            let literal = Bound::Included(Bytes::copy_from_slice(pattern));
            return Ok(Self::Literal(ByteRange(literal.clone(), literal)));
        }
        re2::compile(pattern).map(Self::Regex)
    }

    pub(super) fn matches(&self, bytes: &[u8]) -> bool {
        match self {
            Self::Literal(literal) => literal.contains(bytes),
            Self::Regex(regex) => regex.is_match(bytes),
        }
    }
}

/// Selects cells by where they are.
pub(super) enum KeyTest {
    /// These families, in order.
    Families(Vec<u32>),
    Qualifier(Pattern),
    Columns(u32, ByteRange),
    /// From the first timestamp up to the second, or without end if that is 0.
    Times(i64, i64),
}

impl KeyTest {
    /// `None` if the cell passes, or else how much more of the row cannot pass either.
    pub(super) fn reject(&self, key: Key<'_>) -> Option<Skip> {
        match self {
            Self::Families(families) => match families.iter().find(|&&id| id >= key.family) {
                Some(&id) => (id > key.family).then_some(Skip::ToFamily(id)),
                None => Some(Skip::Row),
            },
            Self::Qualifier(Pattern::Literal(literal)) => {
                literal.reject_qualifier(key, Skip::ToFamily(key.family + 1))
            }
            Self::Qualifier(pattern) => (!pattern.matches(key.qualifier)).then_some(Skip::Column),
            Self::Columns(family, _) if key.family < *family => Some(Skip::ToFamily(*family)),
            Self::Columns(family, _) if key.family > *family => Some(Skip::Row),
            Self::Columns(_, range) => range.reject_qualifier(key, Skip::Row),
            Self::Times(start, _) if key.timestamp.0 < *start => Some(Skip::Column),
            Self::Times(_, end) => (*end != 0 && key.timestamp.0 >= *end).then_some(Skip::Nothing),
        }
    }
}

/// Selects whole rows.
pub(super) enum RowTest {
    Key(Pattern),
    /// Hashes the key, so that every pass over a row gets the same answer.
    Sample {
        probability: f64,
        seed: u64,
    },
}

impl RowTest {
    pub(super) fn passes(&self, row: &[u8]) -> bool {
        match *self {
            Self::Key(ref pattern) => pattern.matches(row),
            Self::Sample { probability, seed } => {
                (xxhash_rust::xxh3::xxh3_64_with_seed(row, seed) as f64)
                    < probability * u64::MAX as f64
            }
        }
    }
}

/// Selects cells by value.
pub(super) enum ValueTest {
    Pattern(Pattern),
    Range(ByteRange),
    Bitmask(Bytes),
}

impl ValueTest {
    pub(super) fn passes(&self, value: &[u8]) -> bool {
        match self {
            Self::Pattern(pattern) => pattern.matches(value),
            Self::Range(range) => range.contains(value),
            Self::Bitmask(mask) => {
                mask.len() == value.len()
                    && mask.iter().zip(value).all(|(mask, value)| value & mask == *mask)
            }
        }
    }
}
