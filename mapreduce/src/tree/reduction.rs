//! Computes over a tree in two steps: map each fragment, then reduce along the structure tree.

use serde::{Deserialize, Serialize};

use super::fragment::{self, Node, malformed};
use crate::{Result, Value};

/// A bottom-up computation that can be done on pieces of a tree.
///
/// A fragment with a critical node does not know what lies below that. It is reduced to a function
/// of it, so a reduction must be able to write such functions down, and to compose them.
pub trait Reduction: Send + Sync + 'static {
    /// The result for a forest: some sibling subtrees, in order.
    type Summary: Value;
    /// A function from one summary to another.
    type Function: Value;

    /// The summary of no tree at all.
    fn empty(&self) -> Self::Summary;

    /// Takes the summary of a node's children to that of its whole subtree.
    fn node(&self, value: &[u8]) -> Self::Function;

    /// Takes the summary of a forest to that of it with these two before and after it.
    fn between(&self, before: Self::Summary, after: Self::Summary) -> Self::Function;

    /// `inner`, and then `outer`.
    fn compose(&self, outer: Self::Function, inner: Self::Function) -> Self::Function;

    /// Calls a function.
    fn apply(&self, function: Self::Function, summary: Self::Summary) -> Self::Summary;
}

/// The result for a forest, or a function of the one critical node's in it.
enum Piece<R: Reduction> {
    Known(R::Summary),
    Open(R::Function),
}

fn join<R: Reduction>(reduction: &R, before: R::Summary, after: R::Summary) -> R::Summary {
    reduction.apply(reduction.between(before, reduction.empty()), after)
}

impl<R: Reduction> Piece<R> {
    fn under(self, reduction: &R, outer: R::Function) -> Self {
        match self {
            Self::Known(summary) => Self::Known(reduction.apply(outer, summary)),
            Self::Open(inner) => Self::Open(reduction.compose(outer, inner)),
        }
    }

    fn then(self, reduction: &R, after: Self) -> Result<Self> {
        match (self, after) {
            (Self::Known(before), after) => {
                Ok(after.under(reduction, reduction.between(before, reduction.empty())))
            }
            (open, Self::Known(after)) => {
                Ok(open.under(reduction, reduction.between(reduction.empty(), after)))
            }
            _ => Err(malformed()),
        }
    }
}

/// What map makes of a fragment.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Mapped<R: Reduction> {
    is_sibling: bool,
    outcome: Outcome<R>,
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
enum Outcome<R: Reduction> {
    Known(R::Summary),
    /// The critical node's own function, and the one from its result to the fragment's.
    Open {
        node: R::Function,
        outer: R::Function,
        children: u32,
    },
}

/// Maps every fragment of a row.
pub(super) fn map<R: Reduction>(reduction: &R, row: &[u8]) -> Result<Vec<Mapped<R>>> {
    let (mut mapped, mut pieces) = (Vec::new(), Vec::new());
    fragment::for_each(row, |nodes| {
        map_fragment(reduction, nodes, &mut pieces).map(|it| mapped.push(it))
    })?;
    Ok(mapped)
}

/// In reverse preorder, a node finds the results of its children on top of the stack.
fn map_fragment<R: Reduction>(
    reduction: &R,
    nodes: &[Node<'_>],
    pieces: &mut Vec<(Piece<R>, bool)>,
) -> Result<Mapped<R>> {
    let (nothing, mut critical) = (|| Piece::Known(reduction.empty()), None);
    for node in nodes.iter().rev() {
        let piece = if node.is_critical {
            critical = Some(node);
            Piece::Open(reduction.between(reduction.empty(), reduction.empty()))
        } else {
            let (mut below, mut siblings) = (nothing(), nothing());
            for _ in 0..node.children {
                match pieces.pop().ok_or_else(malformed)? {
                    (piece, true) => siblings = piece,
                    (piece, false) => below = below.then(reduction, piece)?,
                }
            }
            below.under(reduction, reduction.node(node.value)).then(reduction, siblings)?
        };
        pieces.push((piece, node.is_sibling));
    }
    let (piece, is_sibling) = pieces.pop().ok_or_else(malformed)?;
    let outcome = match (piece, critical) {
        (Piece::Open(outer), Some(it)) => {
            Outcome::Open { node: reduction.node(it.value), outer, children: it.children }
        }
        (Piece::Known(summary), None) => Outcome::Known(summary),
        _ => return Err(malformed()),
    };
    Ok(Mapped { is_sibling, outcome })
}

/// A fragment whose critical node waits for the fragments below it.
struct Waiting<R: Reduction> {
    node: R::Function,
    outer: R::Function,
    below: R::Summary,
    missing: u32,
    is_sibling: bool,
}

/// Takes mapped fragments in preorder, and keeps only those on the path to the current one.
pub struct Reducer<'a, R: Reduction> {
    reduction: &'a R,
    path: Vec<Waiting<R>>,
    result: Option<R::Summary>,
}

impl<'a, R: Reduction> Reducer<'a, R> {
    /// No fragment yet.
    pub fn new(reduction: &'a R) -> Self {
        Self { reduction, path: Vec::new(), result: None }
    }

    /// Adds what [`super::StoredTree::map`] has made of the next rows.
    pub fn add_encoded(&mut self, mut encoded: &[u8]) -> Result<()> {
        while !encoded.is_empty() {
            let (mapped, rest): (Vec<Mapped<R>>, _) = postcard::take_from_bytes(encoded)?;
            self.add(mapped)?;
            encoded = rest;
        }
        Ok(())
    }

    pub(super) fn add(&mut self, fragments: Vec<Mapped<R>>) -> Result<()> {
        for Mapped { is_sibling, outcome } in fragments {
            match outcome {
                _ if self.result.is_some() => return Err(malformed()),
                Outcome::Known(summary) => self.hand_up(summary, is_sibling),
                Outcome::Open { node, outer, children } => {
                    self.path.push(Waiting {
                        node,
                        outer,
                        below: self.reduction.empty(),
                        missing: children,
                        is_sibling,
                    });
                }
            }
        }
        Ok(())
    }

    fn hand_up(&mut self, mut summary: R::Summary, mut is_sibling: bool) {
        let reduction = self.reduction;
        while let Some(mut parent) = self.path.pop() {
            // A sibling comes last, after all that is below.
            let siblings = if is_sibling {
                summary
            } else {
                parent.below = join(reduction, parent.below, summary);
                reduction.empty()
            };
            parent.missing = parent.missing.saturating_sub(1);
            if parent.missing > 0 {
                return self.path.push(parent);
            }
            let critical = join(reduction, reduction.apply(parent.node, parent.below), siblings);
            (summary, is_sibling) = (reduction.apply(parent.outer, critical), parent.is_sibling);
        }
        self.result = Some(summary);
    }

    /// The result for the whole tree.
    pub fn finish(self) -> Result<R::Summary> {
        self.result.ok_or_else(malformed)
    }
}
