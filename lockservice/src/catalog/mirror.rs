//! A node's copy of the catalog, which a watch keeps up to date.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tabella_host::{Host, Task};
use tabella_proto::{Error, Result};
use tokio::sync::watch;
use tokio::time::sleep;

use super::View;
use super::edit::ROOT;
use crate::{Event, LockService, Revision, Update};

const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Follows the catalog. It may lag, but it never goes back and never shows half of an edit.
pub struct Catalog {
    service: Arc<dyn LockService>,
    view: watch::Receiver<View>,
    failure: watch::Receiver<Option<Error>>,
    _follower: Task<()>,
}

impl Catalog {
    /// Reads the catalog, and follows it until this is dropped.
    pub async fn follow(service: Arc<dyn LockService>, host: &Arc<dyn Host>) -> Result<Arc<Self>> {
        let (views, view) = watch::channel(load(&*service).await?);
        let (failures, failure) = watch::channel(None);
        let followed = service.clone();
        let _follower = host.spawn(async move {
            failures.send_replace(Some(follow(&*followed, &views).await));
            // Readers keep waiting on the last view, and the node stops when it sees the failure.
            std::future::pending().await
        });
        Ok(Arc::new(Self { service, view, failure, _follower }))
    }

    /// The service that holds the catalog.
    pub fn service(&self) -> &Arc<dyn LockService> {
        &self.service
    }

    /// The latest view. Updates wait while it is held, so hold it briefly, and only once.
    pub fn view(&self) -> watch::Ref<'_, View> {
        self.view.borrow()
    }

    /// Waits until `find` finds something in the view, and returns it.
    pub async fn wait_for<T>(&self, mut find: impl FnMut(&View) -> Option<T>) -> T {
        let mut view = self.view.clone();
        loop {
            if let Some(found) = find(&view.borrow_and_update()) {
                return found;
            }
            if view.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// Waits until the view includes `revision`, which must have changed a catalog file.
    pub async fn reach(&self, revision: Revision) {
        self.wait_for(|view| (view.revision >= revision).then_some(())).await;
    }

    /// Waits until the catalog holds a file that this release cannot read. The view then stays
    /// as it was, and the node must stop.
    pub async fn failure(&self) -> Error {
        let mut failure = self.failure.clone();
        let found = failure.wait_for(Option::is_some).await.ok().and_then(|error| error.clone());
        match found {
            Some(error) => error,
            None => std::future::pending().await,
        }
    }
}

async fn load(service: &dyn LockService) -> Result<View> {
    let listing = service.list(ROOT).await?;
    let mut view = View::default();
    view.revision = listing.revision;
    // A table may have been deleted at any revision that a listing passes over.
    view.schema_revision = listing.revision;
    listing.files.into_iter().try_for_each(|file| view.apply(&Event::Written(file)))?;
    Ok(view)
}

async fn follow(service: &dyn LockService, views: &watch::Sender<View>) -> Error {
    loop {
        let after = views.borrow().revision;
        let mut updates = service.watch(ROOT, after);
        let interruption = loop {
            match updates.next().await {
                Some(Ok(update)) => {
                    if let Err(error) = apply(views, &update) {
                        return error;
                    }
                }
                other => break other.and_then(|result| result.err()),
            }
        };
        if interruption == Some(crate::Error::Compacted) {
            match load(service).await {
                Ok(view) => {
                    views.send_replace(view);
                    continue;
                }
                Err(error) if error.kind() == tabella_proto::ErrorKind::Unavailable => {}
                Err(error) => return error,
            }
        }
        sleep(RETRY_PAUSE).await;
    }
}

fn apply(views: &watch::Sender<View>, update: &Update) -> Result<()> {
    // A view with half an edit in it could make live chunks look unused, so formats come first.
    let mut trial = View::default();
    update.events.iter().try_for_each(|event| trial.apply(event))?;
    let mut outcome = Ok(());
    views.send_modify(|view| {
        view.revision = update.revision;
        outcome = update.events.iter().try_for_each(|event| view.apply(event));
    });
    outcome
}
