//! AppWrapper v1beta1: the scenarios of MCAD's own end-to-end suite, with long waits scaled down, and its examples.

use anyhow::Result;
use futures::future::try_join_all;
use roadstead_e2e::{Object, Scene, Testbed, manifest, peer_data, scenarios};
use roadstead_sandbox::RUN_FOR_ANNOTATION;
use serde_json::{Value, json};

const FIRST_ITEM: &str = "/spec/resources/GenericItems/0";

#[tokio::test(flavor = "multi_thread")]
async fn scenarios_and_examples() -> Result<()> {
    let testbed = Testbed::start(0).await?;
    testbed.hub.define("ray.io/v1alpha1", "RayCluster").await?;
    let _controller = testbed.run(&["--requeue-backoff=1s"]).await?;
    testbed
        .play(scenarios![
            status_and_labels_are_those_of_mcad,
            each_usual_kind_runs,
            a_wrapper_that_fits_passes_one_that_does_not,
            higher_priority_goes_first,
            a_wrapper_larger_than_the_cluster_gets_no_pods,
            declared_demand_overrides_the_template,
            a_pod_that_fits_the_sum_but_no_node_is_never_dispatched,
            a_growing_wait_lets_a_slow_start_through,
            a_fixed_wait_gives_up_on_a_slow_start,
            a_bad_item_fails_the_wrapper_and_leaves_nothing,
            an_object_that_is_not_ours_is_neither_adopted_nor_deleted,
            finished_jobs_complete_the_wrapper,
            live_pods_hold_completion,
            an_item_with_no_status_never_completes,
            a_time_limit_fails_the_wrapper,
            the_old_group_is_served_alike,
        ])
        .await?;
    // These load the cluster or may land on any node, so they come after the others.
    testbed.play_in_turn(scenarios![fifty_deployments_run, the_examples_run]).await
}

/// Two nodes that each have 426 millicores left once they are filled.
async fn small_cluster(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 2, "976m").await.map(drop)
}

async fn filled_cluster(scene: &Scene) -> Result<Object> {
    small_cluster(scene).await?;
    scene.start(deployment(scene, "filler", 2, "550m"), 2).await
}

fn deployment(scene: &Scene, name: &str, pods: u32, cpu: &str) -> Object {
    scene.wrapper(name, [scene.deployment(name).pods(pods).cpu(cpu)])
}

fn job(scene: &Scene, name: &str) -> Object {
    scene.plain_job(name).cpu("100m")
}

fn slow_starter(scene: &Scene, seconds: u32, requeuing: Value) -> Object {
    let init = json!({"name": "init", "image": "busybox", "command": ["sh", "-c", format!("sleep {seconds}")]});
    let item = job(scene, "slow").runs("sleep 1").pod_spec(json!({"initContainers": [init]}));
    scene.wrapper("slow", [item]).spec(json!({"schedulingSpec": {"minAvailable": 1, "requeuing": requeuing}}))
}

