//! Turns an elected pod into a proxy.

use k8s_openapi::api::core::v1::PodSpec;
use roadstead_api::admiralty::keys::{
    ELECT_ANNOTATION, HAS_FINALIZER_LABEL, NO_PREFIX_ANNOTATION, PREFIX, PROVIDER, PROVIDER_KEY,
    PROXY_CONSTRAINTS_ANNOTATION, PROXY_SCHEDULER, SOURCE_POD_ANNOTATION, TARGET_ANNOTATION,
    USE_SPEC_CONSTRAINTS_ANNOTATION,
};
use roadstead_api::duration;
use roadstead_api::names::{CLUSTER_SELECTOR_ANNOTATION, FAILOVER_AFTER_ANNOTATION, JOB_UID_LABEL, RESERVATION_LABEL};
use roadstead_ledger::pinning::{extend_list, object_at};
use roadstead_ledger::podspec::PodTemplate;
use roadstead_planner::LabelSelector;
use serde_json::{Value, json};

use crate::labels::Rewriter;

/// The fields that choose a node. On a proxy they choose a virtual node.
pub(crate) const CONSTRAINTS: [&str; 4] = ["nodeSelector", "tolerations", "affinity", "topologySpreadConstraints"];
/// The other fields in which a proxy differs from the pod that was received.
pub(crate) const REPLACED: [&str; 2] = ["schedulerName", "terminationGracePeriodSeconds"];

/// Half of what all of an object's annotations may hold.
const LARGEST_MANIFEST: usize = 128 << 10;

/// Makes `pod` a proxy with `finalizers`, if it is elected. Returns why it is left alone all the same, or a refusal.
pub(crate) fn elect(pod: &mut Value, finalizers: &[&str]) -> Result<Option<&'static str>, String> {
    let metadata = &pod["metadata"];
    if metadata["annotations"][ELECT_ANNOTATION].is_null() {
        return Ok(None);
    }
    if let Some(reason) = exemption(pod) {
        return Ok(Some(reason));
    }
    check(metadata)?;
    if let Ok(template) = PodTemplate::from_value(pod) {
        template.spec.refuse_claims().map_err(|error| format!("the pod cannot be offloaded: {error}"))?;
    }
    if pod["spec"]["schedulerName"] != PROXY_SCHEDULER {
        let (given, manifest) = (proxy_constraints(pod)?, manifest(pod));
        let annotations = object_at(pod, &["metadata", "annotations"]);
        annotations.insert(SOURCE_POD_ANNOTATION.to_owned(), manifest.into());
        annotations.remove(TARGET_ANNOTATION);
        constrain(pod, &given);
    }

    object_at(pod, &["metadata", "labels"]).insert(HAS_FINALIZER_LABEL.to_owned(), "true".into());
    let metadata = object_at(pod, &["metadata"]);
    if let Some(Value::Array(present)) = metadata.get_mut("finalizers") {
        present.retain(|name| name.as_str().is_none_or(|name| !name.starts_with(PREFIX) || finalizers.contains(&name)));
    }
    extend_list(metadata, "finalizers", finalizers.iter().map(|&name| name.into()));
    Ok(None)
}

fn exemption(pod: &Value) -> Option<&'static str> {
    let mut owners = pod["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    if owners.any(|owner| owner["kind"] == "DaemonSet") {
        Some("a DaemonSet's pods are not offloaded, since each belongs to one node")
    } else if pod["spec"]["nodeName"].is_string() {
        Some("a pod that names its node is not offloaded")
    } else if pod["metadata"]["labels"][JOB_UID_LABEL].is_string() {
        Some("a queued job's pods are not offloaded one by one, since the queue has chosen the job's cluster")
    } else {
        None
    }
}

/// Refuses now what would otherwise only keep the pod waiting.
fn check(metadata: &Value) -> Result<(), String> {
    if metadata["labels"][RESERVATION_LABEL].is_string() {
        return Err(format!(
            "an offloaded pod cannot join a Reservation; remove label `{RESERVATION_LABEL}` or annotation `{ELECT_ANNOTATION}`"
        ));
    }
    let annotation = |key: &str| metadata["annotations"][key].as_str();
    Rewriter::new(annotation(NO_PREFIX_ANNOTATION))?;
    if let Some(Err(error)) = annotation(FAILOVER_AFTER_ANNOTATION).map(duration::parse) {
        return Err(format!("annotation `{FAILOVER_AFTER_ANNOTATION}`: {error}"));
    }
    if let Some(Err(error)) = annotation(CLUSTER_SELECTOR_ANNOTATION).map(str::parse::<LabelSelector>) {
        return Err(format!("annotation `{CLUSTER_SELECTOR_ANNOTATION}`: {error}"));
    }
    Ok(())
}

