//! A user with rights in one namespace, on a hub with no live API. The test writes what the controllers would.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::future::try_join_all;
use roadstead_api::names;
use roadstead_api::sweep::Sweep;
use roadstead_runtime::{ClientOptions, Connection, ObjectKey, Resource};
use roadstead_sandbox::{Components, ControlPlane, Program};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt as _, AsyncRead, BufReader, Lines};
use tokio::process::Command;

use crate::{Outcome, roadstead, run};

const PATIENCE: Duration = Duration::from_secs(60);

const SETUP: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: user}
rules:
- apiGroups: ['', batch, workload.codeflare.dev, kueue.x-k8s.io, roadstead.dev]
  resources: [configmaps, jobs, appwrappers, localqueues, sweeps]
  verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: user}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: user}
subjects: [{kind: User, name: ada}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: gpu}
";

const MANIFEST: &str = "
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: busybox}]}}}
---
apiVersion: workload.codeflare.dev/v1beta1
kind: AppWrapper
metadata: {name: train}
spec: {resources: {}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {seed: '1'}
";

struct Hub {
    admin: Connection,
    user: PathBuf,
}

impl Hub {
    fn command(&self, arguments: &str) -> Command {
        let mut command = roadstead(arguments);
        command.env("KUBECONFIG", &self.user);
        command
    }

    async fn run(&self, arguments: &str, input: &str) -> Result<Outcome> {
        run(&mut self.command(arguments), input).await
    }

    async fn set_status(&self, job: &str, status: Value) -> Result<()> {
        let key = ObjectKey::new("default", job);
        self.admin.merge_patch_status(&Resource::JOBS, &key, json!({ "status": status })).await?;
        Ok(())
    }

    async fn admit(&self, job: &str) -> Result<()> {
        let key = ObjectKey::new("default", job);
        let uid = self.admin.get(&Resource::JOBS, &key).await?.uid().to_owned();
        let admission = json!({ "uid": uid, "cluster": "east", "attempt": 1 });
        let annotations = json!({ names::ADMISSION_ANNOTATION: admission.to_string() });
        let patch = json!({ "metadata": { "annotations": annotations }, "spec": { "suspend": false } });
        self.admin.merge_patch(&Resource::JOBS, &key, patch).await?;
        Ok(())
    }
}

async fn read_until(lines: &mut Lines<BufReader<impl AsyncRead + Unpin>>, wanted: &str) -> Result<()> {
    let found = async {
        while !lines.next_line().await?.context("the output ended")?.contains(wanted) {}
        Ok(())
    };
    tokio::time::timeout(PATIENCE, found).await?.map_err(|error: anyhow::Error| error.context(wanted.to_owned()))
}

#[tokio::test]
async fn a_user_submits_inspects_and_cancels() -> Result<()> {
    roadstead_runtime::install_crypto();
    let plane = ControlPlane::start(Components::ApiServer).await?;
    let hub = Hub {
        admin: Connection::infer(Some(plane.kubeconfig()), None, ClientOptions::default()).await?,
        user: plane.kubeconfig_for("ada", &[])?,
    };
    run(roadstead("crds --apply").env("KUBECONFIG", plane.kubeconfig()), "").await?.success();
    let mut kubectl = Command::new(Program::Kubectl.fetch().await?);
    kubectl.args(["apply", "-f", "-", "--cache-dir="]).env("KUBECONFIG", plane.kubeconfig());
    run(kubectl.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::null()), SETUP).await?.success();
    let role_is_in_force = async {
        while hub.run("jobs", "").await?.status != 0 {}
        anyhow::Ok(())
    };
    tokio::time::timeout(PATIENCE, role_is_in_force).await.context("the user may not list jobs")??;

    one_bad_object_creates_nothing(&hub).await?;
    a_manifest_is_submitted_and_listed(&hub).await?;
    names_must_be_unambiguous(&hub).await?;
    waiting_reports_how_the_job_ended(&hub).await?;
    tasks_are_cancelled_side_by_side(&hub).await
}

async fn one_bad_object_creates_nothing(hub: &Hub) -> Result<()> {
    let misspelt = MANIFEST.replace("resources: {}", "resources: {}, prioirty: 1");
    hub.run("submit -", &misspelt).await?.refusal("document 2 (line 7)");
    hub.run("submit - -n kube-system", MANIFEST).await?.refusal("forbidden");
    assert_eq!(hub.run("jobs", "").await?.success(), "");
    assert!(hub.admin.get_opt(&Resource::CONFIG_MAPS, &ObjectKey::new("default", "settings")).await?.is_none());
    Ok(())
}

