//! From a proxy to its delegate.
//!
//! The delegate is made from the proxy as the hub admitted it, so the hub's policies and later webhooks apply to it.
//! The saved manifest, which anyone who may edit the pod can change, gives back only what the webhook replaced.

use roadstead_api::admiralty::PodChaperon;
use roadstead_api::admiralty::keys::{
    CANDIDATE_SCHEDULER, NO_RESERVATION_ANNOTATION, PROXY_SCHEDULER, SOURCE_POD_ANNOTATION, TARGET_ANNOTATION,
    USE_SPEC_CONSTRAINTS_ANNOTATION,
};
use roadstead_api::names::NODE_ANNOTATION;
use roadstead_fleet::hold;
use roadstead_ledger::pinning::{extend_list, object_at, pin_to_node};
use roadstead_ledger::podspec::{Defaults, PodTemplate};
use roadstead_planner::{Labels, PodSet};
use roadstead_runtime::{ObjectKey, Resource};
use serde_json::{Value, json};

use super::{INHERITED_ANNOTATION, is_private};
use crate::labels::Rewriter;
use crate::marks::Parent;
use crate::names::{self, LONGEST_LABEL};
use crate::proxy::Proxy;
use crate::target::Protocol;
use crate::webhook::{CONSTRAINTS, REPLACED};

/// What the hub worked out for itself, or what is settled in the hub. The target may refuse another cluster's values.
const HUB_FIELDS: [&str; 7] = [
    "nodeName",
    "priority",
    "preemptionPolicy",
    "overhead",
    "schedulingGates",
    "readinessGates",
    "ephemeralContainers",
];
const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// A delegate that has no target yet.
pub(crate) struct Blueprint {
    pub(crate) key: ObjectKey,
    /// What it asks of a node.
    pub(crate) set: PodSet,
    /// The keys of the labels that had to give way to another.
    pub(crate) collisions: Vec<String>,
    pod: Value,
    is_pinnable: bool,
    is_candidate: bool,
}

impl Blueprint {
    /// `pod` is the whole of `proxy`. The error is a sentence for its author.
    pub(crate) fn of(proxy: &Proxy, pod: &Value, cluster_name: &str) -> Result<Self, String> {
        let rewriter = Rewriter::new(proxy.no_prefix.as_deref())?;
        let saved = saved_spec(pod)?;
        let mut spec = pod["spec"].clone();
        let fields = object_at(&mut spec, &[]);
        fields.retain(|field, _| ![&HUB_FIELDS[..], &CONSTRAINTS, &REPLACED].concat().contains(&field.as_str()));
        let are_for_proxy = proxy.annotations.contains_key(USE_SPEC_CONSTRAINTS_ANNOTATION);
        for &field in REPLACED.iter().chain(CONSTRAINTS.iter().filter(|_| !are_for_proxy)) {
            let value = saved.get(field).filter(|value| *value != PROXY_SCHEDULER);
            fields.extend(value.map(|value| (field.to_owned(), value.clone())));
        }
        // The delegate has another name, which the pod's own programs need not see.
        if proxy.key.name.len() <= LONGEST_LABEL && !proxy.key.name.contains('.') {
            fields.entry("hostname").or_insert(proxy.key.name.as_str().into());
        }
        remove_token(&mut spec);
        let own_keys = rewriter.keys(&proxy.labels);
        rewrite_label_references(&mut spec, &|key, value| {
            own_keys.get(key).cloned().unwrap_or_else(|| rewriter.key(key, value))
        });

        let key = ObjectKey::new(&proxy.key.namespace, names::delegate(&proxy.key.name, &proxy.uid));
        let mut annotations: Labels = proxy.annotations.clone();
        annotations.retain(|key, _| !is_private(key));
        let inherited = annotations.keys().map(String::as_str).collect::<Vec<_>>().join(",");
        annotations.extend((!inherited.is_empty()).then(|| (INHERITED_ANNOTATION.to_owned(), inherited)));
        let mut metadata =
            json!({"name": key.name, "labels": rewriter.labels(&proxy.labels), "annotations": annotations});
        Parent { cluster: cluster_name.to_owned(), key: proxy.key.clone(), uid: proxy.uid.clone() }.mark(&mut metadata);

        let pod = json!({"metadata": metadata, "spec": spec});
        let template = PodTemplate::from_value(&pod).map_err(|error| error.to_string())?;
        Ok(Self {
            key,
            set: template.pod_set(1, &Defaults::default()).map_err(|error| error.to_string())?,
            collisions: rewriter.collisions(&proxy.labels).into_iter().map(str::to_owned).collect(),
            is_pinnable: template.spec.is_pinnable(),
            is_candidate: !proxy.annotations.contains_key(NO_RESERVATION_ANNOTATION),
            pod,
        })
    }

