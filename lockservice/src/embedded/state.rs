//! The files, sessions and recent history of an embedded lock service.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::{
    Change, Error, Event, File, Listing, Result, Revision, SessionId, Transaction, Update,
};

/// A watcher that falls further behind than this must list the files again.
const HISTORY_REVISIONS: usize = 4_096;

#[derive(Default)]
pub(super) struct State {
    pub revision: Revision,
    pub files: BTreeMap<String, File>,
    sessions: BTreeMap<SessionId, Lease>,
    sessions_opened: i64,
    /// One update for each of the latest revisions.
    history: VecDeque<Update>,
}

struct Lease {
    ttl: Duration,
    renewed: Instant,
}

impl State {
    /// What `transaction` would do, or `None` if a condition does not hold.
    pub(super) fn plan(&self, transaction: Transaction) -> Result<Option<Update>> {
        let version_of = |path: &str| self.files.get(path).map_or(0, |file| file.version);
        if transaction.conditions.iter().any(|it| version_of(&it.path) != it.version) {
            return Ok(None);
        }
        let version = self.revision + 1;
        let mut events = Vec::new();
        for change in transaction.changes {
            match change {
                Change::Put { session: Some(id), .. } if !self.sessions.contains_key(&id) => {
                    return Err(Error::SessionEnded);
                }
                Change::Put { path, contents, session } => {
                    events.push(Event::Written(File { path, contents, version, session }));
                }
                Change::Delete { path } if version_of(&path) != 0 => {
                    events.push(Event::Deleted(path))
                }
                Change::Delete { .. } => {}
            }
        }
        Ok(Some(Update { revision: version, events }))
    }

    pub(super) fn apply(&mut self, update: Update) {
        for event in &update.events {
            match event {
                Event::Written(file) => self.files.insert(file.path.clone(), file.clone()),
                Event::Deleted(path) => self.files.remove(path),
            };
        }
        self.revision = update.revision;
        self.history.push_back(update);
        if self.history.len() > HISTORY_REVISIONS {
            self.history.pop_front();
        }
    }

    pub(super) fn list(&self, prefix: &str) -> Listing {
        let files = self.files.range(prefix.to_owned()..).map(|(_, file)| file);
        let files = files.take_while(|file| file.path.starts_with(prefix)).cloned().collect();
        Listing { revision: self.revision, files }
    }

    /// Everything under `prefix` that has happened after `after`, which it moves up to date.
    pub(super) fn next_update(&self, prefix: &str, after: &mut Revision) -> Result<Option<Update>> {
        let unseen = self.revision.saturating_sub(*after) as usize;
        let first = self.history.len().checked_sub(unseen).ok_or(Error::Compacted)?;
        *after = self.revision.max(*after);
        let mut merged = Update { revision: 0, events: Vec::new() };
        for update in self.history.range(first..) {
            for event in update.events.iter().filter(|event| event.path().starts_with(prefix)) {
                merged.revision = update.revision;
                merged.events.push(event.clone());
            }
        }
        Ok(Some(merged).filter(|merged| !merged.events.is_empty()))
    }

    pub(super) fn forget_before(&mut self, revision: Revision) {
        self.history.retain(|update| update.revision >= revision);
    }

    pub(super) fn open_session(&mut self, ttl: Duration) -> SessionId {
        self.sessions_opened += 1;
        let id = SessionId(self.sessions_opened);
        self.sessions.insert(id, Lease { ttl, renewed: Instant::now() });
        id
    }

    pub(super) fn renew(&mut self, session: SessionId) -> Result<()> {
        self.sessions.get_mut(&session).ok_or(Error::SessionEnded)?.renewed = Instant::now();
        Ok(())
    }

    pub(super) fn expired_sessions(&self, now: Instant) -> Vec<SessionId> {
        let expired = self.sessions.iter().filter(|(_, lease)| lease.renewed + lease.ttl < now);
        expired.map(|(id, _)| *id).collect()
    }

    pub(super) fn end_session(&mut self, session: SessionId) {
        if self.sessions.remove(&session).is_some() {
            let bound = self.files.values().filter(|file| file.session == Some(session));
            let events = bound.map(|file| Event::Deleted(file.path.clone())).collect();
            self.apply(Update { revision: self.revision + 1, events });
        }
    }
}
