//! Many tasks from one submission.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use roadstead_e2e::{Cluster, Object, Scenario, Scene, Testbed, eventually, eventually_within, manifest, scenarios};
use roadstead_runtime::{ObjectKey, Raw, Resource, Scope, Subscriber, Watch, Watches};
use serde_json::{Value, json};

const AUTHOR: &str = "roadstead.dev/author";

pub fn simulated() -> Vec<Scenario> {
    scenarios![
        a_sweep_of_ten_thousand_leaves_room_for_another_user,
        a_sweeps_tasks_are_admitted_preempted_and_cancelled_one_by_one,
        a_sweep_borrows_no_authority,
        a_sweep_says_what_blocks_it_and_goes_on_when_that_is_mended,
    ]
}

pub fn alone() -> Vec<Scenario> {
    scenarios![a_sweep_loses_and_doubles_no_task_when_its_leader_is_killed]
}

pub fn real() -> Vec<Scenario> {
    scenarios![a_sweeps_failed_tasks_keep_their_logs_and_run_again]
}

/// `make soak` runs this.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes many minutes"]
async fn at_length() -> Result<()> {
    async fn a_sweep_of_ten_thousand_runs_to_its_end(scene: &Scene) -> Result<()> {
        run_through_crashes(scene, 10_000, 50, 5).await
    }
    Testbed::start(1).await?.play(scenarios![a_sweep_of_ten_thousand_runs_to_its_end]).await
}

async fn a_sweep_of_ten_thousand_leaves_room_for_another_user(scene: &Scene) -> Result<()> {
    const LIMIT: usize = 8;
    scene.nodes(scene.hub(), 1, "4").await?;
    scene.queue(4).await?;
    let (ada, audit) = (account(scene, "ada", &["sweeps", "jobs"]).await?, Audit::start(scene).await);
    let sweep = submit(scene, &ada, scene.job("grid").runs("exit 0"), &format!("0-9999%{LIMIT}")).await?;
    scene.hub().until(&sweep, "is under way", |sweep| sweep.count("/status/succeeded") > 0).await?;

    let before = ten_jobs_keep_their_place(scene, &audit).await?;
    let sweep =
        scene.hub().until(&sweep, "goes on", |it| it.count("/status/succeeded") > before + LIMIT as u64).await?;
    ensure!(sweep.count("/status/tasks") == 10_000 && !sweep.is("Finished"), "{}", sweep.summary());
    let table = ada.roadstead(&["jobs", "-n", &scene.namespace]).await?;
    let lines: Vec<_> = table.lines().filter(|line| line.contains("grid")).collect();
    ensure!(matches!(lines[..], [line] if line.contains("/10000 succeeded")), "{table}");
    ensure!(audit.read(|seen| seen.most) == LIMIT, "it had {} Jobs at once", audit.read(|seen| seen.most));

    ada.roadstead(&["cancel", "-n", &scene.namespace, "grid"]).await?;
    until_no_task_is_left(scene).await
}

/// Submits ten jobs as another user, and waits until they have run. No task that came after one may start before it.
/// Returns how many tasks had been admitted by then.
async fn ten_jobs_keep_their_place(scene: &Scene, audit: &Audit) -> Result<u64> {
    let (bob, mut jobs) = (account(scene, "bob", &["jobs"]).await?, Vec::new());
    for number in 0..10 {
        jobs.push(bob.create(scene.job(&format!("mine{number}")).runs("exit 0")).await?);
    }
    for job in &jobs {
        let (created, start) = times_of(&scene.succeeded(job).await?).context("it was never admitted")?;
        let has_passed = |run: &&Run| run.created > created && run.start < start;
        let passed = audit.read(|seen| seen.runs.values().filter(has_passed).count());
        ensure!(passed == 0, "{passed} tasks came after {job} and started before it");
    }
    Ok(audit.read(|seen| seen.runs.len() as u64))
}

