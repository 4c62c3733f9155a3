//! Decides who may come in.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{Request, Version};
use subtle::ConstantTimeEq;
use tabella_proto::{ErrorKind, Result};

use crate::Tls;

/// What protects a server.
#[derive(Clone, Default)]
pub struct Access {
    /// What callers must send as `authorization: Bearer TOKEN`.
    pub token: Option<String>,
    /// With this, every connection uses TLS.
    pub tls: Option<Tls>,
    /// The server is reached under names other than `localhost`.
    pub any_host: bool,
}

impl Access {
    pub(crate) fn check_token<B>(&self, request: &Request<B>) -> Result<()> {
        let Some(token) = &self.token else { return Ok(()) };
        let is_right = request.headers().get_all(AUTHORIZATION).iter().any(|header| {
            offered_token(header.to_str().unwrap_or_default())
                .is_some_and(|given| given.ct_eq(token.as_bytes()).into())
        });
        let refusal = || ErrorKind::Unauthenticated.because("The bearer token is missing or wrong");
        is_right.then_some(()).ok_or_else(refusal)
    }

    /// Whether a web page of another site may have made the browser send this.
    ///
    /// Such a page gives itself away by its `Origin`, or, if it has pointed its own name at this
    /// machine, by `Host`. Browsers use HTTP/2 only with TLS, where the certificate settles that.
    pub(crate) fn is_cross_site<B>(&self, request: &Request<B>) -> bool {
        let header = |name| request.headers().get(name).map(|it| it.to_str().unwrap_or_default());
        let host = request.uri().authority().map(Authority::as_str).or_else(|| header(HOST));
        let is_foreign_origin = header(ORIGIN).is_some_and(|origin| {
            origin.split_once("://").is_none_or(|(_, origin)| Some(origin) != host)
        });
        let trusts_names =
            self.any_host || self.token.is_some() || request.version() == Version::HTTP_2;
        is_foreign_origin || !(trusts_names || host.is_none_or(is_loopback))
    }
}

/// A bearer token or, from a browser, the password of any user.
fn offered_token(header: &str) -> Option<Vec<u8>> {
    match header.split_once(' ')? {
        (scheme, token) if scheme.eq_ignore_ascii_case("Bearer") => Some(token.into()),
        ("Basic", login) => {
            Some(STANDARD.decode(login).ok()?.splitn(2, |byte| *byte == b':').nth(1)?.into())
        }
        _ => None,
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
