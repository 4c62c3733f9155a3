//! A tree whose fragments are in a table.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use tabella_client::Client;

use super::reduction::{self, Mapped, Reducer};
use super::{Form, Reduction};
use crate::publication::{Published, replaced};
use crate::{Result, parallel};

pub(super) const KIND: &str = "tree";

/// A tree that [`super::Tree::store`] has stored.
pub struct StoredTree {
    published: Published,
    form: Form,
}

impl StoredTree {
    /// Reads the list of its rows, and nothing else.
    pub async fn open(client: &Client, table: &str) -> Result<Self> {
        Published::open(client, table, KIND).await.map(|(published, form)| Self { published, form })
    }

    /// The form in which it was cut.
    pub fn form(&self) -> Form {
        self.form
    }

    /// Maps the fragments on every core, and reduces them to the result for the whole tree.
    pub async fn reduce<R: Reduction>(&self, reduction: R) -> Result<R::Summary> {
        let reduction = Arc::new(reduction);
        let (mut mapped, mut reducer) = (
            std::pin::pin!(self.map_rows(reduction.clone(), 0..usize::MAX)),
            Reducer::new(&*reduction),
        );
        while let Some(fragments) = mapped.try_next().await? {
            reducer.add(fragments)?;
        }
        reducer.finish()
    }

    /// Tells this tree from earlier and later ones in its table.
    #[doc(hidden)]
    pub fn generation(&self) -> i64 {
        self.published.generation
    }

    /// The map step for one of `parts` equal shares of the rows, encoded for a [`Reducer`] elsewhere.
    #[doc(hidden)]
    pub async fn map<R: Reduction>(
        &self,
        reduction: R,
        generation: i64,
        part: u32,
        parts: u32,
    ) -> Result<Vec<u8>> {
        (generation == self.generation()).then_some(()).ok_or_else(replaced)?;
        let bound = |part: usize| part * self.published.rows.len() / parts.max(1) as usize;
        let mapped =
            self.map_rows(Arc::new(reduction), bound(part as usize)..bound(part as usize + 1));
        mapped
            .try_fold(Vec::new(), |encoded, fragments| async move {
                Ok(postcard::to_extend(&fragments, encoded)?)
            })
            .await
    }

    #[doc(hidden)]
    pub fn rows(&self) -> impl Stream<Item = Result<Bytes>> + use<> {
        self.published.read(0..usize::MAX)
    }

    fn map_rows<R: Reduction>(
        &self,
        reduction: Arc<R>,
        rows: Range<usize>,
    ) -> impl Stream<Item = Result<Vec<Mapped<R>>>> + use<R> {
        let map = move |row: Bytes| {
            let reduction = reduction.clone();
            parallel::blocking(move || reduction::map(&*reduction, &row))
        };
        self.published.read(rows).map_ok(map).try_buffered(2 * parallel::cores())
    }
}