async fn a_sweeps_tasks_are_admitted_preempted_and_cancelled_one_by_one(scene: &Scene) -> Result<()> {
    let (hub, namespace) = (scene.hub(), scene.namespace.as_str());
    scene.nodes(hub, 1, "1").await?;
    scene.nodes(scene.member(1), 1, "1").await?;
    scene.queue_with(2, json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).await?;
    let sweep = submit(scene, hub, scene.job("grid"), "0-5%3").await?;
    let [first, second, third] = [task(scene, 0).await?, task(scene, 1).await?, task(scene, 2).await?];
    let whole = until_answer(scene, "grid", |it| it["sweep"]["running"] == 2 && it["explanation"].is_object()).await?;
    ensure!(whole["sweep"]["clusters"] == json!(["hub", "member-1"]) && whole["sweep"]["waiting"] == 1, "{whole:?}");
    let tasks = hub.roadstead(&["jobs", "-n", namespace, "--sweep", "grid", "-o", "name"]).await?;
    ensure!(tasks == "sweep/grid_0\nsweep/grid_1\nsweep/grid_2\n", "{tasks}");
    let told = hub.roadstead(&["why", "-n", namespace, "grid_5"]).await?;
    ensure!(told.starts_with("sweep/grid_5 is waiting.\nThe sweep has not queued this task yet."), "{told}");
    ensure!(hub.roadstead_error(&["why", "-n", namespace, "grid_6"]).await?.contains("its tasks are 0-5"));

    let class = scene.priority_class(100).await?;
    let urgent = scene.start(scene.job("urgent").label("kueue.x-k8s.io/priority-class", &class), 1).await?;
    let mut preempted = 0;
    for task in [&first, &second, &third] {
        preempted += usize::from(hub.get(task).await?.requeue()["reason"] == "Preempted");
    }
    ensure!(preempted == 1, "{preempted} tasks were preempted");
    scene.finish(&urgent).await?;

    // One that has a Job, two that have none, and one by deleting its Job.
    hub.roadstead(&["cancel", "-n", namespace, "grid_[1,4]", "grid-5"]).await?;
    hub.until_gone(&second).await?;
    hub.delete(&third).await?;
    for job in [first, task(scene, 3).await?] {
        scene.running(&job, 1).await?;
        scene.finish(&job).await?;
    }
    let ended = hub.until(&sweep, "has ended", |sweep| sweep.is("Finished")).await?;
    ensure!(
        ended["status"]["failures"] == json!([{"reason": "Cancelled", "indexes": "1-2,4-5"}]),
        "{}",
        ended.summary()
    );

    let said = hub.roadstead(&["retry", "-n", namespace, "grid"]).await?;
    ensure!(said == "sweep/grid: 1 task will run again\n", "{said}");
    let again = task(scene, 2).await?;
    scene.running(&again, 1).await?;
    scene.finish(&again).await?;
    hub.until(&sweep, "has ended", |it| it.is("Finished") && it["status"]["succeededIndexes"] == "0,2-3").await?;
    ensure!(hub.roadstead_error(&["retry", "-n", namespace, "grid"]).await?.contains("--cancelled"));
    Ok(())
}

async fn a_sweep_borrows_no_authority(scene: &Scene) -> Result<()> {
    let ada = account(scene, "ada", &["sweeps", "jobs"]).await?;
    let bob = account(scene, "bob", &["sweeps", "jobs"]).await?;
    let eve = account(scene, "eve", &["sweeps"]).await?;
    let manifest = sweep_of(scene, &scene.job("grid").annotate(AUTHOR, "bob"), "0-1").annotate(AUTHOR, "bob");
    let refusal = eve.refusal(manifest.clone()).await?;
    ensure!(refusal.contains("may not create jobs.batch"), "{refusal}");
    let refusal = ada.refusal(manifest.clone().spec(json!({"indexes": "9-0"}))).await?;
    ensure!(refusal.contains("runs backwards"), "{refusal}");

    let sweep = ada.create(manifest).await?;
    let author = format!("system:serviceaccount:{}:ada", scene.namespace);
    ensure!(task(scene, 1).await?["metadata"]["annotations"][AUTHOR] == author);
    let template = json!({"spec": {"jobTemplate": {"spec": {"backoffLimit": 1}}}});
    for (user, edit, words) in [
        (&bob, template.clone(), "nobody else may edit"),
        (&bob, json!({"metadata": {"annotations": {AUTHOR: "bob"}}}), "cannot be edited"),
        (&eve, json!({"spec": {"reruns": 1}}), "may not create jobs.batch"),
    ] {
        let refusal = user.patch(&sweep, edit).await.err().with_context(|| format!("no refusal with {words:?}"))?;
        ensure!(format!("{refusal:#}").contains(words), "{refusal:#}");
    }
    ada.patch(&sweep, template).await?;
    eve.patch(&sweep, json!({"spec": {"suspend": true}})).await?;
    eve.patch(&sweep, json!({"spec": {"cancelled": "0"}})).await?;

    let refusal = ada.roadstead_error(&["logs", "-n", &scene.namespace, "grid"]).await?;
    ensure!(refusal.contains("may not get pods/log"), "{refusal}");
    Ok(())
}

