//! Training on several nodes, in the kinds that other operators run. Every definition arrives after the controller.

mod operators;

use anyhow::{Context as _, Result, ensure};
use futures::future::try_join_all;
use roadstead_api::admiralty::keys::{ELECT_ANNOTATION, NAMESPACE_ENABLED, NAMESPACE_LABEL};
use roadstead_api::names::{
    CONDITION_ANNOTATION, HUB, MANAGED_BY_MULTIKUEUE, MAX_EXEC_TIME_SECONDS_LABEL, NODE_ANNOTATION,
    PRIORITY_CLASS_LABEL, QUEUE_NAME_LABEL,
};
use roadstead_e2e::{Cluster, Object, Scenario, Scene, Testbed, eventually, manifest, scenarios};
use serde_json::{Value, json};

use self::operators::Kind::{self, JobSet, PyTorchJob, RayCluster, RayJob};
use self::operators::headless;

/// Defines the kinds before any scenario needs them. A garbage collector takes up to 30 seconds to learn of one.
pub async fn define(testbed: &Testbed) -> Result<()> {
    let on_hub = [JobSet, PyTorchJob, RayJob, RayCluster].map(|kind| kind.define(&testbed.hub));
    let on_member = [JobSet, PyTorchJob, RayJob].map(|kind| kind.define(&testbed.members[0]));
    try_join_all(on_hub.into_iter().chain(on_member)).await.map(drop)
}

pub fn simulated() -> Vec<Scenario> {
    scenarios![
        training_waits_for_a_member_to_serve_its_kind,
        training_that_cannot_be_counted_is_refused,
        training_waits_for_its_headless_service,
    ]
}

/// Their operators poll, so beside all the other scenarios they would leave a small machine no time to answer.
pub fn operated() -> Vec<Scenario> {
    scenarios![
        training_in_place_as_a_job_set,
        training_in_place_as_a_pytorch_job,
        training_in_place_as_a_ray_job,
        training_in_place_as_a_ray_cluster,
        training_on_a_member_as_a_job_set,
        training_on_a_member_as_a_pytorch_job,
        training_on_a_member_as_a_ray_job,
        training_fails_with_its_copy_and_then_expires,
        training_that_is_found_running_is_charged,
    ]
}

pub fn alone() -> Vec<Scenario> {
    scenarios![]
}

pub fn real() -> Vec<Scenario> {
    scenarios![
        training_pods_meet_by_dns_on_a_member,
        training_pods_meet_by_dns_on_the_hub,
        training_pods_of_a_job_set_meet_on_the_hub,
    ]
}

async fn training_in_place_as_a_job_set(scene: &Scene) -> Result<()> {
    lives(scene, JobSet, scene.hub()).await
}

async fn training_in_place_as_a_pytorch_job(scene: &Scene) -> Result<()> {
    lives(scene, PyTorchJob, scene.hub()).await
}

async fn training_in_place_as_a_ray_job(scene: &Scene) -> Result<()> {
    lives(scene, RayJob, scene.hub()).await
}

async fn training_in_place_as_a_ray_cluster(scene: &Scene) -> Result<()> {
    lives(scene, RayCluster, scene.hub()).await
}

async fn training_on_a_member_as_a_job_set(scene: &Scene) -> Result<()> {
    lives(scene, JobSet, scene.member(1)).await
}

async fn training_on_a_member_as_a_pytorch_job(scene: &Scene) -> Result<()> {
    lives(scene, PyTorchJob, scene.member(1)).await
}

async fn training_on_a_member_as_a_ray_job(scene: &Scene) -> Result<()> {
    lives(scene, RayJob, scene.member(1)).await
}

