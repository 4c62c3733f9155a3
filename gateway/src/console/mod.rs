//! `/console`: one page, and the two requests that it makes besides Datastore's own.

use bytes::Bytes;
use hyper::header::{CONTENT_SECURITY_POLICY, HeaderValue};
use hyper::{Request, Response, StatusCode};
use serde_json::{Value, json};
use tabella_client::Row;
use tabella_client::routing::{Pager, TableRoute};
use tabella_proto::data::row_filter::Filter;
use tabella_proto::directory::{Server, TabletStatus};
use tabella_proto::{Error, KeyRange, Result, key_after, names};
use tonic::body::Body;

use crate::budget::MeteredBody;
use crate::deadline::LONGEST_WAIT;
use crate::{Backend, http};

const ROWS_PER_PAGE: u64 = 50;
const CELLS_PER_ROW: i32 = 200;
const SHOWN_BYTES: usize = 1_000;
/// Even if stored text got into the page as markup, it could run and fetch nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

pub(crate) async fn answer(
    backend: &Backend,
    request: Request<MeteredBody>,
) -> Option<Response<Body>> {
    let file = |content_type, contents: &'static str| {
        let mut response = http::reply(StatusCode::OK, content_type, contents);
        response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
        Some(response)
    };
    let outcome = match request.uri().path() {
        "/console" | "/console/" => {
            return file("text/html; charset=utf-8", include_str!("console.html"));
        }
        "/console/console.css" => {
            return file("text/css; charset=utf-8", include_str!("console.css"));
        }
        "/console/console.js" => {
            return file("text/javascript; charset=utf-8", include_str!("console.js"));
        }
        "/console/status" => status(backend).await,
        "/console/rows" => rows(backend, request).await,
        _ => return None,
    };
    Some(outcome.map_or_else(
        |error| http::json_error(&error),
        |body| http::reply(StatusCode::OK, http::JSON, body.to_string()),
    ))
}

/// Text, with escapes for the bytes that are not UTF-8.
fn shown(bytes: &[u8]) -> String {
    let parts = bytes[..bytes.len().min(SHOWN_BYTES)]
        .utf8_chunks()
        .map(|part| format!("{}{}", part.valid(), part.invalid().escape_ascii()));
    parts.chain((bytes.len() > SHOWN_BYTES).then(|| format!("… ({} bytes)", bytes.len()))).collect()
}

async fn status(backend: &Backend) -> Result<Value> {
    let status = backend.router.status().await?;
    let address = |server: &Server| server.address.clone();
    let tablet = |it: &TabletStatus| {
        let [start, end] = [&it.range.start, &it.range.end].map(|key| shown(key));
        json!({ "table": it.table, "start": start, "end": end, "server": it.server.as_ref().map(address), "bytes": it.bytes, "load": it.rows_per_second })
    };
    Ok(json!({
        "master": status.master.as_ref().map(address),
        "servers": Vec::from_iter(status.servers.iter().map(address)),
        "tablets": Vec::from_iter(status.tablets.iter().map(tablet)),
    }))
}

async fn rows(backend: &Backend, request: Request<MeteredBody>) -> Result<Value> {
    let query = serde_json::from_slice(&http::body(request, 64 << 10).await?);
    let (name, prefix, from): (String, String, Vec<u8>) = query.map_err(Error::invalid)?;
    names::split_table(&name)?;
    let ranges = Vec::from_iter(
        KeyRange::prefix(prefix.as_bytes()).intersection(&KeyRange::new(from, Bytes::new())),
    );
    let table = TableRoute { router: backend.router.clone(), name, timeout: LONGEST_WAIT };
    let mut pager = Pager::new(
        table,
        ranges,
        Some(Filter::CellsPerRowLimit(CELLS_PER_ROW).into()),
        false,
        ROWS_PER_PAGE,
    );
    let (mut rows, mut next) = (Vec::new(), None);
    while let Some(page) = pager.next().await? {
        for row in Row::decode_all(page).map_err(Error::invalid)? {
            let cells = row.cells.iter().map(|it| {
                json!([
                    format!("{}:{}", it.family, shown(&it.qualifier)),
                    it.timestamp.to_string(),
                    shown(&it.value)
                ])
            });
            rows.push(json!({ "key": shown(&row.key), "cells": Vec::from_iter(cells) }));
            next = (rows.len() as u64 == ROWS_PER_PAGE).then(|| key_after(&row.key).to_vec());
        }
    }
    Ok(json!({ "rows": rows, "next": next }))
}
