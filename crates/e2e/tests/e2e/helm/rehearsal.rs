//! What an operator does in a year, under load: an upgrade, a rollback, new credentials for a member, and a restore.
//!
//! The witness is a file of the host, to which every pod adds its Job's name. No snapshot turns that back.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use jiff::{Timestamp, ToSpan as _};
use parking_lot::Mutex;
use roadstead_e2e::{NAMESPACE, Object, Scene, eventually, eventually_within, labs::Account, manifest};
use roadstead_runtime::{ObjectKey, Resource};
use roadstead_sandbox::HUB;
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval};

use super::{
    anywhere,
    components::{enrol, offload, read_offloaded_log, schedule, site},
    release::{CHART, helm, kubectl},
};

const ARRIVALS: Duration = Duration::from_secs(2);
const PERIOD: i64 = 15;
/// Kubernetes itself takes a while to find its feet after a restore.
const RECOVERY: Duration = Duration::from_secs(240);

struct Load<'a> {
    scene: &'a Scene,
    folder: &'a Path,
    accepted: Mutex<Vec<Object>>,
}

pub async fn nothing_is_lost_under_load(scene: &Scene) -> Result<()> {
    let (hub, folder) = (scene.hub(), tempfile::tempdir()?);
    let load = Load { scene, folder: folder.path(), accepted: Mutex::default() };
    scene.queue(6).await?;
    let delegate = offload(scene).await?;
    let (learner, machine) = enrol(scene).await?;
    eventually("the learner types", async || learner.terminal(&machine).await?.run("echo notes >/tmp/work").await)
        .await?;
    let mut long = Vec::new();
    for cluster in [HUB, "member-1"] {
        long.push(scene.start(load.long_job(&format!("long-{cluster}"), cluster), 1).await?);
    }
    let policy = json!({"catchUp": "All", "overlap": "Queue", "history": {"succeeded": 100}});
    // A run's Jobs are named after it, and it after its schedule and slot.
    let own_name = json!({"fieldRef": {"fieldPath": "metadata.labels['batch.kubernetes.io/job-name']"}});
    let tick = (load.job("tick", "").runs("echo $JOB | cut -d- -f1-4 >>/witness/runs"))
        .container(json!({"env": [{"name": "JOB", "valueFrom": own_name}]}));
    let tick = scene.submit(schedule(&format!("@every {PERIOD}s"), &tick).spec(policy)).await?;

    let operations = async {
        load.goes_on("the start").await?;
        upgrade_and_roll_back(&load).await?;
        rotate_credentials(&load).await?;
        restore(&load).await
    };
    let in_doubt = tokio::select! {
        outcome = operations => outcome?,
        Err(error) = load.submit_for_ever() => return Err(error),
    };

    let end = Timestamp::now();
    fs::write(folder.path().join("end"), "")?;
    let accepted = [long, load.accepted.lock().clone()].concat();
    for job in &accepted {
        // The restored hub never heard of those that came after its snapshot, so their authors send them again.
        if hub.find(job).await?.is_none() {
            ensure!(in_doubt.forgotten.contains(job.name()), "{job} is lost");
            scene.submit(load.job(job.name(), "")).await?;
        }
    }
    for job in &accepted {
        scene.succeeded(job).await?;
    }
    let created: Timestamp = tick.text("/metadata/creationTimestamp").parse()?;
    let slots = Vec::from_iter(created.series(PERIOD.seconds()).skip(1).take_while(|slot| *slot < end));
    eventually_within(RECOVERY, "every slot has run", async || {
        let runs = load.runs()?;
        let has_run =
            |slot: &Timestamp| runs.keys().any(|name| name.ends_with(&slot.strftime("%Y%m%d-%H%M%S").to_string()));
        let lost = Vec::from_iter(slots.iter().filter(|slot| !has_run(slot)));
        ensure!(lost.is_empty(), "{lost:?} have not");
        Ok(())
    })
    .await?;

    let runs = load.runs()?;
    for (name, count) in &runs {
        let most = if in_doubt.begun.contains(name) { 2 } else { 1 };
        ensure!(*count <= most, "`{name}` ran {count} times");
    }
    ensure!(accepted.iter().all(|job| runs.contains_key(job.name())), "a Job succeeded without running");

    let still = scene.member(1).get(&delegate).await?;
    ensure!(still.uid() == delegate.uid() && still.phase() == "Running", "the offloaded pod has {}", still.summary());
    read_offloaded_log(scene).await?;
    let learner = Account { site: site(scene).await?, ..learner };
    let screen = learner.terminal(&machine).await?.run("cat /tmp/work").await?;
    ensure!(screen.contains("notes"), "the learner's file is gone: {screen:?}");
    for object in accepted.iter().chain([&tick]) {
        hub.delete(object).await?;
    }
    eventually("the member has no Job left", async || {
        let left = scene.member(1).list(&Resource::JOBS, &scene.namespace, "").await?;
        ensure!(left.is_empty(), "it has {:?}", Vec::from_iter(left.iter().map(Object::name)));
        Ok(())
    })
    .await?;
    hub.roadstead(&["doctor"]).await?;
    let twice = runs.values().filter(|count| **count > 1).count();
    println!("{} Jobs and {} slots ran. The restore made {twice} of them run again.", accepted.len(), slots.len());
    Ok(())
}

