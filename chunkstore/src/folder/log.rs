//! Writes a log as a series of segment files, each named after its first frame.
//!
//! A frame is synced before the next is written, and so is a segment before the next is created.
//! Only the last frame of the last segment can therefore be torn. Once a segment has a successor,
//! an empty frame at its end says so, or the loss of that file would pass for the log's end.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::place::Place;
use crate::file_system::File;
use crate::{Error, LogId, LogWriter, Result, frame};

/// A segment takes no more frames once it has this many bytes.
const SEGMENT_BYTES: u64 = 16 << 20;
/// Syncing bytes that replace zeros takes half as long as syncing bytes that grow a file, so a
/// small frame writes zeros ahead for its successors. For large frames that would not pay.
const ZEROS_AHEAD: usize = 256 << 10;
const SMALL_FRAME_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Segment {
    pub log: LogId,
    pub first_frame: u64,
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "logs/{}-{}", self.log, self.first_frame)
    }
}

pub(super) fn all_segments(place: &Place) -> Result<Vec<Segment>> {
    let parse = |name: &String| {
        let (log, first_frame) = name.split_once('-')?;
        Some(Segment { log: log.parse().ok()?, first_frame: first_frame.parse().ok()? })
    };
    Ok(place.list("logs")?.iter().filter_map(parse).collect())
}

/// The segments of one log, in order.
pub(super) fn segments(place: &Place, log: LogId) -> Result<Vec<Segment>> {
    let mut segments = all_segments(place)?;
    segments.retain(|segment| segment.log == log);
    segments.sort();
    Ok(segments)
}

pub(super) fn trim(place: &Place, log: LogId, keep_from: u64) -> Result<()> {
    let segments = segments(place, log)?;
    let ends = segments.iter().skip(1).map(|next| next.first_frame).chain([u64::MAX]);
    (segments.iter().zip(ends))
        .take_while(|(_, end)| *end <= keep_from)
        .try_for_each(|(segment, _)| place.remove(&segment.to_string()))
}

/// The end of a log that is being written. It is locked from a frame's first byte to its sync.
pub(super) struct Tail {
    segment: Segment,
    file: Arc<dyn File>,
    next_frame: u64,
    /// The length of the segment's frames, and of its file.
    length: u64,
    written: u64,
    buffer: Vec<u8>,
    /// Why no more frames may be written.
    pub stopped: Option<Error>,
}

impl Tail {
    fn begin(place: &Place, segment: Segment) -> Result<Self> {
        let file = place.create(&segment.to_string())?;
        place.sync_folder("logs")?;
        let next_frame = segment.first_frame;
        Ok(Self {
            segment,
            file,
            next_frame,
            length: 0,
            written: 0,
            buffer: Vec::new(),
            stopped: None,
        })
    }

    fn append(&mut self, place: &Place, payload: &[Bytes]) -> Result<()> {
        if self.length >= SEGMENT_BYTES {
            let next =
                Self::begin(place, Segment { first_frame: self.next_frame, ..self.segment })?;
            std::mem::replace(self, next).write_frame(place, &[])?;
        }
        self.write_frame(place, payload)
    }

    fn write_frame(&mut self, place: &Place, payload: &[Bytes]) -> Result<()> {
        self.buffer.clear();
        for part in frame::encode(self.segment.log, self.next_frame, payload)? {
            self.buffer.extend_from_slice(&part);
        }
        let end = self.length + self.buffer.len() as u64;
        if end > self.written && self.buffer.len() <= SMALL_FRAME_BYTES {
            self.buffer.resize(self.buffer.len() + ZEROS_AHEAD, 0);
        }
        place.check(self.segment, self.file.write(self.length, &self.buffer))?;
        place.check(self.segment, self.file.sync())?;
        self.written = self.written.max(self.length + self.buffer.len() as u64);
        self.length = end;
        self.next_frame += 1;
        Ok(())
    }
}

pub(super) struct Writer {
    place: Arc<Place>,
    tail: Arc<Mutex<Tail>>,
}

impl Writer {
    pub(super) async fn create(place: Arc<Place>, log: LogId) -> Result<Self> {
        let tail =
            place.run(move |place| Tail::begin(place, Segment { log, first_frame: 0 })).await?;
        let tail = Arc::new(Mutex::new(tail));
        let mut tails = place.tails.lock();
        tails.retain(|_, tail| tail.strong_count() > 0);
        tails.insert(log, Arc::downgrade(&tail));
        drop(tails);
        Ok(Self { place, tail })
    }
}

#[async_trait]
impl LogWriter for Writer {
    async fn append(&mut self, payload: &[Bytes]) -> Result<()> {
        let (tail, payload) = (self.tail.clone(), payload.to_vec());
        let append = move |place: &Place| {
            let mut tail = tail.lock();
            if tail.stopped.is_none() {
                tail.stopped = tail.append(place, &payload).err();
            }
            tail.stopped.clone().map_or(Ok(()), Err)
        };
        self.place.run(append).await
    }
}
