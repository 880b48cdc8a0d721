//! Carries out backup Pgtasks, where there is no operator to.
//!
//! The operator makes a Job, which feeds a line to a shell in the repository's pod. This runs pgBackRest in that pod
//! directly, and puts a failure on the task too. A task is taken by compare-and-swap, and marked as ours, so that one
//! which an operator took is never run again, and one that we took is seen to its end by the next process.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use roadstead_api::crunchy::{Pgcluster, Pgtask};
use roadstead_api::schedule::BackupType;
use roadstead_api::timestamp::stored;
use roadstead_runtime::{ApiError, LeaderQueue, ObjectKey, Raw, Resource, Subscriber, Urgency};
use serde_json::json;

use super::backup::{CONTAINER, annotation, repository_labels};
use super::config::go_bool;
use super::is_name;
use crate::run::Outcome;
use crate::target::exec::{Container, only_pod};
use crate::target::options;
use crate::target::pgbackrest::{Backup, Command};
use crate::{Context, Problem};

/// On a task: when we took it.
pub(super) const TAKEN_ANNOTATION: &str = "roadstead.dev/taken";

// The operator's own words: two for `spec.status`, and one for `status.state`.
pub(super) const COMPLETED: &str = "job completed";
pub(super) const FAILED: &str = "job error";
const PROCESSED: &str = "pgtask Processed";

/// Each holds a connection for as long as its backup takes.
const BACKUPS_AT_ONCE: usize = 64;

/// A task spells out what a schedule leaves to the scheduler and the operator.
const TASK_OPTIONS: [&str; 6] = ["stanza", "type", "db-host", "db-path", "pg1-host", "pg1-path"];

#[derive(Default)]
pub(super) struct Executor {
    /// The tasks that are still to be carried out. A standby keeps nothing else.
    open: Mutex<BTreeSet<ObjectKey>>,
    queue: LeaderQueue<ObjectKey>,
}

impl Executor {
    pub fn start(context: &Context) -> Arc<Self> {
        let (executor, context) = (Arc::new(Self::default()), context.clone());
        let leader = executor.clone();
        // A backup may take hours, and the next process takes it up. So none is waited for on shutdown.
        context.shutdown.clone().spawn_cancellable(async move {
            context.fence.opened().await;
            let queue = leader.queue.open();
            leader.open.lock().iter().for_each(|key| queue.add(key.clone(), Urgency::Urgent));
            let handler = |key: ObjectKey| {
                let (context, is_wanted) = (context.clone(), leader.open.lock().contains(&key));
                async move { if is_wanted { carry_out(&context, &key).await.map(|()| None) } else { Ok(None) } }
            };
            queue.run(BACKUPS_AT_ONCE, &context.shutdown, handler).await;
        });
        executor
    }

    /// Drops the tasks of a namespace that is no longer watched.
    pub fn forget(&self, namespace: &str) {
        self.open.lock().retain(|key| key.namespace != namespace);
    }
}

impl Subscriber for Executor {
    fn apply(&self, object: &Raw) {
        if object.parse().is_ok_and(|task| is_open(&task)) {
            self.open.lock().insert(object.key().clone());
            self.queue.add(object.key().clone(), Urgency::Urgent);
        } else {
            self.delete(object.key());
        }
    }

    fn delete(&self, key: &ObjectKey) {
        self.open.lock().remove(key);
    }
}

fn parameter<'a>(task: &'a Pgtask, key: &str) -> &'a str {
    task.spec.parameters.as_ref().and_then(|parameters| parameters.get(key)).map_or("", String::as_str)
}

fn is_open(task: &Pgtask) -> bool {
    let is_backup = task.spec.tasktype == "backrest" && parameter(task, "backrest-command") == "backup";
    let is_anothers = task.status.state == PROCESSED && annotation(task, TAKEN_ANNOTATION).is_none();
    is_backup && !is_anothers && task.spec.status.is_empty()
}