    /// Holds it to the node that the ledger chose, unless the target's scheduler knows better.
    ///
    /// The planner does not weigh wishes about other pods, so those are overridden only to protect a reservation.
    pub(crate) fn pin(&mut self, node: &str, is_near_reservations: bool, hub_id: &str) {
        let spec = &self.pod["spec"];
        let mut spreads = spec["topologySpreadConstraints"].as_array().into_iter().flatten();
        let has_wishes = spreads.any(|spread| spread["whenUnsatisfiable"] == "ScheduleAnyway")
            || ["podAffinity", "podAntiAffinity"].iter().any(|kind| spec["affinity"][kind][PREFERRED].is_array());
        if self.is_pinnable && (is_near_reservations || !has_wishes) {
            pin_to_node(&mut self.pod, node);
            extend_list(object_at(&mut self.pod, &["spec"]), "tolerations", [hold::toleration(hub_id)]);
            self.pod["metadata"]["annotations"][NODE_ANNOTATION] = node.into();
        }
    }

    /// The object to create in the target behind the virtual node `target`.
    pub(crate) fn into_object(mut self, target: &str, protocol: Protocol) -> Value {
        self.pod["metadata"]["annotations"][TARGET_ANNOTATION] = target.into();
        if protocol == Protocol::Chaperon {
            let kind = Resource::of::<PodChaperon>();
            (self.pod["apiVersion"], self.pod["kind"]) = (kind.api_version().into(), json!(kind.kind));
            if self.is_candidate {
                self.pod["spec"]["schedulerName"] = CANDIDATE_SCHEDULER.into();
            }
        }
        self.pod
    }
}

/// The spec of the pod as it was received. A proxy that was written by hand has none.
fn saved_spec(pod: &Value) -> Result<Value, String> {
    let Some(text) = pod["metadata"]["annotations"][SOURCE_POD_ANNOTATION].as_str() else { return Ok(Value::Null) };
    let saved = serde_json::from_str::<Value>(text).or_else(|_| serde_saphyr::from_str(text));
    let saved = saved.map_err(|_| format!("annotation `{SOURCE_POD_ANNOTATION}` is not YAML; create the pod again"))?;
    Ok(saved["spec"].clone())
}

/// Takes out the hub's service account token. The target mounts one of its own.
fn remove_token(spec: &mut Value) {
    if spec["automountServiceAccountToken"] == false {
        return;
    }
    let (mut tokens, mut in_use) = (Vec::new(), Vec::new());
    for list in ["initContainers", "containers"] {
        for container in items(spec, &[list]) {
            let Some(Value::Array(mounts)) = container.get_mut("volumeMounts") else { continue };
            tokens.extend(mounts.extract_if(.., |mount| mount["mountPath"] == TOKEN_PATH).map(|it| it["name"].clone()));
            in_use.extend(mounts.iter().map(|mount| mount["name"].clone()));
        }
    }
    if let Some(Value::Array(volumes)) = spec.get_mut("volumes") {
        volumes.retain(|volume| !tokens.contains(&volume["name"]) || in_use.contains(&volume["name"]));
    }
}

/// Gives a label's key in the target, from its key and value in the hub.
type Rename<'a> = dyn Fn(&str, &str) -> String + 'a;

