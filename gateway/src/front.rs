//! The way in for every request: checks it, and hands it to its service.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use tabella_proto::grpc::bigtable_server::BigtableServer;
use tabella_proto::grpc::bigtable_table_admin_server::BigtableTableAdminServer;
use tabella_proto::grpc::directory_server::DirectoryServer;
use tabella_proto::grpc::health_server::HealthServer;
use tabella_proto::grpc::tablets_server::TabletsServer;
use tabella_proto::{Error, Result, limits};
use tonic::Status;
use tonic::body::Body;
use tower::ServiceExt;

use crate::bigtable::{Admin, Data};
use crate::budget::{Budget, Loan, MeteredBody};
use crate::peer::Peer;
use crate::{Access, Backend};

pub(crate) struct Front {
    backend: Arc<Backend>,
    access: Access,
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
            self.answer_grpc(request).await
        } else {
            self.answer_http(request).await
        }
    }

    async fn answer_grpc(&self, request: Request<Incoming>) -> Response<Body> {
        let uri = request.uri().clone();
        let service = uri.path().split('/').nth(1).unwrap_or_default();
        let (budget, refuse): (_, fn(Error) -> Status) = match service.starts_with("tabella.") {
            true => (&self.peer_budget, Error::into_peer_status),
            false => (&self.client_budget, Status::from),
        };
        let (request, _loan) = match self.admit(request, budget, refuse, true) {
            Ok(admitted) => admitted,
            Err(error) => return refuse(error).into_http(),
        };
        let Ok(response) = match service {
            "google.bigtable.v2.Bigtable" => self.data.clone().oneshot(request).await,
            "google.bigtable.admin.v2.BigtableTableAdmin" => {
                self.admin.clone().oneshot(request).await
            }
            "tabella.v1.Tablets" => self.tablets.clone().oneshot(request).await,
            "tabella.v1.Directory" => self.directory.clone().oneshot(request).await,
            "grpc.health.v1.Health" => self.health.clone().oneshot(request).await,
            _ => return unimplemented(uri.path()),
        };
        // The stubs answer an RPC that they do not list without a word.
        let headers = response.headers();
        if headers.get("grpc-status").is_some_and(|it| it == "12")
            && !headers.contains_key("grpc-message")
        {
            return unimplemented(uri.path());
        }
        response
    }

    async fn answer_http(&self, request: Request<Incoming>) -> Response<Body> {
        if let Err(error) = self.access.check_token(&request) {
            return text(StatusCode::UNAUTHORIZED, format!("{error}\n"));
        }
        match (request.method(), request.uri().path()) {
            (&Method::GET, "/") => text(StatusCode::OK, "Ok\n"),
            _ => text(StatusCode::NOT_FOUND, "Not found\n"),
        }
    }

    fn admit(
        &self,
        request: Request<Incoming>,
        budget: &Arc<Budget>,
        refuse: fn(Error) -> Status,
        expects_grpc_prefix: bool,
    ) -> Result<(Request<MeteredBody>, Arc<Loan>)> {
        self.access.check_token(&request)?;
        let loan = Arc::new(budget.lend_to_request()?);
        let meter =
            |body| MeteredBody { body, loan: loan.clone(), refuse, expects_grpc_prefix, credit: 0 };
        Ok((request.map(meter), loan))
    }
}

fn unimplemented(path: &str) -> Response<Body> {
    Status::unimplemented(format!("Tabella does not implement {path:.200}")).into_http()
}

fn text(status: StatusCode, text: impl Into<String>) -> Response<Body> {
    let mut response = Response::new(Body::new(text.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
