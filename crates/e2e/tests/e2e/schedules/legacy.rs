//! `roadstead compat pgo-scheduler`, under accounts that have no right to any kind of Roadstead's.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use roadstead_e2e::{Controller, Object, Scenario, Scene, eventually, manifest, peer_data, scenarios};
use roadstead_runtime::Resource;
use serde_json::{Value, json};

use super::{RUN_NOW, grant, history, request, rule, run_in, run_that};

pub const CRUNCHY: &str = "crunchydata.com/v1";
const READ: [&str; 3] = ["get", "list", "watch"];
const IMAGES: &str = "registry.example.com/crunchydata";

pub fn scenarios() -> Vec<Scenario> {
    scenarios![
        dynamic_mode,
        readonly_mode,
        disabled_mode,
        upstreams_objects,
        earlier_jobs_are_cleared,
        late_rights_and_no_operator,
        bad_environments
    ]
}

/// What docs/pgo-scheduler.md says that it needs in each namespace.
fn namespace_rules(runs_backups: bool) -> Value {
    let mut rules = vec![
        rule("", &["configmaps"], &["get", "list", "watch", "create", "patch", "delete"]),
        rule("", &["pods"], &["list"]),
        rule("batch", &["jobs"], &["get", "list", "watch", "create", "delete"]),
        rule("crunchydata.com", &["pgclusters", "pgpolicies"], &["get"]),
        rule("crunchydata.com", &["pgtasks"], &["get", "list", "watch", "create", "delete"]),
    ];
    if runs_backups {
        rules.extend([rule("", &["pods/exec"], &["get", "create"]), rule("crunchydata.com", &["pgtasks"], &["patch"])]);
    }
    json!(rules)
}

/// Starts it for the scene's namespace, as an installation of the same name.
pub async fn start(scene: &Scene, flags: &[&str], namespaces: &str) -> Result<Controller> {
    grant(scene, "pgo", &scene.namespace, namespace_rules(flags.contains(&"--run-backups"))).await?;
    let account = scene.testbed.as_account(&scene.namespace, "pgo").await?;
    eventually("the Role is in force", async || account.list(&Resource::JOBS, &scene.namespace, "").await).await?;
    let variables = [
        ("KUBECONFIG", &*account.kubeconfig.to_string_lossy()),
        ("PGO_INSTALLATION_NAME", &scene.namespace),
        ("PGO_OPERATOR_NAMESPACE", &scene.namespace),
        ("NAMESPACE", namespaces),
        ("TIMEOUT", "3600"),
        ("ROADSTEAD_PGO_HEARTBEAT_FILE", &scene.testbed.write(&scene.name("heartbeat"), "")?),
    ];
    Controller::spawn_with(&scene.testbed, &[&["compat", "pgo-scheduler"], flags].concat(), &variables)?.ready().await
}

/// A backup of the cluster `db`, as `pgo create schedule` writes one.
pub fn backup_schedule(kind: &str, expression: &str) -> Object {
    let backup = json!({"label": "pg-cluster=db", "type": kind, "options": "--repo1-retention-full=9"});
    let (name, document) = (
        format!("db-pgbackrest-{kind}"),
        json!({"cluster": "db", "schedule": expression, "type": "pgbackrest", "pgbackrest": backup}),
    );
    manifest::object("v1", "ConfigMap", &name)
        .label("crunchy-scheduler", "true")
        .with(json!({"data": {&name: document.to_string()}}))
}

pub const NEVER: &str = "0 0 30 2 *";

/// A Pgcluster, and the running pod of its repository.
async fn cluster(scene: &Scene, name: &str) -> Result<Object> {
    scene.nodes(scene.hub(), 1, "4").await?;
    let pod = scene.pod(&format!("{name}-backrest-shared-repo-5b4dff6ff4-mdhbr"));
    scene
        .in_phase(&scene.submit(pod.label("pg-cluster", name).label("pgo-backrest-repo", "true")).await?, "Running")
        .await?;
    let spec = json!({"port": "5432", "ccpimageprefix": IMAGES, "pgoimageprefix": IMAGES});
    scene.submit(manifest::object(CRUNCHY, "Pgcluster", name).spec(spec)).await
}

