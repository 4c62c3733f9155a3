//! Cuts a tree directly below every m-critical node.

use serde::{Deserialize, Serialize};
use tabella_client::Client;

use super::Tree;
use super::fragment::Node;
use super::stored::KIND;
use crate::publication::{Draft, ROW_BYTES};
use crate::{Error, Result};

/// The form in which a tree is cut. Computations give the results of the real tree either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    /// As it is. A node with many children can give many tiny fragments.
    Rose,
    /// With the first child on the left and the next sibling on the right, which bounds their number.
    Binary,
}

/// What came of cutting a tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cut {
    /// The nodes of the tree.
    pub nodes: u64,
    /// Its fragments.
    pub fragments: u64,
    /// The nodes of the largest.
    pub largest: u64,
}

/// Gives a tree's fragments in preorder.
pub(super) struct Cutter {
    tree: Tree,
    m: u64,
    /// For the binary form, which nodes are right children.
    is_sibling: Vec<bool>,
    /// The runs of sibling subtrees that are still to be cut, the next one last.
    pending: Vec<std::ops::Range<u32>>,
    pub cut: Cut,
}

impl Cutter {
    pub(super) fn new(mut tree: Tree, m: u64, form: Form) -> Self {
        let count = tree.ends.len();
        let mut is_sibling = Vec::new();
        if form == Form::Binary {
            // Preorder stays the same. A node's subtree gains its later siblings', and so ends
            // where its parent's did. Going backwards, no end is needed after it has changed.
            is_sibling = vec![true; count];
            is_sibling[0] = false;
            for parent in (0..count).rev() {
                let (mut child, end) = (parent + 1, tree.ends[parent]);
                while child < end as usize {
                    is_sibling[child] = child > parent + 1;
                    child = std::mem::replace(&mut tree.ends[child], end) as usize;
                }
            }
        }
        Self {
            tree,
            m,
            is_sibling,
            pending: Vec::from_iter(Some(0..count as u32)),
            cut: Cut { nodes: count as u64, ..Cut::default() },
        }
    }

    /// Appends the next fragment to `row`. Returns whether there was one.
    pub(super) fn next(&mut self, row: &mut Vec<u8>) -> Result<bool> {
        let Self { tree, m, .. } = self;
        let Some(run) = self.pending.pop() else { return Ok(false) };
        let (mut node, end) = (run.start as usize, tree.ends[run.start as usize]);
        self.pending.extend(Some(end..run.end).filter(|rest| !rest.is_empty()));
        let portions = |node: usize| (u64::from(tree.ends[node]) - node as u64).div_ceil(*m);
        let mut nodes = 0;
        while node < end as usize {
            let (children, most) = tree
                .children(node)
                .fold((0, 0), |(count, most), child| (count + 1, portions(child).max(most)));
            let (is_critical, is_sibling) =
                (children > 0 && portions(node) > most, self.is_sibling.get(node) == Some(&true));
            Node { value: tree.value(node), children, is_critical, is_sibling }.encode(row)?;
            self.pending.extend(is_critical.then(|| node as u32 + 1..tree.ends[node]));
            (node, nodes) =
                (if is_critical { tree.ends[node] as usize } else { node + 1 }, nodes + 1);
        }
        self.cut.fragments += 1;
        self.cut.largest = self.cut.largest.max(nodes);
        Ok(true)
    }
}

impl Tree {
    /// Cuts the tree into fragments of at most `m` nodes, and stores them in a table, which is
    /// created if need be. The tree replaces the table's earlier one only when it is complete.
    pub async fn store(self, client: &Client, table: &str, m: u64, form: Form) -> Result<Cut> {
        if m == 0 || self.ends.is_empty() {
            return Err(Error::Input("m must be at least 1, and the tree must have a root".into()));
        }
        let (mut cutter, mut draft) =
            (Cutter::new(self, m, form), Draft::begin(client, table).await?);
        loop {
            let (first, mut row) = (cutter.cut.fragments, Vec::new());
            while row.len() < ROW_BYTES && cutter.next(&mut row)? {}
            if row.is_empty() {
                return draft.publish(KIND, form).await.map(|()| cutter.cut);
            }
            draft.put(first, row).await?;
        }
    }
}
