//! The clock, randomness and tasks that a Tabella node runs on.
//!
//! Every role takes these from a [`Host`] and from nowhere else, so a test can run the real code
//! on a seeded host that it pauses and crashes. Timers are Tokio's, whose clock a test can drive.

mod system;

use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{BoxFuture, RemoteHandle, pending, ready};

pub use system::SystemHost;

/// A running task. Awaiting it gives its result, dropping it cancels it, `forget` lets it run on.
pub type Task<T> = RemoteHandle<T>;

/// Which threads a task runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Short steps that a caller waits for.
    Foreground,
    /// Long stretches of computing, such as compaction, which must not delay requests.
    Background,
}

/// What a node needs from the machine, apart from storage and the network.
pub trait Host: Send + Sync + 'static {
    /// Microseconds since the Unix epoch. This clock may jump.
    fn wall_micros(&self) -> i64;

    /// A clock that never goes back, and keeps counting while the machine is suspended.
    fn uptime(&self) -> Duration;

    /// Random bits, not fit for secrets.
    fn random(&self) -> u64;

    /// Runs `task` to its end.
    fn run(&self, priority: Priority, task: BoxFuture<'static, ()>);
}

impl dyn Host {
    /// Starts a task of short steps.
    pub fn spawn<T: Send>(&self, work: impl Future<Output = T> + Send + 'static) -> Task<T> {
        self.spawn_at(Priority::Foreground, work)
    }

    /// Starts a task that computes for long stretches.
    pub fn spawn_background<T: Send>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        self.spawn_at(Priority::Background, work)
    }

    /// Starts a task of short steps that runs to its end even if nobody waits for its result.
    pub fn spawn_to_completion<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = T> + use<T, F> {
        let (reply, result) = oneshot::channel();
        self.run(Priority::Foreground, work.map(|result| drop(reply.send(result))).boxed());
        // The task is only dropped together with its host, and so with whoever waits here.
        result.then(|result| {
            result.map_or_else(|_| pending().left_future(), |it| ready(it).right_future())
        })
    }

    fn spawn_at<T: Send>(
        &self,
        priority: Priority,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        let (task, handle) = work.remote_handle();
        self.run(priority, task.boxed());
        handle
    }
}
