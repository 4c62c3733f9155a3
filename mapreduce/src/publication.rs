//! A job's output as rows keyed by fragment id, which become visible all at once.
//!
//! Each run takes the next generation, and writes its fragments under that. The manifest, written
//! last, names the generation, and only the newest run may write it. Older generations then go.

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tabella_client::{Client, ErrorKind, Family, Filter, Mutation, Scan, Table};
use tabella_proto::KeyRange;

use crate::{Error, Output, Result};

const FAMILY: &str = "fragments";
const MANIFEST_ROW: &str = "fragments/manifest";
const FORMAT_VERSION: u8 = 1;
/// A row takes no more once it has this many bytes.
pub(crate) const ROW_BYTES: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
struct Manifest<M> {
    /// What kind of output this is, in words.
    kind: String,
    generation: i64,
    /// The id of each row's first fragment.
    rows: Vec<u64>,
    contents: M,
}

fn row_key(generation: i64, fragment: u64) -> String {
    format!("fragments/{generation:010}/{fragment:010}")
}

/// An output that is being written.
pub(crate) struct Draft {
    table: Table,
    output: Output,
    generation: i64,
    rows: Vec<u64>,
}

impl Draft {
    pub(crate) async fn begin(client: &Client, name: &str) -> Result<Self> {
        let family = || Family::new(FAMILY).max_versions(1);
        let exists = |outcome: &tabella_client::Result<()>| {
            outcome.as_ref().is_err_and(|it| it.kind() == ErrorKind::AlreadyExists)
        };
        let mut created = client.create_table(name, [family()]).await.map(drop);
        if exists(&created) {
            created = client.add_family(name, family()).await;
        }
        if !exists(&created) {
            created?;
        }
        let table = client.table(name);
        let generation = table.increment(MANIFEST_ROW, FAMILY, "newest", 1).await?;
        Ok(Self { output: Output::new(&table, 0), table, generation, rows: Vec::new() })
    }

    /// Adds the row whose first fragment has this id. Ids must rise.
    pub(crate) async fn put(&mut self, fragment: u64, contents: Vec<u8>) -> Result<()> {
        self.rows.push(fragment);
        self.output.put(row_key(self.generation, fragment), FAMILY, "", contents).await
    }

    pub(crate) async fn publish(self, kind: &str, contents: impl Serialize) -> Result<()> {
        let Self { table, output, generation, rows } = self;
        output.finish().await?;
        let manifest = postcard::to_extend(
            &Manifest { kind: kind.into(), generation, rows, contents },
            vec![FORMAT_VERSION],
        )?;
        let is_newest = Filter::column(FAMILY, "newest")
            .then(Filter::latest(1))
            .then(Filter::value(generation.to_be_bytes()));
        let is_published = table
            .write_if(is_newest, Mutation::new(MANIFEST_ROW).set_at(FAMILY, "", 0, manifest))
            .await?;
        let (first, end) =
            if is_published { (0, generation) } else { (generation, generation + 1) };
        table.route().drop_range(KeyRange::new(row_key(first, 0), row_key(end, 0))).await?;
        is_published
            .then_some(())
            .ok_or_else(|| Error::Output("a later job is writing to the same table".into()))
    }
}

/// An output that is complete.
#[derive(Clone)]
pub(crate) struct Published {
    table: Table,
    pub generation: i64,
    pub rows: Vec<u64>,
}

impl Published {
    pub(crate) async fn open<M: DeserializeOwned>(
        client: &Client,
        name: &str,
        kind: &str,
    ) -> Result<(Self, M)> {
        let table = client.table(name);
        let stored = table
            .get(MANIFEST_ROW)
            .await?
            .and_then(|row| row.value(FAMILY, "").cloned())
            .unwrap_or_default();
        let manifest: Manifest<M> = match stored.split_first() {
            Some((&found, _)) if found > FORMAT_VERSION => {
                return Err(Error::Output(format!(
                    "{name} has format version {found}, but this release reads up to {FORMAT_VERSION}: upgrade Tabella"
                )));
            }
            Some((_, manifest)) if postcard::from_bytes(manifest) == Ok(kind) => {
                postcard::from_bytes(manifest)?
            }
            _ => return Err(Error::Output(format!("table {name} holds no finished {kind}"))),
        };
        Ok((
            Self { table, generation: manifest.generation, rows: manifest.rows },
            manifest.contents,
        ))
    }

    /// The contents of some of the rows, by their places in `rows`.
    pub(crate) fn read(
        &self,
        places: std::ops::Range<usize>,
    ) -> impl Stream<Item = Result<Bytes>> + Send + use<> {
        let keys = Vec::from_iter(
            self.rows
                .iter()
                .take(places.end)
                .skip(places.start)
                .map(|row| row_key(self.generation, *row)),
        );
        let rows = self.table.scan(Scan::keys(&keys)).map_ok(Some).chain(stream::repeat(Ok(None)));
        stream::iter(keys).zip(rows).map(|(key, row)| {
            let contents =
                row?.filter(|row| row.key == key).and_then(|row| row.value(FAMILY, "").cloned());
            contents.ok_or_else(replaced)
        })
    }
}

pub(crate) fn replaced() -> Error {
    Error::Output("the output was replaced while it was being read".into())
}
