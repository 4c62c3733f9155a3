//! The commit log of one incarnation, which all of its tablets share.
//!
//! Group commit has no timer: a frame is whatever queued while the previous one was written.
//! Writes become visible in the order of the log, and only once they are durable.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tabella_chunkstore::{Error as StoreError, LogWriter};
use tabella_proto::{Error, ErrorKind, Result};
use tabella_tablet::Sequence;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::log_record::Write;

/// A frame takes no more writes once it has this many bytes.
const FRAME_BYTES: u64 = 8 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// A place in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub frame: u64,
    /// The bytes of all writes before it.
    pub offset: u64,
}

#[derive(Default)]
struct Frame {
    parts: Vec<Bytes>,
    bytes: u64,
    /// What each tablet's readers may see once the frame is durable.
    reveals: Vec<(Arc<AtomicU64>, Sequence)>,
}

#[derive(Default)]
struct Queue {
    /// The frames that the writer has not taken yet. Admission bounds their bytes.
    frames: VecDeque<Frame>,
    /// How many frames it has taken.
    taken: u64,
    bytes_appended: u64,
    /// Why new writes are turned away, for now or for good.
    refusal: Option<Error>,
    stopped: bool,
}

#[derive(Default)]
struct Progress {
    durable: Position,
    /// Why the log has stopped, and the first frame that is certain not to have been written.
    stop: Option<(Error, u64)>,
}

#[derive(Default)]
pub(crate) struct CommitLog {
    queue: Mutex<Queue>,
    queued: Notify,
    progress: Mutex<Progress>,
    /// For even and odd frames, so that the end of one does not wake the writers of the next.
    settled: [Notify; 2],
}

impl CommitLog {
    /// Fails if a write would not be applied. Nothing has changed then.
    pub(crate) fn check_open(&self) -> Result<()> {
        self.queue.lock().refusal.clone().map_or(Ok(()), Err)
    }

    /// Queues writes for one frame. Each comes with its tablet's `visible`, and what that is raised
    /// to once the frame is durable.
    pub(crate) fn append(&self, record: Vec<(Write, Arc<AtomicU64>, Sequence)>) -> Position {
        let bytes = record.iter().map(|(write, ..)| write.batch.len() as u64).sum::<u64>();
        let mut queue = self.queue.lock();
        let mut frame =
            queue.frames.pop_back_if(|last| last.bytes < FRAME_BYTES).unwrap_or_default();
        frame.bytes += bytes;
        for (write, visible, last) in record {
            frame.parts.extend(write.encode());
            frame.reveals.push((visible, last));
        }
        let position = Position {
            frame: queue.taken + queue.frames.len() as u64,
            offset: queue.bytes_appended,
        };
        queue.frames.push_back(frame);
        queue.bytes_appended += bytes;
        drop(queue);
        self.queued.notify_one();
        position
    }

    /// Waits until the write at `position` is durable and visible.
    pub(crate) async fn wait(&self, position: Position) -> Result<()> {
        loop {
            let settled = self.settled[position.frame as usize % 2].notified();
            match &*self.progress.lock() {
                Progress { durable, .. } if position.frame < durable.frame => return Ok(()),
                Progress { stop: Some((error, unwritten)), .. } if position.frame < *unwritten => {
                    let message = format!("The write may or may not have been applied: {error}");
                    return Err(ErrorKind::UnknownOutcome.because(message));
                }
                Progress { stop: Some((error, _)), .. } => return Err(error.clone()),
                Progress { .. } => {}
            }
            settled.await;
        }
    }

    /// The end of the durable part. Every later write goes at or after it.
    pub(crate) fn durable(&self) -> Position {
        self.progress.lock().durable
    }

    /// Takes no more writes, and fails those that wait.
    pub(crate) fn stop(&self, error: Error) {
        let mut queue = self.queue.lock();
        if !std::mem::replace(&mut queue.stopped, true) {
            queue.refusal = Some(error.clone());
            self.progress.lock().stop = Some((error, queue.taken));
            self.settled.iter().for_each(Notify::notify_waiters);
        }
    }

    /// Waits until the log has stopped, and says why.
    pub(crate) async fn stopped(&self) -> Error {
        let never_durable = Position { frame: u64::MAX, offset: 0 };
        loop {
            if let Err(error) = self.wait(never_durable).await {
                return error;
            }
        }
    }

    /// Writes frames until the log stops.
    pub(crate) async fn run(&self, mut writer: Box<dyn LogWriter>) {
        loop {
            // Requests that have arrived already get their turn first, and join the frame.
            tokio::task::yield_now().await;
            let Some(frame) = self.take_frame() else {
                self.queued.notified().await;
                continue;
            };
            if let Err(error) = self.write(&mut *writer, &frame).await {
                tracing::error!(%error, "the commit log has failed, and takes no more writes");
                return self.stop(error.into());
            }
            for (visible, last) in frame.reveals {
                visible.store(last, Ordering::Release);
            }
            let Position { frame: number, offset } = self.durable();
            self.progress.lock().durable =
                Position { frame: number + 1, offset: offset + frame.bytes };
            self.settled[number as usize % 2].notify_waiters();
        }
    }

    fn take_frame(&self) -> Option<Frame> {
        let mut queue = self.queue.lock();
        let frame = if queue.stopped { None } else { queue.frames.pop_front() }?;
        queue.taken += 1;
        Some(frame)
    }

    /// A frame cannot be given up, since later ones build on it. While the store is unreachable,
    /// new writes are turned away, so that they get a definite answer.
    async fn write(&self, writer: &mut dyn LogWriter, frame: &Frame) -> Result<(), StoreError> {
        let mut outcome = writer.append(&frame.parts).await;
        if matches!(outcome, Err(StoreError::Unreachable { .. })) {
            while let Err(error @ StoreError::Unreachable { .. }) = outcome {
                self.set_passing_refusal(Some(error.into()));
                sleep(RETRY_PAUSE).await;
                outcome = writer.append(&frame.parts).await;
            }
            self.set_passing_refusal(None);
        }
        outcome
    }

    fn set_passing_refusal(&self, refusal: Option<Error>) {
        let mut queue = self.queue.lock();
        if !queue.stopped {
            queue.refusal = refusal;
        }
    }
}
