//! AppWrapper v1beta2: its life cycle, its webhook, and its project's samples.

use anyhow::Result;
use roadstead_api::names::{
    APPWRAPPER_FINALIZER, APPWRAPPER_LABEL, APPWRAPPER_USER_LABEL, FAILURE_GRACE_ANNOTATION,
    FORCEFUL_DELETION_GRACE_ANNOTATION, GPU_HEALTH_LABEL, RETRY_LIMIT_ANNOTATION, RETRY_PAUSE_ANNOTATION,
    SUCCESS_TTL_ANNOTATION, TERMINAL_EXIT_CODES_ANNOTATION, WARMUP_GRACE_ANNOTATION,
};
use roadstead_e2e::{Object, Scene, Testbed, manifest, peer_data, scenarios};
use roadstead_sandbox::{GPU_RESOURCE, Options, TimeScale};
use serde_json::{Value, json};

#[tokio::test(flavor = "multi_thread")]
async fn life_cycle_and_samples() -> Result<()> {
    let time_scale = TimeScale::new(10.0)?;
    let testbed = Testbed::start_with(|options| Options { time_scale, ..options }).await?;
    let kinds = [
        ("kubeflow.org/v1", "PyTorchJob"),
        ("ray.io/v1", "RayCluster"),
        ("ray.io/v1", "RayJob"),
        ("jobset.x-k8s.io/v1alpha2", "JobSet"),
    ];
    for (api_version, kind) in kinds {
        testbed.hub.define(api_version, kind).await?;
    }
    let _controller = testbed.run(&["--requeue-backoff=1s"]).await?;
    testbed
        .play(scenarios![
            a_wrapper_waits_runs_and_succeeds,
            a_wrapper_with_no_queue_starts_at_once,
            a_failing_wrapper_is_retried_up_to_its_limit,
            a_terminal_exit_code_rules_out_a_retry,
            pods_that_do_not_start_are_a_failure,
            a_gpu_wrapper_leaves_a_node_that_is_marked_for_eviction,
            a_deleted_component_fails_the_wrapper,
            suspending_removes_the_components,
            deletion_waits_for_the_pods,
            deletion_is_forced_in_the_end,
            another_controllers_wrapper_is_left_alone,
            the_webhook_refuses_what_cannot_work,
            the_pods_of_operators_are_counted,
            a_job_set_is_not_done_between_its_pods,
            pod_set_infos_reach_the_pods,
        ])
        .await?;
    // These may land on any node.
    testbed.play_in_turn(scenarios![the_samples_run]).await
}

async fn furnish(scene: &Scene, quota: u32) -> Result<()> {
    scene.nodes(scene.hub(), 1, "16").await?;
    scene.queue(quota).await.map(drop)
}

fn hasty(wrapper: Object) -> Object {
    wrapper.annotate(FAILURE_GRACE_ANNOTATION, "0s").annotate(RETRY_PAUSE_ANNOTATION, "1s")
}

async fn a_wrapper_waits_runs_and_succeeds(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    furnish(scene, 2).await?;
    let blocker = scene.start(scene.job("blocker"), 1).await?;
    let component = scene.plain_job("work").pods(2);
    let wrapper = scene.wrapper_v1beta2("train", [component.clone()]).annotate(SUCCESS_TTL_ANNOTATION, "2s");
    let wrapper = scene.user().await?.create(wrapper).await?;
    assert_eq!(wrapper["spec"]["suspend"], true);
    assert!(wrapper["metadata"]["labels"][APPWRAPPER_USER_LABEL].as_str().is_some_and(|user| user.contains("system")));
    scene.in_phase(&wrapper, "Suspended").await?;
    assert_eq!(hub.find(&component).await?, None);

    scene.finish(&blocker).await?;
    let pods = scene.running(&wrapper, 2).await?;
    assert_eq!(pods[0]["metadata"]["labels"][APPWRAPPER_LABEL], "train");
    let running = hub.until(&wrapper, "has its pods ready", |wrapper| wrapper.is("PodsReady")).await?;
    assert!(running.phase() == "Running" && running.is("QuotaReserved") && running.is("ResourcesDeployed"));
    assert_eq!(running["metadata"]["finalizers"], json!([APPWRAPPER_FINALIZER]));
    let status = &running["status"]["componentStatus"][0];
    assert_eq!([&status["name"], &status["kind"], &status["apiVersion"]], ["work", "Job", "batch/v1"]);
    assert_eq!(status["podSets"], json!([{"path": "template.spec.template", "replicas": 2}]));

    scene.finish(&wrapper).await?;
    assert!(!scene.in_phase(&wrapper, "Succeeded").await?.is("QuotaReserved"));
    scene.start(scene.job("next").cpu("2"), 1).await?;
    hub.until_gone(&component).await?;
    hub.until(&wrapper, "has nothing deployed", |wrapper| !wrapper.is("ResourcesDeployed")).await.map(drop)
}

