//! The ledger on real API servers, with only the rights that it declares. The parts share a hub, and run in turn.

#![cfg(test)]

mod world;

use roadstead_ledger::{Change, PodPhase, job_key};
use roadstead_runtime::{ObjectKey, Resource, Scope, Shutdown, serve_http};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};

use crate::world::{Admin, KUEUE, World, eventually};

const OURS: &str = "roadstead.dev/v1alpha1";
const CLUSTER_QUEUE: (&str, &str, &str) = (KUEUE, "ClusterQueue", "shared");

#[tokio::test]
async fn a_ledger_follows_its_fleet() {
    let world = World::start().await;
    world.hub.put("v1", "Namespace", "team", json!({})).await;
    world.hub.put_node("a", "4").await;
    a_tenant_is_given_no_more_than_it_can_take(&world).await;
    pods_take_room_and_are_known_to_their_jobs(&world).await;
    quota_is_enforced_and_reported(&world).await;
    classes_defaults_and_trees_are_followed(&world).await;
    a_member_takes_the_namespaces_that_it_has_and_allows(&world).await;
    kueue_is_left_alone_while_it_runs(&world).await;
}

async fn a_tenant_is_given_no_more_than_it_can_take(world: &World) {
    let jobs = ["first", "second", "third"].map(|name| world.submit(name, None, "1", 0));
    world.set_appetite(1);
    world.admitted(&jobs[0]).await;
    let urgent = world.submit("urgent", None, "1", 9);
    world.set_appetite(1);
    world.admitted(&urgent).await;
    assert_eq!(world.notes.admitted.lock().len(), 2);

    world.set_appetite(1000);
    world.admitted(&jobs[2]).await;
    world.hub.put("v1", "Node", "a", json!({"spec": {"unschedulable": true}})).await;
    eventually("the jobs are stranded", async || world.ledger.read(|planner| planner.is_stranded(&urgent))).await;
    world.hub.put("v1", "Node", "a", json!({"spec": {"unschedulable": false}})).await;
    jobs.iter().chain([&urgent]).for_each(|job| world.finish(job));
}

async fn pods_take_room_and_are_known_to_their_jobs(world: &World) {
    let container = json!({"name": "main", "image": "none", "resources": {"limits": {"cpu": "3"}}});
    let labels = json!({"appwrapper.mcad.ibm.com": "wrapper"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"nodeName": "a", "containers": [container]}});
    world.hub.put("v1", "Pod", "big", pod).await;
    world.hub.put(OURS, "MemberCluster", "hub", json!({})).await;
    let hub = world.hub.shows((OURS, "MemberCluster", "hub"), "/status/used/cpu", json!("3")).await;
    assert_eq!((&hub["status"]["nodes"], &hub["status"]["capacity"]["cpu"]), (&json!(1), &json!("4")));

    let (job, wrapper) = (world.submit("blocked", None, "2", 0), job_key("team", "wrapper"));
    world.waits(&job, "NoRoom").await;
    world.ledger.alias("team", "wrapper", wrapper.clone());
    assert_eq!(world.ledger.pods_of(&wrapper)[0].requests.get("cpu"), 3000);

    let (key, finished) = (ObjectKey::new("team", "big"), json!({"status": {"phase": "Succeeded"}}));
    let written = world.hub.0.merge_patch_status(&Resource::PODS, &key, finished).await.unwrap();
    world.ledger.assume_pod("hub", &written);
    assert_eq!(world.ledger.pods_of(&wrapper)[0].phase, PodPhase::Succeeded);
    assert_eq!(*world.notes.pods_changed.lock(), [wrapper]);
    assert_eq!(world.admitted(&job).await, "hub");
    world.finish(&job);
}

fn cluster_queue(cpu: &str) -> Value {
    let flavor = json!({"name": "any", "resources": [{"name": "cpu", "nominalQuota": cpu}]});
    json!({"spec": {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [flavor]}]}})
}

