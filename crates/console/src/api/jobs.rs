//! Jobs: lists, reasons, logs, and cancelling.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse as _, Response};
use futures::StreamExt as _;
use futures::future::join_all;
use roadstead_access::{Action, Identity};
use roadstead_api::live::{JobKind, JobOptions, LogOptions, QueuedJob};
use roadstead_api::sweep::Sweep;
use roadstead_api::training::Framework;
use roadstead_api::{legacy, workload};
use roadstead_runtime::{ObjectKey, Resource};
use serde::Deserialize;

use super::job_page::JobQuery;
use super::{Shared, Within, remove, sweeps};
use crate::Console;
use crate::failure::{Failure, Result};
use crate::gate::in_turns;
use crate::memo::Memo;
use crate::sessions::Person;

const LIST_LIFETIME: Duration = Duration::from_secs(1);
/// How long a kind that was just installed may be overlooked.
const KINDS_LIFETIME: Duration = Duration::from_secs(3);
/// How often the reader of a log is checked again.
const LOG_RECHECK: Duration = Duration::from_secs(5);

type List = Arc<Vec<QueuedJob>>;

/// The live API's lists. One depends only on its namespace and on which of the [`kinds`] the asker may list, so all
/// who are alike in that share a copy.
pub struct JobLists {
    lists: Memo<(String, Vec<bool>), List>,
    served: Memo<(), Vec<(JobKind, Resource)>>,
}

impl Default for JobLists {
    fn default() -> Self {
        Self { lists: Memo::new(LIST_LIFETIME), served: Memo::new(KINDS_LIFETIME) }
    }
}

impl JobLists {
    pub fn prune(&self) {
        self.lists.prune();
    }

    pub fn forget(&self, namespace: &str) {
        self.lists.forget(|(own, _)| own.is_empty() || own == namespace);
    }
}

/// The jobs that somebody may see.
#[derive(Default)]
pub struct Visible {
    /// Those of the kinds that they may list everywhere.
    everywhere: List,
    /// All that they may list in each namespace where that is more.
    within: Vec<(String, List)>,
}

impl Visible {
    pub fn jobs(&self) -> Vec<&QueuedJob> {
        let own: HashSet<_> = self.within.iter().map(|(namespace, _)| namespace).collect();
        let is_elsewhere = |job: &&QueuedJob| job.metadata.namespace.as_ref().is_none_or(|it| !own.contains(it));
        self.everywhere
            .iter()
            .filter(is_elsewhere)
            .chain(self.within.iter().flat_map(|(_, jobs)| jobs.iter()))
            .collect()
    }
}

/// Every resource that a job can be. A hub serves either version of an AppWrapper, or both.
pub fn kinds() -> Vec<(JobKind, Resource)> {
    let wrapper =
        |group, version| (JobKind::AppWrapper, Resource::namespaced(group, version, "appwrappers", "AppWrapper"));
    let trained = Framework::ALL
        .map(Framework::facts)
        .map(|it| (it.kind, Resource::namespaced(it.group, it.version, it.plural, it.name)));
    let own = [
        (JobKind::Job, Resource::JOBS),
        (JobKind::Sweep, Resource::of::<Sweep>()),
        wrapper(workload::GROUP, "v1beta1"),
        wrapper(workload::GROUP, "v1beta2"),
        wrapper(legacy::WORKLOAD_GROUP, "v1beta1"),
    ];
    own.into_iter().chain(trained).collect()
}

/// Those of the [`kinds`] that the hub serves. The others have no jobs, so nobody's right to them is asked about.
pub async fn served(console: &Console) -> Vec<(JobKind, Resource)> {
    let discover = async {
        let all = kinds();
        let questions = Vec::from_iter(all.iter().map(|(_, resource)| is_served(console, resource.clone())));
        let answers = join_all(questions).await;
        let served = all.into_iter().zip(answers).filter_map(|(kind, is_served)| is_served.then_some(kind));
        Ok::<_, Infallible>(Vec::from_iter(served))
    };
    let Ok(served) = console.jobs.served.get((), discover).await;
    served
}

/// In doubt it is, which costs only a review.
async fn is_served(console: &Console, resource: Resource) -> bool {
    let api_version = format!("{}/{}", resource.group, resource.version);
    !matches!(console.hub.resolve(&api_version, &resource.kind).await, Ok(None))
}

/// In `namespace`, or in all if that is empty.
pub async fn visible(console: &Console, user: &Identity, namespace: &str) -> Result<Visible> {
    let served = served(console).await;
    let usual = listable(console, user, namespace, &served).await?;
    let mut visible = Visible { everywhere: shared(console, user, namespace, &usual).await?, within: Vec::new() };
    let others = without(served, &usual);
    if namespace.is_empty() && !others.is_empty() {
        let bound = console.gate.bound_in(user).await?;
        let lists = in_turns(bound.into_iter().map(|namespace| more_in(console, user, namespace, &usual, &others)));
        let lists = lists.await?;
        visible.within.extend(lists.into_iter().flatten());
    }
    Ok(visible)
}

/// The jobs of a namespace, if `user` may list some of `others` there, beside the `usual` kinds.
async fn more_in(
    console: &Console,
    user: &Identity,
    namespace: String,
    usual: &[(JobKind, Resource)],
    others: &[(JobKind, Resource)],
) -> Result<Option<(String, List)>> {
    let mut listable = listable(console, user, &namespace, others).await?;
    if listable.is_empty() {
        return Ok(None);
    }
    listable.extend_from_slice(usual);
    let jobs = shared(console, user, &namespace, &listable).await?;
    Ok(Some((namespace, jobs)))
}

