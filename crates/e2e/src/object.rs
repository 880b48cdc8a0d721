//! A Kubernetes object as JSON, and the questions that tests ask of one.
//!
//! The product's own types are not used, so a test reads the same spelling that a user's tools would.

use std::{fmt, ops::Deref};

use anyhow::{Context as _, Result};
use roadstead_api::names::{ADMISSION_ANNOTATION, ADMITTED_CONDITION, REQUEUE_ANNOTATION};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A manifest, or an object that a cluster returned. A missing field reads as null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Object(pub Value);

impl Object {
    /// The documents of a YAML text.
    pub fn from_yaml(text: &str) -> Result<Vec<Self>> {
        let documents: Vec<Value> = serde_saphyr::from_multiple(text).context("cannot read YAML")?;
        Ok(documents.into_iter().filter(|document| !document.is_null()).map(Self).collect())
    }

    /// The string at a JSON pointer, or an empty one.
    pub fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// The number at a JSON pointer. Kubernetes leaves out zeros.
    pub fn count(&self, pointer: &str) -> u64 {
        self.pointer(pointer).and_then(Value::as_u64).unwrap_or_default()
    }

    /// The entries of the list at a JSON pointer.
    pub fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    /// Its namespace, or an empty string.
    pub fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    /// Its UID.
    pub fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    /// Its kind.
    pub fn kind(&self) -> &str {
        self.text("/kind")
    }

    /// Whether its deletion has begun.
    pub fn is_terminating(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }

    /// The phase of a pod or a v1beta2 wrapper, or the state of a v1beta1 wrapper.
    pub fn phase(&self) -> &str {
        if self["status"]["state"].is_string() { self.text("/status/state") } else { self.text("/status/phase") }
    }

    /// Whether a pod is as good as gone. A kubelet says that a pod has stopped a moment before it removes the pod.
    pub fn has_stopped(&self) -> bool {
        self.is_terminating() && self.phase() == "Failed"
    }

    /// The node that a pod is bound to.
    pub fn node(&self) -> &str {
        self.text("/spec/nodeName")
    }

    /// Its last condition of a type, or null.
    pub fn condition(&self, kind: &str) -> &Value {
        self.items("/status/conditions").iter().rfind(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
    }

    /// Whether a condition is true.
    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind)["status"] == "True"
    }

    /// Whether it has a condition of this type and reason.
    pub fn has_condition(&self, kind: &str, reason: &str) -> bool {
        self.items("/status/conditions").iter().any(|found| found["type"] == kind && found["reason"] == reason)
    }

    /// Whether the message of some condition holds `words`.
    pub fn says(&self, words: &str) -> bool {
        let mut messages = self.items("/status/conditions").iter().filter_map(|found| found["message"].as_str());
        messages.any(|message| message.contains(words))
    }

    /// Why a job waits, as its `Admitted` condition has it.
    pub fn waits_for(&self) -> Option<&str> {
        let condition = self.condition(ADMITTED_CONDITION);
        condition["reason"].as_str().filter(|_| condition["status"] == "False" && !self.is_admitted())
    }

    /// A job's admission, or null.
    pub fn admission(&self) -> Value {
        self.annotation_json(ADMISSION_ANNOTATION)
    }

    /// Whether a job is admitted, or was when it finished.
    pub fn is_admitted(&self) -> bool {
        self.admission().is_object()
    }

    /// Why a job was last put back in the queue, or null.
    pub fn requeue(&self) -> Value {
        self.annotation_json(REQUEUE_ANNOTATION)
    }

    /// Whether a Job or a wrapper of either version has finished well.
    pub fn has_succeeded(&self) -> bool {
        self.is("Complete") || matches!(self.phase(), "Completed" | "Succeeded")
    }

    /// What has become of it, for the report of a failure.
    pub fn summary(&self) -> Value {
        json!({"annotations": self["metadata"]["annotations"], "suspend": self["spec"]["suspend"], "status": self["status"]})
    }

    fn annotation_json(&self, key: &str) -> Value {
        let text = self["metadata"]["annotations"][key].as_str();
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.kind(), self.name())
    }
}
