//! Decides when to flush, compact and split.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tabella_host::Task;
use tabella_lockservice::catalog::TabletRecord;
use tabella_proto::{Id, Result};
use tabella_tablet::policy;
use tokio::time::{Instant, sleep};

use crate::assignments::pause_after;
use crate::commit_log::Position;
use crate::incarnation::Incarnation;
use crate::jobs::rules_checksum;
use crate::tablet::Tablet;

const TICK: Duration = Duration::from_millis(500);
/// A round looks at every tablet, so a stream of writes must not start one after another.
const LEAST_ROUND: Duration = Duration::from_millis(2);
/// A tablet that has had no write for this long is flushed, and tidied if it needs that.
const IDLE_AFTER: Duration = Duration::from_secs(30);
/// Cells expire and tombstones pile up even where the policy sees no reason to merge.
const REVISIT_MICROS: i64 = 24 * 3_600 * 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Job {
    Flush,
    Split,
    Compact,
    CompactFully,
    ReleaseRetired,
}

/// Jobs that share a lane take turns within a tablet, and share a limit within the server.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    Flushes,
    Compactions,
    /// Splits and releases are quick, and must not wait behind other tablets' compactions.
    Quick,
}

impl Job {
    fn lane(self) -> (Lane, usize) {
        match self {
            Self::Flush => (Lane::Flushes, 4),
            Self::Compact | Self::CompactFully => (Lane::Compactions, 2),
            Self::Split | Self::ReleaseRetired => (Lane::Quick, 4),
        }
    }
}

/// What upkeep remembers of a tablet.
struct Notes {
    last_write: Option<Position>,
    quiet_since: Instant,
    /// The size at which it turned out to be one row, which cannot be split.
    unsplittable_at: u64,
    flush: Turn,
    other_job: Turn,
}

/// A tablet runs one flush and one other job at a time.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Running,
    /// After a failure, this lies in the future.
    FreeFrom(Instant),
}

impl Turn {
    fn is_free(self) -> bool {
        matches!(self, Self::FreeFrom(then) if then <= Instant::now())
    }
}

/// A job's result is whether it achieved anything.
type Finished = (Id, Job, Result<bool>);

struct Upkeep {
    server: Arc<Incarnation>,
    notes: BTreeMap<Id, Notes>,
    running: FuturesUnordered<Task<Finished>>,
    lanes: [usize; 3],
}

impl Incarnation {
    pub(crate) async fn keep_up(self: Arc<Self>) {
        let (notes, running) = (BTreeMap::new(), FuturesUnordered::new());
        let mut upkeep = Upkeep { server: self.clone(), notes, running, lanes: [0; 3] };
        loop {
            upkeep.start_jobs();
            tokio::select! {
                biased;
                Some(finished) = upkeep.running.next() => upkeep.finish(finished),
                () = self.upkeep_wanted.notified() => sleep(LEAST_ROUND).await,
                () = sleep(TICK) => {}
            }
        }
    }

    /// The cache gets the part of the budget that memtables are not about to use.
    fn resize_cache(&self) {
        let config = &self.around.config;
        let step = (config.memtable_limit() / 4).max(1);
        let reserved = (2 * self.memtable_memory.load(Relaxed)).next_multiple_of(step).max(step);
        self.around.blocks.set_cache_bytes(config.memory - reserved.min(config.memtable_limit()));
    }
}

impl Upkeep {
    fn start_jobs(&mut self) {
        let (server, now) = (self.server.clone(), Instant::now());
        server.admission.set_replay_point(server.replay_point());
        server.resize_cache();
        let tablets = server.tablets();
        self.notes.retain(|id, _| tablets.binary_search_by_key(id, |tablet| tablet.id).is_ok());
        for tablet in &tablets {
            let last_write = tablet.staging().last;
            let notes = self.notes.entry(tablet.id).or_insert(Notes {
                last_write,
                quiet_since: now,
                unsplittable_at: 0,
                flush: Turn::FreeFrom(now),
                other_job: Turn::FreeFrom(now),
            });
            if std::mem::replace(&mut notes.last_write, last_write) != last_write {
                notes.quiet_since = now;
            }
        }
        let mut jobs = self.flushes(&tablets);
        let mut others: Vec<_> =
            tablets.iter().filter_map(|it| Some((self.other_job(it)?, it))).collect();
        others.sort_by_cached_key(|(job, tablet)| (*job, Reverse(tablet.layers().sstables.len())));
        jobs.extend(others);
        for (job, tablet) in jobs {
            self.start(job, tablet);
        }
    }

