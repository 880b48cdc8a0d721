//! Keeps v1beta2 wrappers away from hardware that Autopilot has labelled as sick.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use roadstead_api::names;
use roadstead_fleet::Cluster;
use roadstead_ledger::podspec::{Defaults, PodTemplate};
use roadstead_planner::{ClusterName, Taint, TaintEffect};
use roadstead_runtime::{Resource, Scope, Store, Watch};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Queue;
use crate::attempt::Attempt;
use crate::manifest::{extend_list, object_at, require_of_nodes};

#[derive(Debug, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Autopilot {
    inject_anti_affinities: bool,
    monitor_nodes: bool,
    /// Node labels that are treated as taints, for pods that request the resource.
    resource_taints: BTreeMap<String, Vec<Taint>>,
    prefer_no_schedule_weight: i32,
}

impl Default for Autopilot {
    fn default() -> Self {
        let levels = [
            ("WARN", TaintEffect::PreferNoSchedule),
            ("TESTING", TaintEffect::NoSchedule),
            ("EVICT", TaintEffect::NoExecute),
        ];
        let taints = levels.map(|(value, effect)| Taint {
            key: names::GPU_HEALTH_LABEL.to_owned(),
            value: value.to_owned(),
            effect,
        });
        Autopilot {
            inject_anti_affinities: true,
            monitor_nodes: true,
            resource_taints: [("nvidia.com/gpu".to_owned(), taints.to_vec())].into(),
            prefer_no_schedule_weight: 50,
        }
    }
}

impl Autopilot {
    /// Gives a pod template the node affinity that its requests call for.
    pub fn keep_off_sick_nodes(&self, template: &mut Value) {
        let requests = PodTemplate::from_value(template).and_then(|it| it.spec.requests(&Defaults::default()));
        let Some(requests) = requests.ok().filter(|_| self.inject_anti_affinities) else { return };
        let mut avoided: BTreeMap<(bool, &str), Vec<&str>> = BTreeMap::new();
        for (_, taints) in self.resource_taints.iter().filter(|(resource, _)| requests.get(resource) > 0) {
            for Taint { key, value, effect } in taints {
                avoided.entry((*effect == TaintEffect::PreferNoSchedule, key)).or_default().push(value);
            }
        }
        for ((is_preference, key), values) in avoided {
            let requirement = json!({"key": key, "operator": "NotIn", "values": values});
            if is_preference {
                let term = json!({"weight": self.prefer_no_schedule_weight, "preference": {"matchExpressions": [requirement]}});
                let affinity = object_at(template, &["spec", "affinity", "nodeAffinity"]);
                extend_list(affinity, "preferredDuringSchedulingIgnoredDuringExecution", [term]);
            } else {
                require_of_nodes(template, "matchExpressions", &requirement);
            }
        }
    }
}

/// The nodes on which a pod of the attempt uses hardware that must be vacated.
pub(super) fn sick_nodes(attempt: &Attempt<'_>) -> Vec<String> {
    let queue = attempt.turn.queue;
    let autopilot = &queue.reader.settings.current().autopilot;
    let mut sick = BTreeSet::new();
    for (resource, taints) in autopilot.resource_taints.iter().filter(|_| autopilot.monitor_nodes) {
        let users = attempt.pods.iter().filter(|pod| !pod.phase.is_finished() && pod.requests.get(resource) > 0);
        let used: BTreeSet<_> = users.filter_map(|pod| pod.node.as_ref()).collect();
        for taint in taints.iter().filter(|taint| taint.effect == TaintEffect::NoExecute && !used.is_empty()) {
            sick.extend(queue.alarms.labelled(&attempt.cluster, taint).into_iter().filter(|node| used.contains(node)));
        }
    }
    sick.into_iter().collect()
}

/// Watches on the nodes that carry a label, opened when a running pod first has reason to care.
pub(crate) struct NodeAlarms {
    queue: Weak<Queue>,
    watched: Mutex<HashMap<(ClusterName, String), Alarm>>,
}

struct Alarm {
    nodes: Arc<Store<Presence>>,
    _watch: Watch,
}

#[derive(PartialEq, Deserialize)]
struct Presence {}

impl NodeAlarms {
    pub fn new(queue: Weak<Queue>) -> NodeAlarms {
        NodeAlarms { queue, watched: Mutex::default() }
    }

    fn labelled(&self, cluster: &Cluster, label: &Taint) -> Vec<String> {
        let Some(watches) = cluster.watches() else { return Vec::new() };
        let (name, selector) = (cluster.name().clone(), format!("{}={}", label.key, label.value));
        let mut watched = self.watched.lock();
        let alarm = watched.entry((name.clone(), selector.clone())).or_insert_with(|| {
            let queue = self.queue.clone();
            let nodes = Store::new(move |_| drop(queue.upgrade().inspect(|queue| queue.give_turns_on(&name))));
            let scope = Scope::all(Resource::NODES).with_labels(selector).metadata_only();
            Alarm { _watch: watches.subscribe(scope, nodes.clone()), nodes }
        });
        alarm.nodes.objects().into_iter().map(|(key, _)| key.name).collect()
    }

    /// Ends the watches on a cluster that has left or has new credentials.
    pub fn forget(&self, cluster: &ClusterName) {
        self.watched.lock().retain(|(name, _), _| name != cluster);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pods_that_use_the_hardware_avoid_sick_nodes() {
        let affinity = |limits: Value| {
            let mut template = json!({"spec": {"containers": [{"resources": {"limits": limits}}]}});
            Autopilot::default().keep_off_sick_nodes(&mut template);
            template["spec"]["affinity"]["nodeAffinity"].take()
        };
        assert_eq!(affinity(json!({"cpu": 1})), Value::Null);
        let gpu = affinity(json!({"nvidia.com/gpu": 1}));
        let required = &gpu["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"][0];
        assert_eq!(required["matchExpressions"][0]["values"], json!(["TESTING", "EVICT"]));
        let preferred = &gpu["preferredDuringSchedulingIgnoredDuringExecution"][0]["preference"];
        assert_eq!(preferred["matchExpressions"][0]["values"], json!(["WARN"]));
    }
}
