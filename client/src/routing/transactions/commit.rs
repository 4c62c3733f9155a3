//! Commits writes to any rows, on condition that what was read still holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tabella_proto::transactions::{Part, Step, StepRequest, Version};
use tabella_proto::{ErrorKind, KeyRange, Result};

use super::locks::{ROLLED_BACK, as_passing};
use super::snapshot::Verdict;
use crate::routing::{Effect, Route, TableRoute, Tries};

/// The writes that go to one server.
#[derive(Default)]
pub(super) struct Share {
    routes: Vec<Arc<Route>>,
    parts: Vec<Part>,
}

impl Share {
    pub(super) async fn send(
        self,
        tries: &Tries<'_>,
        step: Step,
        commit: i64,
        time: i64,
    ) -> Result<()> {
        let (request, route) =
            (StepRequest { step: step.into(), commit, time, parts: self.parts }, &self.routes[0]);
        let outcome =
            tries.watch(route, Some(tries.deadline()), route.service.step(&request)).await;
        outcome.inspect_err(|error| {
            self.routes.iter().for_each(|route| tries.doubt_route(route, error))
        })
    }
}

pub(super) async fn share_out(tries: &mut Tries<'_>, mut writes: &[Version]) -> Result<Vec<Share>> {
    let mut shares: BTreeMap<u64, Share> = BTreeMap::new();
    while let Some(first) = writes.first() {
        let route = tries.route(&first.key, false).await?;
        let (part, rest) = writes
            .split_at(writes.partition_point(|it| route.location.range.ends_after(&it.key)).max(1));
        let share = shares.entry(route.location.server.incarnation).or_default();
        share.parts.push(Part { tablet: route.location.tablet, writes: part.to_vec() });
        share.routes.push(route);
        writes = rest;
    }
    Ok(shares.into_values().collect())
}

/// One try at a commit.
struct Attempt<'a> {
    table: &'a TableRoute,
    /// The time at which it began.
    id: i64,
    reads: &'a [KeyRange],
    since: i64,
    writes: &'a [Version],
}

impl TableRoute {
    /// Commits `writes`, whose keys differ, and returns their time. Returns `None`, and writes
    /// nothing, if anything in `reads` has changed after `since`. Only `UnknownOutcome` leaves doubt.
    pub async fn commit(
        &self,
        reads: Vec<KeyRange>,
        since: i64,
        mut writes: Vec<Version>,
    ) -> Result<Option<i64>> {
        writes.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        let (reads, mut tries) = (KeyRange::union(reads), Tries::new(self, Effect::Repeats));
        loop {
            let mut shares = match share_out(&mut tries, &writes).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    Box::pin(self.create_versioned()).await?;
                    continue;
                }
                shares => shares?,
            };
            let attempt = Attempt {
                table: self,
                id: self.now().await?,
                reads: &reads,
                since,
                writes: &writes,
            };
            let outcome = match shares.pop() {
                Some(only) if shares.is_empty() => attempt.in_one_phase(&tries, only).await,
                _ => Box::pin(attempt.in_two_phases()).await,
            };
            match outcome {
                Ok(Ok(time)) => return Ok(Some(time)),
                Ok(Err(Verdict::Changed)) => return Ok(None),
                // It holds no lock now, so it can wait. Two that met each other wait unequally long.
                Ok(Err(_)) => {
                    if !self.is_unchanged(reads.clone(), since, self.now().await?).await? {
                        return Ok(None);
                    }
                    tokio::time::sleep(Duration::from_millis(attempt.id.unsigned_abs() % 7)).await;
                    tries
                        .recover(
                            ErrorKind::Unavailable.because("Other commits kept getting in the way"),
                        )
                        .await?;
                }
                Err(error) => tries.recover(error).await?,
            }
        }
    }
}

impl Attempt<'_> {
    /// The commit's time, if the reads still hold then. The writes must be locked.
    async fn validate(&self) -> Result<Result<i64, Verdict>> {
        let time = self.table.now().await?;
        Ok(
            match self.table.validate(self.reads.to_vec(), self.since, time, Some(self.id)).await? {
                Verdict::Unchanged => Ok(time),
                verdict => Err(verdict),
            },
        )
    }

    /// With all rows on one server, the locks stay in its memory and its log decides.
    async fn in_one_phase(&self, tries: &Tries<'_>, share: Share) -> Result<Result<i64, Verdict>> {
        let server = Share { routes: share.routes.clone(), parts: Vec::new() };
        let validated = async {
            share.send(tries, Step::Mark, self.id, 0).await.map_err(as_passing)?;
            self.validate().await
        };
        let outcome = validated.await;
        match outcome {
            Ok(Ok(time)) => server.send(tries, Step::Apply, self.id, time).await?,
            // If this fails, the marks lapse.
            _ => drop(server.send(tries, Step::Apply, self.id, ROLLED_BACK).await),
        }
        outcome
    }

    /// Otherwise the locks are stored, and one row decides, as in Percolator.
    async fn in_two_phases(&self) -> Result<Result<i64, Verdict>> {
        let Self { table, id, .. } = *self;
        let validated = async {
            table.step_everywhere(Step::Prewrite, id, 0, self.writes).await?;
            self.validate().await
        };
        let outcome = validated.await;
        let decided = match outcome {
            Ok(Ok(time)) => table.decide(id, time).await?,
            _ => ROLLED_BACK,
        };
        // Whoever meets a lock that is left over finishes it.
        let keys = Vec::from_iter(
            self.writes.iter().map(|it| Version { key: it.key.clone(), ..Version::default() }),
        );
        if table.step_everywhere(Step::Finish, id, decided, &keys).await.is_ok()
            && decided != ROLLED_BACK
        {
            let _ = table.forget_decision(id).await;
        }
        let verdict = if decided == ROLLED_BACK { Err(Verdict::Locked) } else { Ok(decided) };
        outcome.map(|validated| validated.and(verdict))
    }
}
