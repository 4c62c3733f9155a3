//! How the values of one key are combined.

use std::marker::PhantomData;
use std::ops::AddAssign;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// What a job can emit, spill and store.
pub trait Value: Clone + Send + Sync + Serialize + DeserializeOwned + 'static {}

impl<T: Clone + Send + Sync + Serialize + DeserializeOwned + 'static> Value for T {}

/// Combines two values of one key. It must be associative and commutative.
pub trait Aggregator: Send + Sync + 'static {
    /// The values.
    type Value: Value;

    /// Folds `value` into `total`.
    fn combine(&self, total: &mut Self::Value, value: Self::Value);

    /// The memory that a value has on the heap, which counts against a job's budget.
    fn heap_bytes(&self, _value: &Self::Value) -> usize {
        0
    }
}

macro_rules! aggregators {
    ($($(#[$doc:meta])* $name:ident<$bound:path>: |$total:ident, $value:ident| $combine:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Default)]
        pub struct $name<T>(PhantomData<T>);

        impl<T> $name<T> {
            /// For values of type `T`.
            pub fn new() -> Self {
                Self(PhantomData)
            }
        }

        impl<T: Value + $bound> Aggregator for $name<T> {
            type Value = T;

            #[inline]
            fn combine(&self, $total: &mut T, $value: T) {
                $combine
            }
        }
    )*};
}

aggregators! {
    /// Adds values up.
    Sum<AddAssign>: |total, value| *total += value;
    /// Keeps the least value.
    Min<PartialOrd>: |total, value| if value < *total { *total = value };
    /// Keeps the greatest value.
    Max<PartialOrd>: |total, value| if value > *total { *total = value };
}

/// Keeps the greatest few items, greatest first. A map emits each item as a list of one.
pub struct TopK<T>(usize, PhantomData<T>);

impl<T> TopK<T> {
    /// Keeps `k` items, and at least one.
    pub fn new(k: usize) -> Self {
        Self(k.max(1), PhantomData)
    }
}

impl<T: Value + Ord> Aggregator for TopK<T> {
    type Value = Vec<T>;

    fn combine(&self, total: &mut Vec<T>, items: Vec<T>) {
        total.extend(items);
        total.sort_by(|a, b| b.cmp(a));
        total.truncate(self.0);
    }

    fn heap_bytes(&self, items: &Vec<T>) -> usize {
        items.capacity() * size_of::<T>()
    }
}
