//! Where schedules and their runs are kept, and the writes to them.
//!
//! An account made for pgo-scheduler may write ConfigMaps and none of our kinds. So a legacy schedule has its status in
//! an annotation, and each of its runs is a ConfigMap that holds a ScheduleRun.

use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::schedule::{RunSpec, RunStatus, SCHEDULE_LABEL, Schedule, ScheduleRun, ScheduleStatus};
use roadstead_api::timestamp::stored;
use roadstead_runtime::{ApiError, Connection, ObjectKey, ObjectRef, Propagation, Resource, Watch};
use serde_json::{Value, json};

use crate::definition::Definition;
use crate::legacy::{RUN_KEY, STATUS_ANNOTATION};
use crate::names;
use crate::run::Run;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Native,
    ConfigMaps,
}

/// The schedules and runs of one namespace, or of all. Every write is shown to the watches at once.
pub(crate) struct Store {
    pub format: Format,
    pub schedules: Watch,
    pub runs: Watch,
}

/// One schedule, where it is kept.
#[derive(Clone)]
pub(crate) struct Handle {
    pub store: Arc<Store>,
    pub key: ObjectKey,
    pub definition: Arc<Definition>,
}

impl Store {
    pub fn is_fresh(&self) -> bool {
        self.schedules.is_fresh() && self.runs.is_fresh()
    }

    fn schedule_resource(&self) -> Resource {
        if self.format == Format::Native { Resource::of::<Schedule>() } else { Resource::CONFIG_MAPS }
    }

    fn run_resource(&self) -> Resource {
        if self.format == Format::Native { Resource::of::<ScheduleRun>() } else { Resource::CONFIG_MAPS }
    }
}

impl Handle {
    pub fn reference(&self) -> ObjectRef {
        ObjectRef::new(&self.store.schedule_resource(), &self.key, &self.definition.uid)
    }

    /// The key of an object in the schedule's namespace.
    pub fn beside(&self, name: &str) -> ObjectKey {
        ObjectKey::new(&self.key.namespace, name)
    }

    /// The metadata of an object that goes when the schedule does.
    pub fn child(&self, name: &str) -> Value {
        json!({
            "name": name,
            "labels": {SCHEDULE_LABEL: names::label_value(&self.key.name)},
            "ownerReferences": [owner(&self.store.schedule_resource(), &self.key.name, &self.definition.uid)],
        })
    }

    /// Creates a run. Returns whether this call did, or else it was there.
    pub async fn claim(
        &self,
        hub: &Connection,
        name: &str,
        (slot, requested): (Timestamp, bool),
        status: RunStatus,
    ) -> Result<bool, ApiError> {
        let resource = self.store.run_resource();
        let spec = RunSpec { schedule_name: self.key.name.clone(), slot: Some(stored(slot)), requested };
        let run = ScheduleRun { spec, status, ..ScheduleRun::default() };
        let mut object = match self.store.format {
            Format::Native => json!(run),
            Format::ConfigMaps => json!({"data": {RUN_KEY: json!(run).to_string()}}),
        };
        object["metadata"] = self.child(name);
        let (found, is_new) = match hub.create(&resource, &self.key.namespace, object).await {
            Err(error) if error.is_already_exists() => (hub.get(&resource, &self.beside(name)).await?, false),
            created => (created?, true),
        };
        self.store.runs.assume(&found);
        Ok(is_new)
    }

    /// Replaces a run's status, if the run is still as it was read.
    pub async fn record(&self, hub: &Connection, run: &Run, status: &RunStatus) -> Result<(), ApiError> {
        let (path, value) = match self.store.format {
            Format::Native => ("/status".to_owned(), json!(status)),
            Format::ConfigMaps => {
                let (schedule_name, slot) = (run.schedule.clone(), Some(stored(run.slot)));
                let spec = RunSpec { schedule_name, slot, requested: run.is_requested };
                let run = ScheduleRun { spec, status: status.clone(), ..ScheduleRun::default() };
                (format!("/data/{RUN_KEY}"), json!(run).to_string().into())
            }
        };
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": run.version},
            {"op": "add", "path": path, "value": value},
        ]);
        self.store.runs.assume(&hub.json_patch(&self.store.run_resource(), &self.beside(&run.name), patch).await?);
        Ok(())
    }

    /// Deletes a run, and with it its Jobs.
    pub async fn prune(&self, hub: &Connection, run: &Run) -> Result<(), ApiError> {
        hub.delete(&self.store.run_resource(), &self.beside(&run.name), Some(&run.uid), Propagation::Background).await
    }

    /// Replaces the schedule's status, if the schedule is still as it was read.
    pub async fn publish(&self, hub: &Connection, status: &ScheduleStatus) -> Result<(), ApiError> {
        let (resource, key) = (self.store.schedule_resource(), &self.key);
        let mut metadata = json!({"name": key.name, "resourceVersion": self.definition.version});
        let written = match self.store.format {
            Format::Native => {
                let (version, kind) = (resource.api_version(), &resource.kind);
                let object = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "status": status});
                hub.replace_status(&resource, key, object).await?
            }
            Format::ConfigMaps => {
                metadata["annotations"] = json!({STATUS_ANNOTATION: json!(status).to_string()});
                hub.merge_patch(&resource, key, json!({"metadata": metadata})).await?
            }
        };
        self.store.schedules.assume(&written);
        Ok(())
    }
}

pub(crate) fn owner(resource: &Resource, name: &str, uid: &str) -> Value {
    json!({"apiVersion": resource.api_version(), "kind": resource.kind, "name": name, "uid": uid, "controller": true})
}
