//! The load generator: a closed loop for throughput, and fixed arrivals for latency.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use crate::server::Process;

pub(crate) const IN_FLIGHT: usize = 64;
/// At a fixed rate, later arrivals queue in the generator. Their wait still counts.
const MOST_IN_FLIGHT: usize = 512;

/// When a closed loop ends.
#[derive(Clone, Copy)]
pub(crate) enum Until {
    Calls(u64),
    Seconds(u64),
}

/// What a closed loop did. An operation is whatever its calls count: rows, say, or queries.
#[derive(Clone, Copy)]
pub(crate) struct Cost {
    pub per_second: f64,
    /// The servers' CPU for one operation, with the background work that follows from it.
    pub cpu_micros: f64,
}

/// Keeps `in_flight` calls going. Each gets its number, and returns how many operations it was.
pub(crate) async fn closed_loop(
    until: Until,
    in_flight: usize,
    call: impl AsyncFn(u64) -> Result<u64>,
) -> Result<u64> {
    let (began, operations) = (Instant::now(), Cell::new(0));
    let numbers = (0..).take_while(|&number| match until {
        Until::Calls(calls) => number < calls,
        Until::Seconds(seconds) => began.elapsed().as_secs() < seconds,
    });
    let count = async |number| call(number).await.map(|done| operations.update(|it| it + done));
    stream::iter(numbers).map(Ok).try_for_each_concurrent(in_flight, &count).await?;
    Ok(operations.get())
}

pub(crate) async fn cost(
    servers: &[Process],
    until: Until,
    in_flight: usize,
    call: impl AsyncFn(u64) -> Result<u64>,
) -> Result<Cost> {
    let cpu = || servers.iter().map(|server| server.cpu()).sum::<Result<f64>>();
    let (before, began) = (cpu()?, Instant::now());
    let operations = closed_loop(until, in_flight, call).await? as f64;
    let per_second = operations / began.elapsed().as_secs_f64();
    for server in servers {
        server.settle().await?;
    }
    Ok(Cost { per_second, cpu_micros: (cpu()? - before) * 1e6 / operations })
}

/// Times, in order.
pub(crate) struct Latencies(Vec<Duration>);

impl Latencies {
    pub(crate) fn new(mut times: Vec<Duration>) -> Self {
        times.sort();
        Self(times)
    }

    pub(crate) fn micros(&self, quantile: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * quantile) as usize].as_secs_f64() * 1e6
    }
}

/// Each call is timed from when it was due, so a stall counts for every arrival that it delays.
pub(crate) async fn at_fixed_rate(
    per_second: u32,
    seconds: u32,
    call: impl AsyncFn(u64) -> Result<u64>,
) -> Result<Latencies> {
    let (arrivals, mut arrived) = mpsc::channel(MOST_IN_FLIGHT);
    // A thread sleeps far more exactly than Tokio's timers do.
    std::thread::spawn(move || {
        let began = Instant::now();
        (0..per_second * seconds).try_for_each(|number| {
            let due = began + Duration::from_secs(number.into()) / per_second;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            arrivals.blocking_send((number, due))
        })
    });
    let time =
        async |(number, due): (u32, Instant)| call(number.into()).await.map(|_| due.elapsed());
    let calls = stream::poll_fn(|context| arrived.poll_recv(context)).map(&time);
    Ok(Latencies::new(calls.buffer_unordered(MOST_IN_FLIGHT).try_collect().await?))
}

/// The times of calls that follow each other.
pub(crate) async fn one_by_one<T>(
    calls: u64,
    call: impl AsyncFn(u64) -> Result<T>,
) -> Result<Latencies> {
    let mut times = Vec::new();
    for number in 0..calls {
        let began = Instant::now();
        call(number).await?;
        times.push(began.elapsed());
    }
    Ok(Latencies::new(times))
}
