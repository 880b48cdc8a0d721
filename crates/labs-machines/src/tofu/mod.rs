//! Carries out State objects as OpenTofu Jobs.
//!
//! OpenTofu writes its state to a Secret while it works, so a run that fails or is killed leaves enough to destroy what
//! it made. That Secret has no owner and is deleted only once it is empty, or was not to be destroyed. It owns a copy of
//! the module and its variables, so destroying needs nothing else. One Job at a time works on it.

mod inputs;
mod jobs;
mod objects;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use roadstead_api::hobbyfarm::terraform::{Condition, Execution, ExecutionSpec, STATE_LABEL, State};
use roadstead_labs_core::{Meta as _, Records};
use roadstead_runtime::{
    ApiError, Events, LeaderQueue, ObjectKey, Propagation, Resource, Scope, Store, Urgency, Watch,
};

use self::inputs::Lack;
use self::jobs::JobView;
use self::objects::{Action, Names, RUN_LABEL, Stored};
use crate::metrics::Counts;
use crate::{Context, Options, reference, time_left};

/// Keeps a State until what it made has been destroyed.
const FINALIZER: &str = "roadstead.dev/tofu-destroy";
/// The one condition that is written.
const CONDITION: &str = "Applied";
const APPLY_FAILED: &str = "ApplyFailed";
const DESTROY_FAILED: &str = "DestroyFailed";

const WORKERS: usize = 8;
/// For what is not watched: ConfigMaps, Secrets, and the pods of a Job that was deleted.
const RETRY: Duration = Duration::from_secs(2);
/// What could not be destroyed costs money, so it is tried again for ever.
const DESTROY_PAUSE: Duration = Duration::from_secs(60);