fn status(map: &Object) -> Object {
    let status: Value =
        serde_json::from_str(map.text("/metadata/annotations/roadstead.dev~1status")).unwrap_or_default();
    Object(json!({"status": status}))
}

async fn until_logged(controller: &Controller, words: &str, count: usize) -> Result<()> {
    eventually(&format!("the log says `{words}`"), async || {
        ensure!(controller.log().matches(words).count() >= count, "it says:\n{}", controller.log());
        Ok(())
    })
    .await
}

async fn dynamic_mode(scene: &Scene) -> Result<()> {
    by_labels(scene, "dynamic", &[&READ[..], &["create", "update", "delete"]].concat()).await
}

async fn readonly_mode(scene: &Scene) -> Result<()> {
    by_labels(scene, "readonly", &READ).await
}

async fn by_labels(scene: &Scene, mode: &str, verbs: &[&str]) -> Result<()> {
    grant(scene, "pgo", "", json!([rule("", &["namespaces"], verbs)])).await?;
    // The mode is chosen once, at the start.
    let account = scene.testbed.as_account(&scene.namespace, "pgo").await?;
    eventually("the ClusterRole is in force", async || account.list(&Resource::NAMESPACES, "", "").await).await?;
    let controller = start(scene, &[], "").await?;
    until_logged(&controller, &format!("the namespace mode is {mode}"), 1).await?;
    let label = async |installation: &str| {
        let labels = json!({"vendor": "crunchydata", "pgo-installation-name": installation});
        scene
            .hub()
            .patch(&manifest::object("v1", "Namespace", &scene.namespace), json!({"metadata": {"labels": labels}}))
            .await
    };
    let backup = scene.submit(backup_schedule("full", NEVER).annotate(RUN_NOW, "1")).await?;
    label(&scene.namespace).await?;
    run_that(scene, &backup, "lacks its cluster", |run| run.text("/status/reason") == "NoCluster").await?;

    // A request that is made and withdrawn while the namespace is another's would leave a run if it were served.
    label("another").await?;
    until_logged(&controller, "no longer serving", 1).await?;
    request(scene, &backup).await?;
    cluster(scene, "db").await?;
    request(scene, &backup).await?;
    assert_eq!(history(scene, &backup).await?.len(), 1);
    label(&scene.namespace).await?;
    run_in(scene, &backup, "Running").await?;
    assert_eq!(history(scene, &backup).await?.len(), 2);
    controller.stop().await
}

