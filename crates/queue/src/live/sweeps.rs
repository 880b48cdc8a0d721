//! A sweep's tasks, as their Jobs and the sweep's own records describe them together.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::StatusCode;
use futures::{StreamExt as _, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use roadstead_api::live::{FailedTasks, JobState, LogOptions, QueuedJob, Task};
use roadstead_api::sweep::{IndexSet, Sweep, TaskRecord, records_name, task_name};
use roadstead_runtime::{ObjectKey, Resource};

use super::kept::Kept;
use super::logs::{self, Log};
use super::{Failure, jobs};
use crate::Queue;
use crate::workload::{Stage, Workload};

/// A sweep, with what is left of its tasks. A failed task may have both a Job and a record.
pub(super) struct Tasks {
    sweep: Arc<Sweep>,
    key: ObjectKey,
    jobs: BTreeMap<u32, Arc<Workload>>,
}

impl Tasks {
    pub fn of(queue: &Queue, key: &ObjectKey) -> Option<Tasks> {
        let sweep = queue.sweeps.get(key)?;
        let jobs = queue.registry.select(|job| {
            job.task.as_ref().is_some_and(|task| task.sweep == key.name)
                && job.object.namespace == key.namespace
                && job.stage != Stage::Foreign
        });
        let jobs = jobs.into_iter().filter_map(|job| Some((job.task.as_ref()?.index, job)));
        Some(Tasks { jobs: jobs.filter(|(index, _)| sweep.counts_job_of(*index)).collect(), key: key.clone(), sweep })
    }

    /// The sweep as one job. While it waits, it has the explanation of its next task.
    pub fn whole(&self, queue: &Queue) -> QueuedJob {
        let jobs: Vec<_> = self.jobs.values().cloned().collect();
        let (mut whole, tasks) = (QueuedJob::from_sweep(&self.sweep), jobs::describe_all(queue, &jobs));
        whole.count_tasks(&tasks);
        if let Some(progress) = &mut whole.sweep {
            progress.failures = FailedTasks::of(&self.sweep);
        }
        let waiting = jobs.iter().zip(&tasks).filter(|(_, task)| task.state == JobState::Waiting);
        if let Some((next, _)) = waiting.min_by_key(|(_, task)| task.position.unwrap_or(usize::MAX)) {
            whole.explanation = jobs::explain(queue, next).explanation;
        }
        whole
    }

    /// The tasks that have a Job or a record, by index.
    pub async fn list(&self, queue: &Queue) -> Result<Vec<QueuedJob>, Failure> {
        let jobs: Vec<_> = self.jobs.values().cloned().collect();
        let mut tasks: BTreeMap<_, _> = self.jobs.keys().copied().zip(jobs::describe_all(queue, &jobs)).collect();
        for (index, record) in self.records(queue).await? {
            tasks.entry(index).or_insert_with(|| QueuedJob::from_absent_task(&self.sweep, index, Some(record)));
        }
        Ok(tasks.into_values().collect())
    }

    pub async fn one(&self, queue: &Queue, index: u32) -> Result<QueuedJob, Failure> {
        Ok(match self.job(index)? {
            Some(job) => jobs::explain(queue, job),
            None => QueuedJob::from_absent_task(&self.sweep, index, self.records(queue).await?.remove(&index)),
        })
    }

    /// The log of the task that `options` name, or else what there is of every task's.
    pub async fn log(self, queue: Arc<Queue>, options: LogOptions) -> Result<Log, Failure> {
        let Some(index) = options.task else { return self.all_logs(queue, options).await };
        if let Some(job) = self.job(index)? {
            return logs::of_job(queue, job.clone(), options).await;
        }
        let record = self.records(&queue).await?.remove(&index);
        if let Some(kept) = record.and_then(|record| self.kept(&queue, &record, &options)) {
            return Ok(stream::iter([kept.text]).boxed());
        }
        let trouble = match QueuedJob::from_absent_task(&self.sweep, index, None).state {
            JobState::Succeeded => "succeeded, and its pods and logs were removed to make way for later tasks",
            JobState::Failed => "failed, and no such log of it was kept",
            _ => "has not started",
        };
        Err(Failure::new(StatusCode::BAD_REQUEST, format!("task `{}` {trouble}", self.task(index))))
    }

    async fn all_logs(self, queue: Arc<Queue>, options: LogOptions) -> Result<Log, Failure> {
        if options.follow {
            let message = format!("the tasks of a sweep are followed one at a time, as `{}`", self.task(0));
            return Err(Failure::new(StatusCode::BAD_REQUEST, message));
        }
        let mut logs = BTreeMap::<u32, Log>::new();
        for (index, record) in self.records(&queue).await? {
            logs.extend(self.kept(&queue, &record, &options).map(|kept| (index, stream::iter([kept.text]).boxed())));
        }
        for (index, job) in self.jobs.iter().filter(|(_, job)| job.admission.is_some()) {
            // Each is opened when its turn comes. One that has printed nothing yet should not hide the others.
            let opening = stream::once(logs::of_job(queue.clone(), job.clone(), options.clone()));
            logs.insert(*index, opening.flat_map(|log| log.unwrap_or_else(|_| stream::empty().boxed())).boxed());
        }
        if logs.is_empty() {
            let message = format!("no task of sweep `{}` has a log at present", self.key.name);
            return Err(Failure::new(StatusCode::BAD_REQUEST, message));
        }
        Ok(stream::iter(logs)
            .flat_map(move |(index, log)| logs::prefixed(log, format!("[{}] ", self.task(index))))
            .boxed())
    }

    fn task(&self, index: u32) -> Task {
        Task { sweep: self.key.name.clone(), index }
    }

    /// Fails if the sweep has no such task at all.
    fn job(&self, index: u32) -> Result<Option<&Arc<Workload>>, Failure> {
        if self.sweep.spec.indexes.parse().is_ok_and(|indexes: IndexSet| indexes.contains(index)) {
            return Ok(self.jobs.get(&index));
        }
        let failure = Failure::new(StatusCode::NOT_FOUND, format!("sweep `{}` has no task {index}", self.key));
        Err(Failure { name: Some(task_name(&self.key.name, index)), ..failure })
    }

    fn kept(&self, queue: &Queue, record: &TaskRecord, options: &LogOptions) -> Option<Kept> {
        Kept::open(queue, &self.key.namespace, &record.uid, record.ending.as_ref()?, record.log_tail.as_ref()?, options)
    }

    async fn records(&self, queue: &Queue) -> Result<BTreeMap<u32, TaskRecord>, Failure> {
        let Some(status) = self.sweep.status.as_ref().filter(|status| !status.recorded_indexes.is_empty()) else {
            return Ok(BTreeMap::new());
        };
        let name = records_name(&self.key.name, self.sweep.metadata.uid.as_deref().unwrap_or_default());
        let key = ObjectKey::new(&self.key.namespace, name);
        let raw = queue.fleet.hub_connection().get_opt(&Resource::CONFIG_MAPS, &key).await?;
        let data = raw.and_then(|raw| raw.parse::<ConfigMap>().ok()?.data).unwrap_or_default();
        let read = |index: u32| Some((index, serde_json::from_str(data.get(&index.to_string())?).ok()?));
        Ok(status.recorded_indexes.iter().filter(|index| !self.sweep.is_to_rerun(*index)).filter_map(read).collect())
    }
}
