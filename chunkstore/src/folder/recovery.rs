//! Seals a log in a folder, and reads it back.

use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use super::log::{Segment, segments};
use super::place::Place;
use crate::frame::{self, Frame};
use crate::{Error, LogId, Result};

/// Segments that are read and checked while an earlier one is being replayed.
const SEGMENTS_IN_FLIGHT: usize = 2;

/// Stops the log's writer, and records where the log ends in a file that is never removed.
pub(super) fn seal(place: &Place, log: LogId, from: u64) -> Result<u64> {
    let _only_sealer = place.sealer.lock();
    let writer = place.tails.lock().get(&log).and_then(Weak::upgrade);
    if let Some(tail) = writer {
        tail.lock().stopped.get_or_insert(Error::Sealed(log));
    }
    let name = format!("logs/{log}.seal");
    if let Some(stored) = place.read_if_present(&name)? {
        let seal = Frame::decode(log, &stored)?;
        let seal = seal.ok_or_else(|| Error::damaged(place.path(name), "it fails its checksum"))?;
        // Its writer may have died before it made the name durable.
        place.sync_folder("logs")?;
        return Ok(seal.number);
    }
    let missing = |problem: String| Error::damaged(place.path(format!("logs/{log}-*")), problem);
    let last = segments(place, log)?.pop().ok_or_else(|| missing("it is missing".into()))?;
    let end = settle(place, last)?;
    if end < from {
        return Err(missing(format!("it ends at frame {end}, but had reached frame {from}")));
    }
    place.replace(&name, &frame::encode(log, end, &[])?.concat())?;
    Ok(end)
}

/// Finds the end of a log's last segment, and makes everything before it durable.
fn settle(place: &Place, segment: Segment) -> Result<u64> {
    let stored = place.read(&segment.to_string())?;
    let (frames, rest) = leading_frames(segment, stored.clone())?;
    if let Some(mark) = frames.last().filter(|last| last.payload.is_empty()) {
        return Err(bad_frame(place, Segment { first_frame: mark.number, ..segment }, mark.number));
    }
    let end = segment.first_frame + frames.len() as u64;
    if rest.iter().any(|&byte| byte != 0) {
        for offset in (0..rest.len()).filter(|&offset| rest[offset] == b'T') {
            if Frame::decode(segment.log, &rest.slice(offset..))?.is_some_and(|it| it.number > end)
            {
                return Err(bad_frame(place, segment, end));
            }
        }
        tracing::warn!(file = place.path(segment), frame = end, "dropped a torn final log frame");
    }
    if let Some(last) = frames.last() {
        // If its sync failed, the kernel may show bytes that it will never write. A second sync
        // would not say so, unless they are written again.
        let frames_end = stored.len() - rest.len();
        let start = frames_end - last.stored_length();
        let file = place.open(&segment.to_string())?;
        place.check(segment, file.write(start as u64, &stored[start..frames_end]))?;
        place.check(segment, file.sync())?;
    }
    Ok(end)
}

pub(super) fn read(
    place: &Arc<Place>,
    log: LogId,
    frames: Range<u64>,
) -> BoxStream<'_, Result<Bytes>> {
    let payloads = move |shares: Vec<(Segment, Range<u64>)>| {
        let read =
            move |(segment, frames)| place.run(move |place| read_segment(place, segment, frames));
        stream::iter(shares).map(read).buffered(SEGMENTS_IN_FLIGHT)
    };
    (place.run(move |place| shares(place, log, frames)).map_ok(payloads).try_flatten_stream())
        .map_ok(|payloads| stream::iter(payloads).map(Ok))
        .try_flatten()
        .boxed()
}

/// Which of `frames` each segment must hold.
fn shares(place: &Place, log: LogId, mut frames: Range<u64>) -> Result<Vec<(Segment, Range<u64>)>> {
    let mut shares = Vec::new();
    for segment in segments(place, log)?.into_iter().rev() {
        let share = segment.first_frame.max(frames.start)..frames.end;
        if !share.is_empty() {
            frames.end = share.start;
            shares.push((segment, share));
        }
    }
    if !frames.is_empty() {
        return Err(bad_frame(place, Segment { log, first_frame: frames.start }, frames.start));
    }
    shares.reverse();
    Ok(shares)
}

fn read_segment(place: &Place, segment: Segment, wanted: Range<u64>) -> Result<Vec<Bytes>> {
    let (frames, _) = leading_frames(segment, place.read(&segment.to_string())?)?;
    let end = segment.first_frame + frames.len() as u64;
    if end < wanted.end {
        return Err(bad_frame(place, segment, end));
    }
    let frames = frames.into_iter().filter(|frame| wanted.contains(&frame.number));
    Ok(frames.map(|frame| frame.payload).collect())
}

/// The valid, consecutive frames that a segment begins with, and the bytes after them.
fn leading_frames(segment: Segment, mut stored: Bytes) -> Result<(Vec<Frame>, Bytes)> {
    let mut frames = Vec::new();
    for number in segment.first_frame.. {
        let frame = Frame::decode(segment.log, &stored)?.filter(|frame| frame.number == number);
        let Some(frame) = frame else { break };
        stored = stored.slice(frame.stored_length()..);
        frames.push(frame);
    }
    Ok((frames, stored))
}

fn bad_frame(place: &Place, segment: Segment, number: u64) -> Error {
    Error::damaged(place.path(segment), format!("frame {number} is missing or fails its checksum"))
}
