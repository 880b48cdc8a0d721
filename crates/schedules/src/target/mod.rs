//! Starting an attempt's work, and following it to its end.
//!
//! Starting may be repeated at any moment, by this process or the next, and must then find what it made before.
//! Following goes by the run's own record of the work, so an edit to the schedule loses track of nothing.

pub(crate) mod exec;
pub(crate) mod job;
mod manifests;
pub(crate) mod operators;
pub(crate) mod options;
pub(crate) mod pgbackrest;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::JobSpec;
use roadstead_api::schedule::{BackupType, RUN_ANNOTATION, Retention, SLOT_TIME_ANNOTATION, Target, Work, WorkKind};
use roadstead_runtime::{ApiError, Connection, Raw, Resource, Scope, Urgency, Watch};
use serde_json::{Value, json};

use crate::definition::{Action, Backup};
use crate::registry::Task;
use crate::run::{Progress, Run};
use crate::scheduler::{Edition, Native};
use crate::store::Handle;
use crate::{Scheduler, legacy};

pub(crate) const NO_RETENTION: &str = "No retention is set: unless pgBackRest's own configuration has one, backups \
                                       are kept for ever";

/// What no watch shows is looked at after as long again as the attempt has taken, within these bounds.
const SOON: std::ops::Range<Duration> = Duration::from_secs(3)..Duration::from_secs(60);

/// What this process holds for an attempt. All of it can be made again.
#[derive(Default)]
pub(crate) struct Attachment {
    attempt: String,
    watches: HashMap<Scope, Watch>,
    backup: Option<pgbackrest::Running>,
}

/// The latest attempt of a run.
pub(crate) struct Attempt<'a> {
    pub scheduler: &'a Arc<Scheduler>,
    pub handle: &'a Handle,
    pub run: &'a Run,
    pub name: String,
}

impl<'a> Attempt<'a> {
    pub fn new(scheduler: &'a Arc<Scheduler>, handle: &'a Handle, run: &'a Run) -> Self {
        Self { scheduler, handle, run, name: run.attempt() }
    }

    /// Says how the work is doing. If there is none yet and it `may_start`, starts it.
    pub async fn look(&self, may_start: bool) -> Result<Progress, ApiError> {
        match &self.run.status.work {
            Some(Work { kind: WorkKind::Job, name }) => job::follow(self, name).await,
            Some(Work { kind: WorkKind::Pod, name }) => Ok(pgbackrest::follow(self, name)),
            Some(Work { kind: WorkKind::Backup, name }) => operators::follow_backup(self, name).await,
            Some(Work { kind: WorkKind::PostgresCluster, name }) => operators::follow_cluster(self, name).await,
            Some(Work { kind: WorkKind::Pgtask, name }) => legacy::backup::follow(self, name).await,
            None if job::exists(self) => Ok(dispatched(WorkKind::Job, &self.name)),
            None if may_start => self.start().await,
            None if job::find(self, &self.name).await?.is_some() => Ok(dispatched(WorkKind::Job, &self.name)),
            None => Ok(Progress::Gone),
        }
    }

    /// Stops the work, and says whether the run may move on. A backup cannot be taken back: it is left to end, and
    /// pgBackRest or the operator makes the next one wait.
    pub async fn stop(&self) -> Result<bool, ApiError> {
        match &self.run.status.work {
            Some(Work { kind: WorkKind::Job, name }) => job::stop(self, name).await,
            _ => Ok(true),
        }
    }

    async fn start(&self) -> Result<Progress, ApiError> {
        let rules = match &self.handle.definition.rules {
            Ok(rules) => rules,
            Err(problem) => return Ok(Progress::Stuck(problem.clone())),
        };
        match (&rules.action, &self.scheduler.edition) {
            (Action::Native { queue, .. }, Edition::Native(native)) => {
                self.start_native(native, queue.as_deref()).await
            }
            (Action::LegacyBackup(request), Edition::Legacy(config)) => request.start(self, config).await,
            (Action::LegacyPolicy(request), Edition::Legacy(config)) => request.start(self, config).await,
            _ => Ok(Progress::failed("InvalidTarget", "This process does not serve that kind of schedule")),
        }
    }

    async fn start_native(&self, native: &Native, queue: Option<&str>) -> Result<Progress, ApiError> {
        let template = match self.target() {
            Target { job: Some(job), .. } => json!(job),
            Target { sql: Some(sql), .. } => manifests::sql(&sql, &native.options.sql_image),
            Target { verify_restore: Some(verify), .. } => manifests::verify_restore(&verify),
            Target { pg_back_rest: Some(backup), .. } => return pgbackrest::find_pod(self, &backup).await,
            Target { cloud_native_pg: Some(backup), .. } => return operators::start_backup(self, &backup).await,
            Target { postgres_cluster: Some(backup), .. } => return operators::start_cluster(self, &backup).await,
            _ => return Ok(Progress::failed("InvalidTarget", "spec.target names nothing to run")),
        };
        job::start(self, native, template, queue).await
    }

