//! A whole object, to be edited and written back. Fields that are not named here survive.

use jiff::Timestamp;
use roadstead_planner::Labels;
use roadstead_runtime::{ApiError, Connection, ObjectKey, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// It may be a Secret, and so has no `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Document {
    pub metadata: Metadata,
    #[serde(flatten)]
    pub body: Map<String, Value>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub finalizers: Vec<String>,
    pub deletion_timestamp: Option<Timestamp>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

impl Document {
    /// The object as it is now, if it exists.
    pub async fn fetch(cluster: &Connection, resource: &Resource, key: &ObjectKey) -> Result<Option<Self>, ApiError> {
        Ok(cluster.get_opt(resource, key).await?.map(|found| found.parse()).transpose()?)
    }

    /// A field beside `metadata`, or null.
    pub fn get(&self, field: &str) -> &Value {
        self.body.get(field).unwrap_or(&Value::Null)
    }

    /// Sets a field beside `metadata`. Null removes it.
    pub fn set(&mut self, field: &str, value: Value) {
        match value {
            Value::Null => self.body.remove(field),
            value => self.body.insert(field.to_owned(), value),
        };
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key).map(String::as_str)
    }

    pub fn annotate(&mut self, key: &str, value: impl Into<String>) {
        self.metadata.annotations.insert(key.to_owned(), value.into());
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether the object of this UID is among its owners.
    pub fn is_owned_by(&self, uid: &str) -> bool {
        let owners = self.metadata.rest.get("ownerReferences").and_then(Value::as_array);
        owners.is_some_and(|owners| owners.iter().any(|owner| owner["uid"] == uid))
    }

    /// Reads JSON in which `P/` stands for the prefix of Admiralty's keys.
    #[cfg(test)]
    pub fn sample(json: Value) -> Self {
        serde_json::from_str(&json.to_string().replace("P/", roadstead_api::admiralty::keys::PREFIX)).unwrap()
    }

    /// The reverse of [`sample`](Self::sample).
    #[cfg(test)]
    pub fn shown(&self) -> Value {
        let json = serde_json::to_string(self).unwrap();
        serde_json::from_str(&json.replace(roadstead_api::admiralty::keys::PREFIX, "P/")).unwrap()
    }
}

/// A reference that makes `owner`, of the kind `resource`, an object's controller.
pub(crate) fn controller(resource: &Resource, name: &str, uid: &str) -> Value {
    let (api_version, kind) = (resource.api_version(), &resource.kind);
    serde_json::json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true})
}
