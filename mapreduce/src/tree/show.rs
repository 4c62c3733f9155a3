//! Prints the stored form of a tree, as the paper writes it.

use super::Form;
use super::fragment;
use crate::Result;

/// Takes every row once for the structure tree, and a new one takes them again for the fragments.
#[derive(Default)]
pub struct Printer {
    next_fragment: u64,
    /// How many children each open node still has to come.
    open: Vec<u32>,
}

impl Printer {
    /// The row's part of the line that shows the structure tree.
    pub fn structure(&mut self, row: &[u8]) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        fragment::for_each(row, |nodes| {
            text.extend(self.next_fragment.to_string().bytes());
            self.next_fragment += 1;
            self.descend(
                nodes.iter().find(|node| node.is_critical).map_or(0, |node| node.children),
                b" -1",
                &mut text,
            );
            Ok(())
        })?;
        Ok(text)
    }

    /// A line for each of the row's fragments. In the binary form, nodes also show their side.
    pub fn fragments(&mut self, row: &[u8], form: Form) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        fragment::for_each(row, |nodes| {
            text.extend(format!("{}:", self.next_fragment).bytes());
            self.next_fragment += 1;
            for node in nodes {
                text.extend([node.value, if node.is_critical { b",T" } else { b",F" }].concat());
                text.extend(
                    (form == Form::Binary)
                        .then_some(if node.is_sibling { b",R" } else { b",L" })
                        .into_iter()
                        .flatten(),
                );
                self.descend(node.children_within(), b" -1,F", &mut text);
            }
            Ok(())
        })?;
        Ok(text)
    }

    /// Goes into a node, and out of all that end with it.
    fn descend(&mut self, children: u32, close: &[u8], text: &mut Vec<u8>) {
        self.open.last_mut().into_iter().for_each(|missing| *missing -= 1);
        self.open.push(children);
        while self.open.pop_if(|missing| *missing == 0).is_some() {
            text.extend(close);
        }
        text.push(if self.open.is_empty() { b'\n' } else { b' ' });
    }
}