/// A job of three pods runs, is preempted, waits whole, runs again, ends and is cancelled.
async fn lives(scene: &Scene, kind: Kind, cluster: &Cluster) -> Result<()> {
    let hub = scene.hub();
    scene.nodes(cluster, 2, "2").await?;
    scene.queue_with(3, json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).await?;
    let urgent = scene.job("urgent").label(PRIORITY_CLASS_LABEL, &scene.priority_class(100).await?);
    let written = kind.job("train", &scene.pod("any"));
    let written = if cluster.name == HUB { in_place(kind, written) } else { written.on_cluster(&cluster.name) };
    let story = async {
        let job = scene.submit(written.clone()).await?;
        assert_eq!(kind.controls(&job)["suspend"], true);
        for pod in scene.running(&job, 3).await? {
            assert!(pod["spec"]["affinity"].to_string().contains(pod.node()), "{pod} is not pinned");
            // JobSet would refuse an affinity in the template.
            assert!(cluster.name != HUB || pod["metadata"]["annotations"][NODE_ANNOTATION] == pod.node());
        }
        let running = hub.until(&job, "has its operator's status", |job| kind.says_running(job)).await?;
        let listed = shown(scene, &job, "Running").await?;
        assert_eq!((listed.text("/jobKind"), listed.text("/cluster")), (job.kind(), cluster.name.as_str()));
        assert_eq!((listed.count("/pods/running"), listed.text("/requests/cpu")), (3, "3"));
        let larger = kind.job("train", &scene.pod("any").cpu("2"));
        refused(hub.patch(&running, json!({"spec": larger["spec"]})).await, "once the job is admitted")?;

        let urgent = scene.start(urgent, 1).await?;
        let waiting = waits(scene, &job, "QuotaShort").await?;
        assert_eq!(waiting.requeue()["reason"], "Preempted");
        assert_eq!(kind.templates(&waiting).map(|it| &it["spec"]), kind.templates(&written).map(|it| &it["spec"]));
        assert!(scene.pods(&job).await?.is_empty());
        let why = hub.roadstead(&["why", &title(&job), "-n", &scene.namespace]).await?;
        assert!(why.contains(&title(&job)) && why.contains("urgent"), "{why}");
        refused(hub.patch(&job, kind.setting(json!({"suspend": false}))).await, "resumed by being admitted")?;

        scene.finish(&urgent).await?;
        scene.running(&job, 3).await?;
        if kind != RayCluster {
            scene.finish(&job).await?;
            assert_eq!(shown(scene, &job, "Succeeded").await?.count("/attempts"), 2);
            scene.start(scene.job("next").pods(3), 3).await?;
        }
        let listing = hub.roadstead_json(&["jobs", "-n", &scene.namespace]).await?;
        let is_a_part = |job: &Value| job["metadata"]["name"].as_str().is_some_and(|name| name.starts_with("train-"));
        assert!(!listing.items("/items").iter().any(is_a_part), "{}", listing.0);
        hub.roadstead(&["cancel", "train", "-n", &scene.namespace]).await?;
        cluster.until_gone(&job).await?;
        scene.running(&job, 0).await.map(drop)
    };
    kind.operate(scene, &[cluster], story).await
}

/// Nothing else defines RayCluster on the member.
async fn training_waits_for_a_member_to_serve_its_kind(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(1));
    scene.nodes(member, 1, "4").await?;
    scene.queue(3).await?;
    let job = RayCluster.job("ray", &scene.pod("any")).label(MAX_EXEC_TIME_SECONDS_LABEL, "3");
    let file = scene.testbed.write("ray.json", &job.0.to_string())?;
    hub.roadstead(&["submit", &file, "--cluster", &member.name, "-n", &scene.namespace]).await?;
    let job = waits(scene, &job.in_namespace(&scene.namespace), "NoUsableCluster").await?;
    assert_eq!(job["spec"]["managedBy"], MANAGED_BY_MULTIKUEUE);
    let story = async {
        // It has no end of its own, but for its time limit.
        let ended = shown(scene, &job, "Failed").await?;
        assert_eq!((ended.text("/reason"), ended.text("/cluster")), ("DeadlineExceeded", member.name.as_str()));
        assert_eq!(member.find(&job).await?, None);
        // A slow operator's pods may come after the copy has gone. The garbage collector takes those.
        eventually("its pods are gone", async || {
            ensure!(scene.pods(&job).await?.is_empty(), "some are left");
            Ok(())
        })
        .await?;
        let free = scene.submit(RayCluster.job("free", &scene.pod("any"))).await?;
        assert_eq!(free["spec"]["managedBy"], MANAGED_BY_MULTIKUEUE);
        scene.running(&free, 3).await.map(drop)
    };
    RayCluster.operate(scene, &[member], story).await
}

