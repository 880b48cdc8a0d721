//! `roadstead crds --apply` and `roadstead uninstall`, each under the rights that the chart gives its hook.

mod definitions;
mod traces;
mod work;

use std::collections::BTreeSet;
use std::{fs, path::Path};

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{Cluster, NAMESPACE, Object, Output, Scene, Testbed, eventually, labs, manifest, scenarios};
use roadstead_runtime::{Resource, Rights};
use serde_json::{Value, json};

use self::definitions::{other_projects_keep_their_definitions, upgrade_definitions};
use self::traces::{finalizers, is_clean};
use self::work::Work;

const EVERY_FEATURE: &[&str] = &["queue", "offload", "schedules", "bastion", "labs", "console"];
/// The class has no queue to book its room in.
const FLAGS: &[&str] = &["--labs-booking=off"];
const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const KUEUE: &str = "kueue.x-k8s.io";
const PARENT_CLUSTER: &str = "multicluster.admiralty.io/parent-cluster-name";
const FIELDS: &str = "/schema/openAPIV3Schema/properties/spec/properties";
/// Somebody else's finalizer.
const THEIRS: &str = "example.com/keep";

#[tokio::test(flavor = "multi_thread")]
async fn in_a_fleet() -> Result<()> {
    let stories = scenarios![other_projects_keep_their_definitions, everything_is_undone_and_picked_up_again];
    Testbed::start(1).await?.play_in_turn(stories).await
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
