//! Fairness among the people in one queue.

use anyhow::{Result, ensure};
use roadstead_api::names::{
    AUTHOR_ANNOTATION, JOB_UID_LABEL, QUEUE_NAME_LABEL, REQUIRE_QUEUE_LABEL, USAGE_HALF_LIFE_ANNOTATION,
    USER_CAP_EXCEPTIONS_ANNOTATION, USER_CAPS_ANNOTATION,
};
use roadstead_e2e::{Cluster, NAMESPACE, Object, Scenario, Scene, eventually, manifest, scenarios};
use roadstead_runtime::Resource;
use serde_json::{Value, json};

use super::run;

const GPU: &str = "nvidia.com/gpu";

pub fn simulated() -> Vec<Scenario> {
    scenarios![
        fair_authors_cannot_be_forged_or_changed,
        fair_caps_stop_one_user_and_hold_up_no_other,
        fair_namespaces_refuse_or_show_unqueued_gpus,
    ]
}

pub fn alone() -> Vec<Scenario> {
    scenarios![fair_order_outlasts_a_crash_and_other_pods_start_meanwhile]
}

pub fn real() -> Vec<Scenario> {
    scenarios![]
}

/// Someone who may run work in the scene's namespace, and nothing else.
struct Person {
    hub: Cluster,
    name: String,
}

async fn person(scene: &Scene, name: &str) -> Result<Person> {
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    let groups = ["", "batch", "workload.codeflare.dev"];
    let rules = json!({"rules": [{"apiGroups": groups, "resources": ["pods", "jobs", "appwrappers"], "verbs": ["*"]}]});
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name}],
    });
    scene.submit(manifest::object("v1", "ServiceAccount", name)).await?;
    scene.submit(manifest::object(RBAC, "Role", name).with(rules)).await?;
    scene.submit(manifest::object(RBAC, "RoleBinding", name).with(binding)).await?;
    let hub = scene.testbed.as_account(&scene.namespace, name).await?;
    eventually("the Role is in force", async || hub.list(&Resource::JOBS, &scene.namespace, "").await).await?;
    Ok(Person { hub, name: format!("system:serviceaccount:{}:{name}", scene.namespace) })
}

fn author(object: &Object) -> &str {
    object["metadata"]["annotations"][AUTHOR_ANNOTATION].as_str().unwrap_or_default()
}

