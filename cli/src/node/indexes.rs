//! The one task of a cluster that builds and deletes composite indexes. It runs beside the master.

use std::time::Duration;

use tabella_client::routing::{Router, TableRoute};
use tabella_datastore::server::reconcile;
use tabella_lockservice::catalog::{Catalog, View};
use tabella_proto::names;
use tokio::time::sleep;

const TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Waits until `incarnation` leads, then follows the catalog's indexes until this is dropped.
pub(super) async fn keep_indexes(
    catalog: &Catalog,
    router: &std::sync::Arc<Router>,
    incarnation: u64,
) {
    catalog
        .wait_for(|view| {
            view.master().filter(|master| master.server.incarnation == incarnation).map(drop)
        })
        .await;
    let version = |view: &View| view.index_record().map(|record| record.version);
    loop {
        let (seen, tables, databases) = {
            let view = catalog.view();
            (
                version(&view),
                view.schema_revision,
                Vec::from_iter(
                    view.tables.keys().filter(|name| names::split_database(name).is_ok()).cloned(),
                ),
            )
        };
        let mut has_failed = false;
        for name in databases.into_iter().filter(|_| seen.is_some()) {
            if let Err(error) =
                reconcile(&TableRoute { router: router.clone(), name, timeout: TIMEOUT }).await
            {
                tracing::warn!(%error, "will try again to update the indexes");
                has_failed = true;
            }
        }
        // A new database may have been given the set as a lagging node saw it.
        let news = catalog.wait_for(|view| {
            (has_failed || version(view) != seen || view.schema_revision != tables).then_some(())
        });
        news.await;
        sleep(if has_failed { RETRY_PAUSE } else { Duration::ZERO }).await;
    }
}