async fn listable(
    console: &Console,
    user: &Identity,
    namespace: &str,
    among: &[(JobKind, Resource)],
) -> Result<Vec<(JobKind, Resource)>> {
    let actions = Vec::from_iter(among.iter().map(|(_, kind)| Action::new("list", kind).in_namespace(namespace)));
    let verdicts = in_turns(actions.into_iter().map(|action| console.gate.may(user, action))).await?;
    Ok(among.iter().zip(verdicts).filter(|(_, may)| *may).map(|(kind, _)| kind.clone()).collect())
}

fn without(mut all: Vec<(JobKind, Resource)>, some: &[(JobKind, Resource)]) -> Vec<(JobKind, Resource)> {
    all.retain(|kind| !some.contains(kind));
    all
}

/// For each of the [`kinds`], whether it is among `some`.
fn marks(some: &[(JobKind, Resource)]) -> Vec<bool> {
    kinds().iter().map(|kind| some.contains(kind)).collect()
}

async fn shared(console: &Console, user: &Identity, namespace: &str, listable: &[(JobKind, Resource)]) -> Result<List> {
    if listable.is_empty() {
        return Ok(List::default());
    }
    let resource = Resource::of::<QueuedJob>();
    console.gate.require(user, Action::new("list", &resource).in_namespace(namespace)).await?;
    let load = async {
        let mut jobs: Vec<QueuedJob> = console.live_list(user, &resource, namespace, &()).await?;
        // The asker may have gained a right since it was checked, and those who share the copy may not have.
        jobs.retain(|job| listable.iter().any(|(kind, _)| *kind == job.job_kind));
        Ok(Arc::new(jobs))
    };
    console.jobs.lists.get((namespace.to_owned(), marks(listable)), load).await
}

#[derive(Deserialize)]
pub struct Tasks {
    /// Lists this sweep's tasks, in place of jobs.
    sweep: Option<String>,
}

pub async fn list(
    State(console): Shared,
    Person { user, .. }: Person,
    Query(Within { namespace }): Query<Within>,
    Query(Tasks { sweep }): Query<Tasks>,
    Query(query): Query<JobQuery>,
) -> Result<Response> {
    let visible = match sweep {
        None => visible(&console, &user, &namespace).await?,
        Some(_) if namespace.is_empty() => return Err(Failure::bad("`sweep` needs a `namespace`")),
        Some(sweep) => {
            let tasks = console.live_list(&user, &Resource::of::<QueuedJob>(), &namespace, &[("sweep", sweep)]).await?;
            Visible { everywhere: Arc::new(tasks), ..Visible::default() }
        }
    };
    Ok(Json(query.page(&visible.jobs()).map_err(Failure::bad)?).into_response())
}

pub async fn get(
    State(console): Shared,
    Person { user, .. }: Person,
    Path((namespace, name)): Path<(String, String)>,
    Query(options): Query<JobOptions>,
) -> Result<Json<QueuedJob>> {
    console.live_get(&user, &Resource::of::<QueuedJob>(), &ObjectKey::new(namespace, name), &options).await.map(Json)
}

pub async fn log(
    State(console): Shared,
    person: Person,
    Path((namespace, name)): Path<(String, String)>,
    Query(options): Query<LogOptions>,
) -> Result<Response> {
    let reading = Action::new("get", &Resource::PODS).subresource("log").in_namespace(&namespace);
    let key = ObjectKey::new(namespace, name);
    let log = console.live_log(&person.user, &Resource::of::<QueuedJob>(), &key, &options).await?;
    let access_ends = async move {
        loop {
            tokio::time::sleep(LOG_RECHECK).await;
            let Ok(Person { user, .. }) = console.sessions.find(&person.secret).await else { return };
            let Ok(true) = console.gate.may(&user, reading.clone()).await else { return };
        }
    };
    // Without the second header, nginx holds back a log that is followed.
    let headers = [(CONTENT_TYPE.as_str(), "text/plain; charset=utf-8"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(log.take_until(access_ends))).into_response())
}

#[derive(Deserialize)]
pub struct Which {
    kind: JobKind,
    uid: Option<String>,
    /// One task of a sweep, in place of the whole.
    task: Option<u32>,
}

pub async fn cancel(
    State(console): Shared,
    Person { user, .. }: Person,
    Path((namespace, name)): Path<(String, String)>,
    Query(Which { kind, mut uid, task }): Query<Which>,
) -> Result<StatusCode> {
    let key = ObjectKey::new(namespace, name);
    match task {
        Some(index) if kind == JobKind::Sweep => return sweeps::cancel_task(&console, &user, &key, index).await,
        Some(_) => return Err(Failure::bad("only a Sweep has tasks")),
        None => {}
    }
    if uid.is_none() {
        let options = JobOptions { kind: Some(kind), task: None };
        uid = console.live_get::<QueuedJob>(&user, &Resource::of::<QueuedJob>(), &key, &options).await?.metadata.uid;
    }
    let uid = uid.ok_or_else(|| Failure::not_found(format!("job `{key}` has no object to delete")))?;
    // Of a kind's resources, only the job's own has this UID. The right to any one of them is worth trying.
    let mut outcome = Err(Failure::bad(format!("a {kind} cannot be cancelled")));
    for (_, resource) in kinds().into_iter().filter(|(own, _)| *own == kind) {
        match remove(&console, &user, &resource, &key, Some(&uid)).await {
            Err(refusal) if refusal.status == StatusCode::FORBIDDEN => outcome = outcome.or(Err(refusal)),
            removed => outcome = Ok(removed?),
        }
    }
    console.jobs.forget(&key.namespace);
    outcome
}