fn annotation(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

/// Edits a ClusterQueue's annotations, and waits until `roadstead quota` shows that the edit is in force.
async fn annotate(scene: &Scene, queue: &Object, annotations: Value, shows: impl Fn(&Value) -> bool) -> Result<()> {
    scene.hub().patch(queue, json!({"metadata": {"annotations": annotations}})).await?;
    eventually("the edit is in force", async || {
        let quota = quota(scene.hub(), queue).await?;
        ensure!(shows(&quota), "it has {quota}");
        Ok(())
    })
    .await
}

async fn quota(caller: &Cluster, queue: &Object) -> Result<Value> {
    let all = caller.roadstead_json(&["quota"]).await?;
    Ok(all.items("/items").iter().find(|it| it["metadata"]["name"] == queue.name()).cloned().unwrap_or_default())
}

fn with_gpus(count: u32, manifest: Object) -> Object {
    manifest.container(json!({"resources": {"limits": {GPU: count}}}))
}

async fn require_queue(scene: &Scene) -> Result<String> {
    let namespace = manifest::object("v1", "Namespace", &scene.namespace);
    scene.hub().patch(&namespace, json!({"metadata": {"labels": {REQUIRE_QUEUE_LABEL: "true"}}})).await?;
    // A pod that slips in before the API server has seen the label has no node to run on.
    let probe = with_gpus(1, manifest::pod("").in_namespace(&scene.namespace))
        .with(json!({"metadata": {"name": null, "generateName": "probe-"}}))
        .pod_spec(json!({"nodeSelector": {"no": "node"}}));
    eventually("a pod with a GPU is refused", async || scene.hub().refusal(probe.clone()).await).await
}

async fn fair_authors_cannot_be_forged_or_changed(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.queue(4).await?;
    let (ada, bob) = tokio::try_join!(person(scene, "ada"), person(scene, "bob"))?;
    let forged = |manifest: Object| manifest.annotate(AUTHOR_ANNOTATION, &bob.name);

    let wrapped = forged(scene.plain_job("wrapped"));
    for manifest in
        [scene.job("job"), scene.wrapper("old", [wrapped.clone()]), scene.wrapper_v1beta2("new", [scene.pod("p")])]
    {
        let job = ada.hub.create(forged(manifest)).await?;
        assert_eq!(author(&job), ada.name);
        let Err(refusal) = bob.hub.patch(&job, annotation(AUTHOR_ANNOTATION, &*bob.name)).await else {
            anyhow::bail!("the author of {job} was changed");
        };
        ensure!(refusal.to_string().contains("cannot be edited"), "{refusal}");
        assert_eq!(author(&bob.hub.patch(&job, annotation(AUTHOR_ANNOTATION, Value::Null)).await?), ada.name);
    }
    assert_eq!(author(&scene.hub().until(&wrapped, "exists", |_| true).await?), ada.name);

    let outsider = ada.hub.create(forged(scene.plain_job("outsider").spec(json!({"suspend": true})))).await?;
    let labelled = ada.hub.patch(&outsider, json!({"metadata": {"labels": {QUEUE_NAME_LABEL: "main"}}})).await?;
    assert_eq!(author(&labelled), ada.name);
    Ok(())
}

async fn fair_caps_stop_one_user_and_hold_up_no_other(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "8").await?;
    let queue = scene.queue_with(8, json!({"queueingStrategy": "StrictFIFO"})).await?;
    let (ada, bob) = tokio::try_join!(person(scene, "ada"), person(scene, "bob"))?;
    let first = ada.hub.create(scene.job("a1").cpu("2")).await?;
    scene.running(&first, 1).await?;

    let names_the_slip = |quota: &Value| quota["problems"].to_string().contains("no quota for `gpu`");
    annotate(scene, &queue, json!({USER_CAPS_ANNOTATION: "gpu=1"}), names_the_slip).await?;
    annotate(scene, &queue, json!({USER_CAPS_ANNOTATION: "cpu=3"}), |it| it["users"][0]["cap"]["cpu"] == "3").await?;
    let second = ada.hub.create(scene.job("a2").cpu("2")).await?;
    let large = ada.hub.create(scene.job("a3").cpu("4")).await?;
    scene.running(&bob.hub.create(scene.job("b1").cpu("2")).await?, 1).await?;
    let named = format!("caps `{}` at cpu=3", ada.name);
    ensure!(scene.waiting(&second, "UserCapReached").await?.says(&named));
    scene.waiting(&large, "OverUserCap").await?;

    let why = ada.hub.roadstead(&["why", "a2"]).await?;
    let has_row = |text: &str, row: &[&str]| text.lines().any(|line| line.split_whitespace().eq(row.iter().copied()));
    ensure!(why.contains(&named) && has_row(&why, &["cpu", "2", "1", "1"]), "{why}");
    let table = scene.hub().roadstead(&["quota"]).await?;
    ensure!(has_row(&table, &[queue.name(), &ada.name, "2", "1", "-", "cpu=2/3"]), "{table}");
    ensure!(has_row(&table, &[queue.name(), &bob.name, "0", "1", "-", "cpu=2/3"]), "{table}");
    let seen_by_bob = Object(quota(&bob.hub, &queue).await?);
    assert_eq!(seen_by_bob.items("/users").iter().map(|user| &user["name"]).collect::<Vec<_>>(), [&json!(bob.name)]);

    scene.finish(&first).await?;
    scene.running(&second, 1).await?;
    scene.hub().patch(&queue, annotation(USER_CAP_EXCEPTIONS_ANNOTATION, format!("{}: cpu=6", ada.name))).await?;
    scene.running(&large, 1).await.map(drop)
}

