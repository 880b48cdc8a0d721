//! The work that is under way during an uninstall, and what must become of it.

use std::fs;

use anyhow::{Context as _, Result, ensure};
use roadstead_api::names::{CLUSTER_LABEL, HUB_LABEL, JOB_UID_LABEL, PLACEMENT_GATE, RESERVATION_GATE};
use roadstead_e2e::ssh::{Key, READY};
use roadstead_e2e::{Cluster, NAMESPACE, Object, Scene, eventually, labs, manifest};
use roadstead_runtime::Resource;
use serde_json::{Value, json};

use super::{FIELDS, PARENT_CLUSTER, THEIRS, definition, remove};
use crate::offload::until_elected;
use crate::reservations::{HOUR, book, in_seconds, marked, nodes_of, reservation, window};

/// Something of each component that leaves a mark.
pub struct Work {
    /// In each cluster, a node that is reserved whole and one that is reserved in part.
    reserved: Vec<(Cluster, [String; 2])>,
    remote: Object,
    wrapper: Object,
    service: Object,
    pub secret: Object,
    /// The delegate of a bare pod.
    bare: Object,
    bastion: Object,
}

impl Work {
    pub async fn start(scene: &Scene) -> Result<Self> {
        let (hub, member) = (scene.hub(), scene.member(1));
        scene.queue(100).await?;
        let mut reserved = Vec::new();
        for cluster in [hub, member] {
            scene.nodes(cluster, 2, "16").await?;
            let mut nodes = [String::new(), String::new()];
            for (node, cpu) in nodes.iter_mut().zip(["16", "2"]) {
                let now = window(&format!("{}-{cpu}", cluster.name), in_seconds(0), HOUR);
                let there = json!({"clusterSelector": {"matchLabels": {CLUSTER_LABEL: cluster.name}}});
                *node = nodes_of(&book(scene, reservation(scene, now, 1, cpu).spec(there)).await?).remove(0);
            }
            reserved.push((cluster.clone(), nodes));
        }
        let remote = scene.start(scene.job("remote").on_cluster(&member.name), 1).await?;
        let wrapper =
            scene.start(scene.wrapper_v1beta2("wrapper", [scene.pod("wrapped")]).on_cluster("hub"), 1).await?;
        scene.submit(scene.job("waiting").cpu("99").spec(json!({"managedBy": "kubernetes.io/job-controller"}))).await?;

        let named = |kind, name| manifest::object("v1", kind, name).in_namespace(&scene.namespace);
        let secret = hub.create(named("Secret", "web").with(json!({"metadata": {"finalizers": [THEIRS]}}))).await?;
        let service = named("Service", "web").spec(json!({"selector": {"app": "web"}, "ports": [{"port": 80}]}));
        let service = hub.create(service).await?;
        let config = fs::read_to_string(scene.testbed.sandbox.cluster_kubeconfig(&member.name)?)?;
        let target = manifest::object("multicluster.admiralty.io/v1alpha1", "Target", "again");
        hub.apply([
            named("ConfigMap", "bare"),
            named("Secret", "again").with(json!({"stringData": {"config": config}})),
            target.in_namespace(&scene.namespace).spec(json!({"kubeconfigSecret": {"name": "again"}})),
            manifest::object("v1", "Namespace", &scene.namespace).label("multicluster-scheduler", "enabled"),
        ])
        .await?;
        let offloaded = |manifest: Object, source: Value| {
            let annotations = json!({
                "multicluster.admiralty.io/elect": "",
                "roadstead.dev/cluster-selector": format!("{CLUSTER_LABEL}={}", member.name),
            });
            manifest
                .pod_template(json!({"metadata": {"annotations": annotations}}))
                .container(json!({"envFrom": [source]}))
        };
        let bare = offloaded(scene.pod("bare"), json!({"configMapRef": {"name": "bare"}}));
        until_elected(scene.hub(), &bare).await?;
        let bare = scene.in_phase(&scene.submit(bare).await?, "Running").await?;
        let parent = format!("multicluster.admiralty.io/parent-uid={}", bare.uid());
        let bare =
            member.list(&Resource::PODS, &scene.namespace, &parent).await?.pop().context("it has no delegate")?;
        scene.submit(offloaded(scene.deployment("web").pods(2), json!({"secretRef": {"name": "web"}}))).await?;
        until_web_runs(scene, "roadstead-member-1").await?;
        hub.until(&service, "is rerouted", |it| it["spec"]["selector"] != service["spec"]["selector"]).await?;

        let provider = json!({"type": "local", "workers": [{"name": "pool"}]});
        let shoot = json!({"seedName": "north", "provider": provider, "networking": {"nodes": "127.0.1.0/24"}});
        scene.submit(manifest::object("core.gardener.cloud/v1beta1", "Shoot", "dev").spec(shoot)).await?;
        let bastion = scene.submit(Key::generate("ed25519").await?.bastion("access", "dev")).await?;
        hub.until(&bastion, "is ready", |it| it.is(READY)).await?;
        hub.roadstead(&["console", "link"]).await?;
        hub.apply(labs::machine_type("class", "busybox", json!({"cpu": "10m"}))).await?;
        hub.apply([labs::scenario("class"), labs::event("class", 1)]).await?;
        plant_what_other_modes_hold(scene).await?;

        let work = Self { reserved, remote, wrapper, service, secret, bare, bastion };
        work.room_is_held(true).await?;
        eventually("the class has a machine", async || {
            let machines = labs::list(hub, "VirtualMachine", "").await?;
            ensure!(machines.iter().any(|it| it.items("/metadata/finalizers").len() == 2), "it has {machines:?}");
            Ok(())
        })
        .await?;
        Ok(work)
    }

