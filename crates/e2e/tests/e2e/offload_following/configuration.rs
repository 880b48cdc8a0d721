//! ConfigMaps and Secrets, in a member whose Secrets the hub may not list.

use anyhow::{Result, ensure};
use roadstead_e2e::{Object, Scene, eventually};
use roadstead_runtime::Resource;
use roadstead_sandbox::Nodes;
use serde_json::json;

use super::stage::{enable, key, named, offloaded, prints, start, until_unmarked};

fn config_map(scene: &Scene, name: &str, value: &str) -> Object {
    named(scene, "v1", "ConfigMap", name).with(json!({"data": {"key": value}}))
}

fn user_of(scene: &Scene, name: &str, config_maps: &[&str], secret: &str) -> Object {
    let config_maps = config_maps.iter().map(|name| json!({"configMapRef": {"name": name, "optional": true}}));
    let sources = Vec::from_iter(config_maps.chain([json!({"secretRef": {"name": secret, "optional": true}})]));
    offloaded(name, scene.member(2)).container(json!({"envFrom": sources}))
}

pub async fn copies_are_kept_current_and_go_when_unused(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(2));
    enable(scene).await?;
    let shared = scene.submit(config_map(scene, "shared", "one")).await?;
    let secret = scene.submit(named(scene, "v1", "Secret", "own").with(json!({"data": {"key": "b25l"}}))).await?;
    let (first, second) = tokio::try_join!(
        start(scene, user_of(scene, "first", &["shared"], "own")),
        start(scene, user_of(scene, "second", &["shared", "late"], "absent")),
    )?;

    // A variable is read once, as the container starts, and nothing waits for an optional ConfigMap.
    if scene.testbed.sandbox.nodes() == Nodes::Containers {
        prints(scene, "kubectl exec second -- env", "key=one").await?;
    }
    hub.patch(&secret, json!({"data": {"key": "dHdv"}})).await?;
    member.until(&secret, "is current", |copy| copy["data"]["key"] == "dHdv").await?;
    member.delete(&shared).await?;
    let restored = member.until(&shared, "is back", |copy| copy["data"]["key"] == "one").await?;
    let late = scene.submit(config_map(scene, "late", "one")).await?;
    member.until(&late, "exists", |_| true).await?;

    hub.delete(&first).await?;
    member.until_gone(&secret).await?;
    until_unmarked(scene, &secret).await?;
    assert_eq!(member.get(&shared).await?.uid(), restored.uid(), "the second pod still uses it");

    hub.delete(&shared).await?;
    hub.until_gone(&shared).await?;
    ensure!(member.find(&shared).await?.is_none(), "the copy outlived its original");
    hub.delete(&second).await
}

pub async fn what_cannot_be_copied_is_reported(scene: &Scene) -> Result<()> {
    let member = scene.member(2);
    enable(scene).await?;
    let theirs = member.create(config_map(scene, "taken", "theirs")).await?;
    let ours = scene.submit(config_map(scene, "taken", "ours")).await?;
    let token = named(scene, "v1", "Secret", "token").annotate("kubernetes.io/service-account.name", "default");
    let token = scene.submit(token.with(json!({"type": "kubernetes.io/service-account-token"}))).await?;
    let service = named(scene, "v1", "Service", "taken").spec(json!({"selector": {"a": "b"}, "ports": [{"port": 80}]}));
    member.create(service.clone()).await?;
    start(scene, user_of(scene, "pod", &["taken"], "token").label("a", "b")).await?;
    let service = scene.submit(service).await?;

    for (original, words) in [
        (&ours, "has another of that name"),
        (&service, "has another of that name"),
        (&token, "never leaves this cluster"),
    ] {
        eventually(&format!("{original} has an Event"), async || {
            let events = scene.hub().list(&Resource::EVENTS, &scene.namespace, "").await?;
            let mut about = events.iter().filter(|event| event.text("/involvedObject/uid") == original.uid());
            ensure!(about.any(|event| event["reason"] == "NotCopied" && event.text("/message").contains(words)));
            Ok(())
        })
        .await?;
    }
    assert_eq!(member.get(&theirs).await?, theirs);
    ensure!(member.find(&token).await?.is_none(), "a token left the hub");
    // With no copy there are no endpoints to mirror, so the Service must go on selecting the proxy.
    let is_global = |it: &Object| it["metadata"]["annotations"][key("global")] == "true";
    scene.hub().until(&service, "keeps its selector", |it| is_global(it) && it["spec"]["selector"]["a"] == "b").await?;
    until_unmarked(scene, &ours).await.map(drop)
}
