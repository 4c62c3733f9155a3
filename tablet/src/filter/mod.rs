//! Row filters, run over a stream of cells.
//!
//! A filter never holds a row, so it can pick cells out of one that is too large to read whole.
//! Each cell flows through the tree of [`Node`]s as a list of [`Copy`]s, which stages drop, change
//! or multiply. The tree also says how much of the row it has no use for, and the reader seeks
//! past that. A condition needs its predicate's answer before its first cell, so the row is passed
//! through once more for each condition.

mod compile;
mod node;
mod select;

use tabella_proto::Result;
use tabella_proto::data::RowFilter;
use tabella_proto::schema::{Family, Table};

use crate::entry::Entry;
use crate::row_reader::{RowSink, Skip};
use node::Node;

/// A live cell.
pub(crate) struct Cell<'a> {
    pub entry: Entry<'a>,
    pub family: &'a Family,
    /// Differs from that of every other column, in this row or pass or any other.
    pub column: u64,
}

impl Cell<'_> {
    pub(crate) fn value(&self, copy: Copy) -> &[u8] {
        if copy.stripped { &[] } else { self.entry.value }
    }
}

/// One appearance of a cell, and what has been done to it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Copy {
    stripped: bool,
    /// An index into [`Filter::labels`].
    label: Option<u16>,
}

/// What the nodes of a filter share while a cell flows through them.
#[derive(Default)]
struct Flow {
    /// A stack: a node's input is the copies above some index, and it leaves its output there.
    copies: Vec<Copy>,
    /// The copies that a sink has sent straight to the result.
    sunk: Vec<Copy>,
    /// Counts passes over rows, so that a node can tell when its state is out of date.
    pass: u64,
    /// The predicates' answers for this row. A condition is numbered after all that feed it.
    answers: Vec<Option<bool>>,
    /// The first unanswered condition that this pass has reached, and whether its predicate has
    /// yielded a cell. No unanswered condition feeds it, so the pass gives its true answer.
    probe: Option<(usize, bool)>,
}

#[derive(Default)]
pub(crate) struct Filter {
    /// Without one, every cell passes.
    root: Option<Node>,
    labels: Vec<String>,
    flow: Flow,
}

impl Filter {
    /// Validates a filter, and binds it to a table's families.
    pub(crate) fn compile(filter: Option<&RowFilter>, schema: &Table, seed: u64) -> Result<Self> {
        filter.map_or_else(|| Ok(Self::default()), |filter| compile::compile(filter, schema, seed))
    }

    pub(crate) fn begin_row(&mut self) {
        self.flow.answers.fill(None);
        self.flow.pass += 1;
    }

    /// Gives `sink` what the filter makes of the next cell.
    #[inline]
    pub(crate) fn offer(&mut self, cell: &Cell<'_>, sink: &mut impl RowSink) -> Result<Skip> {
        let Self { root, labels, flow } = self;
        let Some(root) = root else {
            let more = sink.cell(cell, Copy::default(), None)?;
            return Ok(if more { Skip::Nothing } else { Skip::Row });
        };
        flow.copies.clear();
        flow.sunk.clear();
        flow.copies.push(Copy::default());
        let skip = root.apply(cell, 0, flow)?;
        if flow.probe.is_none() {
            for &copy in flow.copies.iter().chain(&flow.sunk) {
                let label = copy.label.map(|label| labels[usize::from(label)].as_str());
                if !sink.cell(cell, copy, label)? {
                    return Ok(Skip::Row);
                }
            }
        }
        Ok(skip)
    }

    /// Whether that was the row's last pass. If not, what the sink got from it is void.
    pub(crate) fn end_pass(&mut self) -> bool {
        let Some((condition, answer)) = self.flow.probe.take() else { return true };
        self.flow.answers[condition] = Some(answer);
        self.flow.pass += 1;
        false
    }
}
