//! `roadstead crds --apply` and `roadstead uninstall`, each under the rights that the chart gives its hook.

use std::collections::BTreeSet;
use std::{fs, path::Path};

use anyhow::{Context as _, Result, ensure};
use roadstead_api::names::{CLUSTER_LABEL, HUB_LABEL, JOB_UID_LABEL, PLACEMENT_GATE, RESERVATION_GATE};
use roadstead_e2e::ssh::{Key, READY};
use roadstead_e2e::{Cluster, NAMESPACE, Object, Output, Scene, Testbed, eventually, labs, manifest, scenarios};
use roadstead_runtime::{Resource, Rights};
use serde_json::{Value, json};

use crate::reservations::{HOUR, book, in_seconds, marked, nodes_of, reservation, window};

const EVERY_FEATURE: &[&str] = &["queue", "offload", "schedules", "bastion", "labs", "console"];
/// The class has no queue to book its room in.
const FLAGS: &[&str] = &["--labs-booking=off"];
const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const KUEUE: &str = "kueue.x-k8s.io";
const VERSION: &str = "roadstead.dev/version";
const PARENT_CLUSTER: &str = "multicluster.admiralty.io/parent-cluster-name";
const FIELDS: &str = "/schema/openAPIV3Schema/properties/spec/properties";
/// Somebody else's finalizer.
const THEIRS: &str = "example.com/keep";

#[tokio::test(flavor = "multi_thread")]
async fn in_a_fleet() -> Result<()> {
    let stories = scenarios![other_projects_keep_their_definitions, everything_is_undone_and_picked_up_again];
    Testbed::start(1).await?.play_in_turn(stories).await
}

async fn other_projects_keep_their_definitions(scene: &Scene) -> Result<()> {
    let (hub, hook) = (scene.hub(), hook(scene, "roadstead-crds", EVERY_FEATURE).await?);
    let absent = ["shoots.core.gardener.cloud", "bastions.operations.gardener.cloud", "cohorts.kueue.x-k8s.io"];
    let replaced = ["quotasubtrees.quota.codeflare.dev", "quotasubtrees.ibm.com"];
    let removed =
        Vec::from_iter(absent.iter().chain(&replaced).chain(&["sweeps.roadstead.dev"]).map(|it| definition(it)));
    remove(hub, &removed).await?;

    let nowhere = json!({"namespace": "default", "name": "absent"});
    let webhook = json!({"clientConfig": {"service": nowhere}, "conversionReviewVersions": ["v1"]});
    let compatible = manifest::definition("quota.codeflare.dev/v1alpha1", "QuotaSubtree")
        .spec(json!({"conversion": {"strategy": "Webhook", "webhook": webhook}}));
    let incompatible = manifest::definition("ibm.com/v1alpha1", "QuotaSubtree");
    let garden = [("core", "v1beta1"), ("operations", "v1alpha1")].map(|(group, version)| {
        let group = format!("{group}.gardener.cloud");
        manifest::object("apiregistration.k8s.io/v1", "APIService", &format!("{version}.{group}")).spec(json!({
            "group": group, "version": version, "service": nowhere, "groupPriorityMinimum": 1, "versionPriority": 1,
        }))
    });
    let rule = json!({"apiGroups": [KUEUE], "apiVersions": ["*"], "resources": ["workloads"], "operations": ["*"]});
    let kueue = manifest::object(ADMISSION, "MutatingWebhookConfiguration", "kueue").with(json!({"webhooks": [{
        "name": "workloads.example.com", "clientConfig": {"service": nowhere},
        "sideEffects": "None", "admissionReviewVersions": ["v1"], "rules": [rule],
    }]}));
    let rivals = [garden[0].clone(), garden[1].clone(), kueue];
    hub.apply(rivals.iter().chain([&compatible, &incompatible]).cloned()).await?;
    let subtree = manifest::object("quota.codeflare.dev/v1alpha1", "QuotaSubtree", "tree").spec(json!({"parent": "p"}));
    let subtree = scene.submit(subtree).await?;

    let said = hook.roadstead(&["crds", "--apply"]).await?;
    says(&said, &["Created sweeps.roadstead.dev\n", "Definitions: 1 created, ", " unchanged, 9 left alone\n"])?;
    says(&said, &["Left cohorts.kueue.x-k8s.io alone: Kueue", "Left shoots.core.gardener.cloud alone: Gardener"])?;
    ensure!(hub.get(&definition("sweeps.roadstead.dev")).await?.is("Established"));
    for name in absent {
        assert_eq!(hub.find(&definition(name)).await?, None);
    }

    remove(hub, &rivals).await?;
    let said = hook.roadstead(&["crds", "--apply", "--components=queue", "--take-over=mcad.ibm.com"]).await?;
    says(&said, &["another project installed it; `--take-over quota.codeflare.dev` replaces it"])?;
    remove(hub, &[definition(absent[2])]).await?;
    let take_over = ["crds", "--apply", "--take-over=IBM.com,quota.codeflare.dev"];
    let refusal = hook.roadstead_error(&take_over).await?;
    says(&refusal, &["cannot replace `quotasubtrees.ibm.com`: objects may be stored as v1alpha1"])?;
    assert_eq!(hub.get(&compatible).await?.count("/metadata/generation"), 1);
    assert_eq!(hub.find(&definition(absent[0])).await?, None);

    remove(hub, &[incompatible]).await?;
    says(&hook.roadstead(&take_over).await?, &["Definitions: 4 created, 1 taken over, "])?;
    assert_eq!(hub.get(&compatible).await?["spec"]["conversion"], json!({"strategy": "None"}));
    assert_eq!(hub.get(&subtree).await?["spec"]["parent"], "p");
    let again = hook.roadstead(&["crds", "--apply"]).await?;
    ensure!(again.starts_with("Definitions: ") && !again.contains(','), "a second run said {again}");
    hub.delete(&subtree).await
}