async fn training_fails_with_its_copy_and_then_expires(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(1));
    scene.nodes(member, 1, "4").await?;
    scene.queue(3).await?;
    let story = async {
        let job = scene.start(PyTorchJob.job("train", &scene.pod("any")).on_cluster(&member.name), 3).await?;
        member.delete(&job).await?;
        hub.until(&job, "has failed", |job| job.has_condition("Failed", "CopyDeleted")).await?;
        hub.patch(&job, PyTorchJob.setting(json!({"ttlSecondsAfterFinished": 1}))).await?;
        hub.until_gone(&job).await?;
        scene.until_empty(member).await
    };
    PyTorchJob.operate(scene, &[member], story).await
}

async fn training_that_is_found_running_is_charged(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    scene.nodes(hub, 1, "8").await?;
    scene.queue(3).await?;
    let story = async {
        let job = scene.submit(labelled(PyTorchJob.job("early", &scene.pod("any")), None)).await?;
        hub.until(&job, "runs", |job| PyTorchJob.says_running(job)).await?;
        hub.patch(&job, labelled(Object(json!({})), Some("main")).0).await?;
        hub.until(&job, "is charged", |job| standing(job)["reason"] == "NotSuspended").await?;
        scene.waiting(&scene.submit(scene.job("late")).await?, "QuotaShort").await.map(drop)
    };
    PyTorchJob.operate(scene, &[hub], story).await
}

async fn training_that_cannot_be_counted_is_refused(scene: &Scene) -> Result<()> {
    const NAMED: &str = "`spec.resourceClaims`: the claim `gpu`";
    let hub = scene.hub();
    scene.queue(8).await?;
    hub.apply([manifest::object("v1", "Namespace", &scene.namespace).label(NAMESPACE_LABEL, NAMESPACE_ENABLED)])
        .await?;
    let claims = json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}]});
    let (pod, job) = (scene.pod("a").pod_spec(claims.clone()), scene.plain_job("a").pod_spec(claims));
    for (manifest, words) in [
        (job.clone().in_queue("main"), NAMED),
        (JobSet.job("a", &pod), NAMED),
        (scene.wrapper_v1beta2("a", [job.clone()]), NAMED),
        (pod.annotate(ELECT_ANNOTATION, ""), NAMED),
        (RayJob.job("a", &scene.pod("a")).spec(json!({"shutdownAfterJobFinishes": null})), "shutdownAfterJobFinishes"),
    ] {
        let manifest = manifest.in_namespace(&scene.namespace);
        // A dry run, since the webhook on pods follows the namespace's label a moment later.
        eventually(&format!("{manifest} is refused"), async || refused(hub.dry_run(&manifest).await, words)).await?;
    }
    // One that comes to the queue later is not refused, but it is not admitted either.
    let job = scene.submit(job.spec(json!({"suspend": true}))).await?;
    hub.patch(&job, labelled(Object(json!({})), Some("main")).0).await?;
    assert!(scene.waiting(&job, "InvalidJob").await?.says(NAMED));
    Ok(())
}

async fn training_waits_for_its_headless_service(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(1));
    scene.nodes(member, 1, "4").await?;
    scene.queue(4).await?;
    let first = scene.submit(indexed(scene.job("first"))).await?;
    let requeue = scene.requeued(&first, "MissingConfiguration").await?.requeue().to_string();
    assert!(requeue.contains(&format!("headless Service `{}/peers`", scene.namespace)), "{requeue}");

    let service = scene.submit(headless("peers", json!({"app": "peers"}))).await?;
    scene.running(&first, 2).await?;
    // Jobs share the copy, which follows the original and goes with the last of them.
    hub.patch(&service, json!({"spec": {"publishNotReadyAddresses": true}})).await?;
    let second = scene.start(indexed(scene.job("second")), 2).await?;
    hub.delete(&first).await?;
    let copy = member.until(&service, "has one owner", |it| it.items("/metadata/ownerReferences").len() == 1).await?;
    assert_eq!((copy.text("/spec/clusterIP"), &copy["spec"]["publishNotReadyAddresses"]), ("None", &json!(true)));
    hub.delete(&second).await?;
    scene.until_empty(member).await
}

async fn training_pods_meet_by_dns_on_a_member(scene: &Scene) -> Result<()> {
    an_indexed_jobs_pods_meet(scene, scene.member(1)).await
}

async fn training_pods_meet_by_dns_on_the_hub(scene: &Scene) -> Result<()> {
    an_indexed_jobs_pods_meet(scene, scene.hub()).await
}

