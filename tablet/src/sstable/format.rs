//! The bytes around and between an SSTable's blocks. `docs/formats.md` has the layout.

use std::ops::Range;

use bytes::Bytes;
use tabella_chunkstore::{ChunkId, checksum};
use tabella_proto::KeyRange;

use crate::coding::{Reader, put_number, put_string};
use crate::entry::RangeTombstone;

pub(super) const VERSION: u32 = 1;
pub(super) const FOOTER_BYTES: usize = 20;
const MAGIC: [u8; 4] = *b"TSST";

const PLAIN: u8 = 0;
const LZ4: u8 = 1;
/// LZ4 cannot expand its input by more than this, whatever a length field says.
const LZ4_MAX_RATIO: usize = 255;

/// Where a block is: the value of an entry in a section or in the summary.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pointer {
    pub offset: u64,
    pub length: u32,
    /// The size of all entries before the block, and of those in it or under it.
    pub bytes_before: u64,
    pub bytes: u64,
    /// The next entry belongs to another row.
    pub ends_row: bool,
}

impl Pointer {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(24);
        for number in [self.offset, self.length.into(), self.bytes_before, self.bytes] {
            put_number(&mut out, number);
        }
        out.push(self.ends_row.into());
        out
    }

    pub(super) fn decode(encoded: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(encoded);
        // Below 2^63, so that adding two of them cannot overflow.
        let mut size = || reader.number::<i64>().map(i64::unsigned_abs);
        let (offset, length, bytes_before, bytes) = (size()?, size()?, size()?, size()?);
        let length = length.try_into().ok()?;
        Some(Self { offset, length, bytes_before, bytes, ends_row: reader.byte()? != 0 })
    }

    pub(super) fn extent(&self) -> Range<u64> {
        self.offset..self.offset + u64::from(self.length)
    }
}

/// A chunk, and an offset in it.
pub(super) type Place = (ChunkId, u64);

/// Appends a block as it is stored at `place`: compressed if that pays, and checksummed.
pub(super) fn wrap(block: &[u8], place: Place, scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
    let start = out.len();
    let room = lz4_flex::block::get_maximum_output_size(block.len());
    scratch.resize(room.max(scratch.len()), 0);
    match lz4_flex::compress_into(block, scratch) {
        Ok(length) if length < block.len() - block.len() / 8 => {
            out.extend_from_slice(&(block.len() as u32).to_le_bytes());
            out.extend_from_slice(&scratch[..length]);
            out.push(LZ4);
        }
        _ => {
            out.extend_from_slice(block);
            out.push(PLAIN);
        }
    }
    let check = placed_checksum(&out[start..], place);
    out.extend_from_slice(&check.to_le_bytes());
}

/// The block that was wrapped at `place`, or `None` if the stored bytes are damaged.
pub(super) fn unwrap(stored: &Bytes, place: Place) -> Option<Bytes> {
    let (checked, check) = stored.split_last_chunk()?;
    if placed_checksum(checked, place) != u32::from_le_bytes(*check) {
        return None;
    }
    match checked.split_last()? {
        (&PLAIN, block) => Some(stored.slice_ref(block)),
        (&LZ4, sized) => {
            let (length, compressed) = lz4_flex::block::uncompressed_size(sized).ok()?;
            let plausible = length <= compressed.len() * LZ4_MAX_RATIO;
            plausible.then(|| lz4_flex::decompress(compressed, length).ok())?.map(Bytes::from)
        }
        _ => None,
    }
}

/// A good block in the wrong place, or in the wrong file, is damage too.
pub(super) fn placed_checksum(bytes: &[u8], (chunk, offset): Place) -> u32 {
    let place = [chunk.incarnation, chunk.counter, offset].map(u64::to_le_bytes);
    checksum(bytes) ^ checksum(place.as_flattened())
}

/// The end of an SSTable. Every format version keeps this layout.
pub(super) struct Footer {
    pub summary_offset: u64,
    pub version: u32,
}

impl Footer {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out =
            [&self.summary_offset.to_le_bytes()[..], &self.version.to_le_bytes(), &MAGIC].concat();
        out.extend_from_slice(&checksum(&out).to_le_bytes());
        out
    }

    /// Reads the footer at the end of `tail`.
    pub(super) fn decode(tail: &[u8]) -> Option<Self> {
        let stored = tail.last_chunk::<FOOTER_BYTES>()?;
        let (offset, rest) = stored.split_first_chunk()?;
        let version = u32::from_le_bytes(*rest.first_chunk()?);
        let footer = Self { summary_offset: u64::from_le_bytes(*offset), version };
        (footer.encode() == stored).then_some(footer)
    }
}

pub(super) fn encode_range_tombstones(tombstones: &[RangeTombstone]) -> Vec<u8> {
    let mut out = Vec::new();
    for RangeTombstone { range, sequence } in tombstones {
        put_string(&mut out, &range.start);
        put_string(&mut out, &range.end);
        put_number(&mut out, *sequence);
    }
    out
}

pub(super) fn decode_range_tombstones(encoded: &[u8]) -> Option<Vec<RangeTombstone>> {
    let mut reader = Reader::new(encoded);
    let mut tombstones = Vec::new();
    while !reader.is_done() {
        let (start, end) = (reader.string()?.of(encoded), reader.string()?.of(encoded));
        let range = KeyRange::new(start.to_vec(), end.to_vec());
        tombstones.push(RangeTombstone { range, sequence: reader.number()? });
    }
    Some(tombstones)
}