async fn everything_is_undone_and_picked_up_again(scene: &Scene) -> Result<()> {
    let (testbed, hub, member) = (&scene.testbed, scene.hub(), scene.member(1));
    let hook = hook(scene, "roadstead-uninstall", EVERY_FEATURE).await?;
    let controller = testbed.run(FLAGS).await?;
    testbed.join_all().await?;
    let work = Work::start(scene).await?;
    upgrade_definitions(scene).await?;

    let before = finalizers(hub).await?;
    let kinds = BTreeSet::from_iter(before.iter().filter_map(|found| found.split(' ').next()));
    let expected = "AppWrapper Bastion ConfigMap MemberCluster Pod Secret Service State Target VirtualMachine";
    assert_eq!(kinds, expected.split(' ').collect());
    says(&hook.roadstead_error(&["uninstall", "--timeout=1s"]).await?, &["Roadstead still runs"])?;
    says(&hook.roadstead(&["uninstall", "--dry-run"]).await?, &["MemberCluster `member-1` (dry run)"])?;
    assert_eq!(finalizers(hub).await?, before);

    // As after `helm uninstall`, the Lease is not released.
    controller.kill().await?;
    let gated = work.gate_pods(scene).await?;
    let Output { stdout, stderr, .. } = succeed(&hook, &[]).await?;
    says(
        &stderr,
        &["Waiting for", "/waiting`: still suspended", "/remote`: managed by Roadstead", "State `hobbyfarm/"],
    )?;
    ensure!(!stderr.contains("cannot"), "{stderr}");
    ensure!(stdout.rfind("Deleted the delegate") < stdout.find("Deleted the proxy"), "{stdout}");
    work.is_left_to_itself(scene, &gated).await?;
    is_clean(scene).await?;
    assert_eq!(succeed(&hook, &[]).await?.stdout, "Nothing to remove\n");

    let controller = testbed.run(FLAGS).await?;
    work.is_picked_up(scene).await?;
    controller.stop().await?;
    offloading_goes_alone_though_its_target_is_lost(scene).await?;
    one_stubborn_object_stops_nothing_else(scene, &hook).await?;
    assert_eq!(member.list(&Resource::PODS, &scene.namespace, PARENT_CLUSTER).await?, []);
    assert_eq!(member.find(&work.secret).await?, None);
    is_clean(scene).await
}

