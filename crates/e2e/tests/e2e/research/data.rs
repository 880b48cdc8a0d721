//! Work goes where its volumes are, and returns there.

use anyhow::{Context as _, Result, ensure};
use roadstead_api::names::PRIORITY_CLASS_LABEL;
use roadstead_e2e::{Cluster, Object, Scenario, Scene, eventually, manifest, scenarios};
use roadstead_runtime::Resource;
use serde_json::{Value, json};

use crate::offload::until_elected;

pub fn simulated() -> Vec<Scenario> {
    scenarios![
        data_is_awaited_and_then_followed_to_its_node,
        data_that_is_read_write_once_keeps_its_users_on_one_node,
        data_may_be_bound_by_its_first_pod,
        data_of_a_wrappers_own_need_not_exist_beforehand,
        data_draws_an_offloaded_pod_too,
    ]
}

pub fn alone() -> Vec<Scenario> {
    scenarios![data_is_returned_to_across_a_restart]
}

pub fn real() -> Vec<Scenario> {
    scenarios![data_lets_a_preempted_job_resume_from_its_checkpoint]
}

async fn data_is_awaited_and_then_followed_to_its_node(scene: &Scene) -> Result<()> {
    let member = scene.member(1);
    scene.nodes(scene.hub(), 1, "4").await?;
    let nodes = scene.nodes(member, 3, "4").await?;
    scene.queue(10).await?;
    let job = scene.submit(mounting(scene.job("train"), "imagenet")).await?;
    let wrapper = scene.wrapper_v1beta2("wrapped", [mounting(scene.plain_job("inner"), "imagenet")]);
    let wrapper = scene.submit(wrapper).await?;
    scene.waiting(&job, "VolumeUnavailable").await?;
    let why = why(scene, &job).await?;
    ensure!(why.contains("volume claim `imagenet` does not exist"), "{why}");

    bound_claim(scene, member, "imagenet", "ReadWriteMany", Some(&nodes[1])).await?;
    for work in [&job, &wrapper] {
        ensure!(scene.running(work, 1).await?[0].node() == nodes[1].name(), "{work} is on another node");
    }
    Ok(())
}

/// The volume says nothing of nodes, so kube-scheduler by itself would spread these pods.
async fn data_that_is_read_write_once_keeps_its_users_on_one_node(scene: &Scene) -> Result<()> {
    let member = scene.member(1);
    let nodes = scene.nodes(member, 3, "3").await?;
    bound_claim(scene, member, "disk", "ReadWriteOnce", None).await?;
    let notebook = mounting(scene.pod("notebook"), "disk").pod_spec(json!({"nodeName": nodes[2].name()}));
    let notebook = member.create(notebook).await?;
    member.until(&notebook, "runs", |pod| pod.phase() == "Running").await?;
    scene.queue(10).await?;

    let gang = scene.submit(mounting(scene.job("gang"), "disk").pods(2)).await?;
    ensure!(scene.running(&gang, 2).await?.iter().all(|pod| pod.node() == nodes[2].name()), "a pod is elsewhere");
    let next = scene.submit(mounting(scene.job("next"), "disk")).await?;
    scene.waiting(&next, "NoRoom").await?;
    let why = why(scene, &next).await?;
    ensure!(why.contains("`ReadWriteOnce` claim `disk`"), "{why}");
    scene.finish(&gang).await?;
    ensure!(scene.running(&next, 1).await?[0].node() == nodes[2].name(), "it is elsewhere");
    Ok(())
}

/// The only volumes of the class are on the node that the planner would choose last.
async fn data_may_be_bound_by_its_first_pod(scene: &Scene) -> Result<()> {
    let (member, class) = (scene.member(1), scene.name("local"));
    scene.nodes(scene.hub(), 1, "4").await?;
    let nodes = scene.nodes(member, 2, "4").await?;
    scene.queue(10).await?;
    let template = json!({"spec": claim_spec(&class, "ReadWriteOnce")});
    let volumes = json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}]);
    let ephemeral = scene.submit(scene.job("ephemeral").pod_spec(json!({"volumes": volumes}))).await?;
    let waiting = scene.waiting(&ephemeral, "VolumeUnavailable").await?;
    ensure!(waiting.says(&format!("storage class `{class}` does not exist")), "{}", waiting.summary());

    let fields = json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    member.create(manifest::object("storage.k8s.io/v1", "StorageClass", &class).with(fields)).await?;
    for name in ["one", "two"] {
        member.create(volume(&scene.name(name), &class, "ReadWriteOnce", Some(&nodes[1]))).await?;
    }
    member.create(claim(scene, "results", &class, "ReadWriteOnce")).await?;
    let named = scene.submit(mounting(scene.job("named"), "results")).await?;
    for job in [&ephemeral, &named] {
        ensure!(scene.running(job, 1).await?[0].node() == nodes[1].name(), "{job} is on another node");
    }
    Ok(())
}

