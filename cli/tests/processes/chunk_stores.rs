//! One contract for every chunk store.

use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use tabella_chunkstore::file_system::Disk;
use tabella_chunkstore::{BucketStore, CachedStore, ChunkId, ChunkStore, Error, FolderStore};

use crate::support::Minio;

async fn keeps_the_contract(store: &dyn ChunkStore) {
    let (chunk, mut random) = (ChunkId { incarnation: 1, counter: 2 }, fastrand::Rng::with_seed(1));
    let mut bytes = vec![0; 10 << 20];
    random.fill(&mut bytes);
    let (bytes, mut writer) = (Bytes::from(bytes), store.create_chunk(chunk).await.unwrap());
    for part in bytes.chunks(1 << 20) {
        writer.append(bytes.slice_ref(part)).await.unwrap();
    }
    writer.finish().await.unwrap();
    for _ in 0..100 {
        let start = random.choice([0, 9 << 20]).unwrap() + random.usize(..500_000);
        let end = start + random.usize(1..100_000);
        assert!(
            store.read_chunk(chunk, start as u64..end as u64).await.unwrap() == bytes[start..end]
        );
    }
    assert!(matches!(
        store.read_chunk(chunk, 11 << 20..12 << 20).await,
        Err(Error::Damaged { .. })
    ));
    assert_eq!(store.list_chunks().await, Ok(vec![chunk]));
    for _ in 0..2 {
        store.delete_chunk(chunk).await.unwrap();
    }
    let missing = store.read_chunk(chunk, 5 << 20..6 << 20).await.unwrap_err();
    assert!(missing.to_string().contains("chunks/1-2 is damaged"), "{missing}");

    let mut log = store.create_log(7).await.unwrap();
    for frame in ["a", "b", "c"] {
        log.append(&[frame.into(), "!".into()]).await.unwrap();
    }
    store.trim_log(7, 1).await.unwrap();
    assert_eq!(store.seal_log(7, 1).await, Ok(3));
    assert_eq!(log.append(&["late".into()]).await, Err(Error::Sealed(7)));
    assert_eq!(store.read_log(7, 1..3).try_collect::<Vec<_>>().await.unwrap(), ["b!", "c!"]);
    assert_eq!(store.list_logs().await, Ok(vec![7]));
    store.trim_log(7, u64::MAX).await.unwrap();
    assert_eq!((store.list_logs().await, store.seal_log(7, 1).await), (Ok(vec![]), Ok(3)));
    assert_eq!(log.append(&["late".into()]).await, Err(Error::Sealed(7)));

    assert_eq!(store.read_label().await, Ok(None));
    for label in ["first", "second"] {
        assert_eq!(store.create_label(label.into()).await.unwrap(), "first");
    }
    store.replace_label("third".into()).await.unwrap();
    assert_eq!(store.read_label().await, Ok(Some("third".into())));
}

#[tokio::test]
async fn a_folder() {
    let folder = tempfile::tempdir().unwrap();
    keeps_the_contract(
        &*FolderStore::open(Disk::claim(folder.path()).unwrap(), "store").await.unwrap(),
    )
    .await;
}

#[tokio::test]
async fn a_bucket_behind_a_bounded_cache() {
    let (folder, store) = (tempfile::tempdir().unwrap(), Arc::new(BucketStore::in_memory()));
    keeps_the_contract(
        &CachedStore::new(store, Disk::claim(folder.path()).unwrap(), 2 << 20).unwrap(),
    )
    .await;
    assert!(folder.path().join("cache").metadata().unwrap().len() <= 2 << 20);
}

#[tokio::test]
async fn a_damaged_cache_is_only_a_miss() {
    let (folder, store) = (tempfile::tempdir().unwrap(), Arc::new(BucketStore::in_memory()));
    let cached = CachedStore::new(store, Disk::claim(folder.path()).unwrap(), 1 << 20).unwrap();
    let chunk = ChunkId { incarnation: 1, counter: 1 };
    let mut writer = cached.create_chunk(chunk).await.unwrap();
    writer.append("right".into()).await.unwrap();
    writer.finish().await.unwrap();
    std::fs::write(folder.path().join("cache"), "wrong").unwrap();
    assert_eq!(cached.read_chunk(chunk, 0..5).await.unwrap(), "right");
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn minio() {
    let minio = Minio::start();
    let store = BucketStore::at_url("s3://tabella/some/prefix", minio.settings()).unwrap();
    store.verify(1).await.unwrap();
    keeps_the_contract(&store).await;
}
