//! Finding jobs on the hub, by name or all at once, whichever kind of object they are.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context as _, bail};
use futures::future::{join_all, try_join_all};
use roadstead_api::live::{JobKind, JobOptions, QueuedJob, QueuedJobList};
use roadstead_api::sweep::{HIGHEST_INDEX, Sweep, split_task_name};
use roadstead_api::training::{Facts, Framework, is_part_of_a_job};
use roadstead_api::{legacy, names, workload};
use roadstead_runtime::{ApiError, ObjectKey, Raw, Resource, Scope};
use serde_json::Value;

use super::Hub;
use crate::error::UserError;

const FROM_OBJECTS: &str = "this is what the jobs' own objects say, without positions or figures";

/// A job as the user names it: `train`, `job/train`, or `grid_7` for a task of a sweep.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobName {
    pub kind: Option<JobKind>,
    pub name: String,
    pub task: Option<u32>,
}

impl JobName {
    /// The unambiguous name of `job`.
    pub fn of(job: &QueuedJob) -> Self {
        match &job.task {
            Some(task) => Self { kind: Some(JobKind::Sweep), name: task.sweep.clone(), task: Some(task.index) },
            None => Self { kind: Some(job.job_kind), name: job.metadata.name.clone().unwrap_or_default(), task: None },
        }
    }
}

impl FromStr for JobName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').map_or((None, text), |(kind, name)| (Some(kind), name));
        // `kubectl get -o name` puts the group after the kind.
        let kind = kind.map(|kind| kind.split('.').next().unwrap_or(kind).to_lowercase());
        let kind = match kind.as_deref() {
            None => None,
            Some("job" | "jobs") => Some(JobKind::Job),
            Some("appwrapper" | "appwrappers" | "aw") => Some(JobKind::AppWrapper),
            Some("sweep" | "sweeps") => Some(JobKind::Sweep),
            Some(word) => {
                let is_named = |it: &&Facts| it.plural == word || it.name.eq_ignore_ascii_case(word);
                let facts = Framework::ALL.map(Framework::facts).into_iter().find(is_named);
                Some(facts.ok_or("write NAME, or KIND/NAME as in job/train; the namespace goes in `-n`")?.kind)
            }
        };
        let task = name.rsplit_once('_').filter(|_| kind.is_none_or(|kind| kind == JobKind::Sweep));
        let (kind, name, task) = match task.and_then(|(sweep, index)| Some((sweep, index.parse().ok()?))) {
            Some((_, index)) if index > HIGHEST_INDEX => return Err(format!("no task is above {HIGHEST_INDEX}")),
            Some((sweep, index)) => (Some(JobKind::Sweep), sweep, Some(index)),
            None => (kind, name, None),
        };
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
        if !name.starts_with(char::is_alphanumeric) || !name.bytes().all(is_allowed) {
            return Err("a name is made of lower-case letters, digits, `-` and `.`".to_owned());
        }
        Ok(Self { kind, name: name.to_owned(), task })
    }
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Some(kind) => write!(f, "{}/{}", kind.to_string().to_lowercase(), self.name)?,
            None => f.write_str(&self.name)?,
        }
        self.task.map_or(Ok(()), |index| write!(f, "_{index}"))
    }
}

/// A job of any kind, as it was when read from the hub.
#[derive(Clone)]
pub struct StoredJob {
    pub resource: Resource,
    pub key: ObjectKey,
    pub uid: String,
    pub object: Value,
    /// On a sweep: the task that is meant, which has no Job.
    pub task: Option<u32>,
}

impl StoredJob {
    /// Takes an object of `resource`.
    pub fn new(resource: &Resource, raw: &Raw) -> Result<Self, ApiError> {
        let (key, uid) = (raw.key().clone(), raw.uid().to_owned());
        Ok(Self { resource: resource.clone(), key, uid, object: raw.parse()?, task: None })
    }

    pub fn kind(&self) -> JobKind {
        kind_of(&self.resource)
    }

    pub fn name(&self) -> JobName {
        JobName::of(&self.summary())
    }

    /// What the object says of itself.
    pub fn summary(&self) -> QueuedJob {
        match self.task {
            Some(index) => QueuedJob::from_absent_task(&self.sweep().unwrap_or_default(), index, None),
            None => QueuedJob::from_object(self.kind(), &self.object),
        }
    }

    /// Where the live API answers about it.
    pub(super) fn live_path(&self) -> Result<String, ApiError> {
        Resource::of::<QueuedJob>().object_path(&self.key)
    }

