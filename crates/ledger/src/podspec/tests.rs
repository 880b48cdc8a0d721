use serde_json::json;

use super::*;

fn template(spec: Value) -> PodTemplate {
    PodTemplate::from_value(&json!({"spec": spec})).unwrap()
}

fn asks(cpu: &str) -> Value {
    json!({"resources": {"requests": {"cpu": cpu}}})
}

fn sidecar(cpu: &str) -> Value {
    json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": cpu}}})
}

#[test]
fn sizes_follow_the_pod_formula() {
    let cases = [
        ("containers add up", json!({"containers": [asks("1"), asks("500m")]}), "cpu=1500m", ""),
        (
            "an init container may be the peak",
            json!({"initContainers": [asks("3"), asks("2")], "containers": [asks("1")]}),
            "cpu=3",
            "",
        ),
        (
            "a sidecar runs beside the containers",
            json!({"initContainers": [sidecar("1")], "containers": [asks("2")]}),
            "cpu=3",
            "",
        ),
        (
            "only earlier sidecars run beside an init container",
            json!({"initContainers": [sidecar("1"), asks("5"), sidecar("2")], "containers": [asks("1")]}),
            "cpu=6",
            "",
        ),
        (
            "an absent or zero request takes the limit",
            json!({"containers": [{"resources": {
                "requests": {"cpu": 0, "memory": "1Gi"},
                "limits": {"cpu": 2, "memory": "2Gi", "a/gpu": 1},
            }}]}),
            "a/gpu=1, cpu=2, memory=1Gi",
            "a/gpu=1, cpu=2, memory=2Gi",
        ),
        (
            "zeroes are dropped",
            json!({"containers": [{"resources": {"requests": {"a/gpu": 0, "cpu": 0.25}}}]}),
            "cpu=250m",
            "",
        ),
        (
            "overhead comes on top, but makes no limit",
            json!({
                "overhead": {"cpu": "100m", "memory": "1Mi"},
                "containers": [{"resources": {"limits": {"cpu": 1}}}],
            }),
            "cpu=1100m, memory=1Mi",
            "cpu=1100m",
        ),
        (
            "a pod-level request replaces the sum",
            json!({"resources": {"requests": {"cpu": 4}}, "containers": [asks("1")]}),
            "cpu=4",
            "",
        ),
        (
            "a pod-level limit stands in only for what no container requests",
            json!({"resources": {"limits": {"cpu": 4, "memory": "1Gi"}}, "containers": [asks("1")]}),
            "cpu=1, memory=1Gi",
            "cpu=4, memory=1Gi",
        ),
        (
            "nulls are absent",
            json!({"initContainers": null, "overhead": null, "containers": [{"resources": {"requests": null}}]}),
            "",
            "",
        ),
    ];
    for (case, spec, requests, limits) in cases {
        let spec = template(spec).spec;
        assert_eq!(spec.requests(&Defaults::default()).unwrap().to_string(), requests, "{case}");
        assert_eq!(spec.limits(&Defaults::default()).unwrap().to_string(), limits, "{case}");
    }
}

#[test]
fn limit_ranges_fill_only_what_a_container_leaves_out() {
    let amounts = |cpu| Resources::parse([("cpu", cpu)]).unwrap();
    let defaults = Defaults { requests: amounts("100m"), limits: amounts("1") };
    let cases = [
        (json!({}), "cpu=100m", "cpu=1"),
        (asks("500m"), "cpu=500m", "cpu=1"),
        (asks("0"), "", "cpu=1"),
        (json!({"resources": {"limits": {"cpu": 3}}}), "cpu=3", "cpu=3"),
    ];
    for (container, requests, limits) in cases {
        let set = template(json!({"containers": [container]})).pod_set(1, &defaults).unwrap();
        assert_eq!((set.requests.to_string().as_str(), set.limits.to_string().as_str()), (requests, limits));
    }
}