async fn carry_out(context: &Context, key: &ObjectKey) -> Result<()> {
    let (hub, tasks) = (&context.hub, Resource::of::<Pgtask>());
    let task = hub.get_opt(&tasks, key).await?.map(|task| task.parse::<Pgtask>()).transpose()?;
    let Some(task) = task.filter(is_open) else { return Ok(()) };
    let taken = annotation(&task, TAKEN_ANNOTATION).and_then(|time| time.parse::<Timestamp>().ok());
    let began = taken.unwrap_or_else(|| stored(Timestamp::now()).0);
    if taken.is_none() {
        let metadata =
            json!({"resourceVersion": task.metadata.resource_version, "annotations": {TAKEN_ANNOTATION: began}});
        let patch = json!({"metadata": metadata, "status": {"state": PROCESSED, "message": "The backup is under way"}});
        hub.merge_patch(&tasks, key, patch).await.context("cannot take the Pgtask")?;
    }

    let mut labels = Vec::new();
    let (status, message) = match prepare(context, key, &task).await? {
        Err(message) => (FAILED, message),
        Ok((container, commands)) => {
            let (hub, fence) = (hub.clone(), context.fence.clone());
            let backup = Backup { hub, fence, container, began, is_resumed: taken.is_some() };
            let mut commands = commands.iter();
            loop {
                let Some(command) = commands.next() else {
                    break (COMPLETED, format!("Made {}", labels.join(" and ")));
                };
                match backup.make(command).await {
                    Outcome::Succeeded(findings) => labels.push(findings.backup),
                    Outcome::Failed(Problem { message, .. }) | Outcome::Skipped(Problem { message, .. }) => {
                        break (FAILED, message);
                    }
                }
            }
        }
    };
    tracing::info!(task = %key, status, "a Pgtask ended");
    // The UID keeps this off a later task of the same name.
    let patch =
        json!({"metadata": {"uid": task.metadata.uid}, "spec": {"status": status}, "status": {"message": message}});
    match hub.merge_patch(&tasks, key, patch).await {
        Err(error) if !error.is_not_found() => Err(error).context("cannot record how the Pgtask ended"),
        _ => Ok(()),
    }
}

/// Where to run what, or why that cannot be done. A task's author chooses neither the pod nor the program.
async fn prepare(
    Context { hub, .. }: &Context,
    key: &ObjectKey,
    task: &Pgtask,
) -> Result<Result<(Container, Vec<Command>), String>, ApiError> {
    let (name, namespace) = (parameter(task, "pg-cluster"), &key.namespace);
    if !is_name(name) {
        return Ok(Err("The parameter `pg-cluster` must name a Pgcluster".to_owned()));
    }
    let cluster = hub.get_opt(&Resource::of::<Pgcluster>(), &ObjectKey::new(namespace, name)).await?;
    let cluster: Pgcluster = cluster.and_then(|cluster| cluster.parse().ok()).unwrap_or_default();
    let repository = only_pod(hub, namespace, &repository_labels(name)).await?;
    let primary = only_pod(hub, namespace, &format!("pg-cluster={name},role in (promoted,master)")).await?;
    Ok(repository.and_then(|repository| {
        let pod = ObjectKey::new(namespace, repository.metadata.name.unwrap_or_default());
        Ok((Container { pod, name: CONTAINER.to_owned() }, commands(task, &cluster, &primary?)?))
    }))
}

