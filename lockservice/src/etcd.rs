//! The lock service of a cluster: etcd's leases, transactions and watches.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use etcd_client::{
    Client, Compare, CompareOp, ConnectOptions, EventType, GetOptions, KeyValue, KvClient,
    PutOptions, ResponseHeader, Txn, TxnOp, WatchOptions, WatchStream,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tabella_proto::{KeyRange, key_after};
use tokio::time::timeout;

use crate::{
    Change, Error, Event, File, Listing, LockService, Result, Revision, SessionId, Transaction,
    Update,
};

/// All of Tabella's keys begin with this, so an etcd can have other users too.
const NAMESPACE: &str = "tabella/";
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Pings find a dead connection under an idle watch. etcd hangs up on more than one in 5 s.
const PING_INTERVAL: Duration = Duration::from_secs(6);
const FILES_PER_PAGE: i64 = 1_000;
const MAX_REPLY_BYTES: usize = 1 << 30;

/// A connection to an etcd cluster.
pub struct EtcdLockService {
    client: Client,
}

impl EtcdLockService {
    /// Connects to any of `endpoints`. `options` carries TLS and login settings.
    pub async fn connect(endpoints: &[String], options: ConnectOptions) -> Result<Self> {
        let options = (options.with_connect_timeout(CONNECT_TIMEOUT))
            .with_keep_alive(PING_INTERVAL, CALL_TIMEOUT)
            // Otherwise a member that is cut off from the others leaves its watchers waiting.
            .with_require_leader(true)
            .with_auto_token_refresh(true);
        Ok(Self { client: call(Client::connect(endpoints, Some(options))).await? })
    }

    fn keys(&self) -> KvClient {
        self.client.kv_client().max_decoding_message_size(MAX_REPLY_BYTES)
    }
}

async fn call<T>(request: impl Future<Output = Result<T, etcd_client::Error>>) -> Result<T> {
    let answer = timeout(CALL_TIMEOUT, request).await;
    answer.map_err(|_| Error::Unreachable("etcd did not answer in time".into()))?.map_err(explain)
}

/// Any other error leaves a write in doubt. Even "database space exceeded" may come after etcd
/// has applied it.
fn explain(error: etcd_client::Error) -> Error {
    let message = match error {
        etcd_client::Error::GRpcStatus(status) => status.message().to_owned(),
        other => other.to_string(),
    };
    if message.contains("lease not found") {
        Error::SessionEnded
    } else if message.contains("revision has been compacted") {
        Error::Compacted
    } else {
        Error::Unreachable(message)
    }
}

fn key(path: &str) -> String {
    format!("{NAMESPACE}{path}")
}

fn file(stored: &KeyValue) -> File {
    let path = stored.key().strip_prefix(NAMESPACE.as_bytes()).unwrap_or_default();
    File {
        path: String::from_utf8_lossy(path).into_owned(),
        contents: Bytes::copy_from_slice(stored.value()),
        version: stored.mod_revision() as Revision,
        session: Some(SessionId(stored.lease())).filter(|lease| lease.0 != 0),
    }
}

fn revision(header: Option<&ResponseHeader>) -> Result<Revision> {
    let header = header.ok_or_else(|| Error::Unreachable("a reply has no header".into()))?;
    Ok(header.revision() as Revision)
}

/// etcd never splits a revision between two replies, unless asked to.
async fn next_update(mut watch: WatchStream) -> Result<Option<(Update, WatchStream)>> {
    loop {
        let reply = watch.message().await.map_err(explain)?;
        let reply = reply.ok_or_else(|| Error::Unreachable("etcd ended a watch".into()))?;
        if reply.compact_revision() > 0 {
            return Err(Error::Compacted);
        } else if reply.canceled() {
            return Err(Error::Unreachable(format!(
                "etcd ended a watch: {}",
                reply.cancel_reason()
            )));
        }
        let mut update = Update { revision: 0, events: Vec::new() };
        for event in reply.events() {
            let Some(file) = event.kv().map(file) else { continue };
            update.revision = file.version;
            update.events.push(match event.event_type() {
                EventType::Put => Event::Written(file),
                EventType::Delete => Event::Deleted(file.path),
            });
        }
        if !update.events.is_empty() {
            return Ok(Some((update, watch)));
        }
    }
}

#[async_trait]
impl LockService for EtcdLockService {
    async fn open_session(&self, ttl: Duration) -> Result<SessionId> {
        let seconds = ttl.as_secs_f64().ceil() as i64;
        Ok(SessionId(call(self.client.lease_client().grant(seconds, None)).await?.id()))
    }

    async fn keep_alive(&self, session: SessionId) -> Result<()> {
        call(self.client.lease_client().keep_alive(session.0)).await.map(drop)
    }

    async fn close_session(&self, session: SessionId) -> Result<()> {
        match call(self.client.lease_client().revoke(session.0)).await {
            Ok(_) | Err(Error::SessionEnded) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn read(&self, path: &str) -> Result<Option<File>> {
        Ok(call(self.keys().get(key(path), None)).await?.kvs().first().map(file))
    }

    async fn list(&self, prefix: &str) -> Result<Listing> {
        let mut rest = KeyRange::prefix(key(prefix).as_bytes());
        let mut listing = Listing { revision: 0, files: Vec::new() };
        loop {
            let options =
                (GetOptions::new().with_range(rest.end.clone()).with_limit(FILES_PER_PAGE))
                    .with_revision(listing.revision as i64);
            let page = call(self.keys().get(rest.start, Some(options))).await?;
            if listing.revision == 0 {
                listing.revision = revision(page.header())?;
            }
            listing.files.extend(page.kvs().iter().map(file));
            match page.kvs().last().filter(|_| page.more()) {
                Some(last) => rest.start = key_after(last.key()),
                None => return Ok(listing),
            }
        }
    }

    async fn write(&self, transaction: &Transaction) -> Result<Option<Revision>> {
        transaction.check_size()?;
        let conditions = (transaction.conditions.iter())
            .map(|it| Compare::mod_revision(key(&it.path), CompareOp::Equal, it.version as i64));
        let changes = transaction.changes.iter().map(|change| match change {
            Change::Put { path, contents, session } => {
                let lease = session.map(|session| PutOptions::new().with_lease(session.0));
                TxnOp::put(key(path), contents.clone(), lease)
            }
            Change::Delete { path } => TxnOp::delete(key(path), None),
        });
        let request = Txn::new().when(Vec::from_iter(conditions)).and_then(Vec::from_iter(changes));
        let reply = call(self.keys().txn(request)).await?;
        reply.succeeded().then(|| revision(reply.header())).transpose()
    }

    fn watch(&self, prefix: &str, after: Revision) -> BoxStream<'static, Result<Update>> {
        let mut client = self.client.watch_client().max_decoding_message_size(MAX_REPLY_BYTES);
        let prefix = key(prefix);
        let options = WatchOptions::new().with_prefix().with_start_revision(after as i64 + 1);
        let updates = async move {
            Ok(stream::try_unfold(call(client.watch(prefix, Some(options))).await?, next_update))
        };
        stream::once(updates).try_flatten().boxed()
    }

    async fn compact_history(&self, revision: Revision) -> Result<()> {
        match call(self.keys().compact(revision as i64, None)).await {
            Ok(_) | Err(Error::Compacted) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
