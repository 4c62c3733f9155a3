//! The locks of commits whose rows are all on this server, which need only be in memory.
//!
//! Whatever loses a mark, be it a crash, a split or its age, also keeps its commit from applying.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tabella_proto::transactions::{LOCK_MICROS, Version, VersionRequest};
use tabella_proto::{ErrorKind, Id, KeyRange, Result};
use tokio::sync::SetOnce;
use tokio::time::{Instant, timeout, timeout_at};

use crate::tablet::Tablet;

const LIFE: Duration = Duration::from_micros(LOCK_MICROS as u64);
const MAX_MARKS: usize = 4_096;

#[derive(Default)]
pub(crate) struct Marks(Mutex<BTreeMap<i64, Arc<Mark>>>);

pub(crate) struct Mark {
    pub parts: Vec<(Arc<Tablet>, Vec<Version>)>,
    lapses: Instant,
    /// Whoever sets this decides the commit's fate.
    is_seized: AtomicBool,
    removed: SetOnce<()>,
}

impl Marks {
    pub(super) fn add(&self, commit: i64, parts: Vec<(Arc<Tablet>, Vec<Version>)>) -> Result<()> {
        let (mut marks, now) = (self.0.lock(), Instant::now());
        while let Some(oldest) =
            marks.first_entry().filter(|it| it.get().lapses < now && it.get().seize())
        {
            let _ = oldest.remove().removed.set(());
        }
        if marks.len() >= MAX_MARKS {
            return Err(ErrorKind::Unavailable.because("Too many commits are under way"));
        }
        let (is_seized, removed) = Default::default();
        marks.entry(commit).or_insert(Arc::new(Mark {
            parts,
            lapses: now + LIFE,
            is_seized,
            removed,
        }));
        Ok(())
    }

    pub(super) fn seize(&self, commit: i64) -> Option<Arc<Mark>> {
        self.0.lock().get(&commit).filter(|mark| mark.seize()).cloned()
    }

    pub(super) fn remove(&self, commit: i64) {
        let mark = self.0.lock().remove(&commit);
        mark.map(|mark| mark.removed.set(()));
    }

    /// The marks whose commits may change what `request` reads.
    pub(super) fn in_the_way(&self, tablet: Id, request: &VersionRequest) -> Vec<(i64, Arc<Mark>)> {
        let earlier = self
            .0
            .lock()
            .range(..request.at)
            .map(|(commit, mark)| (*commit, mark.clone()))
            .collect::<Vec<_>>();
        let touches = |writes: &[Version], range: &KeyRange| {
            let first = writes.partition_point(|write| write.key < range.start);
            writes.get(first).is_some_and(|write| range.ends_after(&write.key))
        };
        let is_in_the_way = |(commit, mark): &(i64, Arc<Mark>)| {
            let mut parts = mark
                .parts
                .iter()
                .filter(|(it, _)| it.id == tablet && Some(*commit) != request.committer);
            parts.any(|(_, writes)| request.ranges.iter().any(|range| touches(writes, range)))
        };
        earlier.into_iter().filter(is_in_the_way).collect()
    }

    /// Waits until a mark has gone, and takes it away if it lapses first.
    pub(super) async fn outwait(&self, commit: i64, mark: &Mark) -> Result<()> {
        if timeout_at(mark.lapses, mark.removed.wait()).await.is_err() && mark.seize() {
            self.remove(commit);
        }
        let stuck =
            |_| ErrorKind::Unavailable.because("A commit to these rows is waiting for the log");
        timeout(LIFE, mark.removed.wait()).await.copied().map_err(stuck)
    }
}

impl Mark {
    fn seize(&self) -> bool {
        !self.is_seized.swap(true, SeqCst)
    }
}