/// One for each kind of storage.
fn commands(task: &Pgtask, cluster: &Pgcluster, primary: &Pod) -> Result<Vec<Command>, String> {
    let given = options::check(parameter(task, "backrest-opts"), &TASK_OPTIONS);
    let given = given.map_err(|cause| format!("The parameter `backrest-opts`: {cause}"))?;
    let (stanza, mut options): (Vec<_>, Vec<_>) = given.into_iter().partition(|option| option.starts_with("--stanza="));
    let kind = options.iter().find_map(|option| options::type_named(option.strip_prefix("--type=")?));

    let variables = primary.spec.iter().flat_map(|spec| spec.containers.first()).flat_map(|it| it.env.iter().flatten());
    let path = variables.filter(|variable| variable.name == "PGBACKREST_DB_PATH").find_map(|it| it.value.as_ref());
    for (name, value) in [("host", primary.status.as_ref().and_then(|status| status.pod_ip.as_ref())), ("path", path)] {
        let spellings = [format!("--db-{name}="), format!("--pg1-{name}=")];
        if !options.iter().any(|option| spellings.iter().any(|spelling| option.starts_with(spelling))) {
            let value = value.ok_or("The primary's pod needs an address, and the variable PGBACKREST_DB_PATH")?;
            options.push(format!("{}{value}", spellings[0]));
        }
    }

    let of_cluster = cluster.spec.backrest_storage_types.as_ref().filter(|types| !types.is_empty());
    let storage =
        of_cluster.map_or_else(|| parameter(task, "backrest-storage-type").to_owned(), |types| types.join(","));
    let skips_tls = go_bool(parameter(task, "backrest-s3-verify-tls")) == Some(false);
    let command = |storage: &str| {
        let more: &[&str] = match storage.trim() {
            "" | "local" | "posix" => &[],
            "s3" if skips_tls => &["--repo1-type=s3", "--no-repo1-s3-verify-tls"],
            "s3" => &["--repo1-type=s3"],
            "gcs" => &["--repo1-type=gcs"],
            other => return Err(format!("`{other:.32}` is not a type of storage")),
        };
        let place = stanza.iter().cloned().chain(more.iter().map(|&option| option.to_owned())).collect();
        Ok(Command { kind: kind.unwrap_or(BackupType::Incremental), place, options: options.clone() })
    };
    storage.split(',').map(command).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;

    fn lines(parameters: Value, cluster: Value) -> Result<Vec<String>, String> {
        let container = json!({"name": "database", "env": [{"name": "PGBACKREST_DB_PATH", "value": "/pgdata/db"}]});
        let primary =
            from_value(json!({"spec": {"containers": [container]}, "status": {"podIP": "10.0.0.5"}})).unwrap();
        let task = from_value(json!({"spec": {"parameters": parameters}})).unwrap();
        let commands = commands(&task, &from_value(json!({"spec": cluster})).unwrap(), &primary)?;
        Ok(commands.into_iter().map(|command| [command.place, command.options].concat().join(" ")).collect())
    }

    #[test]
    fn a_standby_keeps_only_the_tasks_that_are_open() {
        let executor = Executor::default();
        let show = |namespace: &str, name: &str, status: &str| {
            let spec = json!({"tasktype": "backrest", "status": status, "parameters": {"backrest-command": "backup"}});
            let task = json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec});
            executor.apply(&Raw::from_object(task).unwrap());
        };
        for (namespace, name) in [("pgo", "waits"), ("pgo", "ends"), ("pgo", "goes"), ("other", "waits")] {
            show(namespace, name, "");
        }
        assert_eq!(executor.open.lock().len(), 4);
        show("pgo", "ends", COMPLETED);
        executor.delete(&ObjectKey::new("pgo", "goes"));
        executor.forget("other");
        assert_eq!(*executor.open.lock(), BTreeSet::from([ObjectKey::new("pgo", "waits")]));
    }

    #[test]
    fn each_storage_gets_its_command() {
        let both = json!({"backrest-opts": "--stanza=db --type=full ", "backrest-storage-type": "local,s3"});
        assert_eq!(
            lines(both, json!({})).unwrap(),
            [
                "--stanza=db --type=full --db-host=10.0.0.5 --db-path=/pgdata/db",
                "--stanza=db --repo1-type=s3 --type=full --db-host=10.0.0.5 --db-path=/pgdata/db",
            ]
        );
        let own = json!({"backrest-opts": "--pg1-host=db --db-path=/d", "backrest-s3-verify-tls": "false"});
        assert_eq!(
            lines(own, json!({"backrestStorageTypes": ["s3"]})).unwrap(),
            ["--repo1-type=s3 --no-repo1-s3-verify-tls --pg1-host=db --db-path=/d"]
        );
        assert!(lines(json!({"backrest-opts": "--type=full;id"}), json!({})).unwrap_err().contains("may have only"));
    }
}
