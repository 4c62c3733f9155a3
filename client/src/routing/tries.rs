//! The tries of one call, within one deadline. This is where I3 is kept.

use std::sync::Arc;
use std::time::Duration;

use tabella_proto::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{Route, TableRoute};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// A call that takes this long makes the caller ask whether its server is still there.
const PRESENCE_PERIOD: Duration = Duration::from_millis(250);

/// What a second try of a call would do if the first had been applied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Nothing, since the call changes nothing.
    None,
    /// Nothing, since the server can tell that it is a repeat.
    Once,
    /// It would be applied again. Even a plain write could then undo one that came in between.
    Repeats,
}

/// A loop of [`Tries::route`] and [`Tries::attempt`] makes one call.
pub struct Tries<'a> {
    table: &'a TableRoute,
    effect: Effect,
    deadline: Instant,
    pause: Duration,
    try_began: Instant,
    /// An earlier try may have been applied, so a final failure proves nothing.
    doubt: Option<Error>,
}

impl<'a> Tries<'a> {
    /// Starts the clock.
    pub fn new(table: &'a TableRoute, effect: Effect) -> Self {
        let now = Instant::now();
        Self {
            table,
            effect,
            deadline: now + table.timeout,
            try_began: now,
            pause: FIRST_PAUSE,
            doubt: None,
        }
    }

    /// The tablet that holds `key`, or the keys just below it, once that has a server.
    pub async fn route(&mut self, key: &[u8], below: bool) -> Result<Arc<Route>> {
        loop {
            match self.route_now(key, below).await {
                Ok(route) => return Ok(route),
                Err(error) => self.recover(error).await?,
            }
        }
    }

    /// The result of `call` to `route`, or `None` if the caller should try again.
    pub async fn attempt<T>(
        &mut self,
        route: &Arc<Route>,
        call: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        match self.watch(route, Some(self.deadline), call).await {
            Ok(result) => Ok(Some(result)),
            Err(error) => self.recover(error).await.map(|()| None),
        }
    }

    pub(super) async fn route_now(&self, key: &[u8], below: bool) -> Result<Arc<Route>> {
        let TableRoute { router, name, .. } = self.table;
        if let Some(route) = router.cached(name, key, below) {
            return Ok(route);
        }
        let located = timeout_at(self.deadline, Box::pin(router.locate(name, key, below))).await;
        located
            .map_err(|_| ErrorKind::Unavailable.because("A tablet could not be located in time"))?
    }

    pub(super) fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Runs `call` until it ends, its server's session does, or `deadline` passes.
    pub(super) async fn watch<T>(
        &self,
        route: &Arc<Route>,
        deadline: Option<Instant>,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let server = &route.location.server;
        let given_up = async {
            sleep(PRESENCE_PERIOD.min(self.table.timeout)).await;
            Box::pin(async {
                tokio::select! {
                    biased;
                    () = self.departure(route) => "left the cluster",
                    Some(()) = futures::future::OptionFuture::from(deadline.map(sleep_until)) => "did not answer in time",
                }
            })
            .await
        };
        let outcome = tokio::select! {
            biased;
            outcome = call => outcome,
            why = given_up => Err(ErrorKind::UnknownOutcome.because(format!("{} {why}", server.address))),
        };
        outcome.inspect_err(|error| self.doubt_route(route, error))
    }

    pub(super) fn doubt_route(&self, route: &Arc<Route>, error: &Error) {
        if error.is_passing() || error.kind() == ErrorKind::UnknownOutcome {
            self.table.router.forget(&self.table.name, route);
        }
    }

    async fn departure(&self, route: &Route) {
        while self.table.router.directory().has_departed(&route.location.server).await != Ok(true) {
            sleep(PRESENCE_PERIOD).await;
        }
    }

    /// Waits for the next try after `error`, or returns the error that the call ends with.
    pub async fn recover(&mut self, error: Error) -> Result<()> {
        let error = match (error.kind(), self.effect) {
            (ErrorKind::UnknownOutcome, Effect::None) => {
                ErrorKind::Unavailable.because(error.message)
            }
            (ErrorKind::UnknownOutcome, Effect::Once) => {
                ErrorKind::Unavailable.because(&self.doubt.insert(error).message)
            }
            _ => error,
        };
        if error.is_passing() && self.wait().await {
            return Ok(());
        }
        Err(self.doubt.take().unwrap_or(error))
    }

    /// Pauses, unless the next try would have so little time that it could only end in doubt.
    pub(super) async fn wait(&mut self) -> bool {
        let mut needed = self.table.timeout / 10;
        if self.effect == Effect::Repeats {
            // An overloaded server is slow to refuse, and will be so again.
            needed += self.try_began.elapsed();
        }
        if Instant::now() + self.pause + needed >= self.deadline {
            return false;
        }
        sleep(self.pause).await;
        self.try_began = Instant::now();
        self.pause = (2 * self.pause).min(LONGEST_PAUSE);
        true
    }
}
