//! Kueue's quota objects: cohorts, flavors, strategies, stop policies and status.

use anyhow::{Context as _, Result};
use roadstead_e2e::{
    Object, Scenario, Scene,
    manifest::{self, KUEUE},
    scenarios,
};
use serde_json::json;

const CPU_QUOTA: &str = "/spec/resourceGroups/0/flavors/0/resources/0";

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        a_queue_borrows_what_its_cohort_does_not_use,
        borrowing_and_lending_have_limits,
        a_cohort_lends_its_own_quota_down_the_tree,
        the_next_flavor_takes_what_the_first_cannot,
        a_strict_queue_lets_nothing_pass,
        hold_stops_admission_and_drain_stops_work,
        a_queue_with_no_selector_admits_no_namespace,
        an_unsupported_setting_is_named,
        a_missing_flavor_is_named,
        queues_are_served_at_v1beta1_too,
    ]
}

async fn a_queue_borrows_what_its_cohort_does_not_use(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    scene.nodes(hub, 1, "16").await?;
    let cohort = json!({"cohortName": scene.namespace});
    scene.named_queue("idle", 3, cohort.clone()).await?;
    let queue = scene.queue_with(2, cohort).await?;
    scene.start(scene.job("borrower").cpu("4"), 1).await?;
    scene.waiting(&scene.submit(scene.job("beyond").cpu("2")).await?, "QuotaShort").await?;

    let counts = ["pending", "reserving", "admitted"].map(|state| format!("/status/{state}Workloads"));
    let has_counted = |queue: &Object| counts.iter().all(|count| queue.count(count) == 1);
    let queue = hub.until(&queue, "counts its jobs", has_counted).await?;
    assert!(queue.is("Active"));
    let usage = json!([{"name": "any", "resources": [{"name": "cpu", "total": "4", "borrowed": "2"}]}]);
    assert_eq!([&queue["status"]["flavorsUsage"], &queue["status"]["flavorsReservation"]], [&usage, &usage]);
    let local = manifest::local_queue("main", "").in_namespace(&scene.namespace);
    let local = hub.until(&local, "counts its jobs", has_counted).await?;
    assert_eq!(local["status"]["flavorsUsage"][0]["resources"], json!([{"name": "cpu", "total": "4"}]));

    let named = |list: &[serde_json::Value], name: &str| {
        list.iter().find(|quota| quota["metadata"]["name"] == name).cloned().map(Object).context("no such quota")
    };
    let cohort = named(hub.roadstead_json(&["quota"]).await?.items("/items"), &scene.namespace)?;
    assert_eq!((cohort.text("/usage/0/nominal"), cohort.text("/usage/0/used")), ("5", "4"));
    assert_eq!(named(cohort.items("/children"), queue.name())?.text("/usage/0/borrowed"), "2");
    assert!(hub.roadstead(&["quota"]).await?.contains(queue.name()));
    Ok(())
}

async fn borrowing_and_lending_have_limits(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "16").await?;
    let limited = |cpus, limit| {
        let queue = manifest::cluster_queue("", cpus).spec(json!({"cohortName": scene.namespace}));
        queue.with_at(CPU_QUOTA, limit)["spec"].clone()
    };
    scene.named_queue("lender", 0, limited(8, json!({"lendingLimit": 3}))).await?;
    scene.named_queue("modest", 0, limited(1, json!({"borrowingLimit": 1}))).await?;
    scene.named_queue("greedy", 0, limited(0, json!({}))).await?;

    scene.start(scene.job("modest").in_queue("modest").cpu("2"), 1).await?;
    scene.waiting(&scene.submit(scene.job("modest-more").in_queue("modest")).await?, "QuotaShort").await?;
    scene.start(scene.job("greedy").in_queue("greedy").cpu("2"), 1).await?;
    scene.waiting(&scene.submit(scene.job("greedy-more").in_queue("greedy")).await?, "QuotaShort").await?;
    scene.start(scene.job("kept").in_queue("lender").cpu("5"), 1).await.map(drop)
}

async fn a_cohort_lends_its_own_quota_down_the_tree(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "16").await?;
    let (faculty, department) = (scene.name("faculty"), scene.name("department"));
    scene.queue_with(1, json!({"cohortName": department})).await?;
    let job = scene.submit(scene.job("large").cpu("4")).await?;
    scene.waiting(&job, "NeverFitsQuota").await?;

    scene.hub().create(manifest::object(KUEUE, "Cohort", &faculty).flavors(&[("any", 3)])).await?;
    scene.hub().create(manifest::object(KUEUE, "Cohort", &department).spec(json!({"parentName": faculty}))).await?;
    scene.running(&job, 1).await.map(drop)
}

