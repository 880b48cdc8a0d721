//! The other ways to run: with no webhooks, beside Gardener, and as its extension. Each scenario has its own process.
//!
//! Our definitions stand in for Gardener's API server, and the scenarios do what it and the gardenlet would.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use roadstead_e2e::ssh::READY;
use roadstead_e2e::{Controller, NAMESPACE, Object, Scenario, Scene, eventually, manifest, peer_data, scenarios};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{
    FLAGS, OPERATION, OURS, SHOOT, Site, from, has, heartbeat, is_current, let_reach, logged, shoot, until_admission_is,
};

const EXTENSIONS: &str = "extensions.gardener.cloud/v1alpha1";
const HOUR: Duration = Duration::from_secs(3600);

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        without_webhooks_the_controller_does_the_checking,
        beside_gardener_bastions_are_only_deleted,
        as_an_extension_it_answers_the_gardenlet,
        a_garden_is_recognised,
    ]
}

async fn run(scene: &Scene, flags: &[&str]) -> Result<Controller> {
    let controller =
        scene.testbed.run(&[&FLAGS[..], &["--webhooks", "off", "--leader-elect=false"], flags].concat()).await?;
    until_admission_is(scene.hub(), false).await?;
    Ok(controller)
}

fn beaten_at(time: Timestamp) -> Value {
    json!({"lastHeartbeatTimestamp": time, "expirationTimestamp": time + HOUR})
}

