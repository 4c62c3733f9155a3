//! Cuts a kind into parts that can be read in parallel.

use std::ops::Bound;

use tabella_proto::{ErrorKind, KeyRange, datastore as wire};

use crate::index::KEY;
use crate::{Datastore, Filter, Key, Query, Result, order, rows};

impl Datastore {
    /// Queries that between them find each entity of a kind once. Each covers the keys in one
    /// tablet of the kind's index, and comes with the `HOST:PORT` of that tablet's server. They
    /// stay valid whatever becomes of the tablets.
    pub async fn splits(&self, namespace: &str, kind: &str) -> Result<Vec<(Query, String)>> {
        let prefix = rows::kind_index(namespace, kind);
        let parts = match self.table()?.measure(KeyRange::prefix(&prefix)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            parts => parts?,
        };
        let (mut splits, mut start) = (Vec::new(), Bound::Unbounded);
        for (range, server, _) in parts {
            let end = match range.end.strip_prefix(&prefix[..]).map(order::decode_path) {
                None => Bound::Unbounded,
                Some(Some(path)) if !path.is_empty() => Bound::Excluded(
                    Key(wire::Key { partition_id: None, path }).in_namespace(namespace),
                ),
                // The tablets meet within a very long key, so they make one split.
                Some(_) => continue,
            };
            let next = if let Bound::Excluded(key) = &end {
                Bound::Included(key.clone())
            } else {
                Bound::Unbounded
            };
            let (keys, query) =
                ((std::mem::replace(&mut start, next), end), Query::new(kind).namespace(namespace));
            let is_all = keys == (Bound::Unbounded, Bound::Unbounded);
            splits.push((
                if is_all { query } else { query.filter(Filter::range(KEY, keys)) },
                server.address,
            ));
        }
        Ok(splits)
    }
}
