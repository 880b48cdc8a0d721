//! Starts Jobs, one at a time for each State, and finds out how they ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use roadstead_api::hobbyfarm::terraform::State;
use roadstead_runtime::{ApiError, Resource, Scope};
use serde::Deserialize;
use serde_json::json;

use super::inputs::{self, HIDDEN, Inputs, Lack};
use super::objects::{self, Action, Names, RUN_LABEL};
use super::{Executor, RETRY};
use crate::create;
use crate::pod::PodView;

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(super) struct JobView {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, PartialEq, Deserialize)]
struct Metadata {
    uid: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    message: String,
    last_transition_time: Option<Timestamp>,
}

pub(super) struct Failure {
    pub(super) at: Timestamp,
    /// The Job controller's words.
    pub(super) message: String,
}

impl JobView {
    pub(super) fn uid(&self) -> &str {
        &self.metadata.uid
    }

    /// How it ended, if it has.
    pub(super) fn end(&self) -> Option<Result<(), Failure>> {
        self.status.conditions.iter().filter(|it| it.status == "True").find_map(|it| match it.r#type.as_str() {
            "Complete" => Some(Ok(())),
            "Failed" => {
                Some(Err(Failure { at: it.last_transition_time.unwrap_or_default(), message: it.message.clone() }))
            }
            _ => None,
        })
    }
}

/// Undoes [`Names::job`].
pub(super) fn base_of(job: &str) -> &str {
    job.rsplitn(3, '-').last().unwrap_or(job)
}

impl Executor {
    /// Starts a Job, unless another is at work. Without `inputs` it reads those of the last.
    pub(super) async fn launch(
        &self,
        state: &Arc<State>,
        names: &Names,
        action: Action,
        inputs: Option<Inputs>,
    ) -> Result<Option<Duration>> {
        if self.is_busy(names).await? {
            return Ok(Some(RETRY));
        }
        let (hub, namespace) = (&self.records.hub, &self.records.namespace);
        let store: Secret = match self.store(names).await? {
            Some(store) => store,
            None => hub.create(&Resource::SECRETS, namespace, objects::empty_store(names, state)?).await?.parse()?,
        };
        let copies = inputs.map(|it| [(names.inputs(), it.files), (names.environment(), it.environment)]);
        for (name, values) in copies.into_iter().flatten() {
            let data = BTreeMap::from_iter(values.into_iter().map(|(key, value)| (key, ByteString(value.into()))));
            let metadata = names.metadata(&name, Some(&store));
            let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
            let written = hub.apply(&Resource::SECRETS, &self.key(&name), secret).await;
            written.with_context(|| format!("cannot write Secret `{name}`"))?;
        }
        for (resource, object) in objects::account(names, &store) {
            create(hub, &resource, namespace, object)
                .await
                .with_context(|| format!("cannot create a {}", resource.kind))?;
        }
        let job = objects::job(names, &store, action, &self.options.tofu_image, self.options.provision_deadline);
        self.watch.assume(&hub.create(&Resource::JOBS, namespace, job).await.context("cannot create a Job")?);
        if action == Action::Apply {
            self.report(state, ("Unknown", "Applying", ""), |_| {}).await?;
        }
        Ok(None)
    }

    /// Whether OpenTofu may be working on the state. This must be certain, so no cache is asked for a no.
    pub(super) async fn is_busy(&self, names: &Names) -> Result<bool, ApiError> {
        let is_unfinished = |job: &JobView| job.end().is_none();
        if self.jobs.objects().iter().any(|(key, job)| base_of(&key.name) == names.base && is_unfinished(job)) {
            return Ok(true);
        }
        let selector = format!("{RUN_LABEL}={}", names.base);
        let jobs = self.records.hub.list(&self.scope(Resource::JOBS, &selector)).await?;
        Ok(jobs.iter().filter_map(|job| job.parse().ok()).any(|job| is_unfinished(&job))
            || self.pods(&selector).await?.iter().any(|pod| !pod.is_finished()))
    }

    /// Why a Job failed: in OpenTofu's words if its pod has them, and else in `otherwise`.
    pub(super) async fn cause(&self, names: &Names, job: &str, otherwise: String) -> Result<String, ApiError> {
        let pods = self.pods(&format!("batch.kubernetes.io/job-name={job}")).await?;
        let hidden = match inputs::read(&self.records, &Resource::SECRETS, &[names.inputs()]).await {
            Err(Lack::Api(error)) => return Err(error),
            files => files.ok().and_then(|mut files| files.remove(HIDDEN)),
        };
        Ok(match pods.iter().find_map(PodView::last_words).zip(hidden) {
            Some((log, hidden)) => inputs::cause(log, &hidden),
            None => format!("Job `{job}`: {otherwise}"),
        })
    }

    async fn pods(&self, selector: &str) -> Result<Vec<PodView>, ApiError> {
        let pods = self.records.hub.list(&self.scope(Resource::PODS, selector)).await?;
        Ok(pods.iter().map(|pod| pod.parse()).collect::<Result<_, _>>()?)
    }

    fn scope(&self, resource: Resource, selector: &str) -> Scope {
        Scope::all(resource).in_namespace(&self.records.namespace).with_labels(selector)
    }
}
