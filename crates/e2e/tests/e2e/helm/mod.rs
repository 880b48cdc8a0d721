//! The chart, installed by Helm itself. Our own image runs in the hub's containers, under the chart's accounts.

mod components;
mod rehearsal;
mod release;
mod templates;

use anyhow::{Result, ensure};
use roadstead_e2e::{NAMESPACE, Object, Scene, eventually, manifest, scenarios};
use roadstead_runtime::Resource;
use serde_json::json;

use self::release::Release;

#[tokio::test(flavor = "multi_thread")]
async fn installs_runs_each_component_and_uninstalls() -> Result<()> {
    let Some(release) = Release::install(&["observe=false"]).await? else { return Ok(()) };
    let story = async {
        release.testbed.play(components::scenarios()).await?;
        release.is_healthy().await?;
        release.was_never_refused_or_restarted().await?;
        release.testbed.play_in_turn(scenarios![an_outage_and_an_uninstall_harm_nobody]).await
    };
    release.explain(story.await).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes minutes: `make rehearsal` runs it"]
async fn rehearsal() -> Result<()> {
    use self::rehearsal::{going_back_to_the_observer_frees_the_cluster, nothing_is_lost_under_load};
    let Some(release) = Release::install(&["observe=true", "observe=false"]).await? else { return Ok(()) };
    let scenarios = scenarios![nothing_is_lost_under_load, going_back_to_the_observer_frees_the_cluster];
    release.explain(release.testbed.play_in_turn(scenarios).await).await
}

/// Takes a builder's object off the scene's own nodes, of which there are none here, and makes it small.
fn anywhere(object: Object) -> Object {
    object.pod_spec(json!({"nodeSelector": null})).cpu("100m")
}

async fn an_outage_and_an_uninstall_harm_nobody(scene: &Scene) -> Result<()> {
    let (hub, testbed) = (scene.hub(), &scene.testbed);
    let queue = scene.queue(1).await?;
    let wrapper = scene.wrapper_v1beta2("wrapper", [anywhere(scene.plain_job("wrapped"))]).on_cluster("hub");
    let wrapper = scene.start(wrapper, 1).await?;
    ensure!(!wrapper.items("/metadata/finalizers").is_empty(), "the wrapper has no finalizer to lose");
    let waiting = scene.submit(anywhere(scene.job("waiting")).cpu("1")).await?;
    scene.held(&waiting).await?;
    let guarded = scene.name("guarded");
    hub.create_namespace(&guarded).await?;
    hub.create(manifest::local_queue("default", queue.name()).in_namespace(&guarded)).await?;
    let unlabelled = |name| anywhere(scene.plain_job(name)).cpu("1").in_namespace(&guarded);
    eventually("the default queue takes an unlabelled Job", async || {
        let queued = hub.dry_run(&unlabelled("queued")).await?;
        ensure!(queued["spec"]["suspend"] == true, "it is {queued}");
        Ok(())
    })
    .await?;

    let controllers = manifest::object("apps/v1", "Deployment", "roadstead").in_namespace(NAMESPACE);
    hub.patch(&controllers, json!({"spec": {"replicas": 0}})).await?;
    eventually("the controllers are gone", async || {
        ensure!(hub.list(&Resource::PODS, NAMESPACE, "app.kubernetes.io/component=controllers").await?.is_empty());
        Ok(())
    })
    .await?;
    let pod = scene.submit(anywhere(scene.pod("unrelated"))).await?;
    let job = scene.submit(anywhere(scene.plain_job("unrelated")).runs("true")).await?;
    tokio::try_join!(scene.in_phase(&pod, "Running"), scene.succeeded(&job))?;
    let resumed = hub.patch(&waiting, json!({"spec": {"suspend": false}})).await;
    ensure!(resumed.is_err(), "a waiting Job was resumed");
    let labelled = hub.dry_run(&anywhere(scene.plain_job("labelled")).in_queue("main")).await;
    ensure!(labelled.is_err(), "a queued Job was let through");
    // The API server looks for the kind of a new policy's parameter only now and then.
    eventually("a default queue cannot be passed", async || {
        let outcome = hub.dry_run(&unlabelled("passing")).await;
        ensure!(outcome.as_ref().is_err_and(|error| error.to_string().contains("default queue")), "{outcome:?}");
        Ok(())
    })
    .await?;
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "owner", "uid": pod.uid(), "controller": true});
    let owned = unlabelled("owned").with(json!({"metadata": {"ownerReferences": [owner]}}));
    hub.dry_run(&owned).await?;
    let collected = owned.with_at("/metadata/ownerReferences/0", json!({"controller": null}));
    ensure!(hub.dry_run(&collected).await.is_err(), "an owner that is no controller let a Job through");
    hub.dry_run(&unlabelled("foreign").spec(json!({"managedBy": "example.com/other"}))).await?;

    release::helm(testbed, &["uninstall", "roadstead", "--wait"]).await?;
    for kept in [&queue, &wrapper, &waiting, &manifest::member_cluster("member-1")] {
        let found = hub.get(kept).await?;
        ensure!(found.items("/metadata/finalizers").is_empty(), "{found} keeps {}", found["metadata"]["finalizers"]);
    }
    scene.running(&wrapper, 1).await?;
    let kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations,validatingadmissionpolicies,\
        apiservices,clusterroles,clusterrolebindings,nodes,deployments,services,serviceaccounts,roles,rolebindings";
    let left = release::kubectl(testbed, &["get", kinds, "-A", "-o=name"]).await?;
    let is_ours = |name: &&str| name.contains("/roadstead") || name.ends_with(".live.roadstead.dev");
    ensure!(!left.lines().any(|name| is_ours(&name)), "{:?} are left", Vec::from_iter(left.lines().filter(is_ours)));

    // A finalizer or a dead APIService would hold these for ever.
    for namespace in hub.list(&Resource::NAMESPACES, "", "").await? {
        if !namespace.name().starts_with("kube-") && namespace.name() != "default" {
            hub.delete(&namespace).await?;
        }
    }
    eventually("every namespace can be deleted", async || {
        let namespaces = hub.list(&Resource::NAMESPACES, "", "").await?;
        let held = Vec::from_iter(namespaces.iter().filter(|it| it.is_terminating()).map(Object::summary));
        ensure!(held.is_empty(), "{}", json!(held));
        Ok(())
    })
    .await
}
