//! Reads one page of rows from key ranges, forward or in reverse.

use bytes::Bytes;
use tabella_proto::data::ReadIterationStats;
use tabella_proto::schema::Table;
use tabella_proto::tablets::{Page, ReadRequest};
use tabella_proto::{KeyRange, Result};

use crate::Layers;
use crate::cursor::Cursor;
use crate::entry::{Key, Sequence};
use crate::filter::Filter;
use crate::page::PageWriter;
use crate::row_reader::{RowReader, RowSink};

/// Some clients refuse a larger message, so only a single row may make one.
const MAX_SHARED_PAGE_BYTES: usize = 4_000_000;

/// Reads the first page of `request` as of sequence number `visible`. `seed` drives sampling.
pub async fn read_page(
    layers: &Layers,
    visible: Sequence,
    schema: &Table,
    request: &ReadRequest,
    seed: u64,
) -> Result<Page> {
    let mut scan = Scan {
        filter: Filter::compile(request.filter.as_ref(), schema, seed)?,
        reader: RowReader::open(layers, visible).await?,
        schema,
        limit: if request.limit == 0 { u64::MAX } else { request.limit },
        page_size: request.page_size(),
        most_rows: match request.limit {
            0 if request.ranges.iter().all(KeyRange::is_single) => request.ranges.len(),
            0 => usize::MAX,
            limit => limit as usize,
        },
        row: Vec::new(),
        previous_row: Vec::new(),
        writer: PageWriter::default(),
        stats: ReadIterationStats::default(),
    };
    let mut resume_after = None;
    for range in &request.ranges {
        match scan.read_range(range, request.reversed).await? {
            Stop::RangeDone => continue,
            Stop::LimitReached => {}
            Stop::PageFull => resume_after = Some(Bytes::from(scan.previous_row)),
        }
        break;
    }
    Ok(Page { chunks: scan.writer.encoded.into(), resume_after, stats: scan.stats })
}

enum Stop {
    RangeDone,
    LimitReached,
    PageFull,
}

struct Scan<'a> {
    filter: Filter,
    reader: RowReader<'a>,
    schema: &'a Table,
    limit: u64,
    page_size: usize,
    most_rows: usize,
    row: Vec<u8>,
    /// The last row that has been dealt with.
    previous_row: Vec<u8>,
    writer: PageWriter,
    stats: ReadIterationStats,
}

impl Scan<'_> {
    async fn read_range(&mut self, range: &KeyRange, reversed: bool) -> Result<Stop> {
        let cursor = &mut self.reader.cursor;
        let single = range.is_single();
        let reversed = reversed && !single;
        if single {
            cursor.seek_row(&range.start).await?;
        } else if reversed {
            cursor.seek_before((!range.end.is_empty()).then(|| Key::row_start(&range.end))).await?;
        } else {
            cursor.seek(Key::row_start(&range.start)).await?;
        }
        while let Some(entry) = self.reader.cursor.entry().filter(|at| range.contains(at.key.row)) {
            if self.is_full() {
                return Ok(Stop::PageFull);
            }
            entry.key.row.clone_into(&mut self.row);
            if reversed {
                self.reader.cursor.seek(Key::row_start(&self.row)).await?;
            }
            if let Some(stop) = self.read_row().await? {
                return Ok(stop);
            }
            if reversed {
                self.reader.cursor.seek_before(Some(Key::row_start(&self.previous_row))).await?;
            }
        }
        Ok(Stop::RangeDone)
    }

    async fn read_row(&mut self) -> Result<Option<Stop>> {
        let Self { reader, row, schema, filter, writer, stats, .. } = self;
        let shares_page = !writer.encoded.is_empty();
        writer.begin_row();
        let seen = match reader.filter_row(row, schema, filter, writer).await {
            Ok(seen) if !shares_page || writer.encoded.len() <= MAX_SHARED_PAGE_BYTES => seen,
            Err(error) if !shares_page => return Err(error),
            // The row gets a page of its own, so the rows before it arrive even if it cannot.
            _ => {
                writer.restart_row();
                return Ok(Some(Stop::PageFull));
            }
        };
        let returned = writer.commit_row();
        if !shares_page && self.most_rows > 1 {
            // Guessing from the first row spares copying the page as it grows.
            let row_bytes = writer.encoded.len();
            writer.encoded.reserve(row_bytes.saturating_mul(self.most_rows).min(self.page_size));
        }
        stats.rows_seen_count += i64::from(seen > 0);
        stats.cells_seen_count += seen.max(returned) as i64;
        stats.rows_returned_count += i64::from(returned > 0);
        stats.cells_returned_count += returned as i64;
        std::mem::swap(&mut self.row, &mut self.previous_row);
        Ok((stats.rows_returned_count as u64 == self.limit).then_some(Stop::LimitReached))
    }

    fn is_full(&self) -> bool {
        self.writer.encoded.len() >= self.page_size || self.reader.is_tired()
    }
}
