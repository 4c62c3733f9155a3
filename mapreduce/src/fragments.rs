//! A merged B+-tree as rows: writing it, looking up one key, and reading it in order.

use std::marker::PhantomData;

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use tabella_client::Client;

use crate::publication::{Draft, Published, ROW_BYTES};
use crate::{Merged, Result, Value};

const KIND: &str = "job output";

impl<V: Value> Merged<V> {
    /// Stores the result in a table, which is created if need be. It becomes visible when it is
    /// complete, and then replaces the table's earlier output.
    pub async fn store(&self, client: &Client, table: &str) -> Result<()> {
        let (mut draft, mut row) = (Draft::begin(client, table).await?, Vec::new());
        let mut first_keys: Vec<Vec<u8>> = Vec::new();
        for leaf in 0..self.tree.leaves.len() {
            for (key, value) in self.tree.leaf(leaf)?.entries() {
                if row.len() >= ROW_BYTES {
                    draft.put(first_keys.len() as u64 - 1, std::mem::take(&mut row)).await?;
                }
                if row.is_empty() {
                    first_keys.push(key.into());
                    row.reserve(ROW_BYTES + 1_024);
                }
                postcard::to_io(&(Slice(key), value), &mut row)?;
            }
        }
        if !row.is_empty() {
            draft.put(first_keys.len() as u64 - 1, row).await?;
        }
        draft.publish(KIND, first_keys).await
    }
}

/// Bytes that are encoded at once, and not one by one.
pub(crate) struct Slice<'a>(pub &'a [u8]);

impl serde::Serialize for Slice<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

/// The stored output of a job whose values are of type `V`.
pub struct Fragments<V> {
    published: Published,
    first_keys: Vec<Vec<u8>>,
    values: PhantomData<V>,
}

impl<V: Value> Fragments<V> {
    /// Reads the list of fragments, and nothing else.
    pub async fn open(client: &Client, table: &str) -> Result<Self> {
        let (published, first_keys) = Published::open(client, table, KIND).await?;
        Ok(Self { published, first_keys, values: PhantomData })
    }

    /// One key's value, which takes one fragment to find.
    pub async fn get(&self, key: &[u8]) -> Result<Option<V>> {
        let end = self.first_keys.partition_point(|first| &first[..] <= key);
        let entries: Vec<_> = self.entries_of(end.saturating_sub(1)..end).try_collect().await?;
        Ok(entries.into_iter().find(|(found, _)| found == key).map(|(_, value)| value))
    }

    /// Every key with its value, in order.
    pub fn entries(&self) -> impl Stream<Item = Result<(Bytes, V)>> + Send + use<V> {
        self.entries_of(0..self.first_keys.len())
    }

    fn entries_of(
        &self,
        fragments: std::ops::Range<usize>,
    ) -> impl Stream<Item = Result<(Bytes, V)>> + Send + use<V> {
        let decode = |mut row: Bytes| {
            stream::iter(std::iter::from_fn(move || {
                let whole = Some(std::mem::take(&mut row)).filter(|row| !row.is_empty())?;
                Some(postcard::take_from_bytes(&whole).map_err(Into::into).map(
                    |((key, value), rest)| {
                        row = whole.slice_ref(rest);
                        (whole.slice_ref(key), value)
                    },
                ))
            }))
        };
        self.published.read(fragments).map_ok(decode).try_flatten()
    }
}
