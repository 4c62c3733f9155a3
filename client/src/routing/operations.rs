//! The calls on one table, each sent to the tablets that it concerns.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tabella_proto::data::{Row, RowMutation};
use tabella_proto::directory::Server;
use tabella_proto::tablets::{
    CheckRequest, ModifyRequest, MutateRequest, RangeRequest, RowFailure,
};
use tabella_proto::{Error, ErrorKind, KeyRange, Result};

use super::{Effect, Route, Router, Tries};

const PARALLEL_TABLETS: usize = 32;

/// A table, and how long a call to it may take.
#[derive(Clone)]
pub struct TableRoute {
    /// Finds its tablets.
    pub router: Arc<Router>,
    /// Its full resource name.
    pub name: String,
    /// The time for one write, one page of a scan, or one tablet of a range.
    pub timeout: Duration,
}

/// A row of a batch that has not been written yet.
struct Pending {
    index: u32,
    row: RowMutation,
    /// Why not, so far. An unknown outcome sticks until a try succeeds.
    error: Option<Error>,
}

impl Pending {
    /// Notes a failed try, and returns whether there may be another.
    fn fail(&mut self, error: Error) -> bool {
        let is_unknown = |error: &Error| error.kind() == ErrorKind::UnknownOutcome;
        let may_repeat =
            error.is_passing() || (is_unknown(&error) && self.row.idempotency.is_some());
        self.error = self.error.take().filter(is_unknown).or(Some(error));
        may_repeat
    }

    fn into_failure(self) -> Option<RowFailure> {
        Some(RowFailure { index: self.index, error: self.error? })
    }
}

impl TableRoute {
    /// Writes one row.
    pub async fn mutate_row(&self, row: RowMutation) -> Result<()> {
        let effect = if row.idempotency.is_some() { Effect::Once } else { Effect::Repeats };
        let mut tries = Tries::new(self, effect);
        let mut request = MutateRequest { rows: vec![row], ..MutateRequest::default() };
        loop {
            let route = tries.route(&request.rows[0].row_key, false).await?;
            request.tablet = route.location.tablet;
            let call = async {
                let failure = route.service.mutate(&request).await?.failures.pop();
                failure.map_or(Ok(()), |failure| Err(failure.error))
            };
            if let Some(()) = tries.attempt(&route, call).await? {
                return Ok(());
            }
        }
    }

    /// Writes rows, those with one key in order, and returns the ones that failed, by index.
    pub async fn mutate_rows(&self, rows: Vec<RowMutation>) -> Vec<RowFailure> {
        let mut tries = Tries::new(self, Effect::Repeats);
        let mut pending: Vec<_> =
            (0..).zip(rows).map(|(index, row)| Pending { index, row, error: None }).collect();
        let mut failures = Vec::new();
        while !pending.is_empty() {
            pending
                .sort_unstable_by(|a, b| (&a.row.row_key, a.index).cmp(&(&b.row.row_key, b.index)));
            let (shares, unrouted) = share_out(&tries, pending).await;
            let calls =
                Vec::from_iter(shares.into_iter().map(|(route, rows)| send(&tries, route, rows)));
            let failed = stream::iter(calls).buffer_unordered(PARALLEL_TABLETS).concat().await;
            pending = Vec::new();
            for (mut row, error) in failed.into_iter().chain(unrouted) {
                if row.fail(error) {
                    pending.push(row)
                } else {
                    failures.extend(row.into_failure())
                }
            }
            if !pending.is_empty() && !tries.wait().await {
                failures.extend(pending.drain(..).filter_map(Pending::into_failure));
            }
        }
        failures.sort_by_key(|failure| failure.index);
        failures
    }

    /// Tests a row and writes it in one step.
    pub async fn check_and_mutate(&self, mut request: CheckRequest) -> Result<bool> {
        let mut tries = Tries::new(self, Effect::Repeats);
        loop {
            let route = tries.route(&request.row_key, false).await?;
            request.tablet = route.location.tablet;
            if let Some(matched) =
                tries.attempt(&route, route.service.check_and_mutate(&request)).await?
            {
                return Ok(matched);
            }
        }
    }

    /// Appends to and increments cells in one step.
    pub async fn read_modify_write(&self, request: ModifyRequest) -> Result<Row> {
        self.modify_with(request, Effect::Repeats).await
    }

    pub(super) async fn modify_with(
        &self,
        mut request: ModifyRequest,
        effect: Effect,
    ) -> Result<Row> {
        let mut tries = Tries::new(self, effect);
        loop {
            let route = tries.route(&request.row_key, false).await?;
            request.tablet = route.location.tablet;
            if let Some(row) =
                tries.attempt(&route, route.service.read_modify_write(&request)).await?
            {
                return Ok(row);
            }
        }
    }

