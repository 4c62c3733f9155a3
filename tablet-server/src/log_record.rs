//! The contents of a log frame: batches of writes, each with a header that says whose it is.

use bytes::{Buf, BufMut, Bytes};
use tabella_proto::Id;
use tabella_tablet::Sequence;

const HEADER_BYTES: usize = 32;

/// One batch of writes to one tablet.
pub(crate) struct Write {
    pub tablet: Id,
    /// The sequence number of the batch's first entry.
    pub first: Sequence,
    pub batch: Bytes,
}

impl Write {
    /// The header and the batch, which stays where it is.
    pub(crate) fn encode(self) -> [Bytes; 2] {
        let Id { incarnation, counter } = self.tablet;
        let mut header = Vec::with_capacity(HEADER_BYTES);
        for number in [incarnation, counter, self.first, self.batch.len() as u64] {
            header.put_u64_le(number);
        }
        [header.into(), self.batch]
    }

    /// Takes the next write off the front of a frame, or `None` if that is malformed.
    pub(crate) fn decode(frame: &mut Bytes) -> Option<Self> {
        let mut number = || frame.try_get_u64_le().ok();
        let tablet = Id { incarnation: number()?, counter: number()? };
        let (first, length) = (number()?, usize::try_from(number()?).ok()?);
        (length <= frame.len()).then(|| Self { tablet, first, batch: frame.split_to(length) })
    }
}
