//! Bounds the memory that requests and open scans take. Past a bound, the answer is UNAVAILABLE.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::{Body, Frame, Incoming};
use tabella_proto::{Error, ErrorKind, Result};
use tokio::time::{Sleep, sleep};
use tonic::Status;
use tower::BoxError;

/// What any request costs, which also bounds their number.
const REQUEST_BYTES: u64 = 8 << 10;
/// A page in the scan's hands, one in gRPC's, and what HTTP/2 buffers.
const SCAN_BYTES: u64 = 3 << 20;
const LEAST_BUDGET_BYTES: u64 = 64 << 20;
const GRPC_PREFIX_BYTES: u64 = 5;
/// A request that sends nothing for this long gives its loan back.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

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
    /// need half of it free, and count as at most half, so that they leave room for small ones.
    fn grow(&self, bytes: u64) -> Result<()> {
        let Budget { limit, used } = &*self.budget;
        let counted = bytes.min(limit / 2 - self.bytes.load(Relaxed));
        let others = used.fetch_add(counted, Relaxed) - self.bytes.fetch_add(counted, Relaxed);
        if others >= *limit || (bytes > limit / 16 && others >= limit / 2) {
            return Err(ErrorKind::Unavailable.because("The server is overloaded: try again"));
        }
        Ok(())
    }

    pub(crate) fn grow_to(&self, bytes: u64) -> Result<()> {
        match bytes.saturating_sub(self.bytes.load(Relaxed)) {
            0 => Ok(()),
            more => self.grow(more),
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

/// Makes a loan among the reply's extensions last until its bytes have been sent. HTTP/2 takes a
/// whole message from the stream, and may let the stream go, while the reader is stalled.
pub(crate) fn hold_until_sent(
    mut reply: Response<tonic::body::Body>,
) -> Response<tonic::body::Body> {
    struct Lent(Bytes, #[expect(dead_code, reason = "it is only held")] Arc<Loan>);
    impl AsRef<[u8]> for Lent {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    let Some(loan) = reply.extensions_mut().remove::<Arc<Loan>>() else { return reply };
    let hold =
        move |frame: Frame<Bytes>| frame.map_data(|it| Bytes::from_owner(Lent(it, loan.clone())));
    reply.map(|body| tonic::body::Body::new(body.map_frame(hold)))
}

/// A request's body, which borrows before its bytes are buffered.
pub(crate) struct MeteredBody<B = Incoming> {
    body: B,
    loan: Arc<Loan>,
    /// How a refusal is put to this caller.
    refuse: fn(Error) -> Status,
    /// The first bytes will declare the length, which is then borrowed at once.
    expects_grpc_prefix: bool,
    /// The bytes that have been borrowed for, and are still to come.
    credit: u64,
    silence: Option<Pin<Box<Sleep>>>,
}

impl<B> MeteredBody<B> {
    pub(crate) fn new(
        body: B,
        loan: Arc<Loan>,
        refuse: fn(Error) -> Status,
        is_grpc: bool,
    ) -> Self {
        Self { body, loan, refuse, expects_grpc_prefix: is_grpc, credit: 0, silence: None }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for MeteredBody<B> {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            let silence = self.silence.get_or_insert_with(|| Box::pin(sleep(LONGEST_SILENCE)));
            ready!(silence.as_mut().poll(context));
            let stalled = ErrorKind::Unavailable.because("The request stopped arriving");
            return Poll::Ready(Some(Err((self.refuse)(stalled))));
        };
        self.silence = None;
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

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};
    use http_body_util::StreamBody;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_huge_stalled_upload_leaves_room_for_small_requests_and_ends() {
        let budget = Budget::new(0);
        let prefix = Ok::<_, Status>(Frame::data(Bytes::from_static(&[0, 12, 0, 0, 0])));
        let frames = StreamBody::new(stream::iter([prefix]).chain(stream::pending()));
        let loan = Arc::new(budget.lend_to_request().unwrap());
        let mut body = MeteredBody::new(frames, loan, Status::from, true);
        body.frame().await.unwrap().unwrap();
        assert!(budget.lend_to_request().is_ok() && budget.lend(20 << 20).is_err());
        assert_eq!(body.collect().await.unwrap_err().code(), tonic::Code::Unavailable);
        assert!(budget.lend(20 << 20).is_ok());
    }
}
