//! Gauges of depth and use, read from the planner when they are scraped. They cost nothing in between.

use std::fmt;
use std::sync::Weak;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use roadstead_api::names::AT_RISK_CONDITION;
use roadstead_api::reservation::Phase;
use roadstead_planner::{QueueName, Resources};

use crate::Ledger;

/// A queue's name in labels, where jobs name none. No ClusterQueue can be called this.
pub const BUILT_IN_QUEUE: &str = "(built-in)";

#[derive(Debug)]
pub(crate) struct LedgerMetrics(pub(crate) Weak<Ledger>);

impl Collector for LedgerMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let Some(ledger) = self.0.upgrade() else { return Ok(()) };
        encode_queues(&ledger, &mut encoder)?;
        encode_clusters(&ledger, &mut encoder)?;
        encode_reservations(&ledger, &mut encoder)?;
        let help = "Whether Kueue runs in the hub, so that its queues are left alone.";
        let mut gauge = encoder.encode_descriptor("kueue_installed", help, None, MetricType::Gauge)?;
        gauge.encode_gauge(&i64::from(ledger.kueue_is_installed()))
    }
}

fn encode_queues(ledger: &Ledger, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
    // The lock is taken for one queue at a time, so that a scrape never holds up an admission for long.
    let status = |name: QueueName| {
        let label = match &name {
            QueueName::BuiltIn => BUILT_IN_QUEUE.to_owned(),
            QueueName::Cluster(name) => name.clone(),
            QueueName::Local { .. } => return None,
        };
        Some((label, ledger.read(|planner| planner.queue_status(&name))?))
    };
    let queues: Vec<_> = ledger.read(|planner| planner.queues()).into_iter().filter_map(status).collect();

    let each = || queues.iter().map(|(name, status)| ([("queue", name.as_str())], status));
    let active = each().map(|(labels, it)| (labels, f64::from(it.inactive.is_none())));
    gauge(encoder, "queue_active", "Whether the queue can admit jobs.", active)?;
    gauge(encoder, "queue_pending_jobs", "Jobs that wait.", each().map(|(labels, it)| (labels, it.pending as f64)))?;
    let admitted = each().map(|(labels, it)| (labels, it.admitted as f64));
    gauge(encoder, "queue_admitted_jobs", "Jobs that hold room.", admitted)?;

    let quota = |pick: fn(&roadstead_planner::QuotaUsage) -> u64| {
        each().flat_map(move |([queue], status)| {
            status.usage.iter().map(move |usage| {
                let labels =
                    [queue, ("flavor", usage.flavor.as_deref().unwrap_or_default()), ("resource", &usage.resource)];
                (labels, in_base_units(&usage.resource, pick(usage)))
            })
        })
    };
    gauge(encoder, "queue_quota_nominal", "The quota that the queue owns.", quota(|it| it.nominal))?;
    gauge(encoder, "queue_quota_used", "What the queue's admitted jobs hold.", quota(|it| it.used))?;
    gauge(encoder, "queue_quota_borrowed", "What the queue uses beyond its own.", quota(|it| it.borrowed))
}

fn encode_clusters(ledger: &Ledger, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let clusters = ledger.fleet.clusters();
    let usages: Vec<_> = clusters
        .iter()
        .filter_map(|cluster| Some((cluster.name(), ledger.read(|planner| planner.cluster_usage(cluster.name()))?)))
        .collect();

    let each = || usages.iter().map(|(name, usage)| ([("cluster", name.as_str())], usage));
    let usable = each().map(|(labels, it)| (labels, it.usable_nodes as f64));
    gauge(encoder, "cluster_nodes", "Nodes of the cluster.", each().map(|(labels, it)| (labels, it.nodes as f64)))?;
    gauge(encoder, "cluster_usable_nodes", "Nodes that are ready and not cordoned.", usable)?;
    let jobs = each().map(|(labels, it)| (labels, it.jobs as f64));
    gauge(encoder, "cluster_admitted_jobs", "Jobs that hold room on the cluster.", jobs)?;

    let amounts = |pick: fn(&roadstead_planner::ClusterUsage) -> &Resources| {
        each().flat_map(move |([cluster], usage)| {
            pick(usage).iter().map(move |(name, amount)| ([cluster, ("resource", name)], in_base_units(name, amount)))
        })
    };
    gauge(encoder, "cluster_capacity", "What the usable nodes offer.", amounts(|it| &it.capacity))?;
    gauge(encoder, "cluster_used", "What all pods request, planned ones included.", amounts(|it| &it.used))?;
    gauge(encoder, "cluster_admitted", "What the jobs admitted there request.", amounts(|it| &it.admitted))
}

fn encode_reservations(ledger: &Ledger, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let reservations = ledger.reservations();
    let statuses = || reservations.iter().map(|reservation| reservation.status.as_ref());
    let in_phase = |phase| statuses().filter(|it| it.map(|status| status.phase).unwrap_or_default() == phase).count();
    let phases = Phase::ALL.into_iter().map(|phase| ([("phase", phase.as_str())], in_phase(phase) as f64));
    gauge(encoder, "reservations", "Reservations in each phase.", phases)?;
    let risks = statuses().filter_map(|status| status?.condition(AT_RISK_CONDITION)).filter(|it| it.status == "True");
    let help = "Reservations that are booked but may not get their room.";
    encoder
        .encode_descriptor("reservations_at_risk", help, None, MetricType::Gauge)?
        .encode_gauge(&(risks.count() as f64))?;

    let mut held = Vec::new();
    for (cluster, marks) in ledger.books.lock().fresh_marks() {
        let tainted = marks.nodes().filter(|(_, marks)| marks.is_tainted).count();
        let placeholders: usize = marks.nodes().map(|(_, marks)| marks.placeholders.len()).sum();
        held.push((cluster.name().clone(), tainted as f64, placeholders as f64));
    }
    let tainted = held.iter().map(|(name, tainted, _)| ([("cluster", name.as_str())], *tainted));
    gauge(encoder, "cluster_reserved_nodes", "Nodes that are tainted to guard reserved room.", tainted)?;
    let placeholders = held.iter().map(|(name, _, placeholders)| ([("cluster", name.as_str())], *placeholders));
    gauge(encoder, "cluster_placeholders", "Pods that hold reserved room.", placeholders)
}

fn gauge<'a, const LABELS: usize>(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    samples: impl Iterator<Item = ([(&'static str, &'a str); LABELS], f64)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    for (labels, value) in samples {
        // The encoder does not escape values, and a resource's name is any text that its author chose.
        if labels.iter().all(|(_, text)| !text.contains(['"', '\\', '\n'])) {
            family.encode_family(&labels)?.encode_gauge(&value)?;
        }
    }
    Ok(())
}

/// Cores instead of millicores, as is the custom.
fn in_base_units(resource: &str, amount: u64) -> f64 {
    if resource == "cpu" { amount as f64 / 1000.0 } else { amount as f64 }
}
