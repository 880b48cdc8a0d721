//! Kueue's v1beta1, which older clients ask for: its schemas, and conversion to and from v1beta2.
//!
//! A round trip in either direction gives back the same object. v1beta1 is served with every field of v1beta2, some
//! under their old names. Where v1beta1 has two ways to say one thing, an annotation on the stored object remembers
//! the older way, so that tools which compare what they applied with what they read see no drift.

use serde_json::{Map, Value, json};

use super::cluster_queue::borrowing_rule;
use crate::definition::Version;
use crate::names::V1BETA1_SPELLINGS_ANNOTATION;
use crate::schema::{properties, rule};

const V1BETA1: &str = "kueue.x-k8s.io/v1beta1";
const V1BETA2: &str = "kueue.x-k8s.io/v1beta2";

/// A field that v1beta2 renamed.
struct Rename {
    kind: &'static str,
    parent: &'static str,
    old: &'static str,
    new: &'static str,
}

const RENAMES: [Rename; 2] = [
    Rename { kind: "ClusterQueue", parent: "spec", old: "cohort", new: "cohortName" },
    Rename { kind: "LocalQueue", parent: "status", old: "flavorUsage", new: "flavorsUsage" },
];

/// The fields of `flavorFungibility`, each with its old word for [`STOP_SEARCH`].
const OLD_WORDS: [(&str, &str); 2] = [("whenCanBorrow", "Borrow"), ("whenCanPreempt", "Preempt")];
const STOP_SEARCH: &str = "MayStopSearch";

/// The plain list of names that [`CHECKS_STRATEGY`] replaced.
const CHECKS: &str = "admissionChecks";
const CHECKS_STRATEGY: &str = "admissionChecksStrategy";

/// The object, or the version asked for, is not one of Kueue's two.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot convert from {from:?} to {to:?}: only {V1BETA1} and {V1BETA2} are served")]
pub struct ConversionError {
    from: String,
    to: String,
}

/// Converts an object of this group to `api_version`, such as `kueue.x-k8s.io/v1beta1`.
pub fn convert(mut object: Value, api_version: &str) -> Result<Value, ConversionError> {
    match (object["apiVersion"].as_str().unwrap_or_default(), api_version) {
        (V1BETA1, V1BETA1) | (V1BETA2, V1BETA2) => {}
        (V1BETA1, V1BETA2) => upgrade(&mut object),
        (V1BETA2, V1BETA1) => downgrade(&mut object),
        (from, to) => return Err(ConversionError { from: from.to_owned(), to: to.to_owned() }),
    }
    object["apiVersion"] = api_version.into();
    Ok(object)
}

fn upgrade(object: &mut Value) {
    rename_fields(object, |rename| (rename.old, rename.new));
    let Some(spec) = cluster_queue_spec(object) else { return };

    let mut spellings = Vec::new();
    if let Some(Value::Array(names)) = spec.remove(CHECKS)
        && !names.is_empty()
    {
        let checks: Vec<Value> = names.into_iter().map(|name| json!({ "name": name })).collect();
        spec.insert(CHECKS_STRATEGY.to_owned(), json!({ CHECKS: checks }));
        spellings.push(CHECKS);
    }
    for (field, old_word) in OLD_WORDS {
        if replace_word(spec, field, old_word, STOP_SEARCH) {
            spellings.push(field);
        }
    }
    if !spellings.is_empty()
        && let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut)
        && let Some(annotations) = metadata.entry("annotations").or_insert_with(|| json!({})).as_object_mut()
    {
        annotations.insert(V1BETA1_SPELLINGS_ANNOTATION.to_owned(), spellings.join(",").into());
    }
}

fn downgrade(object: &mut Value) {
    rename_fields(object, |rename| (rename.new, rename.old));
    let spellings = take_spellings(object).unwrap_or_default();
    let was_old = |field: &str| spellings.split(',').any(|spelling| spelling == field);
    let Some(spec) = cluster_queue_spec(object) else { return };

    // The object may have been edited as v1beta2 since: an old form comes back only where it still means the same.
    if was_old(CHECKS)
        && let Some(checks) = spec.get(CHECKS_STRATEGY).and_then(|strategy| strategy[CHECKS].as_array())
        && checks.iter().all(|check| check.get("onFlavors").is_none())
    {
        let names = checks.iter().map(|check| check["name"].clone()).collect();
        spec.remove(CHECKS_STRATEGY);
        spec.insert(CHECKS.to_owned(), names);
    }
    for (field, old_word) in OLD_WORDS {
        if was_old(field) {
            replace_word(spec, field, STOP_SEARCH, old_word);
        }
    }
}

fn rename_fields(object: &mut Value, direction: fn(&Rename) -> (&'static str, &'static str)) {
    for rename in &RENAMES {
        if object["kind"] == rename.kind
            && let Some(parent) = object.get_mut(rename.parent).and_then(Value::as_object_mut)
        {
            let (from, to) = direction(rename);
            move_field(parent, from, to);
        }
    }
}

fn move_field(fields: &mut Map<String, Value>, from: &str, to: &str) {
    if let Some(value) = fields.remove(from) {
        fields.insert(to.to_owned(), value);
    }
}

