//! The host of a real process.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::future::BoxFuture;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;

use crate::{Host, Priority};

#[cfg(target_os = "linux")]
const CLOCK_WITH_SUSPENSION: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const CLOCK_WITH_SUSPENSION: ClockId = ClockId::Monotonic;

/// The operating system's clocks, and Tokio's threads.
pub struct SystemHost {
    foreground: Handle,
    background: Handle,
}

impl SystemHost {
    /// A host that runs everything on the current Tokio runtime.
    pub fn current() -> Arc<dyn Host> {
        Self::with_background(Handle::current())
    }

    /// A host that runs long computations on `background`, and the rest on the current runtime.
    pub fn with_background(background: Handle) -> Arc<dyn Host> {
        Arc::new(Self { foreground: Handle::current(), background })
    }
}

impl Host for SystemHost {
    fn wall_micros(&self) -> i64 {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        since_epoch.as_micros() as i64
    }

    fn uptime(&self) -> Duration {
        let now = clock_gettime(CLOCK_WITH_SUSPENSION);
        Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    fn run(&self, priority: Priority, task: BoxFuture<'static, ()>) {
        match priority {
            Priority::Foreground => self.foreground.spawn(task),
            Priority::Background => self.background.spawn(task),
        };
    }
}
