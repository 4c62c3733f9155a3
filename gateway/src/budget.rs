//! Bounds the memory that requests and open scans take. Past a bound, the answer is UNAVAILABLE.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};
use tabella_proto::{Error, ErrorKind, Result};
use tonic::Status;

/// What any request costs, which also bounds their number.
const REQUEST_BYTES: u64 = 8 << 10;
/// A page in the scan's hands, one in gRPC's, and what HTTP/2 buffers.
const SCAN_BYTES: u64 = 3 << 20;
const LEAST_BUDGET_BYTES: u64 = 64 << 20;
const GRPC_PREFIX_BYTES: u64 = 5;

/// Some bytes that are lent out.
pub(crate) struct Budget {
    limit: u64,
    used: AtomicU64,
}

/// A part of a budget, until this is dropped.
pub(crate) struct Loan {
    budget: Arc<Budget>,
    bytes: AtomicU64,
}

impl Budget {
    pub(crate) fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit: limit.max(LEAST_BUDGET_BYTES), used: AtomicU64::new(0) })
    }

    pub(crate) fn lend_to_request(self: &Arc<Self>) -> Result<Loan> {
        self.lend(REQUEST_BYTES)
    }

    pub(crate) fn lend_to_scan(self: &Arc<Self>) -> Result<Loan> {
        self.lend(SCAN_BYTES)
    }

    fn lend(self: &Arc<Self>, bytes: u64) -> Result<Loan> {
        let loan = Loan { budget: self.clone(), bytes: AtomicU64::new(0) };
        loan.grow(bytes).map(|()| loan)
    }
}

impl Loan {
    /// A loan may overdraw the budget, or the largest requests could never be served. Large ones
    /// need half of it free, so that they leave room for small ones.
    fn grow(&self, bytes: u64) -> Result<()> {
        let Budget { limit, used } = &*self.budget;
        let others = used.fetch_add(bytes, Relaxed) - self.bytes.fetch_add(bytes, Relaxed);
        if others >= *limit || (bytes > limit / 16 && others >= limit / 2) {
            return Err(ErrorKind::Unavailable.because("The server is overloaded: try again"));
        }
        Ok(())
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

/// A request's body, which borrows before its bytes are buffered.
pub(crate) struct MeteredBody {
    pub body: Incoming,
    pub loan: Arc<Loan>,
    /// How a refusal is put to this caller.
    pub refuse: fn(Error) -> Status,
    /// The first bytes will declare the length, which is then borrowed at once.
    pub expects_grpc_prefix: bool,
    /// The bytes that have been borrowed for, and are still to come.
    pub credit: u64,
}

impl Body for MeteredBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(Ok(Some(data))) = frame.as_ref().map(|it| it.as_ref().map(Frame::data_ref)) {
            let mut wanted = data.len() as u64;
            if std::mem::take(&mut self.expects_grpc_prefix)
                && let Some([_, length @ ..]) = data.first_chunk::<5>()
            {
                wanted = wanted.max(GRPC_PREFIX_BYTES + u64::from(u32::from_be_bytes(*length)));
            }
            if wanted > self.credit {
                self.loan.grow(wanted - self.credit).map_err(self.refuse)?;
            }
            self.credit = self.credit.max(wanted) - data.len() as u64;
        }
        Poll::Ready(frame.map(|frame| frame.map_err(|error| Status::from_error(error.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
