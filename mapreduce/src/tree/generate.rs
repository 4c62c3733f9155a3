//! Makes up trees in the text form.

use std::io::{self, Write};

use fastrand::Rng;

/// How a made-up tree branches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shape {
    /// As in the paper: about twelve children to a node, with subtrees of uneven sizes.
    Random,
    /// Every node has one child.
    Chain,
    /// Every node but the root is a leaf.
    Star,
}

enum Pending {
    /// So many subtrees, of this size each.
    Subtrees(u64, u64),
    /// So many ends of nodes.
    Ends(u64),
}

/// Writes a tree of `nodes` nodes, whose values are from 0 to 999. A seed gives one tree.
pub fn generate(nodes: u64, seed: u64, shape: Shape, mut out: impl Write) -> io::Result<()> {
    let (mut random, mut pending) = (Rng::with_seed(seed), vec![Pending::Subtrees(1, nodes)]);
    let mut separator = "";
    while let Some(next) = pending.pop() {
        match next {
            Pending::Subtrees(0, _) | Pending::Subtrees(_, 0) => {}
            Pending::Ends(count) => (0..count).try_for_each(|_| out.write_all(b" -1"))?,
            Pending::Subtrees(count, size) => {
                write!(out, "{}{}", std::mem::replace(&mut separator, " "), random.u16(..1_000))?;
                pending.extend((count > 1).then_some(Pending::Subtrees(count - 1, size)));
                match pending.last_mut() {
                    Some(Pending::Ends(count)) => *count += 1,
                    _ => pending.push(Pending::Ends(1)),
                }
                match shape {
                    Shape::Chain => pending.push(Pending::Subtrees(1, size - 1)),
                    Shape::Star => pending.push(Pending::Subtrees(size - 1, 1)),
                    Shape::Random if size == 1 => {}
                    Shape::Random => pending.extend(
                        share_out(size - 1, &mut random).map(|size| Pending::Subtrees(1, size)),
                    ),
                }
            }
        }
    }
    writeln!(out)
}

/// The sizes of a node's subtrees. The paper calls its spreads variances, but only standard
/// deviations reproduce its counts.
fn share_out(nodes: u64, random: &mut Rng) -> impl Iterator<Item = u64> + use<> {
    let mut normal = |mean: f64, deviation: f64| {
        mean + deviation
            * (-2.0 * (1.0 - random.f64()).ln()).sqrt()
            * (std::f64::consts::TAU * random.f64()).cos()
    };
    let children = (normal(12.0, 2.0).round() as u64).clamp(1, nodes);
    let mean = nodes as f64 / children as f64;
    let weights = Vec::from_iter((0..children).map(|_| normal(mean, mean / 2.0).max(1.0)));
    // Each gets one node, and its share of the rest. The last share is all that is left.
    let (mut weight_left, mut spare): (f64, u64) = (weights.iter().sum(), nodes - children);
    (1..=children).zip(weights).map(move |(child, weight)| {
        let share = if child == children {
            spare
        } else {
            spare.min((spare as f64 * weight / weight_left).round() as u64)
        };
        (weight_left, spare) = (weight_left - weight, spare - share);
        1 + share
    })
}
