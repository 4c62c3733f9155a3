//! A log as numbered objects, each written create-if-absent.
//!
//! A seal is an empty frame in the first free slot. The writer must fill that very slot next, so
//! it cannot get past the seal however long it was paused.

use std::collections::BTreeSet;
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error as ObjectError, ObjectMeta};

use super::{BucketStore, unreachable};
use crate::frame::{self, Frame, HEADER_BYTES};
use crate::{Error, LogId, LogWriter, Result};

/// Recovery fetches frames in parallel, up to this many and this much at a time.
const FRAMES_IN_FLIGHT: usize = 64;
const BYTES_IN_FLIGHT: u64 = 64 << 20;

fn folder(log: LogId) -> Path {
    format!("logs/{log}").into()
}

fn slot(log: LogId, number: u64) -> Path {
    format!("logs/{log}/{number:020}").into()
}

fn number_of(object: &ObjectMeta) -> Option<u64> {
    object.location.filename()?.parse().ok()
}

fn is_seal(object: &ObjectMeta) -> bool {
    object.size == HEADER_BYTES as u64
}

/// The payload of a stored frame, which is empty for a seal.
fn payload(log: LogId, number: u64, stored: &Bytes) -> Result<Bytes> {
    (Frame::decode(log, stored)?.filter(|frame| frame.number == number).map(|frame| frame.payload))
        .ok_or_else(|| Error::damaged(slot(log, number), "it fails its checksum"))
}

pub(super) struct Writer {
    pub store: BucketStore,
    pub log: LogId,
    pub next_frame: u64,
}

#[async_trait]
impl LogWriter for Writer {
    async fn append(&mut self, parts: &[Bytes]) -> Result<()> {
        let (log, number) = (self.log, self.next_frame);
        let (path, stored) = (slot(log, number), frame::encode(log, number, parts)?);
        if let Some(existing) = self.store.create(&path, stored.iter().cloned().collect()).await? {
            if payload(log, number, &existing)?.is_empty() {
                return Err(Error::Sealed(log));
            }
            // Anything but our own earlier try means that two clusters share the store.
            if existing != stored.concat() {
                return Err(Error::damaged(path, "another server has written it"));
            }
        }
        self.next_frame += 1;
        Ok(())
    }
}

pub(super) async fn seal(store: &BucketStore, log: LogId, from: u64) -> Result<u64> {
    // Starting at the last frame, not at the first gap, leaves a lost frame for `read` to report.
    let objects = store.list(&folder(log)).await?;
    let last = objects.iter().filter_map(|it| Some(number_of(it)? + u64::from(!is_seal(it)))).max();
    let mut number = last.unwrap_or(0).max(from);
    loop {
        let seal = frame::encode(log, number, &[])?.into_iter().collect();
        match store.create(&slot(log, number), seal).await? {
            Some(existing) if !payload(log, number, &existing)?.is_empty() => number += 1,
            _ => return Ok(number),
        }
    }
}

pub(super) fn read(
    store: &BucketStore,
    log: LogId,
    frames: Range<u64>,
) -> BoxStream<'_, Result<Bytes>> {
    let fetch = move |number| async move {
        let missing = || Error::damaged(slot(log, number), "it is missing");
        let stored = store.get(&slot(log, number)).await?.ok_or_else(missing)?;
        Some(payload(log, number, &stored)?).filter(|it| !it.is_empty()).ok_or_else(missing)
    };
    let payloads = async move {
        let largest = store.list(&folder(log)).await?.iter().map(|object| object.size).max();
        let in_flight = BYTES_IN_FLIGHT / largest.unwrap_or(1).max(1);
        Ok(stream::iter(frames)
            .map(fetch)
            .buffered((in_flight as usize).clamp(2, FRAMES_IN_FLIGHT)))
    };
    stream::once(payloads).try_flatten().boxed()
}

pub(super) async fn list(store: &BucketStore) -> Result<Vec<LogId>> {
    let log_of = |object: &ObjectMeta| object.location.parts().nth(1)?.as_ref().parse().ok();
    let objects = store.list(&"logs".into()).await?;
    let logs: BTreeSet<_> = objects.iter().filter(|it| !is_seal(it)).filter_map(log_of).collect();
    Ok(logs.into_iter().collect())
}

pub(super) async fn trim(store: &BucketStore, log: LogId, keep_from: u64) -> Result<()> {
    let mut frames = store.list(&folder(log)).await?;
    frames.retain(|it| !is_seal(it) && number_of(it).is_some_and(|number| number < keep_from));
    let paths = stream::iter(frames).map(|object| Ok(object.location));
    let mut deletions = store.objects.delete_stream(paths.boxed());
    while let Some(deletion) = deletions.next().await {
        match deletion {
            Ok(_) | Err(ObjectError::NotFound { .. }) => {}
            Err(error) => return Err(unreachable(folder(log), error)),
        }
    }
    Ok(())
}
