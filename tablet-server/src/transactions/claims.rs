//! Makes transactions take turns at rows, oldest first: Datastore's read and write locks.
//!
//! A transaction waits for older ones, and for any that is committing. It passes over younger
//! ones, whose validation then fails. So there is no deadlock, and the oldest gets through. Safety
//! never rests on this, which is why claims may lapse, and be lost with their server.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use tabella_proto::transactions::Intent;
use tabella_proto::{ErrorKind, Result};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

const PATIENCE: Duration = Duration::from_secs(5);
/// From a transaction's last call. One whose gateway has died is in the way for this long.
const LIFE: Duration = Duration::from_secs(20);
/// Past this many, further rows go unclaimed.
const MAX_ROWS: usize = 500_000;

#[derive(Default)]
pub(super) struct Claims {
    table: Mutex<Table>,
    released: Notify,
}

#[derive(Default)]
struct Table {
    claimants: BTreeMap<i64, Claimant>,
    /// Each row's claimants, and whether they want it alone.
    rows: HashMap<u64, Vec<(i64, bool)>>,
}

struct Claimant {
    born: i64,
    lapses: Instant,
    is_committing: bool,
    rows: Vec<u64>,
}

impl Claims {
    pub(super) async fn take_turn(
        &self,
        transaction: i64,
        born: i64,
        intent: Intent,
        rows: &[u64],
    ) -> Result<()> {
        let (deadline, alone) = (Instant::now() + PATIENCE, intent != Intent::Read);
        self.table.lock().claim(transaction, born, alone, rows);
        loop {
            let released = self.released.notified();
            let wake = {
                let mut table = self.table.lock();
                let Some(lapses) = table.obstacle(transaction, born, alone, rows) else {
                    if let Some(claimant) =
                        table.claimants.get_mut(&transaction).filter(|_| intent == Intent::Commit)
                    {
                        (claimant.is_committing, claimant.lapses) =
                            (true, Instant::now() + PATIENCE);
                    }
                    return Ok(());
                };
                lapses.min(deadline)
            };
            if timeout_at(wake, released).await.is_err() && wake == deadline {
                break;
            }
        }
        // A reader can go ahead, and take its chance at validation.
        if intent != Intent::Commit {
            return Ok(());
        }
        self.release(transaction);
        Err(ErrorKind::Aborted.because("Too much contention on these entities: try again"))
    }

    pub(super) fn release(&self, transaction: i64) {
        self.table.lock().remove(transaction);
        self.released.notify_waiters();
    }
}

impl Table {
    fn claim(&mut self, transaction: i64, born: i64, alone: bool, rows: &[u64]) {
        let now = Instant::now();
        while let Some((&oldest, _)) =
            self.claimants.first_key_value().filter(|(_, it)| it.lapses < now)
        {
            self.remove(oldest);
        }
        let new = Claimant { born, lapses: now, is_committing: false, rows: Vec::new() };
        let claimant = self.claimants.entry(transaction).or_insert(new);
        claimant.lapses = now + LIFE;
        for &row in rows.iter().take(MAX_ROWS.saturating_sub(self.rows.len())) {
            let claims = self.rows.entry(row).or_default();
            match claims.iter_mut().find(|(other, _)| *other == transaction) {
                Some((_, wants_alone)) => *wants_alone |= alone,
                None => {
                    claims.push((transaction, alone));
                    claimant.rows.push(row);
                }
            }
        }
    }

    /// When the first claim in the way lapses.
    fn obstacle(&self, transaction: i64, born: i64, alone: bool, rows: &[u64]) -> Option<Instant> {
        let now = Instant::now();
        let mut claims = rows.iter().filter_map(|row| self.rows.get(row)).flatten();
        claims.find_map(|&(other, other_alone)| {
            let rival = self
                .claimants
                .get(&other)
                .filter(|_| other != transaction && (alone || other_alone))?;
            let goes_first = rival.is_committing || (rival.born, other) < (born, transaction);
            (goes_first && rival.lapses > now).then_some(rival.lapses)
        })
    }

    fn remove(&mut self, transaction: i64) {
        for row in self.claimants.remove(&transaction).into_iter().flat_map(|it| it.rows) {
            if let std::collections::hash_map::Entry::Occupied(mut claims) = self.rows.entry(row) {
                claims.get_mut().retain(|(other, _)| *other != transaction);
                if claims.get().is_empty() {
                    claims.remove();
                }
            }
        }
    }
}
