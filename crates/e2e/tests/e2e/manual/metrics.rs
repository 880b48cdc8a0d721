//! The reference of the metrics, from what running controllers serve.
//!
//! A scrape has every metric's name, type and help, but shows labels only on samples. So labels are listed here, and
//! each sample is held against the list.

use std::collections::BTreeMap;
use std::{env, fs};

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{Listener, Scene, manifest};
use serde_json::json;

use super::repository;

const PAGE: &str = "docs/reference/metrics.md";

const INTRODUCTION: &str = "\
<!-- `make reference` writes this page from the code. -->

# Metrics

Each process serves those of its own components at `/metrics`, on `--metrics-listen`. CPU is in cores. The label `queue`
is a ClusterQueue's name, or `(built-in)`. [Alerts](../alerts.md) has rules for them.

| Name | Type | Labels | Meaning |
|---|---|---|---|
";

/// Labels, and the metrics that have them, by the names that they are registered under.
const LABELS: &[(&str, &str)] = &[
    ("action", "observed_decisions observed_jobs"),
    ("action outcome", "labs_tofu_runs"),
    ("cluster", "cluster_admitted_jobs cluster_anchors cluster_leaving cluster_nodes cluster_placeholders"),
    ("cluster", "cluster_reachable cluster_reserved_nodes cluster_usable_nodes"),
    ("cluster resource", "cluster_admitted cluster_capacity cluster_used"),
    ("cluster verb code", "api_requests"),
    ("controller", "garden_cm_worker_amount"),
    ("direction", "ssh_tunnel_bytes"),
    ("method route", "labs_http_request_seconds"),
    ("method route code", "labs_http_requests"),
    ("namespace phase", "appwrapper_phase"),
    ("namespace schedule", "schedule_active_runs schedule_healthy schedule_last_success_duration_seconds"),
    ("namespace schedule", "schedule_last_success_time_seconds schedule_missed_slots schedule_next_time_seconds"),
    ("namespace schedule", "schedule_ready"),
    ("node", "offload_target_up"),
    ("node state", "offload_pods"),
    ("phase", "reservations schedule_runs"),
    ("provisioner", "labs_machine_failures labs_machine_starts"),
    ("queue", "queue_active queue_admitted_jobs queue_pending_jobs"),
    ("queue cluster", "admission_wait_seconds admissions preemptions"),
    ("queue cluster reason", "job_stops"),
    ("queue flavor resource", "queue_quota_borrowed queue_quota_nominal queue_quota_used"),
    ("reason", "bastions_deleted reservation_events ssh_refusals ssh_tunnels_closed"),
    ("result", "labs_shell_checks"),
    ("rival reason", "observed_disagreements"),
    ("route code", "labs_shell_requests"),
    ("state", "labs_claims labs_machines labs_sessions"),
    ("version", "build"),
];

/// One metric, as scraped.
#[derive(Default)]
struct Family<'a> {
    kind: &'a str,
    help: &'a str,
    samples: Vec<&'a str>,
}

pub async fn the_page_of_metrics_is_current(scene: &Scene) -> Result<()> {
    let controller = scene.testbed.run(&["--labs-run-terraform"]).await?;
    // A little work, so that more of the metrics have samples.
    scene.nodes(scene.hub(), 1, "2").await?;
    scene.queue(2).await?;
    scene.start(scene.job("counted"), 1).await?;
    let spec = json!({"schedule": "@yearly", "target": {"job": {"spec": manifest::job("yearly")["spec"]}}});
    let schedule = scene.submit(manifest::object("roadstead.dev/v1alpha1", "Schedule", "yearly").spec(spec)).await?;
    scene.hub().until(&schedule, "is ready", |schedule| schedule.is("Ready")).await?;
    controller.get(Listener::Http, "/scenario/list").await?;
    controller.get(Listener::Shell, "/shell/healthz").await?;
    let (_, scrape) = controller.get(Listener::Metrics, "/metrics").await?;
    controller.stop().await?;
    let observer = scene.testbed.run(&["--observe"]).await?;
    let (_, observed) = observer.get(Listener::Metrics, "/metrics").await?;
    observer.stop().await?;

    let page = page(&families(&(scrape + &observed))?)?;
    if env::var_os("UPDATE_GENERATED").is_some_and(|value| value == "1") {
        fs::write(repository(PAGE), &page)?;
    }
    ensure!(fs::read_to_string(repository(PAGE))? == page, "`{PAGE}` is stale; run `make reference`");
    Ok(())
}

fn families(scrape: &str) -> Result<BTreeMap<&str, Family<'_>>> {
    let (mut families, mut current) = (BTreeMap::<_, Family>::new(), "");
    for line in scrape.lines() {
        match Vec::from_iter(line.splitn(4, ' '))[..] {
            ["#", "HELP", name, help] => (families.entry(name).or_default().help, current) = (help, name),
            ["#", "TYPE", name, kind] => families.entry(name).or_default().kind = kind,
            ["#", ..] => {}
            _ => families.get_mut(current).context("a sample has no description")?.samples.push(line),
        }
    }
    Ok(families)
}

fn page(families: &BTreeMap<&str, Family<'_>>) -> Result<String> {
    let listed = LABELS.iter().flat_map(|(labels, names)| names.split(' ').map(move |name| (name, *labels)));
    let (mut listed, mut page) = (BTreeMap::from_iter(listed), INTRODUCTION.to_owned());
    for (name, Family { kind, help, samples }) in families {
        let labels = listed.remove(name.trim_start_matches("roadstead_"));
        ensure!(labels.is_some() || !samples.is_empty(), "add the labels of `{name}` to `LABELS`");
        let labels = Vec::from_iter(labels.unwrap_or_default().split_whitespace());
        for sample in samples {
            ensure!(labels_of(sample) == labels, "`LABELS` gives `{name}` {labels:?}, but a sample is {sample}");
        }
        let suffix = match *kind {
            "counter" => "_total",
            "info" => "_info",
            _ => "",
        };
        let labels = Vec::from_iter(labels.iter().map(|label| format!("`{label}`"))).join(", ");
        page += &format!("| `{name}{suffix}` | {kind} | {labels} | {} |\n", help.trim_end_matches('.'));
    }
    ensure!(listed.is_empty(), "`LABELS` has metrics that are not served: {:?}", listed.keys());
    Ok(page)
}

/// The names of a sample's labels, but for a histogram's bound.
fn labels_of(sample: &str) -> Vec<&str> {
    let between_values = sample.split('"').step_by(2);
    let names = between_values.filter_map(|text| text.strip_suffix('=')?.rsplit(['{', ',']).next());
    names.filter(|name| *name != "le").collect()
}
