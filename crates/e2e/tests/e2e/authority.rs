//! Roadstead lends a user none of its own rights, and a user cannot pass the queue.

use anyhow::Result;
use roadstead_api::names::{ADMISSION_ANNOTATION, QUEUE_NAME_LABEL, SEAL_ANNOTATION};
use roadstead_e2e::{Object, Scenario, Scene, manifest, scenarios};
use serde_json::json;

pub fn webhooks_off() -> Vec<Scenario> {
    scenarios![
        the_api_server_is_given_nothing_to_call,
        unchecked_work_of_the_usual_kinds_runs,
        an_unchecked_author_may_wrap_only_the_usual_kinds,
        a_job_that_grows_is_queued_again,
    ]
}

pub fn webhooks_on() -> Vec<Scenario> {
    scenarios![
        an_author_may_wrap_only_what_they_may_create,
        a_checked_author_may_wrap_other_kinds_but_no_grant_of_rights,
        an_item_cannot_be_swapped_after_the_check,
        a_waiting_job_cannot_be_resumed_by_hand,
        an_admission_cannot_be_forged,
        a_waiting_job_cannot_drop_its_queue_label,
        an_admitted_job_cannot_grow,
    ]
}

async fn the_api_server_is_given_nothing_to_call(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        assert_eq!(hub.list(&hub.resource("admissionregistration.k8s.io/v1", kind).await?, "", "").await?, []);
    }
    let live = manifest::object("apiregistration.k8s.io/v1", "APIService", "v1alpha1.live.roadstead.dev");
    assert_eq!(hub.find(&live).await?, None);
    Ok(())
}

async fn unchecked_work_of_the_usual_kinds_runs(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.queue(1).await?;

    scene.start(scene.job("suspended"), 1).await?;
    scene.start(scene.wrapper("usual", [scene.plain_job("job"), scene.pod("pod"), scene.deployment("web")]), 3).await?;
    Ok(())
}

async fn an_unchecked_author_may_wrap_only_the_usual_kinds(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    let (job, secret) = (scene.plain_job("work"), secret(scene));

    // With no webhook to overwrite it, a made-up seal is stored, and must count for nothing.
    let wrapper = scene.wrapper("grant", [job.clone(), secret.clone()]).annotate(SEAL_ANNOTATION, "admin");
    let failed = scene.in_phase(&scene.submit(wrapper).await?, "Failed").await?;
    assert!(failed.says("Secret") && failed.says("webhook"), "{}", failed.summary());
    assert_eq!(scene.hub().find(&secret).await?, None);
    assert_eq!(scene.hub().find(&job).await?, None);
    Ok(())
}

async fn a_job_that_grows_is_queued_again(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "8").await?;
    scene.queue(3).await?;
    let other = scene.start(scene.job("other"), 1).await?;
    let job = scene.start(scene.job("growing").spec(json!({"parallelism": 1, "completions": 9})), 1).await?;

    scene.hub().patch(&job, json!({"spec": {"parallelism": 3}})).await?;
    scene.waiting(&job, "QuotaShort").await?;
    scene.finish(&other).await?;
    scene.running(&job, 3).await.map(drop)
}

async fn an_author_may_wrap_only_what_they_may_create(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.queue(4).await?;
    let user = scene.user().await?;

    for (item, words) in [(scene.deployment("web"), "deployments"), (secret(scene), "secrets")] {
        let items = [scene.plain_job("allowed"), item];
        for wrapper in [scene.wrapper("old", items.clone()), scene.wrapper_v1beta2("new", items)] {
            let refusal = user.refusal(wrapper).await?;
            assert!(refusal.contains(words), "{refusal}");
        }
    }
    let wrapper = user.create(scene.wrapper("allowed", [scene.plain_job("allowed")])).await?;
    scene.running(&wrapper, 1).await?;
    Ok(())
}

