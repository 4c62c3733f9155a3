//! The lock service, the object store and other nodes, as one node reaches them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result as ObjectResult,
};
use tabella_lockservice::{
    self as locks, File, Listing, LockService, Revision, SessionId, Transaction, Update,
};
use tabella_proto::data::Row;
use tabella_proto::directory::Server;
use tabella_proto::tablets::*;
use tabella_proto::transactions::{Grant, OracleRequest, StepRequest, VersionPage, VersionRequest};
use tabella_proto::{ErrorKind, Result};

use super::cluster::Outside;
use super::network::{Link, Lost, Place};

#[derive(Clone)]
pub struct Remote {
    pub outside: Arc<Outside>,
    pub link: Link,
}

impl Remote {
    async fn ask_locks<T: Send + 'static, F: Future<Output = locks::Result<T>> + Send + 'static>(
        &self,
        call: impl FnOnce(Arc<dyn LockService>) -> F,
    ) -> locks::Result<T> {
        let answer = self.link.carry(&self.outside.host, call(self.outside.locks.clone())).await;
        answer.map_err(|_| locks::Error::Unreachable("lost".into()))?
    }

    async fn ask_store<T: Send + 'static, F: Future<Output = ObjectResult<T>> + Send + 'static>(
        &self,
        call: impl FnOnce(Arc<InMemory>) -> F,
    ) -> ObjectResult<T> {
        let answer = self.link.carry(&self.outside.host, call(self.outside.objects.clone())).await;
        answer.map_err(|_| object_store::Error::Generic {
            store: "simulated",
            source: "lost".into(),
        })?
    }

    async fn ask_node<
        R: Clone,
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    >(
        &self,
        request: &R,
        call: impl FnOnce(Arc<dyn TabletService>, R) -> F,
    ) -> Result<T> {
        let node = self.outside.listening.lock().get(&self.link.to).cloned();
        let answer = match node {
            Some((host, tablets)) => self.link.carry(&host, call(tablets, request.clone())).await,
            None => Err(Lost::Refused),
        };
        answer.map_err(|lost| match lost {
            Lost::Refused => ErrorKind::Unavailable.because("refused"),
            Lost::Unanswered => ErrorKind::UnknownOutcome.because("unanswered"),
        })?
    }
}

#[async_trait]
impl LockService for Remote {
    async fn open_session(&self, ttl: Duration) -> locks::Result<SessionId> {
        self.ask_locks(|it| async move { it.open_session(ttl).await }).await
    }

    async fn keep_alive(&self, session: SessionId) -> locks::Result<()> {
        self.ask_locks(|it| async move { it.keep_alive(session).await }).await
    }

    async fn close_session(&self, session: SessionId) -> locks::Result<()> {
        self.ask_locks(|it| async move { it.close_session(session).await }).await
    }

    async fn read(&self, path: &str) -> locks::Result<Option<File>> {
        let path = path.to_owned();
        self.ask_locks(|it| async move { it.read(&path).await }).await
    }

    async fn list(&self, prefix: &str) -> locks::Result<Listing> {
        let prefix = prefix.to_owned();
        self.ask_locks(|it| async move { it.list(&prefix).await }).await
    }

    async fn write(&self, transaction: &Transaction) -> locks::Result<Option<Revision>> {
        let transaction = transaction.clone();
        self.outside.catalog_traffic.fetch_add(transaction.changes.len(), Relaxed);
        self.ask_locks(|it| async move { it.write(&transaction).await }).await
    }

    fn watch(&self, prefix: &str, after: Revision) -> BoxStream<'static, locks::Result<Update>> {
        let remote = self.clone();
        let deliver = move |update: Update| {
            let link = remote.link.clone();
            remote.outside.catalog_traffic.fetch_add(update.events.len(), Relaxed);
            async move {
                link.travel()
                    .await
                    .then_some(update)
                    .ok_or(locks::Error::Unreachable("lost".into()))
            }
        };
        self.outside.locks.watch(prefix, after).and_then(deliver).boxed()
    }

    async fn compact_history(&self, revision: Revision) -> locks::Result<()> {
        self.ask_locks(|it| async move { it.compact_history(revision).await }).await
    }
}