async fn a_sweep_says_what_blocks_it_and_goes_on_when_that_is_mended(scene: &Scene) -> Result<()> {
    scene.nodes(scene.hub(), 1, "2").await?;
    scene.queue(2).await?;
    let misspelt = scene.job("typo").spec(json!({"backofLimit": 1}));
    let refusal = submit(scene, scene.hub(), misspelt, "0-1").await.err().context("a misspelt field was taken")?;
    ensure!(refusal.to_string().contains("backofLimit"), "{refusal}");

    let stranger = scene.submit(scene.job("grid-1").cpu("9")).await?;
    let sweep = submit(scene, scene.hub(), scene.job("grid").runs("exit 0"), "0-1").await?;
    let blocked = scene.hub().until(&sweep, "has done what it can", |it| it.count("/status/succeeded") == 1).await?;
    ensure!(blocked.says("Task 1 cannot be created: another Job is named `grid-1`"), "{}", blocked.summary());
    ensure!(scene.hub().get(&stranger).await?.uid() == stranger.uid());
    scene.hub().delete(&stranger).await?;
    scene.hub().until(&sweep, "has succeeded", |sweep| sweep.has_condition("Finished", "Succeeded")).await.map(drop)
}

async fn a_sweep_loses_and_doubles_no_task_when_its_leader_is_killed(scene: &Scene) -> Result<()> {
    run_through_crashes(scene, 30, 8, 2).await
}

async fn run_through_crashes(scene: &Scene, tasks: u64, limit: usize, crashes: u64) -> Result<()> {
    let start = async || super::run(&scene.testbed, &["--leader-elect=false"]).await;
    let mut controller = start().await?;
    scene.nodes(scene.hub(), 1, &limit.to_string()).await?;
    scene.queue(limit as u32 * 3 / 4).await?;
    let audit = Audit::start(scene).await;
    let sweep = submit(scene, scene.hub(), scene.job("grid").runs("exit 0"), &format!("1-{tasks}%{limit}")).await?;
    let patience = Duration::from_secs(60 + tasks);
    let until_done = async |count: u64| {
        eventually_within(patience, &format!("{count} tasks have succeeded"), async || {
            let sweep = scene.hub().get(&sweep).await?;
            ensure!(sweep.count("/status/succeeded") >= count, "it has {}", sweep.summary());
            Ok(sweep)
        })
        .await
    };
    for crash in 0..crashes {
        until_done(1 + crash * tasks / crashes).await?;
        controller.kill().await?;
        controller = start().await?;
        if crash == 1 && tasks > 1000 {
            ten_jobs_keep_their_place(scene, &audit).await?;
        }
    }
    ensure!(until_done(tasks).await?.has_condition("Finished", "Succeeded"));
    let (runs, most) = audit.read(|seen| (Vec::from_iter(seen.runs.values().map(|run| run.index)), seen.most));
    ensure!(BTreeSet::from_iter(runs.clone()) == (1..=tasks).collect(), "some task was never admitted");
    ensure!(runs.len() as u64 == tasks, "{} Jobs were admitted for {tasks} tasks", runs.len());
    ensure!(most <= limit, "it had {most} Jobs at once");
    controller.stop().await
}

