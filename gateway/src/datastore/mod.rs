//! `google.datastore.v1`, as gRPC, as protobuf over HTTP, and as JSON.

mod json;

use std::sync::Arc;

use bytes::Bytes;
use hyper::{Request, Response, StatusCode};
use prost::Message;
use tabella_datastore::server::{Engine, Rpc};
use tabella_proto::codec::Codec;
use tabella_proto::datastore::*;
use tabella_proto::{Error, ErrorKind, Result, rpc};
use tonic::Status;
use tonic::body::Body;

use crate::budget::MeteredBody;
use crate::deadline::{LONGEST_WAIT, patience};
use crate::http;

pub(crate) const SERVICE: &str = "google.datastore.v1.Datastore";
const REQUEST_BYTES: usize = 10 << 20;
/// A request is read up to this size, so that it gets Datastore's own refusal, and JSON has room.
const READ_BYTES: usize = 3 * REQUEST_BYTES;
/// Java takes any other content type on an error for a broken server.
const PROTOBUF: &str = "application/x-protobuf";

/// How a request has come.
pub(crate) enum Protocol {
    /// With the way in which its caller wants errors.
    Grpc(fn(Error) -> Status),
    /// With the project that its path names.
    Http(String),
}

/// `None` if there is no such method.
pub(crate) async fn answer(
    engine: &Arc<Engine>,
    method: &str,
    protocol: Protocol,
    request: Request<MeteredBody>,
) -> Option<Response<Body>> {
    macro_rules! dispatch {
        ($($rpc:ty),*) => {$(
            if method.eq_ignore_ascii_case(<$rpc>::NAME) {
                return Some(Box::pin(serve::<$rpc>(engine, protocol, request)).await);
            }
        )*};
    }
    dispatch!(
        LookupRequest,
        RunQueryRequest,
        CommitRequest,
        BeginTransactionRequest,
        RollbackRequest
    );
    dispatch!(RunAggregationQueryRequest, AllocateIdsRequest, ReserveIdsRequest);
    None
}

async fn serve<R: Rpc>(
    engine: &Arc<Engine>,
    protocol: Protocol,
    request: Request<MeteredBody>,
) -> Response<Body> {
    let project = match protocol {
        Protocol::Http(project) => project,
        Protocol::Grpc(refuse) => {
            let service = tower::service_fn(|request: tonic::Request<R>| async move {
                let timeout = patience(request.metadata());
                call(engine, request.into_inner(), timeout)
                    .await
                    .map(tonic::Response::new)
                    .map_err(refuse)
            });
            return tonic::server::Grpc::new(Codec::default())
                .max_decoding_message_size(READ_BYTES)
                .unary(service, request)
                .await;
        }
    };
    // A form on another site can send neither of these types.
    let is_json = !http::has_type(&request, PROTOBUF);
    let outcome: Result<Bytes> = async {
        if is_json && !http::has_type(&request, "application/json") {
            return Err(Error::invalid(format!(
                "The content type must be application/json or {PROTOBUF}"
            )));
        }
        let body = http::body(request, READ_BYTES).await?;
        let mut request: R = if is_json {
            json::decode(&format!("{}Request", R::NAME), &body)?
        } else {
            R::decode(body).map_err(Error::invalid)?
        };
        let [named, _] = request.scope();
        if !named.is_empty() && *named != project {
            return Err(Error::invalid("The path and the body name different projects"));
        }
        *named = project;
        let reply = call(engine, request, LONGEST_WAIT).await?;
        Ok(if is_json {
            json::encode(&format!("{}Response", R::NAME), &reply)?
        } else {
            reply.encode_to_vec()
        }
        .into())
    }
    .await;
    match outcome {
        Ok(reply) => {
            http::reply(StatusCode::OK, if is_json { http::JSON } else { PROTOBUF }, reply)
        }
        Err(error) if is_json => http::json_error(&error),
        Err(error) => {
            let (status, code) = (http::status_of(&error).0, error.kind().code().into());
            http::reply(
                status,
                PROTOBUF,
                rpc::Status { code, message: error.message, details: Vec::new() }.encode_to_vec(),
            )
        }
    }
}

async fn call<R: Rpc>(
    engine: &Arc<Engine>,
    request: R,
    timeout: std::time::Duration,
) -> Result<R::Reply> {
    if request.encoded_len() > REQUEST_BYTES {
        return Err(ErrorKind::InvalidArgument.because("A request is limited to 10 MiB"));
    }
    engine.call(request, timeout).await
}