    /// Deletes the rows in `range`, one tablet after another.
    pub async fn drop_range(&self, range: KeyRange) -> Result<()> {
        let (first_key, mut has_begun) = (range.start.clone(), false);
        let dropped = self.walk(range, Effect::Repeats, true, |route, request| {
            has_begun |= request.range.start != first_key;
            async move { route.service.drop_range(&request).await }
        });
        match dropped.await {
            Err(error) if has_begun && error.kind() != ErrorKind::NotFound => {
                Err(ErrorKind::UnknownOutcome.because(format!("Some rows may be left: {error}")))
            }
            outcome => outcome.map(drop),
        }
    }

    /// Rewrites every tablet, applying its GC rules.
    pub async fn compact(&self) -> Result<()> {
        let compacted =
            self.walk(KeyRange::default(), Effect::None, false, |route, request| async move {
                route.service.compact(&request).await
            });
        compacted.await.map(drop)
    }

    /// What is wrong with the table's chunks.
    pub async fn verify(&self) -> Result<Vec<String>> {
        let faults =
            self.walk(KeyRange::default(), Effect::None, false, |route, request| async move {
                Ok(route.service.verify(&request).await?.messages)
            });
        Ok(faults.await?.concat())
    }

    /// The part of `range` in each tablet, with its server and about how many bytes it has.
    pub async fn measure(&self, range: KeyRange) -> Result<Vec<(KeyRange, Server, u64)>> {
        self.walk(range, Effect::None, true, |route, request| async move {
            let bytes = route.service.measure(&request).await?;
            Ok((request.range, route.location.server.clone(), bytes))
        })
        .await
    }

    /// Calls each tablet in `rest`, which is not empty, with its part of it.
    async fn walk<T, F: Future<Output = Result<T>>>(
        &self,
        mut rest: KeyRange,
        effect: Effect,
        is_quick: bool,
        mut call: impl FnMut(Arc<Route>, RangeRequest) -> F,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        let mut tries = Tries::new(self, effect);
        loop {
            let route = tries.route(&rest.start, false).await?;
            let Some(range) = rest.intersection(&route.location.range) else { return Ok(results) };
            let request = RangeRequest { tablet: route.location.tablet, range: range.clone() };
            let deadline = is_quick.then(|| tries.deadline());
            match tries.watch(&route, deadline, call(route.clone(), request)).await {
                Ok(result) => results.push(result),
                Err(error) => {
                    tries.recover(error).await?;
                    continue;
                }
            }
            if range.end == rest.end {
                return Ok(results);
            }
            (rest.start, tries) = (range.end, Tries::new(self, effect));
        }
    }
}

type Failed = Vec<(Pending, Error)>;

/// Cuts sorted rows into a share for each tablet. The rows from one that has no route on are left.
async fn share_out(
    tries: &Tries<'_>,
    rows: Vec<Pending>,
) -> (Vec<(Arc<Route>, Vec<Pending>)>, Failed) {
    let (mut rows, mut shares) = (rows.into_iter(), Vec::new());
    while let Some(first) = rows.as_slice().first() {
        match tries.route_now(&first.row.row_key, false).await {
            Ok(route) => {
                let range = &route.location.range;
                let count = rows.as_slice().partition_point(|it| range.ends_after(&it.row.row_key));
                shares.push((route, rows.by_ref().take(count.max(1)).collect()));
            }
            Err(error) => return (shares, rows.map(|row| (row, error.clone())).collect()),
        }
    }
    (shares, Vec::new())
}

async fn send(tries: &Tries<'_>, route: Arc<Route>, mut share: Vec<Pending>) -> Failed {
    let rows = share.iter_mut().map(|pending| std::mem::take(&mut pending.row)).collect();
    let request = MutateRequest { tablet: route.location.tablet, rows };
    let outcome = tries.watch(&route, Some(tries.deadline()), route.service.mutate(&request)).await;
    let share =
        share.into_iter().zip(request.rows).map(|(pending, row)| Pending { row, ..pending });
    let mut failures = match outcome {
        Ok(reply) => reply.failures.into_iter().peekable(),
        Err(error) => return share.map(|row| (row, error.clone())).collect(),
    };
    let failed = |(index, row)| {
        let error = failures.next_if(|failure| failure.index == index)?.error;
        tries.doubt_route(&route, &error);
        Some((row, error))
    };
    (0..).zip(share).filter_map(failed).collect()
}