#[async_trait]
impl ObjectStore for Remote {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> ObjectResult<PutResult> {
        let is_seal = path.as_ref().starts_with("logs/") && payload.content_length() == 32;
        let is_dropped = is_seal && self.outside.drops_seals.load(Relaxed);
        let path = path.clone();
        self.ask_store(|it| async move {
            let put = it.put_opts(&path, payload, options).await?;
            if is_dropped {
                it.delete(&path).await?;
            }
            Ok(put)
        })
        .await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> ObjectResult<Box<dyn MultipartUpload>> {
        self.outside.objects.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> ObjectResult<GetResult> {
        let path = path.clone();
        self.ask_store(|it| async move { it.get_opts(&path, options).await }).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, ObjectResult<Path>>,
    ) -> BoxStream<'static, ObjectResult<Path>> {
        let remote = self.clone();
        let delete = move |path: ObjectResult<Path>| {
            let (remote, outside) = (remote.clone(), remote.outside.clone());
            async move {
                remote
                    .ask_store(|it| async move {
                        let path = path?;
                        outside.check_is_garbage(path.as_ref());
                        it.delete(&path).await.map(|()| path)
                    })
                    .await
            }
        };
        paths.map(delete).buffered(100).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, ObjectResult<ObjectMeta>> {
        let (remote, prefix) = (self.clone(), prefix.cloned());
        let listing = async move {
            remote
                .ask_store(
                    |it| async move { it.list(prefix.as_ref()).try_collect::<Vec<_>>().await },
                )
                .await
        };
        listing.map_ok(|objects| stream::iter(objects).map(Ok)).try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> ObjectResult<ListResult> {
        self.outside.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> ObjectResult<()> {
        self.outside.objects.copy_opts(from, to, options).await
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.link.to)
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Transport for Remote {
    fn connect(&self, server: &Server) -> Arc<dyn TabletService> {
        let mut remote = self.clone();
        remote.link.to = Place::Node(server.address.parse().unwrap());
        Arc::new(remote)
    }
}

#[async_trait]
impl TabletService for Remote {
    async fn read(&self, request: &ReadRequest) -> Result<Page> {
        self.ask_node(request, |it, request| async move { it.read(&request).await }).await
    }

    async fn mutate(&self, request: &MutateRequest) -> Result<MutateReply> {
        self.ask_node(request, |it, request| async move { it.mutate(&request).await }).await
    }

    async fn check_and_mutate(&self, request: &CheckRequest) -> Result<bool> {
        self.ask_node(request, |it, request| async move { it.check_and_mutate(&request).await })
            .await
    }

    async fn read_modify_write(&self, request: &ModifyRequest) -> Result<Row> {
        self.ask_node(request, |it, request| async move { it.read_modify_write(&request).await })
            .await
    }

    async fn drop_range(&self, request: &RangeRequest) -> Result<()> {
        self.ask_node(request, |it, request| async move { it.drop_range(&request).await }).await
    }

    async fn measure(&self, request: &RangeRequest) -> Result<u64> {
        self.ask_node(request, |it, request| async move { it.measure(&request).await }).await
    }

    async fn verify(&self, request: &RangeRequest) -> Result<Faults> {
        self.ask_node(request, |it, request| async move { it.verify(&request).await }).await
    }

    async fn read_versions(&self, request: &VersionRequest) -> Result<VersionPage> {
        self.ask_node(request, |it, request| async move { it.read_versions(&request).await }).await
    }

    async fn step(&self, request: &StepRequest) -> Result<()> {
        self.ask_node(request, |it, request| async move { it.step(&request).await }).await
    }

    async fn consult(&self, request: &OracleRequest) -> Result<Grant> {
        self.ask_node(request, |it, request| async move { it.consult(&request).await }).await
    }

    async fn compact(&self, request: &RangeRequest) -> Result<()> {
        self.ask_node(request, |it, request| async move { it.compact(&request).await }).await
    }
}
