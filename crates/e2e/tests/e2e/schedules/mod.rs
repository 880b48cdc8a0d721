//! Schedules, and pgo-scheduler's ConfigMaps. All that needs no real container shares one sandbox.

mod authority;
mod failover;
mod legacy;
mod operators;
mod postgres;
mod slots;

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use roadstead_e2e::{Object, Scene, Testbed, eventually, manifest};
use roadstead_runtime::Resource;
use serde_json::{Value, json};

const API: &str = "roadstead.dev/v1alpha1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const RUN_NOW: &str = "roadstead.dev/run-now";

/// An expression for schedules that a test runs only by asking.
const RARELY: &str = "@every 8760h";

#[tokio::test(flavor = "multi_thread")]
async fn on_simulated_nodes() -> Result<()> {
    let testbed = Testbed::start(0).await?;
    let native = async {
        operators::define(&testbed.hub).await?;
        let controller = testbed.run(&["--components=queue,schedules"]).await?;
        until_schedules_are_sealed(&testbed).await?;
        let scenarios = [slots::scenarios(), operators::scenarios(), authority::scenarios()];
        testbed.play(scenarios.into_iter().flatten().collect()).await?;
        slots::check_metrics(&testbed, &controller).await?;
        controller.stop().await?;
        testbed.play_in_turn(failover::scenarios()).await
    };
    // These have processes of their own, and one waits for a whole minute to come.
    let (native, legacy) = tokio::join!(native, testbed.play(legacy::scenarios()));
    if let (Err(native), Err(legacy)) = (&native, &legacy) {
        anyhow::bail!("{native:#}\n{legacy:#}");
    }
    native.and(legacy)
}

/// The API server takes a moment to notice a new webhook, and a schedule that slips past it stays unchecked.
async fn until_schedules_are_sealed(testbed: &Testbed) -> Result<()> {
    let probe = schedule("probe", RARELY, json!({"cloudNativePG": {"cluster": "db"}})).in_namespace("default");
    eventually("the webhook is called", async || {
        let answer = testbed.hub.dry_run(&probe).await?;
        ensure!(answer["metadata"]["annotations"]["roadstead.dev/seal"].is_string(), "it is not");
        Ok(())
    })
    .await
}

fn schedule(name: &str, expression: &str, target: Value) -> Object {
    manifest::object(API, "Schedule", name).spec(json!({"schedule": expression, "target": target}))
}

/// A schedule of Jobs whose pods run `script` on the scene's nodes.
fn job_schedule(scene: &Scene, name: &str, expression: &str, script: &str) -> Object {
    schedule(
        name,
        expression,
        json!({"job": {"spec": scene.plain_job(name).runs(script).spec(json!({"backoffLimit": 0}))["spec"]}}),
    )
}

async fn history(scene: &Scene, schedule: &Object) -> Result<Vec<Object>> {
    let labels = format!("roadstead.dev/schedule={}", schedule.name());
    let mut runs = if schedule.kind() == "Schedule" {
        scene.hub().list(&scene.hub().resource(API, "ScheduleRun").await?, &scene.namespace, &labels).await?
    } else {
        let maps = scene.hub().list(&Resource::CONFIG_MAPS, &scene.namespace, &labels).await?;
        let read = |map: &Object| {
            Ok(serde_json::from_str::<Object>(map.text("/data/run.json"))?.with(json!({"metadata": map["metadata"]})))
        };
        maps.iter().map(read).collect::<Result<_>>()?
    };
    runs.sort_by(|one, other| one.text("/spec/slot").cmp(other.text("/spec/slot")));
    Ok(runs)
}

/// Waits until the schedule has a run that passes a test, and returns the oldest such.
async fn run_that(scene: &Scene, schedule: &Object, what: &str, test: impl Fn(&Object) -> bool) -> Result<Object> {
    eventually(&format!("{schedule} has a run that {what}"), async || {
        let runs = history(scene, schedule).await?;
        let (statuses, own) = (Vec::from_iter(runs.iter().map(|run| &run["status"])), scene.hub().get(schedule).await?);
        runs.iter()
            .find(|run| test(run))
            .cloned()
            .with_context(|| format!("it has {} and {}", json!(statuses), own.summary()))
    })
    .await
}

async fn run_in(scene: &Scene, schedule: &Object, phase: &str) -> Result<Object> {
    run_that(scene, schedule, &format!("is {phase}"), |run| run.phase() == phase).await
}

/// Asks for a run now, as `kubectl annotate` would.
async fn request(scene: &Scene, schedule: &Object) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {RUN_NOW: Timestamp::now().to_string()}}});
    scene.hub().patch(schedule, patch).await.map(drop)
}

/// Suspends a schedule, and waits until its runs have ended.
async fn drain(scene: &Scene, schedule: &Object) -> Result<Object> {
    scene.hub().patch(schedule, json!({"spec": {"suspend": true}})).await?;
    let is_idle = |it: &Object| it.has_condition("Ready", "Suspended") && it.count("/status/active") == 0;
    scene.hub().until(schedule, "is suspended and idle", is_idle).await
}

async fn until_event(scene: &Scene, about: &Object, reason: &str) -> Result<()> {
    eventually(&format!("{about} has an Event `{reason}`"), async || {
        let events = scene.hub().list(&Resource::EVENTS, &scene.namespace, "").await?;
        ensure!(
            events.iter().any(|it| it.text("/involvedObject/uid") == about.uid() && it["reason"] == reason),
            "it has not"
        );
        Ok(())
    })
    .await
}

fn time(object: &Object, pointer: &str) -> Result<Timestamp> {
    object.text(pointer).parse().with_context(|| format!("{object} has no time at {pointer}"))
}

/// Gives `rules` to an account of the scene's: in `namespace`, or in the whole cluster if that is empty.
async fn grant(scene: &Scene, account: &str, namespace: &str, rules: Value) -> Result<()> {
    let (kind, name) = (if namespace.is_empty() { "ClusterRole" } else { "Role" }, scene.name(account));
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": scene.namespace}],
    });
    let objects = [
        manifest::object(RBAC, kind, &name).with(json!({"rules": rules})),
        manifest::object(RBAC, &format!("{kind}Binding"), &name).with(binding),
    ];
    scene.hub().apply([manifest::object("v1", "ServiceAccount", account).in_namespace(&scene.namespace)]).await?;
    scene.hub().apply(objects.map(|it| if namespace.is_empty() { it } else { it.in_namespace(namespace) })).await
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}