    /// The flushes that are due: first those that hold back the log, then the largest memtables.
    fn flushes<'t>(&self, tablets: &'t [Arc<Tablet>]) -> Vec<(Job, &'t Arc<Tablet>)> {
        let (server, config) = (&self.server, &self.server.around.config);
        let mut unflushed = Vec::new();
        let mut staying = 0;
        for tablet in tablets {
            let (staging, notes) = (tablet.staging(), &self.notes[&tablet.id]);
            if !notes.flush.is_free() {
                staying += staging.memtable().memory();
            } else if let Some(oldest) = staging.oldest() {
                let is_due = server.is_log_too_long(oldest)
                    || notes.quiet_since.elapsed() >= IDLE_AFTER
                    || staging.memtable().drops_rows();
                unflushed.push((is_due, staging.memory(), tablet));
                staying += staging.memory();
            }
        }
        unflushed.sort_by_key(|&(is_due, memory, _)| Reverse((is_due, memory)));
        unflushed.retain(|&(is_due, memory, _)| {
            let flush =
                is_due || memory >= config.flush_bytes() || staying >= config.memtable_limit() / 2;
            staying -= if flush { memory } else { 0 };
            flush
        });
        unflushed.into_iter().map(|(.., tablet)| (Job::Flush, tablet)).collect()
    }

    fn other_job(&self, tablet: &Tablet) -> Option<Job> {
        let notes = self.notes.get(&tablet.id).filter(|notes| notes.other_job.is_free())?;
        let record = tablet.record.try_lock().ok()?;
        let sizes: Vec<u64> = record.sstables.iter().map(|sstable| sstable.bytes).collect();
        let split_above = self.server.around.config.tablet_size.max(notes.unsplittable_at * 5 / 4);
        if record.bytes() > split_above {
            Some(Job::Split)
        } else if record.retired.len() > tablet.retired_in_use().len() {
            Some(Job::ReleaseRetired)
        } else if policy::sstables_to_merge(&sizes).is_some() {
            Some(Job::Compact)
        } else {
            let is_idle = notes.quiet_since.elapsed() >= IDLE_AFTER;
            self.needs_tidying(tablet, &record, is_idle).then_some(Job::CompactFully)
        }
    }

    fn needs_tidying(&self, tablet: &Tablet, record: &TabletRecord, is_idle: bool) -> bool {
        let age = self.server.around.host.wall_micros() - record.compacted_at;
        if record.sstables.is_empty() || (!is_idle && age < REVISIT_MICROS) {
            return false;
        }
        let Ok(rules) = self.server.schema(tablet).map(|schema| rules_checksum(&schema)) else {
            return false;
        };
        record.compacted_at == 0
            || rules != record.compacted_rules
            || record.sstables.iter().any(|sstable| sstable.shared)
            || (age >= REVISIT_MICROS && (rules != 0 || record.sstables.len() > 1))
    }

    fn start(&mut self, job: Job, tablet: &Arc<Tablet>) {
        let (lane, limit) = job.lane();
        if self.lanes[lane as usize] == limit {
            return;
        }
        self.lanes[lane as usize] += 1;
        self.set_turn(tablet.id, job, Turn::Running);
        let (server, tablet) = (self.server.clone(), tablet.clone());
        self.running.push(self.server.around.host.spawn_background(async move {
            let outcome = match job {
                Job::Split => return (tablet.id, job, server.split(&tablet).await),
                Job::Flush => server.flush(&tablet).await,
                Job::Compact => server.compact(&tablet).await,
                Job::CompactFully => server.compact_fully(&tablet).await,
                Job::ReleaseRetired => server.release_retired(&tablet).await,
            };
            (tablet.id, job, outcome.map(|()| true))
        }));
    }

    fn finish(&mut self, (id, job, outcome): Finished) {
        self.lanes[job.lane().0 as usize] -= 1;
        let pause = outcome.as_ref().err().map(pause_after).unwrap_or_default();
        self.set_turn(id, job, Turn::FreeFrom(Instant::now() + pause));
        let (Some(notes), Ok(tablet)) = (self.notes.get_mut(&id), self.server.tablet(id)) else {
            return;
        };
        let set_trouble = |trouble| match job.lane().0 {
            Lane::Flushes => *self.server.admission.flush_trouble.lock() = trouble,
            // A split that keeps failing leaves no turn for compactions.
            Lane::Compactions | Lane::Quick => *tablet.compaction_trouble.lock() = trouble,
        };
        match outcome {
            Ok(true) => set_trouble(None),
            Ok(false) => {
                notes.unsplittable_at = tablet.record.try_lock().map_or(0, |it| it.bytes())
            }
            Err(error) if self.server.is_passing(&error) => {}
            Err(error) => {
                tracing::error!(tablet = %id, ?job, %error, "upkeep failed");
                set_trouble(Some(error));
            }
        }
    }

    fn set_turn(&mut self, tablet: Id, job: Job, turn: Turn) {
        if let Some(notes) = self.notes.get_mut(&tablet) {
            *if job == Job::Flush { &mut notes.flush } else { &mut notes.other_job } = turn;
        }
    }
}
