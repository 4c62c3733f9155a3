//! Carries calls, late, and loses some on their way there or back.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tabella_host::Host;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

/// A caller gives up on an answer after this long.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    Node(usize),
    Locks,
    Store,
}

pub enum Lost {
    /// The call was not made.
    Refused,
    /// It may have been made, or may yet be.
    Unanswered,
}

pub struct Network {
    pub random: fastrand::Rng,
    /// The chance that a message is lost, and that it is seconds late.
    pub loss: f64,
    /// The nodes that cannot reach a place.
    pub cuts: BTreeSet<(usize, Place)>,
    /// Covers every call and its time, so that two runs can be compared.
    pub trace: DefaultHasher,
    pub epoch: Instant,
}

/// One node's way to one place.
#[derive(Clone)]
pub struct Link {
    pub network: Arc<Mutex<Network>>,
    pub from: usize,
    pub to: Place,
}

impl Link {
    /// Delays a message, and returns whether it arrives.
    pub async fn travel(&self) -> bool {
        let (delay, is_lost) = {
            let Network { random, loss, trace, epoch, .. } = &mut *self.network.lock();
            (self.from, self.to, epoch.elapsed()).hash(trace);
            let longest = if random.f64() < *loss / 4.0 { 6_000 } else { 4 };
            (Duration::from_millis(random.u64(1..longest)), random.f64() < *loss)
        };
        sleep(delay).await;
        !is_lost && !self.is_cut()
    }

    fn is_cut(&self) -> bool {
        self.network.lock().cuts.contains(&(self.from, self.to))
    }

    /// Makes `call` on `host`. Once sent, it is made whatever becomes of the caller.
    pub async fn carry<T: Send + 'static>(
        &self,
        host: &Arc<dyn Host>,
        call: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Lost> {
        if self.is_cut() {
            sleep(Duration::from_millis(20)).await;
            return Err(Lost::Refused);
        }
        let (link, (reply, answer)) = (self.clone(), oneshot::channel());
        let visit = async move {
            if link.travel().await {
                let result = call.await;
                if link.travel().await {
                    let _ = reply.send(result);
                }
            }
        };
        host.run(tabella_host::Priority::Foreground, visit.boxed());
        let patience = if matches!(self.to, Place::Node(_)) { 10 * PATIENCE } else { PATIENCE };
        timeout(patience, answer).await.ok().and_then(Result::ok).ok_or(Lost::Unanswered)
    }

    pub fn fingerprint(network: &Mutex<Network>) -> u64 {
        network.lock().trace.finish()
    }
}
