//! One incarnation's lease on the lock service, and writes that it makes exactly once.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use tabella_host::Host;
use tabella_proto::Id;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};

use crate::{Change, Condition, Error, LockService, Result, Revision, SessionId, Transaction};

const KEEP_ALIVES_PER_TTL: u32 = 6;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How many commits of one session can be under way at once.
const RECEIPTS: usize = 8;

/// A session that keeps itself alive until it is closed or dropped, or the service ends it.
pub struct Session {
    service: Arc<dyn LockService>,
    host: Arc<dyn Host>,
    id: SessionId,
    incarnation: u64,
    /// The uptime, in microseconds, before which the service cannot have ended the session.
    live_until: AtomicU64,
    ended: watch::Sender<bool>,
    next_counter: AtomicU64,
    next_commit: AtomicU64,
    /// The last known version of each receipt file. See [`Session::commit`].
    receipts: [Mutex<Revision>; RECEIPTS],
}

impl Session {
    /// Starts a new incarnation, which others take for dead `ttl` after they last heard from it.
    pub async fn open(
        service: Arc<dyn LockService>,
        host: Arc<dyn Host>,
        ttl: Duration,
    ) -> Result<Arc<Self>> {
        // No revision is given out twice, so the revision of any stored write is a fresh number.
        let bump =
            Change::Put { path: "incarnation".into(), contents: Bytes::new(), session: None };
        let incarnation = service
            .write(&Transaction { conditions: Vec::new(), changes: vec![bump] })
            .await?
            .ok_or_else(|| Error::Refused("an unconditional write failed a condition".into()))?;
        let asked_at = host.uptime();
        let id = service.open_session(ttl).await?;
        let session = Arc::new(Self {
            service,
            host,
            id,
            incarnation,
            live_until: AtomicU64::new(0),
            ended: watch::Sender::new(false),
            next_counter: AtomicU64::new(1),
            next_commit: AtomicU64::new(0),
            receipts: Default::default(),
        });
        session.extend(asked_at, ttl);
        session.host.spawn(keep_alive(Arc::downgrade(&session), ttl)).forget();
        Ok(session)
    }

    /// The lease, for files that should vanish with the session.
    pub fn id(&self) -> SessionId {
        self.id
    }

    /// The number that no other session has.
    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }

    /// A name that nothing else has.
    pub fn new_id(&self) -> Id {
        let counter = self.next_counter.fetch_add(1, Ordering::SeqCst);
        Id { incarnation: self.incarnation, counter }
    }

    /// The counter that [`Session::new_id`] uses next.
    pub fn next_counter(&self) -> u64 {
        self.next_counter.load(Ordering::SeqCst)
    }

    /// Whether the session is certain to be alive at this instant.
    pub fn is_live(&self) -> bool {
        (self.host.uptime().as_micros() as u64) < self.live_until.load(Ordering::SeqCst)
    }

    /// Waits until the session is certain to be over.
    pub async fn ended(&self) {
        // `self` holds the sender, so the wait cannot fail.
        let _ = self.ended.subscribe().wait_for(|ended| *ended).await;
    }

    /// Ends the session. If the service cannot be told, it finds out when the lease runs out.
    pub async fn close(&self) {
        self.end();
        if let Err(error) = self.service.close_session(self.id).await {
            tracing::debug!(%error, "left a session to expire");
        }
    }

    /// Applies `transaction` at most once, and only while the session lives. Returns its revision,
    /// or `None` if a condition did not hold. It waits out a service that is unreachable.
    ///
    /// Each commit also rewrites a receipt file, on condition of that file's version. So a second
    /// try cannot apply twice, the receipt tells whether the first one did, and, since the file is
    /// bound to the session, nothing applies once that has ended. The receipt takes up one
    /// condition and one change of [`crate::MAX_CHANGES`].
    pub async fn commit(&self, transaction: Transaction) -> Result<Option<Revision>> {
        let outcome = tokio::select! {
            biased;
            () = self.ended() => Err(Error::SessionEnded),
            outcome = self.commit_with_receipt(transaction) => outcome,
        };
        if outcome == Err(Error::SessionEnded) {
            self.end();
        }
        outcome
    }

    async fn commit_with_receipt(&self, mut transaction: Transaction) -> Result<Option<Revision>> {
        let number = self.next_commit.fetch_add(1, Ordering::Relaxed);
        let slot = number as usize % RECEIPTS;
        let path = format!("receipts/{}/{slot}", self.incarnation);
        let contents = Bytes::from(number.to_string());
        let mut version = self.receipts[slot].lock().await;
        transaction.changes.push(Change::Put {
            path: path.clone(),
            contents: contents.clone(),
            session: Some(self.id),
        });
        loop {
            transaction.conditions.push(Condition { path: path.clone(), version: *version });
            if let Some(revision) = until_answered(|| self.service.write(&transaction)).await? {
                *version = revision;
                return Ok(Some(revision));
            }
            transaction.conditions.pop();
            match until_answered(|| self.service.read(&path)).await? {
                Some(receipt) if receipt.version != *version => {
                    *version = receipt.version;
                    if receipt.contents == contents {
                        return Ok(Some(receipt.version));
                    }
                    // An earlier commit was applied after its caller had stopped waiting.
                }
                Some(_) => return Ok(None),
                None => {
                    // Either no commit has used the slot, or the receipt went with the session.
                    until_answered(|| self.service.keep_alive(self.id)).await?;
                    return Ok(None);
                }
            }
        }
    }

    /// The lease counts from when the service heard the request, which is after `asked_at`.
    /// A tenth is given up in case its clock runs faster than ours.
    fn extend(&self, asked_at: Duration, ttl: Duration) {
        let until = (asked_at + ttl * 9 / 10).as_micros() as u64;
        // Holding the flag keeps a late answer from reviving a session that `end` has ended.
        let ended = self.ended.borrow();
        if !*ended {
            self.live_until.store(until, Ordering::SeqCst);
        }
    }

    fn end(&self) {
        self.ended.send_replace(true);
        self.live_until.store(0, Ordering::SeqCst);
    }
}

async fn keep_alive(session: Weak<Session>, ttl: Duration) {
    let interval = ttl / KEEP_ALIVES_PER_TTL;
    let mut pause = interval;
    loop {
        sleep(pause).await;
        let Some(session) = session.upgrade().filter(|session| !*session.ended.borrow()) else {
            return;
        };
        let asked_at = session.host.uptime();
        pause = RETRY_PAUSE;
        match timeout(2 * interval, session.service.keep_alive(session.id)).await {
            Ok(Ok(())) => {
                session.extend(asked_at, ttl);
                pause = interval;
            }
            Ok(Err(Error::SessionEnded)) => return session.end(),
            Ok(Err(_)) | Err(_) => {}
        }
    }
}

async fn until_answered<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    loop {
        match call().await {
            Err(Error::Unreachable(_)) => sleep(RETRY_PAUSE).await,
            answer => return answer,
        }
    }
}
