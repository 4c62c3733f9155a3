//! One suite for every cursor: each must behave as a position in a sorted list.

use std::sync::Arc;

use fastrand::Rng;
use tabella_chunkstore::{BucketStore, ChunkId, ChunkStore};

use crate::cursor::Cursor;
use crate::entry::{Entry, Key, Sequence};
use crate::sstable::{Caching, SstableWriter};
use crate::{Batch, BlockStore, Layers, Memtable, Sstable};

fn row(random: &mut Rng) -> Vec<u8> {
    random.u32(..400).to_string().into()
}

/// Some rows span blocks, and the blocks fill more than one section.
fn fill(random: &mut Rng, count: usize, mut memtables: impl FnMut(&mut Rng) -> [Arc<Memtable>; 2]) {
    for sequence in 1..=count as u64 {
        let (row, qualifier) =
            (if random.u8(..20) == 0 { b"2".into() } else { row(random) }, [random.u8(..3)]);
        let mut batch = Batch::default();
        batch.push(Entry::cell(
            Key::column_start(&row, 1, &qualifier),
            random.i64(0..3),
            &vec![1; random.usize(..2_000)],
        ));
        let batch = batch.finish();
        memtables(random)
            .iter()
            .for_each(|memtable| _ = memtable.insert(&batch, sequence).unwrap());
    }
}

async fn write(memtable: &Memtable, chunks: Arc<dyn ChunkStore>) -> Sstable {
    let (store, chunk) = (BlockStore::new(chunks, 1 << 20), ChunkId { incarnation: 1, counter: 1 });
    let (mut writer, mut cursor) =
        (SstableWriter::create(&store, chunk).await.unwrap(), memtable.cursor());
    cursor.seek(Key::row_start(&[])).await.unwrap();
    while let Some(entry) = cursor.entry() {
        writer.add(entry).await.unwrap();
        cursor.next().await.unwrap();
    }
    Sstable::new(store, chunk, writer.finish(&[]).await.unwrap().length)
}

async fn check(
    mut cursor: impl Cursor,
    all: &[(crate::entry::KeyBuffer, Vec<u8>)],
    random: &mut Rng,
) {
    let at = |index: usize| all.get(index).map(|(key, value)| Entry { key: key.key(), value });
    let search = |key: Key<'_>| all.partition_point(|(other, _)| other.key() < key);
    cursor.seek_before(None).await.unwrap();
    assert_eq!(cursor.entry(), at(all.len().wrapping_sub(1)));
    for _ in 0..300 {
        let (first, second, qualifier) = (row(random), row(random), [random.u8(..4)]);
        let key = Key::column_start(&first, 1, &qualifier);
        cursor.seek_before(Some(key)).await.unwrap();
        assert_eq!(cursor.entry(), at(search(key).wrapping_sub(1)));

        cursor.seek(key).await.unwrap();
        let mut index = search(key);
        for _ in 0..random.usize(..20) {
            assert_eq!(cursor.entry(), at(index));
            cursor.next().await.unwrap();
            index += 1;
        }
        cursor.skip_to(Key::row_start(&second)).await.unwrap();
        assert_eq!(cursor.entry(), at(index.max(search(Key::row_start(&second)))));

        cursor.seek_row(&first).await.unwrap();
        for index in search(Key::row_start(&first))..search(Key::row_end(&first)) {
            assert_eq!(cursor.entry(), at(index));
            cursor.next().await.unwrap();
        }
        assert!(cursor.entry().is_none_or(|entry| entry.key.row > &first[..]));
    }
}

#[tokio::test]
async fn every_cursor_is_a_position_in_a_sorted_list() {
    let store = || Arc::new(BucketStore::in_memory());
    for count in [0, 1, 50, 3_000] {
        let random = &mut Rng::with_seed(count as u64);
        let (whole, parts): (Arc<Memtable>, [Arc<Memtable>; 3]) = Default::default();
        fill(random, count, |random| [whole.clone(), parts[random.usize(..3)].clone()]);
        let (mut all, mut cursor) = (Vec::new(), whole.cursor());
        cursor.seek(Key::row_start(&[])).await.unwrap();
        while let Some(entry) = cursor.entry() {
            let mut key = crate::entry::KeyBuffer::default();
            key.set(entry.key);
            all.push((key, entry.value.to_vec()));
            cursor.next().await.unwrap();
        }
        assert!(all.len() == count && all.is_sorted_by(|a, b| a.0.key() < b.0.key()));

        check(whole.cursor(), &all, random).await;
        check(write(&whole, store()).await.cursor(Caching::Fill).await.unwrap(), &all, random)
            .await;
        let sstables =
            vec![write(&parts[1], store()).await.into(), write(&parts[2], store()).await.into()];
        let layers = Layers { memtables: vec![parts[0].clone()], sstables };
        check(layers.open(Sequence::MAX, Caching::Bypass).await.unwrap().0, &all, random).await;
    }
}
