//! A backup, asked of the operator by a Pgtask.
//!
//! The operator acts only on a task's creation, and does nothing if the Job's name is taken. So both the old Job and
//! the old task must be gone first, and the new Job must be seen to appear.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::crunchy::{Pgtask, PgtaskSpec};
use roadstead_api::schedule::{BackupType, RUN_ANNOTATION, WorkKind};
use roadstead_api::timestamp::later;
use roadstead_runtime::{ApiError, Propagation, Raw, Resource};
use serde_json::json;

use super::executor::{COMPLETED, FAILED, TAKEN_ANNOTATION};
use super::{Config, Generation, cluster, make_way, observe_job};
use crate::run::{Findings, Progress};
use crate::target::exec::only_pod;
use crate::target::{Attempt, dispatched, job, options};

/// How long the operator has to make a task's Job.
const TIME_TO_TAKE_UP: Duration = Duration::from_secs(30);

pub(super) const CONTAINER: &str = "database";

#[derive(Debug)]
pub(crate) struct Request {
    pub cluster: String,
    pub kind: BackupType,
    pub storage: String,
    pub options: Vec<String>,
}

impl Request {
    pub async fn start(&self, attempt: &Attempt<'_>, config: &Config) -> Result<Progress, ApiError> {
        let (kind, hub, tasks) = (options::type_name(self.kind), attempt.hub(), Resource::of::<Pgtask>());
        let name = format!("{}-{kind}-sch-backup", self.cluster);
        let earlier = observe_task(attempt, &name).await?;
        if earlier.as_ref().is_some_and(|task| annotation(task, RUN_ANNOTATION) == Some(&attempt.name)) {
            return Ok(dispatched(WorkKind::Pgtask, &name));
        }
        let cluster = match cluster(attempt, &self.cluster).await? {
            Ok(cluster) => cluster,
            Err(ended) => return Ok(ended),
        };
        let pod = match only_pod(hub, attempt.namespace(), &repository_labels(&self.cluster)).await? {
            Ok(pod) => pod.metadata.name.unwrap_or_default(),
            Err(message) => return Ok(Progress::failed("NoPod", message)),
        };
        if let Some(waiting) = make_way(attempt, &name, observe_job(attempt, &name).await?).await? {
            return Ok(waiting);
        }
        if let Some(uid) = earlier.and_then(|task| task.metadata.uid) {
            hub.delete(&tasks, &attempt.handle.beside(&name), Some(&uid), Propagation::Background).await?;
        }

        let image_prefix = match config.generation(&cluster) {
            Generation::Early => &cluster.spec.pgoimageprefix,
            Generation::Late => &cluster.spec.ccpimageprefix,
        };
        let parameters = [
            ("job-name", name.clone()),
            ("pg-cluster", self.cluster.clone()),
            ("podname", pod),
            ("containername", CONTAINER.to_owned()),
            ("backrest-command", "backup".to_owned()),
            ("backrest-opts", format!("--stanza=db --type={kind} {}", self.options.join(" "))),
            ("backrest-storage-type", self.storage.clone()),
            ("backrest-s3-verify-tls", config.verifies_tls(&cluster).to_string()),
            ("image-prefix", image_prefix.clone()),
        ];
        let parameters = Some(BTreeMap::from(parameters.map(|(key, value)| (key.to_owned(), value))));
        let spec =
            PgtaskSpec { name: name.clone(), tasktype: "backrest".to_owned(), status: String::new(), parameters };
        let mut task = json!(Pgtask { spec, ..Pgtask::default() });
        task["metadata"] = json!({"name": name, "annotations": attempt.stamp()});
        hub.create(&tasks, attempt.namespace(), task).await?;
        Ok(dispatched(WorkKind::Pgtask, &name))
    }
}

pub(crate) async fn follow(attempt: &Attempt<'_>, name: &str) -> Result<Progress, ApiError> {
    // A failure shows only on the Job.
    if let Some(job) = observe_job(attempt, name).await? {
        return job::progress(attempt, name, &job).await;
    }
    let task = observe_task(attempt, name).await?;
    let Some(task) = task.filter(|task| annotation(task, RUN_ANNOTATION) == Some(&attempt.name)) else {
        return Ok(Progress::Gone);
    };
    let created = task.metadata.creation_timestamp.as_ref().map_or(attempt.run.started(), |time| time.0);
    let time_left = Duration::try_from(later(created, TIME_TO_TAKE_UP).duration_since(Timestamp::now()));
    Ok(if task.spec.status.starts_with(COMPLETED) {
        Progress::succeeded(Findings::default())
    } else if task.spec.status.starts_with(FAILED) {
        Progress::failed("BackupFailed", &task.status.message)
    } else if annotation(&task, TAKEN_ANNOTATION).is_some() {
        Progress::UNDER_WAY
    } else if let Ok(time_left) = time_left {
        attempt.look_again_after(time_left);
        Progress::Waiting(format!("It waits for the operator to take up Pgtask `{name}`"))
    } else {
        let message = format!("No Job has appeared for Pgtask `{name}`; check the operator, or pass `--run-backups`");
        Progress::failed("NoJob", message)
    })
}

pub(super) fn repository_labels(cluster: &str) -> String {
    format!("pg-cluster={cluster},pgo-backrest-repo")
}

pub(super) fn annotation<'a>(task: &'a Pgtask, key: &str) -> Option<&'a String> {
    task.metadata.annotations.as_ref()?.get(key)
}

async fn observe_task(attempt: &Attempt<'_>, name: &str) -> Result<Option<Pgtask>, ApiError> {
    Ok(attempt.observe(&Resource::of::<Pgtask>(), name).await?.as_ref().map(Raw::parse).transpose()?)
}
