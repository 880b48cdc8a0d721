//! Objects as the API server sent them: JSON bytes, with only their identity parsed.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Names an object among those of its kind.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

impl ObjectKey {
    /// The key of a namespaced object.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of a cluster-scoped object.
    pub fn cluster(name: impl Into<String>) -> Self {
        Self::new("", name)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

impl fmt::Debug for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One version of one object. Built-in objects that came in a list carry no `apiVersion` or `kind`.
#[derive(Clone)]
pub struct Raw {
    json: Bytes,
    key: ObjectKey,
    uid: String,
    resource_version: String,
}

#[derive(Deserialize)]
struct Envelope {
    #[serde(default)]
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
}

impl Raw {
    /// Takes an object's JSON. Missing parts of its identity read as empty.
    pub fn from_json(json: impl Into<Bytes>) -> Result<Self, ParseError> {
        let json = json.into();
        let Envelope { metadata: Metadata { namespace, name, uid, resource_version } } = parse(&json)?;
        Ok(Self { json, key: ObjectKey { namespace, name }, uid, resource_version })
    }

    /// Serializes `object`.
    pub fn from_object(object: impl Serialize) -> Result<Self, ParseError> {
        Self::from_json(serde_json::to_vec(&object).map_err(|error| ParseError(error.to_string()))?)
    }

    /// Copies an object out of a larger document, so that keeping it does not keep a whole page alive.
    pub(crate) fn copied_from(json: &RawValue) -> Result<Self, ParseError> {
        Self::from_json(Bytes::copy_from_slice(json.get().as_bytes()))
    }

    /// Reads the fields that `T` names, and skips the rest without allocating. `T` may borrow.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ParseError> {
        parse(&self.json)
    }

    /// The whole object.
    pub fn json(&self) -> &Bytes {
        &self.json
    }

    /// The namespace and name.
    pub fn key(&self) -> &ObjectKey {
        &self.key
    }

    /// `metadata.name`.
    pub fn name(&self) -> &str {
        &self.key.name
    }

    /// `metadata.namespace`; empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        &self.key.namespace
    }

    /// `metadata.uid`.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// `metadata.resourceVersion`.
    pub fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

/// Shows the identity alone, since the object may be a Secret.
impl fmt::Debug for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.key, self.resource_version)
    }
}

/// An object does not have the expected shape. The message names the field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(String);

pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, ParseError> {
    // Tracking the path costs allocations, so it is done in a second pass that only failures pay for.
    serde_json::from_slice(json).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json)).map_err(|error| {
            let path = error.path().to_string();
            let cause = error.inner().to_string();
            // A line and column in JSON that the user never saw would only mislead.
            let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
            ParseError(match path.split('.').next() {
                Some("data" | "stringData") => format!("`{path}` does not hold the expected type"),
                Some("") | None => cause.to_owned(),
                Some(_) => format!("`{path}`: {cause}"),
            })
        })
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;

    #[derive(Debug, Deserialize)]
    struct Numbers {
        #[serde(alias = "data")]
        spec: BTreeMap<String, u32>,
    }

    #[test]
    fn a_view_reads_its_fields_and_names_a_bad_one() {
        let good = Raw::from_object(json!({"metadata": {"name": "a", "namespace": "n"}, "spec": {"x": 1}})).unwrap();
        assert_eq!(good.key().to_string(), "n/a");
        assert_eq!(good.parse::<Numbers>().unwrap().spec["x"], 1);

        let bad = Raw::from_object(json!({"spec": {"x": "one"}})).unwrap().parse::<Numbers>().unwrap_err();
        assert_eq!(bad.to_string(), r#"`spec.x`: invalid type: string "one", expected u32"#);
    }

    #[test]
    fn secret_data_is_never_quoted() {
        let secret = Raw::from_object(json!({"data": {"key": "aHVudGVyMg=="}})).unwrap();
        let shown = format!("{secret:?} {}", secret.parse::<Numbers>().unwrap_err());
        assert!(shown.contains("data.key") && !shown.contains("aHVudGVyMg"), "{shown}");
    }
}
