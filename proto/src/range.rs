//! Ranges of row keys.

use std::cmp::Ordering;

use bytes::Bytes;

/// The row keys from `start` up to, but not including, `end`. The default is every key.
///
/// No row has an empty key, so an empty bound means that the range is open on that side.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct KeyRange {
    /// The lowest key in the range.
    #[prost(bytes = "bytes", tag = "1")]
    pub start: Bytes,
    /// The lowest key above the range, or empty if there is none.
    #[prost(bytes = "bytes", tag = "2")]
    pub end: Bytes,
}

/// The key that directly follows `key`.
pub fn key_after(key: &[u8]) -> Bytes {
    [key, &[0]].concat().into()
}

/// The same as `a.cmp(b)`. That calls `memcmp`, which costs more than comparing a short key, and
/// far more for an empty one, since some processors stall on its dangling address.
#[inline]
pub fn compare_keys(mut a: &[u8], mut b: &[u8]) -> Ordering {
    while let (Some(x), Some(y)) = (a.split_first_chunk::<8>(), b.split_first_chunk::<8>()) {
        if x.0 != y.0 {
            return u64::from_be_bytes(*x.0).cmp(&u64::from_be_bytes(*y.0));
        }
        (a, b) = (x.1, y.1);
    }
    a.iter().cmp(b)
}

impl KeyRange {
    /// The keys from `start` up to `end`.
    pub fn new(start: impl Into<Bytes>, end: impl Into<Bytes>) -> Self {
        Self { start: start.into(), end: end.into() }
    }

    /// The range that holds `key` alone.
    pub fn single(key: &[u8]) -> Self {
        let end = key_after(key);
        Self { start: end.slice(..key.len()), end }
    }

    /// The keys that begin with `prefix`.
    pub fn prefix(prefix: &[u8]) -> Self {
        let mut end = prefix.to_vec();
        while end.pop_if(|last| *last == u8::MAX).is_some() {}
        if let Some(last) = end.last_mut() {
            *last += 1;
        }
        Self::new(prefix.to_vec(), end)
    }

    /// Whether the range holds `start` and nothing else.
    pub fn is_single(&self) -> bool {
        self.end.strip_suffix(&[0]) == Some(&self.start)
    }

    /// Whether the range holds no key.
    pub fn is_empty(&self) -> bool {
        !self.ends_after(&self.start)
    }

    /// Whether `key` lies below the end.
    #[inline]
    pub fn ends_after(&self, key: &[u8]) -> bool {
        self.end.is_empty() || compare_keys(key, &self.end).is_lt()
    }

    /// Whether `key` lies in the range.
    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        compare_keys(&self.start, key).is_le() && self.ends_after(key)
    }

    /// Whether all of `other` lies in the range.
    pub fn covers(&self, other: &Self) -> bool {
        let ends_within = self.end.is_empty() || (!other.end.is_empty() && other.end <= self.end);
        compare_keys(&self.start, &other.start).is_le() && ends_within
    }

    /// The keys in any of `ranges`, as disjoint ranges in order.
    pub fn union(mut ranges: Vec<Self>) -> Vec<Self> {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by(|a, b| compare_keys(&a.start, &b.start));
        ranges.dedup_by(|next, merged| {
            let overlaps = merged.ends_after(&next.start);
            if overlaps && !merged.covers(next) {
                merged.end = next.end.clone();
            }
            overlaps
        });
        ranges
    }

    /// Takes the keys below `key` off disjoint, ascending `ranges`.
    pub fn skip_to(ranges: &mut Vec<Self>, key: &Bytes) {
        ranges.drain(..ranges.partition_point(|range| !range.ends_after(key)));
        if let Some(first) = ranges.first_mut().filter(|first| first.start < key) {
            first.start = key.clone();
        }
    }

    /// The keys in both ranges, if there are any.
    pub fn intersection(&self, other: &Self) -> Option<Self> {
        let start = std::cmp::max_by(&self.start, &other.start, |a, b| compare_keys(a, b));
        let ends_first = !self.end.is_empty() && other.ends_after(&self.end);
        let end = if ends_first { &self.end } else { &other.end };
        Some(Self::new(start.clone(), end.clone())).filter(|range| !range.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_compare_as_bytes_do() {
        let keys = Vec::from_iter((0..18).flat_map(|length| {
            [&[][..], &[0], &[7], &[0xff]].map(|end| [&vec![7; length], end].concat())
        }));
        for a in &keys {
            keys.iter().for_each(|b| assert_eq!(compare_keys(a, b), a.cmp(b)));
        }
    }

    #[test]
    fn a_prefix_ends_at_its_successor() {
        assert_eq!(KeyRange::prefix(b"ab"), KeyRange::new("ab", "ac"));
        assert_eq!(KeyRange::prefix(b"a\xff\xff").end, "b");
        assert_eq!(KeyRange::prefix(b"\xff").end, "");
        assert_eq!(KeyRange::prefix(b""), KeyRange::default());
    }

    #[test]
    fn set_operations_agree_with_membership() {
        let bounds = ["", "a", "a\0", "b", "c"];
        let keys: [&[u8]; 7] = [b"\0", b"a", b"a\0", b"aa", b"b", b"c", b"d"];
        let ranges: Vec<_> = (bounds.iter())
            .flat_map(|start| bounds.iter().map(|end| KeyRange::new(*start, *end)))
            .filter(|range| !range.is_empty())
            .collect();
        for a in &ranges {
            assert_eq!(a.is_single(), *a == KeyRange::single(b"a"));
            for b in &ranges {
                let both = a.intersection(b);
                for key in keys {
                    let in_both = both.as_ref().is_some_and(|range| range.contains(key));
                    assert_eq!(in_both, a.contains(key) && b.contains(key), "{a:?} {b:?}");
                }
                assert_eq!(a.covers(b), both.as_ref() == Some(b), "{a:?} {b:?}");
            }
        }
    }
}
