//! A job of any kind, as the queue remembers it: a compact record, never the object.

use std::collections::BTreeSet;
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::live::{Ending, StoredEnding, Task};
use roadstead_api::names;
use roadstead_api::sweep::{SWEEP_LABEL, TASK_LABEL};
use roadstead_api::training::{Facts, Framework, Owner};
use roadstead_api::{duration, legacy, workload};
use roadstead_ledger::{Ledger, job_key};
use roadstead_planner::{self as planner, ClusterFilter, Demand, JobKey, Labels, PodSet, Time, UserName};
use roadstead_runtime::{ApiError, Connection, ObjectKey, ObjectRef, ParseError, Raw, Resource, Scope};
use serde::Deserialize;

use crate::admission::{Admission, Requeue};
use crate::job::{Copied, InPlace};
use crate::reader::Reader;
use crate::training::Training;
use crate::wrapper::{Components, Mcad};
use crate::{job, training, wrapper};

/// The kinds of object that are queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Job,
    AppWrapper,
    /// Where the AppWrapper project's own definition is installed, which has no other version.
    AppWrapperV1beta2,
    /// In MCAD's old group.
    LegacyAppWrapper,
    Training(Framework),
}

impl Kind {
    /// One for each resource.
    pub const USUAL: [Kind; 7] = [
        Kind::Job,
        Kind::AppWrapper,
        Kind::LegacyAppWrapper,
        Kind::Training(Framework::JobSet),
        Kind::Training(Framework::PyTorchJob),
        Kind::Training(Framework::RayJob),
        Kind::Training(Framework::RayCluster),
    ];

    /// One for each resource, at a version that the hub serves or will.
    pub async fn served_by(hub: &Connection) -> Result<[Kind; Kind::USUAL.len()], ApiError> {
        let serves = async |kind: Kind| {
            let resource = kind.resource();
            hub.resolve(&resource.api_version(), &resource.kind).await.map(|found| found.is_some())
        };
        if !serves(Kind::AppWrapper).await? && serves(Kind::AppWrapperV1beta2).await? {
            return Ok(Kind::USUAL.map(|kind| if kind == Kind::AppWrapper { Kind::AppWrapperV1beta2 } else { kind }));
        }
        Ok(Kind::USUAL)
    }

    pub fn resource(self) -> Resource {
        match self {
            Kind::Job => Resource::JOBS,
            Kind::AppWrapper => Resource::of::<workload::AppWrapper>(),
            Kind::AppWrapperV1beta2 => Resource { version: "v1beta2".into(), ..Kind::AppWrapper.resource() },
            Kind::LegacyAppWrapper => Resource::of::<legacy::AppWrapper>(),
            Kind::Training(framework) => {
                let Facts { group, version, plural, name, .. } = framework.facts();
                Resource::namespaced(group, version, plural, name)
            }
        }
    }

    /// Those of its objects that are jobs of the queue.
    pub fn scope(self) -> Scope {
        let scope = Scope::all(self.resource());
        if self.is_wrapper() { scope } else { scope.with_labels(names::QUEUE_NAME_LABEL) }
    }

    /// A wrapper is the queue's whether or not it names a LocalQueue.
    pub fn is_wrapper(self) -> bool {
        !matches!(self, Kind::Job | Kind::Training(_))
    }
}

/// One version of one job.
pub(crate) struct Workload {
    pub kind: Kind,
    pub object: ObjectKey,
    pub key: JobKey,
    pub resource_version: Box<str>,
    pub created: Timestamp,
    pub stage: Stage,
    pub author: Option<UserName>,
    /// Its LocalQueue.
    pub queue: Option<String>,
    pub admission: Option<Box<Admission>>,
    pub requeue: Option<Box<Requeue>>,
    /// How its pod ended, once that is stored. The end of its log is not held in memory.
    pub ending: Option<Box<Ending>>,
    pub task: Option<Box<Task>>,
    pub request: Result<Request, Invalid>,
    pub body: Body,
}

