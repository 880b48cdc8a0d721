//! Schedules of either kind, as the hub has them.

use std::fmt;

use anyhow::{Context as _, Result};
use roadstead_api::schedule::{SCHEDULE_LABEL, Schedule, ScheduleRun, ScheduleStatus};
use roadstead_runtime::{ObjectKey, ParseError, Raw, Resource, Scope};
use roadstead_schedules::{label_value, legacy};

use crate::error::UserError;
use crate::hub::{Hub, INSTALL_HINT};
use crate::output;

pub struct Stored {
    pub key: ObjectKey,
    pub uid: String,
    pub schedule: Schedule,
    /// Whether it is a ConfigMap of pgo-scheduler's.
    pub is_legacy: bool,
}

impl Stored {
    /// Either kind may be missing or forbidden, so long as the other has something to show.
    pub async fn list(hub: &Hub, namespace: &str) -> Result<Vec<Self>> {
        Self::select(hub, |scope| scope.in_namespace(namespace)).await
    }

    /// `name` may begin with `schedule/` or `configmap/`.
    pub async fn find(hub: &Hub, name: &str) -> Result<Self> {
        let bare = name.strip_prefix("schedule/").or_else(|| name.strip_prefix("configmap/")).unwrap_or(name);
        let named = |scope: Scope| scope.in_namespace(&hub.namespace).with_fields(format!("metadata.name={bare}"));
        let found = Self::select(hub, named).await?.into_iter().find(|it| bare == name || it.to_string() == name);
        found.with_context(|| {
            UserError::new(format!("there is no schedule `{name}` in namespace `{}`", hub.namespace))
                .with_hint("`roadstead schedule list -A` shows all schedules")
        })
    }

    async fn select(hub: &Hub, narrow: impl Fn(Scope) -> Scope) -> Result<Vec<Self>> {
        let own = narrow(Scope::all(Resource::of::<Schedule>()));
        let maps = narrow(Scope::all(Resource::CONFIG_MAPS).with_labels(legacy::SELECTOR));
        let (own, maps) = tokio::join!(hub.connection.list(&own), hub.connection.list(&maps));
        let maps = maps.or_else(|error| if error.is_forbidden() { Ok(Vec::new()) } else { Err(error) });
        let maps = maps.context("cannot list schedules")?;
        let own = match own {
            Err(error) if error.is_refusal() && !maps.is_empty() => Vec::new(),
            Err(error) if error.is_not_found() => {
                return Err(UserError::new("cannot list schedules").with_hint(INSTALL_HINT).into());
            }
            own => own.context("cannot list schedules")?,
        };
        let read = |object: &Raw, is_legacy: bool| {
            let schedule = if is_legacy { legacy::outline(object) } else { object.parse() };
            let schedule =
                schedule.inspect_err(|error| output::warn(format_args!("`{}`: {error}", object.key()))).ok()?;
            Some(Self { key: object.key().clone(), uid: object.uid().to_owned(), schedule, is_legacy })
        };
        let own = own.iter().filter_map(|object| read(object, false));
        let mut all = Vec::from_iter(own.chain(maps.iter().filter_map(|object| read(object, true))));
        all.sort_by(|one, other| one.key.cmp(&other.key));
        Ok(all)
    }

    pub fn status(&self) -> Option<&ScheduleStatus> {
        self.schedule.status.as_ref()
    }

    pub fn resource(&self) -> Resource {
        if self.is_legacy { Resource::CONFIG_MAPS } else { Resource::of::<Schedule>() }
    }

    pub fn run_resource(&self) -> Resource {
        if self.is_legacy { Resource::CONFIG_MAPS } else { Resource::of::<ScheduleRun>() }
    }

    pub fn read_run(&self, object: &Raw) -> Result<ScheduleRun, ParseError> {
        if self.is_legacy { legacy::read_run(object) } else { object.parse() }
    }

    /// Oldest first.
    pub async fn runs(&self, hub: &Hub) -> Result<Vec<ScheduleRun>> {
        let labels = format!("{SCHEDULE_LABEL}={}", label_value(&self.key.name));
        let scope = Scope::all(self.run_resource()).in_namespace(&self.key.namespace).with_labels(labels);
        let found = hub.connection.list(&scope).await.with_context(|| format!("cannot list the runs of {self}"))?;
        let mut runs = Vec::from_iter(found.iter().filter_map(|object| self.read_run(object).ok()));
        runs.retain(|run| run.metadata.owner_references.iter().flatten().any(|owner| owner.uid == self.uid));
        runs.sort_by_key(|run| run.spec.slot.as_ref().map(|slot| slot.0));
        Ok(runs)
    }
}

/// As kubectl names it.
impl fmt::Display for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", if self.is_legacy { "configmap" } else { "schedule" }, self.key.name)
    }
}
