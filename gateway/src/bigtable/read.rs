//! `ReadRows` and `SampleRowKeys`.

use std::sync::Arc;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use prost::Message;
use tabella_client::routing::{Pager, TableRoute};
use tabella_proto::data::read_rows_request::RequestStatsView;
use tabella_proto::data::request_stats::StatsView;
use tabella_proto::data::row_range::{EndKey, StartKey};
use tabella_proto::data::{
    EncodedReadRowsResponse, FeatureFlags, FullReadStatsView, ReadIterationStats, ReadRowsRequest,
    RequestLatencyStats, RequestStats, RowRange, RowSet, SampleRowKeysResponse,
};
use tabella_proto::{Error, ErrorKind, KeyRange, Result, key_after};
use tonic::metadata::MetadataMap;
use tonic::{Response, Status};

use crate::budget::{Budget, Loan};

const SMALL_REPLY_BYTES: usize = 1 << 20;

pub(super) async fn read_rows(
    table: TableRoute,
    metadata: &MetadataMap,
    request: ReadRowsRequest,
    scans: &Arc<Budget>,
) -> Result<Response<BoxStream<'static, Result<EncodedReadRowsResponse, Status>>>> {
    if request.reversed && !features(metadata).reverse_scans {
        return Err(ErrorKind::Unimplemented
            .because("The client has not declared support for reverse scans"));
    }
    let limit = (request.rows_limit.try_into())
        .map_err(|_| Error::invalid("rows_limit must not be negative"))?;
    let wants_stats = request.request_stats_view() == RequestStatsView::RequestStatsFull;
    let ranges = key_ranges(request.rows.unwrap_or_default())?;
    let mut reading = Reading {
        pager: Pager::new(table, ranges, request.filter, request.reversed, limit),
        stats: wants_stats.then(|| (Instant::now(), ReadIterationStats::default())),
        reports_progress: false,
        loan: None,
    };
    // Most reads are one small page, and need no more than this.
    let first = reading.next().await?.filter(|reply| reply.encoded_len() > 0);
    let bytes = first.as_ref().map_or(0, |reply| reply.chunks.len());
    if reading.pager.is_done() && bytes <= SMALL_REPLY_BYTES {
        return Ok(Response::new(stream::iter(first.map(Ok)).boxed()));
    }
    reading.reports_progress = features(metadata).last_scanned_row_responses;
    let loan = Arc::new(scans.lend_to_scan()?);
    reading.loan.insert(loan.clone()).grow_to(bytes as u64)?;
    let rest = stream::try_unfold(reading, |mut reading| async move {
        while let Some(reply) = reading.next().await? {
            if reply.encoded_len() > 0 {
                return Ok(Some((reply, reading)));
            }
        }
        Ok(None)
    });
    let mut response = Response::new(stream::iter(first.map(Ok)).chain(rest).boxed());
    response.extensions_mut().insert(loan);
    Ok(response)
}

/// A page is read only when the caller has taken the one before, so a slow reader costs nothing.
struct Reading {
    pager: Pager,
    stats: Option<(Instant, ReadIterationStats)>,
    reports_progress: bool,
    loan: Option<Arc<Loan>>,
}

impl Reading {
    async fn next(&mut self) -> Result<Option<EncodedReadRowsResponse>> {
        let Some(page) = self.pager.next().await? else { return Ok(None) };
        // A page holds whole rows, however large.
        self.loan.iter().try_for_each(|loan| loan.grow_to(page.chunks.len() as u64))?;
        let mut reply = EncodedReadRowsResponse { chunks: page.chunks, ..Default::default() };
        // Clients disagree on what this means beside rows, so it goes alone.
        if self.reports_progress && reply.chunks.is_empty() {
            reply.last_scanned_row_key = page.resume_after.unwrap_or_default();
        }
        if let Some((started, total)) = &mut self.stats {
            total.rows_seen_count += page.stats.rows_seen_count;
            total.rows_returned_count += page.stats.rows_returned_count;
            total.cells_seen_count += page.stats.cells_seen_count;
            total.cells_returned_count += page.stats.cells_returned_count;
            let latency =
                RequestLatencyStats { frontend_server_latency: started.elapsed().try_into().ok() };
            let view = FullReadStatsView {
                read_iteration_stats: Some(*total),
                request_latency_stats: Some(latency),
            };
            let stats = RequestStats { stats_view: Some(StatsView::FullReadStatsView(view)) };
            reply.request_stats = self.pager.is_done().then_some(stats);
        }
        Ok(Some(reply))
    }
}

fn features(metadata: &MetadataMap) -> FeatureFlags {
    let header = metadata.get("bigtable-features").and_then(|header| header.to_str().ok());
    let encoded =
        header.and_then(|header| URL_SAFE_NO_PAD.decode(header.trim_end_matches('=')).ok());
    encoded.and_then(|encoded| FeatureFlags::decode(&encoded[..]).ok()).unwrap_or_default()
}

fn key_ranges(rows: RowSet) -> Result<Vec<KeyRange>> {
    if rows.row_keys.is_empty() && rows.row_ranges.is_empty() {
        return Ok(vec![KeyRange::default()]);
    }
    let keys = rows.row_keys.iter().map(|key| match key.is_empty() {
        true => Err(Error::invalid("Row keys must be non-empty")),
        false => Ok(KeyRange::single(key)),
    });
    keys.chain(rows.row_ranges.into_iter().map(key_range)).collect()
}

fn key_range(range: RowRange) -> Result<KeyRange> {
    let (start, start_is_closed) = match range.start_key {
        Some(StartKey::StartKeyClosed(key)) => (key, true),
        Some(StartKey::StartKeyOpen(key)) => (key, false),
        None => (Bytes::new(), true),
    };
    let (end, end_is_closed) = match range.end_key {
        Some(EndKey::EndKeyClosed(key)) => (key, true),
        Some(EndKey::EndKeyOpen(key)) => (key, false),
        None => (Bytes::new(), false),
    };
    if !end.is_empty() && (start > end || (start == end && !(start_is_closed && end_is_closed))) {
        return Err(Error::invalid(
            "Error in field 'row_ranges': start_key must be less than end_key",
        ));
    }
    Ok(KeyRange {
        start: if start_is_closed || start.is_empty() { start } else { key_after(&start) },
        end: if end_is_closed && !end.is_empty() { key_after(&end) } else { end },
    })
}

/// One sample for the end of each tablet, the last being the end of the range as it was given.
pub(super) async fn sample_row_keys(
    table: &TableRoute,
    range: RowRange,
) -> Result<Vec<SampleRowKeysResponse>> {
    let last_key = match &range.end_key {
        Some(EndKey::EndKeyClosed(key) | EndKey::EndKeyOpen(key)) => key.clone(),
        None => Bytes::new(),
    };
    let mut offset_bytes = 0;
    let mut samples = Vec::new();
    for (part, _, bytes) in table.measure(key_range(range)?).await? {
        offset_bytes += bytes as i64;
        if !part.end.is_empty() && (last_key.is_empty() || part.end < last_key) {
            samples.push(SampleRowKeysResponse { row_key: part.end, offset_bytes });
        }
    }
    samples.push(SampleRowKeysResponse { row_key: last_key, offset_bytes });
    Ok(samples)
}