async fn a_checked_author_may_wrap_other_kinds_but_no_grant_of_rights(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.start(scene.wrapper("checked", [secret(scene), scene.plain_job("work")]), 1).await?;
    scene.hub().get(&secret(scene)).await?;

    // Kubernetes would judge a grant by Roadstead's rights, and not by its author's.
    match scene.submit(scene.wrapper("grant", [role_binding(scene), scene.plain_job("more")])).await {
        Ok(stored) => assert!(scene.in_phase(&stored, "Failed").await?.says("RoleBinding")),
        Err(refusal) => assert!(format!("{refusal:#}").contains("RoleBinding"), "{refusal:#}"),
    }
    assert_eq!(scene.hub().find(&role_binding(scene)).await?, None);
    Ok(())
}

async fn an_item_cannot_be_swapped_after_the_check(scene: &Scene) -> Result<()> {
    let user = scene.user().await?;
    let wrapper = user.create(scene.wrapper("bait", [scene.plain_job("allowed")])).await?;
    scene.held(&wrapper).await?;

    let swapped = scene.wrapper("bait", [scene.deployment("web")]);
    let refusal =
        user.patch(&wrapper, json!({"spec": swapped["spec"]})).await.expect_err("the swap was accepted").to_string();
    assert!(refusal.contains("deployments"), "{refusal}");
    Ok(())
}

async fn a_waiting_job_cannot_be_resumed_by_hand(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.queue(1).await?;
    let user = scene.user().await?;
    scene.start(scene.job("first"), 1).await?;

    for manifest in [scene.job("job"), scene.wrapper_v1beta2("wrapper", [scene.plain_job("item")])] {
        let job = user.create(manifest).await?;
        scene.held(&job).await?;
        let refusal = user.patch(&job, json!({"spec": {"suspend": false}})).await.expect_err("it was resumed");
        assert!(refusal.to_string().contains("by being admitted"), "{refusal}");
        scene.held(&job).await?;
    }
    Ok(())
}

async fn an_admission_cannot_be_forged(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.queue(1).await?;
    let user = scene.user().await?;
    let first = scene.start(scene.job("first"), 1).await?;
    let admission = first.admission().to_string();

    // Saving a running job and creating it again carries its admission along, with no ill will.
    let copied = user.create(scene.job("copied").annotate(ADMISSION_ANNOTATION, &admission)).await?;
    assert!(!copied.is_admitted());
    scene.waiting(&copied, "QuotaShort").await?;

    for (job, value) in [(&copied, json!(admission)), (&first, json!(null))] {
        match user.patch(job, json!({"metadata": {"annotations": {ADMISSION_ANNOTATION: value}}})).await {
            Ok(patched) => assert_eq!(patched.admission(), job.admission()),
            Err(refusal) => assert!(refusal.to_string().contains(ADMISSION_ANNOTATION), "{refusal}"),
        }
    }
    scene.waiting(&copied, "QuotaShort").await?;
    Ok(())
}

async fn an_admitted_job_cannot_grow(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "8").await?;
    scene.queue(1).await?;
    let job = scene.start(scene.job("growing").spec(json!({"parallelism": 1, "completions": 9})), 1).await?;

    let refusal = scene.hub().patch(&job, json!({"spec": {"parallelism": 3}})).await.expect_err("it grew");
    assert!(refusal.to_string().contains("spec.parallelism"), "{refusal}");
    Ok(())
}

async fn a_waiting_job_cannot_drop_its_queue_label(scene: &Scene) -> Result<()> {
    let user = scene.user().await?;
    let job = scene.waiting(&user.create(scene.job("leaver")).await?, "UnknownQueue").await?;

    let unlabelled = json!({"metadata": {"labels": {QUEUE_NAME_LABEL: null}}});
    let refusal = user.patch(&job, unlabelled).await.expect_err("it left the queue");
    assert!(refusal.to_string().contains(QUEUE_NAME_LABEL), "{refusal}");
    Ok(())
}

fn secret(scene: &Scene) -> Object {
    manifest::object("v1", "Secret", "token").in_namespace(&scene.namespace)
}

fn role_binding(scene: &Scene) -> Object {
    manifest::object("rbac.authorization.k8s.io/v1", "RoleBinding", "grant").in_namespace(&scene.namespace).with(
        json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"},
            "subjects": [{"kind": "ServiceAccount", "name": "default"}],
        }),
    )
}
