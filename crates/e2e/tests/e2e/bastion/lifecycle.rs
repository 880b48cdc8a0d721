//! What keeps a Bastion alive, and what ends it.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use roadstead_e2e::ssh::{Key, READY, Tunnel};
use roadstead_e2e::{Object, Scenario, Scene, eventually, scenarios};
use serde_json::json;

use super::{OPERATION, SHOOT, Site, event, from, has, heartbeat, logged, patch_refusal, shoot};

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        gardenctls_heartbeats_keep_a_bastion_past_its_first_expiry,
        expiry_cuts_the_connection_and_deletes_the_bastion,
        heartbeats_do_not_outlast_the_maximum_lifetime,
        bastions_go_when_their_shoot_goes_or_moves,
        disabling_ssh_cuts_and_cleaning_up_needs_no_shoot,
        a_malformed_shoot_gives_no_access_until_it_is_mended,
    ]
}

fn time(bastion: &Object, field: &str) -> Result<Timestamp> {
    Ok(bastion.text(&format!("/status/{field}Timestamp")).parse()?)
}

async fn gardenctls_heartbeats_keep_a_bastion_past_its_first_expiry(scene: &Scene) -> Result<()> {
    let (site, hub) = (Site::new(scene).await?, scene.hub());
    // It makes an RSA key, and creates the Bastion with a heartbeat on it.
    let key = Key::generate("rsa").await?;
    site.lower(json!({"timeToLive": "15s"})).await?;
    let bastion = site.open(key.bastion("cli-x7k2m9qa", SHOOT).annotate(OPERATION, "keepalive")).await?;
    let is_short =
        |it: &Object| time(it, "expiration").ok() <= Some(Timestamp::now() + jiff::SignedDuration::from_secs(15));
    let first_expiry = time(&hub.until(&bastion, "has the short time to live", is_short).await?, "expiration")?;
    ensure!(bastion.condition(READY)["reason"] == "SuccessfullyReconciled");

    // It reads the Bastion and patches the difference, which is nothing while its last heartbeat is still there.
    let keep_alive = eventually("a heartbeat comes after the first expiry", async || {
        let found = hub.get(&bastion).await?;
        let is_pending = found.0["metadata"]["annotations"][OPERATION] == "keepalive";
        hub.patch(&bastion, if is_pending { json!({}) } else { heartbeat() }).await?;
        ensure!(time(&found, "lastHeartbeat")? > first_expiry, "it has {}", found.summary());
        Ok(found)
    });
    let client = key.client(&scene.testbed, &bastion)?;
    let connect = async {
        // It logs in without opening a channel, and then runs `ssh -W[%h]:%p` as a ProxyCommand.
        let probe = Tunnel::spawn(client.command("ssh", &["-N", "jump"])?)?;
        logged(&scene.testbed, &["ssh login ", bastion.uid()]).await?;
        drop(probe);
        client.tunnel(format!("[{}]:{}", site.node.address.ip(), site.node.address.port())).await
    };
    let (kept, mut tunnel) = tokio::try_join!(keep_alive, connect)?;
    tunnel.echo().await?;
    ensure!(kept.count("/metadata/generation") == 1, "a heartbeat is no change of the spec");

    // `ssh-patch` replaces the ingress, and on exit the Bastion is deleted.
    let mut patch = heartbeat();
    patch["spec"] = from("127.0.0.0/24");
    site.ready(&hub.patch(&bastion, patch).await?).await?;
    tunnel.echo().await?;
    hub.delete(&bastion).await?;
    has(&tunnel.ended().await?, "the Bastion was deleted")
}

async fn expiry_cuts_the_connection_and_deletes_the_bastion(scene: &Scene) -> Result<()> {
    let site = Site::new(scene).await?;
    let (bastion, client) = site.enter().await?;
    let tunnel = client.tunnel(site.node.address).await?;
    let age = Timestamp::now().duration_since(time(&bastion, "lastHeartbeat")?).as_secs();
    site.lower(json!({"timeToLive": format!("{}s", age + 5)})).await?;

    has(&tunnel.ended().await?, "the Bastion")?;
    ensure!(Timestamp::now().duration_since(time(&bastion, "lastHeartbeat")?).as_secs() >= age + 5, "it was cut early");
    scene.hub().until_gone(&bastion).await?;
    has(&event(scene, &bastion, "Expired").await?, "no heartbeat")?;
    has(&client.refusal(&["-N", "jump"]).await?, "Permission denied (publickey)")
}