    /// Pods that only a controller would let go, and last one of another hub.
    pub async fn gate_pods(&self, scene: &Scene) -> Result<[Object; 3]> {
        let gated = |name, gate: &str| scene.pod(name).pod_spec(json!({"schedulingGates": [{"name": gate}]}));
        Ok([
            scene.hub().create(gated("joins", RESERVATION_GATE)).await?,
            scene.member(1).create(gated("replaces", PLACEMENT_GATE).label(JOB_UID_LABEL, self.remote.uid())).await?,
            scene.member(1).create(gated("foreign", PLACEMENT_GATE).label(HUB_LABEL, "another")).await?,
        ])
    }

    async fn room_is_held(&self, is_held: bool) -> Result<()> {
        for (cluster, [whole, part]) in &self.reserved {
            marked(cluster, whole, is_held, 0).await?;
            marked(cluster, part, false, usize::from(is_held)).await?;
        }
        Ok(())
    }

    pub async fn is_left_to_itself(&self, scene: &Scene, [joins, replaces, foreign]: &[Object; 3]) -> Result<()> {
        let (hub, member) = (scene.hub(), scene.member(1));
        assert_eq!(member.list(&Resource::PODS, &scene.namespace, PARENT_CLUSTER).await?, []);
        until_web_runs(scene, &scene.namespace).await?;
        let service = hub.get(&self.service).await?;
        assert_eq!(service["spec"], self.service["spec"]);
        assert_eq!((&service["metadata"]["labels"], &service["metadata"]["annotations"]), (&Value::Null, &Value::Null));
        assert_eq!((member.find(&self.service).await?, member.find(&self.secret).await?), (None, None));
        self.bare_pod_runs_on(scene).await?;

        self.room_is_held(false).await?;
        scene.in_phase(joins, "Running").await?;
        member.until(replaces, "runs", |pod| pod.phase() == "Running").await?;
        assert_eq!(member.get(foreign).await?.items("/spec/schedulingGates").len(), 1);
        remove(member, &[replaces.clone(), foreign.clone()]).await?;
        scene.running(&self.remote, 1).await?;
        scene.running(&self.wrapper, 1).await?;

        let bastion = hub.get(&self.bastion).await?;
        ensure!(bastion["status"]["grant"].is_null() && bastion.has_condition(READY, "Uninstalled"), "{bastion:?}");
        let sessions = hub.resource("roadstead.dev/v1alpha1", "ConsoleSession").await?;
        assert_eq!(hub.list(&sessions, NAMESPACE, "").await?, []);
        hub.get(&manifest::object("v1", "Secret", "roadstead-seal").in_namespace(NAMESPACE)).await.map(drop)
    }

