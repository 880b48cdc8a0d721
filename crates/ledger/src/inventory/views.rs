//! Slim views of the objects that make up a cluster's inventory, and their forms in the planner.

use roadstead_api::admiralty::keys::{PROVIDER, PROVIDER_KEY, PROXY_SCHEDULER};
use roadstead_api::names::{
    APPWRAPPER_LABEL, ATTEMPT_LABEL, HUB, HUB_LABEL, JOB_UID_LABEL, MCAD_APPWRAPPER_LABEL, PLACEHOLDER_LABEL,
    PLACEMENT_GATE, POD_SET_LABEL, RESERVATION_GATE, RESERVATION_LABEL, RESERVED_TAINT,
};
use roadstead_planner::{Affinity, ClusterName, Labels, Node, Pod, PodSet, ResourceQuota, Taint, Time};
use roadstead_runtime::{ObjectKey, Raw};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::pods::{OwnedPod, Owner, PodPhase, PodRecord, Sighting};
use crate::holding::{Joiner, Placeholder, PlaceholderState};
use crate::job_key;
use crate::observing::Operator;
use crate::podspec::{Container, Footprint, PodTemplate, Quantities, Requirements, Source, VolumeSource, or_default};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub(super) labels: Labels,
    pub(super) deletion_timestamp: Option<jiff::Timestamp>,
    creation_timestamp: Option<jiff::Timestamp>,
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "roadstead.dev/node")]
    planned_node: Option<String>,
    #[serde(rename = "roadstead.dev/slot")]
    slot: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

