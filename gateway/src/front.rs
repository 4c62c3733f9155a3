//! The way in for every request: checks it, and hands it to its service.

use std::sync::Arc;
use std::time::Instant;

use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Method, Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use tabella_datastore::server::PEER_SERVICE;
use tabella_proto::grpc::bigtable_server::BigtableServer;
use tabella_proto::grpc::bigtable_table_admin_server::BigtableTableAdminServer;
use tabella_proto::grpc::directory_server::DirectoryServer;
use tabella_proto::grpc::health_server::HealthServer;
use tabella_proto::grpc::tablets_server::TabletsServer;
use tabella_proto::schema::{Change, SchemaChange};
use tabella_proto::transactions::ORACLE_TABLE;
use tabella_proto::{Error, ErrorKind, Result, limits};
use tonic::Status;
use tonic::body::Body;
use tower::ServiceExt;

use crate::bigtable::{Admin, Data};
use crate::budget::{Budget, Loan, MeteredBody, hold_until_sent};
use crate::datastore::{self, Protocol};
use crate::http::{self, text};
use crate::metrics::{self, Metrics};
use crate::peer::Peer;
use crate::{Access, Backend, console};

pub(crate) struct Front {
    backend: Arc<Backend>,
    access: Access,
    metrics: Metrics,
    /// Other nodes' requests have a budget of their own, or two busy nodes could starve each other.
    client_budget: Arc<Budget>,
    peer_budget: Arc<Budget>,
    data: BigtableServer<Data>,
    admin: BigtableTableAdminServer<Admin>,
    tablets: TabletsServer<Peer>,
    directory: DirectoryServer<Peer>,
    health: HealthServer<Peer>,
}

impl Front {
    pub(crate) fn new(backend: Backend, access: Access) -> Self {
        let (memory, router) = (backend.memory, backend.router.clone());
        let backend = Arc::new(backend);
        let peer = || Peer(backend.clone());
        Self {
            access,
            metrics: Metrics::new(),
            client_budget: Budget::new(memory / 8),
            peer_budget: Budget::new(memory / 8),
            data: BigtableServer::new(Data {
                router: router.clone(),
                scans: Budget::new(memory / 2),
            })
            .max_decoding_message_size(limits::MESSAGE_BYTES),
            admin: BigtableTableAdminServer::new(Admin { router }),
            tablets: TabletsServer::new(peer()).max_decoding_message_size(limits::MESSAGE_BYTES),
            directory: DirectoryServer::new(peer()),
            health: HealthServer::new(peer()),
            backend,
        }
    }

    pub(crate) async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let content_type = request.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        if request.uri().path() == "/healthz" {
            match (self.backend.is_ready)() {
                true => text(StatusCode::OK, "ok\n"),
                false => text(StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
            }
        } else if self.access.is_cross_site(&request) {
            text(StatusCode::FORBIDDEN, "Requests from other sites are refused\n")
        } else if content_type.is_some_and(|it| it.starts_with(b"application/grpc")) {
            let (uri, began) = (request.uri().clone(), Instant::now());
            let (service, method) =
                uri.path().trim_start_matches('/').split_once('/').unwrap_or_default();
            let response = self.answer_grpc(service, method, request).await;
            // A status among the headers is an error's. Otherwise it comes last.
            self.metrics.record(
                method,
                began.elapsed(),
                response.headers().contains_key("grpc-status"),
            );
            response
        } else {
            Box::pin(self.answer_http(request)).await
        }
    }