async fn data_of_a_wrappers_own_need_not_exist_beforehand(scene: &Scene) -> Result<()> {
    let (hub, class) = (scene.hub(), scene.name("manual"));
    let verbs = ["get", "list", "watch", "create", "update", "patch", "delete"];
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["persistentvolumeclaims"], "verbs": verbs}]});
    let role = manifest::object("rbac.authorization.k8s.io/v1", "ClusterRole", &scene.name("claims")).with(rules);
    hub.create(role.label("roadstead.dev/aggregate-to-hub", "true")).await?;
    let nodes = scene.nodes(hub, 2, "4").await?;
    scene.queue(10).await?;
    hub.create(volume(&class, &class, "ReadWriteOnce", Some(&nodes[1]))).await?;
    let parts = [mounting(scene.plain_job("inner"), "own"), claim(scene, "own", &class, "ReadWriteOnce")];
    let wrapper = scene.submit(scene.wrapper_v1beta2("wrapped", parts)).await?;
    ensure!(scene.running(&wrapper, 1).await?[0].node() == nodes[1].name(), "it is on another node");
    Ok(())
}

async fn data_draws_an_offloaded_pod_too(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(1));
    let nodes = scene.nodes(member, 3, "4").await?;
    let pod = offloaded(scene, &scene.namespace, mounting(scene.pod("notebook"), "home")).await?;
    hub.until(&pod, "names its claim", |pod| pod.says("volume claim `home` does not exist")).await?;
    ensure!(member.list(&Resource::PODS, &scene.namespace, "").await?.is_empty(), "it was sent all the same");

    bound_claim(scene, member, "home", "ReadWriteOnce", Some(&nodes[1])).await?;
    scene.in_phase(&pod, "Running").await?;
    let delegates = member.list(&Resource::PODS, &scene.namespace, "").await?;
    ensure!(Vec::from_iter(delegates.iter().map(Object::node)) == [nodes[1].name()], "it is on another node");
    Ok(())
}

/// The hub comes before the member in the order of clusters, and has room and a claim of the same name.
async fn data_is_returned_to_across_a_restart(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(1));
    let controller = super::run(&scene.testbed, &[]).await?;
    scene.queue_with(10, json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).await?;
    scene.nodes(member, 1, "2").await?;
    for cluster in [hub, member] {
        bound_claim(scene, cluster, "data", "ReadWriteMany", None).await?;
    }
    let writer = scene.start(mounting(scene.job("writer"), "data"), 1).await?;
    let read_only = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data", "readOnly": true}}]);
    let reader = scene.start(scene.job("reader").pod_spec(json!({"volumes": read_only})), 1).await?;

    let urgent = scene.job("urgent").cpu("2").on_cluster(&member.name);
    let urgent = scene.start(urgent.label(PRIORITY_CLASS_LABEL, &scene.priority_class(100).await?), 1).await?;
    for job in [&writer, &reader] {
        scene.requeued(job, "Preempted").await?;
    }
    controller.stop().await?;
    scene.nodes(hub, 1, "4").await?;
    let controller = super::run(&scene.testbed, &[]).await?;

    hub.until(&reader, "moves to the hub", |job| job.admission()["cluster"] == "hub").await?;
    scene.waiting(&writer, "NoRoom").await?;
    let why = eventually("`why` is answered", async || why(scene, &writer).await).await?;
    ensure!(why.contains(&format!("returns to `{}`", member.name)), "{why}");
    scene.finish(&urgent).await?;
    scene.running(&writer, 1).await?;
    ensure!(hub.get(&writer).await?.admission()["cluster"] == member.name.as_str(), "it left its data");
    controller.stop().await
}