async fn an_indexed_jobs_pods_meet(scene: &Scene, cluster: &Cluster) -> Result<()> {
    scene.queue(2).await?;
    scene.submit(headless("peers", json!({"job-name": "meet"}))).await?;
    let job = indexed(manifest::job("meet")).runs(&greeting("meet-$((1 - JOB_COMPLETION_INDEX)).peers"));
    let job = scene.submit(job.in_queue("main").on_cluster(&cluster.name)).await?;
    logs(scene, &job, &["meet-0 met meet-1", "meet-1 met meet-0"]).await?;
    assert_eq!(scene.hub().get(&job).await?.admission()["cluster"], cluster.name);
    scene.hub().delete(&job).await?;
    scene.until_empty(scene.member(1)).await
}

/// Its copy has another name, and its pods still answer to the ones that its author wrote.
async fn training_pods_of_a_job_set_meet_on_the_hub(scene: &Scene) -> Result<()> {
    scene.queue(3).await?;
    let story = async {
        let pod = manifest::pod("any").runs(&greeting("meet-leader-0-0.meet"));
        let job = scene.submit(JobSet.job("meet", &pod).on_cluster(HUB)).await?;
        logs(scene, &job, &["meet-workers-0-0 met meet-leader-0-0", "meet-workers-0-1 met meet-leader-0-0"]).await?;
        assert_eq!(job["spec"]["managedBy"], "roadstead.dev/queue");
        scene.hub().delete(&job).await
    };
    JobSet.operate(scene, &[scene.hub()], story).await
}

/// A script that serves its host name, and prints that of `peer`.
fn greeting(peer: &str) -> String {
    format!(
        "hostname > /tmp/index.html; httpd -p 8080 -h /tmp
         until it=$(timeout 2 wget -Y off -qO- http://{peer}:8080); do sleep 0.2; done
         echo $(hostname) met $it; sleep 100000"
    )
}

fn indexed(job: Object) -> Object {
    job.pods(2).spec(json!({"completionMode": "Indexed"})).pod_spec(json!({"subdomain": "peers"}))
}

fn in_place(kind: Kind, job: Object) -> Object {
    job.with(kind.setting(json!({"managedBy": kind.operator()})))
}

fn labelled(job: Object, queue: Option<&str>) -> Object {
    job.with(json!({"metadata": {"labels": {QUEUE_NAME_LABEL: queue}}}))
}

fn title(job: &Object) -> String {
    format!("{}/{}", job.kind().to_lowercase(), job.name())
}

fn standing(job: &Object) -> Value {
    serde_json::from_str(job["metadata"]["annotations"][CONDITION_ANNOTATION].as_str().unwrap_or(""))
        .unwrap_or_default()
}

fn refused(answer: Result<Object>, words: &str) -> Result<()> {
    let refusal = format!("{:#}", answer.err().with_context(|| format!("it was accepted, and not told {words:?}"))?);
    ensure!(refusal.contains(words), "it was told {refusal:?}");
    Ok(())
}

async fn waits(scene: &Scene, job: &Object, reason: &str) -> Result<Object> {
    let what = format!("waits with {reason}");
    scene.hub().until(job, &what, |job| !job.is_admitted() && standing(job)["reason"] == reason).await
}

/// Waits until `roadstead jobs` shows the job in a state, and returns its entry.
async fn shown(scene: &Scene, job: &Object, state: &str) -> Result<Object> {
    eventually(&format!("{job} is listed as {state}"), async || {
        let listing = scene.hub().roadstead_json(&["jobs", "-n", &scene.namespace]).await?;
        let is_it = |entry: &&Value| entry["metadata"]["uid"] == job.uid() && entry["state"] == state;
        listing.items("/items").iter().find(is_it).cloned().map(Object).with_context(|| listing.0.to_string())
    })
    .await
}

async fn logs(scene: &Scene, job: &Object, lines: &[&str]) -> Result<()> {
    eventually(&format!("{job} logs {lines:?}"), async || {
        let log = scene.hub().roadstead(&["logs", &title(job), "-n", &scene.namespace]).await?;
        ensure!(lines.iter().all(|line| log.contains(line)), "it has logged {log:?}");
        Ok(())
    })
    .await
}