async fn a_manifest_is_submitted_and_listed(hub: &Hub) -> Result<()> {
    let submitted = hub.run("submit -f -", MANIFEST).await?;
    assert!(submitted.stderr.contains("no LocalQueue `default` (it has `gpu`)"), "{submitted:?}");
    assert_eq!(submitted.success(), "configmap/settings applied\njob/train submitted\nappwrapper/train submitted\n");
    hub.run("submit -", MANIFEST).await?.refusal("roadstead cancel job/train");

    let changed = MANIFEST.replace("train", "tune").replace("'1'", "'2'");
    assert_eq!(hub.run("submit - -o name -q gpu", &changed).await?.success(), "job/tune\nappwrapper/tune\n");
    let settings = hub.admin.get(&Resource::CONFIG_MAPS, &ObjectKey::new("default", "settings")).await?;
    assert_eq!(settings.parse::<Value>()?["data"]["seed"], "2");

    let waits = json!({ "type": names::ADMITTED_CONDITION, "status": "False", "reason": "NoRoom", "message": "Full" });
    hub.set_status("train", json!({ "conditions": [waits] })).await?;
    let listed = hub.run("jobs", "").await?;
    assert!(listed.stderr.contains("live API"), "{listed:?}");
    let listed = listed.success();
    assert!(listed.lines().count() == 5 && listed.contains("NoRoom"), "{listed}");
    assert!(hub.run("why job/train", "").await?.success().starts_with("job/train is waiting.\nFull.\n"));
    hub.run("logs job/train", "").await?.refusal("is waiting");
    hub.run("jobs -A", "").await?.refusal("forbidden");
    hub.run("quota", "").await?.refusal("live API");
    Ok(())
}

async fn names_must_be_unambiguous(hub: &Hub) -> Result<()> {
    hub.run("why train", "").await?.refusal("`job/train` or `appwrapper/train`");
    hub.run("cancel job/train nothing", "").await?.refusal("there is no job `nothing`");
    assert_eq!(hub.run("cancel aw/train", "").await?.success(), "appwrapper/train cancelled\n");
    assert_eq!(hub.run("cancel train job/tune aw/tune", "").await?.success().lines().count(), 3);
    assert_eq!(hub.run("jobs -o name", "").await?.success(), "");
    Ok(())
}

async fn waiting_reports_how_the_job_ended(hub: &Hub) -> Result<()> {
    let mut watch = hub.command("jobs --watch").spawn()?;
    let mut rows = BufReader::new(watch.stdout.take().context("no stdout")?).lines();
    let time = "2030-01-01T00:00:00Z";
    let ended = |types: [&str; 2]| types.map(|name| json!({ "type": name, "status": "True" }));
    let succeeded =
        json!({ "startTime": time, "completionTime": time, "conditions": ended(["SuccessCriteriaMet", "Complete"]) });
    let failed = json!({ "startTime": time, "conditions": ended(["FailureTarget", "Failed"]) });

    for (name, end, last_words, status) in [
        ("good", Some(succeeded), "job/good succeeded on east", 0),
        ("bad", Some(failed), "error: job/bad failed", 1),
        ("gone", None, "was deleted before it finished", 1),
    ] {
        let mut submit = hub.command(&format!("submit --wait -q gpu --image busybox --name {name}")).spawn()?;
        let mut progress = BufReader::new(submit.stderr.take().context("no stderr")?).lines();
        read_until(&mut progress, "is waiting").await?;
        hub.admit(name).await?;
        read_until(&mut progress, "is starting on east").await?;
        read_until(&mut rows, "Starting").await?;
        hub.run(&format!("logs {name}"), "").await?.refusal("on cluster `east`");

        if let Some(end) = end {
            hub.set_status(name, end).await?;
            read_until(&mut rows, if status == 0 { "Succeeded" } else { "Failed" }).await?;
        }
        hub.run(&format!("cancel {name}"), "").await?.success();
        read_until(&mut progress, last_words).await?;
        assert_eq!(submit.wait().await?.code(), Some(status));
    }
    Ok(())
}

async fn tasks_are_cancelled_side_by_side(hub: &Hub) -> Result<()> {
    hub.run("submit -q gpu --image busybox --name grid --array 0-9", "").await?.success();
    let commands = Vec::from_iter((0..8).map(|index| format!("cancel grid_{index}")));
    for outcome in try_join_all(commands.iter().map(|command| hub.run(command, ""))).await? {
        outcome.success();
    }
    let sweep = hub.admin.get(&Resource::of::<Sweep>(), &ObjectKey::new("default", "grid")).await?;
    assert_eq!(sweep.parse::<Value>()?["spec"]["cancelled"], "0-7");
    Ok(())
}
