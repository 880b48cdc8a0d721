//! A sweep as one job, and its tasks as jobs of their own.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{JobKind, JobState, QueuedJob};
use crate::names::{AUTHOR_ANNOTATION, DEFAULT_QUEUE, QUEUE_NAME_LABEL, RESERVATION_LABEL};
use crate::sweep::{Failure, IndexSet, Sweep, TaskRecord, reason, task_name};

/// How far a sweep has come. The tasks that no count covers have not been queued yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SweepProgress {
    /// How many tasks it has.
    pub tasks: u32,
    /// How many succeeded.
    pub succeeded: u32,
    /// How many failed.
    pub failed: u32,
    /// How many hold room.
    pub running: u32,
    /// How many are in the queue.
    pub waiting: u32,
    /// How many may wait or run at once.
    pub limit: u32,
    /// Whether it starts no more tasks.
    pub suspended: bool,
    /// How many times its failed tasks were asked to run again.
    pub reruns: u32,
    /// The clusters that its tasks run on now.
    pub clusters: BTreeSet<String>,
    /// The failed tasks, by cause. They are given only when the sweep is asked for by name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<FailedTasks>,
}

/// The tasks that failed in one way.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FailedTasks {
    /// Such as `Error`, `OOMKilled`, `DeadlineExceeded` or `Cancelled`. `Other` covers the causes that were not kept.
    pub reason: String,
    /// The exit code, where the reason is `Error`.
    pub exit_code: Option<i32>,
    /// How many.
    pub count: u32,
    /// Which, as ranges.
    pub indexes: String,
}

/// Which task of which sweep a Job is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    /// The sweep's name.
    pub sweep: String,
    /// The task's index.
    pub index: u32,
}

/// `grid_7`, as Slurm writes it. No object's name has an underscore.
impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.sweep, self.index)
    }
}

impl Task {
    /// Reads the values of a Job's labels `roadstead.dev/sweep` and `roadstead.dev/task`.
    pub fn from_labels(sweep: Option<&str>, index: Option<&str>) -> Option<Self> {
        Some(Self { sweep: sweep?.to_owned(), index: index?.parse().ok()? })
    }
}

impl Sweep {
    /// Whether a task's failure is void, because a rerun is asked for that the status does not show yet.
    pub fn is_to_rerun(&self, index: u32) -> bool {
        let status = self.status.as_ref().filter(|status| self.spec.reruns > status.reruns);
        status.is_some_and(|status| status.failed_indexes.contains(index)) && !self.spec.cancelled.contains(index)
    }

    /// Whether a Job with a task's name is its present run. If not, it is from before a rerun, or is still held.
    pub fn counts_job_of(&self, index: u32) -> bool {
        self.status.as_ref().is_some_and(|status| status.has_begun(index)) && !self.is_to_rerun(index)
    }
}

impl FailedTasks {
    /// Every failed task of `sweep`, each once.
    pub fn of(sweep: &Sweep) -> Vec<Self> {
        let Some(status) = &sweep.status else { return Vec::new() };
        let is_unexplained = |index: &u32| !status.failures.iter().any(|failure| failure.indexes.contains(*index));
        let indexes = status.failed_indexes.iter().filter(is_unexplained).collect();
        let others = Failure { reason: "Other".to_owned(), exit_code: None, indexes };
        let failures = status.failures.iter().chain([&others]).filter(|failure| !failure.indexes.is_empty());
        let describe = |Failure { reason, exit_code, indexes }: &Failure| Self {
            reason: reason.clone(),
            exit_code: *exit_code,
            count: indexes.len(),
            indexes: indexes.to_string(),
        };
        failures.map(describe).collect()
    }
}

