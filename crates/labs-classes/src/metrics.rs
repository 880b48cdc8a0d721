//! The controllers' metrics. Counts are read from the caches when scraped, so every replica gives the same.

use std::fmt;

use jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use roadstead_api::hobbyfarm::{Session, VirtualMachine, VirtualMachineClaim};
use roadstead_labs_core::{Meta as _, Records, machines, sessions};
use roadstead_runtime::Metrics;

/// Returns the histogram of the time from claim to ready.
pub(crate) fn register(metrics: &Metrics, records: &Records) -> Histogram {
    let time_to_ready = Histogram::new(exponential_buckets(0.01, 2.0, 18));
    let help = "The time from a claim being seen to all its machines running";
    metrics.register("labs_claim_ready_seconds", help, time_to_ready.clone());
    metrics.register_collector(Box::new(Counts(records.clone())));
    time_to_ready
}

struct Counts(Records);

impl fmt::Debug for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Counts")
    }
}

impl Collector for Counts {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let records = &self.0;
        let mut count = |name, help, states: &[&str], found: Vec<&str>| {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            states.iter().try_for_each(|state| {
                let count = found.iter().filter(|it| *it == state).count() as i64;
                family.encode_family(&[("state", *state)])?.encode_gauge(&count)
            })
        };
        let found = records.machines.all().iter().map(|it| machine_state(it)).collect();
        count("labs_machines", "Machines.", &["starting", "free", "in_use", "failed", "leaving"], found)?;
        let found = records.claims.all().iter().map(|it| claim_state(&machines::current(records, it))).collect();
        count("labs_claims", "Claims.", &["waiting", "starting", "ready", "error", "leaving"], found)?;
        let found = records.sessions.all().iter().map(|it| session_state(records, it)).collect();
        count("labs_sessions", "Sessions.", &["active", "paused", "leaving"], found)
    }
}

fn machine_state(machine: &VirtualMachine) -> &'static str {
    match machine {
        it if !it.status.failure.is_empty() => "failed",
        it if !machines::is_sound(it) => "leaving",
        it if !machines::is_running(it) => "starting",
        it if it.spec.vm_claim_id.is_empty() => "free",
        _ => "in_use",
    }
}

fn claim_state(claim: &VirtualMachineClaim) -> &'static str {
    match &claim.status {
        it if it.tainted || claim.is_deleting() => "leaving",
        it if it.ready => "ready",
        it if it.bound => "starting",
        it if it.error => "error",
        _ => "waiting",
    }
}

fn session_state(records: &Records, session: &Session) -> &'static str {
    match sessions::is_live(records, session, Timestamp::now()) {
        true if session.status.paused => "paused",
        true => "active",
        false => "leaving",
    }
}