async fn without_webhooks_the_controller_does_the_checking(scene: &Scene) -> Result<()> {
    let (controller, site, hub) =
        (run(scene, &["--lease-duration", "100ms"]).await?, Site::new(scene).await?, scene.hub());
    let manifest = |name, cluster| site.key.bastion(name, cluster).in_namespace(&scene.namespace);
    has(&hub.refusal(manifest("bad", SHOOT).spec(from("192.0.2.7"))).await?, "spec.ingress[0].ipBlock.cidr")?;
    has(&hub.refusal(manifest("bad", SHOOT).spec(json!({"sshPublicKey": "hello"}))).await?, "spec.sshPublicKey")?;
    let damaged = hub.create(manifest("damaged", SHOOT).spec(json!({"sshPublicKey": "ssh-rsa AAAAB3"}))).await?;
    hub.until(&damaged, "says what is wrong", |it| !it.is(READY) && it.says("spec.sshPublicKey")).await?;
    hub.until_gone(&hub.create(manifest("lost", "nowhere")).await?).await?;

    let bastion = site.open(manifest("mine", SHOOT).annotate("gardener.cloud/created-by", "grace")).await?;
    ensure!(
        bastion.text("/spec/seedName") == "north"
            && bastion.text("/metadata/ownerReferences/0/uid") == site.shoot.uid()
    );
    site.key.client(&scene.testbed, &bastion)?.tunnel(site.node.address).await?;
    logged(&scene.testbed, &["ssh login ", bastion.uid(), r#"creator="grace" creator_verified=false"#]).await?;

    let to_hub = hub.create(manifest("to-hub", "hub")).await?;
    hub.until(&to_hub, "is not trusted", |it| !it.is(READY) && it.says("no webhook checked")).await?;
    let_reach(scene, &format!("system:serviceaccount:{}:default", scene.namespace), "hub").await?;
    eventually("a right of the whole namespace counts", async || {
        let asked = hub.patch(&to_hub, json!({"metadata": {"annotations": {OPERATION: "reconcile"}}})).await?;
        ensure!(asked.is(READY), "it has {}", asked.summary());
        Ok(())
    })
    .await?;
    let orphan = manifest::object(OURS, "BastionConnection", "orphan").spec(json!({"jumpHost": "one that was killed"}));
    hub.until_gone(&scene.submit(orphan).await?).await?;

    let old_address = controller.ssh_address()?;
    controller.stop().await?;
    // The next jump host must not get the same port by chance. If this fails, something else has it.
    let _taken = TcpListener::bind(old_address).await;
    // A heartbeat that nobody saw in time revives nothing.
    hub.patch_status(&bastion, beaten_at(Timestamp::now() - 2 * HOUR)).await?;
    hub.patch(&bastion, heartbeat()).await?;
    let controller = run(scene, &[]).await?;
    hub.until_gone(&bastion).await?;
    let kept = hub
        .until(&to_hub, "has the new address", |it| it.0["status"]["ingress"] != bastion.0["status"]["ingress"])
        .await?;
    ensure!(kept.text("/status/hostKey") == bastion.text("/status/hostKey"), "the host key changed");
    controller.stop().await
}

async fn beside_gardener_bastions_are_only_deleted(scene: &Scene) -> Result<()> {
    let (site, hub) = (Site::new(scene).await?, scene.hub());
    let compat = async |bastion: &str| {
        let config = format!(
            "apiVersion: controllermanager.config.gardener.cloud/v1alpha1\nkind: ControllerManagerConfiguration\n\
             leaderElection: {{resourceNamespace: {NAMESPACE}}}\ncontrollers:\n  bastion: {bastion}\n"
        );
        let file = scene.testbed.write("gardener.yaml", &config)?;
        Controller::spawn(&scene.testbed, &["compat", "gardener-bastion", &format!("--config={file}")])?.ready().await
    };
    let controller = compat("{concurrentSyncs: 3}").await?;
    until_admission_is(hub, false).await?;
    let admitted =
        async |name, shoot| scene.submit(site.key.bastion(name, shoot).spec(json!({"seedName": "north"}))).await;
    let (stays, moves) = (admitted("stays", SHOOT).await?, scene.submit(shoot("moves")).await?);
    let (expires, moved, lost) =
        (admitted("expires", SHOOT).await?, admitted("moved", "moves").await?, admitted("lost", "hub").await?);
    hub.patch_status(&expires, beaten_at(Timestamp::now() - HOUR + Duration::from_secs(2))).await?;
    hub.patch(&moves, json!({"spec": {"seedName": null}})).await?;
    for bastion in [&lost, &moved, &expires] {
        hub.until_gone(bastion).await?;
    }
    ensure!(hub.get(&stays).await?.0 == stays.0, "a Bastion was written to");
    ensure!(controller.metric("garden_cm_worker_amount", &[("controller", "bastion")]).await? == 3.0);
    ensure!(controller.ssh_address().is_err(), "it opened a jump host");
    controller.stop().await?;

    let controller = compat("{maxLifetime: 1s}").await?;
    hub.until_gone(&stays).await?;
    controller.stop().await
}

async fn as_an_extension_it_answers_the_gardenlet(scene: &Scene) -> Result<()> {
    let (site, hub) = (Site::new(scene).await?, scene.hub());
    let definitions = match peer_data::folder("bastion") {
        Some(folder) => {
            ["bastions", "clusters"].map(|kind| folder.join(format!("10-crd-extensions.gardener.cloud_{kind}.yaml")))
        }
        None => return Ok(()),
    };
    for file in definitions {
        hub.apply(peer_data::read(&file)?).await?;
    }
    // The hub is both garden and Seed. The scene's namespace is the project's.
    let plane = scene.name("plane");
    hub.create_namespace(&plane).await?;
    hub.create(super::policy(site.policy.0["spec"].clone()).in_namespace(&plane)).await?;
    let garden = scene.testbed.account.kubeconfig.to_string_lossy();
    let flags = [
        "--bastion-mode",
        "extension",
        "--bastion-extension-types",
        "local",
        "--garden-kubeconfig",
        &garden,
        "--seed-name",
        "north",
    ];
    let controller = run(scene, &flags).await?;
    let cluster = json!({"cloudProfile": {}, "shoot": site.shoot.0});
    hub.create(manifest::object(EXTENSIONS, "Cluster", &plane).spec(cluster)).await?;
    let copy = async |name: &str, provider: &str| {
        let spec = json!({"type": provider, "userData": "ZXhpdCAx"});
        hub.create(
            manifest::object(EXTENSIONS, "Bastion", name)
                .in_namespace(&plane)
                .spec(spec)
                .spec(from("127.0.0.1/32"))
                .annotate(OPERATION, "reconcile"),
        )
        .await
    };
    let in_state = |state| move |it: &Object| it.text("/status/lastOperation/state") == state && is_current(it);

    let (foreign, mine) = (copy("foreign", "aws").await?, copy("mine", "local").await?);
    hub.until(&mine, "misses its original", |it| it.text("/status/lastError/description").contains("no Bastion"))
        .await?;
    let original = scene.submit(site.key.bastion("mine", SHOOT).spec(json!({"seedName": "north"}))).await?;
    let answered = hub.until(&mine, "has succeeded", in_state("Succeeded")).await?;
    ensure!(answered.items("/metadata/finalizers") == [json!("extensions.gardener.cloud/bastion")], "{}", answered.0);
    ensure!(answered.0["metadata"]["annotations"][OPERATION].is_null() && answered.0["status"]["lastError"].is_null());

    let published = hub.get(&original).await?;
    let annotation = |name: &str| published.text(&format!("/metadata/annotations/roadstead.dev~1{name}"));
    let address = format!("{}:{}", answered.text("/status/ingress/ip"), annotation("ssh-port")).parse()?;
    let client = site.key.client_of(&scene.testbed, "gardener", address, annotation("ssh-host-key"))?;
    let tunnel = client.tunnel(site.node.address).await?;
    hub.patch_status(&original, beaten_at(Timestamp::now() - 2 * HOUR)).await?;
    tunnel.ended().await?;
    hub.until(&mine, "has failed", in_state("Error")).await?;

    hub.patch_status(&original, beaten_at(Timestamp::now())).await?;
    hub.until(&mine, "has succeeded again", in_state("Succeeded")).await?;
    let tunnel = client.tunnel(site.node.address).await?;
    hub.delete(&mine).await?;
    has(&tunnel.ended().await?, "the Bastion was deleted")?;
    hub.until_gone(&mine).await?;
    ensure!(hub.get(&foreign).await?.0 == foreign.0, "another provider's Bastion was written to");
    controller.stop().await
}

/// This takes Bastions away from the hub, and so comes last.
async fn a_garden_is_recognised(scene: &Scene) -> Result<()> {
    let api = manifest::object("apiregistration.k8s.io/v1", "APIService", "v1alpha1.operations.gardener.cloud");
    let service = json!({"namespace": scene.namespace, "name": "gardener-apiserver"});
    let unmanaged = json!({"labels": {"kube-aggregator.kubernetes.io/automanaged": null}});
    scene.hub().patch(&api, json!({"metadata": unmanaged, "spec": {"service": service}})).await?;

    let mut refused = scene.testbed.spawn(&["--components", "bastion", "--bastion-mode", "standalone"])?;
    ensure!(refused.ended().await?.code() == Some(1));
    has(&refused.log(), "cannot stand alone")?;
    let controller = scene.testbed.spawn(&["--components", "bastion"])?;
    eventually("it has chosen", async || has(&controller.log(), "mode=Garden")).await
}