pub async fn going_back_to_the_observer_frees_the_cluster(scene: &Scene) -> Result<()> {
    helm(&scene.testbed, &["rollback", "roadstead", "1", "--wait"]).await?;
    let kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations,apiservices";
    let left = kubectl(&scene.testbed, &["get", kinds, "-o=name"]).await?;
    ensure!(!left.contains("/roadstead") && !left.contains(".live."), "the API server still calls Roadstead:\n{left}");
    Ok(())
}

/// The installed definition is first made to lack a field, as the release before would have.
async fn upgrade_and_roll_back(load: &Load<'_>) -> Result<()> {
    let (hub, testbed, member) = (load.scene.hub(), &load.scene.testbed, manifest::member_cluster("member-1"));
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/preference";
    let (definitions, key) =
        (Resource::CUSTOM_RESOURCE_DEFINITIONS, ObjectKey::cluster("memberclusters.roadstead.dev"));
    hub.connection.json_patch(&definitions, &key, json!([{"op": "remove", "path": field}])).await?;
    let takes = async |is_known: bool| {
        let written = hub.patch(&member, json!({"spec": {"preference": 7}})).await?;
        ensure!((written.count("/spec/preference") == 7) == is_known, "it has {}", written["spec"]);
        Ok(())
    };
    eventually("the field is unknown", async || takes(false).await).await?;

    let runs = async |tag: &str| {
        let pods = hub.list(&Resource::PODS, NAMESPACE, "app.kubernetes.io/name=roadstead").await?;
        ensure!(pods.iter().all(|pod| pod.text("/spec/containers/0/image").ends_with(tag)), "old pods are left");
        Ok(())
    };
    helm(testbed, &["upgrade", "roadstead", CHART, "--reuse-values", "--set=image.tag=next", "--wait"]).await?;
    eventually("every pod is new", async || runs(":next").await).await?;
    takes(true).await?;
    load.goes_on("the upgrade").await?;

    helm(testbed, &["rollback", "roadstead", "2", "--wait"]).await?;
    eventually("every pod is old again", async || runs(env!("CARGO_PKG_VERSION")).await).await?;
    load.goes_on("the rollback").await?;
    ensure!(hub.get(&member).await?.count("/spec/preference") == 7, "the rollback lost the new field's value");
    Ok(())
}

async fn rotate_credentials(load: &Load<'_>) -> Result<()> {
    let (scene, member) = (load.scene, load.scene.member(1));
    let stored = manifest::object("v1", "Secret", "member-member-1").in_namespace(NAMESPACE);
    let before = scene.hub().get(&stored).await?;
    let token = member.list(&Resource::SECRETS, NAMESPACE, "").await?.pop().context("the member has no token")?;
    member.delete(&token).await?;
    scene.testbed.join(member).await?;
    ensure!(scene.hub().get(&stored).await?["data"] != before["data"], "the hub has the same credentials");
    // An API server remembers a token for a while, so only a restart shows that the old one is no longer used.
    scene.testbed.sandbox.restart_api_server(&member.name).await?;
    load.goes_on("the rotation").await
}

