//! Tells the catalog how this server stands. An idle server writes nothing.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use tabella_lockservice::catalog::{Edit, LogRecord, ServerRecord, TabletLoad};
use tabella_proto::Result;
use tabella_proto::directory::Server;
use tokio::time::{Instant, sleep};

use crate::incarnation::Incarnation;

const TICK: Duration = Duration::from_millis(500);
const LOAD_PERIOD: Duration = Duration::from_secs(10);
/// The master hears of this many tablets' load, and of none that serves fewer rows a second.
const BUSIEST: usize = 16;
const NOTABLE_LOAD: u64 = 10;

/// What the catalog has been told.
#[derive(Default)]
pub(crate) struct Report {
    server: ServerRecord,
    log: LogRecord,
    loads: Vec<TabletLoad>,
}

impl Incarnation {
    /// Writes whichever of the server's two records has changed.
    pub(crate) async fn publish(&self, report: &mut Report) -> Result<()> {
        let address = self.around.config.address.clone();
        let server = ServerRecord {
            server: Server { incarnation: self.number(), address },
            draining: self.draining.load(SeqCst),
            schema_revision: self.around.catalog.view().schema_revision,
            unfinished_from: self.unfinished_from(),
            loads: report.loads.clone(),
        };
        let log = LogRecord { log: self.number(), replay_from: self.replay_point().frame };
        // The two go separately, since a schema change must get its answer on a full disk too.
        if server != report.server {
            self.commit(Edit::default().put_bound(&server, Some(self.session.id()))).await?;
            report.server = server;
        }
        if log != report.log {
            self.commit(Edit::default().put(&log)).await?;
            report.log = log;
        }
        Ok(())
    }

    pub(crate) async fn keep_reporting(self: Arc<Self>, mut report: Report) {
        let mut measured_at = Instant::now();
        loop {
            let told = report.server.schema_revision;
            tokio::select! {
                biased;
                () = self.around.catalog.wait_for(|view| (view.schema_revision > told).then_some(())) => {}
                () = self.report_wanted.notified() => {}
                () = sleep(TICK) => {}
            }
            if measured_at.elapsed() >= LOAD_PERIOD {
                report.loads = self.take_loads(measured_at.elapsed());
                measured_at = Instant::now();
            }
            if self.publish(&mut report).await.is_err() {
                sleep(TICK).await;
            }
        }
    }

    fn take_loads(&self, period: Duration) -> Vec<TabletLoad> {
        let mut loads: Vec<_> = (self.tablets().iter())
            .map(|tablet| TabletLoad {
                tablet: tablet.id,
                rows_per_second: tablet.rows_served.swap(0, Relaxed) / period.as_secs(),
            })
            .filter(|load| load.rows_per_second >= NOTABLE_LOAD)
            .collect();
        loads.sort_by_key(|load| Reverse(load.rows_per_second));
        loads.truncate(BUSIEST);
        loads
    }
}
