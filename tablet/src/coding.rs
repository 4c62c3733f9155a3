//! The varints and length-prefixed strings that batches and blocks are made of.

use std::ops::Range;

use prost::encoding::decode_varint;

#[inline]
pub(crate) fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub(crate) fn put_string(out: &mut Vec<u8>, string: &[u8]) {
    put_number(out, string.len() as u64);
    out.extend_from_slice(string);
}

/// A part of a buffer that is shorter than 4 GiB.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    pub(crate) fn new(range: Range<usize>) -> Option<Self> {
        Some(Self { start: range.start.try_into().ok()?, end: range.end.try_into().ok()? })
    }

    pub(crate) fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// The part of the buffer that this span was made for.
    #[inline]
    pub(crate) fn of(self, buffer: &[u8]) -> &[u8] {
        &buffer[self.range()]
    }
}

/// Reads a buffer from the front. `None` means that the bytes are malformed.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    length: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(buffer: &'a [u8]) -> Self {
        Self { rest: buffer, length: buffer.len() }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    pub(crate) fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    pub(crate) fn number<N: TryFrom<u64>>(&mut self) -> Option<N> {
        decode_varint(&mut self.rest).ok()?.try_into().ok()
    }

    pub(crate) fn string(&mut self) -> Option<Span> {
        let length: usize = self.number()?;
        let start = self.length - self.rest.len();
        self.rest = self.rest.get(length..)?;
        Span::new(start..start + length)
    }
}
