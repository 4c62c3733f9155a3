//! Nothing acknowledged is lost, wherever the disk fails, and damage is never served (I1, I5, I6).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use tabella_chunkstore::{ChunkStore, FolderStore};
use tabella_client::{ErrorKind, Mutation, Result, Row, Scan};
use tokio::time::{Instant, sleep};

use crate::world::{Disk, Fault, Single, simulate};

const WRITES: u8 = 30;

/// For each row, the values that it may have.
type Allowed = BTreeMap<String, Vec<Option<u8>>>;

/// Logs, flushes, compacts, splits and collects, until a write fails. Returns the tablets.
async fn work(disk: &Disk, epoch: Instant, allowed: &mut Allowed) -> Option<usize> {
    let node = Single::start(disk, epoch).await.ok()?;
    let table = node.client.create_table("t", ["f"]).await.ok()?;
    for number in 0..WRITES {
        let key = format!("row{:02}", number % 10 * 7 % 10 + number / 20 * 10);
        let cells = Mutation::new(key.clone()).set_at("f", "a", 0, vec![number; 3_000]).set_at(
            "f",
            "b",
            0,
            vec![number],
        );
        let values = allowed.entry(key).or_insert_with(|| vec![None]);
        match table.write(cells).await.map_err(|error| error.kind()) {
            Ok(()) => *values = vec![Some(number)],
            Err(ErrorKind::UnknownOutcome) => values.push(Some(number)),
            Err(_) => return None,
        }
        sleep(Duration::from_millis(200)).await;
    }
    table.compact().await.ok()?;
    sleep(Duration::from_secs(3)).await;
    Some(node.tablets())
}

async fn read(node: &Single) -> Result<Vec<Row>> {
    node.client.table("t").scan(Scan::all()).try_collect().await
}

async fn check(disk: &Disk, epoch: Instant, allowed: &mut Allowed) {
    let node = Single::start(disk, epoch).await.unwrap();
    let rows = match read(&node).await {
        Err(error) if error.kind() == ErrorKind::NotFound && allowed.is_empty() => return,
        rows => rows.unwrap(),
    };
    for (key, values) in allowed {
        let row = rows.iter().find(|row| row.key == *key);
        let value = row.map(|row| row.value("f", "b").unwrap()[0]);
        assert!(values.contains(&value), "{key} is {value:?}, not one of {values:?}");
        assert_eq!(
            row.map(|row| row.value("f", "a").unwrap().to_vec()),
            value.map(|it| vec![it; 3_000])
        );
        // What has been seen must stay.
        *values = vec![value];
    }
    node.client.table("t").write(Mutation::new("new").set("f", "a", "")).await.unwrap();
}

fn fail_at_every_step(fault: Fault) {
    let healthy = Disk::default();
    let tablets = simulate(async { work(&healthy, Instant::now(), &mut Allowed::new()).await });
    assert!(tablets.unwrap() > 1);
    for step in 1..=healthy.steps() {
        println!("{fault:?} at step {step}");
        simulate(async {
            let (mut disk, mut allowed, epoch) = (Disk::default(), Allowed::new(), Instant::now());
            let mut random = fastrand::Rng::with_seed(step);
            disk.set_fault(Some((step, fault)));
            work(&disk, epoch, &mut allowed).await;
            if fault != Fault::Dead {
                // Only the process starts afresh, and the kernel still shows what it never wrote.
                disk.set_fault(None);
                check(&disk, epoch, &mut allowed).await;
            }
            // The recovery is cut short too.
            disk = disk.after_power_cut(&mut random);
            disk.set_fault(Some((random.u64(1..40), Fault::Dead)));
            if let Ok(_node) = Single::start(&disk, epoch).await {
                sleep(Duration::from_secs(2)).await;
            }
            check(&disk.after_power_cut(&mut random), epoch, &mut allowed).await;
        });
    }
}

#[test]
fn a_power_cut_at_any_step() {
    fail_at_every_step(Fault::Dead);
}

#[test]
fn an_error_at_any_step() {
    fail_at_every_step(Fault::Once);
}

#[test]
fn a_full_disk_at_any_step() {
    fail_at_every_step(Fault::Full);
}