async fn status_and_labels_are_those_of_mcad(scene: &Scene) -> Result<()> {
    small_cluster(scene).await?;
    let memory = json!({"resources": {"requests": {"memory": "100Mi"}}});
    let item = scene.deployment("web").pods(2).cpu("250m").container(memory).label("team", "blue");
    let wrapper = scene.start(scene.wrapper("site", [item.clone()]).spec(json!({"priority": 7})), 2).await?;

    let wrapper = scene.hub().until(&wrapper, "counts its pods", |found| found.count("/status/running") == 2).await?;
    let status = &wrapper["status"];
    assert_eq!((wrapper.phase(), &status["canrun"]), ("Running", &json!(true)));
    assert_eq!(status["systempriority"].as_f64(), Some(7.0));
    assert_eq!((&status["totalcpu"], &status["totalmemory"]), (&json!(500), &json!(200 << 20)));
    for field in ["controllerfirsttimestamp", "controllerfirstdispatchtimestamp"] {
        assert_eq!(status[field].as_str().map(str::len), Some("2030-01-01T00:00:00.000000Z".len()), "{field}");
    }
    assert!(wrapper.is("Init"));
    for (kind, reason) in [
        ("Queueing", "AwaitingHeadOfLine"),
        ("HeadOfLine", "FrontOfQueue."),
        ("Dispatched", "AppWrapperRunnable"),
        ("Running", "PodsRunning"),
    ] {
        assert!(wrapper.has_condition(kind, reason), "no {kind} in {status}");
    }

    let made = scene.hub().get(&item).await?;
    assert_eq!(made.text("/metadata/ownerReferences/0/uid"), wrapper.uid());
    for object in scene.pods(&wrapper).await?.iter().chain([&made]) {
        let label = |key: &str| object["metadata"]["labels"][key].as_str().unwrap_or_default();
        assert_eq!(["appwrapper.mcad.ibm.com", "resourceName", "team"].map(label), ["site", "web", "blue"]);
    }
    scene.hub().delete(&wrapper).await?;
    scene.until_empty(scene.hub()).await
}

async fn each_usual_kind_runs(scene: &Scene) -> Result<()> {
    small_cluster(scene).await?;
    let pod = |name| scene.pod(name).cpu("10m");
    let stateful = scene.place(manifest::replicated("StatefulSet", "stateful")).pods(2).cpu("10m");
    for (wrapper, pods) in [
        (scene.wrapper("pod", [pod("pod")]), 1),
        (scene.wrapper("pods", [pod("left"), pod("right")]), 2),
        (scene.wrapper("stateful", [stateful]), 2),
        (deployment(scene, "deployment", 3, "10m"), 3),
    ] {
        let wrapper = scene.start(wrapper, pods).await?;
        let wrapper = scene.hub().until(&wrapper, "counts them", |w| w.count("/status/running") == pods as u64).await?;
        assert!(wrapper.items("/status/pendingpodconditions").is_empty());
    }
    Ok(())
}

async fn fifty_deployments_run(scene: &Scene) -> Result<()> {
    small_cluster(scene).await?;
    let wrappers = (0..50).map(|index| scene.submit(deployment(scene, &format!("web-{index}"), 2, "5m")));
    for wrapper in try_join_all(wrappers).await? {
        scene.running(&wrapper, 2).await?;
    }
    Ok(())
}

async fn a_wrapper_that_fits_passes_one_that_does_not(scene: &Scene) -> Result<()> {
    filled_cluster(scene).await?;
    let fitting = scene.start(deployment(scene, "fitting", 2, "350m"), 2).await?;
    scene.hub().delete(&fitting).await?;

    let blocked = scene.submit(deployment(scene, "blocked", 2, "427m")).await?;
    assert!(scene.held(&blocked).await?.has_condition("Backoff", "AppWrapperNotRunnable."));
    scene.start(deployment(scene, "behind", 2, "425m"), 2).await?;
    scene.held(&blocked).await.map(drop)
}

async fn higher_priority_goes_first(scene: &Scene) -> Result<()> {
    let filler = filled_cluster(scene).await?;
    let low = scene.submit(deployment(scene, "low", 2, "900m").spec(json!({"priority": 1}))).await?;
    let high = scene.submit(deployment(scene, "high", 2, "900m").spec(json!({"priority": 9}))).await?;
    scene.held(&low).await?;
    scene.held(&high).await?;

    scene.hub().delete(&filler).await?;
    scene.running(&high, 2).await?;
    scene.held(&low).await.map(drop)
}

async fn a_wrapper_larger_than_the_cluster_gets_no_pods(scene: &Scene) -> Result<()> {
    small_cluster(scene).await?;
    for (name, item) in [("pod", scene.pod("pod").cpu("100")), ("job", job(scene, "job").pods(20))] {
        scene.held(&scene.submit(scene.wrapper(name, [item])).await?).await?;
    }
    Ok(())
}

