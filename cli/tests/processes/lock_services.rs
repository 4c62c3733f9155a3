//! One contract for every lock service.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use tabella_host::SystemHost;
use tabella_lockservice::catalog::{Catalog, Edit, LogRecord};
use tabella_lockservice::*;

use crate::support::Etcd;

fn put(path: &str, session: Option<SessionId>) -> Change {
    Change::Put { path: path.into(), contents: "x".into(), session }
}

fn when(path: &str, version: Revision, changes: Vec<Change>) -> Transaction {
    Transaction { conditions: vec![Condition { path: path.into(), version }], changes }
}

async fn keeps_the_contract(locks: Arc<dyn LockService>) {
    let ttl = Duration::from_secs(2);
    let (holder, rival) =
        (locks.open_session(ttl).await.unwrap(), locks.open_session(30 * ttl).await.unwrap());
    let take = |session| when("a/lock", 0, vec![put("a/lock", Some(session))]);
    let sequencer = locks.write(&take(holder)).await.unwrap().unwrap();
    assert_eq!(locks.write(&take(rival)).await, Ok(None));
    let guarded =
        when("a/lock", sequencer, vec![put("a/1", None), put("a/2", None), put("b", None)]);
    let written = locks.write(&guarded).await.unwrap().unwrap();
    let listing = locks.list("a/").await.unwrap();
    let versions = Vec::from_iter(listing.files.iter().map(|file| (&file.path[..], file.version)));
    assert_eq!(versions, [("a/1", written), ("a/2", written), ("a/lock", sequencer)]);

    // The holder falls silent: its lock goes, and its sequencer is void.
    let updates =
        locks.watch("a/", sequencer).map(|update| futures::stream::iter(update.unwrap().events));
    let events: Vec<_> = updates.flatten().take(3).collect().await;
    assert_eq!(Vec::from_iter(events.iter().map(Event::path)), ["a/1", "a/2", "a/lock"]);
    assert_eq!(events[2], Event::Deleted("a/lock".into()));
    assert_eq!(locks.keep_alive(holder).await, Err(Error::SessionEnded));
    assert_eq!(locks.write(&take(holder)).await, Err(Error::SessionEnded));
    let taken = locks.write(&take(rival)).await.unwrap().unwrap();
    assert_eq!(locks.write(&guarded).await, Ok(None));
    locks.close_session(rival).await.unwrap();
    assert_eq!(locks.read("a/lock").await, Ok(None));

    locks.compact_history(taken).await.unwrap();
    assert_eq!(locks.watch("a/", sequencer).try_next().await, Err(Error::Compacted));

    let many = |round, count| {
        when("none", 0, (0..count).map(|file| put(&format!("c/{round}/{file}"), None)).collect())
    };
    assert!(matches!(locks.write(&many(0, MAX_CHANGES + 1)).await, Err(Error::Refused(_))));
    for round in 0..10 {
        locks.write(&many(round, MAX_CHANGES)).await.unwrap().unwrap();
    }
    assert_eq!(locks.list("c/").await.unwrap().files.len(), 10 * MAX_CHANGES);

    let session = Session::open(locks, SystemHost::current(), ttl).await.unwrap();
    tokio::time::sleep(ttl * 3 / 2).await;
    assert!(session.commit(many(0, 1)).await.unwrap().is_some());
    session.close().await;
    assert_eq!(
        (session.is_live(), session.commit(many(0, 1)).await),
        (false, Err(Error::SessionEnded))
    );
}

#[tokio::test]
async fn embedded() {
    keeps_the_contract(EmbeddedLockService::in_memory(SystemHost::current(), Leases::Expire)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn etcd() {
    let mut etcd = Etcd::start();
    let locks =
        Arc::new(EtcdLockService::connect(&[etcd.url.clone()], Default::default()).await.unwrap());
    keeps_the_contract(locks.clone()).await;

    let catalog = Catalog::follow(locks.clone(), &SystemHost::current()).await.unwrap();
    etcd.kill();
    etcd.restart();
    let session = loop {
        if let Ok(session) =
            Session::open(locks.clone(), SystemHost::current(), Duration::from_secs(30)).await
        {
            break session;
        }
    };
    for log in 0..3 {
        let edit = Edit::default().put(&LogRecord { log, replay_from: 0 });
        locks.compact_history(edit.commit(&session).await.unwrap().unwrap()).await.unwrap();
    }
    let seen = catalog.wait_for(|view| (view.logs.len() == 3).then_some(()));
    tokio::time::timeout(Duration::from_secs(60), seen).await.unwrap();
}
