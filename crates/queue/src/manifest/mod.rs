//! Objects that users embed in a wrapper, and the pod templates inside them.
//!
//! Manifests stay JSON from end to end, so that fields which this build does not know survive. Nothing here trusts
//! their shape.

mod path;
mod placement;
mod sites;

pub(crate) use roadstead_ledger::pinning::{extend_list, object_at, require_of_nodes};
use serde_json::Value;

use self::path::pointer_of;
pub(crate) use self::placement::{Pin, Placement, Scheduling, unpin};
pub(crate) use self::sites::{Pinning, Site, sites_of};

/// What an embedded object says that it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub api_version: String,
    pub kind: String,
    pub name: Name,
    pub namespace: Option<String>,
}

/// How an embedded object is named.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Name {
    Given(String),
    /// `metadata.generateName`.
    Prefix(String),
}

impl Header {
    /// Reads the header, or says what is missing from it.
    pub fn read(manifest: &Value) -> Result<Header, String> {
        if !manifest.is_object() {
            return Err("must be a Kubernetes object, with `apiVersion`, `kind` and `metadata`".to_owned());
        }
        let text = |pointer: &str| {
            manifest.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty()).map(str::to_owned)
        };
        let api_version = text("/apiVersion").ok_or("has no `apiVersion`")?;
        let kind = text("/kind").ok_or("has no `kind`")?;
        let name = (text("/metadata/name").map(Name::Given))
            .or_else(|| text("/metadata/generateName").map(Name::Prefix))
            .ok_or("has no `metadata.name`")?;
        // These words become part of a request path, which they must not be able to leave.
        let (Name::Given(word) | Name::Prefix(word)) = &name;
        if !is_path_segment(word) {
            return Err(format!("has the name {word:?}, which Kubernetes does not allow"));
        }
        if api_version.split('/').count() > 2 || !api_version.split('/').all(is_path_segment) {
            return Err(format!("has the `apiVersion` {api_version:?}, which is not GROUP/VERSION"));
        }
        Ok(Header { api_version, kind, name, namespace: text("/metadata/namespace") })
    }

    /// The API group, empty for the core one.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }
}

fn is_path_segment(word: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:".contains(c);
    !matches!(word, "" | "." | "..") && word.chars().all(is_plain)
}

/// Sets labels on an object or a pod template.
pub(crate) fn add_labels<'a>(object: &mut Value, labels: impl IntoIterator<Item = (&'a str, &'a str)>) {
    object_at(object, &["metadata", "labels"]).extend(labels.into_iter().map(|(k, v)| (k.to_owned(), v.into())));
}

/// Cuts `name` to `limit` bytes, so that it still ends in a letter or digit as names and label values must.
pub(crate) fn shorten(name: &str, limit: usize) -> &str {
    if name.len() <= limit {
        return name;
    }
    name[..name.floor_char_boundary(limit)].trim_end_matches(|c: char| !c.is_ascii_alphanumeric())
}

/// The longest name that can also be a label's value.
pub(crate) const NAME_LIMIT: usize = 63;

/// `prefix` and five characters that follow from `seed`: like a generated name, but the same on every try.
pub(crate) fn derived_name(prefix: &str, seed: &str) -> String {
    // FNV-1a. Running objects have these names, so the function can never change.
    let hash = seed.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    // An Indexed Job's pods need room for `-INDEX` after the name.
    let prefix = &prefix[..prefix.floor_char_boundary(NAME_LIMIT - 12)];
    format!("{prefix}{:05x}", hash >> 12)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_header_names_what_is_wrong_with_it() {
        let pod = |metadata| json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata});
        for (manifest, problem) in [
            (json!(null), "must be a Kubernetes object"),
            (json!({"kind": "Pod"}), "has no `apiVersion`"),
            (json!({"apiVersion": "v1", "kind": 3}), "has no `kind`"),
            (pod(json!({})), "has no `metadata.name`"),
            (pod(json!({"name": "../secrets/x"})), "does not allow"),
            (pod(json!({"name": "a?b"})), "does not allow"),
            (json!({"apiVersion": "a/b/c", "kind": "Pod", "metadata": {"name": "a"}}), "GROUP/VERSION"),
        ] {
            let error = Header::read(&manifest).unwrap_err();
            assert!(error.contains(problem), "{manifest}: {error}");
        }
        assert_eq!(Header::read(&pod(json!({"generateName": "a-"}))).unwrap().name, Name::Prefix("a-".into()));
    }

    #[test]
    fn labels_can_be_added_where_null_stands() {
        let mut template = json!({"metadata": null, "spec": {}});
        add_labels(&mut template, [("a", "b")]);
        assert_eq!(template, json!({"metadata": {"labels": {"a": "b"}}, "spec": {}}));
    }

    #[test]
    fn a_derived_name_is_fixed_and_short() {
        assert_eq!(derived_name("train-", "a"), "train-e40c2");
        assert_eq!(derived_name(&"x".repeat(63), "a").len(), 56);
    }

    #[test]
    fn a_shortened_name_ends_in_a_letter_or_digit() {
        assert_eq!(shorten("abc-def", 7), "abc-def");
        assert_eq!(shorten("abc-def", 4), "abc");
        assert_eq!(shorten("abé", 3), "ab");
    }
}