async fn disabled_mode(scene: &Scene) -> Result<()> {
    cluster(scene, "db").await?;
    let off = scene.submit(backup_schedule("diff", "* * * * *").label("crunchy-scheduler", "false")).await?;
    let foreign = backup_schedule("diff", "* * * * *").with(json!({"metadata": {"name": "foreign"}}));
    let document = foreign.text("/data/db-pgbackrest-diff").replacen('{', r#"{"namespace":"kube-system","#, 1);
    let foreign = scene.submit(foreign.with(json!({"data": {"db-pgbackrest-diff": document}}))).await?;
    let full = scene.submit(backup_schedule("full", NEVER)).await?;
    // It has no rights in the second namespace, which must not hold up the first.
    let controller = start(scene, &[], &format!("{},kube-public", scene.namespace)).await?;
    until_logged(&controller, "the namespace mode is disabled", 1).await?;
    scene.hub().until(&foreign, "is refused", |map| status(map).says("the ConfigMap's own")).await?;
    scene.hub().until(&full, "never fires", |map| status(map).has_condition("Ready", "NeverFires")).await?;

    // An edit takes effect at once. Of two backups that are due together, the full one goes first.
    let incremental = scene.submit(backup_schedule("incr", "* * * * *")).await?;
    scene.hub().patch(&full, json!({"data": backup_schedule("full", "* * * * *")["data"]})).await?;
    let run = roadstead_e2e::eventually_within(roadstead_e2e::PATIENCE * 2, "a minute has come", async || {
        history(scene, &full).await?.into_iter().find(|run| run.phase() == "Running").context("it has not")
    });
    let slot = run.await?["spec"]["slot"].clone();
    let is_outranked = |run: &Object| run.text("/status/message").contains("schedule `db-pgbackrest-full`");
    ensure!(run_that(scene, &incremental, "waits", is_outranked).await?["spec"]["slot"] == slot);
    ensure!(history(scene, &off).await?.is_empty() && history(scene, &foreign).await?.is_empty());

    let heartbeat = Path::new(&scene.testbed.write("beside", "")?).with_file_name(scene.name("heartbeat"));
    eventually("the heartbeat is of this minute", async || {
        let written = std::fs::read_to_string(&heartbeat)?;
        ensure!(written.len() > 16 && Some(&written[..16]) >= slot.as_str().map(|slot| &slot[..16]), "it is {written}");
        Ok(())
    })
    .await?;
    let probe = ["compat", "pgo-scheduler", "--check-heartbeat", "--heartbeat-file"];
    scene.hub().roadstead(&[&probe[..], &[&heartbeat.to_string_lossy()]].concat()).await?;
    scene.hub().roadstead_error(&[&probe[..], &["/nonexistent"]].concat()).await?;
    let list = scene.hub().roadstead(&["schedule", "list", "-n", &scene.namespace]).await?;
    ensure!(list.contains("configmap/db-pgbackrest-full") && list.contains("InvalidSchedule"), "{list}");
    controller.stop().await
}

/// Does what the operator does with a task, and returns the task.
async fn operate(scene: &Scene, name: &str, script: &str) -> Result<Object> {
    let task = manifest::object(CRUNCHY, "Pgtask", name).in_namespace(&scene.namespace);
    let task = scene.hub().until(&task, "is new", |task| task["status"].is_null()).await?;
    scene.hub().patch(&task, json!({"status": {"state": "pgtask Processed"}})).await?;
    scene.submit(scene.plain_job(name).runs(script).spec(json!({"backoffLimit": 0}))).await?;
    Ok(task)
}

/// Whether `found` has all that `expected` has. A list may go on past what is expected.
fn includes(found: &Value, expected: &Value) -> bool {
    match expected {
        Value::Object(fields) => fields.iter().all(|(key, value)| includes(&found[key], value)),
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| includes(&found[index], item)),
        _ => found == expected,
    }
}