impl QueuedJob {
    /// What a sweep says of itself. It cannot tell tasks that wait from those that run: see [`Self::count_tasks`].
    pub fn from_sweep(sweep: &Sweep) -> Self {
        let (Sweep { metadata, spec, .. }, never_seen) = (sweep, Default::default());
        let (status, labels) = (sweep.status.as_ref().unwrap_or(&never_seen), &spec.job_template.metadata.labels);
        let condition = status.finished().filter(|_| status.reruns >= spec.reruns);
        let state = match condition.map(|condition| condition.reason.as_str()) {
            Some(reason::SUCCEEDED) => JobState::Succeeded,
            Some(reason::FAILED) => JobState::Failed,
            _ if metadata.deletion_timestamp.is_some() => JobState::Stopping,
            _ if status.active > 0 => JobState::Running,
            _ => JobState::Waiting,
        };
        let news = condition.filter(|condition| condition.reason != reason::ACTIVE);
        let uncounted = || spec.indexes.parse().map_or(0, |indexes: IndexSet| indexes.len());
        Self {
            metadata: ObjectMeta {
                name: metadata.name.clone(),
                namespace: metadata.namespace.clone(),
                uid: metadata.uid.clone(),
                creation_timestamp: metadata.creation_timestamp.clone(),
                ..ObjectMeta::default()
            },
            job_kind: JobKind::Sweep,
            author: metadata.annotations.as_ref().and_then(|annotations| annotations.get(AUTHOR_ANNOTATION).cloned()),
            queue: Some(labels.get(QUEUE_NAME_LABEL).map_or(DEFAULT_QUEUE, String::as_str).to_owned()),
            reservation: labels.get(RESERVATION_LABEL).cloned(),
            state,
            reason: news.filter(|_| !state.is_finished()).map(|condition| condition.reason.clone()),
            message: news.map(|condition| condition.message.clone()),
            finished_at: news.filter(|_| state.is_finished()).map(|condition| condition.last_transition_time.clone()),
            sweep: Some(SweepProgress {
                tasks: if status.tasks > 0 { status.tasks } else { uncounted() },
                succeeded: status.succeeded,
                failed: status.failed,
                running: status.active,
                limit: spec.limit(),
                suspended: spec.suspend,
                reruns: spec.reruns.max(status.reruns),
                ..SweepProgress::default()
            }),
            ..Self::default()
        }
    }

    /// A task that has no Job: one that is still to be queued, or one that ended. One that failed may have a `record`.
    pub fn from_absent_task(sweep: &Sweep, index: u32, record: Option<TaskRecord>) -> Self {
        let (whole, never_seen) = (Self::from_sweep(sweep), Default::default());
        let (name, status) = (whole.metadata.name.unwrap_or_default(), sweep.status.as_ref().unwrap_or(&never_seen));
        let has_failed = status.failed_indexes.contains(index) && !sweep.is_to_rerun(index);
        let TaskRecord { uid, reason, message, cluster, attempts, admitted_at, finished_at, ending, .. } =
            record.filter(|_| has_failed && status.recorded_indexes.contains(index)).unwrap_or_default();
        let failure = status.failures.iter().find(|failure| failure.indexes.contains(index));
        let (state, reason, message) = if status.succeeded_indexes.contains(index) {
            (JobState::Succeeded, reason, message)
        } else if has_failed {
            let exit = failure.and_then(|failure| failure.exit_code).map(|code| format!("It exited with code {code}"));
            (JobState::Failed, reason.or(failure.map(|failure| failure.reason.clone())), message.or(exit))
        } else if sweep.spec.cancelled.contains(index) {
            (JobState::Stopping, Some(reason::CANCELLED.to_owned()), None)
        } else {
            let waits = "The sweep has not queued this task yet".to_owned();
            (JobState::Waiting, whole.reason.or(Some("NotQueuedYet".to_owned())), whole.message.or(Some(waits)))
        };
        let uid = Some(uid).filter(|uid| !uid.is_empty());
        let namespace = whole.metadata.namespace;
        Self {
            metadata: ObjectMeta { name: Some(task_name(&name, index)), namespace, uid, ..ObjectMeta::default() },
            task: Some(Task { sweep: name, index }),
            author: whole.author,
            queue: whole.queue,
            state,
            reason,
            message,
            cluster,
            attempts,
            admitted_at,
            finished_at,
            ending,
            ..Self::default()
        }
    }

    /// Completes a sweep's description from the Jobs of its tasks. Where it waits, it waits as its first task does.
    pub fn count_tasks(&mut self, tasks: &[QueuedJob]) {
        let Some(progress) = self.sweep.as_mut().filter(|_| !self.state.is_finished()) else { return };
        let unfinished = tasks.iter().filter(|task| !task.state.is_finished());
        let (waiting, running): (Vec<_>, Vec<_>) = unfinished.partition(|task| task.state == JobState::Waiting);
        (progress.waiting, progress.running) = (waiting.len() as u32, running.len() as u32);
        progress.clusters = running.iter().filter_map(|task| task.cluster.clone()).collect();
        self.cluster = progress.clusters.first().filter(|_| progress.clusters.len() == 1).cloned();
        if let Some(task) = tasks.first() {
            (self.cluster_queue, self.priority) = (task.cluster_queue.clone(), task.priority);
            (self.requests, self.time_limit_seconds) = (task.requests.clone(), task.time_limit_seconds);
        }
        if self.state == JobState::Running && running.is_empty() && (progress.suspended || !waiting.is_empty()) {
            self.state = JobState::Waiting;
        }
        if let Some(next) = waiting.iter().min_by_key(|task| task.position.unwrap_or(usize::MAX)) {
            (self.position, self.expected_start) = (next.position, next.expected_start.clone());
            self.start_depends_on.clone_from(&next.start_depends_on);
            if self.reason.is_none() {
                (self.reason, self.message) = (next.reason.clone(), next.message.clone());
            }
        }
    }

