//! Carries out changes in one cluster: each from the version that was read, and none stopped by another's failure.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use futures::{StreamExt as _, stream};
use roadstead_runtime::{ApiError, Backoff, Connection, ObjectKey, Propagation, Raw, Resource, Scope};
use serde_json::Value;

use crate::error::UserError;
use crate::output::{self, printable};

const AT_ONCE: usize = 16;
/// Enough for conflicts, and for an API server to notice that a webhook is gone.
const ATTEMPTS: u32 = 7;

/// A write to one object.
#[derive(Debug, PartialEq)]
pub(super) enum Change {
    /// A merge patch.
    Patch(Value),
    /// A merge patch of the status.
    PatchStatus(Value),
    /// For credentials that may not patch.
    Replace(Value),
    Delete(Propagation),
    /// For a pod that no kubelet runs.
    DeleteNow,
}

/// A change, and the words that come before the object's name once it is made.
#[derive(Debug, PartialEq)]
pub(super) struct Step {
    pub change: Change,
    pub says: &'static str,
}

impl Step {
    pub const DELETE: Self = Self { change: Change::Delete(Propagation::Background), says: "Deleted" };
}

/// What has been done in all clusters.
pub(super) struct Report {
    is_dry: bool,
    changes: Cell<usize>,
    failures: Cell<usize>,
}

impl Report {
    pub fn new(is_dry: bool) -> Self {
        Self { is_dry, changes: Cell::new(0), failures: Cell::new(0) }
    }

    /// Prints the summary. Only what went wrong in the hub is a failure.
    pub fn conclude(&self) -> Result<()> {
        let (changes, failures) = (self.changes.get(), self.failures.get());
        if failures > 0 {
            let error = UserError::new(format!("the hub is not clean yet; failures: {failures}, changes: {changes}"));
            bail!(error.with_hint("mend what the warnings name, and run `roadstead uninstall` again"));
        }
        let noun = if changes == 1 { "change" } else { "changes" };
        output::confirm(match changes {
            0 => "Nothing to remove\n".to_owned(),
            _ if self.is_dry => format!("{changes} {noun} to make; this was a dry run\n"),
            _ => format!("{changes} {noun} made; definitions, keys and users' objects are kept\n"),
        })
    }
}

/// One cluster that is being cleaned.
pub(super) struct Cleaner<'a> {
    pub connection: Connection,
    /// Such as ``member `east` ``. The hub has none.
    place: Option<String>,
    report: &'a Report,
    has_failed: Cell<bool>,
}

impl<'a> Cleaner<'a> {
    pub fn of_hub(connection: Connection, report: &'a Report) -> Self {
        Self { connection, place: None, report, has_failed: Cell::new(false) }
    }

    /// A cleaner of another cluster, in the same run.
    pub fn at(&self, place: String, connection: Connection) -> Self {
        Self { place: Some(place), ..Self::of_hub(connection, self.report) }
    }

    pub fn is_hub(&self) -> bool {
        self.place.is_none()
    }

    pub fn is_dry(&self) -> bool {
        self.report.is_dry
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.get()
    }

    /// What follows an object's name to say where it is.
    pub fn whereabouts(&self) -> String {
        self.place.as_ref().map(|place| format!(" in {place}")).unwrap_or_default()
    }

    /// Reports a failure, so that the rest can go on.
    pub fn tolerate<T>(&self, outcome: Result<T>) -> Option<T> {
        let report = |error: &anyhow::Error| {
            output::warn(format_args!("{error:#}"));
            self.has_failed.set(true);
            self.report.failures.update(|count| count + usize::from(self.is_hub()));
        };
        outcome.inspect_err(report).ok()
    }

    /// The objects in `scope`. A kind that is not served has none.
    pub async fn list(&self, scope: &Scope) -> Result<Vec<Value>> {
        let listed = match self.connection.list(scope).await {
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            listed => listed.and_then(|listed| listed.into_iter().map(|raw| Ok(raw.parse()?)).collect()),
        };
        listed.with_context(|| format!("cannot list {}", scope.resource))
    }

    /// Like [`list`](Self::list), but `None` if a target's credentials do not cover the kind.
    pub async fn list_if_allowed(&self, scope: &Scope) -> Result<Option<Vec<Value>>> {
        match self.list(scope).await {
            Err(error) if !self.is_hub() && error.downcast_ref().is_some_and(ApiError::is_forbidden) => Ok(None),
            listed => listed.map(Some),
        }
    }