    async fn answer_grpc(
        &self,
        service: &str,
        method: &str,
        request: Request<Incoming>,
    ) -> Response<Body> {
        let (budget, refuse): (_, fn(Error) -> Status) = match service {
            PEER_SERVICE => (&self.client_budget, Error::into_peer_status),
            _ if service.starts_with("tabella.") => (&self.peer_budget, Error::into_peer_status),
            _ => (&self.client_budget, Status::from),
        };
        let (request, _loan) = match self.admit(request, budget, refuse, true) {
            Ok(admitted) => admitted,
            Err(error) => return refuse(error).into_http(),
        };
        let Ok(response) = match service {
            "google.bigtable.v2.Bigtable" => {
                self.data.clone().oneshot(request).await.map(hold_until_sent)
            }
            "google.bigtable.admin.v2.BigtableTableAdmin" => {
                self.admin.clone().oneshot(request).await
            }
            "tabella.v1.Tablets" => self.tablets.clone().oneshot(request).await,
            "tabella.v1.Directory" => self.directory.clone().oneshot(request).await,
            "grpc.health.v1.Health" => self.health.clone().oneshot(request).await,
            datastore::SERVICE | PEER_SERVICE => {
                let response = datastore::answer(
                    &self.backend.datastore,
                    method,
                    Protocol::Grpc(refuse),
                    request,
                )
                .await;
                return response.unwrap_or_else(|| unimplemented(service, method));
            }
            _ => return unimplemented(service, method),
        };
        // The stubs answer an RPC that they do not list without a word.
        let headers = response.headers();
        if headers.get("grpc-status").is_some_and(|it| it == "12")
            && !headers.contains_key("grpc-message")
        {
            return unimplemented(service, method);
        }
        response
    }

    async fn answer_http(&self, request: Request<Incoming>) -> Response<Body> {
        let (request, _loan) = match self.admit(request, &self.client_budget, Status::from, false) {
            Ok(admitted) => admitted,
            Err(error) => {
                let mut response = http::json_error(&error);
                if error.kind() == ErrorKind::Unauthenticated {
                    // A browser then asks for the token, as a password.
                    response.headers_mut().insert(
                        WWW_AUTHENTICATE,
                        HeaderValue::from_static("Basic realm=\"Tabella\""),
                    );
                }
                return response;
            }
        };
        let (uri, backend) = (request.uri().clone(), &self.backend);
        let rpc = uri.path().strip_prefix("/v1/projects/").and_then(|rest| rest.rsplit_once(':'));
        let ok = |()| text(StatusCode::OK, "Ok\n");
        let outcome = match (request.method(), uri.path(), rpc, &backend.shutdown) {
            (&Method::GET, "/", ..) => Some(Ok(ok(()))),
            (&Method::GET, "/metrics", ..) => {
                Some(backend.router.directory().status().await.map(|status| {
                    http::reply(
                        StatusCode::OK,
                        metrics::CONTENT_TYPE,
                        self.metrics.render(&status, &backend.address, (backend.is_ready)()),
                    )
                }))
            }
            (&Method::POST, "/reset", _, Some(_)) => Some(self.delete_everything().await.map(ok)),
            (&Method::POST, "/shutdown", _, Some(shutdown)) => {
                shutdown.notify_one();
                Some(Ok(ok(())))
            }
            (&Method::POST, _, Some((project, method)), _) => {
                let began = Instant::now();
                let response = datastore::answer(
                    &backend.datastore,
                    method,
                    Protocol::Http(percent_decode_str(project).decode_utf8_lossy().into()),
                    request,
                )
                .await;
                response
                    .inspect(|it| {
                        self.metrics.record(method, began.elapsed(), !it.status().is_success())
                    })
                    .map(Ok)
            }
            _ => console::answer(backend, request).await.map(Ok),
        };
        outcome
            .unwrap_or_else(|| Ok(text(StatusCode::NOT_FOUND, "Not found\n")))
            .unwrap_or_else(|error| http::json_error(&error))
    }

    async fn delete_everything(&self) -> Result<()> {
        let directory = self.backend.router.directory();
        let mut tablets = directory.status().await?.tablets;
        tablets.dedup_by(|a, b| a.table == b.table);
        for tablet in tablets.into_iter().filter(|tablet| tablet.table != ORACLE_TABLE) {
            for change in [Change::Protect(false), Change::Delete(())] {
                match directory
                    .change_schema(&SchemaChange {
                        table: tablet.table.clone(),
                        change: Some(change),
                    })
                    .await
                {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn admit(
        &self,
        request: Request<Incoming>,
        budget: &Arc<Budget>,
        refuse: fn(Error) -> Status,
        is_grpc: bool,
    ) -> Result<(Request<MeteredBody>, Arc<Loan>)> {
        self.access.check_token(&request)?;
        let loan = Arc::new(budget.lend_to_request()?);
        let meter = |body| MeteredBody::new(body, loan.clone(), refuse, is_grpc);
        Ok((request.map(meter), loan))
    }
}

fn unimplemented(service: &str, method: &str) -> Response<Body> {
    Status::unimplemented(format!("Tabella does not implement {service:.100}/{method:.100}"))
        .into_http()
}
