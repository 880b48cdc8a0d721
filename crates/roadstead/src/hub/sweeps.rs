//! Finding one task of a sweep, and editing a sweep that is under way.

use std::slice;

use anyhow::{Context as _, ensure};
use roadstead_api::live::{JobKind, JobState};
use roadstead_api::sweep::{IndexSet, Sweep, task_name};
use roadstead_runtime::{ApiError, ObjectKey, Resource};
use serde::Deserialize as _;
use serde_json::{Value, json};

use super::{Hub, JobName, StoredJob, Tracker};
use crate::error::UserError;

/// A script may cancel many tasks of one sweep at once, and each round has one winner.
const ATTEMPTS: u32 = 32;

impl StoredJob {
    /// The object as a sweep.
    pub fn sweep(&self) -> anyhow::Result<Sweep> {
        Sweep::deserialize(&self.object).with_context(|| format!("cannot read sweep/{}", self.key.name))
    }

    /// Fails unless this sweep has every one of the `wanted` tasks.
    pub fn require_tasks(&self, wanted: &IndexSet) -> anyhow::Result<()> {
        let indexes: IndexSet = self.sweep()?.spec.indexes.parse().unwrap_or_default();
        let unknown: IndexSet = wanted.iter().filter(|index| !indexes.contains(*index)).collect();
        let message = format!("sweep/{} has no task {unknown}", self.key.name);
        ensure!(unknown.is_empty(), UserError::new(message).with_hint(format!("its tasks are {indexes}")));
        Ok(())
    }
}

impl Hub {
    /// The sweep of this name in the user's namespace.
    pub async fn find_sweep(&self, name: &str) -> anyhow::Result<StoredJob> {
        self.find_object(&JobName { kind: Some(JobKind::Sweep), name: name.to_owned(), task: None }).await
    }

    /// The task's Job or, while it has none, the sweep with its `task` set.
    pub(super) async fn find_task(&self, sweep: StoredJob, index: u32) -> anyhow::Result<StoredJob> {
        sweep.require_tasks(&IndexSet::from_iter([index]))?;
        let key = ObjectKey::new(&sweep.key.namespace, task_name(&sweep.key.name, index));
        if sweep.sweep()?.counts_job_of(index)
            && let Some(raw) = self.connection.get_opt(&Resource::JOBS, &key).await.context("cannot read the task")?
        {
            let job = StoredJob::new(&Resource::JOBS, &raw)?;
            if job.object["metadata"]["ownerReferences"][0]["uid"] == sweep.uid {
                return Ok(job);
            }
        }
        Ok(StoredJob { task: Some(index), ..sweep })
    }

    /// Waits until a task has a Job, or has ended.
    pub async fn until_queued(&self, mut task: StoredJob) -> anyhow::Result<StoredJob> {
        let mut tracker = Tracker::start(self, slice::from_ref(&task));
        while task.task.is_some() && task.summary().state == JobState::Waiting {
            tracker.changed().await;
            task = self.find(&task.name()).await?;
        }
        Ok(task)
    }

    /// Sets the fields of a sweep's spec that `edit` gives. If somebody else edits it first, `edit` is asked again.
    pub async fn edit_sweep(
        &self,
        name: &str,
        mut edit: impl FnMut(Sweep) -> anyhow::Result<Vec<(&'static str, Value)>>,
    ) -> anyhow::Result<()> {
        let (mut sweep, mut attempts) = (self.find_sweep(name).await?, 1..ATTEMPTS);
        loop {
            let Err(error) = self.set_spec(&sweep, &edit(sweep.sweep()?)?).await else { return Ok(()) };
            // A failed test is answered as an invalid patch is, so only a new generation shows a lost race.
            if error.is_invalid() && attempts.next().is_some() {
                let now = self.find_sweep(name).await?;
                let [before, after] = [&sweep, &now].map(|it| it.object["metadata"]["generation"].as_i64());
                if now.uid == sweep.uid && after != before {
                    sweep = now;
                    continue;
                }
            }
            return Err(error).with_context(|| format!("cannot edit sweep/{name}"));
        }
    }

    /// Fails if the spec has changed since it was read. The status changes all the time.
    async fn set_spec(&self, sweep: &StoredJob, fields: &[(&str, Value)]) -> Result<(), ApiError> {
        let metadata = &sweep.object["metadata"];
        let test = |field| json!({"op": "test", "path": format!("/metadata/{field}"), "value": metadata[field]});
        let set =
            |(field, value): &(&str, Value)| json!({"op": "add", "path": format!("/spec/{field}"), "value": value});
        let patch: Vec<_> = ["uid", "generation"].map(test).into_iter().chain(fields.iter().map(set)).collect();
        self.connection.json_patch(&sweep.resource, &sweep.key, patch).await.map(drop)
    }
}
