//! Whole jobs give way to others, as few as suffice, with time to save their work.

use anyhow::Result;
use roadstead_api::names::{MANAGED_BY_QUEUE, PRIORITY_CLASS_LABEL};
use roadstead_e2e::{Object, Scenario, Scene, manifest, scenarios};
use serde_json::json;

/// These need `--mcad-preemption`.
pub fn by_priority() -> Vec<Scenario> {
    scenarios![
        a_job_in_place_gets_its_grace_period,
        a_copy_gets_its_grace_period,
        a_v1beta2_wrapper_gets_its_grace_period,
        as_few_jobs_as_suffice_are_taken,
        nobody_is_preempted_for_a_job_that_would_not_fit_the_nodes,
        nobody_is_preempted_without_a_policy,
        an_owner_reclaims_what_it_lent,
        priorities_follow_labels_and_classes,
        a_v1beta1_wrapper_of_higher_priority_takes_the_room,
    ]
}

/// These need `--fair-sharing`.
pub fn by_share() -> Vec<Scenario> {
    scenarios![borrowers_share_by_weight]
}

/// A queue whose jobs preempt those of lower priority, and a job in it that outranks the usual ones.
async fn urgent_job(scene: &Scene, quota: u32) -> Result<Object> {
    let class = scene.priority_class(100).await?;
    scene.queue_with(quota, json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).await?;
    Ok(scene.job("urgent").label(PRIORITY_CLASS_LABEL, &class))
}

async fn priorities_follow_labels_and_classes(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    scene.nodes(hub, 1, "16").await?;
    let (urgent, high) = (urgent_job(scene, 1).await?, scene.priority_class(200).await?);
    let running = scene.start(scene.job("running"), 1).await?;
    hub.patch(&running, json!({"metadata": {"labels": {PRIORITY_CLASS_LABEL: high}}})).await?;
    let urgent = scene.submit(urgent).await?;
    scene.waiting(&urgent, "QuotaShort").await?;
    assert!(hub.get(&running).await?.requeue().is_null());

    hub.patch(&manifest::object(manifest::KUEUE, "WorkloadPriorityClass", &high), json!({"value": 1})).await?;
    scene.requeued(&running, "Preempted").await?;
    scene.running(&urgent, 1).await.map(drop)
}

fn checkpointing(job: Object) -> Object {
    job.pods(2).slow_to_stop().spec(json!({"backoffLimit": 0}))
}

async fn a_job_in_place_gets_its_grace_period(scene: &Scene) -> Result<()> {
    gets_its_grace_period(scene, checkpointing(scene.job("victim"))).await
}

async fn a_copy_gets_its_grace_period(scene: &Scene) -> Result<()> {
    gets_its_grace_period(scene, checkpointing(scene.job("victim")).spec(json!({"managedBy": MANAGED_BY_QUEUE}))).await
}

async fn a_v1beta2_wrapper_gets_its_grace_period(scene: &Scene) -> Result<()> {
    gets_its_grace_period(scene, scene.wrapper_v1beta2("victim", [checkpointing(scene.plain_job("work"))])).await
}

async fn gets_its_grace_period(scene: &Scene, victim: Object) -> Result<()> {
    let hub = scene.hub();
    scene.nodes(hub, 1, "16").await?;
    let urgent = urgent_job(scene, 2).await?;
    let victim = scene.start(victim, 2).await?;
    let pods = scene.pods(&victim).await?;

    let urgent = scene.submit(urgent.cpu("2")).await?;
    for pod in &pods {
        let pod = hub.until(pod, "is terminating", Object::is_terminating).await?;
        assert_eq!(pod.count("/metadata/deletionGracePeriodSeconds"), 3600);
        assert!(!pod.is("DisruptionTarget"), "it was evicted");
    }
    // The node has room to spare, so only the quota that the pods still hold keeps the urgent job waiting.
    scene.waiting(&urgent, "WaitingForVictims").await?;
    let by = format!("{}/urgent", scene.namespace);
    assert_eq!(hub.roadstead_json(&["why", "urgent", "-n", &scene.namespace]).await?["state"], "Waiting");

    scene.let_go(&victim).await?;
    scene.running(&urgent, 1).await?;
    scene.requeued(&victim, "Preempted").await?;
    assert!(hub.roadstead(&["why", "victim", "-n", &scene.namespace]).await?.contains(&by));

    scene.finish(&urgent).await?;
    scene.running(&victim, 2).await?;
    scene.finish(&victim).await?;
    assert_eq!(scene.succeeded(&victim).await?.count("/status/failed"), 0);
    Ok(())
}