async fn data_lets_a_preempted_job_resume_from_its_checkpoint(scene: &Scene) -> Result<()> {
    const TRAIN: &str = r#"
        if [ -f /data/checkpoint ]; then echo "resumed from $(cat /data/checkpoint)"; exit 0; fi
        trap 'echo "$(hostname) at step $step" > /data/checkpoint; exit 143' TERM
        step=0
        while true; do step=$((step + 1)); echo "step $step done"; sleep 1 & wait $!; done
    "#;
    let (hub, member) = (scene.hub(), scene.member(1));
    let queued = |name| manifest::job(name).in_queue("main");
    let logs = async |words: &str| {
        eventually(&format!("the log says `{words}`"), async || {
            let log = hub.roadstead(&["logs", "train", "-n", &scene.namespace]).await?;
            ensure!(log.contains(words), "it is {log:?}");
            Ok(log)
        })
        .await
    };
    scene.queue_with(1, json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).await?;
    bound_claim(scene, member, "checkpoints", "ReadWriteOnce", None).await?;
    let job = mounting(queued("train"), "checkpoints").runs(TRAIN);
    let job = scene.submit(job.pod_spec(json!({"terminationGracePeriodSeconds": 30}))).await?;
    let first = scene.running(&job, 1).await?.remove(0);
    logs("step 2 done").await?;

    // The hub would now be its first choice, and this claim is empty.
    bound_claim(scene, hub, "checkpoints", "ReadWriteOnce", None).await?;
    let urgent = queued("urgent").runs("true").label(PRIORITY_CLASS_LABEL, &scene.priority_class(100).await?);
    scene.succeeded(&scene.submit(urgent).await?).await?;
    scene.requeued(&job, "Preempted").await?;
    ensure!(scene.succeeded(&job).await?.admission()["cluster"] == member.name.as_str(), "it left its data");

    let words = format!("resumed from {} at step ", first.name());
    let log = logs(&words).await?;
    let step = log.split_once(&words).and_then(|(_, rest)| rest.lines().next()).context("no step")?;
    ensure!(step.parse::<u32>()? >= 2, "{log}");
    Ok(())
}

/// Turns offloading on for `namespace`, and creates `pod` there as a proxy.
pub(super) async fn offloaded(scene: &Scene, namespace: &str, pod: Object) -> Result<Object> {
    let (hub, enabled) = (scene.hub(), json!({"metadata": {"labels": {"multicluster-scheduler": "enabled"}}}));
    hub.patch(&manifest::object("v1", "Namespace", namespace), enabled).await?;
    let pod = pod.in_namespace(namespace).annotate("multicluster.admiralty.io/elect", "");
    until_elected(hub, &pod).await?;
    hub.create(pod).await
}

/// What `roadstead why` says of the clusters, on one line.
async fn why(scene: &Scene, job: &Object) -> Result<String> {
    let output = scene.hub().try_roadstead(&["why", job.name(), "-n", &scene.namespace]).await?;
    ensure!(output.code == Some(0) && output.stderr.is_empty(), "{output:?}");
    Ok(output.stdout.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn mounting(manifest: Object, claim: &str) -> Object {
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}});
    let mount = json!({"name": "data", "mountPath": "/data"});
    manifest.pod_spec(json!({"volumes": [volume]})).container(json!({"volumeMounts": [mount]}))
}

/// Makes a claim and its volume, which only `node` can reach if that is given, and waits until they are bound.
async fn bound_claim(scene: &Scene, cluster: &Cluster, name: &str, mode: &str, node: Option<&Object>) -> Result<()> {
    let class = scene.name(name);
    cluster.create(volume(&class, &class, mode, node)).await?;
    let claim = cluster.create(claim(scene, name, &class, mode)).await?;
    cluster.until(&claim, "is bound", |claim| claim.phase() == "Bound").await.map(drop)
}

fn volume(name: &str, class: &str, mode: &str, node: Option<&Object>) -> Object {
    let affinity = node.map(|node| {
        let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node.name()]});
        json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}})
    });
    manifest::object("v1", "PersistentVolume", name).spec(json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": [mode],
        "storageClassName": class,
        "hostPath": {"path": format!("/var/lib/volumes/{name}"), "type": "DirectoryOrCreate"},
        "nodeAffinity": affinity,
    }))
}

fn claim(scene: &Scene, name: &str, class: &str, mode: &str) -> Object {
    manifest::object("v1", "PersistentVolumeClaim", name).in_namespace(&scene.namespace).spec(claim_spec(class, mode))
}

fn claim_spec(class: &str, mode: &str) -> Value {
    json!({"accessModes": [mode], "storageClassName": class, "resources": {"requests": {"storage": "1Gi"}}})
}