async fn a_wrapper_with_no_queue_starts_at_once(scene: &Scene) -> Result<()> {
    furnish(scene, 0).await?;
    let generated = scene.pod("").with(json!({"metadata": {"name": null, "generateName": "solo-"}}));
    let wrapper = scene.start(manifest::wrapper_v1beta2("free", [generated]), 1).await?;
    assert!(scene.pods(&wrapper).await?[0].name().starts_with("solo-"));
    Ok(())
}

async fn a_failing_wrapper_is_retried_up_to_its_limit(scene: &Scene) -> Result<()> {
    furnish(scene, 1).await?;
    let component = scene.plain_job("flawed").runs("exit 1").spec(json!({"backoffLimit": 0}));
    let wrapper = hasty(scene.wrapper_v1beta2("flawed", [component.clone()])).annotate(RETRY_LIMIT_ANNOTATION, "2");
    let wrapper = scene.submit(wrapper).await?;
    scene.hub().until(&wrapper, "is admitted", Object::is_admitted).await?;
    let next = scene.submit(scene.job("next")).await?;

    // The wrapper keeps its quota between tries, so by the time that the next job runs it has had them all.
    scene.running(&next, 1).await?;
    let failed = scene.hub().get(&wrapper).await?;
    assert_eq!((failed.phase(), failed.count("/status/resettingCount")), ("Failed", 2));
    assert!(failed.is("Unhealthy"));
    assert_eq!(scene.hub().find(&component).await?, None);
    Ok(())
}

async fn a_terminal_exit_code_rules_out_a_retry(scene: &Scene) -> Result<()> {
    furnish(scene, 1).await?;
    let wrapper = hasty(scene.wrapper_v1beta2("fatal", [scene.pod("fatal").runs("exit 7")]));
    let wrapper = scene.submit(wrapper.annotate(TERMINAL_EXIT_CODES_ANNOTATION, "3,7")).await?;

    let failed = scene.in_phase(&wrapper, "Failed").await?;
    assert!(failed.has_condition("Unhealthy", "FoundFailedPods"));
    assert_eq!(failed.count("/status/resettingCount"), 0);
    Ok(())
}

async fn pods_that_do_not_start_are_a_failure(scene: &Scene) -> Result<()> {
    furnish(scene, 1).await?;
    let wrapper = scene.wrapper_v1beta2("stuck", [scene.pod("stuck").never_starts()]);
    let wrapper = wrapper.annotate(WARMUP_GRACE_ANNOTATION, "2s").annotate(RETRY_LIMIT_ANNOTATION, "0");

    let failed = scene.in_phase(&scene.submit(wrapper).await?, "Failed").await?;
    assert!(failed.has_condition("Unhealthy", "InsufficientPodsReady"));
    scene.until_empty(scene.hub()).await
}