/// Makes the selectors over pods, and the downward API, use the keys that labels have in the target.
fn rewrite_label_references(spec: &mut Value, rename: &Rename) {
    for kind in ["podAffinity", "podAntiAffinity"] {
        items(spec, &["affinity", kind, REQUIRED]).for_each(|term| rewrite_term(term, rename));
        let preferred = items(spec, &["affinity", kind, PREFERRED]).filter_map(|it| it.get_mut("podAffinityTerm"));
        preferred.for_each(|term| rewrite_term(term, rename));
    }
    items(spec, &["topologySpreadConstraints"]).for_each(|term| rewrite_term(term, rename));
    rewrite_field_paths(spec, rename);
}

fn rewrite_term(term: &mut Value, rename: &Rename) {
    if let Some(Value::Object(labels)) = term.pointer_mut("/labelSelector/matchLabels") {
        let old = std::mem::take(labels).into_iter();
        labels.extend(old.map(|(key, value)| (rename(&key, value.as_str().unwrap_or_default()), value)));
    }
    for requirement in items(term, &["labelSelector", "matchExpressions"]) {
        if let Some(key) = requirement["key"].as_str() {
            requirement["key"] = rename(key, requirement["values"][0].as_str().unwrap_or_default()).into();
        }
    }
    for list in ["matchLabelKeys", "mismatchLabelKeys"] {
        items(term, &[list]).for_each(|key| *key = rename(key.as_str().unwrap_or_default(), "").into());
    }
}

/// An indexed Job's pods read their index in this way.
fn rewrite_field_paths(value: &mut Value, rename: &Rename) {
    if let Some(Value::String(path)) = value.get_mut("fieldPath")
        && let Some(key) = path.strip_prefix("metadata.labels['").and_then(|rest| rest.strip_suffix("']"))
    {
        *path = format!("metadata.labels['{}']", rename(key, ""));
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite_field_paths(item, rename)),
        Value::Object(fields) => fields.values_mut().for_each(|field| rewrite_field_paths(field, rename)),
        _ => {}
    }
}

