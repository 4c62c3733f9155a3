//! What `/metrics` shows.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tabella_proto::directory::ClusterStatus;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Any other counts as `other`, so that callers cannot make up labels.
const METHODS: [&str; 21] = [
    "ReadRows",
    "MutateRow",
    "MutateRows",
    "CheckAndMutateRow",
    "ReadModifyWriteRow",
    "SampleRowKeys",
    "Lookup",
    "RunQuery",
    "RunAggregationQuery",
    "BeginTransaction",
    "Commit",
    "Rollback",
    "AllocateIds",
    "ReserveIds",
    "Read",
    "Mutate",
    "CheckAndMutate",
    "ReadModifyWrite",
    "ReadVersions",
    "Step",
    "Consult",
];

type ByMethod<M> = Family<[(&'static str, &'static str); 1], M>;

pub(crate) struct Metrics {
    seconds: ByMethod<Histogram>,
    errors: ByMethod<Counter>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self {
            seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(25e-6, 2.0, 20))
            }),
            errors: Family::default(),
        }
    }

    pub(crate) fn record(&self, method: &str, took: Duration, has_failed: bool) {
        let method =
            METHODS.into_iter().find(|known| known.eq_ignore_ascii_case(method)).unwrap_or("other");
        self.seconds.get_or_create(&[("method", method)]).observe(took.as_secs_f64());
        if has_failed {
            self.errors.get_or_create(&[("method", method)]).inc();
        }
    }

    pub(crate) fn render(&self, status: &ClusterStatus, address: &str, is_ready: bool) -> String {
        let mut registry = Registry::with_prefix("tabella");
        let own = || {
            status
                .tablets
                .iter()
                .filter(|tablet| tablet.server.as_ref().is_some_and(|it| it.address == address))
        };
        let gauges = [
            ("ready", "Whether this node serves requests", u64::from(is_ready)),
            (
                "master",
                "Whether this node is the master",
                status.master.as_ref().is_some_and(|it| it.address == address).into(),
            ),
            ("servers", "Live tablet servers in the cluster", status.servers.len() as u64),
            (
                "unassigned_tablets",
                "Tablets that wait for a server",
                status.tablets.iter().filter(|it| it.server.is_none()).count() as u64,
            ),
            ("tablets", "Tablets on this node", own().count() as u64),
            (
                "tablet_bytes",
                "Their flushed bytes, before compression",
                own().map(|tablet| tablet.bytes).sum(),
            ),
        ];
        for (name, help, value) in gauges {
            let gauge = Gauge::<i64>::default();
            gauge.set(value as i64);
            registry.register(name, help, gauge);
        }
        registry.register("request_seconds", "The time until a reply begins", self.seconds.clone());
        registry.register(
            "request_errors",
            "Requests that were answered with an error",
            self.errors.clone(),
        );
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}