async fn a_gpu_wrapper_leaves_a_node_that_is_marked_for_eviction(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    let gpus = json!({"status": {"allocatable": {GPU_RESOURCE: "1"}, "capacity": {GPU_RESOURCE: "1"}}});
    let quota = json!([{"name": "cpu", "nominalQuota": 1}, {"name": GPU_RESOURCE, "nominalQuota": 1}]);
    let group = json!({"coveredResources": ["cpu", GPU_RESOURCE], "flavors": [{"name": "any", "resources": quota}]});
    scene.queue_with(0, json!({"resourceGroups": [group]})).await?;
    let failing = scene.node_with(hub, "1", gpus.clone()).await?;
    let job = scene.plain_job("train").container(json!({"resources": {"limits": {GPU_RESOURCE: "1"}}}));
    let wrapper = scene.start(hasty(scene.wrapper_v1beta2("train", [job])), 1).await?;
    let pods = scene.pods(&wrapper).await?;

    let sound = scene.node_with(hub, "1", gpus).await?;
    hub.patch(&failing, json!({"metadata": {"labels": {GPU_HEALTH_LABEL: "EVICT"}}})).await?;
    hub.until_gone(&pods[0]).await?;
    assert_eq!(scene.running(&wrapper, 1).await?[0].node(), sound.name());
    assert_eq!(hub.get(&wrapper).await?.count("/status/resettingCount"), 0);
    Ok(())
}

async fn a_deleted_component_fails_the_wrapper(scene: &Scene) -> Result<()> {
    furnish(scene, 2).await?;
    let wrapper = scene.start(scene.wrapper_v1beta2("pair", [scene.pod("left"), scene.deployment("right")]), 2).await?;
    scene.in_phase(&wrapper, "Running").await?;

    scene.hub().delete(&scene.deployment("right")).await?;
    assert!(scene.in_phase(&wrapper, "Failed").await?.has_condition("Unhealthy", "MissingComponent"));
    scene.until_empty(scene.hub()).await
}

async fn suspending_removes_the_components(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    furnish(scene, 0).await?;
    let wrapper = scene.start(manifest::wrapper_v1beta2("paused", [scene.pod("slow").slow_to_stop()]), 1).await?;

    hub.patch(&wrapper, json!({"spec": {"suspend": true}})).await?;
    hub.until(&scene.pod("slow"), "is terminating", Object::is_terminating).await?;
    assert!(scene.in_phase(&wrapper, "Suspending").await?.is("QuotaReserved"));
    scene.let_go(&wrapper).await?;
    assert!(!scene.in_phase(&wrapper, "Suspended").await?.is("QuotaReserved"));

    hub.patch(&wrapper, json!({"spec": {"suspend": false}})).await?;
    scene.running(&wrapper, 1).await.map(drop)
}

async fn deletion_waits_for_the_pods(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    furnish(scene, 1).await?;
    let wrapper = scene.start(scene.wrapper_v1beta2("leaving", [scene.plain_job("slow").slow_to_stop()]), 1).await?;
    let pods = scene.pods(&wrapper).await?;

    hub.delete(&wrapper).await?;
    hub.until(&pods[0], "is terminating", Object::is_terminating).await?;
    let next = scene.waiting(&scene.submit(scene.job("next")).await?, "QuotaShort").await?;
    scene.in_phase(&wrapper, "Terminating").await?;

    scene.let_go(&wrapper).await?;
    hub.until_gone(&wrapper).await?;
    scene.running(&next, 1).await.map(drop)
}

async fn deletion_is_forced_in_the_end(scene: &Scene) -> Result<()> {
    furnish(scene, 1).await?;
    let wrapper = scene.wrapper_v1beta2("stubborn", [scene.plain_job("slow").slow_to_stop()]);
    let wrapper = scene.start(wrapper.annotate(FORCEFUL_DELETION_GRACE_ANNOTATION, "2s"), 1).await?;

    scene.hub().delete(&wrapper).await?;
    scene.hub().until_gone(&wrapper).await?;
    scene.until_empty(scene.hub()).await
}

async fn another_controllers_wrapper_is_left_alone(scene: &Scene) -> Result<()> {
    furnish(scene, 1).await?;
    let theirs = scene.wrapper_v1beta2("theirs", [scene.pod("theirs")]).spec(json!({"managedBy": "example.com/other"}));
    let theirs = scene.submit(theirs).await?;

    scene.start(scene.wrapper_v1beta2("ours", [scene.pod("ours")]), 1).await?;
    assert_eq!(scene.hub().get(&theirs).await?, theirs);
    Ok(())
}