async fn upstreams_objects(scene: &Scene) -> Result<()> {
    let Some(folder) = peer_data::folder("schedules") else { return Ok(()) };
    let read = |file: &str| -> Result<Vec<Object>> {
        let text = std::fs::read_to_string(folder.join(file))?;
        let text = text.replace(r#""pgo""#, &format!("\"{}\"", scene.namespace));
        let object: Object =
            serde_json::from_str(&text.replace(r#"\"pgo\""#, &format!("\\\"{}\\\"", scene.namespace)))?;
        Ok(if object.kind() == "List" {
            object.items("/items").iter().cloned().map(Object).collect()
        } else {
            vec![object]
        })
    };
    tokio::try_join!(cluster(scene, "hippo"), cluster(scene, "rhino"))?;
    scene.submit(read("derived/policy-input.json")?.remove(0)).await?;
    let sample = read("fromcrd.json")?.remove(0);
    assert_eq!(scene.submit(sample.clone()).await?["spec"], sample["spec"]);
    let settings = json!({"data": {"pgo.yaml": "Cluster:\n  BackrestS3VerifyTLS: true\n"}});
    scene.submit(manifest::object("v1", "ConfigMap", "pgo-config").with(settings)).await?;
    let controller = start(scene, &[], "").await?;

    let mut tasks = read("derived/expected-pgtasks.json")?.into_iter();
    for map in read("derived/schedule-configmaps.json")? {
        let map = scene.submit(map.annotate(RUN_NOW, "1")).await?;
        run_in(scene, &map, "Running").await?;
        let Some(mut expected) = tasks.next() else { continue };
        let task = operate(scene, expected.name(), "true").await?;
        expected = expected.spec(json!({"parameters": {"backrest-s3-verify-tls": "true"}}));
        assert_eq!(task["spec"], expected["spec"]);
        ensure!(task["metadata"]["labels"].is_null() && task["metadata"]["ownerReferences"].is_null());
        run_in(scene, &map, "Succeeded").await?;
        assert_eq!(scene.hub().get(&map).await?["data"], map["data"]);
        // Its own calendar could fire while the next is tried.
        scene.hub().delete(&map).await?;
        scene.hub().get(&task).await?;
    }
    for expected in read("derived/expected-policy-objects.json")? {
        let found = scene.hub().get(&expected).await?;
        ensure!(includes(&found, &expected), "expected {}, found {}", expected.0, found.0);
        ensure!(found.text("/data/psqlrc").contains("ON_ERROR_STOP") || found["spec"]["backoffLimit"] == 0);
    }
    controller.stop().await
}

async fn earlier_jobs_are_cleared(scene: &Scene) -> Result<()> {
    const TASK: &str = "db-full-sch-backup";
    let cluster = cluster(scene, "db").await?;
    let earlier = scene.submit(scene.plain_job(TASK)).await?;
    let full = scene.submit(backup_schedule("full", NEVER).annotate(RUN_NOW, "1")).await?;
    let controller = start(scene, &[], "").await?;
    run_that(scene, &full, "waits", |run| run.text("/status/message").contains("the earlier Job")).await?;
    ensure!(!scene.hub().get(&earlier).await?.is_terminating(), "a backup that was running was deleted");

    scene.hub().patch(&earlier, json!({"spec": {"activeDeadlineSeconds": 1}})).await?;
    let first = operate(scene, TASK, "exit 7").await?;
    ensure!(run_in(scene, &full, "Failed").await?.text("/status/message").contains("exit code 7"));
    request(scene, &full).await?;
    ensure!(operate(scene, TASK, "true").await?.uid() != first.uid());
    run_in(scene, &full, "Succeeded").await?;

    scene.hub().patch(&cluster, json!({"metadata": {"annotations": {"is-upgraded": "false"}}})).await?;
    let error =
        scene.hub().roadstead_error(&["schedule", "run", full.name(), "--wait", "-n", &scene.namespace]).await?;
    ensure!(error.contains("Skipped") && error.contains("must be upgraded"), "{error}");
    let runs = scene.hub().roadstead_json(&["schedule", "history", full.name(), "-n", &scene.namespace]).await?;
    assert_eq!(runs.items("/items").len(), 3);
    controller.stop().await
}

async fn late_rights_and_no_operator(scene: &Scene) -> Result<()> {
    let second = scene.name("second");
    tokio::try_join!(cluster(scene, "db"), scene.hub().create_namespace(&second))?;
    let unanswered = scene.submit(backup_schedule("full", NEVER).annotate(RUN_NOW, "1")).await?;
    let withheld = scene.hub().create(backup_schedule("full", NEVER).in_namespace(&second)).await?;
    let controller = start(scene, &[], &format!("{},{second}", scene.namespace)).await?;

    until_logged(&controller, "cannot watch configmaps", 1).await?;
    grant(scene, "pgo", &second, namespace_rules(false)).await?;
    scene.hub().until(&withheld, "is served", |map| status(map).has_condition("Ready", "NeverFires")).await?;
    assert_eq!(run_in(scene, &unanswered, "Failed").await?.text("/status/reason"), "NoJob");
    controller.stop().await
}

async fn bad_environments(scene: &Scene) -> Result<()> {
    scene.submit(manifest::object("v1", "ConfigMap", "pgo-config").with(json!({"data": {"pgo.yaml": "a: ["}}))).await?;
    let kubeconfig = scene.hub().kubeconfig.to_string_lossy();
    for (variable, words) in [
        (("PGO_INSTALLATION_NAME", ""), "PGO_INSTALLATION_NAME is not set"),
        (("NAMESPACE", "one, two"), "\" two\" in NAMESPACE"),
        (("TIMEOUT", "1h"), "TIMEOUT must be"),
        (("KUBECONFIG", &*kubeconfig), "`pgo.yaml` is not valid YAML"),
    ] {
        let variables = [("PGO_INSTALLATION_NAME", "devtest"), ("PGO_OPERATOR_NAMESPACE", &scene.namespace), variable];
        let mut controller = Controller::spawn_with(&scene.testbed, &["compat", "pgo-scheduler"], &variables)?;
        ensure!(
            controller.ended().await?.code() == Some(1) && controller.log().contains(words),
            "{}",
            controller.log()
        );
    }
    Ok(())
}