fn holds(conditions: &[Condition], name: &str) -> bool {
    conditions.iter().any(|condition| condition.r#type == name && condition.status == "True")
}

#[derive(Deserialize)]
pub(super) struct NamespaceView {
    pub(super) metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeView {
    metadata: Metadata,
    spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    allocatable: Quantities,
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<Condition>,
}

impl NodeView {
    /// Whether it stands for another cluster, and so has no room of its own.
    pub(super) fn is_virtual(&self) -> bool {
        self.metadata.labels.get(PROVIDER_KEY).is_some_and(|provider| provider == PROVIDER)
    }

    /// Removes the taint with which this hub guards reserved room, and says whether it was there.
    pub(super) fn take_taint(&mut self, hub_id: &str) -> bool {
        self.spec.taints.extract_if(.., |taint| taint.key == RESERVED_TAINT && taint.value == hub_id).count() > 0
    }

    pub(super) fn into_node(self, name: &str) -> Node {
        Node {
            name: name.to_owned(),
            labels: self.metadata.labels,
            taints: self.spec.taints,
            allocatable: self.status.allocatable.observed(),
            ready: holds(&self.status.conditions, "Ready"),
            cordoned: self.spec.unschedulable || self.metadata.deletion_timestamp.is_some(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct QuotaView {
    spec: QuotaSpec,
    status: QuotaStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuotaSpec {
    hard: Quantities,
    scopes: Vec<IgnoredAny>,
    scope_selector: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct QuotaStatus {
    used: Quantities,
}

impl QuotaView {
    /// `None` for a quota with scopes, since the planner cannot tell which pods it covers.
    pub(super) fn into_quota(self, key: &ObjectKey) -> Option<ResourceQuota> {
        (self.spec.scopes.is_empty() && self.spec.scope_selector.is_none()).then(|| ResourceQuota {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            hard: self.spec.hard.observed(),
            used: self.status.used.observed(),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PodView {
    metadata: Metadata,
    spec: PodSpec,
    status: PodStatus,
}

/// Narrower than a template's view, so that no field which cannot matter to a bound pod keeps it from being counted.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
    scheduler_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Requirements,
    overhead: Quantities,
    host_network: bool,
    affinity: Affinity,
    scheduling_gates: Vec<Gate>,
    volumes: Vec<VolumeSource>,
}

#[derive(Deserialize)]
struct Gate {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: PodPhase,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    running: Option<IgnoredAny>,
    terminated: Option<Terminated>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terminated {
    exit_code: i32,
}

impl PodView {
    /// A pod with none of our marks of an owner may have the mark of one of these `operators`.
    pub(super) fn into_sighting(self, cluster: &ClusterName, raw: &Raw, operators: &[Operator]) -> Sighting {
        let alias = || operators.iter().find_map(|operator| operator.alias_in(&self.metadata.labels));
        let owner = self.owner(raw.namespace());
        let owner = owner.or_else(|| Some(Owner::Wrapper(ObjectKey::new(raw.namespace(), alias()?))));
        let is_proxy = self.spec.scheduler_name == PROXY_SCHEDULER;
        let takes_room = !self.spec.node_name.is_empty() && !self.status.phase.is_finished() && !is_proxy;
        if owner.is_none() && !takes_room {
            return Sighting::default();
        }
        let record = owner.map(|owner| (owner, self.record(cluster, raw)));
        let pod = self.into_pod(raw);
        let owned = record
            .map(|(owner, record)| OwnedPod { owner, record: PodRecord { requests: pod.requests.clone(), ..record } });
        Sighting { bound: takes_room.then_some(pod), owned }
    }

    fn into_pod(self, raw: &Raw) -> Pod {
        let footprint = Footprint {
            containers: &self.spec.containers,
            init_containers: &self.spec.init_containers,
            resources: &self.spec.resources,
            overhead: &self.spec.overhead,
            host_network: self.spec.host_network,
        };
        let (size, host_ports) = (footprint.size(Source::Pod).unwrap_or_default(), footprint.host_ports());
        Pod {
            namespace: raw.namespace().to_owned(),
            name: raw.name().to_owned(),
            node: self.spec.node_name,
            requests: size.requests,
            limits: size.limits,
            reservation: self.metadata.labels.get(RESERVATION_LABEL).cloned(),
            labels: self.metadata.labels,
            anti_affinity: self.spec.affinity.pod_anti_affinity.required,
            host_ports,
            claims: self.spec.volumes.into_iter().filter_map(VolumeSource::into_claim).collect(),
            owner: None,
        }
    }

    /// The pod as a placeholder, if it is one of this hub's.
    pub(super) fn placeholder(&self, hub_id: &str, raw: &Raw) -> Option<Placeholder> {
        let Metadata { labels, annotations, deletion_timestamp, .. } = &self.metadata;
        labels.get(PLACEHOLDER_LABEL).filter(|maker| *maker == hub_id)?;
        Some(Placeholder {
            name: raw.name().to_owned(),
            uid: raw.uid().to_owned(),
            node: annotations.planned_node.clone().unwrap_or_default(),
            slot: annotations.slot.clone().unwrap_or_default(),
            state: match deletion_timestamp {
                Some(_) => PlaceholderState::Terminating,
                None if self.status.phase.is_finished() => PlaceholderState::Ended,
                None if self.spec.node_name.is_empty() => PlaceholderState::Unbound,
                None => PlaceholderState::Bound,
            },
        })
    }

    /// The pod as one that waits for a reserved slot, or is on its way to one. Another hub's pod is not.
    pub(super) fn joiner(&self, cluster: &ClusterName, hub_id: &str, raw: &Raw) -> Option<Joiner> {
        let Self { metadata, spec, status } = self;
        if !spec.node_name.is_empty() || metadata.deletion_timestamp.is_some() || status.phase.is_finished() {
            return None;
        }
        let is_gated = spec.scheduling_gates.iter().any(|gate| gate.name == RESERVATION_GATE);
        let is_plain = metadata.labels.contains_key(RESERVATION_LABEL) && !metadata.labels.contains_key(JOB_UID_LABEL);
        let sent_to = metadata.annotations.planned_node.clone().filter(|_| is_plain && !is_gated);
        if !is_gated && sent_to.is_none() {
            return None;
        }
        let is_ours = match metadata.labels.get(HUB_LABEL) {
            Some(hub) if hub != hub_id => return None,
            Some(_) => true,
            None => cluster.as_str() == HUB,
        };
        let pod = raw.parse::<Self>().ok()?.into_pod(raw);
        let constraints = raw.parse::<PodTemplate>().ok().and_then(|it| it.constraints().ok()).unwrap_or_default();
        let set = PodSet { count: 1, requests: pod.requests.clone(), limits: pod.limits.clone(), constraints };
        let created = Time(metadata.creation_timestamp.unwrap_or_default().as_millisecond());
        Some(Joiner { uid: raw.uid().to_owned(), created, is_ours, pod, set, sent_to })
    }

    fn owner(&self, namespace: &str) -> Option<Owner> {
        let label = |key| self.metadata.labels.get(key);
        match label(JOB_UID_LABEL) {
            Some(uid) => Some(Owner::Job(job_key(namespace, uid))),
            None => Some(Owner::Wrapper(ObjectKey::new(
                namespace,
                label(MCAD_APPWRAPPER_LABEL).or(label(APPWRAPPER_LABEL))?,
            ))),
        }
    }

    /// All but the requests.
    fn record(&self, cluster: &ClusterName, raw: &Raw) -> PodRecord {
        let Self { metadata, spec, status } = self;
        let has_run = |state: &ContainerState| state.running.is_some() || state.terminated.is_some();
        let statuses = || status.init_container_statuses.iter().chain(&status.container_statuses);
        let exit_codes = statuses().filter_map(|container| Some(container.state.terminated.as_ref()?.exit_code));
        let unschedulable =
            status.conditions.iter().find(|it| it.r#type == "PodScheduled" && it.reason == "Unschedulable");
        PodRecord {
            cluster: cluster.clone(),
            name: raw.name().to_owned(),
            uid: raw.uid().to_owned(),
            resource_version: raw.resource_version().to_owned(),
            created: Time(metadata.creation_timestamp.unwrap_or_default().as_millisecond()),
            node: Some(spec.node_name.clone()).filter(|node| !node.is_empty()),
            planned_node: metadata.annotations.planned_node.clone(),
            phase: status.phase,
            has_started: status.phase != PodPhase::Pending
                || status.init_container_statuses.iter().any(|it| has_run(&it.state) || has_run(&it.last_state)),
            is_ready: holds(&status.conditions, "Ready"),
            is_terminating: metadata.deletion_timestamp.is_some(),
            due_to_go: metadata.deletion_timestamp,
            is_gated: spec.scheduling_gates.iter().any(|gate| gate.name == PLACEMENT_GATE),
            pod_set: metadata.labels.get(POD_SET_LABEL).and_then(|index| index.parse().ok()),
            attempt: metadata.labels.get(ATTEMPT_LABEL).and_then(|attempt| attempt.parse().ok()),
            requests: Default::default(),
            unschedulable: unschedulable.filter(|it| it.status == "False").map(|it| it.message.clone()),
            exit_codes: exit_codes.filter(|code| *code != 0).collect(),
            containers: spec.containers.iter().map(|container| container.name.clone()).collect(),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use roadstead_api::names::NODE_ANNOTATION;
    use serde_json::{Value, json};

    use super::*;

    pub(in crate::inventory) fn sight(labels: Value, spec: Value, status: Value) -> Sighting {
        let metadata =
            json!({"namespace": "team", "name": "p", "labels": labels, "annotations": {NODE_ANNOTATION: "b"}});
        let raw = Raw::from_object(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap();
        raw.parse::<PodView>().unwrap().into_sighting(&"east".into(), &raw, &[])
    }

    #[test]
    fn a_pod_takes_room_from_its_binding_until_it_finishes() {
        for (node, phase, expected) in
            [("", "Pending", false), ("a", "Pending", true), ("a", "Unknown", true), ("a", "Succeeded", false)]
        {
            let sighting = sight(json!({}), json!({"nodeName": node}), json!({"phase": phase}));
            assert_eq!((sighting.bound.is_some(), sighting.owned.is_some()), (expected, false), "{node} {phase}");
        }
    }

    #[test]
    fn a_real_pod_is_counted_as_it_stands() {
        let resources = json!({"requests": {"cpu": "0", "memory": "100E"}, "limits": {"cpu": "4"}});
        let spec =
            json!({"nodeName": "a", "containers": [{"resources": resources}], "tolerations": [{"operator": "Gt"}]});
        let pod = sight(json!({}), spec, json!({})).bound.unwrap();
        assert_eq!((pod.requests.get("cpu"), pod.requests.get("memory")), (0, i64::MAX as u64));
    }

    #[test]
    fn a_job_uid_outranks_a_wrapper_name() {
        let wrapper = Owner::Wrapper(ObjectKey::new("team", "w"));
        let cases = [
            (json!({JOB_UID_LABEL: "u", MCAD_APPWRAPPER_LABEL: "w"}), Owner::Job(job_key("team", "u"))),
            (json!({MCAD_APPWRAPPER_LABEL: "w"}), wrapper.clone()),
            (json!({APPWRAPPER_LABEL: "w"}), wrapper),
        ];
        for (labels, expected) in cases {
            assert_eq!(sight(labels, json!({}), json!({})).owned.unwrap().owner, expected);
        }
    }

    #[test]
    fn a_record_says_how_far_the_pod_has_come() {
        let labels = json!({JOB_UID_LABEL: "u", POD_SET_LABEL: "1", ATTEMPT_LABEL: "-3"});
        let spec = json!({"schedulingGates": [{"name": PLACEMENT_GATE}], "containers": [{"name": "main"}]});
        let record = |status| sight(labels.clone(), spec.clone(), status).owned.unwrap().record;

        let no_room = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/2"});
        let waiting = record(json!({"conditions": [no_room]}));
        assert!(waiting.is_gated && !waiting.has_started && !waiting.is_ready);
        assert_eq!((waiting.pod_set, waiting.attempt), (Some(1), None));
        assert_eq!((waiting.unschedulable.as_deref(), waiting.planned_node.as_deref()), (Some("0/2"), Some("b")));
        assert_eq!(waiting.containers, ["main"]);

        assert!(record(json!({"phase": "Pending", "initContainerStatuses": [{"state": {"running": {}}}]})).has_started);
        let ended = |code| json!({"state": {"terminated": {"exitCode": code}}});
        assert_eq!(record(json!({"phase": "Failed", "containerStatuses": [ended(0), ended(3)]})).exit_codes, [3]);
    }

    #[test]
    fn a_quota_with_scopes_is_left_out() {
        let read = |spec| {
            serde_json::from_value::<QuotaView>(json!({"spec": spec})).unwrap().into_quota(&ObjectKey::default())
        };
        assert_eq!(read(json!({"hard": {"requests.cpu": "2"}})).unwrap().hard.get("requests.cpu"), 2000);
        assert_eq!(read(json!({"hard": {"pods": "1"}, "scopes": ["BestEffort"]})), None);
    }
}