async fn declared_demand_overrides_the_template(scene: &Scene) -> Result<()> {
    small_cluster(scene).await?;
    let declaring = |name, real, declared: &str| {
        let resources = json!({"custompodresources": [{"replicas": 2, "requests": {"cpu": declared}}]});
        deployment(scene, name, 2, real).with_at(FIRST_ITEM, resources)
    };
    scene.start(declaring("equal", "100m", "100m"), 2).await?;
    scene.held(&scene.submit(declaring("too-high", "100m", "500")).await?).await?;

    let too_low = scene.submit(declaring("too-low", "4", "10m")).await?;
    let is_stuck = |wrapper: &Object| !wrapper.items("/status/pendingpodconditions").is_empty();
    let stuck = scene.hub().until(&too_low, "reports pods that cannot be scheduled", is_stuck).await?;
    assert!(stuck.has_condition("Dispatched", "AppWrapperRunnable"));
    assert_eq!(stuck.count("/status/running"), 0);
    Ok(())
}

async fn a_pod_that_fits_the_sum_but_no_node_is_never_dispatched(scene: &Scene) -> Result<()> {
    filled_cluster(scene).await?;
    let wide = scene.submit(deployment(scene, "wide", 1, "850m")).await?;
    scene.held(&wide).await?;

    scene.start(deployment(scene, "narrow", 2, "340m"), 2).await?;
    assert!(!scene.held(&wide).await?.is("Dispatched"));
    Ok(())
}

async fn a_growing_wait_lets_a_slow_start_through(scene: &Scene) -> Result<()> {
    small_cluster(scene).await?;
    let wrapper =
        scene.submit(slow_starter(scene, 5, json!({"timeInSeconds": 2, "growthType": "exponential"}))).await?;

    let done = scene.in_phase(&wrapper, "Completed").await?;
    // The waits are 2, 2, 4 and 8 seconds, and the first two are too short even for a controller that looks late.
    assert!(done.count("/status/numberOfRequeueings") >= 2, "{}", done.summary());
    assert!(done.has_condition("PreemptCandidate", "MinPodsNotRunning"));
    assert!(done.has_condition("Backoff", "PreemptionTriggered"));
    Ok(())
}

async fn a_fixed_wait_gives_up_on_a_slow_start(scene: &Scene) -> Result<()> {
    small_cluster(scene).await?;
    let requeuing = json!({"timeInSeconds": 1, "growthType": "none", "maxNumRequeuings": 3});
    let wrapper = scene.submit(slow_starter(scene, 200, requeuing)).await?;

    assert_eq!(scene.in_phase(&wrapper, "Deleted").await?.count("/status/numberOfRequeueings"), 3);
    scene.until_empty(scene.hub()).await
}

async fn a_bad_item_fails_the_wrapper_and_leaves_nothing(scene: &Scene) -> Result<()> {
    small_cluster(scene).await?;
    let group = manifest::object("scheduling.sigs.k8s.io/v1alpha1", "PodGroup", "group").in_namespace("elsewhere");
    let no_template = json!({"generictemplate": null});
    for wrapper in [
        scene.wrapper("no-containers", [job(scene, "a"), scene.pod("bad").pod_spec(json!({"containers": null}))]),
        scene.wrapper("bad-name", [job(scene, "b"), job(scene, "Not_A_Name")]),
        scene.wrapper("bad-shape", [job(scene, "c").spec(json!({"template": 7}))]),
        scene.wrapper("no-template", [job(scene, "d")]).with_at(FIRST_ITEM, no_template),
        scene.wrapper("other-namespace", [job(scene, "e"), group]),
    ] {
        if let Ok(stored) = scene.submit(wrapper).await {
            assert!(scene.in_phase(&stored, "Failed").await?.has_condition("Failed", "ItemCreationFailure."));
        }
    }
    scene.until_empty(scene.hub()).await?;
    scene.start(deployment(scene, "whole-cluster", 2, "976m"), 2).await.map(drop)
}