async fn heartbeats_do_not_outlast_the_maximum_lifetime(scene: &Scene) -> Result<()> {
    let site = Site::new(scene).await?;
    let bastion = scene.submit(site.key.bastion("brief", SHOOT).spec(json!({"maxLifetime": "4s"}))).await?;
    has(&patch_refusal(scene.hub(), &bastion, heartbeat()).await?, "not found")?;
    event(scene, &bastion, "MaxLifetime").await.map(drop)
}

async fn bastions_go_when_their_shoot_goes_or_moves(scene: &Scene) -> Result<()> {
    let (site, hub) = (Site::new(scene).await?, scene.hub());
    let (stays, _) = site.enter().await?;
    let (moves, leaves) = (scene.submit(shoot("moves")).await?, scene.submit(shoot("leaves")).await?);
    hub.patch(&leaves, json!({"metadata": {"finalizers": ["example.com/hold"]}})).await?;
    let mut doomed = Vec::new();
    for (name, cluster, reason) in
        [("a", "moves", "ShootMoved"), ("b", "moves", "ShootMoved"), ("c", "leaves", "ClusterLeaving")]
    {
        doomed.push((site.open(site.key.bastion(name, cluster)).await?, reason));
    }

    hub.patch(&moves, json!({"spec": {"seedName": "south"}})).await?;
    hub.delete(&leaves).await?;
    for (bastion, reason) in &doomed {
        hub.until_gone(bastion).await?;
        event(scene, bastion, reason).await?;
    }
    has(&hub.refusal(site.key.bastion("late", "leaves").in_namespace(&scene.namespace)).await?, "being deleted")?;
    ensure!(hub.get(&stays).await?.is(READY));
    Ok(())
}

async fn disabling_ssh_cuts_and_cleaning_up_needs_no_shoot(scene: &Scene) -> Result<()> {
    let (site, hub) = (Site::new(scene).await?, scene.hub());
    let (bastion, client) = site.enter().await?;
    let finalizers = |names: &[&str]| json!({"metadata": {"finalizers": names}});
    let tunnel = client.tunnel(site.node.address).await?;

    hub.patch(&site.shoot, json!({"spec": {"provider": {"workersSettings": {"sshAccess": {"enabled": false}}}}}))
        .await?;
    has(&tunnel.ended().await?, "no longer ready")?;
    hub.until(&bastion, "says why", |it| !it.is(READY) && it.says("SSH access is disabled")).await?;
    has(&patch_refusal(hub, &bastion, heartbeat()).await?, "spec.shootRef.name")?;

    for object in [&bastion, &site.shoot] {
        hub.patch(object, finalizers(&["example.com/hold"])).await?;
    }
    hub.delete(&site.shoot).await?;
    hub.until(&bastion, "is held", |it| it.has_condition(READY, "DeletionInProgress") && it.says("example.com/hold"))
        .await?;
    has(&event(scene, &site.shoot, "WaitingForBastion").await?, "`mine`")?;
    for object in [&site.shoot, &bastion] {
        hub.patch(object, finalizers(&[])).await?;
        hub.until_gone(object).await?;
    }
    Ok(())
}

async fn a_malformed_shoot_gives_no_access_until_it_is_mended(scene: &Scene) -> Result<()> {
    let (site, hub) = (Site::new(scene).await?, scene.hub());
    let (bastion, _) = site.enter().await?;
    let access = |enabled| json!({"spec": {"provider": {"workersSettings": {"sshAccess": {"enabled": enabled}}}}});
    hub.patch(&site.shoot, access(json!("false"))).await?;
    hub.until(&bastion, "says why", |it| it.says("sshAccess.enabled") && it.0["status"]["grant"].is_null()).await?;
    hub.patch(&site.shoot, access(json!(true))).await?;
    site.ready(&bastion).await.map(drop)
}