async fn quota_is_enforced_and_reported(world: &World) {
    let hub = &world.hub;
    let jobs = ["one", "two"].map(|name| world.submit(name, Some("queue"), "1500m", 0));
    hub.put(KUEUE, "ClusterQueue", "shared", cluster_queue("2")).await;
    hub.put(KUEUE, "LocalQueue", "queue", json!({"spec": {"clusterQueue": "shared"}})).await;
    eventually("the LocalQueue is known", async || world.ledger.has_local_queue("team", "queue")).await;
    hub.shows(CLUSTER_QUEUE, "/status/conditions/0/reason", json!("FlavorNotFound")).await;

    hub.put(KUEUE, "ResourceFlavor", "any", json!({"spec": {"topologyName": "racks"}})).await;
    let inactive = hub.shows(CLUSTER_QUEUE, "/status/conditions/0/reason", json!("UnsupportedSetting")).await;
    assert!(inactive["status"]["conditions"][0]["message"].as_str().unwrap().contains("`spec.topologyName`"));

    hub.put(KUEUE, "ResourceFlavor", "any", json!({"spec": {"tolerations": [{"operator": "Exists"}]}})).await;
    world.admitted(&jobs[0]).await;
    world.waits(&jobs[1], "QuotaShort").await;
    for queue in [CLUSTER_QUEUE, (KUEUE, "LocalQueue", "queue")] {
        let status = &hub.shows(queue, "/status/admittedWorkloads", json!(1)).await["status"];
        assert_eq!((&status["pendingWorkloads"], &status["conditions"][0]["status"]), (&json!(1), &json!("True")));
        assert_eq!(status["flavorsUsage"][0]["resources"][0]["total"], "1500m");
    }
    let page = scrape(world).await;
    for sample in [
        r#"roadstead_queue_pending_jobs{queue="shared"} 1"#,
        r#"roadstead_queue_quota_used{queue="shared",flavor="any",resource="cpu"} 1.5"#,
        r#"roadstead_cluster_capacity{cluster="hub",resource="cpu"} 4"#,
        r#"roadstead_cluster_reachable{cluster="hub"} 1"#,
    ] {
        assert!(page.contains(sample), "{sample} is not in {page}");
    }

    hub.put(KUEUE, "ClusterQueue", "shared", cluster_queue("3")).await;
    world.admitted(&jobs[1]).await;
    jobs.iter().for_each(|job| world.finish(job));
    hub.shows(CLUSTER_QUEUE, "/status/admittedWorkloads", json!(0)).await;
}

