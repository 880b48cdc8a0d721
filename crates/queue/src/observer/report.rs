//! The three ways in which verdicts are told: as lines of the log, as metrics, and as a listing.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use roadstead_planner::{Allocation, JobKey, Reason};
use roadstead_runtime::Metrics;
use serde_json::{Value, json};

use super::Observer;
use super::picture::{Disagreement, Entry, News, Picture, Verdict};
use crate::lifecycle::Why;

const ACTIONS: [&str; 4] = ["admit", "preempt", "wait", "stop"];

type Labels = Vec<(&'static str, &'static str)>;

#[derive(Default)]
pub(super) struct Reporter {
    jobs: Family<Labels, Gauge>,
    decisions: Family<Labels, Counter>,
    agreements: Counter,
    disagreements: Family<Labels, Counter>,
}

impl Reporter {
    pub fn register(metrics: &Metrics) -> Reporter {
        let own = Reporter::default();
        metrics.register("observed_jobs", "Jobs by what Roadstead would do with them now", own.jobs.clone());
        metrics.register("observed_decisions", "Changes in what Roadstead would do with a job", own.decisions.clone());
        let help = "Jobs that the rival started, and that Roadstead would have started too";
        metrics.register("observed_agreements", help, own.agreements.clone());
        let help = "Jobs that the rival started or held, where Roadstead would not have";
        metrics.register("observed_disagreements", help, own.disagreements.clone());
        own
    }

    pub fn tell(&self, news: &[(JobKey, News)], picture: &Picture) {
        for (entry, item) in news.iter().filter_map(|(key, item)| Some((picture.get(key)?, item))) {
            let (kind, job) = (&entry.seen.kind, entry.name());
            match item {
                News::Decided(verdict) => {
                    tracing::info!(%kind, %job, "{}", sentence(verdict));
                    self.decisions.get_or_create(&vec![("action", action(verdict))]).inc();
                }
                News::Agreed => {
                    tracing::debug!(%kind, %job, "the rival has started it too");
                    self.agreements.inc();
                }
                News::Disagreed(disagreement) => {
                    let (rival, verdict) = sides(disagreement);
                    tracing::info!(%kind, %job, "disagreement: the rival {rival} it; Roadstead {}", sentence(verdict));
                    self.disagreements.get_or_create(&vec![("rival", rival), ("reason", cause(verdict).0)]).inc();
                }
            }
        }
        for wanted in ACTIONS {
            let count = picture.entries().filter(|it| it.verdict.as_ref().map(action) == Some(wanted)).count();
            self.jobs.get_or_create(&vec![("action", wanted)]).set(count.try_into().unwrap_or(i64::MAX));
        }
    }
}

/// Every job that waits or runs, by namespace and name.
pub(super) async fn list(State(observer): State<Arc<Observer>>) -> Result<Json<Value>, (StatusCode, &'static str)> {
    if !observer.is_synced() {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "the hub's jobs are not loaded\n"));
    }
    let picture = observer.picture.lock();
    let mut entries: Vec<&Entry> = picture.entries().collect();
    entries.sort_by_key(|&entry| (&entry.seen.job.namespace, &entry.seen.job.name));
    Ok(Json(json!({"jobs": entries.into_iter().map(job).collect::<Vec<_>>()})))
}

fn job(entry: &Entry) -> Value {
    let disagreement = entry.disagreement.as_ref().map(sides);
    json!({
        "kind": entry.seen.kind,
        "namespace": entry.seen.job.namespace,
        "name": entry.seen.job.name,
        "queue": entry.seen.job.queue,
        "state": if entry.allocation.is_some() { "running" } else { "waiting" },
        "decision": entry.verdict.as_ref().map(decision),
        "disagreement": disagreement.map(|(rival, verdict)| json!({"rival": rival, "roadstead": decision(verdict)})),
    })
}

fn decision(verdict: &Verdict) -> Value {
    let (reason, message) = cause(verdict);
    let mut decision = json!({"action": action(verdict), "reason": reason, "message": message});
    match verdict {
        Verdict::Admit(allocation) => {
            decision["cluster"] = json!(allocation.cluster);
            decision["nodes"] = json!(nodes(allocation));
        }
        Verdict::Preempt(victims) => decision["victims"] = victims.iter().map(|(name, _)| name.as_str()).collect(),
        _ => {}
    }
    decision
}

fn sides(disagreement: &Disagreement) -> (&'static str, &Verdict) {
    match disagreement {
        Disagreement::Started(verdict) => ("started", verdict),
        Disagreement::Held(verdict) => ("held", verdict),
    }
}

fn action(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Admit(_) => "admit",
        Verdict::Preempt(_) => "preempt",
        Verdict::Wait(_) | Verdict::Refuse(_) => "wait",
        Verdict::Stop(_) => "stop",
    }
}

fn sentence(verdict: &Verdict) -> String {
    format!("would {}: {}", action(verdict), cause(verdict).1)
}

/// A CamelCase word and a sentence.
fn cause(verdict: &Verdict) -> (&'static str, String) {
    match verdict {
        Verdict::Admit(allocation) => {
            let nodes: Vec<_> = nodes(allocation).into_keys().collect();
            let place = match &nodes[..] {
                [] => String::new(),
                [node] => format!(", on node {node}"),
                [node, others @ ..] => format!(", on node {node} and {} more", others.len()),
            };
            ("Fits", format!("It fits cluster {}{place}", allocation.cluster))
        }
        Verdict::Preempt(victims) => {
            let clauses: Vec<_> = victims.iter().map(|(name, reason)| format!("{name} {reason}")).collect();
            (Reason::WaitingForVictims.code(), format!("It fits after stopping {}", clauses.join("; ")))
        }
        Verdict::Wait(reason) => Why::Planner(reason.clone()).describe(None),
        Verdict::Refuse(invalid) => Why::Invalid(invalid.clone()).describe(None),
        Verdict::Stop(reason) => (reason.code(), format!("It is preempted {reason}")),
    }
}

/// How many pods go on each node.
fn nodes(allocation: &Allocation) -> BTreeMap<&str, u32> {
    let mut nodes = BTreeMap::<_, u32>::new();
    for (node, pods) in allocation.pod_sets.iter().flat_map(|set| &set.nodes) {
        *nodes.entry(node.as_str()).or_default() += pods;
    }
    nodes
}
