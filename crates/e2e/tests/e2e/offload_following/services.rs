//! Traffic through a Service whose pods run in other clusters, with no mesh.

use anyhow::{Result, ensure};
use roadstead_e2e::{Cluster, Object, Scene, eventually, manifest};
use serde_json::json;

use super::stage::{enable, key, named, offloaded, prints, start, target_first_member, until_unmarked};

/// A pod that the Service selects, and whose page is `page`.
fn serving(pod: Object, page: &str) -> Object {
    let ports = json!({"ports": [{"name": "http", "containerPort": 8080}]});
    pod.label("app", "web")
        .runs(&format!("echo {page} > /tmp/index.html; exec httpd -f -p 8080 -h /tmp"))
        .container(ports)
}

/// Waits until the proxy or pod `client` gets `page` by the Service's name.
async fn fetches(scene: &Scene, client: &str, page: &str) -> Result<()> {
    let script =
        format!("kubectl exec {client} -- sh -c 'for i in 1 2 3 4 5 6; do timeout 2 wget -qO- http://web; done'");
    eventually(&format!("`{client}` fetches `{page}`"), async || prints(scene, &script, page).await).await
}

async fn until_mirrors(scene: &Scene, cluster: &Cluster, count: usize) -> Result<()> {
    let slices = cluster.resource("discovery.k8s.io/v1", "EndpointSlice").await?;
    eventually(&format!("{} has {count} mirrors", cluster.name), async || {
        let found = cluster.list(&slices, &scene.namespace, "roadstead.dev/hub").await?;
        ensure!(found.len() == count, "it has {found:?}");
        Ok(())
    })
    .await
}

pub async fn a_service_reaches_its_pods_from_every_cluster(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    target_first_member(scene).await?;
    let spec = json!({"type": "NodePort", "selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": "http"}]});
    let service = scene.submit(named(scene, "v1", "Service", "web").spec(spec)).await?;
    let (far, ..) = tokio::try_join!(
        start(scene, serving(offloaded("far", scene.member(1)), "from-afar")),
        start(scene, manifest::pod("in-hub").cpu("10m")),
        start(scene, offloaded("in-member", scene.member(2))),
    )?;
    let rerouted = json!({key("app"): "web"});
    hub.until(&service, "is rerouted", |service| service["spec"]["selector"] == rerouted).await?;
    fetches(scene, "in-hub", "from-afar").await?;
    fetches(scene, "in-member", "from-afar").await?;

    // The author applies the manifest again, with another port.
    let ports = json!([{"name": "a", "port": 80, "targetPort": "http"}, {"name": "b", "port": 81}]);
    let copy = scene.member(1).get(&service).await?;
    hub.patch(&service, json!({"spec": {"selector": {"app": "web"}, "ports": ports}})).await?;
    hub.until(&service, "is rerouted again", |service| service["spec"]["selector"] == rerouted).await?;
    let updated =
        scene.member(1).until(&service, "has both ports", |copy| copy.items("/spec/ports").len() == 2).await?;
    assert_eq!(updated["spec"]["clusterIP"], copy["spec"]["clusterIP"]);

    // An ordinary pod joins the Service, which must not drop it.
    let near = start(scene, serving(manifest::pod("near").cpu("10m"), "from-nearby")).await?;
    hub.until(&service, "has its own selector", |it| it["spec"]["selector"] == json!({"app": "web"})).await?;
    for (client, page) in [("in-hub", "from-nearby"), ("in-hub", "from-afar"), ("in-member", "from-nearby")] {
        fetches(scene, client, page).await?;
    }
    hub.delete(&near).await?;
    hub.until(&service, "is rerouted once more", |service| service["spec"]["selector"] == rerouted).await?;

    hub.delete(&far).await?;
    assert_eq!(until_unmarked(scene, &service).await?["spec"]["selector"], json!({"app": "web"}));
    for member in &scene.testbed.members {
        ensure!(member.find(&service).await?.is_none(), "{} still has the copy", member.name);
    }
    for cluster in scene.testbed.clusters() {
        until_mirrors(scene, cluster, 0).await?;
    }
    Ok(())
}

pub async fn a_lost_member_gives_no_endpoints_and_is_swept_on_its_return(scene: &Scene) -> Result<()> {
    let (hub, member, sandbox) = (scene.hub(), scene.member(2), &scene.testbed.sandbox);
    enable(scene).await?;
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    let service = scene.submit(named(scene, "v1", "Service", "web").spec(spec)).await?;
    let secret = scene.submit(named(scene, "v1", "Secret", "pull")).await?;
    let pod = offloaded("far", member).label("app", "web").pod_spec(json!({"imagePullSecrets": [{"name": "pull"}]}));
    start(scene, pod).await?;
    until_mirrors(scene, hub, 1).await?;

    sandbox.cut(&member.name).await?;
    hub.delete(&secret).await?;
    until_mirrors(scene, hub, 0).await?;
    ensure!(hub.get(&secret).await?.is_terminating() && member.find(&secret).await?.is_some());

    sandbox.heal(&member.name).await?;
    until_mirrors(scene, hub, 1).await?;
    hub.until_gone(&secret).await?;
    ensure!(member.find(&secret).await?.is_none() && member.find(&service).await?.is_some());
    Ok(())
}
