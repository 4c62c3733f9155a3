//! Plain HTTP replies and request bodies.

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{Request, Response, StatusCode};
use tabella_proto::{Error, ErrorKind, Result};
use tonic::body::Body;
use tonic::{Code, Status};

use crate::budget::MeteredBody;

pub(crate) const JSON: &str = "application/json; charset=utf-8";

pub(crate) fn reply(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Body> {
    let mut response = Response::new(Body::new(Full::new(body.into())));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

pub(crate) fn text(status: StatusCode, text: impl Into<Bytes>) -> Response<Body> {
    reply(status, "text/plain; charset=utf-8", text)
}

/// An error's HTTP status, and the name of its gRPC code.
pub(crate) fn status_of(error: &Error) -> (StatusCode, &'static str) {
    match error.kind().code() {
        Code::InvalidArgument => (StatusCode::BAD_REQUEST, "INVALID_ARGUMENT"),
        Code::FailedPrecondition => (StatusCode::BAD_REQUEST, "FAILED_PRECONDITION"),
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "UNAUTHENTICATED"),
        Code::NotFound => (StatusCode::NOT_FOUND, "NOT_FOUND"),
        Code::AlreadyExists => (StatusCode::CONFLICT, "ALREADY_EXISTS"),
        Code::Aborted => (StatusCode::CONFLICT, "ABORTED"),
        Code::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, "RESOURCE_EXHAUSTED"),
        Code::Unimplemented => (StatusCode::NOT_IMPLEMENTED, "UNIMPLEMENTED"),
        Code::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE"),
        Code::DataLoss => (StatusCode::INTERNAL_SERVER_ERROR, "DATA_LOSS"),
        Code::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "UNKNOWN"),
    }
}

pub(crate) fn json_error(error: &Error) -> Response<Body> {
    let (code, status) = status_of(error);
    let body = serde_json::json!({ "error": { "code": code.as_u16(), "message": error.message, "status": status } });
    reply(code, JSON, body.to_string())
}

pub(crate) fn has_type<B>(request: &Request<B>, media_type: &str) -> bool {
    let header = request.headers().get(CONTENT_TYPE).and_then(|header| header.to_str().ok());
    header
        .and_then(|it| it.split(';').next())
        .is_some_and(|it| it.trim().eq_ignore_ascii_case(media_type))
}

pub(crate) async fn body(request: Request<MeteredBody>, limit: usize) -> Result<Bytes> {
    match Limited::new(request.into_body(), limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) => Err(match error.downcast::<Status>() {
            Ok(status) => ErrorKind::Unavailable.because(status.message()),
            Err(_) => Error::invalid(format!("The request is larger than {limit} bytes")),
        }),
    }
}
