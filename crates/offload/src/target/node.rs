//! What a virtual node should look like. Labels and taints that others have put on it are left alone.

use std::net::SocketAddr;

use jiff::Timestamp;
use roadstead_api::admiralty::keys::{PREFIX, PROVIDER, PROVIDER_KEY};
use roadstead_api::names::CLUSTER_LABEL;
use roadstead_ledger::pinning::{extend_list, object_at};
use roadstead_planner::{Labels, Node};
use serde::Deserialize as _;
use serde_json::{Value, json};

use super::Settings;
use super::summary::Summary;
use crate::labels::pattern;
use crate::names::{self, LONGEST_LABEL, Part};
use crate::proxy::status::{condition, time};

/// On a virtual node: the keys of the labels that Roadstead put there, separated by commas.
pub const OWN_LABELS_ANNOTATION: &str = "roadstead.dev/own-labels";

const BASE_LABELS: [(&str, &str); 5] = [
    ("type", "virtual-kubelet"),
    (PROVIDER_KEY, PROVIDER),
    ("kubernetes.io/role", "cluster"),
    ("alpha.service-controller.kubernetes.io/exclude-balancer", "true"),
    ("node.kubernetes.io/exclude-from-external-load-balancers", "true"),
];

/// Whether a target takes pods, in the words of a condition.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Readiness {
    pub(super) is_ready: bool,
    pub(super) reason: &'static str,
    pub(super) message: String,
}

impl Readiness {
    /// The `Ready` condition that follows the one in `status`.
    pub(super) fn condition(&self, status: &Value, now: Timestamp) -> Value {
        let (before, holds) = (condition(status, "Ready"), if self.is_ready { "True" } else { "False" });
        let since = before.get("lastTransitionTime").filter(|_| before["status"] == holds).cloned();
        let since = since.unwrap_or_else(|| time(now));
        json!({"type": "Ready", "status": holds, "reason": self.reason, "message": self.message, "lastTransitionTime": since})
    }
}

/// `node` with the labels and the taint that it should have. While `summary` is unknown, its labels stay as they are.
pub(super) fn labelled(node: &Value, name: &str, settings: &Settings, summary: Option<&Summary>) -> Value {
    let mut labels = Labels::deserialize(&node["metadata"]["labels"]).unwrap_or_default();
    let own_keys = node["metadata"]["annotations"][OWN_LABELS_ANNOTATION].as_str().unwrap_or_default();
    let before: Labels = own_keys.split(',').filter_map(|key| labels.remove_entry(key)).collect();

    let excluded = settings.excluded_labels.as_deref().and_then(|text| pattern(text).ok());
    let mut own = summary.map_or(before, |summary| summary.labels.clone());
    // A target must not be able to pass for another.
    own.retain(|key, value| {
        let is_excluded = excluded.as_ref().is_some_and(|it| it.is_match(&format!("{key}={value}")));
        !is_excluded && !key.starts_with(PREFIX) && key != CLUSTER_LABEL
    });
    own.extend(settings.labels.clone());
    own.extend(BASE_LABELS.map(|(key, value)| (key.to_owned(), value.to_owned())));
    own.insert("kubernetes.io/hostname".to_owned(), names::join(&[Part::Fixed(name)], LONGEST_LABEL));

    let mut node = node.clone();
    let own_keys = own.keys().map(String::as_str).collect::<Vec<_>>().join(",");
    object_at(&mut node, &["metadata", "annotations"]).insert(OWN_LABELS_ANNOTATION.to_owned(), own_keys.into());
    labels.extend(own);
    (node["metadata"]["name"], node["metadata"]["labels"]) = (name.into(), json!(labels));
    let taint = json!({"key": PROVIDER_KEY, "value": PROVIDER, "effect": "NoSchedule"});
    extend_list(object_at(&mut node, &["spec"]), "taints", [taint]);
    node
}

/// The status that follows `before`, with no heartbeat.
pub(super) fn status(
    before: &Value,
    readiness: &Readiness,
    summary: Option<&Summary>,
    kubelet: Option<SocketAddr>,
    now: Timestamp,
) -> Value {
    json!({
        "conditions": [readiness.condition(before, now)],
        "capacity": summary.map_or_else(|| before["capacity"].clone(), |summary| json!(summary.capacity)),
        "allocatable": summary.map_or_else(|| before["allocatable"].clone(), |summary| json!(summary.allocatable)),
        "addresses": kubelet.map(|address| json!([{"type": "InternalIP", "address": address.ip()}])),
        "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.map_or(0, |address| address.port())}},
        "nodeInfo": {"kubeletVersion": concat!("v", env!("CARGO_PKG_VERSION"), "-roadstead")},
    })
}

/// Whether Roadstead made a virtual node, or has taken it over.
pub(super) fn is_ours(node: &Value) -> bool {
    node["metadata"]["annotations"][OWN_LABELS_ANNOTATION].is_string()
}

/// A virtual node as the board sees it. Whether its target answers is known better than the node says.
pub(crate) fn as_planned(node: &Value) -> Node {
    Node {
        name: node["metadata"]["name"].as_str().unwrap_or_default().to_owned(),
        labels: Labels::deserialize(&node["metadata"]["labels"]).unwrap_or_default(),
        taints: Vec::deserialize(&node["spec"]["taints"]).unwrap_or_default(),
        cordoned: node["spec"]["unschedulable"] == true,
        ready: true,
        ..Node::default()
    }
}

#[cfg(test)]
mod tests {
    use roadstead_api::admiralty::keys::TARGET_NAMESPACE_LABEL;

    use super::*;

    #[test]
    fn only_our_own_labels_come_and_go() {
        let labels = |value| Labels::deserialize(value).unwrap();
        let settings = Settings { labels: labels(json!({TARGET_NAMESPACE_LABEL: "mine"})), ..Settings::default() };
        let claimed = json!({"region": "eu", "gpu": "a100", "type": "real", TARGET_NAMESPACE_LABEL: "theirs"});
        let summary = Summary { labels: labels(claimed), ..Summary::default() };
        let given = json!({"metadata": {"labels": {"admin": "yes"}}, "spec": {"taints": [{"key": "admin"}]}});
        let read = |node: &Value| {
            let keys = ["admin", "region", "gpu", "type", TARGET_NAMESPACE_LABEL];
            keys.map(|key| node["metadata"]["labels"][key].as_str().unwrap_or("-")).join(" ")
        };

        let node = labelled(&given, "n", &settings, Some(&summary));
        assert_eq!(read(&node), "yes eu a100 virtual-kubelet mine");
        assert_eq!(node["spec"]["taints"].as_array().unwrap().len(), 2);
        assert_eq!(labelled(&node, "n", &settings, Some(&summary)), node);
        assert_eq!(labelled(&node, "n", &settings, None), node);
        assert_eq!(read(&labelled(&node, "n", &settings, Some(&Summary::default()))), "yes - - virtual-kubelet mine");

        for (excluded, expected) in [("^gpu=a", "yes eu - virtual-kubelet mine"), ("(", &read(&node))] {
            let settings = Settings { excluded_labels: Some(excluded.to_owned()), ..settings.clone() };
            assert_eq!(read(&labelled(&node, "n", &settings, Some(&summary))), expected);
        }
    }
}
