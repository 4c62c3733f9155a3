//! The requests that a tablet server answers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use prost::Message;
use tabella_lockservice::catalog::Versioned;
use tabella_proto::data::Row;
use tabella_proto::schema::Table;
use tabella_proto::tablets::{
    CheckRequest, Faults, ModifyRequest, MutateReply, MutateRequest, Page, RangeRequest,
    ReadRequest, TabletService,
};
use tabella_proto::transactions::{Grant, OracleRequest, StepRequest, VersionPage, VersionRequest};
use tabella_proto::{Id, Result};
use tabella_tablet::read_page;
use tokio::sync::oneshot;

use crate::TabletServer;
use crate::incarnation::Incarnation;
use crate::tablet::{Tablet, not_serving};
use crate::writes::Writer;

/// What a request is about.
struct Target {
    server: Arc<Incarnation>,
    tablet: Arc<Tablet>,
    schema: Arc<Versioned<Table>>,
}

impl Target {
    fn writer(&self) -> Writer<'_> {
        Writer { server: &self.server, tablet: &self.tablet, schema: &self.schema }
    }
}

impl TabletServer {
    fn target(&self, id: Id) -> Result<Target> {
        let server = self.current().ok_or_else(|| not_serving(id))?;
        let tablet = server.tablet(id)?;
        Ok(Target { schema: server.schema(&tablet)?, server, tablet })
    }
}

#[async_trait]
impl TabletService for TabletServer {
    async fn read(&self, request: &ReadRequest) -> Result<Page> {
        let target = self.target(request.tablet)?;
        let Target { server, tablet, schema } = &target;
        let seed = server.around.host.random();
        let page = server
            .read_with(tablet, &request.ranges, async |layers, visible| {
                read_page(layers, visible, schema, request, seed).await
            })
            .await?;
        tablet.rows_served.fetch_add(page.stats.rows_seen_count.max(1) as u64, Relaxed);
        if page.resume_after.is_some() {
            // A scan that finds all it needs in memory would otherwise never let go of its thread.
            tokio::task::yield_now().await;
        }
        Ok(page)
    }

    async fn mutate(&self, request: &MutateRequest) -> Result<MutateReply> {
        Ok(self.target(request.tablet)?.writer().mutate(&request.rows).await)
    }

    async fn check_and_mutate(&self, request: &CheckRequest) -> Result<bool> {
        let target = self.target(request.tablet)?;
        let (writer, seed) = (target.writer(), target.server.around.host.random());
        let staged = writer.stage_drafted(&request.row_key, request.encoded_len(), |draft| {
            draft.check_and_mutate(request, seed)
        });
        writer.finish(staged.await).await
    }

    async fn read_modify_write(&self, request: &ModifyRequest) -> Result<Row> {
        let target = self.target(request.tablet)?;
        let writer = target.writer();
        let staged = writer.stage_drafted(&request.row_key, request.encoded_len(), |draft| {
            draft.read_modify_write(&request.rules)
        });
        writer.finish(staged.await).await
    }

    async fn drop_range(&self, request: &RangeRequest) -> Result<()> {
        let target = self.target(request.tablet)?;
        let writer = target.writer();
        writer.finish(writer.stage_drop(&request.range).await?).await
    }

    async fn measure(&self, request: &RangeRequest) -> Result<u64> {
        let target = self.target(request.tablet)?;
        let tablet = &target.tablet;
        let Some(range) = request.range.intersection(&tablet.range) else { return Ok(0) };
        if range == tablet.range {
            let record = tablet.record.lock().await;
            let unflushed: u64 = tablet.layers().memtables.iter().map(|it| it.bytes()).sum();
            return Ok(record.bytes() + unflushed);
        }
        target.server.read_with(tablet, &[], async |layers, _| layers.bytes_in(&range).await).await
    }

    async fn verify(&self, request: &RangeRequest) -> Result<Faults> {
        let target = self.target(request.tablet)?;
        let messages = target.server.verify(&target.tablet).await?;
        // Without a session, chunks may have been collected meanwhile.
        target.server.check_session().map(|()| Faults { messages })
    }

    async fn read_versions(&self, request: &VersionRequest) -> Result<VersionPage> {
        let Target { server, tablet, .. } = self.target(request.tablet)?;
        server.read_versions(&tablet, request).await
    }

    async fn step(&self, request: &StepRequest) -> Result<()> {
        self.current().ok_or_else(|| not_serving(Id::default()))?.step(request).await
    }

    async fn consult(&self, request: &OracleRequest) -> Result<Grant> {
        let Target { server, tablet, .. } = self.target(request.tablet)?;
        server.consult(&tablet, request).await
    }

    async fn compact(&self, request: &RangeRequest) -> Result<()> {
        let target = self.target(request.tablet)?;
        let host = target.server.around.host.clone();
        let (reply, outcome) = oneshot::channel();
        // A job must not be dropped between changing the catalog and changing the tablet.
        let job = host.spawn_background(async move {
            let outcome = target.server.compact_fully(&target.tablet).await;
            let _ = reply.send(outcome.map_err(|error| target.server.explain(error)));
        });
        job.forget();
        outcome.await.unwrap_or_else(|_| Err(not_serving(request.tablet)))
    }
}