async fn a_sweeps_failed_tasks_keep_their_logs_and_run_again(scene: &Scene) -> Result<()> {
    let (hub, namespace) = (scene.hub(), scene.namespace.as_str());
    scene.queue(1).await?;
    let script = r#"echo "task $ROADSTEAD_TASK_INDEX of $(SEED)"; test $ROADSTEAD_TASK_INDEX != "$BAD" || exit 7"#;
    let flags = "--name grid -q main --array 1-3%1 --cluster member-1 --cpu 10m --image busybox -e BAD=1 --wait";
    let flags: Vec<_> =
        flags.split(' ').chain(["-e", "SEED=s$(ROADSTEAD_TASK_INDEX)", "--", "sh", "-c", script]).collect();
    let said = hub.roadstead_error(&[&["submit", "-n", namespace], &flags[..]].concat()).await?;
    ensure!(said.contains("1 of its 3 tasks did not succeed"), "{said}");

    // With a limit of one, only the last task still has its Job.
    ensure!(hub.find(&scene.job("grid-1")).await?.is_none());
    let told = hub.roadstead(&["why", "-n", namespace, "grid"]).await?;
    ensure!(told.contains("2/3 succeeded, 1 failed") && told.contains("exit code 7"), "{told}");
    let told = hub.roadstead(&["why", "-n", namespace, "grid_1"]).await?;
    ensure!(told.starts_with("sweep/grid_1 failed on member-1") && told.ends_with("  task 1 of s1\n"), "{told}");
    let log = hub.roadstead(&["logs", "-n", namespace, "grid"]).await?;
    ensure!(log.contains("[grid_1] task 1 of s1\n") && log.ends_with("[grid_3] task 3 of s3\n"), "{log}");
    ensure!(hub.roadstead_error(&["logs", "-n", namespace, "grid_2"]).await?.contains("were removed"));
    let records = hub.list(&Resource::CONFIG_MAPS, namespace, "").await?;
    ensure!(!json!(records).to_string().contains("of s1"), "a log is stored in the clear");
    let record = records.iter().find_map(|it| it.0["data"]["1"].as_str()).context("task 1 has no record")?;
    ensure_encrypted(&serde_json::from_str::<Value>(record)?["logTail"], "of s1")?;

    let sweep = sweep_of(scene, &scene.job("grid"), "");
    let mut pod = hub.get(&sweep).await?["spec"]["jobTemplate"]["spec"]["template"].clone();
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", "echo mended"]);
    hub.patch(&sweep, json!({"spec": {"jobTemplate": {"spec": {"template": pod}}}})).await?;
    hub.roadstead(&["retry", "-n", namespace, "grid"]).await?;
    let log = hub.roadstead(&["logs", "-n", namespace, "--follow", "grid_1"]).await?;
    ensure!(log == "mended\n", "{log}");
    hub.until(&sweep, "has succeeded", |sweep| sweep.has_condition("Finished", "Succeeded")).await.map(drop)
}

/// Fails unless `stored` is a kept log of bounded size in which `words` cannot be found, even once it is decoded.
pub(super) fn ensure_encrypted(stored: &Value, words: &str) -> Result<()> {
    let stored = stored.as_str().context("no log was kept")?;
    let decoded = BASE64_URL_SAFE_NO_PAD.decode(stored)?;
    ensure!(stored.len() <= 5500 && !String::from_utf8_lossy(&decoded).contains(words), "{stored}");
    Ok(())
}

/// Submits `job` with `--array`, and returns the sweep.
async fn submit(scene: &Scene, user: &Cluster, job: Object, array: &str) -> Result<Object> {
    let file = scene.testbed.write(&scene.name(&format!("{}.json", job.name())), &job.0.to_string())?;
    user.roadstead_json(&["submit", &file, "--array", array]).await
}

fn sweep_of(scene: &Scene, job: &Object, indexes: &str) -> Object {
    let metadata = json!({"labels": job["metadata"]["labels"], "annotations": job["metadata"]["annotations"]});
    let spec = json!({"indexes": indexes, "jobTemplate": {"metadata": metadata, "spec": job["spec"]}});
    manifest::object("roadstead.dev/v1alpha1", "Sweep", job.name()).in_namespace(&scene.namespace).spec(spec)
}

