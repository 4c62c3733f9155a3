//! Several cursors read as one.

use tabella_proto::Result;

use crate::cursor::{Cursor, LayerCursor};
use crate::entry::{Entry, Key};

/// The entries of all of a tablet's layers, in order. No two layers hold the same key.
pub(crate) struct MergeCursor<'a> {
    layers: Vec<LayerCursor<'a>>,
    /// The layers that are on an entry, in order of that entry. Layers are few and a run of
    /// entries tends to come from one, so a sorted list beats a heap: a step is one comparison.
    order: Vec<usize>,
}

impl<'a> MergeCursor<'a> {
    pub(crate) fn new(layers: Vec<LayerCursor<'a>>) -> Self {
        Self { order: Vec::with_capacity(layers.len()), layers }
    }

    fn sort(&mut self) {
        let Self { layers, order } = self;
        order.clear();
        order.extend((0..layers.len()).filter(|&layer| layers[layer].entry().is_some()));
        order.sort_unstable_by_key(|&layer| layers[layer].entry().map(|entry| entry.key));
    }

    /// Puts the first layer back in order after it has moved forward.
    fn settle(&mut self) {
        let Self { layers, order } = self;
        let Some(moved) = layers[order[0]].entry() else {
            order.remove(0);
            return;
        };
        let overtaken = order[1..].iter().take_while(|&&layer| layers[layer].is_before(moved.key));
        let place = overtaken.count();
        order[..=place].rotate_left(1);
    }
}

impl Cursor for MergeCursor<'_> {
    #[inline]
    fn entry(&self) -> Option<Entry<'_>> {
        self.layers[*self.order.first()?].entry()
    }

    async fn seek(&mut self, key: Key<'_>) -> Result<()> {
        for layer in &mut self.layers {
            layer.seek(key).await?;
        }
        self.sort();
        Ok(())
    }

    async fn seek_before(&mut self, key: Option<Key<'_>>) -> Result<()> {
        for layer in &mut self.layers {
            layer.seek_before(key).await?;
        }
        self.sort();
        self.order.reverse();
        Ok(())
    }

    async fn next(&mut self) -> Result<()> {
        if let Some(&first) = self.order.first() {
            self.layers[first].next().await?;
            self.settle();
        }
        Ok(())
    }

    async fn seek_row(&mut self, row: &[u8]) -> Result<()> {
        for layer in &mut self.layers {
            layer.seek_row(row).await?;
        }
        self.sort();
        Ok(())
    }

    async fn skip_to(&mut self, key: Key<'_>) -> Result<()> {
        while self.is_before(key) {
            self.layers[self.order[0]].skip_to(key).await?;
            self.settle();
        }
        Ok(())
    }
}