fn cluster_queue_spec(object: &mut Value) -> Option<&mut Map<String, Value>> {
    if object["kind"] == "ClusterQueue" { object.get_mut("spec")?.as_object_mut() } else { None }
}

fn replace_word(spec: &mut Map<String, Value>, field: &str, from: &str, to: &str) -> bool {
    let word = spec.get_mut("flavorFungibility").and_then(|fungibility| fungibility.get_mut(field));
    word.filter(|word| **word == from).map(|word| *word = to.into()).is_some()
}

fn take_spellings(object: &mut Value) -> Option<String> {
    let metadata = object.get_mut("metadata")?.as_object_mut()?;
    let annotations = metadata.get_mut("annotations")?.as_object_mut()?;
    let spellings = annotations.remove(V1BETA1_SPELLINGS_ANNOTATION)?;
    if annotations.is_empty() {
        metadata.remove("annotations");
    }
    spellings.as_str().map(str::to_owned)
}

/// The v1beta1 of a kind, given its v1beta2.
pub(super) fn v1beta1_version(kind: &str, current: Version) -> Version {
    let mut version = current.named("v1beta1");
    let schema = &mut version.schema;
    for rename in RENAMES.iter().filter(|rename| rename.kind == kind) {
        move_field(properties(schema, &[rename.parent]), rename.new, rename.old);
    }
    if kind == "ClusterQueue" {
        for (field, old_word) in OLD_WORDS {
            properties(schema, &["spec", "flavorFungibility"])[field]["enum"] =
                json!([STOP_SEARCH, "TryNextFlavor", old_word]);
        }
        let spec = &mut schema["properties"]["spec"];
        spec["properties"][CHECKS] = json!({
            "description": "Outside approvals that every job needs. Not supported: it makes the queue inactive.",
            "type": "array",
            "maxItems": 64,
            "items": { "type": "string", "minLength": 1, "maxLength": 316 },
            "x-kubernetes-list-type": "set",
        });
        spec["x-kubernetes-validations"] = json!([
            borrowing_rule("cohort"),
            rule(
                "!has(self.admissionChecks) || !has(self.admissionChecksStrategy)",
                "set admissionChecks or admissionChecksStrategy, not both",
            ),
        ]);
    }
    version
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(api_version: &str, kind: &str, mut rest: Value) -> Value {
        rest["apiVersion"] = api_version.into();
        rest["kind"] = kind.into();
        rest["metadata"]["name"] = "a".into();
        rest
    }

    fn remembering(spellings: &str) -> Value {
        json!({ "annotations": { V1BETA1_SPELLINGS_ANNOTATION: spellings } })
    }

    #[test]
    fn each_version_converts_to_the_other_and_back() {
        let newer_field = json!({ "spec": { "concurrentAdmissionPolicy": { "migration": {} } } });
        let cohort = json!({ "spec": { "parentName": "root" } });
        for (kind, old, new) in [
            ("ResourceFlavor", json!({}), json!({})),
            ("Cohort", cohort.clone(), cohort),
            ("ClusterQueue", newer_field.clone(), newer_field),
            ("ClusterQueue", json!({ "spec": { "cohort": "lab" } }), json!({ "spec": { "cohortName": "lab" } })),
            ("LocalQueue", json!({ "status": { "flavorUsage": [] } }), json!({ "status": { "flavorsUsage": [] } })),
            (
                "ClusterQueue",
                json!({ "spec": { "admissionChecks": ["budget"], "flavorFungibility": { "whenCanBorrow": "Borrow" } } }),
                json!({
                    "metadata": remembering("admissionChecks,whenCanBorrow"),
                    "spec": {
                        "admissionChecksStrategy": { "admissionChecks": [{ "name": "budget" }] },
                        "flavorFungibility": { "whenCanBorrow": "MayStopSearch" },
                    },
                }),
            ),
        ] {
            let (old, new) = (object(V1BETA1, kind, old), object(V1BETA2, kind, new));
            assert_eq!(convert(old.clone(), V1BETA2).as_ref(), Ok(&new));
            assert_eq!(convert(new, V1BETA1), Ok(old));
        }
    }

    #[test]
    fn an_edit_as_v1beta2_outranks_the_remembered_spelling() {
        let spec = json!({
            "admissionChecksStrategy": { "admissionChecks": [{ "name": "budget", "onFlavors": ["spot"] }] },
            "flavorFungibility": { "whenCanPreempt": "TryNextFlavor" },
        });
        let edited = json!({ "metadata": remembering("admissionChecks,whenCanPreempt"), "spec": spec });
        assert_eq!(convert(object(V1BETA2, "ClusterQueue", edited), V1BETA1).unwrap()["spec"], spec);
    }

    #[test]
    fn other_versions_and_shapes_are_refused_or_left_alone() {
        assert!(convert(json!([1]), V1BETA1).is_err());
        assert!(convert(object(V1BETA1, "Cohort", json!({})), "kueue.x-k8s.io/v1").is_err());
        let odd = json!({ "apiVersion": V1BETA1, "kind": "ClusterQueue", "metadata": 1, "spec": "text" });
        assert_eq!(convert(odd, V1BETA2).unwrap()["spec"], "text");
    }
}