#[test]
fn a_damaged_file_is_named_and_never_served() {
    simulate(async {
        let (disk, epoch, mut random) =
            (Disk::default(), Instant::now(), fastrand::Rng::with_seed(1));
        work(&disk, epoch, &mut Allowed::new()).await.unwrap();
        let node = Single::start(&disk, epoch).await.unwrap();
        let rows = read(&node).await.unwrap();
        sleep(Duration::from_secs(3)).await;
        node.stop().await;
        let (files, mut noticed) = (disk.files(), 0);
        for (name, bytes) in files.iter().cycle().take(20 * files.len()) {
            let used = bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0);
            let (copy, mut bytes) = (Disk::default(), bytes.clone());
            files.iter().for_each(|(name, bytes)| copy.put(name, bytes.clone()));
            match bytes.get_mut(random.usize(..=used)).filter(|_| random.u8(..5) > 0) {
                Some(byte) => *byte ^= 1 << random.u8(..8),
                None => bytes.truncate(used / 2),
            }
            copy.put(name, bytes);
            let outcome = async { read(&Single::start(&copy, epoch).await?).await };
            match outcome.await {
                Ok(found) => assert!(found == rows, "wrong rows after damage to {name}"),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::DataLoss, "{name}: {error}");
                    let chunk = name.strip_prefix("store/chunks/").unwrap_or_default();
                    assert!(error.to_string().contains(chunk), "{name}: {error}");
                    noticed += 1;
                }
            }
        }
        assert!(noticed > 40, "{noticed}");
    });
}

#[test]
fn damage_to_the_catalogs_last_frame_loses_no_write() {
    simulate(async {
        let (disk, epoch) = (Disk::default(), Instant::now());
        let node = Single::start(&disk, epoch).await.unwrap();
        let table = node.client.create_table("t", ["f"]).await.unwrap();
        table.write(Mutation::new("r").set("f", "q", "v")).await.unwrap();
        drop(node);
        let (name, mut bytes) =
            disk.files().into_iter().find(|it| it.0.starts_with("catalog/logs/")).unwrap();
        *bytes.iter_mut().rfind(|byte| **byte != 0).unwrap() ^= 1;
        disk.put(&name, bytes);
        assert_eq!(read(&Single::start(&disk, epoch).await.unwrap()).await.unwrap().len(), 1);
    });
}

#[test]
fn a_logs_missing_last_file_is_named() {
    simulate(async {
        let (disk, copy) = (Disk::default(), Disk::default());
        let open =
            async |disk: &Disk| FolderStore::open(Arc::new(disk.clone()), "store").await.unwrap();
        let mut log = open(&disk).await.create_log(1).await.unwrap();
        for _ in 0..3 {
            log.append(&[vec![1; 9 << 20].into()]).await.unwrap();
        }
        copy.put("store/logs/1-0", disk.files().remove("store/logs/1-0").unwrap());
        let error = open(&copy).await.seal_log(1, 0).await.unwrap_err();
        assert!(error.to_string().contains("logs/1-2"), "{error}");
        assert_eq!(open(&disk).await.seal_log(1, 0).await.unwrap(), 3);
    });
}

#[test]
fn a_tablet_that_cannot_be_compacted_tells_its_writers_why() {
    simulate(async {
        let (disk, epoch) = (Disk::default(), Instant::now());
        let write = async |node: &Single, row: u8| {
            node.client.table("t").write(Mutation::new(vec![row]).set("f", "q", "v")).await
        };
        let node = Single::start(&disk, epoch).await.unwrap();
        node.client.create_table("t", ["f"]).await.unwrap();
        write(&node, 0).await.unwrap();
        node.stop().await;
        let (name, mut bytes) =
            disk.files().into_iter().find(|it| it.0.starts_with("store/chunks/")).unwrap();
        bytes[0] ^= 1;
        disk.put(&name, bytes);
        let node = Single::start(&disk, epoch).await.unwrap();
        for row in 1..40 {
            if let Err(error) = write(&node, row).await {
                return assert_eq!(error.kind(), ErrorKind::DataLoss, "{error}");
            }
            sleep(Duration::from_secs(32)).await;
        }
        panic!("its SSTables pile up without bound");
    });
}