/// What is particular to a kind of job. Each variant is a [`Lifecycle`](crate::lifecycle::Lifecycle).
pub(crate) enum Body {
    InPlace(InPlace),
    Copied(Copied),
    Mcad(Box<Mcad>),
    Components(Box<Components>),
    Training(Box<Training>),
}

/// Where a job is in its life. It follows from the object alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It is another controller's.
    Foreign,
    /// It holds no room, and its owner has not asked for any.
    Unqueued,
    /// It does not queue, but starts on the hub as it is: it runs already, or something else admitted it.
    Direct,
    Waiting,
    Admitted,
    /// It still holds its room, until its pods are gone.
    Stopping,
    Finished,
    Deleting,
}

/// What a job asks of the queue.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Request {
    pub demand: Arc<Demand>,
    pub priority: i32,
    /// Absent, as it mostly is, when the job names no class and there is no default one.
    pub classes: Option<Box<Classes>>,
    pub slope: f64,
    pub quota_labels: Labels,
    pub start_timeout: Option<Duration>,
    pub failover_after: Option<Duration>,
}

/// The priority classes that a job names, and what they came to.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Classes {
    workload: Option<String>,
    pod: Option<String>,
    value: i32,
}

impl Request {
    /// Whether its classes have another value by now. A class that was deleted changes nothing.
    pub fn is_misranked(&self, ledger: &Ledger) -> bool {
        let none = Classes::default();
        let Classes { workload, pod, value } = self.classes.as_deref().unwrap_or(&none);
        ledger.priority(workload.as_deref(), pod.as_deref()).is_ok_and(|now| now != *value)
    }
}

/// Why a job cannot be queued as it stands.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Invalid {
    /// The job itself is wrong.
    #[error("{0}")]
    Spec(String),
    /// Only a label or annotation is, or it names something that may yet be created.
    #[error("{0}")]
    Setting(String),
}

/// What the reader of a kind makes of an object.
pub(crate) struct Reading {
    pub metadata: Metadata,
    /// What the object's own fields say. An admission outranks every stage but `Foreign` and `Finished`.
    pub stage: Stage,
    pub request: Result<Request, Invalid>,
    pub body: Body,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub labels: Labels,
    pub annotations: Labels,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<Owner>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
}

impl Workload {
    /// Reads an object. A fault that its author can mend is part of the record, not an error.
    pub fn read(reader: &Reader, kind: Kind, raw: &Raw) -> Result<Workload, ParseError> {
        let Reading { metadata, stage, request, body } = match kind {
            Kind::Job => job::read(reader, raw)?,
            Kind::Training(framework) => training::read(reader, framework, raw)?,
            _ => wrapper::read(reader, raw)?,
        };
        let admission = metadata.admission().filter(|admission| admission.uid == raw.uid());
        let stage = match (stage, &admission) {
            (Stage::Foreign, _) => Stage::Foreign,
            _ if metadata.deletion_timestamp.is_some() => Stage::Deleting,
            (Stage::Finished, _) | (_, None) => stage,
            (_, Some(Admission { stop: None, .. })) => Stage::Admitted,
            (_, Some(_)) => Stage::Stopping,
        };
        Ok(Workload {
            kind,
            object: raw.key().clone(),
            key: job_key(raw.namespace(), raw.uid()),
            resource_version: raw.resource_version().into(),
            created: metadata.creation_timestamp.unwrap_or_default(),
            stage,
            author: metadata.annotations.get(names::AUTHOR_ANNOTATION).map(|name| name.as_str().into()),
            queue: metadata.queue(&reader.ledger),
            admission: admission.map(Box::new),
            requeue: metadata.requeue().map(Box::new),
            ending: metadata.ending().filter(|stored| stored.uid == raw.uid()).map(|stored| Box::new(stored.ending)),
            task: metadata.task().filter(|_| kind == Kind::Job).map(Box::new),
            request,
            body,
        })
    }

    pub fn uid(&self) -> &str {
        uid_of(&self.key)
    }

    pub fn reference(&self) -> ObjectRef {
        ObjectRef::new(&self.kind.resource(), &self.object, self.uid())
    }

    /// Its admission, while that is in force.
    pub fn holding(&self) -> Option<&Admission> {
        self.admission.as_deref().filter(|_| matches!(self.stage, Stage::Admitted | Stage::Stopping))
    }