    /// Takes each task out of `jobs` and counts it in its sweep. One whose sweep is not among them stays.
    pub fn fold_tasks(jobs: Vec<QueuedJob>) -> Vec<QueuedJob> {
        let sweeps = jobs.iter().filter(|job| job.sweep.is_some());
        let key = |job: &QueuedJob| (job.metadata.namespace.clone(), job.metadata.name.clone());
        let mut tasks: HashMap<_, Vec<QueuedJob>> = sweeps.map(|sweep| (key(sweep), Vec::new())).collect();
        let mut folded = Vec::new();
        for job in jobs {
            let sweep = job.task.as_ref().map(|task| (job.metadata.namespace.clone(), Some(task.sweep.clone())));
            sweep.and_then(|sweep| tasks.get_mut(&sweep)).unwrap_or(&mut folded).push(job);
        }
        for sweep in folded.iter_mut().filter(|job| job.sweep.is_some()) {
            sweep.count_tasks(&tasks.remove(&key(sweep)).unwrap_or_default());
        }
        folded
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn sweep(spec: Value, reason: &str) -> Sweep {
        let condition = json!({
            "type": "Finished", "status": "False", "reason": reason, "message": "m",
            "lastTransitionTime": "2030-01-01T00:00:00Z",
        });
        let status = json!({
            "conditions": [condition], "tasks": 9, "active": 2, "succeededIndexes": "0", "failedIndexes": "1-3",
            "failures": [{"reason": "Error", "exitCode": 3, "indexes": "1,3"}],
        });
        let metadata = json!({"namespace": "lab", "name": "grid"});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
    }

    fn task(namespace: &str, rest: Value) -> QueuedJob {
        let mut task: QueuedJob = serde_json::from_value(rest).unwrap();
        (task.metadata.namespace, task.task) = (Some(namespace.into()), Task::from_labels(Some("grid"), Some("4")));
        task
    }

    #[test]
    fn a_sweep_is_unfinished_from_the_moment_that_a_rerun_is_asked_for() {
        assert_eq!(QueuedJob::from_sweep(&sweep(json!({}), reason::FAILED)).state, JobState::Failed);
        assert!(!QueuedJob::from_sweep(&sweep(json!({"reruns": 1}), reason::FAILED)).state.is_finished());
    }

    #[test]
    fn a_failed_task_waits_from_the_moment_that_a_rerun_is_asked_for_unless_it_is_cancelled() {
        let sweep = sweep(json!({"reruns": 1, "cancelled": "2"}), reason::FAILED);
        let states = [0, 1, 2].map(|index| QueuedJob::from_absent_task(&sweep, index, None).state);
        assert_eq!(states, [JobState::Succeeded, JobState::Waiting, JobState::Failed]);
    }

    #[test]
    fn tasks_are_counted_in_their_own_sweep_which_waits_as_the_first_of_them_does() {
        let jobs = vec![
            task("lab", json!({"position": 7, "reason": "Behind"})),
            QueuedJob::from_sweep(&sweep(json!({}), reason::ACTIVE)),
            task("lab", json!({"position": 2, "reason": "NoRoom"})),
            task("other", json!({"state": "Running"})),
        ];
        let [sweep, stranger] = QueuedJob::fold_tasks(jobs).try_into().unwrap();
        assert_eq!(
            (sweep.state, sweep.position, sweep.reason.as_deref()),
            (JobState::Waiting, Some(2), Some("NoRoom"))
        );
        assert_eq!(sweep.sweep.map(|progress| (progress.waiting, progress.running)), Some((2, 0)));
        assert_eq!(stranger.metadata.namespace.as_deref(), Some("other"));
    }

    #[test]
    fn every_failure_is_told_though_its_cause_or_its_record_was_not_kept() {
        let sweep = sweep(json!({}), reason::ACTIVE);
        let causes: Vec<_> = FailedTasks::of(&sweep).into_iter().map(|it| (it.reason, it.indexes)).collect();
        assert_eq!(causes, [("Error".into(), "1,3".into()), ("Other".into(), "2".into())]);
        let [succeeded, failed, unexplained, future] =
            [0, 1, 2, 8].map(|it| QueuedJob::from_absent_task(&sweep, it, None));
        assert_eq!(failed.message.as_deref(), Some("It exited with code 3"));
        let states = [succeeded, failed, unexplained, future].map(|task| task.state);
        assert_eq!(states, [JobState::Succeeded, JobState::Failed, JobState::Failed, JobState::Waiting]);
    }
}
