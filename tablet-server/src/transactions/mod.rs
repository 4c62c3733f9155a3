//! A server's part in snapshots and multi-row commits. `tabella-client` puts the steps together.
//!
//! One rule makes a snapshot repeatable: a commit locks its rows before it takes its time. A reader
//! whose time is later therefore meets either the lock or the version.

mod claims;
mod marks;
mod oracle;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use prost::Message;
use tabella_proto::transactions::{Part, Step, StepRequest, Version, VersionPage, VersionRequest};
use tabella_proto::{Error, ErrorKind, Result};
use tabella_tablet::{Batch, is_forgotten, read_versions};

use crate::incarnation::Incarnation;
use crate::tablet::{Tablet, stage_together};
pub(crate) use marks::Marks;
pub(crate) use oracle::Oracle;

impl Incarnation {
    pub(crate) async fn read_versions(
        &self,
        tablet: &Tablet,
        request: &VersionRequest,
    ) -> Result<VersionPage> {
        let now = self.around.host.wall_micros();
        if is_forgotten(request.at, now) {
            return Err(
                ErrorKind::FailedPrecondition.because("The snapshot is more than an hour old")
            );
        }
        // Marks come first, since a commit's versions are visible before its marks go.
        for (time, mark) in self.marks.in_the_way(tablet.id, request) {
            if request.committer.is_some() {
                return Ok(VersionPage {
                    locks: vec![Version { time, ..Version::default() }],
                    now,
                    ..Default::default()
                });
            }
            self.marks.outwait(time, &mark).await?;
        }
        let page = self
            .read_with(tablet, &request.ranges, async |layers, visible| {
                read_versions(layers, visible, request).await
            })
            .await?;
        tablet.rows_served.fetch_add(page.rows.len().max(1) as u64, Relaxed);
        if page.resume_after.is_some() {
            tokio::task::yield_now().await;
        }
        Ok(VersionPage { now, ..page })
    }

    pub(crate) async fn step(self: Arc<Self>, request: &StepRequest) -> Result<()> {
        let (commit, time) = (request.commit, request.time);
        let mut parts = Vec::new();
        for Part { tablet, writes } in &request.parts {
            let tablet = self.tablet(*tablet)?;
            let is_valid = self.schema(&tablet)?.versioned
                && writes.iter().all(|it| !it.key.is_empty() && tablet.range.contains(&it.key));
            is_valid
                .then_some(())
                .ok_or_else(|| Error::invalid("A write is outside its versioned tablet"))?;
            self.admit(&tablet, writes.iter().map(Message::encoded_len).sum()).await?;
            parts.push((tablet, writes));
        }
        let mut batches = Vec::new();
        match Step::try_from(request.step)
            .map_err(|error| ErrorKind::Unimplemented.because(error))?
        {
            Step::Mark => {
                return self.marks.add(
                    commit,
                    parts.into_iter().map(|(tablet, writes)| (tablet, writes.clone())).collect(),
                );
            }
            // The marks must go even if the caller does.
            Step::Apply => {
                return self
                    .around
                    .host
                    .spawn_to_completion(self.clone().apply_marked(commit, time))
                    .await;
            }
            Step::Prewrite => batches.extend(parts.iter().map(|(tablet, writes)| {
                let mut batch = Batch::default();
                writes.iter().for_each(|write| batch.put_lock(&write.key, commit, &write.value));
                (&**tablet, batch)
            })),
            Step::Finish => {
                for (tablet, writes) in &parts {
                    let mut batch = Batch::default();
                    self.read_with(tablet, &[], async |layers, visible| {
                        batch.finish_locks(layers, visible, writes, commit, time).await
                    })
                    .await?;
                    batches.push((&**tablet, batch));
                }
            }
        }
        self.write_together(batches).await
    }

    async fn apply_marked(self: Arc<Self>, commit: i64, time: i64) -> Result<()> {
        let lapsed = || ErrorKind::Unavailable.because("The commit's locks have lapsed");
        let Some(mark) = self.marks.seize(commit) else {
            return if time == 0 { Ok(()) } else { Err(lapsed()) };
        };
        let batches = mark.parts.iter().filter(|_| time != 0).map(|(tablet, writes)| {
            let mut batch =
                Batch::with_capacity(writes.iter().map(|it| it.encoded_len() + 16).sum());
            writes.iter().for_each(|write| batch.put_version(&write.key, time, &write.value));
            tablet.rows_served.fetch_add(writes.len() as u64, Relaxed);
            (&**tablet, batch)
        });
        let outcome = self.write_together(batches.collect()).await;
        // A write in doubt may turn up after a recovery, so until then no snapshot can be right.
        if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownOutcome) {
            self.marks.remove(commit);
        }
        outcome
    }

    /// Writes to several tablets in one log frame, and so to all or none.
    async fn write_together(&self, mut batches: Vec<(&Tablet, Batch)>) -> Result<()> {
        batches.retain(|(_, batch)| !batch.is_empty());
        batches.sort_by_key(|(tablet, _)| tablet.id);
        if batches.is_empty() {
            return Ok(());
        } else if batches.windows(2).any(|pair| pair[0].0.id == pair[1].0.id) {
            return Err(Error::invalid("A step names a tablet twice"));
        }
        let mut passes = Vec::new();
        for (tablet, _) in &batches {
            passes.push(tablet.begin_write().await?);
        }
        self.check_session()?;
        let position = {
            let mut stagings = Vec::from_iter(batches.iter().map(|(tablet, _)| tablet.staging()));
            let writes = batches
                .into_iter()
                .zip(&mut stagings)
                .map(|((tablet, batch), staging)| (tablet, &mut **staging, batch.finish()));
            let position = stage_together(&mut Vec::from_iter(writes), &self.log)?;
            stagings.iter().for_each(|staging| self.note_growth(staging.memtable().memory()));
            position
        };
        drop(passes);
        self.log.wait(position).await
    }
}