async fn an_object_that_is_not_ours_is_neither_adopted_nor_deleted(scene: &Scene) -> Result<()> {
    small_cluster(scene).await?;
    let theirs = scene.submit(job(scene, "taken")).await?;

    let wrapper = scene.submit(scene.wrapper("claimant", [job(scene, "taken")])).await?;
    assert!(scene.in_phase(&wrapper, "Failed").await?.says("taken"));
    let after = scene.hub().get(&theirs).await?;
    assert_eq!((after.uid(), after.is_terminating()), (theirs.uid(), false));
    Ok(())
}

async fn finished_jobs_complete_the_wrapper(scene: &Scene) -> Result<()> {
    small_cluster(scene).await?;
    let quick = |name| job(scene, name).runs("true");
    let failing = job(scene, "failing").runs("exit 1").spec(json!({"backoffLimit": 0}));
    for wrapper in [
        scene.wrapper("one", [quick("one")]),
        scene.wrapper("two", [quick("left"), quick("right")]),
        scene.wrapper("minimum", [quick("minimum")]).spec(json!({"schedulingSpec": {"minAvailable": 1}})),
        scene.wrapper("failing", [failing]).with_at(FIRST_ITEM, json!({"completionstatus": "Complete,Failed"})),
    ] {
        let done = scene.in_phase(&scene.submit(wrapper).await?, "Completed").await?;
        assert!(done.has_condition("Completed", "PodsCompleted"));
        assert_ne!(done["status"]["canrun"], true);
        assert_eq!(done.count("/status/numberOfRequeueings"), 0);
    }
    assert!(scene.hub().get(&quick("one")).await?.is("Complete"), "items are kept");
    scene.start(deployment(scene, "whole-cluster", 2, "976m"), 2).await.map(drop)
}

async fn live_pods_hold_completion(scene: &Scene) -> Result<()> {
    small_cluster(scene).await?;
    let items = [job(scene, "quick"), scene.deployment("web").cpu("100m")];
    let wrapper = scene.submit(scene.wrapper("mixed", items)).await?;
    for pod in scene.running(&wrapper, 2).await?.iter().filter(|pod| pod.name().starts_with("quick-")) {
        scene.hub().patch_status(pod, json!({"phase": "Succeeded", "conditions": null})).await?;
    }

    let held = scene.in_phase(&wrapper, "RunningHoldCompletion").await?;
    assert!(held.has_condition("RunningHoldCompletion", "SomeItemsCompleted"));
    assert_eq!(held["status"]["canrun"], true);
    Ok(())
}

async fn an_item_with_no_status_never_completes(scene: &Scene) -> Result<()> {
    small_cluster(scene).await?;
    let service = manifest::object("v1", "Service", "peers").spec(json!({"clusterIP": "None"}));
    let wrapper = scene.wrapper("served", [service, job(scene, "quick").runs("true")]);
    let wrapper = scene.submit(wrapper.with_at(FIRST_ITEM, json!({"completionstatus": "Complete"}))).await?;

    scene.succeeded(&job(scene, "quick")).await?;
    scene.succeeded(&scene.submit(scene.wrapper("later", [job(scene, "later").runs("true")])).await?).await?;
    assert_eq!(scene.hub().get(&wrapper).await?.phase(), "Running");
    Ok(())
}

async fn a_time_limit_fails_the_wrapper(scene: &Scene) -> Result<()> {
    small_cluster(scene).await?;
    let limit = json!({"schedulingSpec": {"dispatchDuration": {"limit": 5}}});
    let wrapper = scene.submit(deployment(scene, "endless", 1, "100m").spec(limit)).await?;

    let failed = scene.in_phase(&wrapper, "Failed").await?;
    assert!(failed.has_condition("PreemptCandidate", "DispatchDeadlineExceeded"));
    let time = |value: &Value| value.as_str().unwrap_or_default().parse::<jiff::Timestamp>();
    let dispatched = time(&failed["status"]["controllerfirstdispatchtimestamp"])?;
    let stopped = time(&failed.condition("PreemptCandidate")["lastTransitionMicroTime"])?;
    assert!(stopped.duration_since(dispatched).as_secs_f64() > 4.9, "stopped early: {}", failed.summary());
    scene.until_empty(scene.hub()).await
}

