//! Slows writers down, gradually, when flushes or compactions fall behind.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tabella_proto::{Error, ErrorKind, Result};
use tabella_tablet::policy::MAX_SSTABLES;
use tokio::time::{Instant, sleep, sleep_until};

use crate::commit_log::Position;
use crate::incarnation::Incarnation;
use crate::tablet::Tablet;

/// Pressure is the share of a limit that is used. Upkeep starts at 0.5, writers slow down from
/// here on, and they stop at 1.
const SLOW_DOWN_FROM: f64 = 0.7;
const START_UPKEEP_FROM: f64 = 0.5;
/// The rate falls from the first of these to the second as pressure rises, in bytes a second.
const GENTLEST_RATE: f64 = 512e6;
const HARSHEST_RATE: f64 = 2e6;
const SSTABLE_LIMIT: usize = 3 * MAX_SSTABLES;
/// A write that would wait longer is refused, so that the wait is not a queue without bound.
const PATIENCE: Duration = Duration::from_secs(5);
const RECHECK_PAUSE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(crate) struct Admission {
    /// When the writes admitted so far will have used up their share of the rate.
    next_turn: Mutex<Option<Instant>>,
    /// The replay point, as upkeep last found it.
    replay_frame: AtomicU64,
    replay_offset: AtomicU64,
    /// Why flushes are failing, if they are.
    pub flush_trouble: Mutex<Option<Error>>,
}

impl Admission {
    pub(crate) fn set_replay_point(&self, point: Position) {
        self.replay_frame.store(point.frame, Relaxed);
        self.replay_offset.store(point.offset, Relaxed);
    }

    fn refusal(&self, tablet: &Tablet) -> Error {
        let is_clogged = tablet.layers().sstables.len() >= SSTABLE_LIMIT;
        let trouble = tablet.compaction_trouble.lock().clone().filter(|_| is_clogged);
        trouble.or_else(|| self.flush_trouble.lock().clone()).unwrap_or_else(|| {
            ErrorKind::Unavailable.because("Writes are arriving faster than they can be stored")
        })
    }
}

impl Incarnation {
    /// Waits until `tablet` can take `bytes` more.
    pub(crate) async fn admit(&self, tablet: &Tablet, bytes: usize) -> Result<()> {
        self.check_session()?;
        let mut pressure = self.pressure(tablet);
        if pressure < SLOW_DOWN_FROM {
            return Ok(());
        }
        let give_up = Instant::now() + PATIENCE;
        while pressure >= 1.0 {
            self.log.check_open()?;
            if Instant::now() >= give_up {
                return Err(self.admission.refusal(tablet));
            }
            sleep(RECHECK_PAUSE).await;
            pressure = self.pressure(tablet);
        }
        let room = ((1.0 - pressure) / (1.0 - SLOW_DOWN_FROM)).min(1.0);
        let rate = (GENTLEST_RATE * room * room).max(HARSHEST_RATE);
        let now = Instant::now();
        let turn = {
            let mut next_turn = self.admission.next_turn.lock();
            let turn = next_turn.map_or(now, |next| next.max(now));
            if turn > give_up {
                return Err(self.admission.refusal(tablet));
            }
            let share = Duration::from_secs_f64(bytes as f64 / rate).min(PATIENCE / 5);
            *next_turn = Some(turn + share);
            turn
        };
        // Timers count in milliseconds, so a shorter wait would be stretched many times over.
        if turn > now + Duration::from_millis(1) {
            sleep_until(turn).await;
        }
        Ok(())
    }

    /// Refuses if `tablet` can take nothing now. It never waits, since the caller holds a row.
    pub(crate) fn check_room(&self, tablet: &Tablet) -> Result<()> {
        if self.pressure(tablet) < 1.0 { Ok(()) } else { Err(self.admission.refusal(tablet)) }
    }

    /// Wakes upkeep if the write that was just staged has made a flush due.
    pub(crate) fn note_growth(&self, memtable_memory: u64) {
        if memtable_memory >= self.around.config.flush_bytes()
            || self.server_pressure() >= START_UPKEEP_FROM
        {
            self.upkeep_wanted.notify_one();
        }
    }

    /// How close a log that must be replayed from `point` is to its limit.
    pub(crate) fn log_pressure(&self, point: Position) -> f64 {
        let (config, end) = (&self.around.config, self.log.durable());
        let bytes = end.offset.saturating_sub(point.offset) as f64 / config.log_bytes() as f64;
        let frames = end.frame.saturating_sub(point.frame) as f64 / config.log_frames as f64;
        bytes.max(frames) * START_UPKEEP_FROM
    }

    pub(crate) fn is_log_too_long(&self, point: Position) -> bool {
        self.log_pressure(point) >= START_UPKEEP_FROM
    }

    fn server_pressure(&self) -> f64 {
        let Admission { replay_frame, replay_offset, .. } = &self.admission;
        let point =
            Position { frame: replay_frame.load(Relaxed), offset: replay_offset.load(Relaxed) };
        let memory = self.memtable_memory.load(Relaxed) as f64;
        self.log_pressure(point).max(memory / self.around.config.memtable_limit() as f64)
    }

    fn pressure(&self, tablet: &Tablet) -> f64 {
        self.server_pressure().max(tablet.layers().sstables.len() as f64 / SSTABLE_LIMIT as f64)
    }
}
