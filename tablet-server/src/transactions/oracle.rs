//! Gives out times that only ever rise, through restarts and failovers, and follow the wall clock.
//!
//! No time is given out above a ceiling that is in the oracle's tablet. Whoever opens the tablet
//! next starts above that.

use std::time::Duration;

use bytes::Bytes;
use tabella_proto::transactions::{Grant, Intent, OracleRequest, VersionRequest};
use tabella_proto::{ErrorKind, KeyRange, Result};
use tabella_tablet::{Batch, read_versions};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::claims::Claims;
use crate::incarnation::Incarnation;
use crate::tablet::Tablet;

const CEILING_ROW: &[u8] = b"ceiling";
/// The ceiling costs a sync this often, and a successor waits for the clock for at most as long.
const STRIDE_MICROS: i64 = 1_000_000;
/// Left unused below the ceiling, so that reads still get times when the log has failed.
const RESERVE_MICROS: i64 = STRIDE_MICROS / 2;

#[derive(Default)]
pub(crate) struct Oracle {
    clock: Mutex<Option<Clock>>,
    claims: Claims,
}

#[derive(Clone, Copy)]
struct Clock {
    last: i64,
    ceiling: i64,
}

impl Incarnation {
    pub(crate) async fn consult(&self, tablet: &Tablet, request: &OracleRequest) -> Result<Grant> {
        let (claims, mut transaction) = (&tablet.oracle.claims, request.transaction);
        match request.intent() {
            Intent::None => {}
            Intent::Release => {
                claims.release(transaction);
                return Ok(Grant::default());
            }
            intent => {
                if transaction == 0 {
                    transaction = self.take_times(tablet, 0, 0).await?;
                }
                let born = if request.born == 0 { transaction } else { request.born };
                claims.take_turn(transaction, born, intent, &request.rows).await?;
            }
        }
        Ok(Grant { time: self.take_times(tablet, request.more, request.above).await?, transaction })
    }

    /// The first of `1 + more` consecutive times.
    async fn take_times(&self, tablet: &Tablet, more: u32, above: i64) -> Result<i64> {
        let mut clock = tablet.oracle.clock.lock().await;
        let Clock { last, mut ceiling } = match *clock {
            Some(clock) => clock,
            None => *clock.insert(self.recover_clock(tablet).await?),
        };
        let (least, more) = (last.max(above.min(i64::MAX / 2)) + 1, i64::from(more));
        let mut first = least.max(self.around.host.wall_micros());
        if first + more + RESERVE_MICROS > ceiling {
            let (raised, mut batch) =
                (first + more + STRIDE_MICROS + RESERVE_MICROS, Batch::default());
            batch.put_version(CEILING_ROW, 1, &raised.to_be_bytes());
            match self.write_together(vec![(tablet, batch)]).await {
                Ok(()) => ceiling = raised,
                Err(error) if error.kind() == ErrorKind::Internal && least + more <= ceiling => {
                    first = least
                }
                Err(error) if error.kind() == ErrorKind::UnknownOutcome => {
                    return Err(ErrorKind::Unavailable.because(error));
                }
                Err(error) => return Err(error),
            }
        }
        *clock = Some(Clock { last: first + more, ceiling });
        // With a successor at work, this time could lie below one that has been given out.
        tablet.begin_read().and_then(|_| self.check_session()).map(|()| first)
    }

    async fn recover_clock(&self, tablet: &Tablet) -> Result<Clock> {
        let ranges = vec![KeyRange::single(CEILING_ROW)];
        let request =
            VersionRequest { ranges, at: i64::MAX, limit: 1, ..VersionRequest::default() };
        let mut page = self
            .read_with(tablet, &[], async |layers, visible| {
                read_versions(layers, visible, &request).await
            })
            .await?;
        let stored = page.rows.pop().map_or(Bytes::from_static(&[0; 8]), |row| row.value);
        let ceiling = i64::from_be_bytes(
            stored[..]
                .try_into()
                .map_err(|_| ErrorKind::DataLoss.because("the oracle's ceiling is damaged"))?,
        );
        // Otherwise a read at "now" would miss what has just been committed.
        let ahead =
            (ceiling - self.around.host.wall_micros()).clamp(0, STRIDE_MICROS + RESERVE_MICROS);
        sleep(Duration::from_micros(ahead as u64)).await;
        Ok(Clock { last: ceiling, ceiling })
    }
}