async fn the_old_group_is_served_alike(scene: &Scene) -> Result<()> {
    small_cluster(scene).await?;
    let old = |name| {
        let wrapper = scene.wrapper(name, [scene.plain_job(name).pods(2).cpu("900m")]);
        wrapper.with(json!({"apiVersion": "mcad.ibm.com/v1beta1", "spec": {"resources": {"Items": []}}}))
    };
    let first = scene.start(old("first"), 2).await?;
    let current = scene.submit(deployment(scene, "current", 2, "900m")).await?;
    scene.held(&current).await?;

    scene.finish(&first).await?;
    scene.in_phase(&first, "Completed").await?;
    scene.running(&current, 2).await.map(drop)
}

/// Keeps the pods of a wrapper's first item running, where they would end before anyone had seen them run.
fn lasting(wrapper: Object) -> Object {
    let forever = json!({"metadata": {"annotations": {RUN_FOR_ANNOTATION: "forever"}}});
    wrapper.with_at(&format!("{FIRST_ITEM}/generictemplate/spec/template"), forever)
}

async fn the_examples_run(scene: &Scene) -> Result<()> {
    let Some(folder) = peer_data::folder("queue/mcad") else { return Ok(()) };
    let example = |path: &str| anyhow::Ok(peer_data::read(&folder.join(path))?.remove(0));
    let hub = scene.hub();
    scene.nodes(hub, 2, "8").await?;
    let taint = json!({"key": "kwok.x-k8s.io/node", "value": "fake", "effect": "NoSchedule"});
    let kwok = json!({"metadata": {"labels": {"type": "kwok"}}, "spec": {"taints": [taint]}});
    scene.node_with(hub, "1", kwok).await?;
    try_join_all(["test", "test1"].map(|name| hub.create_namespace(name))).await?;

    for (wrapper, pods) in [
        (example("doc/usage/aw-01.yaml")?, 2),
        (example("doc/usage/aw-02.yaml")?, 2),
        (example("test/yaml/0001-aw-generic-deployment-3.yaml")?, 3),
        (lasting(example("test/yaml/0008-aw-default.yaml")?), 1),
    ] {
        let wrapper = hub.create(wrapper).await?;
        scene.running(&wrapper, pods).await?;
        scene.in_phase(&wrapper, "Running").await?;
    }
    for wrapper in [
        example("test/yaml/0002-aw-job-quota.yaml")?,
        example("test/yaml/0003-aw-job-no-quota.yaml")?,
        lasting(example("test/perf-test/preempt-exp-kwok.yaml")?),
    ] {
        let wrapper = hub.create(wrapper).await?;
        hub.until(&wrapper, "has started a pod", |wrapper| wrapper.has_condition("Running", "PodsRunning")).await?;
        scene.finish(&wrapper).await?;
        scene.in_phase(&wrapper, "Completed").await?;
    }

    let ray = hub.create(example("doc/usage/examples/kuberay/config/aw-raycluster.yaml")?).await?;
    scene.in_phase(&ray, "Running").await?;
    hub.get(&manifest::object("ray.io/v1alpha1", "RayCluster", "raycluster-complete")).await?;

    // These two predate MCAD's last schema, and it does not take them either.
    let refusal = hub.refusal(example("doc/usage/examples/aw-1-k8s-job1.yaml")?).await?;
    assert!(refusal.contains("GenericItems"), "{refusal}");
    match hub.create(example("doc/usage/examples/aw-1-k8s-job2.yaml")?).await {
        Ok(stored) => assert!(scene.in_phase(&stored, "Failed").await?.says("GenericItems")),
        Err(refusal) => assert!(format!("{refusal:#}").contains("GenericItems"), "{refusal:#}"),
    }
    Ok(())
}