/// The pod as JSON, which is YAML too. Of a very large one, only the fields that are about to be replaced.
fn manifest(pod: &Value) -> String {
    let mut saved = pod.clone();
    object_at(&mut saved, &["metadata"]).remove("managedFields");
    // Only the webhook may say what was received.
    object_at(&mut saved, &["metadata", "annotations"]).remove(SOURCE_POD_ANNOTATION);
    let whole = saved.to_string();
    if whole.len() <= LARGEST_MANIFEST {
        return whole;
    }
    object_at(&mut saved, &["spec"]).retain(|field, _| CONSTRAINTS.iter().chain(&REPLACED).any(|it| it == field));
    json!({"spec": saved["spec"]}).to_string()
}

/// The spec whose constraints choose among virtual nodes, or null.
fn proxy_constraints(pod: &Value) -> Result<Value, String> {
    let annotations = &pod["metadata"]["annotations"];
    match annotations[PROXY_CONSTRAINTS_ANNOTATION].as_str() {
        Some(text) => read_spec(text).map_err(|cause| format!("annotation `{PROXY_CONSTRAINTS_ANNOTATION}`: {cause}")),
        None if annotations[USE_SPEC_CONSTRAINTS_ANNOTATION].is_null() => Ok(Value::Null),
        None => Ok(pod["spec"].clone()),
    }
}

fn read_spec(text: &str) -> Result<Value, String> {
    let text = text.trim_start_matches('\u{feff}');
    let spec: Value = if text.trim().is_empty() {
        Value::Null
    } else {
        serde_saphyr::from_str(text).map_err(|error| error.to_string().lines().next().unwrap_or_default().to_owned())?
    };
    if spec.is_null() {
        return Ok(spec);
    }
    let understood: PodSpec = serde_json::from_value(spec.clone()).map_err(|error| error.to_string())?;
    match unknown_field(&spec, &json!(understood)) {
        Some(path) => Err(format!("`{path}` is not a field of a pod's spec")),
        None => Ok(spec),
    }
}

/// The path of a field of `given` that was lost in `understood`.
fn unknown_field(given: &Value, understood: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => fields.iter().filter(|(_, value)| !value.is_null()).find_map(|(name, value)| {
            let Some(known) = understood.get(name) else { return Some(name.clone()) };
            unknown_field(value, known).map(|rest| format!("{name}.{rest}"))
        }),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| unknown_field(item, &understood[index]))
        }
        _ => None,
    }
}

fn constrain(pod: &mut Value, given: &Value) {
    let spec = object_at(pod, &["spec"]);
    for field in CONSTRAINTS {
        spec.remove(field);
        spec.extend(given.get(field).filter(|it| !it.is_null()).map(|value| (field.to_owned(), value.clone())));
    }
    let own = [
        json!({"key": PROVIDER_KEY, "value": PROVIDER}),
        json!({"key": "node.kubernetes.io/network-unavailable", "operator": "Exists"}),
    ];
    let tolerations = own.into_iter().chain(given["tolerations"].as_array().into_iter().flatten().cloned());
    spec.insert("tolerations".to_owned(), tolerations.collect());
    spec.insert("schedulerName".to_owned(), PROXY_SCHEDULER.into());
    // A proxy has nothing to stop. Its finalizers keep it while its delegate does.
    spec.insert("terminationGracePeriodSeconds".to_owned(), 0.into());
    object_at(pod, &["spec", "nodeSelector"]).insert(PROVIDER_KEY.to_owned(), PROVIDER.into());
}

#[cfg(test)]
mod tests {
    use super::*;

    const FINALIZER: &str = "multicluster.admiralty.io/default-c2";

    fn pod(patch: Value) -> Value {
        let spec = json!({
            "containers": [{"name": "main"}], "nodeSelector": {"disk": "ssd"}, "tolerations": [{"key": "gpu"}],
            "affinity": {"nodeAffinity": {}}, "terminationGracePeriodSeconds": 30,
        });
        let mut pod = json!({"metadata": {"annotations": {ELECT_ANNOTATION: "false"}}, "spec": spec});
        json_patch::merge(&mut pod, &patch);
        pod
    }

    fn annotated(key: &str, value: &str) -> Value {
        pod(json!({"metadata": {"annotations": {key: value}}}))
    }

