//! Admiralty's own scenarios, on its manifests, and its command line.

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{Controller, NAMESPACE, Object, Scene, eventually, manifest, peer_data};
use roadstead_runtime::{ObjectKey, Resource};
use serde_json::json;

use super::stage::{ADMIRALTY, key, named, prints, target_first_member, until_unmarked};

const NETWORKING: &str = "networking.k8s.io/v1";

/// Submits the objects of some of Admiralty's files to a namespace that has its Target. `None` without the files.
async fn submit(scene: &Scene, files: &[&str]) -> Result<Option<Vec<Object>>> {
    let Some(folder) = peer_data::folder("offload/e2e") else { return Ok(None) };
    target_first_member(scene).await?;
    let mut objects = Vec::new();
    for file in files {
        for manifest in peer_data::read(&folder.join(file))? {
            objects.push(scene.submit(manifest).await?);
        }
    }
    Ok(Some(objects))
}

pub async fn admiraltys_follow_job(scene: &Scene) -> Result<()> {
    let Some([config_map, secret, job]) =
        submit(scene, &["follow.yaml"]).await?.and_then(|it| <[_; 3]>::try_from(it).ok())
    else {
        return Ok(());
    };
    scene.succeeded(&job).await?;
    for original in [config_map, secret] {
        scene.member(1).until_gone(&original).await?;
        until_unmarked(scene, &original).await?;
    }
    Ok(())
}

pub async fn admiraltys_logs_and_exec_jobs(scene: &Scene) -> Result<()> {
    let Some(jobs) = submit(scene, &["logs.yaml", "exec.yaml"]).await? else { return Ok(()) };
    scene.succeeded(&jobs[0]).await?;
    prints(scene, "kubectl logs job/logs", "bonjour").await?;
    scene.hub().until(&jobs[1], "runs", |job| job.count("/status/ready") == 1).await?;
    prints(scene, "kubectl exec job/exec -- ls", "bin").await?;
    ensure!(scene.member(1).list(&Resource::PODS, &scene.namespace, "").await?.len() == 2, "they ran elsewhere");
    Ok(())
}

pub async fn admiraltys_ingresses(scene: &Scene) -> Result<()> {
    let Some(_) = submit(scene, &["ingress.yaml"]).await? else { return Ok(()) };
    let (target, ingress) = (scene.member(1), named(scene, NETWORKING, "Ingress", "follow"));
    for followed in [&ingress, &named(scene, "v1", "Service", "follow")] {
        target.until(followed, "is a copy", |copy| copy["metadata"]["annotations"][key("is-delegate")] == "").await?;
        scene.hub().until(followed, "is global", |it| it["metadata"]["annotations"][key("global")] == "true").await?;
    }

    let certificate = scene.submit(named(scene, "v1", "Secret", "tls").with(json!({"stringData": {"a": "b"}}))).await?;
    let patch = json!({"metadata": {"annotations": {"foo": "bar"}}, "spec": {"tls": [{"secretName": "tls"}]}});
    scene.hub().patch(&ingress, patch).await?;
    target.until(&ingress, "has the annotation", |copy| copy["metadata"]["annotations"]["foo"] == "bar").await?;
    target.until(&certificate, "exists", |_| true).await?;
    for (api_version, kind) in [("v1", "Service"), (NETWORKING, "Ingress")] {
        ensure!(target.find(&named(scene, api_version, kind, "follow-not")).await?.is_none(), "a {kind} has strayed");
    }

    // With the Target goes all that it was given, though the pod that they followed may run on elsewhere.
    scene.hub().delete(&named(scene, ADMIRALTY, "Target", "c2")).await?;
    for copy in [ingress, certificate, named(scene, "v1", "Service", "follow")] {
        target.until_gone(&copy).await?;
    }
    Ok(())
}

pub async fn a_delegate_is_revived_only_while_its_source_is_away(scene: &Scene) -> Result<()> {
    let source = scene.testbed.run(&[]).await?;
    let Some(proxies) = submit(scene, &["delete-delegate.yaml"]).await? else { return Ok(()) };
    let (proxy, target) = (scene.in_phase(&proxies[0], "Running").await?, scene.member(1));
    let first = target.list(&Resource::PODS, &scene.namespace, "").await?.pop().context("there is no delegate")?;
    let delegate = ObjectKey::new(first.namespace(), first.name());
    let chaperon = named(scene, ADMIRALTY, "PodChaperon", first.name());
    source.stop().await?;

    target.connection.delete_now(&Resource::PODS, &delegate, None).await?;
    let is_marked = |chaperon: &Object| chaperon["metadata"]["annotations"][key("pod-missing-since")].is_string();
    target.until(&chaperon, "is marked", is_marked).await?;
    ensure!(target.find(&first).await?.is_none(), "the delegate was made again at once");
    // All but the last seconds of the minute are taken off.
    let earlier = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(58);
    target.patch(&chaperon, json!({"metadata": {"annotations": {key("pod-missing-since"): earlier}}})).await?;
    target.until(&first, "runs again", |pod| pod.uid() != first.uid() && pod.phase() == "Running").await?;
    target.until(&chaperon, "is unmarked", |it| !is_marked(it) && it.phase() == "Running").await?;

    let source = scene.testbed.run(&[]).await?;
    ensure!(!scene.hub().get(&proxy).await?.is_terminating(), "the proxy went though its delegate runs");
    target.connection.delete_now(&Resource::PODS, &delegate, None).await?;
    scene.hub().until_gone(&proxy).await?;
    target.until_gone(&chaperon).await?;
    source.stop().await
}

pub async fn the_file_of_v0_9_is_served(scene: &Scene) -> Result<()> {
    let (testbed, target) = (&scene.testbed, scene.member(1));
    let config = json!({
        "apiVersion": "config.admiralty.io/v1alpha3",
        "kind": "Agent",
        "clusterName": "c1",
        "targets": [{"name": "old-c2", "kubeconfig": testbed.sandbox.kubeconfig(), "context": target.name}],
    });
    let service =
        |name| named(scene, "v1", "Service", name).spec(json!({"ports": [{"port": 80}], "selector": {"a": "b"}}));
    let local = scene.submit(service("local")).await?;
    let old_finalizer = json!({"metadata": {"finalizers": [key("multiclusterForegroundDeletion")]}});
    let global =
        scene.submit(service("global").annotate("io.cilium/global-service", "true").with(old_finalizer)).await?;

    let config = testbed.write("admiralty-config", &config.to_string())?;
    let agent =
        Controller::spawn(testbed, &["compat", "admiralty", "-config", &config, "--leader-elect"])?.ready().await?;
    let copy = target.until(&global, "exists", |_| true).await?;
    assert_eq!(copy["metadata"]["labels"][key("parent-cluster-name")], "c1");
    assert_eq!(copy["spec"]["selector"], json!({"a": "b"}));
    ensure!(target.find(&local).await?.is_none(), "a Service that is not global was copied");
    let lease = manifest::object("coordination.k8s.io/v1", "Lease", "admiralty-controller-manager");
    assert_eq!(scene.hub().get(&lease.in_namespace(NAMESPACE)).await?.count("/spec/leaseDurationSeconds"), 15);
    eventually("the target has its node", async || {
        scene.hub().get(&manifest::object("v1", "Node", "admiralty-old-c2")).await
    })
    .await?;

    scene.hub().delete(&global).await?;
    scene.hub().until_gone(&global).await?;
    ensure!(target.find(&global).await?.is_none(), "the copy outlived its original");
    agent.stop().await
}
