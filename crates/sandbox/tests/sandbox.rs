//! The parts of the sandbox that run inside a test's own process.

use std::{fs, net::TcpStream, os::unix::fs::PermissionsExt, thread, time::Duration};

use k8s_openapi::api::{authentication::v1::SelfSubjectReview, batch::v1::Job, core::v1::Pod};
use kube::{
    Api, Client, Config,
    api::{DeleteParams, ListParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
    runtime::wait::await_condition,
};
use roadstead_sandbox::{
    Components, ControlPlane, NodeShape, RUN_FOR_ANNOTATION, START_AFTER_ANNOTATION, STOP_AFTER_ANNOTATION,
    SimulatedNodes, TimeScale,
};
use serde_json::{Value, json};
use tokio::time::timeout;

#[tokio::test]
async fn a_control_plane_knows_its_users_and_lives_exactly_as_long_as_its_handle() {
    // Started from a thread that then ends, which must not take the processes with it.
    let start = || tokio::runtime::Runtime::new().unwrap().block_on(ControlPlane::start(Components::Scheduler));
    let plane = thread::spawn(start).join().unwrap().unwrap();
    let jobs = Api::<Job>::all(plane.client()).list(&ListParams::default()).await.unwrap();
    assert!(jobs.items.is_empty());

    let path = plane.kubeconfig_for("student", &["physics", "chemistry"]).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let config =
        Config::from_custom_kubeconfig(Kubeconfig::read_from(&path).unwrap(), &KubeConfigOptions::default()).await;
    let student = Client::try_from(config.unwrap()).unwrap();
    let review = Api::all(student.clone()).create(&PostParams::default(), &SelfSubjectReview::default()).await.unwrap();
    let user = review.status.unwrap().user_info.unwrap();
    assert_eq!(user.username.unwrap(), "student");
    assert_eq!(user.groups.unwrap(), ["physics", "chemistry", "system:authenticated"]);
    let refusal = Api::<Pod>::all(student).list(&ListParams::default()).await.unwrap_err();
    assert!(refusal.to_string().contains("forbidden"), "{refusal}");

    let address = plane.url().replace("https://", "");
    drop(plane);
    assert!(TcpStream::connect(address).is_err());
    assert!(!path.exists());
}

#[tokio::test]
async fn simulated_pods_live_as_their_commands_and_annotations_say() {
    let plane = ControlPlane::start(Components::Scheduler).await.unwrap();
    let scale = TimeScale::new(1000.0).unwrap();
    let _nodes = SimulatedNodes::start(plane.client(), "lab", &NodeShape::default(), scale).await.unwrap();
    let pods = Api::<Pod>::default_namespaced(plane.client());
    let shell = |name: &str, script: &str| json!([{"name": name, "image": "busybox", "command": ["sh", "-c", script]}]);
    let none = || json!({});
    for (name, restart_policy, init, main, annotations) in [
        ("succeeds", "Never", "sleep 100", "sleep 300", none()),
        ("fails", "Never", "true", "sleep 100; exit 3", none()),
        ("restarts", "OnFailure", "true", "exit 1", none()),
        ("initialises", "Never", "sleep infinity", "true", none()),
        ("serves", "Always", "true", "true", none()),
        ("lingers", "Never", "true", "true", json!({RUN_FOR_ANNOTATION: "forever", STOP_AFTER_ANNOTATION: "forever"})),
        ("stalls", "Never", "true", "true", json!({START_AFTER_ANNOTATION: "forever"})),
        ("misspelt", "Never", "true", "true", json!({RUN_FOR_ANNOTATION: "soon"})),
    ] {
        let pod = json!({
            "metadata": {"name": name, "annotations": annotations},
            "spec": {"restartPolicy": restart_policy, "initContainers": shell("init", init), "containers": shell("main", main)},
        });
        pods.create(&PostParams::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
    }

    let until = async |name: &str, test: fn(&Value) -> bool| {
        let holds = await_condition(pods.clone(), name, |pod: Option<&Pod>| test(&json!(pod)));
        let pod = timeout(Duration::from_secs(60), holds).await.unwrap_or_else(|_| panic!("`{name}` never got there"));
        json!(pod.unwrap())["status"].take()
    };
    until("succeeds", |pod| pod["status"]["phase"] == "Succeeded").await;
    let failed = until("fails", |pod| pod["status"]["phase"] == "Failed").await;
    assert_eq!(failed["containerStatuses"][0]["state"]["terminated"]["exitCode"], 3);
    let restarted =
        until("restarts", |pod| pod["status"]["containerStatuses"][0]["restartCount"].as_u64() > Some(1)).await;
    assert_eq!(restarted["phase"], "Running");
    let initialising = until("initialises", |pod| pod["status"]["initContainerStatuses"][0]["started"] == true).await;
    assert_eq!(initialising["phase"], "Pending");
    assert_eq!(until("stalls", |pod| pod["spec"]["nodeName"] == "lab-node-1").await["phase"], "Pending");
    let misspelt = until("misspelt", |pod| pod["status"]["phase"] == "Failed").await;
    assert!(misspelt["message"].as_str().unwrap().contains(RUN_FOR_ANNOTATION));
    until("lingers", |pod| pod["status"]["phase"] == "Running").await;
    let serving = until("serves", |pod| pod["status"]["phase"] == "Running").await;
    for kind in ["PodScheduled", "Ready"] {
        let conditions = serving["conditions"].as_array().unwrap();
        assert!(
            conditions.iter().any(|condition| condition["type"] == kind && condition["status"] == "True"),
            "{serving}"
        );
    }

    let ordinary = ["serves", "initialises", "stalls", "restarts", "succeeds"];
    for name in ["lingers"].iter().chain(&ordinary) {
        pods.delete(name, &DeleteParams::default().grace_period(600)).await.unwrap();
    }
    for name in ordinary {
        until(name, Value::is_null).await;
    }
    assert_eq!(until("lingers", Value::is_object).await["phase"], "Running");
    pods.delete("lingers", &DeleteParams::default().grace_period(1)).await.unwrap();
    until("lingers", Value::is_null).await;
}