    fn elected(mut pod: Value) -> Result<Value, String> {
        elect(&mut pod, &[FINALIZER]).map(|_| pod)
    }

    fn saved(proxy: &Value) -> Value {
        serde_saphyr::from_str(proxy["metadata"]["annotations"][SOURCE_POD_ANNOTATION].as_str().unwrap()).unwrap()
    }

    #[test]
    fn an_elected_pod_becomes_a_proxy_once() {
        let received = pod(json!({"metadata": {"finalizers": ["other", format!("{PREFIX}old")]}}));
        let proxy = elected(received.clone()).unwrap();
        let expected = json!({
            "containers": [{"name": "main"}],
            "nodeSelector": {"virtual-kubelet.io/provider": "admiralty"},
            "tolerations": [
                {"key": "virtual-kubelet.io/provider", "value": "admiralty"},
                {"key": "node.kubernetes.io/network-unavailable", "operator": "Exists"},
            ],
            "schedulerName": "admiralty-proxy",
            "terminationGracePeriodSeconds": 0,
        });
        assert_eq!(proxy["spec"], expected);
        assert_eq!(proxy["metadata"]["finalizers"], json!(["other", FINALIZER]));
        assert_eq!(proxy["metadata"]["labels"], json!({HAS_FINALIZER_LABEL: "true"}));
        assert_eq!(saved(&proxy), received);
        assert_eq!(elected(proxy.clone()).unwrap(), proxy);
    }

    #[test]
    fn the_saved_manifest_is_never_the_authors_and_never_too_large() {
        assert_eq!(saved(&elected(annotated(SOURCE_POD_ANNOTATION, "spec: {}")).unwrap()), pod(json!({})));
        let large = saved(&elected(annotated("large", &"x".repeat(LARGEST_MANIFEST))).unwrap());
        assert_eq!((&large["spec"]["nodeSelector"]["disk"], &large["metadata"]), (&json!("ssd"), &Value::Null));
    }

    #[test]
    fn some_pods_are_left_alone() {
        for patch in [
            json!({"metadata": {"annotations": null}}),
            json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet"}]}}),
            json!({"metadata": {"labels": {JOB_UID_LABEL: "1"}}}),
            json!({"spec": {"nodeName": "a"}}),
        ] {
            assert_eq!(elected(pod(patch.clone())).unwrap(), pod(patch));
        }
    }

    #[test]
    fn constraints_on_clusters_come_from_the_annotation_or_the_spec() {
        for text in ["nodeSelector:\n  region: eu\n", "\u{feff}nodeSelector:\r\n  region: eu\r\n"] {
            let spec = &elected(annotated(PROXY_CONSTRAINTS_ANNOTATION, text)).unwrap()["spec"];
            assert_eq!(spec["nodeSelector"], json!({PROVIDER_KEY: PROVIDER, "region": "eu"}));
            assert!(spec["affinity"].is_null());
        }
        let spec = &elected(annotated(USE_SPEC_CONSTRAINTS_ANNOTATION, "")).unwrap()["spec"];
        assert_eq!(spec["nodeSelector"], json!({PROVIDER_KEY: PROVIDER, "disk": "ssd"}));
        assert_eq!((&spec["tolerations"][2]["key"], spec["affinity"].is_object()), (&json!("gpu"), true));
    }

    #[test]
    fn a_refusal_names_the_cause() {
        let cases = [
            (PROXY_CONSTRAINTS_ANNOTATION, "nodeSelecter: {a: b}", "`nodeSelecter` is not a field"),
            (PROXY_CONSTRAINTS_ANNOTATION, "tolerations: [{kee: a}]", "`tolerations.kee` is not a field"),
            (PROXY_CONSTRAINTS_ANNOTATION, "tolerations: yes please", "expected a sequence"),
            (PROXY_CONSTRAINTS_ANNOTATION, "nodeSelector: [", PROXY_CONSTRAINTS_ANNOTATION),
            (NO_PREFIX_ANNOTATION, "(", "unclosed group"),
            (FAILOVER_AFTER_ANNOTATION, "soon", FAILOVER_AFTER_ANNOTATION),
            (CLUSTER_SELECTOR_ANNOTATION, "a in b", "not a label requirement"),
        ];
        for (key, value, cause) in cases {
            let refusal = elected(annotated(key, value)).unwrap_err();
            assert!(refusal.contains(cause) && refusal.contains(key), "{refusal}");
        }
        let joiner = pod(json!({"metadata": {"labels": {RESERVATION_LABEL: "class"}}}));
        assert!(elected(joiner).unwrap_err().contains("cannot join a Reservation"));
    }
}