    /// The target as the schedule has it now, or an empty one.
    fn target(&self) -> Target {
        match self.handle.definition.rules.as_ref().map(|rules| &rules.action) {
            Ok(Action::Native { target, .. }) => serde_json::from_str(target).unwrap_or_default(),
            _ => Target::default(),
        }
    }

    pub fn hub(&self) -> &Connection {
        &self.scheduler.context.hub
    }

    pub fn namespace(&self) -> &str {
        &self.handle.key.namespace
    }

    /// How long ago it began.
    pub fn age(&self) -> Duration {
        Duration::try_from(Timestamp::now().duration_since(self.run.started())).unwrap_or_default()
    }

    /// The annotations by which its work is known again.
    pub fn stamp(&self) -> Value {
        json!({RUN_ANNOTATION: self.name, SLOT_TIME_ANNOTATION: self.run.slot})
    }

    /// Reads an object in the schedule's namespace. From now on, each change to it brings a turn.
    pub async fn observe(&self, resource: &Resource, name: &str) -> Result<Option<Raw>, ApiError> {
        let (Scheduler { context, registry, .. }, key) = (&**self.scheduler, self.handle.beside(name));
        self.attached(|attachment| {
            attachment.watches.entry(Scope::object(resource.clone(), &key).metadata_only()).or_insert_with_key(
                |scope| context.watches.subscribe(scope.clone(), registry.bell(self.handle.key.clone())),
            );
        });
        self.hub().get_opt(resource, &key).await
    }

    pub fn look_again_soon(&self) {
        self.look_again_after(self.age().clamp(SOON.start, SOON.end));
    }

    pub fn look_again_after(&self, delay: Duration) {
        self.scheduler.registry.tasks.add_after(Task::Turn(self.handle.key.clone()), delay, Urgency::Urgent);
    }

    fn attached<T>(&self, work: impl FnOnce(&mut Attachment) -> T) -> T {
        let mut attachments = self.scheduler.attachments.lock();
        let attachment = attachments.entry(self.handle.key.clone()).or_default();
        if attachment.attempt != self.name {
            *attachment = Attachment { attempt: self.name.clone(), ..Attachment::default() };
        }
        work(attachment)
    }
}

pub(crate) fn dispatched(kind: WorkKind, name: &str) -> Progress {
    Progress::Dispatched(Work { kind, name: name.to_owned() })
}

/// Finds what the schema cannot, and says which database the target backs up, if any.
pub(crate) fn check(target: &Target) -> Result<Option<Backup>, String> {
    let backup = |database, kind| Some(Backup { database, kind });
    let at = |field: &'static str| move |cause: String| format!("spec.target.{field}: {cause}");
    match target {
        Target { job: Some(job), .. } => {
            let spec = Raw::from_object(json!({"spec": job.spec})).and_then(|raw| raw.parse::<HasJobSpec>());
            spec.map(|_| None).map_err(|error| format!("spec.target.job.{}", error.to_string().replacen('`', "", 2)))
        }
        Target { sql: Some(_), .. } | Target { verify_restore: Some(_), .. } => Ok(None),
        Target { pg_back_rest: Some(target), .. } => {
            pgbackrest::Command::of(target).map_err(at("pgBackRest"))?;
            Ok(backup(format!("{} {}", json!(target.pod_labels), target.stanza), target.r#type))
        }
        Target { cloud_native_pg: Some(target), .. } => {
            Ok(backup(format!("cnpg {}", target.cluster), BackupType::Full))
        }
        Target { postgres_cluster: Some(target), .. } => {
            operators::manual_options(target).map_err(at("postgresCluster"))?;
            Ok(backup(format!("pgo {}", target.name), target.r#type))
        }
        _ => Err("spec.target names nothing to run".to_owned()),
    }
}

#[derive(serde::Deserialize)]
struct HasJobSpec {
    #[serde(rename = "spec")]
    _spec: JobSpec,
}

pub(crate) fn advice(target: &Target) -> Option<&'static str> {
    let own = target.pg_back_rest.as_ref().map(|it| (it.r#type, it.retention, &it.options));
    let (kind, retention, options) =
        own.or(target.postgres_cluster.as_ref().map(|it| (it.r#type, it.retention, &it.options)))?;
    (retention == Retention::default() && options::lacks_retention(kind, options)).then_some(NO_RETENTION)
}