/// The entries of the list at `path`, if there is one.
fn items<'a>(value: &'a mut Value, path: &[&str]) -> std::slice::IterMut<'a, Value> {
    let list = path.iter().try_fold(value, |value, field| value.get_mut(*field)).and_then(Value::as_array_mut);
    list.map(|list| list.iter_mut()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use roadstead_api::admiralty::keys::{ELECT_ANNOTATION, PREFIX};
    use roadstead_runtime::Raw;

    use super::*;
    use crate::webhook::elect;

    /// The blueprint of a pod with `spec` that went through the webhook, and then had `later` merged into it.
    fn blueprint(flag: &str, spec: Value, later: Value) -> Result<Blueprint, String> {
        let annotations = json!({ELECT_ANNOTATION: "", flag: "", "note": "kept"});
        let metadata =
            json!({"name": "web", "namespace": "n", "uid": "1", "labels": {"app": "web"}, "annotations": annotations});
        let mut pod = json!({"metadata": metadata, "spec": spec});
        elect(&mut pod, &[])?;
        json_patch::merge(&mut pod, &later);
        Blueprint::of(&Proxy::read(&Raw::from_object(&pod).unwrap()).unwrap(), &pod, "hub")
    }

    fn direct(spec: Value, later: Value) -> Value {
        blueprint(ELECT_ANNOTATION, spec, later).unwrap().into_object("east", Protocol::Direct)
    }

    #[test]
    fn a_delegate_is_the_admitted_pod_less_what_only_the_hub_understands() {
        let mounts = json!([{"name": "token", "mountPath": TOKEN_PATH}, {"name": "data", "mountPath": "/data"}]);
        let spec = json!({
            "nodeSelector": {"disk": "ssd"}, "terminationGracePeriodSeconds": 45, "schedulerName": "default-scheduler",
            "priority": 0, "preemptionPolicy": "Never", "schedulingGates": [{"name": "g"}],
            "containers": [{"name": "main", "volumeMounts": mounts}], "volumes": [{"name": "token"}, {"name": "data"}],
        });
        let delegate = direct(spec, json!({"spec": {"novel": true}}));
        let expected = json!({
            "nodeSelector": {"disk": "ssd"}, "terminationGracePeriodSeconds": 45, "schedulerName": "default-scheduler",
            "hostname": "web", "novel": true,
            "containers": [{"name": "main", "volumeMounts": [mounts[1]]}], "volumes": [{"name": "data"}],
        });
        assert_eq!(delegate["spec"], expected);
        let keys = |field: &str| {
            let keys = delegate["metadata"][field].as_object().unwrap().keys();
            let mut keys: Vec<_> = keys.map(|key| key.replace(PREFIX, "P/")).collect();
            keys.sort();
            keys.join(" ")
        };
        assert_eq!(keys("labels"), "P/app P/parent-cluster-name P/parent-uid");
        assert_eq!(
            keys("annotations"),
            format!("P/parent-name P/parent-namespace note {INHERITED_ANNOTATION} {TARGET_ANNOTATION}")
        );
    }

    #[test]
    fn an_edited_manifest_cannot_change_what_runs() {
        let edited = "spec:\n  hostPID: true\n  containers: [{name: other}]\n  nodeSelector: {a: b}\n";
        let later = |text: &str| json!({"metadata": {"annotations": {SOURCE_POD_ANNOTATION: text}}});
        let delegate = direct(json!({"containers": [{"name": "main"}]}), later(edited));
        assert_eq!(
            delegate["spec"],
            json!({"containers": [{"name": "main"}], "hostname": "web", "nodeSelector": {"a": "b"}})
        );
        for odd in ["{", "spec: {affinity: 3}", "spec: {topologySpreadConstraints: [1]}"] {
            assert!(blueprint(ELECT_ANNOTATION, json!({}), later(odd)).is_err(), "{odd}");
        }
    }

    #[test]
    fn whatever_names_a_label_names_its_new_key() {
        let spec = |key: &str| {
            let selector =
                json!({"matchLabels": {key: "web"}, "matchExpressions": [{"key": key, "operator": "Exists"}]});
            let term = json!({"labelSelector": selector, "topologyKey": "zone", "matchLabelKeys": [key], "maxSkew": 1});
            let field = json!({"fieldRef": {"fieldPath": format!("metadata.labels['{key}']")}});
            json!({
                "hostname": "web",
                "affinity": {"podAntiAffinity": {REQUIRED: [term], PREFERRED: [{"podAffinityTerm": term}]}},
                "topologySpreadConstraints": [term],
                "containers": [{"name": "main", "env": [{"name": "APP", "valueFrom": field}]}],
            })
        };
        assert_eq!(direct(spec("app"), json!({}))["spec"], spec(&format!("{PREFIX}app")));
    }

    #[test]
    fn flags_decide_whose_constraints_and_which_scheduler() {
        let chaperon = |flag| {
            let spec = json!({"nodeSelector": {"a": "b"}, "schedulerName": "mine"});
            let chaperon = blueprint(flag, spec, json!({})).unwrap().into_object("east", Protocol::Chaperon);
            (chaperon["spec"]["schedulerName"].clone(), chaperon["spec"]["nodeSelector"].is_object())
        };
        assert_eq!(chaperon(ELECT_ANNOTATION), (json!(CANDIDATE_SCHEDULER), true));
        assert_eq!(chaperon(NO_RESERVATION_ANNOTATION), (json!("mine"), true));
        assert_eq!(chaperon(USE_SPEC_CONSTRAINTS_ANNOTATION), (json!(CANDIDATE_SCHEDULER), false));
    }

    #[test]
    fn a_delegate_is_pinned_unless_the_targets_scheduler_knows_better() {
        let wish = json!({"affinity": {"podAntiAffinity": {PREFERRED: []}}});
        let runtime = json!({"runtimeClassName": "kata"});
        for (spec, is_reserved, is_pinned) in
            [(json!({}), false, true), (wish.clone(), false, false), (wish, true, true), (runtime, true, false)]
        {
            let mut blueprint = blueprint(ELECT_ANNOTATION, spec.clone(), json!({})).unwrap();
            blueprint.pin("n1", is_reserved, "hub-id");
            assert_eq!(blueprint.pod["spec"]["affinity"]["nodeAffinity"].is_object(), is_pinned, "{spec}");
        }
    }
}
