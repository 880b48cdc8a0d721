use std::time::Duration;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use futures::TryStreamExt as _;
use k8s_openapi::api::core::v1::ConfigMap;
use roadstead_runtime::{ApiError, Fence, ObjectKey, Propagation, Resource};
use serde_json::{Value, json};

use crate::scene::{LinkState, Scene, eventually, soon};

const MAPS: &Resource = &Resource::CONFIG_MAPS;

#[tokio::test]
async fn writes_keep_their_preconditions() {
    let scene = Scene::new("preconditions").await;
    let (admin, key) = (&scene.admin, scene.key("a"));
    let first = scene.put("a", "1").await;
    let swap = |value| json!({"metadata": {"resourceVersion": first.resource_version()}, "data": {"v": value}});
    admin.merge_patch(MAPS, &key, swap("2")).await.unwrap();
    assert!(admin.merge_patch(MAPS, &key, swap("3")).await.unwrap_err().is_conflict());
    let twin = admin.create(MAPS, scene.namespace, json!({"metadata": {"name": "a"}})).await;
    assert!(twin.unwrap_err().is_already_exists());

    admin.delete(MAPS, &key, Some("an-earlier-object"), Propagation::Background).await.unwrap();
    assert!(admin.delete(MAPS, &scene.key(""), None, Propagation::Background).await.unwrap_err().is_refusal());
    assert_eq!(admin.get(MAPS, &key).await.unwrap().parse::<Value>().unwrap()["data"]["v"], "2");
    for _ in 0..2 {
        admin.delete(MAPS, &key, Some(first.uid()), Propagation::Background).await.unwrap();
        assert!(admin.get_opt(MAPS, &key).await.unwrap().is_none());
    }
}

#[tokio::test]
async fn a_pod_can_be_deleted_without_its_grace_period() {
    let scene = Scene::new("grace").await;
    let (admin, pods) = (&scene.admin, &Resource::PODS);
    let pod =
        json!({"metadata": {"name": "a"}, "spec": {"nodeName": "n", "containers": [{"name": "a", "image": "a"}]}});
    let pod = admin.create(pods, scene.namespace, pod).await.unwrap();
    admin.delete(pods, pod.key(), Some(pod.uid()), Propagation::Background).await.unwrap();
    assert!(admin.get_opt(pods, pod.key()).await.unwrap().is_some());
    admin.delete_now(pods, pod.key(), Some(pod.uid())).await.unwrap();
    assert!(admin.get_opt(pods, pod.key()).await.unwrap().is_none());
}

#[tokio::test]
async fn a_closed_fence_stops_writes_by_any_route_but_not_reads() {
    let scene = Scene::new("closed-fence").await;
    scene.put("a", "1").await;
    let fenced = scene.admin.fenced(Fence::closed());
    assert!(matches!(fenced.merge_patch(MAPS, &scene.key("a"), json!({})).await, Err(ApiError::Fenced)));

    let typed = kube::Api::<ConfigMap>::namespaced(fenced.client(), scene.namespace);
    let refusal = typed.delete("a", &kube::api::DeleteParams::default()).await.unwrap_err();
    assert!(refusal.to_string().contains("not the leader"), "{refusal}");
    assert_eq!(typed.get("a").await.unwrap().data.unwrap()["v"], "1");
}