/// What a restore is allowed to have done.
struct InDoubt {
    /// Had not ended at the snapshot, and had begun by the restore.
    begun: BTreeSet<String>,
    /// Were accepted in between.
    forgotten: BTreeSet<String>,
}

async fn restore(load: &Load<'_>) -> Result<InDoubt> {
    let Load { scene, folder, .. } = load;
    let (sandbox, file) = (&scene.testbed.sandbox, folder.join("snapshot"));
    let before = scene.hub().list(&Resource::JOBS, &scene.namespace, "").await?;
    let had = |name: &str| before.iter().find(|job| job.name() == name);
    sandbox.snapshot(HUB, &file).await?;
    let orphan = scene.start(load.long_job("orphan", "member-1"), 1).await?;
    load.goes_on("the snapshot").await?;

    sandbox.restore(HUB, &file).await?;
    let is_settled = |name: &str| had(name).is_some_and(Object::has_succeeded) || name.starts_with("long");
    let begun = load.runs()?.into_keys().filter(|name| !is_settled(name)).collect();
    let accepted = Vec::from_iter(load.accepted.lock().iter().map(|job| job.name().to_owned()));
    let forgotten = accepted.into_iter().filter(|name| had(name).is_none()).collect();
    ensure!(scene.hub().find(&orphan).await?.is_none(), "the hub did not go back");
    eventually_within(RECOVERY, "what the hub has forgotten is stopped", async || {
        ensure!(scene.pods(&orphan).await?.is_empty(), "it runs on");
        Ok(())
    })
    .await?;
    load.goes_on("the restore").await?;
    Ok(InDoubt { begun, forgotten })
}

impl Load<'_> {
    fn job(&self, name: &str, script: &str) -> Object {
        (anywhere(self.scene.plain_job(name)).cpu("1").in_queue("main"))
            .runs(&format!("echo {name} >>/witness/runs; {script}"))
            .container(json!({"volumeMounts": [{"name": "witness", "mountPath": "/witness"}]}))
            .pod_spec(json!({"volumes": [{"name": "witness", "hostPath": {"path": self.folder}}]}))
    }

    fn long_job(&self, name: &str, cluster: &str) -> Object {
        self.job(name, "until [ -e /witness/end ]; do sleep 1; done").on_cluster(cluster)
    }

    fn runs(&self) -> Result<BTreeMap<String, usize>> {
        let mut runs = BTreeMap::new();
        for name in fs::read_to_string(self.folder.join("runs"))?.lines() {
            *runs.entry(name.to_owned()).or_default() += 1;
        }
        Ok(runs)
    }

    /// To the hub and the member in turn. A client tries again while the hub is away.
    async fn submit_for_ever(&self) -> Result<()> {
        let mut arrivals = interval(ARRIVALS);
        arrivals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for (number, cluster) in [HUB, "member-1"].into_iter().cycle().enumerate() {
            arrivals.tick().await;
            let job = self.job(&format!("job-{number}"), "sleep 1").on_cluster(cluster);
            self.accepted.lock().push(job.clone());
            eventually_within(RECOVERY, &format!("{job} is accepted"), async || {
                match self.scene.hub().find(&job).await? {
                    Some(_) => Ok(()),
                    None => self.scene.submit(job.clone()).await.map(drop),
                }
            })
            .await?;
        }
        Ok(())
    }

    /// Waits until Jobs that come from now on have succeeded in both clusters.
    async fn goes_on(&self, after: &str) -> Result<()> {
        let next = self.accepted.lock().len();
        for number in [next, next + 1] {
            let job = self.scene.plain_job(&format!("job-{number}"));
            eventually_within(RECOVERY, &format!("work goes on after {after}"), async || {
                let job = self.scene.hub().get(&job).await?;
                ensure!(job.has_succeeded(), "{job} has {}", job.summary());
                Ok(())
            })
            .await?;
        }
        println!("Work goes on after {after}.");
        Ok(())
    }
}
