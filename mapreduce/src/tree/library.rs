//! Ready-made reductions.

use super::Reduction;

/// The number of nodes on the longest path down from the root.
pub struct Height;

impl Reduction for Height {
    type Summary = u64;
    /// `(a, b)` takes `h` to `max(h + a, b)`.
    type Function = (u64, u64);

    fn empty(&self) -> u64 {
        0
    }

    fn node(&self, _: &[u8]) -> (u64, u64) {
        (1, 0)
    }

    fn between(&self, before: u64, after: u64) -> (u64, u64) {
        (0, before.max(after))
    }

    fn compose(&self, outer: (u64, u64), (added, least): (u64, u64)) -> (u64, u64) {
        (outer.0 + added, self.apply(outer, least))
    }

    fn apply(&self, (added, least): (u64, u64), height: u64) -> u64 {
        (height + added).max(least)
    }
}

/// The number of nodes.
pub struct Size;

/// The sum of the values. One that is no integer, or has over 28 digits, counts 0.
pub struct Sum;

/// The number of nodes with this value, or of XML elements with this name.
pub struct Count(pub Vec<u8>);

/// Reductions that add up a number for each node. Their functions add a constant.
macro_rules! totals {
    ($($name:ty: $total:ty = |$reduction:pat_param, $value:pat_param| $weight:expr;)*) => {$(
        impl Reduction for $name {
            type Summary = $total;
            type Function = $total;

            fn empty(&self) -> $total {
                0
            }

            fn node(&self, $value: &[u8]) -> $total {
                let $reduction = self;
                $weight
            }

            fn between(&self, before: $total, after: $total) -> $total {
                before + after
            }

            fn compose(&self, outer: $total, inner: $total) -> $total {
                outer + inner
            }

            fn apply(&self, added: $total, total: $total) -> $total {
                added + total
            }
        }
    )*};
}

totals! {
    Size: u64 = |_, _| 1;
    Count: u64 = |Count(wanted), value| u64::from(wanted == value);
    Sum: i128 = |_, value| integer(value).unwrap_or(0);
}

/// With fewer than 2^32 nodes, the sum of such values cannot overflow.
fn integer(value: &[u8]) -> Option<i128> {
    str::from_utf8(value).ok()?.parse().ok().filter(|it: &i128| it.unsigned_abs() < 10_u128.pow(28))
}
