//! A whole tree in memory, read from text or from XML.

use std::io::{self, BufRead, Read};

use quick_xml::events::Event;

use crate::job::MAX_KEY_BYTES;
use crate::{Error, Result};

/// Ends a node in the text form.
pub(super) const CLOSE: &[u8] = b"-1";

/// The nodes in preorder, at eight bytes each besides their values.
#[derive(Default)]
pub struct Tree {
    /// The values, end to end.
    text: Vec<u8>,
    value_ends: Vec<u32>,
    /// For each node, the first one after its subtree.
    pub(super) ends: Vec<u32>,
}

#[derive(Default)]
struct Builder {
    tree: Tree,
    open: Vec<u32>,
}

type Step = Result<(), String>;

impl Builder {
    fn open(&mut self, value: &[u8]) -> Step {
        let Tree { text, value_ends, ends } = &mut self.tree;
        if self.open.is_empty() && !ends.is_empty() {
            return Err("a second tree begins, after the root has ended".into());
        }
        text.extend_from_slice(value);
        value_ends.push(text.len().try_into().map_err(|_| "a tree's values are limited to 4 GiB")?);
        self.open.push(ends.len() as u32);
        ends.push(0);
        Ok(())
    }

    fn close(&mut self) -> Step {
        let node = self.open.pop().ok_or("there is no node left for this to end")?;
        self.tree.ends[node as usize] = self.tree.ends.len() as u32;
        Ok(())
    }

    fn finish(&self) -> Step {
        match self.open.last() {
            Some(&node) => Err(format!(
                "the tree is unbalanced: the input ends within the node {:.40?}",
                String::from_utf8_lossy(self.tree.value(node as usize))
            )),
            None if self.tree.ends.is_empty() => Err("there is no tree".into()),
            None => Ok(()),
        }
    }
}

/// Knows the line and column that it has been read up to.
struct Counted<R> {
    input: R,
    line: u64,
    column: u64,
}

impl<R: BufRead> Counted<R> {
    fn new(mut input: R) -> Result<Self> {
        let unreadable = |error: io::Error| Error::Input(error.to_string());
        match input.fill_buf().map_err(unreadable)? {
            [0xef, 0xbb, 0xbf, ..] => input.consume(3),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
                return Err(Error::Input("it is UTF-16: save it with the encoding UTF-8".into()));
            }
            _ => {}
        }
        Ok(Self { input, line: 1, column: 1 })
    }

    fn error(&self, problem: String) -> Error {
        Error::Input(format!("line {}, column {}: {problem}", self.line, self.column))
    }
}

impl<R: BufRead> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(buffer).inspect(|count| self.consume(*count))
    }
}

impl<R: BufRead> BufRead for Counted<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.input.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        for byte in self.input.fill_buf().unwrap_or_default().iter().take(count) {
            (self.line, self.column) =
                if *byte == b'\n' { (self.line + 1, 1) } else { (self.line, self.column + 1) };
        }
        self.input.consume(count);
    }
}

impl Tree {
    /// From the text form: a node is its value, its children, and then `-1`.
    pub fn from_text(input: impl BufRead) -> Result<Self> {
        let (mut input, mut builder) = (Counted::new(input)?, Builder::default());
        read_text(&mut input, &mut builder).map_err(|problem| input.error(problem))?;
        Ok(builder.tree)
    }

    /// With a node for each element, whose value is its name. No entity is expanded or fetched.
    pub fn from_xml(input: impl BufRead) -> Result<Self> {
        let (mut input, mut builder) = (Counted::new(input)?, Builder::default());
        read_xml(&mut input, &mut builder).map_err(|problem| input.error(problem))?;
        Ok(builder.tree)
    }

    pub(super) fn value(&self, node: usize) -> &[u8] {
        &self.text[node.checked_sub(1).map_or(0, |previous| self.value_ends[previous]) as usize
            ..self.value_ends[node] as usize]
    }

    pub(super) fn children(&self, node: usize) -> impl Iterator<Item = usize> {
        let within = move |child: usize| (child < self.ends[node] as usize).then_some(child);
        std::iter::successors(within(node + 1), move |child| within(self.ends[*child] as usize))
    }
}

fn read_text(input: &mut impl BufRead, builder: &mut Builder) -> Step {
    let mut word = Vec::new();
    loop {
        let buffer = input.fill_buf().map_err(|error| error.to_string())?;
        let (length, available) = (
            buffer.iter().take_while(|byte| !matches!(byte, b' ' | b'\t'..=b'\r')).count(),
            buffer.len(),
        );
        word.extend_from_slice(&buffer[..length]);
        if word.len() > MAX_KEY_BYTES {
            return Err("a value is longer than 1 MiB".into());
        } else if !word.is_empty() && (length < available || available == 0) {
            if word == CLOSE { builder.close() } else { builder.open(&word) }?;
            word.clear();
        }
        if available == 0 {
            return builder.finish();
        }
        input.consume(available.min(length + 1));
    }
}

fn read_xml(input: &mut impl BufRead, builder: &mut Builder) -> Step {
    let (mut reader, mut buffer) = (quick_xml::Reader::from_reader(input), Vec::new());
    reader.config_mut().expand_empty_elements = true;
    loop {
        match reader
            .read_event_into(&mut buffer)
            .map_err(|error| format!("{:.200}", error.to_string()))?
        {
            Event::Start(element) => {
                for attribute in element.attributes() {
                    let value = attribute.map_err(|error| error.to_string())?.value;
                    if AsRef::<[u8]>::as_ref(&*value).contains(&b'<') {
                        return Err("an attribute's value has a `<`".into());
                    }
                }
                let name = element.name();
                let name: &[u8] = name.as_ref();
                let is_name = |byte: &u8| {
                    byte.is_ascii_alphanumeric() || b"_:-.".contains(byte) || !byte.is_ascii()
                };
                if !name.iter().all(is_name)
                    || matches!(name.first(), None | Some(b'0'..=b'9' | b'-' | b'.'))
                {
                    return Err("an element's name is malformed".into());
                }
                builder.open(name)?;
            }
            Event::End(_) => builder.close()?,
            Event::Text(text)
                if builder.open.is_empty()
                    && !AsRef::<[u8]>::as_ref(&*text).trim_ascii().is_empty() =>
            {
                return Err("there is text outside the root".into());
            }
            Event::GeneralRef(_) | Event::CData(_) if builder.open.is_empty() => {
                return Err("there is text outside the root".into());
            }
            Event::Eof => return builder.finish(),
            _ => {}
        }
        buffer.clear();
    }
}