async fn the_webhook_refuses_what_cannot_work(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    let wrap = |components: Vec<Object>| scene.wrapper_v1beta2("refused", components);
    let declaring =
        |component, sets: Value| wrap(vec![component]).with_at("/spec/components/0", json!({"podSets": sets}));
    let job = || scene.plain_job("job");
    // The pods of this kind cannot be inferred, so its declared paths are all that there is.
    let other_kind = || job().with(json!({"kind": "Simulation", "apiVersion": "example.com/v1"}));
    let job_path = "template.spec.template";
    for (wrapper, cause) in [
        (wrap(vec![scene.pod("pod"), scene.wrapper_v1beta2("inner", [scene.pod("inner")])]), "AppWrapper"),
        (wrap(vec![scene.pod("pod").in_namespace("kube-system")]), "kube-system"),
        (wrap(vec![manifest::object("v1", "ConfigMap", "no-pods")]), "pod set"),
        (wrap((0..9).map(|number| scene.pod(&format!("pod-{number}"))).collect()), "8"),
        (declaring(other_kind(), json!([{"path": "template.spec.nowhere"}])), "template.spec.nowhere"),
        (declaring(other_kind(), json!([{"path": job_path}, {"path": job_path}])), job_path),
        (declaring(job(), json!([{"path": job_path, "replicas": 5}])), "1 at `template.spec.template`"),
    ] {
        let refusal = hub.refusal(wrapper).await?;
        assert!(refusal.contains(cause), "`{cause}` is not in: {refusal}");
    }

    let stored = scene.submit(scene.wrapper_v1beta2("fixed", [scene.pod("pod")])).await?;
    for patch in [
        json!({"spec": {"components": [{"template": scene.pod("pod").cpu("2")}]}}),
        json!({"spec": {"managedBy": "example.com/other"}}),
        json!({"metadata": {"labels": {APPWRAPPER_USER_LABEL: "someone-else"}}}),
    ] {
        assert!(hub.patch(&stored, patch.clone()).await.is_err(), "{patch} was accepted");
    }
    Ok(())
}

/// No operator runs here, so what can be checked is the charge and the object that is made.
async fn the_pods_of_operators_are_counted(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    scene.nodes(hub, 1, "64").await?;
    let queue = scene.queue(64).await?;
    let job = |pods| json!({"spec": scene.plain_job("job").pods(pods)["spec"]});
    let group = |replicas: u32| json!({"replicas": replicas, "template": job(1)["spec"]["template"]});
    let torch = json!({"pytorchReplicaSpecs": {"Master": group(1), "Worker": group(2)}});
    let ray = json!({"headGroupSpec": {"template": group(1)["template"]}, "workerGroupSpecs": [group(2), group(3)]});
    let set = json!({"replicatedJobs": [{"name": "a", "replicas": 2, "template": job(3)}, {"name": "b", "template": job(1)}]});

    let mut total = 0;
    for (api_version, kind, spec, pods) in [
        ("kubeflow.org/v1", "PyTorchJob", torch, 3),
        ("ray.io/v1", "RayCluster", ray.clone(), 6),
        ("ray.io/v1", "RayJob", json!({"rayClusterSpec": ray}), 6),
        ("jobset.x-k8s.io/v1alpha2", "JobSet", set, 7),
    ] {
        let name = kind.to_lowercase();
        let component = manifest::object(api_version, kind, &name).in_namespace(&scene.namespace).spec(spec);
        scene.in_phase(&scene.submit(scene.wrapper_v1beta2(&name, [component.clone()])).await?, "Running").await?;
        assert_eq!(hub.get(&component).await?["metadata"]["labels"][APPWRAPPER_LABEL], name);
        total += pods;
        let is_charged = |queue: &Object| queue.text("/status/flavorsUsage/0/resources/0/total") == total.to_string();
        hub.until(&queue, &format!("is charged {pods} CPUs for the {kind}"), is_charged).await?;
    }
    Ok(())
}