    /// How many times it has been admitted.
    pub fn attempts(&self) -> u32 {
        let earlier = self.requeue.as_ref().map_or(0, |requeue| requeue.attempts);
        self.admission.as_ref().map_or(earlier, |admission| admission.attempt)
    }

    /// The time limit that its author set.
    pub fn own_time_limit(&self) -> Option<Duration> {
        self.request.as_ref().ok()?.demand.time_limit
    }

    /// The time limit of one attempt, which may be its queue's default.
    pub fn time_limit(&self, admission: &Admission) -> Option<Duration> {
        admission.length().or(self.own_time_limit())
    }

    /// The job as the planner takes it. One that cannot be read asks for nothing, and its pods count where they land.
    pub fn for_planner(&self) -> planner::Job {
        let time = |time: Timestamp| Time(time.as_millisecond());
        let ObjectKey { namespace, name } = &self.object;
        let mut job = planner::Job::new(self.key.clone(), namespace, name, time(self.created), Demand::default());
        job.author.clone_from(&self.author);
        job.queue.clone_from(&self.queue);
        job.not_before = self.requeue.as_ref().and_then(|requeue| requeue.not_before()).map(time);
        // What the queue did not admit, it would start again at once.
        job.preemptible = !matches!(&self.body, Body::Components(_) if self.queue.is_none());
        if let Ok(request) = &self.request {
            (job.demand, job.priority, job.slope) = (request.demand.clone(), request.priority, request.slope);
            job.quota_labels.clone_from(&request.quota_labels);
        }
        job
    }
}

/// The UID within a job's key.
pub(crate) fn uid_of(key: &JobKey) -> &str {
    key.as_str().split_once('/').map_or("", |(_, uid)| uid)
}

/// What a kind of job adds to its [`Metadata`] to make a [`Request`].
#[derive(Default)]
pub(crate) struct Needs<'a> {
    pub pod_sets: Vec<PodSet>,
    pub time_limit: Option<Duration>,
    /// The longest that any of its pods may take to stop.
    pub grace: Duration,
    pub kinds: BTreeSet<String>,
    pub hub_only: bool,
    pub pod_priority_class: Option<&'a str>,
}

impl Metadata {
    pub fn admission(&self) -> Option<Admission> {
        serde_json::from_str(self.annotations.get(names::ADMISSION_ANNOTATION)?).ok()
    }

    fn requeue(&self) -> Option<Requeue> {
        serde_json::from_str(self.annotations.get(names::REQUEUE_ANNOTATION)?).ok()
    }

    fn ending(&self) -> Option<StoredEnding> {
        serde_json::from_str(self.annotations.get(names::ENDING_ANNOTATION)?).ok()
    }

    fn task(&self) -> Option<Task> {
        let [sweep, index] = [SWEEP_LABEL, TASK_LABEL].map(|key| self.labels.get(key).map(String::as_str));
        Task::from_labels(sweep, index)
    }

    /// The LocalQueue that the job names, unless the queues are Kueue's own.
    pub fn queue(&self, ledger: &Ledger) -> Option<String> {
        self.labels.get(names::QUEUE_NAME_LABEL).filter(|_| !ledger.kueue_is_installed()).cloned()
    }

    pub fn names_priority_class(&self) -> bool {
        self.labels.contains_key(names::PRIORITY_CLASS_LABEL)
    }

    /// Whether it says that it holds room.
    pub fn is_admitted(&self) -> bool {
        self.annotations.contains_key(names::ADMISSION_ANNOTATION)
    }