/// Something of each component that leaves a mark.
struct Work {
    /// In each cluster, a node that is reserved whole and one that is reserved in part.
    reserved: Vec<(Cluster, [String; 2])>,
    remote: Object,
    wrapper: Object,
    service: Object,
    secret: Object,
    /// The delegate of a bare pod.
    bare: Object,
    bastion: Object,
}

impl Work {
    async fn start(scene: &Scene) -> Result<Self> {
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
        until_elected(scene, &bare).await?;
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
    async fn gate_pods(&self, scene: &Scene) -> Result<[Object; 3]> {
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

    async fn is_left_to_itself(&self, scene: &Scene, [joins, replaces, foreign]: &[Object; 3]) -> Result<()> {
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

    async fn is_picked_up(&self, scene: &Scene) -> Result<()> {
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
        until_elected(scene, &probe).await?;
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

/// Beside a running controller, one definition is an earlier release's and one a later's.
async fn upgrade_definitions(scene: &Scene) -> Result<()> {
    let (hub, hook) = (scene.hub(), hook(scene, "roadstead-crds", &["queue"]).await?);
    let mut originals = Vec::new();
    for (name, release) in [("localqueues.kueue.x-k8s.io", "0.0.1"), ("clusterqueues.kueue.x-k8s.io", "99.0.0")] {
        let original = hub.get(&definition(name)).await?;
        assert_eq!(original.text("/spec/conversion/strategy"), "Webhook");
        let changed =
            original.clone().with_at(&format!("/spec/versions/0{FIELDS}"), json!({"added": {"type": "string"}}));
        hub.patch(&original, json!({"metadata": {"annotations": {VERSION: release}}, "spec": changed["spec"]})).await?;
        originals.push(original);
    }
    let said = hook.roadstead(&["crds", "--apply", "--components=queue"]).await?;
    says(
        &said,
        &["Updated localqueues.kueue.x-k8s.io", "Left clusterqueues.kueue.x-k8s.io alone: it is from Roadstead 99"],
    )?;
    let upgraded = hub.get(&originals[0]).await?;
    assert_eq!(upgraded["spec"], originals[0]["spec"]);
    let writes = upgraded.count("/metadata/generation") - originals[0].count("/metadata/generation");
    assert_eq!(writes, 2, "v1beta1 was taken away and put back");
    Ok(())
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

/// A pod that runs the queue alone holds the Lease.
async fn offloading_goes_alone_though_its_target_is_lost(scene: &Scene) -> Result<()> {
    let (hub, hook) = (scene.hub(), hook(scene, "roadstead-uninstall", &["offload"]).await?);
    let pod = manifest::pod("leader").container(json!({"env": [{"name": "ROADSTEAD_COMPONENTS", "value": "queue"}]}));
    hub.create(pod.in_namespace(NAMESPACE)).await?;
    let lease = manifest::object("coordination.k8s.io/v1", "Lease", "roadstead").in_namespace(NAMESPACE);
    hub.patch(&lease, json!({"spec": {"holderIdentity": "leader"}})).await?;

    scene.testbed.sandbox.cut("member-1").await?;
    let Output { stderr, .. } = succeed(&hook, &["--components=offload"]).await?;
    scene.testbed.sandbox.heal("member-1").await?;
    says(&stderr, &["cannot clean member `member-1`", "may run twice"])?;
    let left = finalizers(hub).await?;
    ensure!(!left.iter().any(|it| it.contains("admiralty") || it.starts_with("Target")), "{left:?}");
    ensure!(left.iter().any(|it| it.starts_with("MemberCluster")), "{left:?}");
    hub.get(&manifest::object(ADMISSION, "MutatingWebhookConfiguration", "roadstead")).await?;
    hub.patch(&lease, json!({"spec": {"holderIdentity": null}})).await.map(drop)
}

async fn one_stubborn_object_stops_nothing_else(scene: &Scene, hook: &Cluster) -> Result<()> {
    let rule =
        json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["memberclusters"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let binding = json!({"policyName": "frozen", "validationActions": ["Deny"]});
    let frozen = [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
        .map(|(kind, spec)| manifest::object(ADMISSION, kind, "frozen").spec(spec));
    let until_frozen = async |is_frozen: bool| {
        eventually("the policy has settled", async || {
            let touch = json!({"metadata": {"annotations": {"example.com/touched": fastrand::u64(..).to_string()}}});
            ensure!(scene.hub().patch(&manifest::member_cluster("member-1"), touch).await.is_err() == is_frozen);
            Ok(())
        })
        .await
    };
    scene.hub().apply(frozen.clone()).await?;
    until_frozen(true).await?;
    says(&hook.roadstead_error(&["uninstall"]).await?, &["cannot clean MemberCluster `member-1`", "failures: 1,"])?;
    remove(scene.hub(), &frozen).await?;
    until_frozen(false).await?;
    says(&succeed(hook, &[]).await?.stdout, &["Removed the finalizer from MemberCluster `member-1`\n1 change made"])
}

/// Nothing calls Roadstead or waits for it, and what is somebody else's is still there.
async fn is_clean(scene: &Scene) -> Result<()> {
    let hub = scene.hub();
    let theirs = ["Bastion providers extensions.gardener.cloud/bastion".to_owned(), format!("Secret web {THEIRS}")];
    assert_eq!(finalizers(hub).await?, BTreeSet::from(theirs));
    assert_eq!(finalizers(scene.member(1)).await?, BTreeSet::new());
    for (api_version, kind) in [
        (ADMISSION, "MutatingWebhookConfiguration"),
        (ADMISSION, "ValidatingWebhookConfiguration"),
        ("apiregistration.k8s.io/v1", "APIService"),
        ("coordination.k8s.io/v1", "Lease"),
        ("v1", "Service"),
        ("v1", "Node"),
    ] {
        let mut found = hub.list(&hub.resource(api_version, kind).await?, "", "").await?;
        // A virtual node's Lease is the garbage collector's to delete, and a CRD's APIService is Kubernetes' own.
        found.retain(|it| it.namespace() != "kube-node-lease" && it.name() != "v1alpha1.roadstead.dev");
        let ours = |name: &&str| name.contains("roadstead") || name.starts_with("admiralty");
        assert_eq!(Vec::from_iter(found.iter().map(Object::name).filter(ours)), [""; 0], "{kind}");
    }
    let queues = hub.get(&definition("localqueues.kueue.x-k8s.io")).await?;
    assert_eq!((queues.items("/spec/versions").len(), queues.text("/spec/conversion/strategy")), (1, "None"));
    Ok(())
}

/// Every finalizer that is not Kubernetes' own, on any kind that a cluster serves, as `KIND NAME FINALIZER`.
async fn finalizers(cluster: &Cluster) -> Result<BTreeSet<String>> {
    let get = async |path: &str| cluster.connection.get_json::<Object>(path).await;
    let mut roots = vec!["/api/v1".to_owned()];
    for group in get("/apis").await?.items("/groups") {
        roots.extend(group["preferredVersion"]["groupVersion"].as_str().map(|version| format!("/apis/{version}")));
        // A group's older version may have kinds that its newer one lacks. Kueue's needs a webhook, and has none such.
        let versions = group["versions"].as_array().into_iter().flatten().filter(|_| group["name"] != KUEUE);
        roots.extend(versions.filter_map(|it| it["groupVersion"].as_str()).map(|version| format!("/apis/{version}")));
    }
    let mut found = BTreeSet::new();
    // The live API stores nothing, and may be on its way out of discovery.
    for root in BTreeSet::from_iter(roots).into_iter().filter(|root| !root.contains("live.roadstead.dev")) {
        for resource in get(&root).await?.items("/resources").iter().cloned().map(Object) {
            if !["list", "patch"].iter().all(|verb| resource.items("/verbs").contains(&json!(verb))) {
                continue;
            }
            for object in get(&format!("{root}/{}", resource.text("/name"))).await?.items("/items") {
                let object = Object(object.clone());
                let names = object.items("/metadata/finalizers").iter().filter_map(Value::as_str);
                let foreign = names.filter(|name| !name.contains("k8s.io/") && !name.contains("kubernetes.io/"));
                found.extend(foreign.map(|name| format!("{} {} {name}", resource.kind(), object.name())));
            }
        }
    }
    Ok(found)
}

/// The hub as an account that has what the chart gives `role` when these features are on.
async fn hook(scene: &Scene, role: &str, features: &[&str]) -> Result<Cluster> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/chart/files/generated.yaml");
    let chart = Object::from_yaml(&fs::read_to_string(path)?)?.remove(0);
    let mut rights = Rights::new();
    for feature in ["always"].iter().chain(features) {
        for (place, rules) in chart["rules"][role][feature].as_object().into_iter().flatten() {
            let granted = Rights { cluster: serde_json::from_value(rules.clone())?, ..Rights::new() };
            rights = rights.and(match place.as_str() {
                "CLUSTER" => granted,
                "RELEASE" => granted.within(NAMESPACE),
                "LABS" => granted.within(labs::NAMESPACE),
                namespace => granted.within(namespace),
            });
        }
    }
    let name = format!("{role}-{}", features.len());
    scene.hub().apply([manifest::object("v1", "ServiceAccount", &name).in_namespace(NAMESPACE)]).await?;
    let subject = serde_json::from_value(json!({"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name}))?;
    rights.grant(&scene.hub().connection, &name, &subject).await?;

    let account = scene.testbed.as_account(NAMESPACE, &name).await?;
    let places = rights.namespaced.iter().map(|(namespace, rules)| (namespace.as_str(), rules));
    for (namespace, rules) in places.chain([("", &rights.cluster)]) {
        let rule = json!(rules.first().with_context(|| format!("the chart has no rules for `{role}`"))?);
        let [verb, group, resource, name] = ["verbs", "apiGroups", "resources", "resourceNames"].map(|it| &rule[it][0]);
        let asked = json!({"namespace": namespace, "verb": verb, "group": group, "resource": resource, "name": name});
        eventually("the role is in force", async || {
            let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
            let review: Value =
                account.connection.post_json(path, json!({"spec": {"resourceAttributes": asked}})).await?;
            ensure!(review["status"]["allowed"] == true, "{review}");
            Ok(())
        })
        .await?;
    }
    Ok(account)
}

async fn succeed(hook: &Cluster, flags: &[&str]) -> Result<Output> {
    let output = hook.try_roadstead(&[&["uninstall"], flags].concat()).await?;
    ensure!(output.code == Some(0), "{output:?}");
    Ok(output)
}

fn says(text: &str, phrases: &[&str]) -> Result<()> {
    let missing = phrases.iter().find(|phrase| !text.contains(**phrase));
    ensure!(missing.is_none(), "there is no {missing:?} in:\n{text}");
    Ok(())
}

fn definition(name: &str) -> Object {
    manifest::object("apiextensions.k8s.io/v1", "CustomResourceDefinition", name)
}

async fn remove(cluster: &Cluster, objects: &[Object]) -> Result<()> {
    for object in objects {
        cluster.delete(object).await?;
    }
    for object in objects {
        cluster.until_gone(object).await?;
    }
    Ok(())
}

/// The API server chooses webhooks by its own caches.
async fn until_elected(scene: &Scene, pod: &Object) -> Result<()> {
    let path = format!("/api/v1/namespaces/{}/pods?dryRun=All", scene.namespace);
    eventually("the webhook is called", async || {
        let pod: Object = scene.hub().connection.post_json(&path, pod).await?;
        ensure!(pod.text("/spec/schedulerName") == "admiralty-proxy", "it is not");
        Ok(())
    })
    .await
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