async fn fair_namespaces_refuse_or_show_unqueued_gpus(scene: &Scene) -> Result<()> {
    let gpus = json!({"status": {"capacity": {GPU: "8"}, "allocatable": {GPU: "8"}}});
    scene.node_with(scene.hub(), "8", gpus).await?;
    let resources = json!([{"name": "cpu", "nominalQuota": 8}, {"name": GPU, "nominalQuota": 4}]);
    let group =
        json!({"coveredResources": ["cpu", GPU], "flavors": [{"name": manifest::ANY_FLAVOR, "resources": resources}]});
    scene.queue_with(8, json!({"resourceGroups": [group]})).await?;
    let ada = person(scene, "ada").await?;
    let early = ada.hub.create(with_gpus(2, scene.pod("early"))).await?;
    scene.in_phase(&early, "Running").await?;

    let refusal = require_queue(scene).await?;
    ensure!(refusal.contains("asks for nvidia.com/gpu=1: run it with `roadstead submit --queue main`"), "{refusal}");
    let refusal = ada.hub.refusal(with_gpus(1, scene.plain_job("plain"))).await?;
    ensure!(refusal.contains("give it the label `kueue.x-k8s.io/queue-name: main`"), "{refusal}");
    let init =
        json!({"initContainers": [{"name": "init", "image": "busybox", "resources": {"limits": {"amd.com/gpu": 1}}}]});
    ensure!(ada.hub.refusal(scene.pod("init").pod_spec(init)).await?.contains("amd.com/gpu=1"));
    ada.hub.create(with_gpus(0, scene.pod("none"))).await?;

    let wrapper = scene.wrapper("wrapper", [with_gpus(1, scene.plain_job("wrapped"))]);
    let refusal = ada.hub.refusal(wrapper.clone()).await?;
    ensure!(refusal.contains("this AppWrapper asks for nvidia.com/gpu=1: give it the label"), "{refusal}");
    let queued = [with_gpus(1, scene.job("queued")), wrapper.in_queue("main")];
    futures::future::try_join_all(queued.map(|job| scene.start(job, 1))).await?;
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "early", "uid": early.uid(), "controller": true});
    let part = with_gpus(1, scene.plain_job("part")).with(json!({"metadata": {"ownerReferences": [owner]}}));
    ada.hub.create(part.spec(json!({"suspend": true}))).await?;
    let without = scene.start(scene.job("without"), 1).await?;
    let refusal = ada.hub.refusal(with_gpus(1, scene.pod("stowaway")).label(JOB_UID_LABEL, without.uid())).await?;
    ensure!(refusal.contains("is not admitted with nvidia.com/gpu=1"), "{refusal}");

    let unqueued = ada.hub.roadstead_json(&["quota", "--unqueued"]).await?;
    let [only] = unqueued.items("/items") else { anyhow::bail!("it has {}", unqueued.0) };
    assert_eq!(only["metadata"], json!({"namespace": scene.namespace, "name": "hub"}));
    assert_eq!((&only["pods"], &only["gpus"]), (&json!(1), &json!({GPU: "2"})));
    let table = scene.hub().roadstead(&["quota"]).await?;
    ensure!(table.lines().any(|it| it.starts_with(&scene.namespace) && it.ends_with("nvidia.com/gpu=2")), "{table}");
    let stranger = scene.testbed.as_account(&scene.namespace, "default").await?;
    assert_eq!(stranger.roadstead_json(&["quota", "--unqueued"]).await?["items"], json!([]));
    Ok(())
}

async fn fair_order_outlasts_a_crash_and_other_pods_start_meanwhile(scene: &Scene) -> Result<()> {
    // Nobody else runs, so the successor need not wait for a Lease to lapse.
    let start = || run(&scene.testbed, &["--leader-elect=false"]);
    let controller = start().await?;
    scene.nodes(scene.hub(), 1, "4").await?;
    let queue = manifest::cluster_queue(&scene.name("main"), 1)
        .annotate(USAGE_HALF_LIFE_ANNOTATION, "100s")
        .spec(json!({"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}));
    let queue = scene.hub().create(queue).await?;
    scene.submit(manifest::local_queue("main", queue.name())).await?;
    let (ada, bob) = tokio::try_join!(person(scene, "ada"), person(scene, "bob"))?;

    let past = ada.hub.create(scene.job("past")).await?;
    scene.running(&past, 1).await?;
    let record = manifest::object("v1", "ConfigMap", "roadstead-past-use").in_namespace(NAMESPACE);
    scene.hub().until(&record, "has ada's use", |it| it.text("/data/holders").contains(&ada.name)).await?;
    let between = scene.submit(scene.job("between")).await?;
    ada.hub.delete(&past).await?;
    scene.running(&between, 1).await?;
    let older = ada.hub.create(scene.job("a-older")).await?;
    let newer = bob.hub.create(scene.job("b-newer")).await?;
    require_queue(scene).await?;
    controller.kill().await?;

    ada.hub.create(scene.pod("without-gpus")).await?;
    ada.hub.create(with_gpus(1, scene.pod("of-a-job")).label(JOB_UID_LABEL, "unchecked")).await?;
    let Err(error) = ada.hub.create(with_gpus(1, scene.pod("unqueued"))).await else {
        anyhow::bail!("a pod with a GPU got in while Roadstead was down");
    };
    ensure!(format!("{error:#}").contains("unqueued-gpus.queue.roadstead.dev"), "{error:#}");

    let controller = start().await?;
    scene.finish(&between).await?;
    scene.running(&newer, 1).await?;
    scene.waiting(&older, "QuotaShort").await?;
    eventually("`why` shows ada's past use", async || {
        let why = ada.hub.roadstead_json(&["why", older.name()]).await?;
        ensure!(why["explanation"]["pastUse"].as_f64() > Some(0.0), "it has {}", why.0);
        Ok(())
    })
    .await?;
    scene.hub().delete(&queue).await?;
    controller.stop().await
}
