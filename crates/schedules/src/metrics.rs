//! The component's metrics. Those of single schedules are read from their statuses when scraped, so every replica gives
//! the same and they outlast a restart.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use roadstead_api::duration;
use roadstead_api::schedule::{HEALTHY_CONDITION, READY_CONDITION, RunPhase, ScheduleStatus};
use roadstead_runtime::Metrics;

use crate::registry::Registry;

type Reading = fn(&ScheduleStatus) -> Option<f64>;

const GAUGES: [(&str, &str, Reading); 6] = [
    ("schedule_ready", "Whether the schedule's slots are claimed.", |status| holds(status, READY_CONDITION)),
    ("schedule_healthy", "Whether the last run succeeded.", |status| holds(status, HEALTHY_CONDITION)),
    ("schedule_active_runs", "Runs that are unfinished.", |status| Some(status.active.into())),
    ("schedule_next_time_seconds", "When the next slot is due.", |status| {
        Some(status.next_time.as_ref()?.0.as_second() as f64)
    }),
    ("schedule_last_success_time_seconds", "When a run last succeeded, or 0.", |status| {
        Some(status.last_success_time.as_ref().map_or(0.0, |time| time.0.as_second() as f64))
    }),
    ("schedule_last_success_duration_seconds", "How long the last successful run took.", |status| {
        Some(duration::parse(status.last_success_duration.as_ref()?).ok()?.as_secs_f64())
    }),
];

pub(crate) struct Meters {
    pub claim_delay: Histogram,
    runs: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Meters {
    pub fn register(metrics: &Metrics, registry: &Arc<Registry>) -> Self {
        let meters = Self { claim_delay: Histogram::new(exponential_buckets(0.005, 2.0, 14)), runs: Family::default() };
        let help = "The time from a slot being due to its run being stored";
        metrics.register("schedule_claim_delay_seconds", help, meters.claim_delay.clone());
        metrics.register("schedule_runs", "Runs that have ended, by phase", meters.runs.clone());
        metrics.register_collector(Box::new(Statuses(registry.clone())));
        meters
    }

    pub fn count_run(&self, phase: RunPhase) {
        self.runs.get_or_create(&[("phase", phase.as_str())]).inc();
    }
}

struct Statuses(Arc<Registry>);

impl fmt::Debug for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Statuses")
    }
}

impl Collector for Statuses {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let schedules =
            Vec::from_iter(self.0.lock().schedules.iter().map(|(key, entry)| (key.clone(), entry.definition.clone())));
        let each = || {
            let statuses = schedules.iter().map(|(key, definition)| (key, &definition.status));
            statuses.map(|(key, status)| ([("namespace", &*key.namespace), ("schedule", &*key.name)], status))
        };
        for (name, help, read) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in each().filter_map(|(labels, status)| Some((labels, read(status)?))) {
                family.encode_family(&labels)?.encode_gauge(&value)?;
            }
        }
        let help = "Slots that had no run.";
        let mut family = encoder.encode_descriptor("schedule_missed_slots", help, None, MetricType::Counter)?;
        each().try_for_each(|(labels, status)| {
            family.encode_family(&labels)?.encode_counter::<[(&str, &str); 0], _, u64>(&status.missed, None)
        })
    }
}

fn holds(status: &ScheduleStatus, condition: &str) -> Option<f64> {
    status.condition(condition).map(|condition| f64::from(condition.status == "True"))
}