    /// Reads the labels and annotations that mean the same on every kind of job.
    pub fn request(&self, reader: &Reader, mut needs: Needs<'_>) -> Result<Request, Invalid> {
        let priority_class = self.labels.get(names::PRIORITY_CLASS_LABEL).map(String::as_str);
        let priority = reader.ledger.priority(priority_class, needs.pod_priority_class);
        let priority = self.unless_running(priority.map_err(|error| Invalid::Setting(error.to_string())))?;
        let (workload, pod) = (priority_class.map(str::to_owned), needs.pod_priority_class.map(str::to_owned));
        let classes = Classes { workload, pod, value: priority };
        // The label on a pod template means the same, since that is where a plain pod has it.
        let mut labels = iter::once(&self.labels).chain(needs.pod_sets.iter().map(|set| &set.constraints.labels));
        let reservation = labels.find_map(|labels| labels.get(names::RESERVATION_LABEL)).cloned();
        let selector = self.setting(names::CLUSTER_SELECTOR_ANNOTATION, str::parse)?;
        let may_borrow = self.setting(names::BORROW_RESERVED_ROOM_ANNOTATION, |text| text.to_lowercase().parse())?;
        let time_limit = needs.time_limit.into_iter().chain(self.unless_running(self.time_limit())?).min();
        drop_generated_labels(&mut needs.pod_sets);
        let Requeue { avoid, home, .. } = self.requeue().unwrap_or_default();
        let demand = Demand {
            pod_sets: needs.pod_sets,
            time_limit,
            clusters: ClusterFilter {
                hub_only: needs.hub_only,
                selector: selector.unwrap_or_default(),
                kinds: needs.kinds,
                avoid,
                home,
            },
            reservation,
            // A job that has said how long it needs would only be stopped short.
            never_borrows: !may_borrow.unwrap_or(time_limit.is_none()),
            grace: needs.grace,
        };
        Ok(Request {
            demand: reader.intern(demand),
            priority,
            classes: (classes != Classes::default()).then(|| Box::new(classes)),
            slope: 0.0,
            quota_labels: Labels::new(),
            start_timeout: self
                .setting(names::START_TIMEOUT_ANNOTATION, duration::parse)?
                .filter(|wait| !wait.is_zero()),
            failover_after: self.setting(names::FAILOVER_AFTER_ANNOTATION, duration::parse)?,
        })
    }

    fn setting<T, E: std::fmt::Display>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Invalid> {
        let parsed = self.annotations.get(key).map(|text| parse(text.trim())).transpose();
        self.unless_running(parsed.map_err(|error| Invalid::Setting(format!("annotation `{key}`: {error}"))))
    }

    /// A bad setting keeps a job from starting. One that runs already must still be charged, so it gets the default.
    fn unless_running<T: Default>(&self, setting: Result<T, Invalid>) -> Result<T, Invalid> {
        setting.or_else(|invalid| if self.is_admitted() { Ok(T::default()) } else { Err(invalid) })
    }

    fn time_limit(&self) -> Result<Option<Duration>, Invalid> {
        let Some(text) = self.labels.get(names::MAX_EXEC_TIME_SECONDS_LABEL) else { return Ok(None) };
        match text.parse::<u32>() {
            Ok(seconds @ 1..=0x7fff_ffff) => Ok(Some(Duration::from_secs(seconds.into()))),
            _ => Err(Invalid::Setting(format!(
                "label `{}` must be a number of seconds above 0, not {text:?}",
                names::MAX_EXEC_TIME_SECONDS_LABEL
            ))),
        }
    }
}

/// Jobs of equal demand are planned as one, so labels that differ for every job are kept only where a rule reads them.
fn drop_generated_labels(pod_sets: &mut [PodSet]) {
    const GENERATED: [&str; 10] = [
        "controller-uid",
        "job-name",
        "batch.kubernetes.io/controller-uid",
        "batch.kubernetes.io/job-name",
        names::JOB_UID_LABEL,
        names::ATTEMPT_LABEL,
        names::POD_SET_LABEL,
        names::APPWRAPPER_LABEL,
        names::MCAD_APPWRAPPER_LABEL,
        names::MCAD_RESOURCE_NAME_LABEL,
    ];
    for key in GENERATED {
        if !pod_sets.iter().any(|set| set.constraints.mentions_label(key)) {
            pod_sets.iter_mut().for_each(|set| drop(set.constraints.labels.remove(key)));
        }
    }
    // A map that has held something keeps its first node.
    for set in pod_sets.iter_mut().filter(|set| set.constraints.labels.is_empty()) {
        set.constraints.labels = Labels::new();
    }
}