/// Waits until a task of `grid` has a Job, and returns that.
async fn task(scene: &Scene, index: u32) -> Result<Object> {
    scene.hub().until(&scene.job(&format!("grid-{index}")), "exists", |_| true).await
}

async fn until_no_task_is_left(scene: &Scene) -> Result<()> {
    eventually("the sweep's Jobs are gone", async || {
        let left = scene.hub().list(&Resource::JOBS, &scene.namespace, "roadstead.dev/sweep").await?;
        ensure!(left.is_empty(), "{} are left", left.len());
        Ok(())
    })
    .await
}

/// Waits until `roadstead why` gives an answer that passes a test.
pub(super) async fn until_answer(scene: &Scene, name: &str, test: impl Fn(&Object) -> bool) -> Result<Object> {
    eventually(&format!("`why {name}` answers as expected"), async || {
        let answer = scene.hub().roadstead_json(&["why", "-n", &scene.namespace, name]).await?;
        ensure!(test(&answer), "it says {}", answer.0);
        Ok(answer)
    })
    .await
}

/// The hub as a user who may do anything to these resources in the scene's namespace, and nothing else.
pub(super) async fn account(scene: &Scene, name: &str, resources: &[&str]) -> Result<Cluster> {
    const RBAC: &str = "rbac.authorization.k8s.io";
    let rules = json!([
        {"apiGroups": ["batch", "roadstead.dev"], "resources": resources, "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]},
    ]);
    let binding = json!({
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name}],
    });
    scene.submit(manifest::object("v1", "ServiceAccount", name)).await?;
    scene.submit(manifest::object(&format!("{RBAC}/v1"), "Role", name).with(json!({"rules": rules}))).await?;
    scene.submit(manifest::object(&format!("{RBAC}/v1"), "RoleBinding", name).with(binding)).await?;
    let user = scene.testbed.as_account(&scene.namespace, name).await?;
    eventually("the Role is in force", async || user.list(&Resource::CONFIG_MAPS, &scene.namespace, "").await).await?;
    Ok(user)
}

/// When a Job was created, to the second, and when it was admitted.
fn times_of(job: &Object) -> Option<(String, i64)> {
    Some((job.text("/metadata/creationTimestamp").to_owned(), job.admission()["start"].as_i64()?))
}

/// Watches the Jobs of a scene's tasks, without asking Roadstead.
struct Audit {
    tally: Arc<Tally>,
    _watch: Watch,
}

#[derive(Default)]
struct Tally(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    existing: BTreeSet<ObjectKey>,
    /// The most that existed at once.
    most: usize,
    /// Those that were admitted, by UID.
    runs: BTreeMap<String, Run>,
}

struct Run {
    index: u64,
    created: String,
    start: i64,
}

impl Audit {
    async fn start(scene: &Scene) -> Audit {
        // The copies that run tasks on the hub have the second label.
        let labels = "roadstead.dev/task,!roadstead.dev/job-uid";
        let scope = Scope::all(Resource::JOBS).in_namespace(&scene.namespace).with_labels(labels);
        let tally = Arc::new(Tally::default());
        let watch = Watches::new(scene.hub().connection.clone()).subscribe(scope, tally.clone());
        watch.synced().await;
        Audit { tally, _watch: watch }
    }

    fn read<T>(&self, read: impl FnOnce(&Seen) -> T) -> T {
        read(&self.tally.0.lock())
    }
}

impl Subscriber for Tally {
    fn apply(&self, raw: &Raw) {
        let (job, mut seen) = (Object(raw.parse::<Value>().unwrap_or_default()), self.0.lock());
        seen.existing.insert(raw.key().clone());
        seen.most = seen.most.max(seen.existing.len());
        if let Some((created, start)) = times_of(&job) {
            let index = job.text("/spec/template/spec/containers/0/env/0/value").parse().unwrap_or(u64::MAX);
            seen.runs.insert(job.uid().to_owned(), Run { index, created, start });
        }
    }

    fn delete(&self, key: &ObjectKey) {
        self.0.lock().existing.remove(key);
    }
}
