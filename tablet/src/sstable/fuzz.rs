//! Seeded damage to the bytes of SSTables and batches.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use tabella_chunkstore::{BucketStore, ChunkId, ChunkStore};
use tabella_proto::{ErrorKind, KeyRange, Result};

use super::format::{FOOTER_BYTES, Footer, placed_checksum};
use super::{BlockStore, Caching, Sstable, SstableWriter};
use crate::cursor::Cursor;
use crate::entry::{Entry, Key, RangeTombstone};
use crate::{Batch, Memtable};

const CHUNK: ChunkId = ChunkId { incarnation: 1, counter: 1 };

fn row(number: u32) -> Vec<u8> {
    format!("row {number:03}").into()
}

/// An SSTable with plain and compressed blocks, and where each of them is.
async fn sample(chunk: ChunkId, random: &mut Rng) -> (Vec<u8>, Vec<Range<u64>>) {
    let store = BlockStore::new(Arc::new(BucketStore::in_memory()), 1 << 20);
    let mut writer = SstableWriter::create(&store, chunk).await.unwrap();
    for number in 0..400 {
        let value = Vec::from_iter((0..50).map(|_| if number < 200 { random.u8(..) } else { 0 }));
        let row = row(number);
        writer.add(Entry::cell(Key::column_start(&row, 1, b"q"), 0, &value)).await.unwrap();
    }
    let tombstone = RangeTombstone { range: KeyRange::new(row(1), row(2)), sequence: 1 };
    let length = writer.finish(&[tombstone]).await.unwrap().length;

    let sstable = Sstable::new(store, chunk, length);
    let stored = sstable.read(0..length).await.unwrap();
    let pointer = sstable.pointer(&sstable.summary().await.unwrap().sections, 0).unwrap();
    let section = sstable.section(pointer).await.unwrap();
    let data = (0..section.len()).map(|at| sstable.pointer(&section, at).unwrap().extent());
    let summary = Footer::decode(&stored).unwrap().summary_offset..length - FOOTER_BYTES as u64;
    (stored.into(), data.chain([pointer.extent(), summary]).collect())
}

/// Reads in every way, and at last all of it.
async fn read(stored: Vec<u8>, random: &mut Rng) -> Result<()> {
    let (chunks, length) = (BucketStore::in_memory(), stored.len() as u64);
    let mut writer = chunks.create_chunk(CHUNK).await?;
    writer.append(stored.into()).await?;
    writer.finish().await?;
    let sstable = Sstable::new(BlockStore::new(Arc::new(chunks), 1 << 20), CHUNK, length);
    let mut cursor = sstable.cursor(Caching::Fill).await?;
    for _ in 0..4 {
        let [first, second] = [(); 2].map(|()| row(random.u32(..450)));
        cursor.seek_row(&first).await?;
        cursor.skip_to(Key::row_start(&second)).await?;
        cursor.seek_before(Some(Key::row_start(&first))).await?;
        cursor.next().await?;
        let range = KeyRange::new(first, second);
        sstable.bytes_in(&range).await?;
        sstable.samples(&range).await?;
    }
    sstable.verify().await
}

fn scramble(bytes: &mut [u8], random: &mut Rng) {
    let at = random.usize(..bytes.len());
    for byte in bytes[at..].iter_mut().take(random.usize(1..12)) {
        *byte = [0, 0xff, random.u8(..), *byte ^ 1 << random.u8(..8)][random.usize(..4)];
    }
}

#[tokio::test]
async fn a_flipped_bit_or_a_cut_is_data_loss() {
    let random = &mut Rng::with_seed(1);
    let (whole, _) = sample(CHUNK, random).await;
    assert_eq!(read(whole.clone(), random).await, Ok(()));
    let last_bytes = whole.len() - 200..whole.len();
    for at in (0..whole.len()).step_by(97).chain(last_bytes) {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << random.u8(..8);
        for stored in [flipped, whole[..at.max(1)].to_vec()] {
            assert_eq!(read(stored, random).await.unwrap_err().kind(), ErrorKind::DataLoss, "{at}");
        }
    }
}

#[tokio::test]
async fn another_chunks_contents_are_data_loss() {
    let random = &mut Rng::with_seed(1);
    let (other, _) = sample(ChunkId { counter: 2, ..CHUNK }, random).await;
    assert_eq!(read(other, random).await.unwrap_err().kind(), ErrorKind::DataLoss);
}

#[tokio::test]
async fn nonsense_under_a_right_checksum_causes_no_panic() {
    let random = &mut Rng::with_seed(2);
    let (whole, blocks) = sample(CHUNK, random).await;
    let mut refused = 0;
    for _ in 0..3_000 {
        let (mut stored, block) = (whole.clone(), random.choice(&blocks).unwrap());
        let wrapped = &mut stored[block.start as usize..block.end as usize];
        let (checked, check) = wrapped.split_last_chunk_mut().unwrap();
        scramble(checked, random);
        *check = placed_checksum(checked, (CHUNK, block.start)).to_le_bytes();
        if let Err(error) = read(stored, random).await {
            assert_eq!(error.kind(), ErrorKind::DataLoss, "{error}");
            refused += 1;
        }
    }
    assert!((300..2_700).contains(&refused), "{refused}");
}

#[test]
fn a_malformed_batch_is_refused_whole() {
    let (random, mut batch) = (&mut Rng::with_seed(3), Batch::default());
    for number in [1, 1, 2] {
        batch.push(Entry::cell(Key::column_start(&row(number), 1, b"q"), 7, b"value"));
    }
    let (whole, mut refused) = (batch.finish(), 0);
    for _ in 0..3_000 {
        let (mut encoded, memtable) = (whole.to_vec(), Memtable::default());
        scramble(&mut encoded, random);
        if let Err(error) = memtable.insert(&Bytes::from(encoded), 1) {
            assert!(error.kind() == ErrorKind::DataLoss && memtable.is_empty());
            refused += 1;
        }
    }
    assert!(refused > 300, "{refused}");
}
