//! Who may have a Bastion, and on what terms.

use anyhow::{Result, ensure};
use roadstead_e2e::ssh::{Key, OPERATIONS, READY};
use roadstead_e2e::{Object, Scenario, Scene, eventually, peer_data, scenarios};
use roadstead_runtime::Scope;
use serde_json::json;

use super::{SHOOT, Site, from, has, heartbeat, let_reach, patch_refusal, policy, user};

const CREATED_BY: &str = "gardener.cloud/created-by";

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        bad_input_is_refused_by_its_field,
        admission_settles_the_creator_and_the_shoot_for_good,
        a_namespace_has_a_ceiling,
        a_member_is_reached_by_a_right_on_its_name,
        gardeners_own_examples_apply,
    ]
}

async fn bad_input_is_refused_by_its_field(scene: &Scene) -> Result<()> {
    let site = Site::new(scene).await?;
    let key = &site.key.public;
    for (spec, field) in [
        (json!({"sshPublicKey": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5"}), "spec.sshPublicKey"),
        (json!({"sshPublicKey": format!("{key}\n{key}")}), "spec.sshPublicKey"),
        (json!({"sshPublicKey": format!("command=\"id\" {key}")}), "spec.sshPublicKey"),
        (from("192.0.2.7"), "spec.ingress[0].ipBlock.cidr"),
        (json!({"ingress": [{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["11.0.0.0/16"]}}]}), "ipBlock.except[0]"),
        (json!({"ingress": []}), "spec.ingress"),
        (json!({"ports": [70_000]}), "spec.ports[0]"),
        (json!({"maxLifetime": "1d"}), "spec.maxLifetime"),
        (json!({"maxLifetime": "25h"}), "spec.maxLifetime: this namespace allows at most 24h"),
        (json!({"shootRef": {"name": "nowhere"}}), "spec.shootRef.name"),
        (json!({"shootRef": null}), "spec.shootRef.name"),
    ] {
        has(
            &scene.hub().refusal(site.key.bastion("bad", SHOOT).spec(spec).in_namespace(&scene.namespace)).await?,
            field,
        )?;
    }
    has(&scene.hub().refusal(site.key.bastion("a.b", SHOOT).in_namespace(&scene.namespace)).await?, "metadata.name")
}

async fn admission_settles_the_creator_and_the_shoot_for_good(scene: &Scene) -> Result<()> {
    let (site, ada) = (Site::new(scene).await?, user(scene, "ada", &["view", "edit"]).await?);
    let forged = json!({"spec": {"seedName": "south"}, "status": {"expirationTimestamp": "2999-01-01T00:00:00Z"}});
    let manifest = site.key.bastion("mine", SHOOT).annotate(CREATED_BY, "grace").with(forged);
    let bastion = site.ready(&ada.create(manifest.in_namespace(&scene.namespace)).await?).await?;
    let texts = ["/spec/seedName", "/spec/providerType", "/metadata/ownerReferences/0/uid", "/status/grant/createdBy"];
    ensure!(texts.map(|at| bastion.text(at)) == ["north", "local", site.shoot.uid(), "ada"], "{}", bastion.0);
    ensure!(bastion.0["status"]["grant"]["creatorVerified"] == true);
    ensure!(!bastion.text("/status/expirationTimestamp").starts_with("2999"));

    for (patch, field) in [
        (json!({"metadata": {"annotations": {CREATED_BY: "grace"}}}), CREATED_BY),
        (json!({"spec": {"sshPublicKey": Key::generate("ed25519").await?.public}}), "spec.sshPublicKey"),
        (json!({"spec": {"shootRef": {"name": "hub"}}}), "spec.shootRef.name"),
    ] {
        has(&patch_refusal(&ada, &bastion, patch).await?, field)?;
    }
    ensure!(ada.patch_status(&bastion, json!({"grant": {"ports": [1]}})).await.is_err(), "an editor wrote a grant");
    let future = scene.hub().patch_status(&bastion, json!({"lastHeartbeatTimestamp": "2999-01-01T00:00:00Z"})).await;
    has(&format!("{future:?}"), "cannot be in the future")?;
    scene.hub().patch_status(&bastion, json!({"lastHeartbeatTimestamp": null})).await?;

    let here = Scope::all(ada.resource(OPERATIONS, "Bastion").await?).in_namespace(&scene.namespace);
    for (fields, count) in [("spec.seedName=north,spec.shootRef.name=dev", 1), ("spec.seedName=south", 0)] {
        ensure!(ada.connection.list(&here.clone().with_fields(fields)).await?.len() == count, "{fields}");
    }
    Ok(())
}

async fn a_namespace_has_a_ceiling(scene: &Scene) -> Result<()> {
    let (site, hub) = (Site::new(scene).await?, scene.hub());
    let (earlier, _) = site.enter().await?;
    site.lower(json!({"maxLifetime": "1h", "sourceRanges": ["127.0.0.0/8"], "requireReason": true, "ownerOnly": true}))
        .await?;
    hub.until(&earlier, "loses its grant", |it| it.says("spec.reason") && it.0["status"]["grant"].is_null()).await?;

    let ada = user(scene, "ada", &["view", "edit"]).await?;
    let manifest =
        site.key.bastion("adas", SHOOT).spec(json!({"reason": "a full disk"})).in_namespace(&scene.namespace);
    for (spec, field) in [
        (json!({"reason": null}), "spec.reason"),
        (json!({"maxLifetime": "2h"}), "at most 1h"),
        (json!({"ports": [22]}), "spec.ports"),
        (from("0.0.0.0/0"), "outside the ranges"),
    ] {
        has(&ada.refusal(manifest.clone().spec(spec)).await?, field)?;
    }
    has(&ada.refusal(policy(json!({})).in_namespace(&scene.namespace)).await?, "forbidden")?;

    let bastion = site.ready(&ada.create(manifest).await?).await?;
    for patch in [heartbeat(), json!({"spec": from("127.0.0.0/8")})] {
        has(&patch_refusal(hub, &bastion, patch.clone()).await?, "only its creator, `ada`")?;
        ada.patch(&bastion, patch).await?;
    }
    Ok(())
}

async fn a_member_is_reached_by_a_right_on_its_name(scene: &Scene) -> Result<()> {
    let (site, member) = (Site::new(scene).await?, scene.member(1));
    let other = site.beside_node("127.0.3.2").await?;
    let at = |ip: &str| json!({"status": {"addresses": [{"type": "InternalIP", "address": ip}]}});
    let node = scene.node_with(member, "1", at("127.0.1.1")).await?;
    let name = scene.name("user");
    let (user, right) = (user(scene, &name, &["view", "edit"]).await?, let_reach(scene, &name, &member.name).await?);

    let manifest = |cluster| site.key.bastion("mine", cluster).in_namespace(&scene.namespace);
    has(&user.refusal(manifest("hub")).await?, "may not create memberclusters.roadstead.dev/ssh `hub`")?;
    let bastion = site.ready(&user.create(manifest(&member.name)).await?).await?;
    let has_nodes = |count| move |it: &Object| it.items("/status/grant/nodes").len() == count;
    let client = site.key.client(&scene.testbed, &scene.hub().until(&bastion, "has the node", has_nodes(1)).await?)?;
    let tunnel = client.tunnel(format!("{}:{}", node.name(), site.node.address.port())).await?;

    has(&client.refusal(&["-W", &other.address.to_string(), "jump"]).await?, "not a node")?;
    scene.node_with(member, "1", at("127.0.3.2")).await?;
    let mut newer = eventually("a node that joins is reached", async || client.tunnel(other.address).await).await?;
    member.delete(&node).await?;
    has(&tunnel.ended().await?, "no longer allows")?;
    newer.echo().await?;

    scene.hub().delete(&right).await?;
    has(&patch_refusal(&user, &bastion, heartbeat()).await?, "may not create")
}

async fn gardeners_own_examples_apply(scene: &Scene) -> Result<()> {
    let Some(folder) = peer_data::folder("bastion") else { return Ok(()) };
    let read = |file: &str| {
        Ok::<_, anyhow::Error>(peer_data::read(&folder.join(file))?.remove(0).in_namespace(&scene.namespace))
    };
    let (shoot, workerless) =
        (scene.submit(read("shoot.yaml")?).await?, scene.submit(read("shoot-workerless.yaml")?).await?);
    ensure!(shoot.text("/spec/kubernetes/kubelet/streamingConnectionIdleTimeout") == "5m", "a field was lost");
    let example = read("100-bastion.yaml")?;
    let to = |shoot: &Object| example.clone().spec(json!({"shootRef": {"name": shoot.name()}}));

    has(&scene.hub().refusal(to(&shoot)).await?, "no `spec.seedName`")?;
    for shoot in [&shoot, &workerless] {
        scene.hub().patch(shoot, json!({"spec": {"seedName": "local"}})).await?;
    }
    has(&scene.hub().refusal(to(&workerless)).await?, "no workers")?;
    let bastion = scene.hub().until(&scene.submit(to(&shoot)).await?, "is ready", |it| it.is(READY)).await?;
    ensure!(bastion.text("/status/grant/nodeRanges/0") == "10.0.0.0/16");
    Ok(())
}