/// Why applying a State failed, if it did.
pub(crate) fn failure(state: &State) -> Option<&str> {
    let failed = state.status.conditions.iter().find(|it| it.r#type == CONDITION && it.reason == APPLY_FAILED);
    failed.map(|condition| condition.message.as_str())
}

struct Executor {
    records: Records,
    events: Events,
    options: Options,
    jobs: Arc<Store<JobView>>,
    watch: Watch,
    runs: Counts<2>,
}

pub(crate) fn start(context: &Context, options: &Options) {
    let (records, work) = (&context.records, LeaderQueue::new());
    let queue = work.clone();
    records.states.observe(move |_, new| new.into_iter().for_each(|it| queue.add(it.name().into(), Urgency::Urgent)));
    records.executions.open();
    records.modules.open();
    let (queue, states) = (work.clone(), records.states.clone());
    let jobs = Store::new(move |job: &ObjectKey| {
        let states = states.labelled(RUN_LABEL, jobs::base_of(&job.name));
        states.iter().for_each(|state| queue.add(state.name().to_owned(), Urgency::Urgent));
    });
    let scope = Scope::all(Resource::JOBS).in_namespace(&records.namespace).with_labels(RUN_LABEL);
    let executor = Arc::new(Executor {
        records: records.clone(),
        events: context.events.clone(),
        options: options.clone(),
        watch: context.watches.subscribe(scope, jobs.clone()),
        jobs,
        runs: Counts::register(&context.metrics, "labs_tofu_runs", "OpenTofu Jobs that ended", ["action", "outcome"]),
    });
    let (fence, shutdown) = (context.fence.clone(), context.shutdown.clone());
    context.shutdown.spawn(async move {
        let ready = async { tokio::join!(executor.records.synced(), executor.watch.synced(), fence.opened()) };
        if shutdown.unless_requested(ready).await.is_some() {
            let work = work.open();
            executor.records.states.all().iter().for_each(|it| work.add(it.name().into(), Urgency::Urgent));
            work.run(WORKERS, &shutdown, |name| executor.clone().turn(name)).await;
        }
    });
}

impl Executor {
    async fn turn(self: Arc<Self>, name: String) -> Result<Option<Duration>> {
        let outcome = match self.records.states.get(&name) {
            Some(state) if state.has_finalizer(FINALIZER) && state.is_deleting() => self.destroy(&state).await,
            Some(state) if state.has_finalizer(FINALIZER) => self.apply(&state).await,
            Some(state) if !state.is_deleting() && !self.is_anothers(&state) => {
                let take = |it: &mut State| {
                    it.set_finalizer(FINALIZER, true);
                    it.set_label(RUN_LABEL, Names::of(&state).base);
                };
                self.records.states.swap(&state, take).await.map(|_| None).map_err(Into::into)
            }
            _ => Ok(None),
        };
        outcome.with_context(|| format!("cannot carry out State `{name}`"))
    }

    /// Another executor has its state, without which applying would make everything a second time.
    fn is_anothers(&self, state: &State) -> bool {
        let has_run = state.status != Default::default()
            || !self.records.executions.labelled(STATE_LABEL, state.name()).is_empty();
        has_run && state.label(RUN_LABEL).is_empty()
    }

    async fn apply(&self, state: &Arc<State>) -> Result<Option<Duration>> {
        let names = Names::of(state);
        if state.status.last_run_hash == names.run {
            return Ok(None);
        }
        let name = names.job(Action::Apply);
        let outcome = match self.jobs.get(&self.key(&name)).map(|job| job.end()) {
            Some(None) => return Ok(None),
            Some(Some(Ok(()))) => Ok(()),
            Some(Some(Err(failure))) => Err(self.cause(&names, &name, failure.message).await?),
            None if !state.spec.auto_confirm => Err("only a State with `autoConfirm` is carried out".to_owned()),
            None => match inputs::gather(&self.records, state, &names.base).await {
                Ok(inputs) => return self.launch(state, &names, Action::Apply, Some(inputs)).await,
                Err(Lack::Missing(what)) => {
                    self.report(state, ("Unknown", "MissingInput", &what), |_| {}).await?;
                    return Ok(Some(RETRY));
                }
                Err(Lack::Invalid(fault)) => Err(fault),
                Err(Lack::Api(error)) => return Err(error.into()),
            },
        };

        let done = |it: &mut State| it.status.last_run_hash.clone_from(&names.run);
        match &outcome {
            Ok(()) => {
                let store = self.store(&names).await?.with_context(|| format!("Secret `{}` is gone", names.store()))?;
                self.record(state, &names, Stored::read(&store)?.outputs()).await?;
                let recorded = |it: &mut State| {
                    it.status.execution_name.clone_from(&name);
                    done(it);
                };
                self.report(state, ("True", "Applied", ""), recorded).await?;
            }
            Err(cause) => self.report(state, ("False", APPLY_FAILED, cause), done).await?,
        }
        self.runs.add([Action::Apply.as_str(), if outcome.is_ok() { "succeeded" } else { "failed" }]);
        Ok(None)
    }

    async fn destroy(&self, state: &Arc<State>) -> Result<Option<Duration>> {
        let names = Names::of(state);
        // An apply is left to finish, so that all it makes is in the state.
        if self.is_busy(&names).await? {
            return Ok(Some(RETRY));
        }
        if let Some(store) = self.store(&names).await? {
            let key = self.key(&names.job(Action::Destroy));
            match self.jobs.get(&key).and_then(|job| Some((job.end()?, job))) {
                Some((Ok(()), _)) => self.runs.add([Action::Destroy.as_str(), "succeeded"]),
                _ if !state.spec.destroy_on_delete || Stored::read(&store)?.resources.is_empty() => {}
                Some((Err(failure), job)) => {
                    let cause = self.cause(&names, &key.name, failure.message).await?;
                    self.report(state, ("False", DESTROY_FAILED, &cause), |_| {}).await?;
                    let pause = time_left(failure.at, DESTROY_PAUSE, Timestamp::now());
                    if pause.is_none() {
                        self.records
                            .hub
                            .delete(&Resource::JOBS, &key, Some(job.uid()), Propagation::Background)
                            .await?;
                        self.runs.add([Action::Destroy.as_str(), "failed"]);
                    }
                    return Ok(pause);
                }
                None => {
                    // Credentials may have been replaced since. Failing those, the apply's copy serves.
                    let inputs = match inputs::gather(&self.records, state, &names.base).await {
                        Err(Lack::Api(error)) => return Err(error.into()),
                        gathered => gathered.ok(),
                    };
                    return self.launch(state, &names, Action::Destroy, inputs).await;
                }
            }
            let key = self.key(store.name());
            self.records.hub.delete(&Resource::SECRETS, &key, Some(store.uid()), Propagation::Background).await?;
        }
        self.records.states.update(state, |it| it.set_finalizer(FINALIZER, false)).await?;
        Ok(None)
    }

    /// Makes the Execution of an apply that succeeded.
    async fn record(&self, state: &State, names: &Names, outputs: String) -> Result<(), ApiError> {
        let spec = ExecutionSpec {
            auto_confirm: true,
            run_hash: names.run.clone(),
            execution_name: state.name().to_owned(),
            execution_version: state.spec.version,
            secret_name: names.inputs(),
            ..ExecutionSpec::default()
        };
        let mut execution = Execution::new(names.job(Action::Apply), spec).owned_by(state);
        // A longer name is no machine's, and its status still names the Execution.
        if state.name().len() <= 63 {
            execution.set_label(STATE_LABEL, state.name());
        }
        (execution.status.job_name, execution.status.outputs) = (names.job(Action::Apply), outputs);
        self.records.executions.ensure(&execution).await.map(drop)
    }

    /// Writes the condition, along with `edit`. A failure that is news also gets an Event.
    async fn report(
        &self,
        state: &Arc<State>,
        (status, reason, message): (&str, &str, &str),
        edit: impl FnOnce(&mut State),
    ) -> Result<(), ApiError> {
        let is_same = |it: &Condition| it.r#type == CONDITION && it.reason == reason && it.message == message;
        let is_news = !state.status.conditions.iter().any(is_same);
        let now = format!("{:.0}", Timestamp::now());
        let condition = Condition {
            r#type: CONDITION.to_owned(),
            status: status.to_owned(),
            last_update_time: now.clone(),
            last_transition_time: now,
            reason: reason.to_owned(),
            message: message.to_owned(),
        };
        let write = |it: &mut State| {
            if is_news {
                it.status.conditions.retain(|other| other.r#type != CONDITION);
                it.status.conditions.push(condition);
            }
            edit(it);
        };
        self.records.states.swap(state, write).await?;
        if is_news && status == "False" {
            self.events.warning(&reference(self.records.states.resource(), &**state), reason, message);
        }
        Ok(())
    }

    async fn store(&self, names: &Names) -> Result<Option<Secret>, ApiError> {
        let found = self.records.hub.get_opt(&Resource::SECRETS, &self.key(&names.store())).await?;
        Ok(found.map(|store| store.parse()).transpose()?)
    }

    fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(&self.records.namespace, name)
    }
}
