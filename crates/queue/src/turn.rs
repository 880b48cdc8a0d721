//! One turn of work on one job, and the writes that it may make to that job.
//!
//! A turn writes to the job at most once, as a compare-and-swap against the version that it started from, and then
//! ends. The write, or whichever write beat it, starts the next turn. So there is no state between turns to go stale,
//! and recovering from a crash is the same code as running.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use roadstead_runtime::{ApiError, Connection, Raw};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::Queue;
use crate::clock::Clock;
use crate::manifest::object_at;
use crate::workload::{Stage, Workload};

pub(crate) struct Turn<'a> {
    pub queue: &'a Queue,
    pub workload: Arc<Workload>,
    pub clock: Clock,
}

/// What came of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Write {
    /// The job said so already. This is the only outcome after which a turn may go on.
    Unneeded,
    Done,
    /// The job has changed or gone since the turn began.
    Stale,
}

impl Turn<'_> {
    fn hub(&self) -> &Connection {
        self.queue.fleet.hub_connection()
    }

    /// The whole object, or `None` if it has changed since the turn began.
    pub async fn fetch(&self) -> Result<Option<Raw>> {
        let Workload { kind, object, resource_version, .. } = &*self.workload;
        let raw = self.hub().get_opt(&kind.resource(), object).await.context("cannot read the job")?;
        Ok(raw.filter(|raw| raw.resource_version() == &**resource_version))
    }

    /// Sends a merge patch.
    pub async fn patch(&self, mut patch: Value) -> Result<Write, ApiError> {
        let Workload { kind, object, resource_version, .. } = &*self.workload;
        object_at(&mut patch, &["metadata"]).insert("resourceVersion".to_owned(), (&**resource_version).into());
        self.conclude(self.hub().merge_patch(&kind.resource(), object, patch).await)
    }

    /// Replaces the job with an edited copy of what [`Self::fetch`] gave.
    pub async fn replace(&self, edited: Value) -> Result<Write, ApiError> {
        self.conclude(self.hub().replace(&self.workload.kind.resource(), &self.workload.object, edited).await)
    }

    /// Writes the fields of the status that differ.
    pub async fn write_status<S: Serialize + PartialEq>(&self, old: &S, new: &S) -> Result<Write> {
        if old == new {
            return Ok(Write::Unneeded);
        }
        let changes = changed_fields(serde_json::to_value(old)?, serde_json::to_value(new)?);
        if changes.is_empty() {
            return Ok(Write::Unneeded);
        }
        let Workload { kind, object, resource_version, stage, .. } = &*self.workload;
        // News of a waiting job must not hold up the admission of another.
        let hub = if *stage == Stage::Waiting { self.hub().background() } else { self.hub().clone() };
        let patch = json!({"metadata": {"resourceVersion": resource_version}, "status": changes});
        let answer = hub.merge_patch_status(&kind.resource(), object, patch).await;
        self.conclude(answer).context("cannot write the job's status")
    }

    fn conclude(&self, answer: Result<Raw, ApiError>) -> Result<Write, ApiError> {
        match answer {
            Ok(written) => {
                self.queue.assume(self.workload.kind, &written);
                Ok(Write::Done)
            }
            Err(error) if error.is_conflict() || error.is_not_found() => Ok(Write::Stale),
            Err(error) => Err(error),
        }
    }

    /// Records an Event that needs no attention.
    pub fn announce(&self, reason: &str, message: &str) {
        self.queue.events.normal(&self.workload.reference(), reason, message);
    }

    /// Records an Event that may.
    pub fn warn(&self, reason: &str, message: &str) {
        self.queue.events.warning(&self.workload.reference(), reason, message);
    }
}

/// A merge patch from `old` to `new`.
fn changed_fields(old: Value, new: Value) -> Map<String, Value> {
    let (Value::Object(mut old), Value::Object(mut changes)) = (old, new) else { return Map::new() };
    changes.retain(|field, value| match old.remove(field) {
        Some(before) if before == *value => false,
        Some(before) if before.is_object() && value.is_object() => {
            *value = changed_fields(before, value.take()).into();
            true
        }
        _ => true,
    });
    changes.extend(old.into_iter().map(|(field, _)| (field, Value::Null)));
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_patch_holds_what_changed_and_clears_what_went() {
        let changes =
            changed_fields(json!({"same": 1, "old": 1, "moved": [1]}), json!({"same": 1, "moved": [2], "new": 1}));
        assert_eq!(Value::Object(changes), json!({"old": null, "moved": [2], "new": 1}));
        let changes = changed_fields(json!({"Worker": {"active": 2, "same": 1}}), json!({"Worker": {"same": 1}}));
        assert_eq!(Value::Object(changes), json!({"Worker": {"active": null}}));
    }
}