async fn scrape(world: &World) -> String {
    let address = serve_http("127.0.0.1:0".parse().unwrap(), world.metrics.router(), &Shutdown::new()).await.unwrap();
    let (mut stream, mut page) = (tokio::net::TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
    stream.read_to_string(&mut page).await.unwrap();
    page
}

async fn classes_defaults_and_trees_are_followed(world: &World) {
    let hub = &world.hub;
    assert_eq!(world.ledger.priority(None, Some("system-node-critical")), Ok(2_000_001_000));
    hub.put(KUEUE, "WorkloadPriorityClass", "urgent", json!({"value": 100})).await;
    eventually("the class is known", async || world.ledger.priority(Some("urgent"), None) == Ok(100)).await;

    hub.put("v1", "LimitRange", "sizes", json!({"spec": {"limits": [{"type": "Container", "max": {"cpu": "2"}}]}}))
        .await;
    world.told(Change::Defaults { namespace: "team".to_owned() }).await;
    assert_eq!(world.ledger.defaults("team").requests.to_string(), "cpu=2");

    let dangling =
        json!({"metadata": {"labels": {"tree": "t"}}, "spec": {"parent": "nobody", "children": [{"name": "x"}]}});
    hub.put("ibm.com/v1", "QuotaSubtree", "dangling", dangling).await;
    let scope = Scope::all(Resource::EVENTS).with_fields("reason=InvalidQuotaSubtree,involvedObject.name=dangling");
    eventually("the subtree has an Event", async || !hub.0.list(&scope).await.unwrap().is_empty()).await;
    hub.delete("ibm.com/v1", "QuotaSubtree", "dangling").await;
}

async fn a_member_takes_the_namespaces_that_it_has_and_allows(world: &World) {
    let (hub, (plane, member)) = (&world.hub, Admin::start().await);
    member.put_node("large", "64").await;
    let kubeconfig = std::fs::read_to_string(plane.kubeconfig()).unwrap();
    hub.put("v1", "Secret", "east", json!({"stringData": {"kubeconfig": kubeconfig}})).await;
    let (secret, selector) = (json!({"namespace": "team", "name": "east"}), json!({"matchLabels": {"tier": "gold"}}));
    let spec = json!({"kubeconfigSecret": secret, "namespaceSelector": selector});
    hub.put(OURS, "MemberCluster", "east", json!({"spec": spec})).await;
    hub.shows((OURS, "MemberCluster", "east"), "/status/capacity/cpu", json!("64")).await;
    assert!(world.ledger.is_fresh("east") && !world.ledger.allows("east", "team"));

    let job = world.submit("large", None, "32", 0);
    let is_waiting = async || {
        eventually("it is planned", async || world.ledger.read(|planner| planner.reason(&job).is_some())).await;
        world.ledger.read(|planner| planner.allocation(&job).is_none())
    };
    assert!(is_waiting().await);
    hub.put("v1", "Namespace", "team", json!({"metadata": {"labels": {"tier": "gold"}}})).await;
    eventually("the namespace is allowed", async || world.ledger.allows("east", "team")).await;
    assert!(is_waiting().await);
    member.put("v1", "Namespace", "team", json!({})).await;
    assert_eq!(world.admitted(&job).await, "east");

    plain_pods_join_a_reservation_on_a_member(world, &member).await;

    drop(plane);
    eventually("the member is stale", async || !world.ledger.is_fresh("east")).await;
    world.told(Change::Freshness { cluster: "east".into() }).await;
    hub.shows((OURS, "MemberCluster", "east"), "/status/conditions/0/status", json!("False")).await;
    assert!(world.ledger.read(|planner| planner.allocation(&job).is_some()));
}

async fn plain_pods_join_a_reservation_on_a_member(world: &World, member: &Admin) {
    let now = jiff::Timestamp::now();
    let spec = json!({
        "start": format!("{now:.0}"),
        "end": format!("{:.0}", now + jiff::SignedDuration::from_hours(1)),
        "podSets": [{"count": 1, "requests": {"cpu": "1"}}],
        "queueName": "queue",
        "clusterSelector": {"matchLabels": {"roadstead.dev/cluster": "east"}},
    });
    world.hub.put(OURS, "Reservation", "class", json!({"spec": spec})).await;
    world.hub.shows((OURS, "Reservation", "class"), "/status/phase", json!("Active")).await;
    let put = async |name: &str, mut labels: Value| {
        labels["roadstead.dev/reservation"] = json!("class");
        let container = json!({"name": "main", "image": "none", "resources": {"requests": {"cpu": "1"}}});
        let spec = json!({"containers": [container], "schedulingGates": [{"name": "roadstead.dev/reservation"}]});
        member.put("v1", "Pod", name, json!({"metadata": {"labels": labels}, "spec": spec})).await;
    };
    let is_gated = async |name: &str| {
        let pod: Value = member.0.get(&Resource::PODS, &ObjectKey::new("team", name)).await.unwrap().parse().unwrap();
        pod["spec"]["schedulingGates"].is_array()
    };
    let planned_node = "/metadata/annotations/roadstead.dev~1node";

    put("another-hubs", json!({"roadstead.dev/hub": "another"})).await;
    put("first", json!({})).await;
    member.shows(("v1", "Pod", "first"), planned_node, json!("large")).await;
    put("second", json!({})).await;
    assert!(!is_gated("first").await && is_gated("second").await);
    member.delete("v1", "Pod", "first").await;
    member.shows(("v1", "Pod", "second"), planned_node, json!("large")).await;
    assert!(is_gated("another-hubs").await);
    world.hub.delete(OURS, "Reservation", "class").await;
}

async fn kueue_is_left_alone_while_it_runs(world: &World) {
    let hub = &world.hub;
    let version =
        json!({"name": "v1beta2", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"kind": "Workload", "plural": "workloads"});
    let spec = json!({"group": "kueue.x-k8s.io", "scope": "Namespaced", "names": names, "versions": [version]});
    hub.put("apiextensions.k8s.io/v1", "CustomResourceDefinition", "workloads.kueue.x-k8s.io", json!({"spec": spec}))
        .await;
    hub.put("v1", "Namespace", "kueue-system", json!({})).await;
    let lease = |seconds: i32| {
        let now = format!("{:.6}", jiff::Timestamp::now());
        json!({"spec": {"holderIdentity": "kueue", "leaseDurationSeconds": seconds, "renewTime": now}})
    };
    hub.put("coordination.k8s.io/v1", "Lease", "kueue-system/c1f6bfd2.kueue.x-k8s.io", lease(600)).await;
    world.told(Change::KueueInstalled).await;
    assert!(world.ledger.kueue_is_installed() && !world.ledger.has_local_queue("team", "queue"));
    let job = world.submit("theirs", Some("queue"), "1", 0);
    world.waits(&job, "UnknownQueue").await;

    hub.put("coordination.k8s.io/v1", "Lease", "kueue-system/c1f6bfd2.kueue.x-k8s.io", lease(1)).await;
    world.admitted(&job).await;
    assert!(!world.ledger.kueue_is_installed());
}