    async fn bare_pod_runs_on(&self, scene: &Scene) -> Result<()> {
        let pod = scene.member(1).get(&self.bare).await?;
        assert_eq!((pod.uid(), pod.phase(), pod.is_terminating()), (self.bare.uid(), "Running", false));
        scene.member(1).get(&manifest::object("v1", "ConfigMap", "bare").in_namespace(&scene.namespace)).await.map(drop)
    }

    pub async fn is_picked_up(&self, scene: &Scene) -> Result<()> {
        let hub = scene.hub();
        self.room_is_held(true).await?;
        hub.until(&self.bastion, "is ready again", |it| it.is(READY)).await?;
        for object in [&manifest::member_cluster("member-1"), &self.wrapper] {
            hub.until(object, "is guarded again", |it| it.items("/metadata/finalizers").len() == 1).await?;
        }
        scene.finish(&self.remote).await?;
        assert_eq!(scene.succeeded(&self.remote).await?.admission(), self.remote.admission());
        assert_eq!(hub.get(&self.wrapper).await?.admission(), self.wrapper.admission());

        let web = hub.list(&Resource::PODS, &scene.namespace, "app=web").await?;
        let probe = scene.pod("probe").annotate("multicluster.admiralty.io/elect", "");
        until_elected(scene.hub(), &probe).await?;
        remove(hub, &web).await?;
        until_web_runs(scene, "roadstead-member-1").await?;
        self.bare_pod_runs_on(scene).await?;

        // This controller is now an earlier release than the definition.
        let later = hub.get(&definition("clusterqueues.kueue.x-k8s.io")).await?;
        let added = |version: &Value| version.pointer(FIELDS).is_some_and(|fields| fields["added"].is_object());
        assert_eq!(Vec::from_iter(later.items("/spec/versions").iter().map(added)), [true, true]);
        Ok(())
    }
}

/// What an OpenTofu executor and an extension in a Seed would hold, beside a provider's Bastion.
async fn plant_what_other_modes_hold(scene: &Scene) -> Result<()> {
    const EXTENSIONS: &str = "extensions.gardener.cloud/v1alpha1";
    let held = |object: Object, finalizer: &str| object.with(json!({"metadata": {"finalizers": [finalizer]}}));
    let state = manifest::object("terraformcontroller.cattle.io/v1", "State", "host").in_namespace(labs::NAMESPACE);
    scene.hub().apply([manifest::definition(EXTENSIONS, "Bastion"), held(state, "roadstead.dev/tofu-destroy")]).await?;
    for (name, status) in [("ours", json!({"hostKey": "key", "grant": {}})), ("providers", json!({"instance": "vm"}))] {
        let copy = held(manifest::object(EXTENSIONS, "Bastion", name), "extensions.gardener.cloud/bastion");
        scene.hub().patch_status(&scene.submit(copy).await?, json!({"providerStatus": status})).await?;
    }
    Ok(())
}

/// Waits until the Deployment has its two pods and no other, on nodes whose names begin so.
async fn until_web_runs(scene: &Scene, nodes: &str) -> Result<()> {
    eventually(&format!("`web` runs on `{nodes}`"), async || {
        let pods = scene.hub().list(&Resource::PODS, &scene.namespace, "app=web").await?;
        let seen = Vec::from_iter(pods.iter().map(|pod| (pod.node(), pod.phase())));
        ensure!(seen.len() == 2 && seen.iter().all(|it| it.0.starts_with(nodes) && it.1 == "Running"), "{seen:?}");
        Ok(())
    })
    .await
}