/// The test plays the JobSet's controller.
async fn a_job_set_is_not_done_between_its_pods(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    furnish(scene, 1).await?;
    let job = scene.plain_job("job").spec(json!({"parallelism": 1, "completions": 2}));
    let set = manifest::object("jobset.x-k8s.io/v1alpha2", "JobSet", "set").in_namespace(&scene.namespace);
    let set = set.spec(json!({"replicatedJobs": [{"name": "a", "template": {"spec": job["spec"]}}]}));
    let wrapper = scene.submit(scene.wrapper_v1beta2("set", [set.clone()])).await?;
    scene.in_phase(&wrapper, "Running").await?;

    let template = hub.get(&set).await?["spec"]["replicatedJobs"][0]["template"]["spec"]["template"].clone();
    scene.submit(manifest::object("v1", "Pod", "first").with(template)).await?;
    scene.running(&wrapper, 1).await?;
    scene.finish(&wrapper).await?;
    assert_eq!(hub.until(&wrapper, "has seen it", |wrapper| wrapper.says("1 succeeded")).await?.phase(), "Running");
    hub.patch_status(&set, json!({"conditions": [{"type": "Completed", "status": "True"}]})).await?;
    scene.succeeded(&wrapper).await.map(drop)
}

async fn pod_set_infos_reach_the_pods(scene: &Scene) -> Result<()> {
    furnish(scene, 1).await?;
    let infos = json!({"podSetInfos": [{"labels": {"team": "blue"}}]});
    let wrapper = scene.wrapper_v1beta2("told", [scene.plain_job("work")]).with_at("/spec/components/0", infos);
    let pods = scene.running(&scene.submit(wrapper).await?, 1).await?;
    assert_eq!(pods[0]["metadata"]["labels"]["team"], "blue");
    Ok(())
}

async fn the_samples_run(scene: &Scene) -> Result<()> {
    let Some(folder) = peer_data::folder("queue/appwrapper") else { return Ok(()) };
    let sample =
        |name: &str| anyhow::Ok(peer_data::read(&folder.join(format!("samples/wrapped-{name}.yaml")))?.remove(0));
    let hub = scene.hub();
    let room = json!({GPU_RESOURCE: "4"});
    scene.node_with(hub, "16", json!({"status": {"allocatable": room, "capacity": room}})).await?;
    hub.apply(peer_data::read(&folder.join("hack/default-queues.yaml"))?).await?;
    // Its own pauses would add a minute to the test.
    let failing = hub
        .create(hasty(sample("failing-job")?).with_at("/spec/components/0/template/spec", json!({"backoffLimit": 0})))
        .await?;

    for (name, pods) in [("pod", 1), ("job", 1), ("gpu-job", 1), ("deployment", 2)] {
        let wrapper = hub.create(sample(name)?).await?;
        scene.running(&wrapper, pods).await?;
        hub.until(&wrapper, "has its pods ready", |wrapper| wrapper.is("PodsReady")).await?;
        if name != "deployment" {
            scene.finish(&wrapper).await?;
            scene.in_phase(&wrapper, "Succeeded").await?;
        }
    }

    // The test plays the training operator's part.
    let torch = manifest::object("kubeflow.org/v1", "PyTorchJob", "pytorch-simple");
    let wrapper = scene.in_phase(&hub.create(sample("pytorch-job")?).await?, "Running").await?;
    let replicas = hub.get(&torch).await?["spec"]["pytorchReplicaSpecs"].clone();
    for (name, role) in [("master", "Master"), ("worker-0", "Worker"), ("worker-1", "Worker")] {
        hub.create(
            manifest::object("v1", "Pod", name)
                .with(replicas[role]["template"].clone())
                .spec(json!({"restartPolicy": "Never"})),
        )
        .await?;
    }
    scene.in_phase(&wrapper, "Succeeded").await?;
    hub.delete(&wrapper).await?;
    hub.until_gone(&torch).await?;

    let wrapper = hub.create(sample("failing-pytorch-job")?).await?;
    scene.in_phase(&wrapper, "Running").await?;
    hub.patch_status(&torch, json!({"conditions": [{"type": "Failed", "status": "True"}]})).await?;
    assert!(scene.in_phase(&wrapper, "Resetting").await?.has_condition("Unhealthy", "FailedComponent"));

    assert_eq!(scene.in_phase(&failing, "Failed").await?.count("/status/resettingCount"), 3);
    Ok(())
}