async fn the_next_flavor_takes_what_the_first_cannot(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    let (owned, spot) = (scene.name("owned"), scene.name("spot"));
    let taint = json!({"key": "spot", "value": "true", "effect": "NoSchedule"});
    let flavor =
        |name: &str| manifest::object(KUEUE, "ResourceFlavor", name).spec(json!({"nodeLabels": {"pool": name}}));
    hub.apply([flavor(&owned), flavor(&spot).spec(json!({"tolerations": [taint]}))]).await?;
    scene.node_with(hub, "8", json!({"metadata": {"labels": {"pool": owned}}})).await?;
    scene.node_with(hub, "8", json!({"metadata": {"labels": {"pool": spot}}, "spec": {"taints": [taint]}})).await?;
    let spec = manifest::cluster_queue("", 0).flavors(&[(&owned, 1), (&spot, 1)])["spec"].clone();
    let queue = scene.queue_with(0, spec).await?;

    let mut jobs = Vec::new();
    for (name, pool) in [("first", &owned), ("second", &spot)] {
        let job = scene.submit(scene.job(name)).await?;
        assert_eq!(scene.running(&job, 1).await?[0].text("/spec/nodeSelector/pool"), pool);
        jobs.push(job);
    }
    scene.waiting(&scene.submit(scene.job("third")).await?, "QuotaShort").await?;

    // Eviction takes back what admission added, or the job could never have another flavor.
    hub.patch(&queue, json!({"spec": {"stopPolicy": "HoldAndDrain"}})).await?;
    let is_as_written = |job: &Object| job["spec"]["template"]["spec"] == jobs[1]["spec"]["template"]["spec"];
    hub.until(&jobs[1], "is as its author wrote it", is_as_written).await.map(drop)
}

async fn a_strict_queue_lets_nothing_pass(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "16").await?;
    scene.queue_with(4, json!({"queueingStrategy": "StrictFIFO"})).await?;
    let running = scene.start(scene.job("running").cpu("3"), 1).await?;
    let large = scene.waiting(&scene.submit(scene.job("large").cpu("2")).await?, "QuotaShort").await?;
    let small = scene.waiting(&scene.submit(scene.job("small")).await?, "BehindAnotherJob").await?;

    scene.finish(&running).await?;
    scene.running(&large, 1).await?;
    scene.running(&small, 1).await.map(drop)
}

async fn hold_stops_admission_and_drain_stops_work(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    scene.nodes(hub, 1, "16").await?;
    let cluster_queue = scene.queue(8).await?;
    let local_queue = manifest::local_queue("main", "").in_namespace(&scene.namespace);
    let running = scene.start(scene.job("running"), 1).await?;

    for (name, queue) in [("cluster", &cluster_queue), ("local", &local_queue)] {
        let stop = async |policy: &str| hub.patch(queue, json!({"spec": {"stopPolicy": policy}})).await;
        let pods = scene.running(&running, 1).await?;
        stop("Hold").await?;
        hub.until(queue, "is stopped", |queue| queue.has_condition("Active", "Stopped")).await?;
        let new = scene.waiting(&scene.submit(scene.job(name)).await?, "QueueStopped").await?;
        assert!(!hub.get(&pods[0]).await?.is_terminating());

        stop("HoldAndDrain").await?;
        scene.waiting(&running, "QueueStopped").await?;
        stop("None").await?;
        scene.running(&new, 1).await?;
    }
    scene.running(&running, 1).await.map(drop)
}

async fn a_queue_with_no_selector_admits_no_namespace(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "1").await?;
    let queue = scene.queue_with(1, json!({"namespaceSelector": null})).await?;
    let job = scene.waiting(&scene.submit(scene.job("outsider")).await?, "NamespaceNotAllowed").await?;

    scene.hub().patch(&queue, json!({"spec": {"namespaceSelector": {"matchLabels": {"paid": "yes"}}}})).await?;
    let namespace = manifest::object("v1", "Namespace", &scene.namespace);
    scene.hub().patch(&namespace, json!({"metadata": {"labels": {"paid": "yes"}}})).await?;
    scene.running(&job, 1).await.map(drop)
}

async fn an_unsupported_setting_is_named(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "1").await?;
    let checks = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "provision"}]}});
    let queue = scene.queue_with(1, checks).await?;

    let is_named = |found: &Object| !found.is("Active") && found.says("admissionChecksStrategy");
    scene.hub().until(&queue, "names the setting", is_named).await?;
    let job = scene.waiting(&scene.submit(scene.job("checked")).await?, "InactiveQueue").await?;
    scene.hub().patch(&queue, json!({"spec": {"admissionChecksStrategy": null}})).await?;
    scene.running(&job, 1).await.map(drop)
}

async fn a_missing_flavor_is_named(scene: &Scene) -> Result<()> {
    let (hub, name) = (scene.hub(), scene.name("racks"));
    let queue = scene.queue_with(0, manifest::cluster_queue("", 0).flavors(&[(&name, 1)])["spec"].clone()).await?;
    hub.until(&queue, "names the flavor", |queue| queue.has_condition("Active", "FlavorNotFound") && queue.says(&name))
        .await?;

    let topology = json!({"nodeLabels": {"pool": "racks"}, "topologyName": "racks"});
    hub.create(manifest::object(KUEUE, "ResourceFlavor", &name).spec(topology)).await?;
    hub.until(&queue, "names the topology", |queue| !queue.is("Active") && queue.says("topologyName")).await.map(drop)
}

async fn queues_are_served_at_v1beta1_too(scene: &Scene) -> Result<()> {
    const OLD: &str = "kueue.x-k8s.io/v1beta1";
    let hub = scene.hub();
    scene.queue(1).await?;
    let listed = hub.list(&hub.resource(OLD, "LocalQueue").await?, &scene.namespace, "").await?;
    assert_eq!(listed.iter().map(|queue| queue.text("/spec/clusterQueue")).collect::<Vec<_>>(), [scene.name("main")]);

    let queue = manifest::cluster_queue(&scene.name("old"), 1);
    hub.create(queue.clone().with(json!({"apiVersion": OLD, "spec": {"cohort": "elders"}}))).await?;
    assert_eq!(hub.get(&queue).await?["spec"]["cohortName"], "elders");
    Ok(())
}
