//! A machine that can be paused and crashed.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tabella_host::{Host, Priority};
use tokio::task::JoinSet;
use tokio::time::Instant;

pub struct SimulatedHost {
    epoch: Instant,
    /// The wall clock at `epoch`.
    wall_micros: i64,
    random: Mutex<fastrand::Rng>,
    /// `None` after a crash.
    tasks: Mutex<Option<JoinSet<()>>>,
    /// While the host is paused, the tasks that would have run.
    paused: Arc<Mutex<Option<Vec<Waker>>>>,
}

impl SimulatedHost {
    /// Hosts with one `epoch` have wall clocks within two seconds of each other.
    pub fn new(seed: u64, epoch: Instant) -> Arc<Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        Arc::new(Self {
            epoch,
            wall_micros: 1_000_000_000_000_000 + random.i64(0..2_000_000),
            random: Mutex::new(random),
            tasks: Mutex::new(Some(JoinSet::new())),
            paused: Arc::default(),
        })
    }

    pub fn shared(self: &Arc<Self>) -> Arc<dyn Host> {
        self.clone()
    }

    pub fn crash(&self) {
        let tasks = self.tasks.lock().take();
        drop(tasks);
    }

    pub fn pause(&self) {
        self.paused.lock().get_or_insert_default();
    }

    pub fn resume(&self) {
        let waiting = self.paused.lock().take();
        waiting.into_iter().flatten().for_each(Waker::wake);
    }
}

impl Host for SimulatedHost {
    fn wall_micros(&self) -> i64 {
        self.wall_micros + self.uptime().as_micros() as i64
    }

    fn uptime(&self) -> Duration {
        self.epoch.elapsed()
    }

    fn random(&self) -> u64 {
        self.random.lock().u64(..)
    }

    fn run(&self, _: Priority, mut task: BoxFuture<'static, ()>) {
        let paused = self.paused.clone();
        let task = poll_fn(move |context| {
            if let Some(waiting) = &mut *paused.lock() {
                waiting.push(context.waker().clone());
                return Poll::Pending;
            }
            task.as_mut().poll(context)
        });
        if let Some(tasks) = &mut *self.tasks.lock() {
            while tasks.try_join_next().is_some() {}
            tasks.spawn(task);
        }
    }
}
