//! Follows the catalog: opens the tablets assigned here, and gives up those that should go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tabella_chunkstore::LogId;
use tabella_lockservice::Revision;
use tabella_lockservice::catalog::{Edit, TabletRecord, Versioned};
use tabella_proto::{Error, ErrorKind, Id, Result};
use tokio::time::sleep;

use crate::incarnation::{Incarnation, Slot};
use crate::tablet::Tablet;

/// Departures that run at once. Each may flush.
const PARALLEL_DEPARTURES: usize = 8;

type Record = Arc<Versioned<TabletRecord>>;

enum Job {
    /// Tablets that name one log, which is then read only once.
    Open(Option<LogId>, Vec<Record>),
    HandOver(Arc<Tablet>, u64),
    Remove(Arc<Tablet>),
    RemoveUnopened(Record),
}

impl Job {
    fn tablets(&self) -> Vec<Id> {
        match self {
            Self::Open(_, records) => records.iter().map(|record| record.id).collect(),
            Self::HandOver(tablet, _) | Self::Remove(tablet) => vec![tablet.id],
            Self::RemoveUnopened(record) => vec![record.id],
        }
    }
}

/// How long a job that has failed keeps its tablets from the next one.
pub(crate) fn pause_after(error: &Error) -> Duration {
    match error.kind() {
        ErrorKind::Unavailable | ErrorKind::NotServing => Duration::from_millis(200),
        ErrorKind::DataLoss | ErrorKind::FailedPrecondition => Duration::from_secs(30),
        _ => Duration::from_secs(5),
    }
}

impl Incarnation {
    pub(crate) async fn follow_assignments(self: Arc<Self>) {
        let mut busy = BTreeSet::new();
        let mut running = FuturesUnordered::new();
        loop {
            let room = PARALLEL_DEPARTURES.saturating_sub(running.len()).max(1);
            let (seen, jobs) = self.find_jobs(&busy, room);
            for job in jobs {
                busy.extend(job.tablets());
                running.push(self.around.host.spawn_background(self.clone().run(job)));
            }
            tokio::select! {
                biased;
                Some(tablets) = running.next() => tablets.iter().for_each(|id| _ = busy.remove(id)),
                () = self.around.catalog.reach(seen + 1) => {}
            }
        }
    }

    /// The view may lag behind this server's own edits. A job that rests on such a record fails
    /// its condition, and changes nothing.
    fn find_jobs(&self, busy: &BTreeSet<Id>, departures: usize) -> (Revision, Vec<Job>) {
        let view = self.around.catalog.view();
        let mut slots = self.slots.write();
        let mut to_open: BTreeMap<Option<LogId>, Vec<Record>> = BTreeMap::new();
        let mut jobs = Vec::new();
        for record in view.tablets_owned_by(self.number()).filter(|it| !busy.contains(&it.id)) {
            let is_deleted = view.table_by_id(record.table).is_none();
            match slots.get(&record.id) {
                Some(Slot::Serving(tablet)) if is_deleted => jobs.push(Job::Remove(tablet.clone())),
                Some(Slot::Serving(tablet)) => {
                    let to = view.moves.get(&record.id).map(|wish| wish.to);
                    jobs.extend(to.map(|to| Job::HandOver(tablet.clone(), to)));
                }
                // It has been opened here already: this is news of a split or a move of our own.
                _ if record.log == Some(self.number()) || self.draining.load(SeqCst) => {}
                _ if is_deleted => jobs.push(Job::RemoveUnopened(record.clone())),
                _ => {
                    slots.entry(record.id).or_insert(Slot::Opening);
                    to_open.entry(record.log).or_default().push(record.clone());
                }
            }
        }
        jobs.truncate(departures);
        jobs.extend(to_open.into_iter().map(|(log, records)| Job::Open(log, records)));
        (view.revision, jobs)
    }

    async fn run(self: Arc<Self>, job: Job) -> Vec<Id> {
        let outcome = match &job {
            Job::Open(log, records) => {
                let opened = self.open(*log, records).await;
                opened.inspect_err(|error| self.mark_unopened(records, error))
            }
            Job::HandOver(tablet, to) => self.hand_over(tablet, *to).await,
            Job::Remove(tablet) => self.remove(tablet).await,
            Job::RemoveUnopened(record) => self.remove_unopened(record).await,
        };
        let tablets = job.tablets();
        drop(job);
        if let Err(error) = outcome {
            sleep(pause_after(&error)).await;
        }
        tablets
    }

    fn mark_unopened(&self, records: &[Record], error: &Error) {
        let is_passing = self.is_passing(error);
        if !is_passing {
            tracing::error!(%error, tablets = records.len(), "cannot open tablets");
        }
        let mut slots = self.slots.write();
        for record in records {
            match slots.get(&record.id) {
                Some(Slot::Serving(_)) | None => None,
                Some(_) if is_passing => slots.remove(&record.id),
                Some(_) => slots.insert(record.id, Slot::Broken(error.clone())),
            };
        }
    }

    async fn remove_unopened(&self, record: &Record) -> Result<()> {
        let edit = Edit::default().if_unchanged(record).delete::<TabletRecord>(&record.id);
        let version = self.commit(edit).await?;
        self.slots.write().remove(&record.id);
        self.around.catalog.reach(version).await;
        Ok(())
    }
}
