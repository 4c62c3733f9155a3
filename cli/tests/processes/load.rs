//! Writers that remember what they were told, to run beside a fault.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use futures::TryStreamExt;
use tabella_client::{Client, Error, ErrorKind, Filter, Mutation, Scan, Table};
use tokio::task::JoinHandle;

use crate::support::wait_until;

pub const WRITERS: usize = 8;
const MOST_WRITES: u64 = 200_000;

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    written: [AtomicU64; WRITERS],
}

#[derive(Default)]
struct Report {
    acknowledged: Vec<String>,
    errors: Vec<Error>,
}

pub struct Load {
    table: Table,
    shared: Arc<Shared>,
    writers: Vec<JoinHandle<Report>>,
}

impl Load {
    /// Writer `n` writes rows that begin with `n`, in the table `t` with the family `f`.
    pub fn start(client: &Client) -> Self {
        let (table, shared) = (client.table("t"), Arc::<Shared>::default());
        let writers = (0..WRITERS)
            .map(|writer| tokio::spawn(write(table.clone(), shared.clone(), writer)))
            .collect();
        Self { table, shared, writers }
    }

    /// Waits until every writer has got further.
    pub fn progress(&self, writes: u64) {
        for (written, target) in
            Vec::from_iter(self.shared.written.iter().map(|it| (it, it.load(Relaxed) + writes)))
        {
            wait_until("writes go on", || (written.load(Relaxed) >= target).then_some(()));
        }
    }

    /// Checks that every acknowledged row is there, and returns the errors that the writers met.
    pub async fn finish(self) -> Vec<Error> {
        self.shared.stop.store(true, Relaxed);
        let reports = futures::future::try_join_all(self.writers).await.unwrap();
        let rows = self.table.scan(Scan::all().filter(Filter::column("f", "v")));
        let rows: Vec<_> = rows.try_collect().await.unwrap();
        assert!(rows.iter().all(|row| row.cells[0].value == row.key.repeat(100)));
        for key in reports.iter().flat_map(|report| &report.acknowledged) {
            assert!(
                rows.binary_search_by_key(&key.as_bytes(), |row| &row.key).is_ok(),
                "{key} is lost"
            );
        }
        reports.into_iter().flat_map(|report| report.errors).collect()
    }
}

async fn write(table: Table, shared: Arc<Shared>, writer: usize) -> Report {
    let (mut report, mut count) = (Report::default(), 0..=0);
    for number in (0..MOST_WRITES).take_while(|_| !shared.stop.load(Relaxed)) {
        let key = format!("{writer}/{number:08}");
        match table.write(Mutation::new(key.clone()).set("f", "v", key.repeat(100))).await {
            Ok(()) => report.acknowledged.push(key),
            Err(error) => report.errors.push(error),
        }
        // A stale read, a lost increment or a repeated one would leave this range.
        count = *count.start()..=count.end() + 1;
        match table.increment(format!("{writer}/count"), "f", "n", 1).await {
            Ok(sum) => {
                assert!(count.contains(&sum) && sum > *count.start(), "{sum} is not in {count:?}");
                count = sum..=sum;
                shared.written[writer].fetch_add(1, Relaxed);
            }
            Err(error) => {
                count = *count.start()
                    ..=count.end() - i64::from(error.kind() != ErrorKind::UnknownOutcome);
                report.errors.push(error);
            }
        }
    }
    report
}