    /// Whether it stands in the queue in its own right. A wrapper's item or a job's copy does not.
    fn is_queued(&self) -> bool {
        let has = |label: &str| self.object["metadata"]["labels"][label].is_string();
        let is_part =
            [names::JOB_UID_LABEL, names::MCAD_APPWRAPPER_LABEL, names::APPWRAPPER_LABEL].into_iter().any(has);
        let needs_room = match Framework::of(self.kind()) {
            Some(framework) => framework.needs_room(&self.object),
            None => !is_part_of_a_job(&self.object),
        };
        is_always_queued(self.kind()) || (has(names::QUEUE_NAME_LABEL) && !is_part && needs_room)
    }
}

/// Whether the kind needs no label for that.
fn is_always_queued(kind: JobKind) -> bool {
    matches!(kind, JobKind::AppWrapper | JobKind::Sweep)
}

pub(super) fn kind_of(resource: &Resource) -> JobKind {
    match Framework::named(&resource.group, &resource.kind) {
        Some(framework) => framework.facts().kind,
        None if *resource == Resource::JOBS => JobKind::Job,
        None if *resource == Resource::of::<Sweep>() => JobKind::Sweep,
        None => JobKind::AppWrapper,
    }
}

impl Hub {
    /// The kinds of job that the hub serves.
    pub async fn job_resources(&self) -> anyhow::Result<Vec<Resource>> {
        let mut resources = vec![Resource::JOBS];
        // Under the AppWrapper project's own definition, only v1beta2 is served.
        for (group, versions) in
            [(workload::GROUP, &["v1beta1", "v1beta2"][..]), (legacy::WORKLOAD_GROUP, &["v1beta1"])]
        {
            for version in versions {
                let served = self.connection.resolve(&format!("{group}/{version}"), "AppWrapper").await;
                if let Some(resource) = served.context("cannot ask the hub")? {
                    resources.push(resource);
                    break;
                }
            }
        }
        let served = Framework::ALL.map(async |it| self.connection.resolve(&it.api_version(), it.facts().name).await);
        resources.extend(try_join_all(served).await.context("cannot ask the hub")?.into_iter().flatten());
        let sweeps = Resource::of::<Sweep>();
        resources
            .extend(self.connection.resolve(&sweeps.api_version(), &sweeps.kind).await.context("cannot ask the hub")?);
        Ok(resources)
    }

    /// The one queued job or task of this name in the user's namespace.
    pub async fn find(&self, name: &JobName) -> anyhow::Result<StoredJob> {
        if let Some(index) = name.task {
            return self.find_task(self.find_sweep(&name.name).await?, index).await;
        }
        let found = self.find_object(name).await;
        // A task is also known by the name of its Job, even while it has none.
        if found.is_err()
            && name.kind.is_none()
            && let Some((sweep, index)) = split_task_name(&name.name).filter(|(_, index)| *index <= HIGHEST_INDEX)
            && let Ok(sweep) = self.find_sweep(sweep).await
        {
            return self.find_task(sweep, index).await.or(found);
        }
        found
    }

    pub(super) async fn find_object(&self, name: &JobName) -> anyhow::Result<StoredJob> {
        let key = ObjectKey::new(&self.namespace, &name.name);
        let mut resources = self.job_resources().await?;
        resources.retain(|resource| name.kind.is_none_or(|kind| kind == kind_of(resource)));
        let answers = join_all(resources.iter().map(async |resource| {
            self.connection.get_opt(resource, &key).await?.map(|raw| StoredJob::new(resource, &raw)).transpose()
        }));
        let found = permitted(answers.await).with_context(|| format!("cannot read `{name}`"))?;
        let (mut queued, others): (Vec<_>, Vec<_>) = found.into_iter().flatten().partition(StoredJob::is_queued);

        let namespace = &self.namespace;
        match (queued.pop(), queued.first()) {
            (Some(job), None) => Ok(job),
            (Some(last), Some(first)) if first.kind() != last.kind() => bail!(
                UserError::new(format!("jobs of several kinds are named `{name}` in namespace `{namespace}`"))
                    .with_hint(format!("write `{}` or `{}`", first.name(), last.name()))
            ),
            (Some(_), Some(_)) => bail!(
                UserError::new(format!("two groups have an AppWrapper named `{}`", name.name)).with_hint(format!(
                    "use kubectl, naming `{}` or `{}`",
                    workload::GROUP,
                    legacy::WORKLOAD_GROUP
                ))
            ),
            (None, _) if others.is_empty() => bail!(
                UserError::new(format!("there is no job `{name}` in namespace `{namespace}`"))
                    .with_hint("`roadstead jobs` lists the jobs of a namespace, and `-n` chooses another")
            ),
            (None, _) => {
                let kind = others.first().map(StoredJob::kind).unwrap_or_default();
                bail!(UserError::new(format!("the {kind} `{}` is not in a queue", name.name)).with_hint(format!(
                    "it lacks the label `{}`, or is part of another job; use kubectl for it",
                    names::QUEUE_NAME_LABEL
                )))
            }
        }
    }