#[test]
fn errors_name_the_field() {
    let cases = [
        (json!({"containers": [{}, asks("-1")]}), "spec.containers[1].resources.requests.cpu", "negative"),
        (json!({"initContainers": [asks("1E")]}), "spec.initContainers[0].resources.requests.cpu", "too large"),
        (json!({"resources": {"limits": {"memory": "lots"}}}), "spec.resources.limits.memory", "`lots`"),
        (json!({"overhead": {"cpu": 1e300}}), "spec.overhead.cpu", "too large"),
        (json!({"overhead": {"cpu": true}}), "spec.overhead.cpu", "a quantity"),
        (json!({"containers": "busybox"}), "spec.containers", "a sequence"),
        (json!({"tolerations": [{"operator": "Is"}]}), "spec.tolerations[0].operator", "`Exists`"),
        (
            json!({"topologySpreadConstraints": [{"topologyKey": "zone"}]}),
            "spec.topologySpreadConstraints[0].maxSkew",
            "at least 1",
        ),
        (json!(7), "spec", "a pod spec"),
    ];
    for (spec, field, problem) in cases {
        let read = PodTemplate::from_value(&json!({"spec": spec}));
        let error = read.and_then(|template| template.pod_set(1, &Defaults::default())).unwrap_err();
        assert_eq!(error.field, field);
        assert!(error.problem.contains(problem), "{error}");
    }
}

#[test]
fn bytes_and_values_read_alike() {
    let value =
        json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"resources": {"limits": {"cpu": 0.5}}}]}});
    let from_bytes: PodTemplate = serde_json::from_slice(value.to_string().as_bytes()).unwrap();
    let set = from_bytes.pod_set(2, &Defaults::default()).unwrap();
    assert_eq!(set, PodTemplate::from_value(&value).unwrap().pod_set(2, &Defaults::default()).unwrap());
    assert_eq!((set.requests.get("cpu"), set.constraints.labels.len()), (500, 1));
}

#[test]
fn only_persistent_volumes_are_kept() {
    use roadstead_planner::Volume;
    let volumes = json!([
        {"emptyDir": {}, "persistentVolumeClaim": null},
        {"persistentVolumeClaim": {"claimName": "data", "readOnly": true}},
        {"ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "ssd"}}}},
        {"ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": null}}}},
    ]);
    let new = |class: &str| Volume::New { class: class.to_owned(), outlasts_attempt: false };
    assert_eq!(
        template(json!({"volumes": volumes})).constraints().unwrap().volumes,
        [Volume::Claim { name: "data".into(), is_read_only: true }, new("ssd"), new("")]
    );
}

#[test]
fn pods_are_pinned_only_when_the_planner_knows_all_that_decides_their_node() {
    let cases = [
        (json!({"schedulerName": "default-scheduler", "volumes": [{"emptyDir": {}}], "resourceClaims": []}), true),
        (json!({"schedulerName": "volcano"}), false),
        (json!({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}), true),
        (json!({"runtimeClassName": "kata"}), false),
        (json!({"nodeName": "a"}), false),
    ];
    for (spec, expected) in cases {
        assert_eq!(template(spec.clone()).spec.is_pinnable(), expected, "{spec}");
    }
}

#[test]
fn a_resource_claim_is_refused_by_its_name() {
    let counted = |claims| template(json!({"resourceClaims": claims})).pod_set(1, &Defaults::default());
    let error = counted(json!([{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}])).unwrap_err().to_string();
    assert!(error.starts_with("`spec.resourceClaims`: the claim `gpu` cannot be counted"), "{error}");
    assert!(counted(json!([])).is_ok() && counted(json!(null)).is_ok());
}

#[test]
fn a_node_name_narrows_the_affinity() {
    let in_zone = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "Exists"}]}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": in_zone}});
    let zoned = Labels::from([("zone".to_owned(), "z".to_owned())]);
    for (affinity, needs_zone) in [(Value::Null, false), (affinity, true)] {
        let constraints = template(json!({"nodeName": "a", "affinity": affinity})).constraints().unwrap();
        let required = constraints.node_affinity.required.unwrap();
        assert!(required.matches("a", &zoned) && !required.matches("b", &zoned));
        assert_eq!(required.matches("a", &Labels::new()), !needs_zone);
    }
}

#[test]
fn the_host_network_makes_every_port_a_host_port() {
    let container = json!({"ports": [{"containerPort": 80}, {"containerPort": 81, "hostPort": 81}]});
    for (host_network, expected) in [(false, vec![81]), (true, vec![80, 81])] {
        let constraints = template(json!({"hostNetwork": host_network, "containers": [container]})).constraints();
        assert_eq!(constraints.unwrap().host_ports.iter().map(|port| port.port).collect::<Vec<_>>(), expected);
    }
}