async fn as_few_jobs_as_suffice_are_taken(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "16").await?;
    let urgent = urgent_job(scene, 5).await?;
    let large = scene.start(scene.job("large").cpu("3"), 1).await?;
    let small = [scene.start(scene.job("small-1"), 1).await?, scene.start(scene.job("small-2"), 1).await?];

    scene.start(urgent.cpu("3"), 1).await?;
    scene.waiting(&large, "QuotaShort").await?;
    are_undisturbed(scene, &small).await
}

async fn nobody_is_preempted_for_a_job_that_would_not_fit_the_nodes(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    let urgent = urgent_job(scene, 3).await?;
    let foreign = scene.in_phase(&scene.submit(scene.pod("foreign").cpu("2")).await?, "Running").await?;
    let low = scene.start(scene.job("low"), 1).await?;

    let urgent = scene.held(&scene.submit(urgent.cpu("3")).await?).await?;
    assert_ne!(urgent.waits_for(), Some("WaitingForVictims"));
    are_undisturbed(scene, &[low]).await?;

    scene.hub().delete(&foreign).await?;
    scene.running(&urgent, 1).await.map(drop)
}

async fn nobody_is_preempted_without_a_policy(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    let class = scene.priority_class(100).await?;
    scene.queue(1).await?;
    let low = scene.start(scene.job("low"), 1).await?;

    scene.waiting(&scene.submit(scene.job("high").label(PRIORITY_CLASS_LABEL, &class)).await?, "QuotaShort").await?;
    are_undisturbed(scene, &[low]).await
}

async fn an_owner_reclaims_what_it_lent(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "16").await?;
    let class = scene.priority_class(100).await?;
    let spec = json!({"cohortName": scene.namespace, "preemption": {"reclaimWithinCohort": "Any"}});
    scene.named_queue("owner", 2, spec.clone()).await?;
    scene.queue_with(2, spec).await?;
    let guest = |name| scene.job(name).cpu("2").label(PRIORITY_CLASS_LABEL, &class);
    let within = scene.start(guest("within"), 1).await?;
    let borrower = scene.start(guest("borrower"), 1).await?;

    let owner = scene.start(scene.job("owner").in_queue("owner").cpu("2"), 1).await?;
    let requeued = scene.requeued(&borrower, "Preempted").await?;
    assert_eq!(requeued.requeue()["preemptedBy"], format!("{}/owner", scene.namespace));
    scene.waiting(&borrower, "QuotaShort").await?;
    are_undisturbed(scene, &[within, owner]).await
}

async fn a_v1beta1_wrapper_of_higher_priority_takes_the_room(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "2").await?;
    let wrapper =
        |name, priority: i32| scene.wrapper(name, [scene.deployment(name)]).spec(json!({"priority": priority}));
    let lowest = scene.start(wrapper("lowest", 1), 1).await?;
    let middling = scene.start(wrapper("middling", 5), 1).await?;

    let highest = scene.start(wrapper("highest", 9), 1).await?;
    assert!(scene.held(&lowest).await?.has_condition("Backoff", "PreemptionTriggered"));
    are_undisturbed(scene, &[middling]).await?;
    scene.hub().delete(&highest).await?;
    scene.running(&lowest, 1).await.map(drop)
}

async fn borrowers_share_by_weight(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "16").await?;
    let weighing = |weight: u32| json!({"cohortName": scene.namespace, "fairSharing": {"weight": weight}, "preemption": {"reclaimWithinCohort": "Any"}});
    scene.named_queue("pool", 4, weighing(1)).await?;
    let light = scene.named_queue("light", 0, weighing(1)).await?;
    let heavy = scene.named_queue("heavy", 0, weighing(3)).await?;

    let has = |admitted, waiting| {
        move |queue: &Object| {
            (queue.count("/status/admittedWorkloads"), queue.count("/status/pendingWorkloads")) == (admitted, waiting)
        }
    };
    for number in 0..4 {
        scene.start(scene.job(&format!("light-{number}")).in_queue("light"), 1).await?;
    }
    for number in 0..4 {
        scene.submit(scene.job(&format!("heavy-{number}")).in_queue("heavy")).await?;
    }
    scene.hub().until(&heavy, "has three quarters", has(3, 1)).await?;
    scene.hub().until(&light, "has one quarter", has(1, 3)).await.map(drop)
}

async fn are_undisturbed(scene: &Scene, jobs: &[Object]) -> Result<()> {
    for job in jobs {
        assert_eq!(scene.hub().get(job).await?.admission(), job.admission(), "{job}");
    }
    Ok(())
}