    pub async fn get(&self, resource: &Resource, key: &ObjectKey) -> Result<Option<Value>> {
        self.read(resource, key).await.with_context(|| format!("cannot read {} `{key}`", resource.kind))
    }

    /// Does to every object in `scope` what `decide` says.
    pub async fn clean(&self, scope: &Scope, decide: impl Fn(&Value) -> Option<Step>) {
        let objects = self.tolerate(self.list(scope).await).unwrap_or_default();
        self.change(&scope.resource, &objects, decide).await;
    }

    /// The same for one object, which need not exist.
    pub async fn clean_one(&self, resource: &Resource, key: &ObjectKey, decide: impl Fn(&Value) -> Option<Step>) {
        let object = self.tolerate(self.get(resource, key).await).flatten();
        self.change(resource, object.as_slice(), decide).await;
    }

    /// The same for objects that were read already.
    pub async fn change(&self, resource: &Resource, objects: &[Value], decide: impl Fn(&Value) -> Option<Step>) {
        let decide: &dyn Fn(&Value) -> Option<Step> = &decide;
        let turns = objects.iter().map(|object| self.change_one(resource, object, decide));
        stream::iter(turns).buffered(AT_ONCE).collect::<()>().await;
    }

    async fn change_one(&self, resource: &Resource, object: &Value, decide: &dyn Fn(&Value) -> Option<Step>) {
        let name = format!("{} `{}`{}", resource.kind, key_of(object), self.whereabouts());
        let outcome = self.settle(resource, object, decide).await.with_context(|| format!("cannot clean {name}"));
        if let Some(says) = self.tolerate(outcome).flatten() {
            self.report.changes.update(|count| count + 1);
            let suffix = if self.is_dry() { " (dry run)" } else { "" };
            self.tolerate(output::confirm(format!("{says} {}{suffix}\n", printable(&name))));
        }
    }

    /// Decides and writes until a write holds. Returns the words for what was done, if anything was.
    async fn settle(
        &self,
        resource: &Resource,
        object: &Value,
        decide: &dyn Fn(&Value) -> Option<Step>,
    ) -> Result<Option<&'static str>, ApiError> {
        let (mut newer, mut attempts) = (None, 1..ATTEMPTS);
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        loop {
            let object = newer.as_ref().unwrap_or(object);
            let Some(Step { change, says }) = decide(object) else { return Ok(None) };
            let error = match self.write(resource, object, change).await {
                Ok(()) => return Ok(Some(says)),
                Err(error) if error.is_not_found() => return Ok(None),
                Err(error) => error,
            };
            if !matches!(error.code(), Some(409 | 429 | 500..)) || attempts.next().is_none() {
                return Err(error);
            }
            backoff.wait().await;
            if error.is_conflict() {
                let Some(found) = self.read(resource, &key_of(object)).await? else { return Ok(None) };
                newer = Some(found);
            }
        }
    }

    async fn read(&self, resource: &Resource, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
        Ok(self.connection.get_opt(resource, key).await?.as_ref().map(Raw::parse).transpose()?)
    }

    async fn write(&self, resource: &Resource, object: &Value, change: Change) -> Result<(), ApiError> {
        if self.is_dry() {
            return Ok(());
        }
        let (cluster, key, uid) = (&self.connection, &key_of(object), object["metadata"]["uid"].as_str());
        let guarded = |mut body: Value| {
            body["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
            body
        };
        match change {
            Change::Patch(patch) => cluster.merge_patch(resource, key, guarded(patch)).await.map(drop),
            Change::PatchStatus(patch) => cluster.merge_patch_status(resource, key, guarded(patch)).await.map(drop),
            Change::Replace(body) => cluster.replace(resource, key, guarded(body)).await.map(drop),
            Change::Delete(propagation) => cluster.delete(resource, key, uid, propagation).await,
            Change::DeleteNow => cluster.delete_now(resource, key, uid).await,
        }
    }
}

pub(super) fn key_of(object: &Value) -> ObjectKey {
    ObjectKey::new(text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

/// A string, or an empty one for anything else.
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list, or an empty one for anything else.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

pub(super) fn has_annotation(object: &Value, key: &str) -> bool {
    object["metadata"]["annotations"][key].is_string()
}

pub(super) fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}
