//! What the queue counts as it happens. Depth and use are the ledger's, read at each scrape.

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use roadstead_ledger::BUILT_IN_QUEUE;
use roadstead_planner::Allocation;
use roadstead_runtime::Metrics;

use crate::admission::{Stop, reason};
use crate::workload::Workload;

type Labels = Vec<(&'static str, String)>;

pub(crate) struct QueueMetrics {
    admissions: Family<Labels, Counter>,
    waits: Family<Labels, Histogram, fn() -> Histogram>,
    preemptions: Family<Labels, Counter>,
    stops: Family<Labels, Counter>,
    phases: Family<Labels, Counter>,
}

impl QueueMetrics {
    pub fn register(metrics: &Metrics) -> QueueMetrics {
        let own = QueueMetrics {
            admissions: Family::default(),
            // From a second to three days. Creation times are stored in whole seconds.
            waits: Family::new_with_constructor(|| Histogram::new(exponential_buckets(1.0, 4.0, 10))),
            preemptions: Family::default(),
            stops: Family::default(),
            phases: Family::default(),
        };
        metrics.register("admissions", "Jobs admitted, counting each attempt", own.admissions.clone());
        metrics.register(
            "admission_wait_seconds",
            "Time from a job's creation to its first admission",
            own.waits.clone(),
        );
        metrics.register("preemptions", "Jobs stopped to give up their room", own.preemptions.clone());
        metrics.register("job_stops", "Attempts that the queue ended, for any reason", own.stops.clone());
        metrics.register("appwrapper_phase", "Phases entered by v1beta2 AppWrappers", own.phases.clone());
        own
    }

    pub fn admitted(&self, job: &Workload, allocation: &Allocation, now: Timestamp) {
        let labels = place(allocation);
        self.admissions.get_or_create(&labels).inc();
        if job.attempts() == 0 {
            self.waits.get_or_create(&labels).observe(now.duration_since(job.created).as_secs_f64().max(0.0));
        }
    }

    pub fn stopped(&self, allocation: &Allocation, stop: &Stop) {
        let mut labels = place(allocation);
        if stop.reason == reason::PREEMPTED {
            self.preemptions.get_or_create(&labels).inc();
        }
        labels.push(("reason", stop.reason.clone()));
        self.stops.get_or_create(&labels).inc();
    }

    pub fn entered_phase(&self, namespace: &str, phase: &str) {
        self.phases.get_or_create(&vec![("namespace", namespace.to_owned()), ("phase", phase.to_owned())]).inc();
    }
}

fn place(allocation: &Allocation) -> Labels {
    vec![
        ("queue", allocation.cluster_queue.as_deref().unwrap_or(BUILT_IN_QUEUE).to_owned()),
        ("cluster", allocation.cluster.to_string()),
    ]
}