    /// All that is known of one job.
    pub async fn explain(&self, job: &StoredJob) -> anyhow::Result<QueuedJob> {
        let query = serde_urlencoded::to_string(JobOptions { kind: Some(job.kind()), task: job.task })?;
        match self.live(&format!("{}?{query}", job.live_path()?)).await {
            Ok(answer) => Ok(answer),
            // The job is so new that the queue has not seen it.
            Err(error) if error.is_not_found() && !error.is_unserved() => Ok(job.summary()),
            Err(error) => self.fall_back(error, FROM_OBJECTS).map(|()| job.summary()),
        }
    }

    /// The jobs of `namespace`, or of every namespace if it is empty: oldest first within each.
    pub async fn jobs(&self, namespace: &str) -> anyhow::Result<Vec<QueuedJob>> {
        let mut jobs = match self.live::<QueuedJobList>(&Resource::of::<QueuedJob>().collection_path(namespace)?).await
        {
            Ok(list) => list.items,
            Err(error) => {
                self.fall_back(error, FROM_OBJECTS)?;
                QueuedJob::fold_tasks(self.stored_jobs(namespace).await?)
            }
        };
        jobs.sort_by_cached_key(|job| {
            let metadata = &job.metadata;
            (metadata.namespace.clone(), metadata.creation_timestamp.clone(), metadata.name.clone(), job.job_kind)
        });
        Ok(jobs)
    }

    /// The tasks of a sweep that have a Job or a record, by index.
    pub async fn tasks(&self, sweep: &StoredJob) -> anyhow::Result<Vec<QueuedJob>> {
        let ObjectKey { namespace, name } = &sweep.key;
        let path = format!("{}?sweep={name}", Resource::of::<QueuedJob>().collection_path(namespace)?);
        match self.live::<QueuedJobList>(&path).await {
            Ok(list) => return Ok(list.items),
            Err(error) => self.fall_back(error, FROM_OBJECTS)?,
        }
        let mut tasks = self.stored_jobs(namespace).await?;
        tasks.retain(|job| job.task.as_ref().is_some_and(|task| task.sweep == *name));
        tasks.sort_by_key(|job| job.task.as_ref().map(|task| task.index));
        Ok(tasks)
    }

    async fn stored_jobs(&self, namespace: &str) -> anyhow::Result<Vec<QueuedJob>> {
        let resources = self.job_resources().await?;
        let answers = join_all(resources.iter().map(async |resource| {
            let mut scope = Scope::all(resource.clone()).in_namespace(namespace);
            if !is_always_queued(kind_of(resource)) {
                scope = scope.with_labels(names::QUEUE_NAME_LABEL);
            }
            let mut jobs = Vec::new();
            for raw in self.connection.list(&scope).await? {
                let job = StoredJob::new(resource, &raw)?;
                jobs.extend(job.is_queued().then(|| job.summary()));
            }
            Ok(jobs)
        }));
        Ok(permitted(answers.await).context("cannot list the jobs")?.into_iter().flatten().collect())
    }
}

/// The answers for the kinds that the user may read. Many users have rights on only one; having none is an error.
fn permitted<T>(answers: Vec<Result<T, ApiError>>) -> Result<Vec<T>, ApiError> {
    let any_allowed = answers.iter().any(Result::is_ok);
    answers.into_iter().filter(|answer| !(any_allowed && answer.as_ref().is_err_and(ApiError::is_forbidden))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_as_kubectl_writes_them() {
        for (text, read) in [
            ("train", "train"),
            ("Job/train.2", "job/train.2"),
            ("job.batch/train", "job/train"),
            ("aw/train", "appwrapper/train"),
            ("grid_7", "sweep/grid_7"),
            ("sweeps.roadstead.dev/grid", "sweep/grid"),
            ("PyTorchJob/train", "pytorchjob/train"),
            ("rayjobs.ray.io/train", "rayjob/train"),
            ("appwrapper.workload.codeflare.dev/train", "appwrapper/train"),
        ] {
            assert_eq!(text.parse::<JobName>().unwrap().to_string(), read);
        }
        for text in
            ["", "job/", "pod/train", "job/a/b", "..", "Train", "a?watch=true", "job/a_1", "a_", "_1", "a_100000"]
        {
            assert!(text.parse::<JobName>().is_err(), "{text}");
        }
    }
}
