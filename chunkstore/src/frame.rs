//! The header that makes a log frame checkable. `docs/formats.md` has the layout.

use bytes::{Buf, BufMut, Bytes};
use crc_fast::{CrcAlgorithm, Digest};

use crate::{Error, LogId, Result};

pub(crate) const HEADER_BYTES: usize = 32;
const CHECKED_HEADER_BYTES: usize = 28;
const MAGIC: [u8; 4] = *b"TLOG";
const VERSION: u32 = 1;

/// A frame that has passed its checksum. One with no payload is a seal.
pub(crate) struct Frame {
    pub number: u64,
    pub payload: Bytes,
}

impl Frame {
    /// The frame of `log` that `stored` begins with, if there is a whole and valid one.
    pub(crate) fn decode(log: LogId, stored: &Bytes) -> Result<Option<Self>> {
        let Some(header) = stored.first_chunk::<HEADER_BYTES>().filter(|it| it.starts_with(&MAGIC))
        else {
            return Ok(None);
        };
        let mut fields = &header[MAGIC.len()..];
        let (version, owner) = (fields.get_u32_le(), fields.get_u64_le());
        let (number, length) = (fields.get_u64_le(), fields.get_u32_le() as usize);
        if owner != log || length > stored.len() - HEADER_BYTES {
            return Ok(None);
        }
        let payload = stored.slice(HEADER_BYTES..HEADER_BYTES + length);
        let check = checksum(&header[..CHECKED_HEADER_BYTES], std::slice::from_ref(&payload));
        if check != fields.get_u32_le() {
            return Ok(None);
        }
        if version > VERSION {
            let name = format!("log {log}");
            return Err(Error::NewerFormat { name, found: version, supported: VERSION });
        }
        Ok(Some(Self { number, payload }))
    }

    pub(crate) fn stored_length(&self) -> usize {
        HEADER_BYTES + self.payload.len()
    }
}

/// A frame as it is stored, in parts: a header, then the parts of `payload`.
pub(crate) fn encode(log: LogId, number: u64, payload: &[Bytes]) -> Result<Vec<Bytes>> {
    let length = u32::try_from(payload.iter().map(Bytes::len).sum::<usize>())
        .map_err(|_| Error::failed(format!("log {log}"), "a frame must be under 4 GiB"))?;
    let mut header = Vec::with_capacity(HEADER_BYTES);
    header.put_slice(&MAGIC);
    header.put_u32_le(VERSION);
    header.put_u64_le(log);
    header.put_u64_le(number);
    header.put_u32_le(length);
    header.put_u32_le(checksum(&header, payload));
    Ok(std::iter::once(header.into()).chain(payload.iter().cloned()).collect())
}

fn checksum(header: &[u8], payload: &[Bytes]) -> u32 {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    digest.update(header);
    payload.iter().for_each(|part| digest.update(part));
    digest.finalize() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_changed_byte_and_no_cut_passes() {
        let whole = encode(7, 3, &["pay".into(), "load".into()]).unwrap().concat();
        let decode = |log, stored: &[u8]| Frame::decode(log, &stored.to_vec().into()).unwrap();
        assert!(decode(7, &whole).is_some_and(|it| it.number == 3 && it.payload == "payload"));
        assert!(decode(8, &whole).is_none());
        for at in 0..whole.len() {
            assert!(decode(7, &whole[..at]).is_none());
            for change in 1..=u8::MAX {
                let mut changed = whole.clone();
                changed[at] ^= change;
                assert!(decode(7, &changed).is_none());
            }
        }
    }
}
