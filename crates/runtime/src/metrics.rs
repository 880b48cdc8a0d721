//! `/metrics`, in the OpenMetrics text format that Prometheus reads.

use std::{fmt, sync::Arc};

use axum::{Router, routing::get};
use http::header::CONTENT_TYPE;
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike as _,
};
use parking_lot::RwLock;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge, info::Info},
    registry::{Metric, Registry},
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The process's metrics. Clones share them.
#[derive(Clone)]
pub struct Metrics(Arc<RwLock<Registry>>);

impl Metrics {
    /// Starts with the process's use of CPU, memory and files, its `version`, and the runtime's own counters.
    pub fn new(version: &str) -> Self {
        let metrics = Self(Arc::default());
        metrics.0.write().register_collector(Box::new(Process));
        metrics.register("build", "The running version", Info::new([("version", version.to_owned())]));
        metrics.register(
            "api_requests",
            "Requests to API servers; the code is 0 where no answer came",
            crate::connection::REQUESTS.clone(),
        );
        metrics.register("events_dropped", "Kubernetes Events that were not written", crate::events::DROPPED.clone());
        metrics
    }

    /// Adds a metric. Its name gains the prefix `roadstead_`, and a counter's the suffix `_total`.
    pub fn register(&self, name: &str, help: &str, metric: impl Metric) {
        self.register_verbatim(&format!("roadstead_{name}"), help, metric);
    }

    /// Adds a metric under exactly this name, for dashboards that were made for a program that we replace.
    pub fn register_verbatim(&self, name: &str, help: &str, metric: impl Metric) {
        self.0.write().register(name, help, Described(metric));
    }

    /// Adds metrics that are worked out at each scrape. Their names gain the prefix `roadstead_`.
    pub fn register_collector(&self, collector: Box<dyn Collector>) {
        self.0.write().sub_registry_with_prefix("roadstead").register_collector(collector);
    }

    /// Serves `/metrics`.
    pub fn router(&self) -> Router {
        let registry = self.0.clone();
        let scrape = move || async move {
            let mut page = String::new();
            match text::encode(&mut page, &registry.read()) {
                Ok(()) => Ok(([(CONTENT_TYPE, OPEN_METRICS)], page)),
                Err(fmt::Error) => Err(http::StatusCode::INTERNAL_SERVER_ERROR),
            }
        };
        Router::new().route("/metrics", get(scrape))
    }
}

/// A metric that is described before its first sample too, so that a scrape names all that a process can report.
#[derive(Debug)]
struct Described<M>(M);

impl<M: EncodeMetric> EncodeMetric for Described<M> {
    fn encode(&self, encoder: MetricEncoder) -> fmt::Result {
        self.0.encode(encoder)
    }

    fn metric_type(&self) -> MetricType {
        self.0.metric_type()
    }
}

/// The conventional `process_` metrics. Those that come from `/proc` are left out where there is none.
#[derive(Debug)]
struct Process;

impl Collector for Process {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut put = |name: &str, help: &str, metric: &dyn EncodeMetric| {
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
        };
        if let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) {
            let seconds = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
            put("process_cpu_seconds", "User and system CPU time spent.", &ConstCounter::new(seconds))?;
        }
        if let Some(bytes) = resident_bytes() {
            put("process_resident_memory_bytes", "Resident memory.", &ConstGauge::new(bytes))?;
        }
        if let Ok(files) = std::fs::read_dir("/proc/self/fd") {
            put("process_open_fds", "Open file descriptors.", &ConstGauge::new(files.count() as i64))?;
        }
        Ok(())
    }
}

fn resident_bytes() -> Option<i64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    kibibytes.parse::<i64>().ok()?.checked_mul(1024)
}