#[tokio::test]
async fn calls_share_a_socket_and_a_silent_server_meets_the_deadline() {
    let scene = Scene::new("sockets").await;
    let (connection, link) = scene.linked().await;
    link.set(LinkState::Stalled);
    let hurried = connection.with_deadline(Duration::from_millis(100));
    assert!(matches!(hurried.get_json::<Value>("/version").await, Err(ApiError::Timeout(_))));
    assert_eq!(scene.requests(r#"code="0""#).await, 1);

    link.set(LinkState::Up);
    for _ in 0..50 {
        connection.get_json::<Value>("/version").await.unwrap();
    }
    assert!(link.accepted() < 5, "{} connections", link.accepted());
}

#[tokio::test]
async fn a_429_is_retried_only_if_the_deadline_allows() {
    let scene = Scene::new("throttled").await;
    let (admin, pod) = (&scene.admin, scene.key("a"));
    // With no controller to process the budget, the API server asks evictions to come back in 10 s.
    let budgets = Resource::namespaced("policy", "v1", "poddisruptionbudgets", "PodDisruptionBudget");
    let budget = json!({"metadata": {"name": "a"}, "spec": {"minAvailable": 1, "selector": {}}});
    admin.create(&budgets, scene.namespace, budget).await.unwrap();
    let spec = json!({"containers": [{"name": "a", "image": "a"}]});
    admin.create(&Resource::PODS, scene.namespace, json!({"metadata": {"name": "a"}, "spec": spec})).await.unwrap();
    let running = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    admin.merge_patch_status(&Resource::PODS, &pod, running).await.unwrap();

    let connection = scene.connect(&scene.kubeconfig()).await.unwrap();
    let path = Resource::PODS.object_path(&pod).unwrap() + "/eviction";
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "a"}});
    let hurried = connection.with_deadline(Duration::from_secs(9)).post_json::<Value>(&path, &eviction).await;
    assert_eq!(hurried.unwrap_err().code(), Some(429));

    let (patient, ()) = tokio::join!(connection.post_json::<Value>(&path, &eviction), async {
        eventually("it is turned away", async || scene.requests(r#"code="429""#).await == 2).await;
        admin.delete(&budgets, &scene.key("a"), None, Propagation::Background).await.unwrap();
    });
    assert_eq!(patient.unwrap()["status"], "Success");
}

#[tokio::test]
async fn after_an_outage_a_403_is_believed_only_once_the_server_has_said_that_it_is_ready() {
    let scene = Scene::new("outage").await;
    let (connection, link) = scene.linked().await;
    let (pods, pod) = (Resource::PODS, forbidden_pod());
    assert!(connection.create(&pods, scene.namespace, &pod).await.unwrap_err().is_forbidden());
    assert_eq!(scene.requests("").await, 1);

    link.set(LinkState::Cut);
    assert!(matches!(connection.get_json::<Value>("/version").await, Err(ApiError::Unreachable(_))));
    link.set(LinkState::Up);
    assert!(connection.create(&pods, scene.namespace, &pod).await.unwrap_err().is_forbidden());
    assert_eq!(scene.requests(r#"verb="GET",code="200""#).await, 1);
    // A busy server may say at first that it is not ready.
    assert!(scene.requests(r#"code="403""#).await >= 3);
}

#[tokio::test]
async fn a_broken_stream_is_an_outage_though_no_call_failed() {
    let scene = Scene::new("broken").await;
    let (connection, link) = scene.linked().await;
    let mut events = connection.stream("/api/v1/namespaces?watch=true&resourceVersion=0").await.unwrap();
    let first = soon("the stream begins", events.try_next()).await.unwrap().unwrap();
    assert!(first.starts_with(br#"{"type":"ADDED""#), "{first:?}");
    link.set(LinkState::Cut);
    soon("the stream breaks", events.try_collect::<Vec<_>>()).await.unwrap_err();
    link.set(LinkState::Up);

    assert!(connection.create(&Resource::PODS, scene.namespace, forbidden_pod()).await.unwrap_err().is_forbidden());
    assert!(scene.requests(r#"code="403""#).await >= 2, "the first 403 was believed");
}

fn forbidden_pod() -> Value {
    let spec = json!({"priorityClassName": "absent", "containers": [{"name": "a", "image": "a"}]});
    json!({"metadata": {"name": "a"}, "spec": spec})
}

#[tokio::test]
async fn tokens_come_from_a_file_or_from_a_plugin_that_is_run_again_when_they_go_stale() {
    let scene = Scene::new("plugin").await;
    let accounts = &Resource::SERVICE_ACCOUNTS;
    scene.admin.create(accounts, scene.namespace, json!({"metadata": {"name": "robot"}})).await.unwrap();
    let path = accounts.object_path(&scene.key("robot")).unwrap() + "/token";
    let issued: Value = scene.admin.post_json(&path, json!({"spec": {}})).await.unwrap();

    let output = tempfile::NamedTempFile::new().unwrap();
    let version = "client.authentication.k8s.io/v1";
    let print = |token: &Value| {
        let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
        std::fs::write(&output, credential.to_string()).unwrap();
    };
    let with_plugin = |script: &str| {
        let mut kubeconfig = scene.kubeconfig();
        kubeconfig["users"][0]["user"] = json!({"exec": {
            "apiVersion": version, "command": "sh", "args": ["-c", script, output.path()], "interactiveMode": "Never",
        }});
        kubeconfig
    };
    print(&json!("hunter2"));
    for broken in [r#"cat "$0"; exit 3"#, r#"cat "$0"; echo ']'"#] {
        let message = format!("{:#}", scene.connect(&with_plugin(broken)).await.unwrap_err());
        assert!(message.contains("credential plugin") && !message.contains("hunter2"), "{message}");
    }

    let connection = scene.connect(&with_plugin(r#"cat "$0""#)).await.unwrap();
    print(&issued["status"]["token"]);
    let refusal = connection.get(MAPS, &scene.key("a")).await.unwrap_err();
    assert!(refusal.message().contains("system:serviceaccount:plugin:robot"), "{refusal}");
    assert_eq!(scene.requests(r#"code="401""#).await, 1);

    std::fs::write(&output, format!("\u{feff}{}\r\n", issued["status"]["token"].as_str().unwrap())).unwrap();
    let mut kubeconfig = scene.kubeconfig();
    kubeconfig["users"][0]["user"] = json!({"tokenFile": output.path()});
    let refusal = scene.connect(&kubeconfig).await.unwrap().get(MAPS, &scene.key("a")).await.unwrap_err();
    assert!(refusal.message().contains("system:serviceaccount:plugin:robot"), "{refusal}");
}

#[tokio::test]
async fn a_rejected_secret_is_not_quoted() {
    let scene = Scene::new("secrets").await;
    let secret = json!({"metadata": {"name": "a"}, "stringData": {"password": "hunter2"}});
    scene.admin.create(&Resource::SECRETS, scene.namespace, secret).await.unwrap();
    let error = scene.admin.merge_patch(&Resource::SECRETS, &scene.key("a"), json!({"type": 7})).await.unwrap_err();
    let shown = format!("{error} {error:?}");
    assert!(error.is_invalid() && !shown.contains(&BASE64_STANDARD.encode("hunter2")), "{shown}");
}

#[tokio::test]
async fn discovery_is_cached_and_survives_a_dead_aggregated_api() {
    let scene = Scene::new("discovery").await;
    let services = Resource::cluster_scoped("apiregistration.k8s.io", "v1", "apiservices", "APIService");
    let dead = json!({"metadata": {"name": "v1.dead.example"}, "spec": {
        "group": "dead.example", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "service": {"namespace": scene.namespace, "name": "absent"}, "insecureSkipTLSVerify": true,
    }});
    scene.admin.create(&services, "", dead).await.unwrap();
    eventually("the dead API fails", async || scene.admin.resolve("dead.example/v1", "Thing").await.is_err()).await;

    let connection = scene.connect(&scene.kubeconfig()).await.unwrap();
    for resource in [Resource::JOBS, Resource::PODS, Resource::NODES, Resource::JOBS] {
        assert_eq!(connection.resolve(&resource.api_version(), &resource.kind).await.unwrap(), Some(resource));
    }
    assert_eq!(scene.requests(r#"verb="GET""#).await, 2);
    for (api_version, kind) in [("v1", "Job"), ("absent.example/v1", "Job"), ("", "Job"), ("a/b/c", "Job")] {
        assert_eq!(connection.resolve(api_version, kind).await.unwrap(), None, "{api_version}");
    }
    scene.admin.delete(&services, &ObjectKey::cluster("v1.dead.example"), None, Propagation::Background).await.unwrap();
}
