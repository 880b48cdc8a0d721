//! `roadstead doctor` finds what was broken, and the commands that it prints mend it.

use std::env;

use anyhow::{Context as _, Result, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use roadstead_e2e::{Cluster, NAMESPACE, Object, Scene, Testbed, binary, eventually, manifest, scenarios};
use roadstead_runtime::{ObjectKey, Resource};
use roadstead_sandbox::Options;
use serde_json::{Value, json};
use tokio::process::Command;

const ALL: &str = "queue,offload,schedules,bastion,labs,console";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// What a finding is expected to be: its check, its status, and words of its message or details.
type Expected<'a> = (&'a str, &'a str, &'a str);

#[tokio::test(flavor = "multi_thread")]
async fn with_one_member() -> Result<()> {
    let testbed = Testbed::start_empty(|options| Options { members: 1, ..options }).await?;
    testbed.play(scenarios![from_before_installation_to_an_outage]).await
}

async fn from_before_installation_to_an_outage(scene: &Scene) -> Result<()> {
    let (testbed, hub, member) = (&scene.testbed, scene.hub(), scene.member(1));
    let missing = ("definitions", "error", "memberclusters.roadstead.dev");
    let report = finds(hub, &["--components", ALL], &[missing, ("controllers", "error", "does not run")]).await?;
    mend(testbed, &report, &[missing]).await?;

    hub.apply(Object::from_yaml(&hub.roadstead(&["rbac"]).await?)?).await?;
    hub.create(manifest::object(manifest::KUEUE, "ResourceFlavor", manifest::ANY_FLAVOR)).await?;
    let account = testbed.as_account(NAMESPACE, "roadstead").await?.kubeconfig.to_string_lossy().into_owned();
    let controller = testbed.run(&["--kubeconfig", &account]).await?;
    testbed.join(member).await?;
    scene.queue(1).await?;
    is_clean(hub).await?;
    ensure!(hub.list(&Resource::JOBS, "", "").await?.is_empty(), "a dry run was stored");

    what_a_user_may_not_see_is_skipped(scene).await?;
    what_is_broken_is_found_and_mended(scene).await?;

    controller.kill().await?;
    testbed.sandbox.cut(&member.name).await?;
    let lease = manifest::object("coordination.k8s.io/v1", "Lease", "roadstead").in_namespace(NAMESPACE);
    hub.patch(&lease, json!({"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})).await?;
    let unanswered = ["Jobs", "Schedules", "Bastions", "Settings", "no namespace can be deleted"];
    let mut expected = Vec::from(unanswered.map(|words| ("webhooks", "error", words)));
    expected.extend([("controllers", "error", "has lapsed"), ("members", "skipped", "cannot be checked from here")]);
    finds(hub, &[], &expected).await.map(drop)
}

async fn what_a_user_may_not_see_is_skipped(scene: &Scene) -> Result<()> {
    let report = scene.user().await?.roadstead_json(&["doctor"]).await?;
    for check in ["definitions", "rights", "controllers", "webhooks", "members", "queues", "rivals"] {
        let findings: Vec<_> = report.items("/findings").iter().filter(|found| found["check"] == check).collect();
        ensure!(
            !findings.is_empty() && findings.iter().all(|found| found["status"] == "skipped"),
            "{check}: {findings:?}"
        );
    }
    Ok(())
}

async fn what_is_broken_is_found_and_mended(scene: &Scene) -> Result<()> {
    let (hub, member) = (scene.hub(), scene.member(1));
    let definition = ObjectKey::cluster("memberclusters.roadstead.dev");
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/elastic";
    let removal = json!([{"op": "remove", "path": field}]);
    hub.connection.json_patch(&Resource::CUSTOM_RESOURCE_DEFINITIONS, &definition, removal).await?;
    take_away(hub, "roadstead", "persistentvolumes").await?;
    let account = shorten_credentials(hub, member).await?;
    take_away(member, &account, "ingresses").await?;

    let hook = json!({
        "name": "left.roadstead.dev",
        "clientConfig": {"service": {"namespace": "gone", "name": "roadstead"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let left =
        manifest::object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "roadstead-bastion");
    hub.create(left.with(json!({"webhooks": [hook]}))).await?;
    scene.submit(scene.deployment("mcad").container(json!({"image": "mcad-controller:stable"}))).await?;
    scene.submit(scene.deployment("second").container(json!({"command": ["roadstead", "run"]}))).await?;

    let expected = [
        ("definitions", "error", "memberclusters.roadstead.dev lacks the field `spec.elastic`"),
        ("rights", "error", "list, watch on persistentvolumes"),
        ("webhooks", "error", "validatingwebhookconfiguration/roadstead-bastion"),
        ("members", "warning", "on ingresses.networking.k8s.io"),
        ("members", "warning", "expires in"),
        ("rivals", "error", "MCAD"),
        ("rivals", "error", "A second Roadstead"),
    ];
    let report = finds(hub, &[], &expected).await?;
    mend(&scene.testbed, &report, &expected).await?;
    is_clean(hub).await
}

/// Takes a kind out of a ClusterRole.
async fn take_away(cluster: &Cluster, role: &str, resource: &str) -> Result<()> {
    let role = cluster.get(&manifest::object(RBAC, "ClusterRole", role)).await?;
    let rules = role["rules"].to_string().replace(&format!("\"{resource}\""), "\"nothing\"");
    cluster.patch(&role, json!({"rules": serde_json::from_str::<Value>(&rules)?})).await.map(drop)
}

/// Gives the hub a token for `member` that lasts an hour. Returns the name of its account there.
async fn shorten_credentials(hub: &Cluster, member: &Cluster) -> Result<String> {
    let accounts = member.list(&Resource::SERVICE_ACCOUNTS, NAMESPACE, "roadstead.dev/hub").await?;
    let account = accounts.first().context("the hub has no account in the member")?.name();
    let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token");
    let request: Value = member.connection.post_json(&path, json!({"spec": {"expirationSeconds": 3600}})).await?;

    let secret = manifest::object("v1", "Secret", &format!("member-{}", member.name)).in_namespace(NAMESPACE);
    let stored = BASE64_STANDARD.decode(hub.get(&secret).await?.text("/data/kubeconfig"))?;
    let mut kubeconfig: Value = serde_json::from_slice(&stored)?;
    kubeconfig["users"][0]["user"]["token"] = request["status"]["token"].clone();
    hub.patch(&secret, json!({"data": {"kubeconfig": BASE64_STANDARD.encode(kubeconfig.to_string())}})).await?;
    Ok(account.to_owned())
}

/// Waits until every check passes, and none is skipped.
async fn is_clean(hub: &Cluster) -> Result<()> {
    let text = eventually("the doctor finds nothing", async || {
        let output = hub.try_roadstead(&["doctor"]).await?;
        ensure!(
            output.code == Some(0) && output.stdout.ends_with("0 errors, 0 warnings, 0 skipped\n"),
            "{}",
            output.stdout
        );
        Ok(output.stdout)
    });
    let text = text.await?;
    for words in
        [ALL.replace(',', ", ").as_str(), "Jobs", "Schedules", "Bastions", "Settings", "the live API", "member-1"]
    {
        ensure!(text.contains(words), "nothing is said of {words}:\n{text}");
    }
    Ok(())
}

/// Waits until the doctor finds all that is `expected`, and no other warning or error. Returns its report.
async fn finds(hub: &Cluster, flags: &[&str], expected: &[Expected<'_>]) -> Result<Object> {
    eventually("the doctor finds what is wrong", async || {
        let output = hub.try_roadstead(&[&["doctor", "-o", "json"][..], flags].concat()).await?;
        ensure!(output.code == Some(1), "{output:?}");
        let report: Object = serde_json::from_str(&output.stdout).with_context(|| output.stderr.clone())?;
        let findings = report.items("/findings");
        for wanted in expected {
            ensure!(findings.iter().any(|found| is(found, wanted)), "{wanted:?} is not in {}", output.stdout);
        }
        for found in findings.iter().filter(|found| found["mend"].is_object()) {
            ensure!(expected.iter().any(|wanted| is(found, wanted)), "it also found {found:#}");
        }
        Ok(report)
    })
    .await
}

fn is(found: &Value, (check, status, words): &Expected<'_>) -> bool {
    let text = format!("{} {}", found["message"], found["details"]);
    found["check"] == *check && found["status"] == *status && text.contains(*words)
}

/// Pastes the commands of these findings into a shell.
async fn mend(testbed: &Testbed, report: &Object, which: &[Expected<'_>]) -> Result<()> {
    let programs = [binary()?, testbed.sandbox.kubectl_path().to_owned()];
    let folders = programs.iter().filter_map(|program| program.parent().map(ToOwned::to_owned));
    let path = env::join_paths(folders.chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())))?;
    let kubectl = testbed.sandbox.kubectl();
    for found in report.items("/findings").iter().filter(|found| which.iter().any(|wanted| is(found, wanted))) {
        let commands: Vec<String> = serde_json::from_value(found["mend"]["commands"].clone())?;
        ensure!(!commands.is_empty(), "there is no command in {found:#}");
        for line in commands {
            let mut shell = Command::new("sh");
            shell.args(["-c", &line]).env("PATH", &path).kill_on_drop(true);
            let output =
                shell.envs(kubectl.get_envs().filter_map(|(name, value)| Some((name, value?)))).output().await?;
            ensure!(output.status.success(), "`{line}` failed: {}", String::from_utf8_lossy(&output.stderr));
        }
    }
    Ok(())
}
