//! Fragments as they are stored: nodes in preorder, and many fragments to a row.
//!
//! A critical node says how many fragments lie below it. Since fragments are in preorder too,
//! those counts are the structure tree.

use crate::fragments::Slice;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    pub value: &'a [u8],
    /// Those of a critical node are the roots of other fragments.
    pub children: u32,
    pub is_critical: bool,
    /// It is a right child in the binary form, and so its parent's next sibling in the real tree.
    pub is_sibling: bool,
}

impl<'a> Node<'a> {
    pub(super) fn encode(self, row: &mut Vec<u8>) -> Result<()> {
        let head = u64::from(self.children) << 2
            | u64::from(self.is_critical) << 1
            | u64::from(self.is_sibling);
        Ok(postcard::to_io(&(head, Slice(self.value)), row).map(drop)?)
    }

    pub(super) fn children_within(self) -> u32 {
        if self.is_critical { 0 } else { self.children }
    }
}

/// Shows `visit` the nodes of each fragment in a row.
pub(super) fn for_each<'a>(
    mut row: &'a [u8],
    mut visit: impl FnMut(&[Node<'a>]) -> Result<()>,
) -> Result<()> {
    let mut nodes = Vec::new();
    while !row.is_empty() {
        let mut missing = 1_u64;
        while missing > 0 {
            let ((head, value), rest): ((u64, &[u8]), _) = postcard::take_from_bytes(row)?;
            let node = Node {
                value,
                children: (head >> 2) as u32,
                is_critical: head & 2 != 0,
                is_sibling: head & 1 != 0,
            };
            (row, missing) = (rest, missing - 1 + u64::from(node.children_within()));
            nodes.push(node);
        }
        visit(&nodes)?;
        nodes.clear();
    }
    Ok(())
}

pub(super) fn malformed() -> Error {
    Error::Output("the fragments do not make a tree".into())
}
