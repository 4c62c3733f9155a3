//! The stored locks of commits that span servers, and the one row that decides each commit.

use std::time::Duration;

use bytes::Bytes;
use tabella_proto::data::read_modify_write_rule::Rule;
use tabella_proto::data::{ReadModifyWriteRule, RowMutation};
use tabella_proto::tablets::ModifyRequest;
use tabella_proto::transactions::{FAMILY, LOCK_MICROS, Step, Version, VersionPage};
use tabella_proto::{ErrorKind, Result};

use crate::Mutation;
use crate::routing::{Effect, TableRoute, Tries};

/// The decision that undoes a commit.
pub(super) const ROLLED_BACK: i64 = 0;

fn decision_row(commit: i64) -> Bytes {
    [&b"t"[..], &commit.to_be_bytes()].concat().into()
}

impl TableRoute {
    /// Proposes a commit's time, or to roll it back, and returns what has been decided.
    /// Proposals are appended to one cell and the first one wins, so repeating one does no harm.
    pub(super) async fn decide(&self, commit: i64, proposal: i64) -> Result<i64> {
        let rule = Some(Rule::AppendValue(proposal.to_be_bytes().to_vec().into()));
        let rules = vec![ReadModifyWriteRule {
            family_name: FAMILY.into(),
            column_qualifier: "decision".into(),
            rule,
        }];
        let request =
            ModifyRequest { row_key: decision_row(commit), rules, ..ModifyRequest::default() };
        let proposals = self.modify_with(request, Effect::Once).await?;
        let first = proposals
            .families
            .first()
            .and_then(|it| it.columns.first()?.cells.first()?.value.first_chunk().copied());
        first
            .map(i64::from_be_bytes)
            .ok_or_else(|| ErrorKind::DataLoss.because("a commit's decision is damaged"))
    }

    /// Only for a commit that has no lock left. A rollback stays for good, since a late message
    /// could otherwise still commit.
    pub(super) async fn forget_decision(&self, commit: i64) -> Result<()> {
        let removal: RowMutation = Mutation::new(decision_row(commit)).delete_row().0;
        self.mutate_row(removal).await
    }

    /// Finishes or undoes the commits whose locks are overdue. Returns whether there were any.
    pub(super) async fn clear_dead_locks(
        &self,
        page: &VersionPage,
        waited: Duration,
    ) -> Result<bool> {
        let is_dead =
            |lock: &&Version| (page.now - lock.time).max(waited.as_micros() as i64) > LOCK_MICROS;
        let Some(commit) = page.locks.iter().find(is_dead).map(|lock| lock.time) else {
            return Ok(false);
        };
        let locks = Vec::from_iter(page.locks.iter().filter(|lock| lock.time == commit).cloned());
        let decided = self.decide(commit, ROLLED_BACK).await.map_err(as_passing)?;
        self.step_everywhere(Step::Finish, commit, decided, &locks).await.map(|()| true)
    }

    /// Takes a step that may be repeated, on whichever servers have the rows.
    pub(super) async fn step_everywhere(
        &self,
        step: Step,
        commit: i64,
        time: i64,
        writes: &[Version],
    ) -> Result<()> {
        let mut tries = Tries::new(self, Effect::None);
        loop {
            let shares = super::commit::share_out(&mut tries, writes).await?;
            let calls = shares.into_iter().map(|share| share.send(&tries, step, commit, time));
            match futures::future::join_all(calls).await.into_iter().collect() {
                Err(error) => tries.recover(error).await?,
                done => return done,
            }
        }
    }
}

/// For a call whose doubt is not about anything of the caller's.
pub(super) fn as_passing(error: tabella_proto::Error) -> tabella_proto::Error {
    match error.kind() {
        ErrorKind::UnknownOutcome => ErrorKind::Unavailable.because(error),
        _ => error,
    }
}
