//! Shares numbered tasks among threads.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::Result;

/// The tasks that no thread has taken yet.
pub(crate) struct Tasks {
    next: AtomicUsize,
    count: usize,
}

impl Tasks {
    pub(crate) fn take(&self) -> Option<usize> {
        Some(self.next.fetch_add(1, Relaxed)).filter(|task| *task < self.count)
    }
}

/// Runs `work` on each of some threads. Once one has failed, the others get no more tasks.
pub(crate) fn on_threads<T: Send>(
    threads: usize,
    count: usize,
    work: impl Fn(&Tasks) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let tasks = Tasks { next: AtomicUsize::new(0), count };
    std::thread::scope(|scope| {
        let work = || work(&tasks).inspect_err(|_| tasks.next.store(count, Relaxed));
        let workers = Vec::from_iter((0..threads.min(count)).map(|_| scope.spawn(work)));
        workers
            .into_iter()
            .map(|worker| worker.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}

/// The results of all tasks, in order.
pub(crate) fn map<T: Send>(
    threads: usize,
    count: usize,
    task: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let run = |tasks: &Tasks| {
        std::iter::from_fn(|| tasks.take())
            .map(|number| Ok((number, task(number)?)))
            .collect::<Result<Vec<_>>>()
    };
    let mut results = Vec::from_iter(on_threads(threads, count, run)?.into_iter().flatten());
    results.sort_by_key(|(number, _)| *number);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// Runs `work` where it may block.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
